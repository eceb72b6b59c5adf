"""The errors that cropfeed raises for a user's mistake or a user's data."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from cropfeed.messages import for_python, printable
from cropfeed.results import BuildReport


class Error(Exception):
    r"""A message that names the file or option, the value and the remedy.

    Each argument is one line, so that no file's name can add a line of its own.

    >>> print(Error("Cannot read a\nb.png.", "Remove it."))
    Cannot read a\nb.png.
    Remove it.
    """

    def __str__(self) -> str:
        return "\n".join(printable(for_python(str(line))) for line in self.args)

    @property
    def text(self) -> str:
        """The message on one line, for use inside another. Unlike `str`, it keeps both spellings of each option."""
        return " ".join(map(str, self.args))


class BadExample(Error):
    """An example that cannot be used, however often it is read: the message says why."""


class DamagedDataset(Error):
    """The files of a dataset do not agree with its manifest."""


class BadExamples(Error):
    """A build found bad examples, and published nothing. `report.bad` has their keys and reasons."""

    def __init__(self, *lines: str, report: BuildReport | None = None) -> None:
        super().__init__(*lines)
        self.report = report


class MissingExtra(Error, ImportError):
    """A library that only some users need is not installed."""


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Surrounds the imports of an optional library, to say what to install if one is missing."""
    try:
        yield
    except ModuleNotFoundError as error:
        remedy = f"Install cropfeed's extra `{extra}`: pip install 'cropfeed[{extra}]'"
        raise MissingExtra(f"{purpose} needs the package {error.name}. {remedy}") from None


@contextmanager
def explain_os_errors() -> Iterator[None]:
    """Turns a full disk or a missing permission into an `Error`, since only the user can fix those."""
    try:
        yield
    except MemoryError as error:
        raise Error("Out of memory. Free some, or use fewer threads, and run again.") from error
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        remedy = "Make room" if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) else "Fix that"
        raise Error(f"{error.strerror or error}{where}. {remedy} and run again.") from error
