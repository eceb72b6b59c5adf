"""The separable filter behind blurring, sharpening and resizing.

It makes a strip of as many rows as a vector has lanes. The strip is filtered down the columns and transposed, so that
filtering along the rows is the same work: a weighted sum of whole vectors, with the sums in registers.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from cropfeed.transforms.compiling import kernel
from cropfeed.transforms.degrade.native import FLOAT32, IMAGE, INT64, Vector, offset, transposed
from cropfeed.transforms.native_calls import address_of, caller, keep_alive

REPEAT, MIRROR, MIRROR_INSIDE = range(3)
"""What lies beyond an edge: aaa|abc, cba|abc or dcb|abc."""

_LANES = 16 if "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2].split(",") else 8
"""It follows the processor that Numba compiles for, by which the cache is keyed."""
_BYTES = 4 * _LANES
_OUTPUTS, _VECTORS = 4, 3
"""A block of sums this large stays in registers, and each value that is loaded serves all its outputs."""

_STARTS, _WEIGHTS = types.int64[::1], types.float32[:, :, ::1]
_SIGNATURE = types.void(IMAGE, IMAGE, _STARTS, _WEIGHTS, _STARTS, _WEIGHTS, types.int64)
call_filter = caller(_SIGNATURE)


def filter_address() -> int:
    """Returns the address with which `call_filter` reaches `_filter`."""
    return address_of(_filter, _SIGNATURE)


@intrinsic(prefer_literal=True)
def _mix(_context: Any, vectors: Any, _numbers: Any) -> Any:
    """Writes a block, or adds to it: each output is a weighted sum of the same `count` lines of some `vectors`."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        to, to_step, adds, source, places, weights, count = cgutils.unpack_tuple(builder, arguments[1])
        zeros = ir.VectorType(FLOAT32, _LANES)(None)
        cells = [(output, vector) for output in range(_OUTPUTS) for vector in range(vectors.literal_value)]
        sums = {cell: cgutils.alloca_once_value(builder, zeros) for cell in cells}
        ends = {cell: offset(builder, offset(builder, to, cell[0], to_step), cell[1], _BYTES) for cell in cells}
        with builder.if_then(builder.icmp_signed("!=", adds, INT64(0))):
            for cell in cells:
                builder.store(Vector.load(builder, ends[cell], FLOAT32, _LANES).value, sums[cell])
        with cgutils.for_range(builder, count) as tap:
            place = builder.load(builder.inttoptr(offset(builder, places, tap.index, 8), INT64.as_pointer()))
            line, factors = builder.add(source, place), offset(builder, weights, tap.index, 4 * _OUTPUTS)
            for output, vector in cells:
                value = Vector.load(builder, offset(builder, line, vector, _BYTES), FLOAT32, _LANES)
                weight = builder.load(builder.inttoptr(offset(builder, factors, output, 4), FLOAT32.as_pointer()))
                total = Vector(builder, builder.load(sums[output, vector]))
                total = value.call("fmuladd", Vector.spread(builder, weight, _LANES), total)
                builder.store(total.value, sums[output, vector])
        for cell in cells:
            Vector(builder, builder.load(sums[cell])).store(ends[cell])

    return types.void(vectors, types.UniTuple(types.int64, 7)), generate


