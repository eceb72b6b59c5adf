"""The JPEG step. It gives libjpeg's pixels without making a file, since entropy coding loses nothing.

All arithmetic is in libjpeg's integers: its colour conversion, its accurate transform (Loeffler, Ligtenberg and
Moschytz, 1989), and its triangle filter for the chroma.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import ArrayLike

from cropfeed import checks
from cropfeed.transforms.compiling import kernel
from cropfeed.transforms.degrade.base import DriftingStep, Parameter, Parameters, ends_of
from cropfeed.transforms.degrade.native import FLOAT32, INT32, Vector, offset, transposed
from cropfeed.transforms.degrade.program import CANVAS_HEIGHT, MARGIN
from cropfeed.transforms.random import uniform

_F, _I, _index = np.float32, np.int32, np.uint64
BLOCK = 8
_LANES = 2 * BLOCK
_SUBSAMPLINGS = {"4:2:0": (2, 2), "4:2:2": (1, 2), "4:4:4": (1, 1)}
_BITS, _EXTRA_BITS = 13, 2
"""The fractional bits of the transform's constants, and of the values between its two passes."""
_uncounted = kernel(error_model="numpy", _nrt=False)
"""These kernels allocate nothing. Counting the references to their rows would take as long as their work."""

# fmt: off
_STEPS = np.array([
    [[16, 11, 10, 16, 24, 40, 51, 61], [12, 12, 14, 19, 26, 58, 60, 55],
     [14, 13, 16, 24, 40, 57, 69, 56], [14, 17, 22, 29, 51, 87, 80, 62],
     [18, 22, 37, 56, 68, 109, 103, 77], [24, 35, 55, 64, 81, 104, 113, 92],
     [49, 64, 78, 87, 103, 121, 120, 101], [72, 92, 95, 98, 112, 100, 103, 99]],
    [[17, 18, 24, 47, 99, 99, 99, 99], [18, 21, 26, 66, 99, 99, 99, 99],
     [24, 26, 56, 99, 99, 99, 99, 99], [47, 66, 99, 99, 99, 99, 99, 99], *[[99] * 8] * 4],
])
"""The quantisation tables for luma and chroma at quality 50, from annex K of the standard."""
# fmt: on


@dataclass(frozen=True, repr=False)
class Jpeg(DriftingStep):
    """Compresses and decompresses with libjpeg's `quality` from 1 to 100, as Pillow and OpenCV do.

    With `off_grid`, which is True or a probability, 8 more rows and columns are compressed, and the crop starts
    0 to 8 pixels from their corner. Without `smooth_chroma`, the decoder repeats the chroma and does not interpolate
    it. `drift` may name "quality".
    """

    quality: Parameter
    subsampling: Literal["4:2:0", "4:2:2", "4:4:4"] = field(default="4:2:0", kw_only=True)
    off_grid: float = field(default=False, kw_only=True)
    smooth_chroma: bool = field(default=True, kw_only=True)
    channel_counts = (1, 3)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_number("quality", 1, 100)
        self.check_number("off_grid", 0, 1, ranges=False)
        checks.one_of("Jpeg: subsampling", self.subsampling, tuple(_SUBSAMPLINGS))
        self.check_drift(quality=(1, 100))

    def draw(self, keys: np.ndarray) -> Parameters:
        drawn = {"quality": self.integers(self.quality, keys, 0)}
        if self.off_grid:
            offsets = np.column_stack([self.integers((0, BLOCK), keys, stream) for stream in (1, 2)])
            drawn["grid_offset"] = offsets * (uniform(keys, 3) < self.off_grid)[:, None]
        return drawn

    def drift_bounds(self) -> dict[str, tuple[float, float]]:
        return {"quality": ends_of(self.quality)}

    def margin(self, parameters: Parameters, before: np.ndarray, after: np.ndarray) -> np.ndarray | float:
        return BLOCK / before if self.off_grid else 0

    def compiled(self) -> Any:
        return _compress

    def arguments(self, parameters: Parameters) -> Sequence[ArrayLike]:
        offsets = parameters["grid_offset"].T if self.off_grid else (-1, -1)
        return parameters["quality"], *_SUBSAMPLINGS[self.subsampling], *offsets, bool(self.smooth_chroma)


