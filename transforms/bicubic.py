"""MATLAB's antialiased bicubic `imresize`, with which the published super-resolution benchmarks were made.

The cubic kernel has a = -0.5 and is widened by the factor of shrinking. Pixel centres are aligned, edges mirror,
and integer images are rounded half up after each of the two passes.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cropfeed.transforms.compiling import kernel
from cropfeed.transforms.image import Image

_TAPS_AT_ONCE = 4

# Up to this scale float32 gives the exact result for 8 bits, at twice the speed: the weights of ×2 and ×4 are
# multiples of 1/4096, so no sum is rounded, and a sum of ×3 is a multiple of 1/81, so none is near a tie.
_LARGEST_FLOAT32_SCALE = 4


def shrink(image: Image, scale: int) -> Image:
    """Makes a uint8 or uint16 image `scale` times smaller. Its sides must be multiples of `scale`.

    A chopped or read-only view is read in place, without the GIL. The result is a new C-contiguous array.

    >>> shrink(np.full((8, 12, 3), 7, np.uint8), 4).shape
    (2, 3, 3)
    """
    height, width, channels = image.shape
    if scale < 1 or height % scale or width % scale:
        raise ValueError(f"cannot shrink {width}x{height} by {scale}: chop the image to a multiple of the scale")
    if image.dtype not in (np.uint8, np.uint16):
        raise TypeError(f"shrink takes uint8 or uint16, not {image.dtype}: use resize for float32")
    if scale == 1 or image.size == 0:
        return image[::scale, ::scale].copy()
    values, row_step = _flat_view(image)
    weights, rounding, first = _shrink_filter(scale, image.dtype)
    rows = _mirrored_run(first, height - scale + len(weights), height, 1)
    columns = _mirrored_run(first, width - scale + len(weights), width, channels)
    result = np.empty((height // scale, width // scale, channels), image.dtype)
    _shrink(values, rows * row_step, columns, -first * channels, scale, weights, rounding, result)
    return result


def resize(image: Image, height: int, width: int) -> Image:
    """Resizes an HWC image to any size, and keeps its type.

    uint8 and uint16 are rounded and clipped to their range; float32 is neither. As in MATLAB, the side that
    shrinks most goes first, and the height if they tie.

    >>> resize(np.zeros((4, 6, 1), np.float32), 9, 5).shape
    (9, 5, 1)
    """
    old_height, old_width, _ = image.shape
    if min(height, width, *image.shape) < 1:
        raise ValueError(f"cannot resize an image of shape {image.shape} to {width}x{height}")
    if image.dtype not in (np.uint8, np.uint16, np.float32):
        raise TypeError(f"resize takes uint8, uint16 or float32, not {image.dtype}")
    scale = old_height // height
    if image.dtype != np.float32 and (old_height, old_width) == (height * scale, width * scale):
        return shrink(image, scale)
    if height * old_width <= width * old_height:
        return _transpose(_resize_height(_transpose(_resize_height(image, height)), width))
    return _resize_height(_transpose(_resize_height(_transpose(image), width)), height)


def _resize_height(image: Image, height: int) -> Image:
    values, row_step = _flat_view(image)
    positions, weights = _taps(len(image), height)
    result = np.empty((height, *image.shape[1:]), image.dtype)
    starts = _mirror(positions, len(image)) * row_step
    _resample_rows(values, starts, weights, _rounding(image.dtype, np.float64), result.reshape(height, -1))
    return result


def _transpose(image: Image) -> Image:
    # NumPy moves a pixel several times faster as one item than as separate channels.
    pixels = np.ascontiguousarray(image).view(f"V{image.shape[2] * image.itemsize}")
    return pixels.swapaxes(0, 1).copy().view(image.dtype)


def _cubic(distance: NDArray[np.float64]) -> NDArray[np.float64]:
    x = np.abs(distance)
    near = 1.5 * x**3 - 2.5 * x**2 + 1
    far = -0.5 * x**3 + 2.5 * x**2 - 4 * x + 2
    return np.where(x <= 1, near, np.where(x < 2, far, 0))


def _taps(size: int, new_size: int) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Gives, for each new pixel, the positions of the old pixels that it mixes (not yet mirrored) and their weights."""
    step = size / new_size
    spread = max(step, 1)
    centres = (np.arange(new_size)[:, None] + 0.5) * step - 0.5
    positions = np.floor(centres - 2 * spread).astype(np.int64) + 1 + np.arange(_TAPS_AT_ONCE * math.ceil(spread))
    weights = _cubic((centres - positions) / spread)
    return positions, weights / weights.sum(axis=1, keepdims=True)


def _mirror(positions: NDArray[np.int64], size: int) -> NDArray[np.int64]:
    within_period = positions % (2 * size)
    return np.minimum(within_period, 2 * size - 1 - within_period)


