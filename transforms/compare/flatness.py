"""Tells whether an image is blank, has plain bars at its edges, or is a mask."""

import numpy as np

from cropfeed.transforms.image import Image

_FEWEST_PIXELS = 16
_BLOCK = 4

# In levels of 255, noise alone may span the first range, and the second is too narrow to see in a bright image.
_GRAIN_RANGE = 12
_INVISIBLE_RANGE = 3

_OUTLIER_SHARE = 0.001

# A mask has at most this many values, apart from this share of its pixels, which may lie on soft edges.
_MASK_VALUES = 4
_MASK_EDGE_SHARE = 0.03


def is_blank(image: Image) -> bool:
    """Whether an image is one colour, apart from outliers or faint grain. A dark or tiny picture is not blank.

    >>> is_blank(np.full((8, 8, 3), 200, np.uint8)), is_blank(np.arange(64, dtype=np.uint16).reshape(8, 8, 1))
    (True, False)
    """
    height, width, channels = image.shape
    if height * width < _FEWEST_PIXELS:
        return False
    level = _level(image)
    samples = np.sort(sample_grid(image, 8)[..., channels // 2], axis=None)
    if int(samples[-3]) - int(samples[2]) > _GRAIN_RANGE * level:
        return False
    planes = sample_grid(image, 128).transpose(2, 0, 1).astype(np.float32, order="C")
    return all(_is_flat(plane / level) for plane in planes)


def is_mask(image: Image) -> bool:
    """Whether nearly all of an image has one of a few values. A blank image is an empty mask.

    >>> is_mask(np.eye(8, dtype=np.uint8)[..., None]), is_mask(np.arange(64, dtype=np.uint8).reshape(8, 8, 1))
    (True, False)
    """
    values = sample_grid(image, 24)[..., image.shape[2] // 2].ravel()
    counts = np.sort(np.bincount(values) if image.itemsize == 1 else np.unique(values, return_counts=True)[1])
    return bool(counts[-_MASK_VALUES:].sum() >= (1 - _MASK_EDGE_SHARE) * len(values))


def rows_between_bars(image: Image) -> tuple[int, int]:
    """Returns the first row below a plain bar at the top, and the first row of one at the bottom.

    >>> rows_between_bars(np.pad(np.eye(5, dtype=np.uint8) * 99, ((2, 1), (0, 0)))[..., None])
    (2, 7)
    """
    samples = image[:, :: max(1, image.shape[1] // 32), image.shape[2] // 2]
    plain = _INVISIBLE_RANGE * _level(image)
    if np.ptp(samples[0]) > plain and np.ptp(samples[-1]) > plain:
        return 0, len(image)
    rows = np.flatnonzero(np.ptp(samples.T.copy(), axis=0) > plain)
    # A picture that is nearly all plain is faint or sparse, not framed.
    return (int(rows[0]), int(rows[-1]) + 1) if len(rows) > len(image) // 3 else (0, len(image))


def _level(image: Image) -> int:
    return 1 if image.itemsize == 1 else 257


def sample_grid(image: Image, side: int) -> Image:
    return image[:: max(1, image.shape[0] // side), :: max(1, image.shape[1] // side)]


def _is_flat(plane: Image) -> bool:
    values = np.sort(plane, axis=None)
    outliers = int(len(values) * _OUTLIER_SHARE)
    low, high = values[outliers], values[-1 - outliers]
    # The limit is relative to the brightness, since a dark picture may span only a few levels.
    if high - low <= min(_INVISIBLE_RANGE, low / 10):
        return True
    rows, columns = (side // _BLOCK for side in plane.shape)
    if high - low > _GRAIN_RANGE or not rows * columns:
        return False
    blocks = plane[: rows * _BLOCK, : columns * _BLOCK].clip(low, high).reshape(rows, _BLOCK, columns, _BLOCK)
    # Averaging leaves one part in 16 of the variance of grain, and most of that of a picture.
    return bool(blocks.mean(axis=(1, 3)).var() < 1.5 * blocks.var() / _BLOCK**2)