def _fixed(number: float) -> int:
    return round(number * (1 << _BITS))


def _descaled(values: Vector, bits: int) -> Vector:
    return (values + (1 << bits - 1)) >> bits


def _rotated(a: Vector, b: Vector) -> tuple[Vector, Vector]:
    shared = (a + b) * _fixed(0.541196100)
    return shared + a * _fixed(0.765366865), shared - b * _fixed(1.847759065)


def _odd_part(a: Vector, b: Vector, c: Vector, d: Vector) -> list[Vector]:
    """This matrix is symmetric, so it serves both directions."""
    shared = (a + b + c + d) * _fixed(1.175875602)
    ad, bc = (a + d) * _fixed(0.899976223), (b + c) * _fixed(2.562915447)
    ac, bd = shared - (a + c) * _fixed(0.390180644), shared - (b + d) * _fixed(1.961570560)
    return [
        a * _fixed(1.501321110) - ad + ac,
        b * _fixed(3.072711026) - bc + bd,
        c * _fixed(2.053119869) - bc + ac,
        d * _fixed(0.298631336) - ad + bd,
    ]


def _forward(x: list[Vector], bits: int) -> list[Vector]:
    sums = [x[n] + x[7 - n] for n in range(4)]
    outer, inner = sums[0] + sums[3], sums[1] + sums[2]
    second, sixth = _rotated(sums[0] - sums[3], sums[1] - sums[2])
    evens = (outer + inner << _BITS, second, outer - inner << _BITS, sixth)
    odds = _odd_part(*(x[n] - x[7 - n] for n in range(4)))
    return [_descaled(one, bits) for pair in zip(evens, odds, strict=True) for one in pair]


def _inverse(x: list[Vector], bits: int) -> list[Vector]:
    outer, inner = x[0] + x[4] << _BITS, x[0] - x[4] << _BITS
    first, second = _rotated(x[2], x[6])
    evens, odds = (outer + first, inner + second, inner - second, outer - first), _odd_part(*x[1::2])
    values = [evens[n] + odds[n] for n in range(4)] + [evens[n] - odds[n] for n in (3, 2, 1, 0)]
    return [_descaled(one, bits) for one in values]


