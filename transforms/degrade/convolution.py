"""Convolves an image with a small kernel, without the GIL."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from cropfeed.transforms.compiling import kernel as compiled

_ROWS, _VECTORS, _LANES = 4, 3, 16
"""A block of sums this large stays in registers, and each value that is loaded serves all its rows."""
_BLOCK = _VECTORS * _LANES
_I32, _I64, _FLOAT = ir.IntType(32), ir.IntType(64), ir.FloatType()
_FLOATS = ir.VectorType(_FLOAT, _LANES)


def convolve(image: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """For float32 HWC and a square kernel of odd side. A border of its radius holds no meaningful values."""
    import cv2

    radius = len(kernel) // 2
    empty = radius - int(np.abs(np.argwhere(kernel) - radius).max())
    flipped = kernel[empty : len(kernel) - empty, empty : len(kernel) - empty][::-1, ::-1]
    side, (height, width, channels) = len(flipped), image.shape
    down, across = flipped.sum(axis=1), flipped.sum(axis=0)
    if np.abs(np.outer(down, across) - flipped).sum() < 1e-6:
        return cv2.sepFilter2D(image, -1, across, down).reshape(image.shape)
    if height - side + 1 < _ROWS or (width - side + 1) * channels < _BLOCK:
        return cv2.filter2D(image, -1, flipped).reshape(image.shape)
    # OpenCV turns to Fourier transforms from 11 taps on, which is several times slower at the size of a crop.
    folds = np.array_equal(flipped, flipped[:, ::-1])
    weights = np.zeros((side + 2 * (_ROWS - 1), side // 2 + 1 if folds else side), np.float32)
    weights[_ROWS - 1 : _ROWS - 1 + side] = flipped[:, : weights.shape[1]]
    weights[:, -1] /= 1 + folds
    result = image.copy()
    _correlate(image.reshape(height, -1), weights, side, channels, result.reshape(height, -1))
    return result


@intrinsic(prefer_literal=True)
def _sum_block(_context: Any, folds: Any, _numbers: Any) -> Any:
    """Writes one block. A kernel that `folds` is the same from left and right, so each weight serves two values."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        to, source, weights, side, taps, row_step, pixel_step = cgutils.unpack_tuple(builder, arguments[1])

        def at(kind: Any, address: Any, *terms: tuple[Any, Any]) -> Any:
            for count, step in terms:
                address = builder.add(address, builder.mul(count, step))
            return builder.inttoptr(address, kind.as_pointer())

        sums = [[cgutils.alloca_once_value(builder, _FLOATS(None)) for _ in range(_VECTORS)] for _ in range(_ROWS)]
        vectors = [(_I64(number), _I64(4 * _LANES)) for number in range(_VECTORS)]
        with (
            cgutils.for_range(builder, builder.add(side, _I64(_ROWS - 1))) as row,
            cgutils.for_range(builder, taps) as tap,
        ):

            def load(column: Any, vector: tuple[Any, Any]) -> Any:
                return builder.load(at(_FLOATS, source, (row.index, row_step), (column, pixel_step), vector), align=4)

            values = [load(tap.index, vector) for vector in vectors]
            if folds.literal_value:
                mirrored = builder.sub(builder.sub(side, _I64(1)), tap.index)
                values = [
                    builder.fadd(one, load(mirrored, vector)) for one, vector in zip(values, vectors, strict=True)
                ]
            for number, own in enumerate(sums):
                line = builder.mul(builder.add(row.index, _I64(_ROWS - 1 - number)), taps)
                weight = builder.load(at(_FLOAT, weights, (builder.add(line, tap.index), _I64(4))))
                first = builder.insert_element(_FLOATS(None), weight, _I32(0))
                spread = builder.shuffle_vector(first, first, ir.VectorType(_I32, _LANES)(None))
                for total, value in zip(own, values, strict=True):
                    product = builder.fmul(spread, value, flags=["contract"])
                    builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        for number, own in enumerate(sums):
            for total, vector in zip(own, vectors, strict=True):
                builder.store(builder.load(total), at(_FLOATS, to, (_I64(number), row_step), vector), align=4)

    return types.void(folds, types.UniTuple(types.int64, 7)), generate


@compiled("(float32[:, ::1], float32[:, ::1], int64, int64, float32[:, ::1])")
def _correlate(image: Any, weights: Any, side: int, channels: int, result: Any) -> None:
    """`weights` has _ROWS - 1 rows of zeros above and below the kernel, or only its left half if it folds."""
    rows, values = len(image) - side + 1, image.shape[1] - (side - 1) * channels
    row_step, pixel_step, taps = 4 * image.shape[1], 4 * channels, weights.shape[1]
    first = np.int64(result.ctypes.data) + side // 2 * (row_step + pixel_step)
    for top in range(0, rows, _ROWS):
        for left in range(0, values, _BLOCK):
            # The last blocks overlap those before them.
            offset = min(top, rows - _ROWS) * row_step + min(left, values - _BLOCK) * 4
            source, factors = np.int64(image.ctypes.data) + offset, np.int64(weights.ctypes.data)
            if taps < side:
                _sum_block(True, (first + offset, source, factors, side, taps, row_step, pixel_step))
            else:
                _sum_block(False, (first + offset, source, factors, side, taps, row_step, pixel_step))
