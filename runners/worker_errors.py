"""Brings a worker's `cropfeed.Error` back to the launching process, with its class.

A runner on a cluster keeps only the text of an exception, so the worker also writes the error to a file.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from cropfeed import errors
from cropfeed.errors import Error, explain_os_errors
from cropfeed.runners.shipping import code_version
from cropfeed.storage.base import JsonFile


class WorkerFailure(RuntimeError):
    """What a step raises in place of an `Error`, since Beam makes a new exception with another message."""


@dataclass(frozen=True)
class WorkerErrors:
    file: JsonFile[dict[str, Any]]
    launcher_version: str | None = None

    def checking_version(self) -> "WorkerErrors":
        """Makes every step fail on a worker that has other code than this process, and so might make other pixels."""
        return replace(self, launcher_version=code_version())

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Wraps a step on a worker."""
        try:
            with explain_os_errors():
                if self.launcher_version and self.launcher_version != code_version():
                    raise Error("The workers have another cropfeed than this machine. Update their image or install.")
                yield
        except Error as error:
            # If the disk is full this fails too, and then the runner's own report has the message.
            with suppress(OSError):
                public = next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
                self.file.write({"class": public.__name__, "lines": error.args})
            raise WorkerFailure(str(error)) from error

    def recorded(self) -> Error | None:
        with suppress(OSError, Error):
            if self.file.exists():
                content = self.file.read()
                return getattr(errors, content["class"])(*content["lines"])
        return None

    @contextmanager
    def reraising(self) -> Iterator[None]:
        """Wraps a job in the launching process, and raises a worker's error in place of the runner's."""
        # Beam would log the traceback of Ctrl-C, and of an error that we show as a message.
        logger = logging.getLogger("apache_beam.runners.common")
        logger.addFilter(_is_unexpected)
        try:
            yield
        except Exception as failure:
            if error := _original_error(failure) or self.recorded():
                raise error from None
            raise
        finally:
            logger.removeFilter(_is_unexpected)


def root_cause(trace: str) -> str:
    """The telling line of a Java stack trace, which may hold the traceback of a Python worker."""
    innermost = trace.rpartition("\nCaused by: ")[2]
    # In both languages the frames are indented, and the exception is not.
    lines = innermost.rpartition("Traceback (most recent call last):")[2].splitlines()
    return next((line for line in lines if line[:1].strip()), trace)


def _is_unexpected(record: logging.LogRecord) -> bool:
    return not (record.exc_info and isinstance(record.exc_info[1], WorkerFailure | KeyboardInterrupt))


def _original_error(failure: BaseException | None) -> BaseException | None:
    """Finds the error itself, which is possible where the worker ran in this process."""
    while failure and not (isinstance(failure, WorkerFailure) and failure.__cause__):
        failure = failure.__cause__ or failure.__context__
    return failure and failure.__cause__
