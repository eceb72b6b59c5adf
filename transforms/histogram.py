"""Counts an image's values, without the GIL."""

from typing import Any, NamedTuple

import numpy as np

from cropfeed.transforms.compiling import kernel
from cropfeed.transforms.image import Image

BINS = 256


class Moments(NamedTuple):
    """The sums and the histogram of each channel, for values on 0..1."""

    sums: np.ndarray
    squares: np.ndarray
    histogram: np.ndarray  # (channels, BINS)


def moments_of(image: Image) -> Moments:
    """Counts each value first, so that the sums are exact up to float64's rounding."""
    levels = 1 << 8 * image.itemsize
    counts = np.zeros((image.shape[2], levels), np.int64)
    _count(np.ascontiguousarray(image).reshape(-1, image.shape[2]), counts)
    values = np.arange(levels) / (levels - 1)
    return Moments(counts @ values, counts @ values**2, counts.reshape(len(counts), BINS, -1).sum(axis=2))


@kernel()
def _count(pixels: Any, counts: Any) -> None:
    for pixel in range(np.uint64(len(pixels))):
        for channel in range(np.uint64(pixels.shape[1])):
            counts[channel, pixels[pixel, channel]] += 1
