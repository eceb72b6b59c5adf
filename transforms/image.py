"""The array type that holds an image, and the operations on it that need no arithmetic kernel."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Image: TypeAlias = NDArray[Any]
"""Pixels of shape (height, width, channels), uint8 or uint16."""


def chop(image: Image, scale: int) -> Image:
    """Trims the bottom and right to a multiple of `scale`, without copying.

    >>> chop(np.zeros((10, 7, 3)), 4).shape
    (8, 4, 3)
    """
    height, width = image.shape[:2]
    return image[: height - height % scale, : width - width % scale]


def widen(image: Image) -> Image:
    """Returns the same picture in 16 bits, so that 255 becomes 65535. A 16-bit image is returned as it is.

    >>> widen(np.array([[[0, 1, 255]]], np.uint8)).tolist()
    [[[0, 257, 65535]]]
    """
    return image if image.dtype == np.uint16 else np.multiply(image, 257, dtype=np.uint16)
