"""Moves a frame's content to where it lies in another frame, by DIS optical flow."""

import cv2
import numpy as np
from numpy.typing import NDArray

from cropfeed.transforms.compare.thumbnails import luma
from cropfeed.transforms.image import Image

# DIS crashes on images with a side too short for its pyramid of patches.
_LEAST_SIDE = 32

# `cv2.remap` takes sides under 32,767, so longer images are warped in pieces that overlap by more than any motion.
_LONGEST_SIDE = 16_384
_OVERLAP = 1024


def warp_onto(neighbour: Image, middle: Image) -> Image:
    """Returns `neighbour`, resampled so that it lines up with `middle`, which has the same height and width.

    Where `middle` shows what lies outside `neighbour`, the border is repeated. Threads may call this at once.

    >>> grey = np.full((2, 3, 1), 7, np.uint8)
    >>> warp_onto(grey, grey).tolist() == grey.tolist()
    True
    """
    height, width = neighbour.shape[:2]
    if middle.shape[:2] != (height, width):
        raise ValueError(f"Cannot warp a frame of shape {neighbour.shape} onto one of shape {middle.shape}.")
    if max(height, width) > _LONGEST_SIDE:
        return _warp_in_halves(neighbour, middle, axis=int(width > height))
    places = _flow(_padded_grey(middle), _padded_grey(neighbour))[:height, :width]
    places[..., 0] += np.arange(width, dtype=np.float32)
    places[..., 1] += np.arange(height, dtype=np.float32)[:, None]
    warped = cv2.remap(neighbour, places, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    return warped.reshape(neighbour.shape)


def _warp_in_halves(neighbour: Image, middle: Image, axis: int) -> Image:
    neighbour, middle = neighbour.swapaxes(0, axis), middle.swapaxes(0, axis)
    half = len(middle) // 2
    first = warp_onto(neighbour[: half + _OVERLAP], middle[: half + _OVERLAP])[:half]
    second = warp_onto(neighbour[half - _OVERLAP :], middle[half - _OVERLAP :])[_OVERLAP:]
    return np.ascontiguousarray(np.concatenate([first, second]).swapaxes(0, axis))


def _padded_grey(image: Image) -> NDArray[np.uint8]:
    grey = luma(image)
    if grey.dtype == np.uint16:
        grey = (grey >> 8).astype(np.uint8)
    return np.ascontiguousarray(np.pad(grey, [(0, max(0, _LEAST_SIDE - side)) for side in grey.shape], mode="edge"))


def _flow(start: NDArray[np.uint8], end: NDArray[np.uint8]) -> NDArray[np.float32]:
    # Each call needs a new object, because it keeps buffers, and changes its own settings to suit an image.
    finder = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    return finder.calc(start, end, None)  # type: ignore[call-overload]
