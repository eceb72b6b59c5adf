"""Carries a worker's error to the launching process.

Runners wrap an exception in their own, and keep only its text; so the message travels in that text, marked.
"""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import quote, unquote

from cropfeed.errors import Error, explain_os_errors

_MARKED = re.compile(r"cropfeed-error\(([\w%.~/-]+)\)")


@contextmanager
def reporting_errors() -> Iterator[None]:
    try:
        with explain_os_errors():
            yield
    except Error as error:
        raise RuntimeError(f"cropfeed-error({quote(str(error), errors='surrogateescape')})") from error


def reported_error(text: str) -> Error | None:
    found = _MARKED.search(text)
    return Error(*unquote(found[1]).split("\n")) if found else None


@contextmanager
def without_logging_reported_errors() -> Iterator[None]:
    """Beam logs the traceback of every error in a step, also of those that the launcher shows as a message."""

    def is_unexpected(record: logging.LogRecord) -> bool:
        return not reported_error(record.getMessage())

    logger = logging.getLogger("apache_beam.runners.common")
    logger.addFilter(is_unexpected)
    try:
        yield
    finally:
        logger.removeFilter(is_unexpected)
