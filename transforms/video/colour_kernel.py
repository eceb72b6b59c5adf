"""Converts planes of video samples to RGB by the formulas of ITU-T H.273, with chroma interpolated linearly.

The arithmetic is in integers, so that every processor gives the same bytes.
"""

from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cropfeed.transforms.compiling import kernel
from cropfeed.transforms.image import Image

_RED_AND_BLUE_IN_LUMA = {
    "bt601": (0.299, 0.114),
    "bt709": (0.2126, 0.0722),
    "bt2020": (0.2627, 0.0593),
    "fcc": (0.30, 0.11),
    "smpte240m": (0.212, 0.087),
}
_PLAIN_MATRICES = {
    "ycgco": [[1, -1, 1], [1, 1, 0], [1, -1, -1]],
    "gbr": [[0, 0, 1], [1, 0, 0], [0, 1, 0]],
    "grey": [[1, 0, 0]] * 3,
}

# Every siting gives weights that are whole sixteenths between rows and whole eighths between columns.
_ROW_PARTS, _COLUMN_PARTS = 16, 8

# The fractional bits of a colour before it is rounded. Sums for 8 bits just fit int32.
_SHIFT_FOR_8_BITS, _SHIFT_FOR_MORE = 21, 36


class Coding(NamedTuple):
    """How three samples stand for a colour."""

    matrix: str
    is_full_range: bool
    bits: int


class ChromaGrid(NamedTuple):
    """Where the samples of the second and third plane lie.

    Attributes:
        steps: How many rows and how many columns share a sample.
        siting: Where the sample lies among those rows and those columns: 0 at the first, 1 at the last.
        is_interlaced: Rows of chroma belong to the two fields in turn, and must not be mixed between them.
    """

    steps: tuple[int, int]
    siting: tuple[float, float]
    is_interlaced: bool


