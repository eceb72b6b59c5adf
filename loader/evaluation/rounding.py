"""Rounds floats to pixels as `as_integers` does, in one pass. With NumPy, that takes longer than scoring them."""

import numpy as np

from cropfeed.transforms.compiling import kernel
from cropfeed.transforms.image import Image


def round_into(pixels: Image, values: np.ndarray) -> bool:
    """Writes HWC values on 0..1 into a box of a C-ordered image. Returns whether all were numbers, and none NaN."""
    values = np.ascontiguousarray(values, np.float32).reshape(len(values), -1)
    return _round_rows(pixels.reshape(values.shape), values, float(np.iinfo(pixels.dtype).max))


@kernel()
def _round_rows(pixels: np.ndarray, values: np.ndarray, white: float) -> bool:
    has_nan = False
    for y in range(len(values)):
        row, rounded = values[y], pixels[y]
        for x in range(len(row)):
            value = np.float64(row[x])
            has_nan |= value != value
            rounded[x] = np.int32((min(value, 1.0) if value > 0 else 0.0) * white + 0.5)
    return not has_nan