@intrinsic
def _quantise_blocks(_context: Any, _numbers: Any) -> Any:
    """Takes two neighbouring blocks through the transform, the quantisation and back, in place."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        corner, row_bytes, steps, reciprocals = cgutils.unpack_tuple(builder, arguments[0])
        addresses = [offset(builder, corner, row, row_bytes) for row in range(BLOCK)]
        rows = [Vector.load(builder, address, INT32, _LANES) - 128 for address in addresses]
        rows = _forward(transposed(_forward(transposed(rows), _BITS - _EXTRA_BITS)), _BITS + _EXTRA_BITS)
        for number, row in enumerate(rows):
            step = Vector.load(builder, offset(builder, steps, number, 4 * _LANES), INT32, _LANES)
            reciprocal = Vector.load(builder, offset(builder, reciprocals, number, 4 * _LANES), FLOAT32, _LANES)
            # The coefficients are 8 times too large. With a half added, no rounding error can cross a whole number.
            sign = row >> 31
            quotient = (((row ^ sign) - sign + (step << 2)).cast("sitofp") + 0.5) * reciprocal
            rows[number] = (quotient.cast("fptosi") * step ^ sign) - sign
        rows = transposed(_inverse(transposed(_inverse(rows, _BITS - _EXTRA_BITS)), _BITS + _EXTRA_BITS + 3))
        for row, address in zip(rows, addresses, strict=True):
            (row + 128).call("smax", 0).call("smin", 255).store(address)

    return types.void(types.UniTuple(types.int64, 4)), generate


@_uncounted
def _quantise(plane: Any, height: int, width: int, steps: Any, reciprocals: Any) -> None:
    """`plane` has whole blocks. Its first `height` rows are filled, and the last of them is repeated."""
    for y in range(height, height + -height % BLOCK):
        for x in range(_index(plane.shape[1])):
            plane[y, x] = plane[height - 1, x]
    start, row_bytes = np.int64(plane.ctypes.data), plane.strides[0]
    tables = np.int64(steps.ctypes.data), np.int64(reciprocals.ctypes.data)
    for y in range(0, height, BLOCK):
        for x in range(0, width, _LANES):
            _quantise_blocks((start + y * row_bytes + 4 * x, row_bytes, *tables))


@kernel(error_model="numpy")
def _tables(quality: int) -> tuple[Any, Any]:
    """Returns the quantisation steps of two neighbouring blocks, for luma and chroma, and what divides by them."""
    percent = 5000 // quality if quality < 50 else 200 - 2 * quality
    steps, reciprocals = np.empty((2, BLOCK, _LANES), _I), np.empty((2, BLOCK, _LANES), _F)
    for table in range(2):
        for y in range(BLOCK):
            for x in range(_LANES):
                steps[table, y, x] = min(max((_STEPS[table, y, x % BLOCK] * percent + 50) // 100, 1), 255)
                reciprocals[table, y, x] = _F(1) / _F(BLOCK * steps[table, y, x])
    return steps, reciprocals


@kernel(forceinline=True)
def _level(value: Any) -> Any:
    value = value if value > 0 else _F(0)
    return np.rint(value if value < 255 else _F(255))


@_uncounted
def _split_colours(colours: Any, luma: Any, blue: Any, red: Any) -> None:
    """Converts a row, and repeats its last pixel. The sums are whole and under 2**24, so floats hold them exactly."""
    width = len(colours) // 3
    for x in range(_index(width)):
        at = _index(3) * x
        r, g, b = _level(colours[at]), _level(colours[at + _index(1)]), _level(colours[at + _index(2)])
        luma[x] = _I(_F(19595) * r + _F(38470) * g + _F(7471) * b + _F(32768)) >> 16
        blue[x] = _I(_F(32768) * b - _F(11059) * r - _F(21709) * g + _F(8421375)) >> 16
        red[x] = _I(_F(32768) * r - _F(27439) * g - _F(5329) * b + _F(8421375)) >> 16
    for x in range(width, len(luma)):
        luma[x], blue[x], red[x] = luma[width - 1], blue[width - 1], red[width - 1]


@_uncounted
def _join_colours(colours: Any, luma: Any, blue: Any, red: Any) -> None:
    for x in range(_index(len(colours) // 3)):
        y, b, r, at = _F(luma[x]), _I(blue[x] - 128), _I(red[x] - 128), _index(3) * x
        colours[at] = _level(y + _F(_I(_I(91881 * r + 32768) >> 16)))
        colours[at + _index(1)] = _level(y + _F(_I(_I(32768 - 22554 * b - 46802 * r) >> 16)))
        colours[at + _index(2)] = _level(y + _F(_I(_I(116130 * b + 32768) >> 16)))


@_uncounted
def _shrink_chroma(upper: Any, lower: Any, result: Any, down: int, across: int) -> None:
    """Ties go down and up in turn. Without vertical subsampling both rows are the same."""
    if across == 1:
        for x in range(_index(len(upper))):
            result[x] = upper[x]
        return
    for x in range(_index(len(upper) // 2)):
        left, right, odd = _index(2) * x, _index(2) * x + _index(1), _I(x & _index(1))
        bias = odd + 1 if down == 2 else 2 * odd
        result[x] = _I(upper[left] + upper[right] + lower[left] + lower[right] + bias) >> 2


@_uncounted
def _enlarge_chroma(near: Any, far: Any, sums: Any, result: Any, width: int, form: tuple[int, int, int]) -> None:
    down, across, is_smooth = form
    if across == 1:
        for x in range(_index(width)):
            result[x] = near[x]
        return
    if width <= 2 or not is_smooth:
        for x in range(_index(width)):
            result[_index(2) * x] = result[_index(2) * x + _index(1)] = near[x]
        return
    for x in range(_index(width)):
        sums[x + _index(1)] = 3 * near[x] + far[x]
    sums[0], sums[width + 1] = sums[1], sums[width]
    left_bias, right_bias = (8, 7) if down == 2 else (4, 8)
    for x in range(_index(width)):
        centre = 3 * sums[x + _index(1)]
        result[_index(2) * x] = _I(centre + sums[x] + left_bias) >> 4
        result[_index(2) * x + _index(1)] = _I(centre + sums[x + _index(2)] + right_bias) >> 4


@_uncounted
def _compress_colours(
    rows: Any, left: int, width: int, luma: Any, chroma: Any, lines: Any, tables: Any, form: tuple[int, int, int]
) -> None:
    """`form` has the subsampling down and across, and whether chroma is smoothed."""
    down, across, _ = form
    (steps, reciprocals), height, padded = tables, len(rows), luma.shape[1]
    chroma_height, chroma_width = (height + down - 1) // down, (width + across - 1) // across
    for y in range(chroma_height):
        for line in range(down):
            row = min(y * down + line, height - 1)
            _split_colours(rows[row, 3 * left : 3 * (left + width)], luma[row], lines[0, line], lines[1, line])
        for part in range(2):
            _shrink_chroma(lines[part, 0, :padded], lines[part, down - 1], chroma[part, y], down, across)
    _quantise(luma, height, width, steps[0], reciprocals[0])
    for part in range(2):
        _quantise(chroma[part], chroma_height, chroma_width, steps[1], reciprocals[1])
    for y in range(height):
        near = y // down
        far = min(max(near + (down - 1) * (2 * (y % 2) - 1), 0), chroma_height - 1)
        for part in range(2):
            sources = chroma[part, near], chroma[part, far]
            _enlarge_chroma(*sources, lines[part, 1], lines[part, 0], chroma_width, form)
        _join_colours(rows[y, 3 * left : 3 * (left + width)], luma[y], lines[0, 0], lines[1, 0])


@kernel(error_model="numpy")
def _window(side: int, margin: int, grid_offset: int) -> tuple[int, int]:
    """Returns the start and the length of what is compressed. All that is left out lies in the step's own margin."""
    if grid_offset < 0 or margin < BLOCK:
        return 0, side
    start = margin - grid_offset
    while start > BLOCK:
        start -= BLOCK
    return start, side - grid_offset - start


