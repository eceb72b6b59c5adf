"""Settles what black and white become in a batch."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from cropfeed.errors import Error
from cropfeed.loader.mixture import Component, read_manifests
from cropfeed.loader.options import LoaderOptions
from cropfeed.loader.outputs import ROLES, DType, Levels
from cropfeed.records.statistics import LEAST_STD, require_statistics


def levels_by_role(options: LoaderOptions, dtype: DType, datasets: list[Component]) -> dict[str, Levels]:
    """Returns what black and white become, for each role."""
    if not options.normalize:
        low, high = _value_range(options.value_range, dtype)
        return dict.fromkeys(ROLES, ((low,), (high,)))
    if options.value_range or dtype.startswith("uint"):
        raise Error("normalize takes the place of value_range, and needs a float dtype. Leave out one of them.")
    if isinstance(options.normalize, tuple):
        return dict.fromkeys(ROLES, _standardized(*np.atleast_1d(*options.normalize)))
    source, *others = (
        read_manifests(options.normalize) if isinstance(options.normalize, str | os.PathLike) else datasets
    )
    if others:
        raise Error("normalize=True cannot tell which of these datasets' statistics count. Give that one's path.")
    found: Any = require_statistics(source.storage, source.manifest)
    # A role that is not stored there is like the other.
    roles = {role: found.get(role) or found[other] for role, other in (ROLES, ROLES[::-1])}
    return {
        name: _standardized(role["mean"], [1 if std < LEAST_STD else std for std in role["std"]])
        for name, role in roles.items()
    }


def _standardized(means: Iterable[float], stds: Iterable[float]) -> Levels:
    pairs = [(float(mean), float(std)) for mean, std in zip(means, stds, strict=True)]
    return tuple(-mean / std for mean, std in pairs), tuple((1 - mean) / std for mean, std in pairs)


def _value_range(given: tuple[float, float] | None, dtype: str) -> tuple[float, float]:
    limits = np.iinfo(dtype) if dtype.startswith("uint") else np.finfo("float16" if dtype == "float16" else "float32")
    low, high = given or (0, int(limits.max) if dtype.startswith("uint") else 1)
    if low < float(limits.min) or high > float(limits.max):
        raise Error(
            f"value_range={given} does not fit {dtype}, which ends at {limits.min} and {limits.max}. Change one."
        )
    if dtype.startswith("uint") and high - low <= 1:
        raise Error(f"value_range={given} would leave {dtype} two levels. Leave it out, or use a float dtype.")
    return low, high
