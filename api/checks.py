"""Checks of option values, each with the one message that a user should see."""

import difflib
import math
import numbers
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any

from cropfeed.errors import Error


def suggestion(word: object, known: Iterable[str]) -> str:
    """Gives a sentence to append to a message, if `word` is close to a known one.

    >>> suggestion("scael", ["crop", "scale"]), suggestion("colour", ["crop", "scale"])
    (" Did you mean 'scale'?", '')
    """
    close = difflib.get_close_matches(str(word), list(known), 1)
    return f" Did you mean {close[0]!r}?" if close else ""


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise Error(f"{name} cannot be {value!r}. Choose from: {', '.join(choices)}.{suggestion(value, choices)}")
    return value


def whole_number(name: str, value: Any, least: int = 0, most: int = 2**62) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        span = f"of at least {least}" if most == 2**62 else f"from {least} to {most}"
        raise Error(f"{name} cannot be {value!r}. Give a whole number {span}.")
    return int(value)


def flag(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise Error(f"{name} cannot be {value!r}. Give True or False.")
    return bool(value)


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def interval(name: str, value: Any) -> tuple[float, float]:
    if not (isinstance(value, tuple | list) and len(value) == 2 and all(map(is_number, value)) and value[0] < value[1]):
        raise Error(f"{name} cannot be {value!r}. Give two numbers, the lower one first.")
    return float(value[0]), float(value[1])


def whole_number_from(least: int, most: int = 2**62) -> Callable[[str, Any], int]:
    """Gives the check of an option that is a whole number in this range."""
    return partial(whole_number, least=least, most=most)