@lru_cache(maxsize=256)
def _mirrored_run(first: int, count: int, size: int, channels: int) -> NDArray[np.int64]:
    """Returns the indices of the values of `count` pixels from `first` on, along a side of `size` pixels."""
    return (_mirror(np.arange(first, first + count), size)[:, None] * channels + np.arange(channels)).ravel()


@lru_cache(maxsize=32)
def _shrink_filter(scale: int, dtype: np.dtype[Any]) -> tuple[NDArray[Any], NDArray[Any], int]:
    """Returns the weights that all new pixels share, their rounding, and the position of the very first tap."""
    positions, weights = _taps(scale, 1)
    precision = np.float32 if dtype == np.uint8 and scale <= _LARGEST_FLOAT32_SCALE else np.float64
    # True sums are multiples of 1 / (16 * scale**4). Adding a quarter of that corrects a tie that came out slightly
    # too low and changes nothing else, so the result is that of exact arithmetic.
    rounding = _rounding(dtype, precision, lift=1 / (64 * scale**4))
    return weights[0].astype(precision), rounding, int(positions[0, 0])


def _rounding(dtype: np.dtype[Any], precision: type, lift: float = 0) -> NDArray[Any]:
    """Returns what to add to a sum and the bounds to clip it to, before it is cast to `dtype`."""
    if dtype.kind == "f":
        return np.array([0, -np.inf, np.inf], precision)
    return np.array([0.5 + lift, 0, np.iinfo(dtype).max], precision)


def _flat_view(image: Image) -> tuple[NDArray[Any], int]:
    """Returns the memory of `image` as a flat array, and the number of values from one row to the next.

    Whole and chopped, writable and read-only images then share one compiled kernel, whose loops vectorise.
    """
    row_step, misaligned = divmod(image.strides[0], image.itemsize)
    if row_step < 0 or misaligned or not image.flags.aligned or not image[0].flags.c_contiguous:
        return _flat_view(image.copy())
    span = (len(image) - 1) * row_step + image[0].size
    return np.lib.stride_tricks.as_strided(image, (span,), (image.itemsize,), writeable=False), row_step


# Indices below are unsigned, because Numba's test for a negative index keeps a loop from vectorising.
_index = np.uint64


@kernel()
def _mix(values: Image, starts: Image, weights: Image, rounding: Image, sums: Image, mixed: Image) -> None:
    """Fills `mixed` with the weighted sum of the runs of `values` that begin at `starts`. `sums` is scratch space."""
    count = _index(len(mixed))
    for i in range(count):
        sums[i] = 0
    for tap in range(0, len(weights), _TAPS_AT_ONCE):
        a, b, c, d = _index(starts[tap]), _index(starts[tap + 1]), _index(starts[tap + 2]), _index(starts[tap + 3])
        wa, wb, wc, wd = weights[tap], weights[tap + 1], weights[tap + 2], weights[tap + 3]
        for i in range(count):
            sums[i] = sums[i] + wa * values[a + i] + wb * values[b + i] + wc * values[c + i] + wd * values[d + i]
    half, low, high = rounding[0], rounding[1], rounding[2]
    for i in range(count):
        value = sums[i] + half
        value = low if value < low else value
        mixed[i] = high if value > high else value


@kernel()
def _resample_rows(values: Image, starts: Image, weights: Image, rounding: Image, result: Image) -> None:
    sums = np.empty(result.shape[1], weights.dtype)
    for y in range(len(result)):
        _mix(values, starts[y], weights[y], rounding, sums, result[y])


@kernel()
def _shrink(
    values: Image, rows: Image, columns: Image, margin: int, scale: int, weights: Image, rounding: Image, result: Image
) -> None:
    """Does both passes for one new row at a time, so that the row between them never leaves the cache.

    `rows` and `columns` index the image with its mirrored border, which is `margin` values wide on the left.
    """
    height, width, channels = result.shape
    row_size = width * scale * channels
    sums = np.empty(row_size, weights.dtype)
    bordered = np.empty(len(columns), result.dtype)
    filtered = np.empty(row_size - (scale - 1) * channels, result.dtype)
    shifts = np.empty(len(weights), np.int64)
    for tap in range(len(weights)):
        shifts[tap] = tap * channels
    for y in range(height):
        _mix(values, rows[y * scale :], weights, rounding, sums, bordered[margin : margin + row_size])
        for i in range(margin):
            bordered[i] = bordered[margin + columns[i]]
        for i in range(margin + row_size, len(columns)):
            bordered[i] = bordered[margin + columns[i]]
        # Filtering at every position in vectors, to keep one in `scale`, is faster than filtering only those.
        _mix(bordered, shifts, weights, rounding, sums, filtered)
        for channel in range(_index(channels)):
            for x in range(_index(width)):
                result[y, x, channel] = filtered[x * _index(scale * channels) + channel]
