"""Reduces images to small grey planes, and extracts and correlates their detail."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from cropfeed.transforms.image import Image

Plane: TypeAlias = NDArray[np.float32]


def shown_channels(count: int) -> slice:
    """Says which one or three of so many channels show the picture.

    Grey and RGB come before an alpha or a mask, and packed Bayer starts with R, G and B. Of more bands, three stand
    for all.

    >>> [list(range(count))[shown_channels(count)] for count in (1, 2, 4, 31)]
    [[0], [0], [0, 1, 2], [5, 15, 25]]
    """
    third = count // 3
    return slice(third // 2, 3 * third, third) if third else slice(1)


def as_picture(image: Image) -> Image:
    """Returns a grey or RGB image of any other, for looking at it and comparing it."""
    return image if image.shape[2] in (1, 3) else np.ascontiguousarray(image[..., shown_channels(image.shape[2])])


def unstacked(image: Image, channels: Sequence[int]) -> list[Image]:
    """Divides the last axis into images with these numbers of channels."""
    return np.split(image, np.cumsum(channels[:-1], dtype=int), axis=-1)


def luma(image: Image) -> Image:
    """Returns the HW luma in the image's own type. Stored grey images use `colour.to_grey`, which rounds as Pillow."""
    import cv2

    image = np.require(image, requirements="A")
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.shape[2] == 3 else image[..., 0]


def brightness(image: Image, height: int, width: int) -> Plane:
    """Returns the luma on 0..255, averaged down to the given size.

    >>> brightness(np.full((4, 4, 3), 65535, np.uint16), 1, 2).tolist()
    [[255.0, 255.0]]
    """
    import cv2

    plane = cv2.resize(luma(image).astype(np.float32), (width, height), interpolation=cv2.INTER_AREA)
    return np.asarray(plane / 257 if image.dtype == np.uint16 else plane, np.float32)


def edges(image: Image, height: int, width: int) -> Image:
    """Returns an image of the given size that is bright where the luma changes, in whichever direction."""
    import cv2

    plane = gaussian_blur(brightness(image, height, width), 1)
    slope = np.hypot(cv2.Sobel(plane, -1, 1, 0), cv2.Sobel(plane, -1, 0, 1))
    return (slope * (255 / (slope.max() + 1e-6))).astype(np.uint8)[..., None]


def gaussian_blur(plane: Plane, sigma: float) -> Plane:
    import cv2

    return np.asarray(cv2.GaussianBlur(plane, (0, 0), sigma), np.float32)


def band_pass(plane: Plane, fine_sigma: float, coarse_sigma: float) -> Plane:
    return gaussian_blur(plane, fine_sigma) - gaussian_blur(plane, coarse_sigma)


def normalise_contrast(detail: Plane, sigma: float, variance_floor: float) -> Plane:
    """Divides by the local contrast, so that all parts of a picture count equally, however dark or hazy they are."""
    return detail / np.sqrt(gaussian_blur(detail * detail, sigma) + variance_floor)


def cross_correlate(moving: Plane, fixed: Plane, reach: float) -> Plane:
    """Returns the sum of products at each shift up to the share `reach` of each side. The centre is no shift."""
    import cv2

    down, across = (round(side * reach) for side in fixed.shape)
    padded = cv2.copyMakeBorder(moving, down, down, across, across, cv2.BORDER_CONSTANT)
    return np.asarray(cv2.matchTemplate(padded, fixed, cv2.TM_CCORR), np.float32)