@intrinsic
def _transpose(_context: Any, _numbers: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        to, to_step, source, source_step = cgutils.unpack_tuple(builder, arguments[0])
        rows = [Vector.load(builder, offset(builder, source, n, source_step), FLOAT32, _LANES) for n in range(_LANES)]
        for number, column in enumerate(transposed(rows)):
            column.store(offset(builder, to, number, to_step))

    return types.void(types.UniTuple(types.int64, 4)), generate


@kernel(error_model="numpy")
def _blocks(starts: Any, weights: Any, size: int, step: int, edge: int) -> tuple[Any, Any, int, int]:
    """Arranges one axis's taps for `_mix`.

    Returns the weights of each block, the place in bytes of each line from the first tap on, and the least and the
    greatest of those places.
    """
    terms, rows, taps = weights.shape
    last, spread = len(starts) - 1, _OUTPUTS - 1 if rows == 1 else 0
    for first in range(0, len(starts), _OUTPUTS):
        spread = max(spread, starts[min(first + _OUTPUTS - 1, last)] - starts[first])
    blocks = np.zeros((terms, (rows - 1) // _OUTPUTS + 1, taps + spread, _OUTPUTS), np.float32)
    for term in range(terms):
        for output in range(_OUTPUTS if rows == 1 else rows):
            block, within = output // _OUTPUTS, output % _OUTPUTS
            shift = within if rows == 1 else starts[output] - starts[output - within]
            for tap in range(taps):
                blocks[term, block, shift + tap, within] = weights[term, min(output, rows - 1), tap]
    places = np.empty(starts[last] - starts[0] + taps + spread, np.int64)
    period = 2 * size if edge == MIRROR else max(2 * size - 2, 1)
    least, greatest = size, 0
    for number in range(len(places)):
        line = starts[0] + number
        if edge == REPEAT:
            line = min(max(line, 0), size - 1)
        elif not 0 <= line < size:
            line = min(line % period, period - (edge == MIRROR) - line % period)
        places[number], least, greatest = line * step, min(least, line), max(greatest, line)
    return blocks, places, least, greatest


@kernel(error_model="numpy")
def _filter(image: Any, result: Any, tops: Any, down: Any, lefts: Any, across: Any, edge: int) -> None:
    """Fills `result` with the sum of some terms, each of which filters the image down and then across.

    `tops` has the first row that each new row reads, and never falls. `down` is (terms, new rows, taps), or
    (terms, 1, taps) for a convolution, whose `tops` are consecutive. `lefts` and `across` are the same for columns.
    It reads up to 48 values beyond the image, and writes up to 16 rows and 16 values beyond the result.
    """
    (height, width, channels), (new_height, new_width, _) = image.shape, result.shape
    row_weights, rows, _, _ = _blocks(tops, down, height, 4 * width * channels, edge)
    column_weights, columns, left, right = _blocks(lefts, across, width, _BYTES * channels, edge)
    tile_values, new_values = _VECTORS * _LANES, new_width * channels
    strip_values, sum_values = width * channels + tile_values, new_values + _OUTPUTS * channels + _LANES
    memory = np.empty((1 + tile_values + strip_values + sum_values) * _LANES, np.float32)
    tile = (np.int64(memory.ctypes.data) + _BYTES - 1) // _BYTES * _BYTES
    strip = tile + tile_values * _BYTES
    sums, pixel = strip + strip_values * _BYTES, _BYTES * channels
    for top in range(0, new_height, _LANES):
        for term in range(len(down)):
            for value in range(left * channels, (right + 1) * channels, tile_values):
                source = np.int64(image.ctypes.data) + 4 * value
                for row in range(top, min(top + _LANES, new_height), _OUTPUTS):
                    places, weights, count = _taps_of(row_weights, rows, tops, term, row)
                    to = tile + (row - top) * _VECTORS * _BYTES
                    _mix(_VECTORS, (to, _VECTORS * _BYTES, 0, source, places, weights, count))
                for part in range(_VECTORS):
                    to = strip + (value + part * _LANES) * _BYTES
                    _transpose((to, _BYTES, tile + part * _BYTES, _VECTORS * _BYTES))
            for column in range(0, new_width, _OUTPUTS):
                places, weights, count = _taps_of(column_weights, columns, lefts, term, column)
                to, grouped = sums + column * pixel, channels // _VECTORS * _VECTORS * _BYTES
                for at in range(0, grouped, _VECTORS * _BYTES):
                    _mix(_VECTORS, (to + at, pixel, term, strip + at, places, weights, count))
                for at in range(grouped, pixel, _BYTES):
                    _mix(1, (to + at, pixel, term, strip + at, places, weights, count))
        # From the right, since the last square of a row runs over into the next row.
        for value in range((new_values - 1) // _LANES * _LANES, -1, -_LANES):
            to = np.int64(result.ctypes.data) + 4 * (top * new_values + value)
            _transpose((to, 4 * new_values, sums + value * _BYTES, _BYTES))
    keep_alive((memory, row_weights, rows, column_weights, columns))


@kernel(forceinline=True, error_model="numpy", _nrt=False)
def _taps_of(weights: Any, places: Any, starts: Any, term: int, output: int) -> tuple[int, int, int]:
    """Returns the addresses of the places and weights for the block that begins with `output`, and their number."""
    block = term * weights.shape[1] + min(output // _OUTPUTS, weights.shape[1] - 1)
    first = np.int64(places.ctypes.data) + 8 * (starts[output] - starts[0])
    return first, np.int64(weights.ctypes.data) + block * weights.strides[1], weights.shape[2]
