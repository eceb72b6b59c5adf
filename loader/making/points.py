"""Serves a target as some of its pixels and their coordinates, on which arbitrary-scale networks such as LIIF train."""

import numpy as np

from cropfeed.loader.crop_kernel import ADDRESS, BGR, FLIPS, HFLIP, ITEMSIZE, ROW_BYTES, TRANSPOSE, VFLIP
from cropfeed.loader.crops import BatchWriter, crop_table
from cropfeed.loader.making import Arrays
from cropfeed.loader.outputs import ArraySpec
from cropfeed.loader.sampling.samples import Samples
from cropfeed.records.crops import SLACK
from cropfeed.records.memory import BufferPool
from cropfeed.transforms.compiling import kernel
from cropfeed.transforms.random import derive
from cropfeed.transforms.resample import values_at

POINTS_NAMES = ("target", "coord", "cell")
_STREAM = 5
"""The lower numbers belong to the degradations, `transform` and `mixup`."""
_BYTE, _FLOAT = np.dtype(np.uint8), np.dtype(np.float32)
_U = np.uint64


class PointsWriter:
    """`writer` converts the pixels, which it gets as one row, in the layout NHWC."""

    def __init__(self, points: int, channels: int, writer: BatchWriter, wanted: set[str]) -> None:
        self._points, self._channels, self._writer = points, channels, writer
        self._pools = [BufferPool() for _ in POINTS_NAMES]
        pairs = ArraySpec((None, points, 2), _FLOAT.name)
        pixels = writer.spec(None, 1, points)._replace(shape=(None, points, channels))
        self.specs = {
            name: spec for name, spec in zip(POINTS_NAMES, (pixels, pairs, pairs), strict=True) if name in wanted
        }

    def write(self, table: np.ndarray, samples: Samples, part: slice) -> Arrays:
        """`table` has a row for each sample's crop, which must be in memory."""
        count, row_bytes = len(table), self._points * self._channels * 2 + SLACK
        pixels, address = self._pools[0].take((count, row_bytes), _BYTE)
        coord, cell = (pool.take((count, self._points, 2), _FLOAT)[0] for pool in self._pools[1:])
        sizes, seeds = samples.boxes[part, 2:].copy(), derive(samples.seeds[part], _STREAM)
        _draw_points(np.ascontiguousarray(table), sizes, seeds, self._channels, pixels, coord, cell)
        rows = crop_table(address + row_bytes * np.arange(count), row_bytes, table[:, ITEMSIZE], table[:, FLIPS] & BGR)
        target = self._writer.write(rows, 1, self._points)[:, 0]
        return {
            name: made for name, made in zip(POINTS_NAMES, (target, coord, cell), strict=True) if name in self.specs
        }


@kernel()
def _draw_points(
    crops: np.ndarray,
    sizes: np.ndarray,
    seeds: np.ndarray,
    channels: int,
    pixels: np.ndarray,
    coord: np.ndarray,
    cell: np.ndarray,
) -> None:
    """Takes the first steps of a Fisher-Yates shuffle of each crop's pixels."""
    for sample in range(len(crops)):
        rows, columns, flips = sizes[sample, 0], sizes[sample, 1], crops[sample, FLIPS]
        pixel, row_bytes = channels * crops[sample, ITEMSIZE], crops[sample, ROW_BYTES]
        source = values_at(crops[sample, ADDRESS], (rows - 1) * row_bytes + columns * pixel, pixels[sample])
        start, down, across = 0, row_bytes, pixel
        if flips & HFLIP:
            start, across = start + (columns - 1) * across, -across
        if flips & VFLIP:
            start, down = start + (rows - 1) * down, -down
        if flips & TRANSPOSE:
            down, across, rows, columns = across, down, columns, rows
        left, state = np.empty(rows * columns, np.uint32), _U(seeds[sample])
        for place in range(len(left)):
            left[place] = place
        out, centres, steps, high, wide = pixels[sample], coord[sample], cell[sample], 2 / rows, 2 / columns
        for point in range(len(centres)):
            # This is Knuth's linear congruential generator, whose upper bits are good.
            state = state * _U(6364136223846793005) + _U(1442695040888963407)
            chosen = _U(point) + ((state >> _U(32)) * _U(len(left) - point) >> _U(32))
            place, left[chosen] = left[chosen], left[point]
            row = np.int64((place + 0.5) * (0.5 * wide))
            column = place - row * columns
            here, to = _U(start + row * down + column * across), _U(point * pixel)
            for byte in range(_U(pixel)):
                out[to + byte] = source[here + byte]
            centres[point, 0], centres[point, 1] = (row + 0.5) * high - 1, (column + 0.5) * wide - 1
            steps[point, 0], steps[point, 1] = high, wide
