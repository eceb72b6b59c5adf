"""Counts an image's values, without the GIL."""

from typing import Any

import numpy as np

from cropfeed.transforms.compiling import kernel
from cropfeed.transforms.image import Image

BINS = 256


def moments_of(image: Image) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns for each channel the sum of its values on 0..1, the sum of their squares, and their histogram."""
    # Each value is counted first, so that the sums are exact up to float64's rounding.
    levels = 1 << 8 * image.itemsize
    counts = np.zeros((image.shape[2], levels), np.int64)
    _count(np.ascontiguousarray(image).reshape(-1, image.shape[2]), counts)
    values = np.arange(levels) / (levels - 1)
    return counts @ values, counts @ values**2, counts.reshape(len(counts), BINS, -1).sum(axis=2)


@kernel()
def _count(pixels: Any, counts: Any) -> None:
    for pixel in range(np.uint64(len(pixels))):
        for channel in range(np.uint64(pixels.shape[1])):
            counts[channel, pixels[pixel, channel]] += 1
