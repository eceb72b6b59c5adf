"""The scores of results against a dataset's targets, and the names of the files that hold results."""

import math
from collections import Counter
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from statistics import fmean
from typing import Any, NamedTuple

from cropfeed.errors import Error
from cropfeed.transforms.compare.metrics import psnr, ssim
from cropfeed.transforms.image import Image


class Score(NamedTuple):
    psnr: float
    ssim: float


@dataclass(frozen=True)
class Scores:
    """The result of `cropfeed.evaluate`. As in the papers, `psnr` and `ssim` are the means of the examples' scores.

    A dataset of inputs alone has no scores, so both are NaN and `by_key` is empty.
    """

    psnr: float
    ssim: float
    by_key: dict[str, Score] = field(repr=False)

    @classmethod
    def of(cls, by_key: dict[str, Score]) -> "Scores":
        if not by_key:
            return cls(math.nan, math.nan, by_key)
        return cls(fmean(one.psnr for one in by_key.values()), fmean(one.ssim for one in by_key.values()), by_key)


def score_example(key: str, result: Any, target: Image, y: bool, shave: int) -> Score:
    try:
        return Score(psnr(result, target, y, shave), ssim(result, target, y, shave))
    except Error as error:
        raise Error(f"The result for {key} cannot be scored. {error.text}") from None


def result_names(keys: list[str]) -> dict[str, str]:
    """Names each key's result, without a suffix. Keys keep their own suffixes if nothing else tells them apart.

    >>> result_names(["val/a.jpg", "b.png", "b.bmp"])
    {'val/a.jpg': 'val/a', 'b.png': 'b.png', 'b.bmp': 'b.bmp'}
    """
    if doubled := [key for key, count in Counter(keys).items() if count > 1]:
        raise Error(f"The key {doubled[0]} is in several of these datasets. Evaluate them apart.")
    stems = {key: key.removesuffix(PurePosixPath(key).suffix) for key in keys}
    counts = Counter([*stems.values(), *(key for key in keys if key != stems[key])])
    return {key: stem if counts[stem] == 1 else key for key, stem in stems.items()}
