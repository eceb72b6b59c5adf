"""Reduces an image to the one plane on which pictures are compared."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from cropfeed.transforms.image import Image

Plane: TypeAlias = NDArray[np.float32]


def brightness(image: Image, height: int, width: int) -> Plane:
    """Gives the luma on 0..255, averaged down to the given size.

    >>> brightness(np.full((4, 4, 3), 65535, np.uint16), 1, 2).tolist()
    [[255.0, 255.0]]
    """
    import cv2

    image = np.require(image, requirements="A")
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.shape[2] == 3 else image[..., 0]
    plane = cv2.resize(grey.astype(np.float32), (width, height), interpolation=cv2.INTER_AREA)
    return np.asarray(plane / 257 if image.dtype == np.uint16 else plane, np.float32)


def edges(image: Image, height: int, width: int) -> Image:
    """Gives an image of the given size that is bright where the luma changes, in whichever direction."""
    import cv2

    plane = cv2.GaussianBlur(brightness(image, height, width), (0, 0), 1)
    slope = np.hypot(cv2.Sobel(plane, -1, 1, 0), cv2.Sobel(plane, -1, 0, 1))
    return (slope * (255 / (slope.max() + 1e-6))).astype(np.uint8)[..., None]