def to_rgb(planes: list[Image], width: int, coding: Coding, grid: ChromaGrid) -> Image:
    """Returns uint8 for 8 bits, and otherwise uint16 with white at 65535. The planes' rows may be padded."""
    height, dtype = len(planes[0]), np.int16 if coding.bits == 8 else np.int32
    rows, row_weights = _chroma_rows(height, grid)
    weights = (row_weights.astype(dtype), _column_weights(grid).astype(dtype))
    count = -(-width // grid.steps[1])
    rgb = np.empty((height, width, 3), planes[0].dtype)
    scratch = (np.empty(count + 2, dtype), np.empty((2, count * grid.steps[1]), dtype), np.empty((3, width), rgb.dtype))
    _convert(*planes, rows, weights, _factors(coding), scratch, rgb.reshape(height, -1))
    return rgb


@lru_cache
def _chroma_rows(height: int, grid: ChromaGrid) -> tuple[NDArray[Any], NDArray[Any]]:
    """Returns for each row of the frame the chroma rows above and below it, and their weights."""
    step, rows = grid.steps[0], np.arange(height)
    count = -(-height // step)
    fields = 2 if grid.is_interlaced and count > 1 else 1
    field = rows % fields
    position = ((rows - grid.siting[0] * (step - 1)) / step - field) / fields
    above, last = np.floor(position), (count - 1 - field) // fields
    neighbours = [field + fields * np.clip(row, 0, last) for row in (above, above + 1)]
    weight = np.round((position - above) * _ROW_PARTS)
    return np.column_stack(neighbours).astype(np.intp), np.column_stack([_ROW_PARTS - weight, weight])


@cache
def _column_weights(grid: ChromaGrid) -> NDArray[Any]:
    """Returns for each of the columns that share a sample the weights of the sample before, its own and the next."""
    step = grid.steps[1]
    position = (np.arange(step) - grid.siting[1] * (step - 1)) / step
    return np.round(np.maximum(1 - np.abs(position[:, None] - [-1, 0, 1]), 0) * _COLUMN_PARTS)


@cache
def _factors(coding: Coding) -> NDArray[Any]:
    """Returns for each of R, G and B the factors of the three samples and an offset, in fixed point."""
    unit, top = 2 ** (coding.bits - 8), 2**coding.bits - 1
    black, luma_span, chroma_span = (0, top, top) if coding.is_full_range else (16 * unit, 219 * unit, 224 * unit)
    if coding.matrix in _PLAIN_MATRICES:
        matrix, chroma_span = np.array(_PLAIN_MATRICES[coding.matrix]), luma_span
    else:
        red, blue = _RED_AND_BLUE_IN_LUMA[coding.matrix]
        green, from_cb, from_cr = 1 - red - blue, 2 - 2 * blue, 2 - 2 * red
        matrix = np.array([[1, 0, from_cr], [1, -from_cb * blue / green, -from_cr * red / green], [1, from_cb, 0]])
    dtype, shift, white = (np.int32, _SHIFT_FOR_8_BITS, 255) if coding.bits == 8 else (np.int64, _SHIFT_FOR_MORE, 65535)
    parts = np.array([1, _ROW_PARTS * _COLUMN_PARTS, _ROW_PARTS * _COLUMN_PARTS])
    zeros = parts * [black, *[0 if coding.matrix == "gbr" else 128 * unit] * 2]
    factors = np.round(matrix * (white << shift) / (parts * [luma_span, chroma_span, chroma_span])).astype(np.int64)
    offsets = (1 << shift - 1) - factors @ zeros
    return np.column_stack([factors, offsets]).astype(dtype)


# Each loop below does one small thing to one row, in the narrowest type that holds it: only then does LLVM vectorise
# it well. Numba widens every result to 64 bits, so weights come from arrays of that type, and sums are narrowed.


@kernel()
def _convert(
    luma: Image, cb: Image, cr: Image, rows: Any, weights: Any, factors: Any, scratch: Any, rgb: Image
) -> None:
    (row_weights, columns), (blended, wide, channels) = weights, scratch
    step = len(columns)
    for y in range(len(rgb)):
        for number, plane in enumerate((cb, cr)):
            _blend_rows(plane[rows[y, 0]], plane[rows[y, 1]], row_weights[y], blended)
            # The step must be a constant in the loop.
            if step == 1:
                _widen(blended, columns, 1, wide[number])
            elif step == 2:
                _widen(blended, columns, 2, wide[number])
            else:
                _widen(blended, columns, 4, wide[number])
        for channel in range(3):
            _mix(luma[y], wide[0], wide[1], factors[channel], channels[channel])
        _interleave(channels[0], channels[1], channels[2], rgb[y])


@kernel()
def _blend_rows(above: Image, below: Image, weights: Any, blended: Any) -> None:
    """Also repeats the outermost sample at either end."""
    count, of_above, of_below = len(blended) - 2, weights[0], weights[1]
    for x in range(count):
        blended[x + 1] = of_above * above[x] + of_below * below[x]
    blended[0], blended[count + 1] = blended[1], blended[count]


@kernel(inline="always")
def _widen(blended: Any, columns: Any, step: int, wide: Any) -> None:
    weights = (_triple(columns[0]), _triple(columns[1 % step]), _triple(columns[2 % step]), _triple(columns[3 % step]))
    for x in range(len(blended) - 2):
        left, own, right = blended[x], blended[x + 1], blended[x + 2]
        for phase in range(step):
            of_left, of_own, of_right = weights[phase]
            wide[step * x + phase] = of_left * left + of_own * own + of_right * right


@kernel(inline="always")
def _triple(values: Any) -> tuple[int, int, int]:
    return values[0], values[1], values[2]


@kernel()
def _mix(luma: Image, cb: Any, cr: Any, factors: Any, channel: Image) -> None:
    narrow, white = factors.dtype.type, np.iinfo(channel.dtype).max
    shift = _SHIFT_FOR_8_BITS if white == 255 else _SHIFT_FOR_MORE
    (of_luma, of_cb, of_cr), offset = _triple(factors), factors[3]
    for x in range(len(channel)):
        level = narrow(of_luma * luma[x] + of_cb * cb[x] + of_cr * cr[x] + offset)
        channel[x] = min(max(narrow(level >> shift), narrow(0)), narrow(white))


@kernel()
def _interleave(red: Image, green: Image, blue: Image, rgb: Image) -> None:
    for x in range(len(red)):
        rgb[3 * x], rgb[3 * x + 1], rgb[3 * x + 2] = red[x], green[x], blue[x]
