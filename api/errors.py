"""The errors that cropfeed raises for a user's mistake or a user's data."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


def printable(text: str) -> str:
    """Shows line breaks, other control characters and bytes that are not UTF-8 as escapes.

    >>> print(printable("a\\nb"))
    a\\nb
    """
    return "".join(letter if letter.isprintable() else _escape(letter) for letter in text)


def _escape(letter: str) -> str:
    return f"\\x{ord(letter) - 0xDC00:02x}" if "\udc80" <= letter <= "\udcff" else ascii(letter)[1:-1]


class Error(Exception):
    """A message that names the file or option, the value and the remedy.

    Each argument is one line, so that no file's name can add a line of its own.
    """

    def __str__(self) -> str:
        return "\n".join(printable(str(line)) for line in self.args)


class BadExample(Error):
    """An example that cannot be used, however often it is read: the message says why."""


class DamagedDataset(Error):
    """The files of a dataset do not agree with its manifest."""


class BadExamples(Error):
    """A build found bad examples, and published nothing. `report.bad` has their keys and reasons."""

    def __init__(self, *lines: str, report: Any = None) -> None:
        super().__init__(*lines)
        self.report = report


@contextmanager
def explain_os_errors() -> Iterator[None]:
    """A full disk or a missing permission is for the user to mend, so it is a message and not a traceback."""
    try:
        yield
    except MemoryError as error:
        raise Error("Out of memory. Use fewer threads, such as -- --direct_num_workers=1, and run again.") from error
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        remedy = "Make room" if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) else "Mend that"
        raise Error(f"{error.strerror or error}{where}. {remedy} and run again.") from error
