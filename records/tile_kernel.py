"""The tile loops, without the GIL: which bytes a crop needs, and the way back from residuals to pixels.

The helpers and the layout's constants are in this file because Numba's cache notices changes to no other.
"""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from cropfeed.transforms.compiling import kernel

SIDE = 48
BAND = 8
"""Tiles lie column by column within bands of this many rows, so that those of one crop are close together."""
NUMBER_BYTES = 4
"""A tile's residuals are followed by its number, so that a damaged table cannot pass one tile off as another."""
BIAS = 128
"""Added to 16-bit residuals, so that small ones of either sign have a high byte of zero."""

_PIXELS_AT_ONCE = 16
_I8, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_copy = types.ExternalFunction("memcpy", types.intp(types.intp, types.intp, types.intp))


@intrinsic
def _word(_context: Any, _address: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.zext(builder.load(builder.inttoptr(arguments[0], _I32.as_pointer()), align=1), _I64)

    return types.int64(types.int64), generate


@kernel()
def tiles_under(crop: Any) -> np.ndarray:
    """The number, top and left of each tile that a crop touches, in the order in which they are stored."""
    down, across = -(-crop.height // SIDE), -(-crop.width // SIDE)
    top, bottom = crop.top // SIDE, (crop.top + crop.rows - 1) // SIDE + 1
    left, right = crop.left // SIDE, (crop.left + crop.columns - 1) // SIDE + 1
    tiles, count = np.empty(((bottom - top) * (right - left), 3), np.int64), 0
    for band in range(top // BAND * BAND, bottom, BAND):
        for x in range(left, right):
            for y in range(max(top, band), min(bottom, band + BAND)):
                tiles[count, 0] = band * across + x * min(BAND, down - band) + y - band
                tiles[count, 1], tiles[count, 2] = y * SIDE, x * SIDE
                count += 1
    return tiles


@kernel()
def find_runs(crops: np.ndarray, tables: np.ndarray, channels: int) -> tuple[np.ndarray, np.ndarray, int]:
    """The runs of adjacent tiles as (crop, start, length), each crop's decompressed size, and a damaged crop or -1."""
    runs = np.empty((sum([(crop.rows // SIDE + 2) * (crop.columns // SIDE + 2) for crop in crops]), 3), np.int64)
    sizes, count = np.zeros(len(crops), np.int64), 0
    for i in range(len(crops)):
        crop, last_end = crops[i], -1
        for number, top, left in tiles_under(crop):
            start, end = _word(tables[i] + 4 * number), _word(tables[i] + 4 * number + 4)
            if not start < end <= crop.length:
                return runs[:0], sizes, i
            if start != last_end:
                runs[count, 0], runs[count, 1] = i, start
                count += 1
            runs[count - 1, 2], last_end = end - runs[count - 1, 1], end
            values = min(SIDE, crop.height - top) * min(SIDE, crop.width - left) * channels
            sizes[i] += values * crop.itemsize + NUMBER_BYTES
    return runs[:count], sizes, -1


@kernel("(int64[:], int64[:], int64)")
def concatenate(addresses: np.ndarray, lengths: np.ndarray, to: int) -> None:
    for i in range(len(addresses)):
        _copy(to, addresses[i], lengths[i])
        to += lengths[i]


@intrinsic(prefer_literal=True)
def _restore_row(_context: Any, channels: Any, itemsize: Any, _to: Any, _above: Any, _source: Any, _plane: Any) -> Any:
    """Sums a whole row of residuals along itself, adds green back, and adds the row above.

    A narrower tile's row is followed by other bytes. They only spoil pixels beyond the image's edge.
    """
    step, size = channels.literal_value, itemsize.literal_value
    # Vectors of a power of two shuffle in one instruction; their spare lanes are ignored.
    used = _PIXELS_AT_ONCE * step
    count = 1 << (used - 1).bit_length()
    kind = ir.VectorType(ir.IntType(8 * size), count)

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        to, above, source, plane = arguments[2:]

        def at(address: Any, offset: int, as_kind: Any) -> Any:
            return builder.inttoptr(builder.add(address, _I64(offset)), as_kind.as_pointer())

        def lanes_of(values: Any, lanes: Iterable[int]) -> Any:
            """Lane `count` is zero."""
            picked = list(lanes)
            return builder.shuffle_vector(values, kind(None), ir.VectorType(_I32, len(picked))(picked))

        carry = kind(None)
        for start in range(0, SIDE * step, used):
            sums = builder.load(at(source, start, ir.VectorType(_I8, count)), align=1)
            if size == 2:
                high = builder.zext(builder.load(at(builder.add(source, plane), start, sums.type), align=1), kind)
                sums = builder.or_(builder.zext(sums, kind), builder.shl(high, kind([8] * count)))
                sums = builder.sub(sums, kind([BIAS] * count))
            for shift in (step << power for power in range((_PIXELS_AT_ONCE - 1).bit_length())):
                sums = builder.add(sums, lanes_of(sums, (n - shift if n >= shift else count for n in range(count))))
            sums = builder.add(sums, carry)
            carry = lanes_of(sums, (used - step + n % step for n in range(count)))
            if step % 3 == 0:
                sums = builder.add(
                    sums, lanes_of(sums, (count if n % 3 == 1 else min(n // 3 * 3 + 1, count) for n in range(count)))
                )
            sums = lanes_of(sums, range(used))
            row = builder.add(sums, builder.load(at(above, start * size, sums.type), align=1))
            builder.store(row, at(to, start * size, row.type), align=1)

    return types.void(channels, itemsize, *[types.int64] * 4), generate


@cache
def restorer(channels: int, itemsize: int) -> Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], int]:
    """Returns `restore(crops, sources, canvases, row_bytes)`, which gives the first crop with a wrong tile, or -1.

    A canvas covers the whole tiles under its crop. Crops of another itemsize are passed over.
    """
    pixel = channels * itemsize

    def restore(crops: np.ndarray, sources: np.ndarray, canvases: np.ndarray, row_bytes: np.ndarray) -> int:
        zeros = np.zeros(SIDE * pixel, np.uint8)
        for i in range(len(crops)):
            crop, source = crops[i], sources[i]
            if crop.itemsize != itemsize:
                continue
            origin = canvases[i] - crop.top // SIDE * SIDE * row_bytes[i] - crop.left // SIDE * SIDE * pixel
            for number, top, left in tiles_under(crop):
                rows, values = min(SIDE, crop.height - top), min(SIDE, crop.width - left) * channels
                above = np.int64(zeros.ctypes.data)
                for row in range(min(rows, crop.top + crop.rows - top)):
                    to = origin + (top + row) * row_bytes[i] + left * pixel
                    _restore_row(channels, itemsize, to, above, source + row * values, rows * values)
                    above = to
                source += rows * values * itemsize + NUMBER_BYTES
                if _word(source - NUMBER_BYTES) != number:
                    return i
        return -1

    # Each variant gets cache files of its own: processes that compile two variants into one index can mix them up.
    restore.__qualname__ = f"restore_{channels}_{itemsize}"
    return kernel()(restore)
