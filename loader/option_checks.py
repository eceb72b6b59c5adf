"""The checks of the loader's options. Each takes the option's name and value, and returns the value to keep."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Literal, get_args

import numpy as np

from cropfeed import checks
from cropfeed.errors import Error
from cropfeed.loader.outputs import DType, dtype_name

Augmentation = Literal["hflip", "vflip", "rot90", "bgr", "reverse", "mirror"]
_Check = Callable[[str, Any], Any]

batch_size = checks.whole_number_from(1, 1 << 20)


def number_from(least: float, most: float) -> _Check:
    def check(name: str, given: Any) -> float:
        if not (checks.is_number(given) and least <= given <= most):
            raise Error(f"{name} cannot be {given!r}. Give a number from {least:g} to {most:g}.")
        return float(given)

    return check


def one_or_several(check: _Check) -> _Check:
    def check_each(name: str, given: Any) -> Any:
        if isinstance(given, tuple | list | range) and given:
            return tuple(check(f"In {name}={given!r}, an entry", one) for one in given)
        return check(name, given)

    return check_each


def scale(name: str, given: Any) -> int | tuple[float, float]:
    if not isinstance(given, tuple | list):
        return checks.whole_number(name, given, 1, 64)
    if not (len(given) == 2 and all(map(checks.is_number, given)) and 1 <= given[0] <= given[1] <= 64):
        raise Error(f"{name} cannot be {given!r}. Give a whole number, or a (low, high) range from 1 to 64.")
    return given[0], given[1]


def frames(name: str, given: Any) -> int | str:
    return checks.one_of(name, given, ["clip"]) if isinstance(given, str) else checks.whole_number(name, given, 1, 1000)


def transform(name: str, given: Any) -> Any:
    if not callable(given):
        raise Error(f"{name} cannot be {given!r}. Give a function of (sample, rng).")
    return given


def schedule(name: str, given: Any) -> dict[int, dict[str, Any]]:
    if not (isinstance(given, Mapping) and all(isinstance(changes, Mapping) for changes in given.values())):
        raise Error(
            f"{name} cannot be {given!r}. Give a dict of steps and what changes at each, as in "
            '{0: {"crop": 128, "batch_size": 8}, 92_000: {"crop": 160, "batch_size": 5}}.'
        )
    known: dict[str, _Check] = {"crop": crop, "batch_size": batch_size}
    return {
        checks.whole_number(f"A step of {name}", step, 0, 1 << 36): {
            what: known[checks.one_of(f"At step {step} of {name}, a name", what, known)](
                f"At step {step} of {name}, {what}", value
            )
            for what, value in changes.items()
        }
        for step, changes in given.items()
    }


def crop(name: str, given: Any) -> int | tuple[int, ...] | None:
    if not isinstance(given, tuple | list):
        return None if given is None else checks.whole_number(name, given, 1)
    if len(given) != 2:
        raise Error(f"{name} cannot be {given!r}. Give a side, or (height, width).")
    return tuple(checks.whole_number(name, side, 1) for side in given)


def shard(name: str, given: Any) -> tuple[int, int]:
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise Error(f"{name} cannot be {given!r}. Give (index, count), such as (0, 4) for the first of four hosts.")
    count = checks.whole_number(f"In {name}={given!r}, the count", given[1], 1, 1 << 20)
    return checks.whole_number(f"In {name}={given!r}, the index", given[0], 0, count - 1), count


def augment(name: str, given: Any) -> tuple[str, ...]:
    values = given if isinstance(given, tuple | list | set | frozenset) else [given]
    return tuple(checks.one_of(name, value, get_args(Augmentation)) for value in values)


def fixed_augment(name: str, given: Any) -> tuple[str, ...]:
    if set(names := augment(name, given)) - {"mirror"}:
        raise Error(f"Evaluation is the same every time, so {name} cannot be {given!r}. Leave it out.")
    return names


def dtype(name: str, given: Any) -> str:
    return checks.one_of(name, dtype_name(given), get_args(DType))


def normalize(name: str, value: Any) -> Any:
    if isinstance(value, str | os.PathLike | bool | np.bool_ | int):
        return value if isinstance(value, str | os.PathLike) else checks.flag(name, value)
    with suppress(TypeError, ValueError):
        mean, std = np.broadcast_arrays(*(np.asarray(part, float).ravel() for part in value))
        if mean.size and np.isfinite([mean, std]).all() and (std > 0).all():
            if np.abs(mean).max() > 1 or std.max() > 1:
                raise Error(f"{name} takes a mean and a std on 0..1. If yours are on 0..255, divide both by 255.")
            return tuple(mean.tolist()), tuple(std.tolist())
    # Only the type is shown, since an address inside the value may hold a secret.
    raise Error(
        f"{name} cannot be this value of type {type(value).__name__}. Give True, the path of a dataset, or "
        "(mean, std), where each is a number or has one for each channel, and std is above 0."
    )
