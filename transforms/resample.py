"""Makes crops of resized images from only the pixels that they depend on, without the GIL.

Each crop equals, bit for bit, that part of the whole resized image. So the filters keep their originals' order of the
two passes, their rounding after each pass, and their treatment of edges. Both passes mix whole rows, which vectorises,
and the one across the image does so between two transpositions.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import carray, types
from numba.core import cgutils
from numba.extending import intrinsic

from cropfeed.transforms.compiling import kernel

MATLAB_SHRINK, PILLOW_BICUBIC, PILLOW_LANCZOS = range(3)
"""The filters. The first is what `bicubic.shrink` does to whole images, and takes only whole factors.

Pillow's go across first. Since version 13, Pillow itself goes down first in very tall images, which rounds differently.
"""

_PILLOW_UNIT = 1 << 22
"""Pillow rounds the weights for 8-bit images to multiples of one over this."""
_LARGEST_FLOAT32_SCALE = 4
"""See bicubic.py."""
_SIDE = 16
_CACHE_LINE = 64


def source_boxes(boxes: np.ndarray, sizes: np.ndarray, new_sizes: np.ndarray, method: int) -> np.ndarray:
    """Returns the boxes in images of `sizes` on which `boxes` of the resized images depend.

    >>> source_boxes(np.array([[0, 10, 4, 4]]), np.array([[60, 60]]), np.array([[30, 30]]), MATLAB_SHRINK).tolist()
    [[0, 16, 12, 16]]
    """
    steps = sizes / new_sizes
    reach = (3 if method == PILLOW_LANCZOS else 2) * np.maximum(steps, 1)
    starts = np.maximum(np.floor(boxes[:, :2] * steps - reach), 0)
    ends = np.minimum(np.ceil((boxes[:, :2] + boxes[:, 2:]) * steps + reach), sizes)
    return np.hstack([starts, ends - starts]).astype(np.int64)


def resample(places: np.ndarray, geometry: np.ndarray, channels: int, itemsize: int, method: int) -> None:
    """Resizes crops of uint8 or uint16 pixels. It trusts every address.

    Each row of `places` has the address of a source box, the bytes from one of its rows to the next, and the address
    that gets the crop. Each row of `geometry` has the source box, the crop's box, the size and the new size.
    """
    is_small = method == MATLAB_SHRINK and (geometry[:, 8] <= _LARGEST_FLOAT32_SCALE * geometry[:, 10]).all()
    precision = np.float32 if is_small and itemsize == 1 else np.float64
    _resample(places, geometry, channels, method, np.empty(0, f"u{itemsize}"), np.empty(0, precision))


@intrinsic
def _pointer(_context: Any, _address: Any, like: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(like.dtype)(types.int64, like), generate


@kernel()
def values_at(address: int, count: int, like: np.ndarray) -> np.ndarray:
    """Views memory as an array of the type of `like`."""
    return carray(_pointer(address, like), count)


@intrinsic
def _transpose_square(_context: Any, like: Any, _source: Any, _source_step: Any, _to: Any, _to_step: Any) -> Any:
    """Transposes 16 rows of 16 values. Each is given by its address and the bytes from one row to the next."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        _, source, source_step, to, to_step = arguments
        row, order = ir.VectorType(ir.IntType(like.dtype.bitwidth), _SIDE), ir.VectorType(ir.IntType(32), _SIDE)

        def at(address: Any, step: Any, number: int) -> Any:
            return builder.inttoptr(builder.add(address, builder.mul(step, step.type(number))), row.as_pointer())

        rows = [builder.load(at(source, source_step, number), align=1) for number in range(_SIDE)]
        halves = [order([start + n // 2 + n % 2 * _SIDE for n in range(_SIDE)]) for start in (0, _SIDE // 2)]
        # Interleaving the upper rows with the lower ones four times moves every value to its place.
        for _ in range(4):
            rows = [builder.shuffle_vector(rows[n], rows[n + 8], half) for n in range(8) for half in halves]
        for number, values in enumerate(rows):
            builder.store(values, at(to, to_step, number), align=1)

    return types.void(like, *[types.int64] * 4), generate


@kernel()
def _transpose(values: np.ndarray, step: int, rows: int, columns: int, out: np.ndarray) -> None:
    if min(rows, columns) < _SIDE:
        for row in range(rows):
            for column in range(columns):
                out[column * rows + row] = values[row * step + column]
        return
    size, source, to = values.itemsize, np.int64(values.ctypes.data), np.int64(out.ctypes.data)
    for top in range(0, rows, _SIDE):
        for left in range(0, columns, _SIDE):
            # The last square overlaps the one before it.
            row, column = min(top, rows - _SIDE), min(left, columns - _SIDE)
            here, there = source + (row * step + column) * size, to + (column * rows + row) * size
            _transpose_square(values, here, step * size, there, rows * size)


@kernel()
def _weight(distance: float, method: int) -> float:
    x = abs(distance)
    if method != PILLOW_LANCZOS:
        return (1.5 * x - 2.5) * x * x + 1 if x < 1 else (((x - 5) * x + 8) * x - 4) * -0.5 if x < 2 else 0.0
    if x == 0 or x >= 3:
        return 1.0 * (x == 0)
    return math.sin(x * math.pi) / (x * math.pi) * (math.sin(x / 3 * math.pi) / (x / 3 * math.pi))


@kernel()
def _taps(axis: np.ndarray, method: int, itemsize: int, precision: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns, for each pixel along an axis of the crop, the pixels of the source box that it mixes, and their weights.

    `axis` is every other entry of a row of the geometry.
    """
    source_start, start, count, size, new_size = axis[0], axis[2], axis[3], axis[4], axis[5]
    step = size / new_size
    spread = max(step, 1.0)
    reach = (3 if method == PILLOW_LANCZOS else 2) * spread
    width = math.ceil(2 * reach)
    positions, weights = np.zeros((count, width), np.int64), np.zeros((count, width), precision.dtype)
    exact = np.empty(width)
    for pixel in range(count):
        centre = (start + pixel + 0.5) * step
        first, end = math.floor(centre - reach + 0.5), math.floor(centre + reach + 0.5)
        # Pillow leaves out what lies beyond an edge, and MATLAB mirrors there.
        if method != MATLAB_SHRINK:
            first, end = max(first, 0), min(end, size)
        if method == MATLAB_SHRINK and pixel and first >= 0 and end <= size:
            # With a whole factor, all the pixels have the same weights.
            for tap in range(width):
                positions[pixel, tap], weights[pixel, tap] = first + tap - source_start, weights[0, tap]
            continue
        total, taps = 0.0, min(end - first, width)
        for tap in range(taps):
            exact[tap] = _weight((first + tap - centre + 0.5) * (1 / spread), method)
            total += exact[tap]
        for tap in range(taps):
            weight, position = exact[tap] / total, first + tap
            if method != MATLAB_SHRINK and itemsize == 1:
                weight = int(weight * _PILLOW_UNIT + math.copysign(0.5, weight)) / _PILLOW_UNIT
            if not 0 <= position < size:
                position = min(position % (2 * size), (-1 - position) % (2 * size))
            positions[pixel, tap], weights[pixel, tap] = position - source_start, weight
    return positions, weights


@intrinsic
def _mix_run(_context: Any, like: Any, half: Any, _taps: Any, _source: Any, _to: Any) -> Any:
    """Mixes runs of 16 values, and keeps the sums in registers. They start at `half`, and are clipped and cast.

    `taps` has the address of the runs' offsets from `source`, the address of their weights, and their number.
    """

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        _, start, taps, source, to = arguments
        offsets, weights, count = cgutils.unpack_tuple(builder, taps)
        words, floats = ir.VectorType(ir.IntType(32), _SIDE), ir.VectorType(start.type, _SIDE)
        stored = ir.VectorType(ir.IntType(like.dtype.bitwidth), _SIDE)

        def load(address: Any, kind: Any, index: Any) -> Any:
            return builder.load(builder.gep(builder.inttoptr(address, kind.as_pointer()), [index]), align=1)

        def each(value: Any) -> Any:
            first = builder.insert_element(floats(None), value, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, words(None))

        sums = cgutils.alloca_once_value(builder, each(start))
        with cgutils.for_range(builder, count) as tap:
            run = load(builder.add(source, load(offsets, source.type, tap.index)), stored, source.type(0))
            values, weight = (
                builder.sitofp(builder.zext(run, words), floats),
                each(load(weights, start.type, tap.index)),
            )
            product = builder.fmul(values, weight, flags=["contract"])
            builder.store(builder.fadd(builder.load(sums), product, flags=["contract"]), sums)
        mixed = builder.fptosi(builder.load(sums), words)
        for test, limit in ((">", 0), ("<", 2**like.dtype.bitwidth - 1)):
            mixed = builder.select(
                builder.icmp_signed(test, mixed, words([limit] * _SIDE)), mixed, words([limit] * _SIDE)
            )
        builder.store(builder.trunc(mixed, stored), builder.inttoptr(to, stored.as_pointer()), align=1)

    return types.void(like, half, types.UniTuple(types.int64, 3), types.int64, types.int64), generate


@kernel()
def _mix_rows(
    values: np.ndarray, step: int, length: int, group: int, taps: tuple[Any, Any], half: float, out: np.ndarray
) -> None:
    """Mixes rows of `length` values. A pixel of `taps` is a `group` of consecutive rows."""
    (positions, weights), size = taps, values.itemsize
    offsets, count = positions * (group * step * size), positions.shape[1]
    source, to = np.int64(values.ctypes.data), np.int64(out.ctypes.data)
    for pixel in range(len(positions)):
        own = (np.int64(offsets[pixel].ctypes.data), np.int64(weights[pixel].ctypes.data), count)
        for row in range(group):
            here, there = row * step, (pixel * group + row) * length
            for left in range(0, length if length >= _SIDE else 0, _SIDE):
                # The last run overlaps the one before it.
                at = min(left, length - _SIDE)
                _mix_run(values, half, own, source + (here + at) * size, to + (there + at) * size)
            for at in range(length if length < _SIDE else 0):
                total = half
                for tap in range(count):
                    total += weights[pixel, tap] * values[offsets[pixel, tap] // size + here + at]
                out[there + at] = min(max(int(total), 0), np.iinfo(out.dtype).max)


@kernel()
def _resample(
    places: np.ndarray, geometry: np.ndarray, channels: int, method: int, like: np.ndarray, precision: np.ndarray
) -> None:
    for job in range(len(places)):
        shape, step = geometry[job], places[job, 1] // like.itemsize
        rows, columns, height, width = shape[2], shape[3] * channels, shape[6], shape[7] * channels
        down, across = (
            _taps(shape[::2], method, like.itemsize, precision),
            _taps(shape[1::2], method, like.itemsize, precision),
        )
        source = values_at(places[job, 0], (rows - 1) * step + columns, like)
        out = values_at(places[job, 2], height * width, like)
        room = max(rows, height) * max(columns, width)
        one, other = np.empty(room, like.dtype), np.empty(room, like.dtype)
        # Reading a value of every cache line first lets the processor wait for many of them at once.
        touched = source[0]
        for row in range(rows):
            for column in range(0, columns, _CACHE_LINE // like.itemsize):
                touched |= source[row * step + column]
        one[0] = touched
        # The addition corrects a tie that comes out slightly too low, as bicubic.py explains.
        half = precision.dtype.type(0.5 + (method == MATLAB_SHRINK) / (64 * (shape[8] / shape[10]) ** 4))
        if method == MATLAB_SHRINK:
            _mix_rows(source, step, columns, np.int64(1), down, half, one)
            _transpose(one, columns, height, columns, other)
            _mix_rows(other, height, height, channels, across, half, one)
            _transpose(one, height, width, height, out)
        else:
            _transpose(source, step, rows, columns, one)
            _mix_rows(one, rows, rows, channels, across, half, other)
            _transpose(other, rows, width, rows, one)
            _mix_rows(one, width, width, np.int64(1), down, half, out)
