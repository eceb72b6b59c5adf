"""Finds the pixels of crops in memory, and has the kernel write them into a batch.

A box is a top, left, height and width. A crop is the pixels in a box. The kernel is given a table with a row for each
crop, whose columns are named in crop_kernel.py.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cropfeed.errors import Error
from cropfeed.loader.crop_kernel import (
    ADDRESS,
    COLUMNS,
    DECODER,
    FLIPS,
    IS_PENDING,
    ITEMSIZE,
    JOB,
    LANES,
    ROW_BYTES,
    Variant,
    crop_kernel,
)
from cropfeed.loader.mixture import Mixture
from cropfeed.loader.outputs import WHITE, ArraySpec, ImageFormat, numpy_dtype
from cropfeed.loader.sampling.samples import Samples
from cropfeed.records.crops import CropPixels, crops_of
from cropfeed.records.memory import BufferPool


def crop_table(addresses: np.ndarray, row_bytes: ArrayLike, itemsize: ArrayLike, flips: ArrayLike) -> np.ndarray:
    table = np.zeros((len(addresses), COLUMNS), np.int64)
    table[:, ADDRESS], table[:, ROW_BYTES], table[:, ITEMSIZE], table[:, FLIPS] = addresses, row_bytes, itemsize, flips
    return table


def _place(table: np.ndarray, which: slice | np.ndarray, pixels: CropPixels) -> None:
    """Enters into some rows of a table where their pixels are."""
    table[which, ADDRESS], table[which, ROW_BYTES] = pixels.addresses, pixels.row_bytes
    if pixels.pending:
        table[which, IS_PENDING], table[which, DECODER], table[which, JOB] = True, *pixels.pending


class DecodingFailed(Exception):
    """A pending crop is damaged. Reading it again without a window mends it, or raises an error that names it."""


class LoadedCrops(NamedTuple):
    """Crops in memory. `table` has the shape (samples, frames, columns), and is valid while `owner` is alive."""

    table: np.ndarray
    boxes: np.ndarray
    channels: int
    owner: object

    def narrowed(self, boxes: np.ndarray, samples: slice = slice(None)) -> np.ndarray:
        """Returns the table for smaller boxes, which lie inside these."""
        table = self.table[samples].copy()
        down, across = (boxes[:, :2] - self.boxes[samples, :2]).T[..., None]
        table[..., ADDRESS] += down * table[..., ROW_BYTES] + across * table[..., ITEMSIZE] * self.channels
        return table


class CropReader:
    """Reads one stored role of a block of samples, a few at a time, for all the outputs that come from it."""

    def __init__(
        self, mixture: Mixture, role: str, samples: Samples, frames: slice | list[int], boxes: np.ndarray
    ) -> None:
        self._mixture, self._role, self._boxes = mixture, role, boxes
        rows = samples.rows[:, frames]
        self._frames = rows.shape[1]
        self._crops = crops_of(rows.ravel(), role, boxes.repeat(self._frames, axis=0))
        self._datasets = samples.datasets.repeat(self._frames)
        nowhere = np.zeros(len(self._crops), np.int64)
        self._table = crop_table(nowhere, 0, self._crops["itemsize"], samples.flips.repeat(self._frames))

    def read(self, part: slice, window: int | None = None) -> LoadedCrops:
        """Reads a part of the samples. With a `window`, tiles are left for a `BatchWriter` of that window to decode."""
        each = slice(part.start * self._frames, part.stop * self._frames)
        crops, table, splits = self._crops[each], self._table[each].copy(), self._mixture.splits
        owners = []
        for number in np.unique(self._datasets[each]) if len(splits) > 1 else [0]:
            ours = self._datasets[each] == number if len(splits) > 1 else slice(None)
            owners.append(splits[number].read_crops(crops[ours], self._role, window))
            _place(table, ours, owners[-1])
        channels = self._mixture.manifest.channels[self._role]
        return LoadedCrops(table.reshape(-1, self._frames, COLUMNS), self._boxes[part], channels, owners)


class BatchWriter:
    """Writes crops into a batch of the asked format. A sample is `frames` consecutive crops.

    On an axis of time, `frames` may be None. It then follows from each table, whose second axis it must be.
    Only with `bgr` may a crop have the bit BGR.
    """

    def __init__(
        self, channels: int, itemsizes: Iterable[int], form: ImageFormat, frames: int | None = 1, bgr: bool = False
    ) -> None:
        self._channels, self._dtype, self._planar = channels, numpy_dtype(form.dtype), form.layout == "NCHW"
        self._frames, self._has_time = frames, form.stack == "time"
        # Frames on the last axis are interleaved. Otherwise one simply follows the other.
        parts = 1 if self._has_time or self._planar else frames or 1
        self.window = parts
        """The number of consecutive crops that the kernel needs in memory at once."""
        has_planes = self._planar and channels > 1
        self._pool = BufferPool()
        self._kernels = []
        if channels % len(form.levels[0]):
            raise Error(f"normalize has statistics for {len(form.levels[0])} channels, but the images have {channels}.")
        # For each lane of each vector that the kernel writes, the channel that it holds.
        lanes = np.arange(parts * channels * LANES).reshape(-1, LANES) // (LANES if self._planar else 1)
        low, high = (np.take(level, lanes, mode="wrap").astype(float) for level in form.levels)
        for itemsize in itemsizes:
            stored = "float32" if itemsize == 4 else f"uint{8 * itemsize}"
            # Degradations give floats on 0..255.
            white = WHITE.get(stored, 255)
            copies = (form.dtype, form.levels) == (stored, ((0,), (white,)))
            gain = (high - low) / white
            factors = np.stack([gain, gain - gain.astype(np.float32), low], axis=1).astype(np.float32)
            for swaps in sorted({False, bgr}):
                variant = Variant(channels, itemsize, form.dtype, has_planes, copies, form.streams, parts, swaps)
                self._kernels.append((crop_kernel(variant), factors))

    def _shape(self, count: int | None, frames: int | None, height: int | None, width: int | None) -> tuple[Any, ...]:
        time, channels = ((frames,), self._channels) if self._has_time else ((), self._channels * (frames or 1))
        return (count, *time, *((channels, height, width) if self._planar else (height, width, channels)))

    def spec(self, count: int | None, height: int | None, width: int | None) -> ArraySpec:
        return ArraySpec(self._shape(count, self._frames, height, width), self._dtype.name)

    def allocate(self, count: int, height: int, width: int) -> tuple[np.ndarray, int]:
        """Returns a batch with undefined content, and its address."""
        return self._pool.take(self._shape(count, self._frames, height, width), self._dtype)

    def write_at(self, address: int, crops: np.ndarray, height: int, width: int) -> None:
        """Raises `DecodingFailed` if a pending crop is damaged."""
        table = np.ascontiguousarray(crops).reshape(-1, COLUMNS)
        for kernel, factors in self._kernels:
            if not kernel(address, height, width, table, factors):
                raise DecodingFailed

    def write(self, crops: np.ndarray, height: int, width: int) -> np.ndarray:
        frames = self._frames or crops.shape[1]
        shape = self._shape(crops.size // (COLUMNS * frames), frames, height, width)
        batch, address = self._pool.take(shape, self._dtype)
        self.write_at(address, crops, height, width)
        return batch
