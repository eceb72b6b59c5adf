"""Finds the mean and deviation for `normalize`, without tensorflow-transform."""

import os
from typing import Any

from cropfeed.errors import Error
from cropfeed.loader.mixture import Published, read_manifests
from cropfeed.loader.outputs import Levels
from cropfeed.records.statistics import LEAST_STD, require_figures


def normal_levels(normalize: Any, datasets: list[Published]) -> dict[str, Levels] | None:
    """By role: what black and white become. `normalize` is True, False, or the dataset whose statistics count."""
    if isinstance(normalize, str | os.PathLike):
        datasets = read_manifests(normalize)
    elif normalize not in (True, False, None):
        # Only the type is shown, since an address inside the value may hold a secret.
        raise Error(
            f"normalize cannot be of type {type(normalize).__name__}. "
            "Give True, or the path of the dataset whose statistics count."
        )
    elif not normalize:
        return None
    if len(datasets) > 1:
        raise Error(
            "normalize=True cannot tell which of these datasets' statistics count. Give that one's path instead."
        )
    figures = require_figures(datasets[0].storage, datasets[0].manifest)
    # An input that is not stored there is like the target.
    return {role: _levels(figures.get(role, figures["target"])) for role in ("input", "target")}


def _levels(figures: dict[str, Any]) -> Levels:
    pairs = [(mean, 1 if std < LEAST_STD else std) for mean, std in zip(figures["mean"], figures["std"], strict=True)]
    return tuple(-mean / std for mean, std in pairs), tuple((1 - mean) / std for mean, std in pairs)