@kernel(error_model="numpy")
def _compress(image: Any, _result: Any, scratch: Any, arguments: Any, _seed: int, _trim: int, state: Any) -> bool:
    (steps, reciprocals), down, across = _tables(int(arguments[0])), int(arguments[1]), int(arguments[2])
    margin = round(state[MARGIN] * len(image) / state[CANVAS_HEIGHT])
    top, height = _window(len(image), margin, int(arguments[3]))
    left, width = _window(image.shape[1], margin, int(arguments[4]))
    rows = image.reshape((len(image), -1))[top : top + height]
    shape = (height + -height % BLOCK, width + -width % (2 * _LANES))
    luma = scratch[1].view(_I)[: shape[0] * shape[1]].reshape(shape)
    if image.shape[2] == 3:
        chroma = scratch[0].view(_I)[: 2 * luma.size // across].reshape((2, shape[0], shape[1] // across))
        lines = np.empty((2, 2, shape[1] + 2), _I)
        _compress_colours(
            rows, left, width, luma, chroma, lines, (steps, reciprocals), (down, across, int(arguments[5]))
        )
        return False
    for y in range(height):
        for x in range(_index(width)):
            luma[y, x] = _I(_level(rows[y, _index(left) + x]))
        for x in range(width, shape[1]):
            luma[y, x] = luma[y, width - 1]
    _quantise(luma, height, width, steps[0], reciprocals[0])
    for y in range(height):
        for x in range(_index(width)):
            rows[y, _index(left) + x] = luma[y, x]
    return False
