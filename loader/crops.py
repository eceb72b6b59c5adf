"""Finds the pixels of crops in memory, and has the kernel write them into a batch.

A box is a top, left, height and width. A crop is the pixels in a box. The kernel is given a table with a row for each
crop, whose columns are named in crop_kernel.py.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cropfeed.errors import Error
from cropfeed.loader.crop_kernel import (
    ADDRESS,
    CANVAS_BYTES,
    COLUMNS,
    DECODER,
    FLIPS,
    ITEMSIZE,
    JOB,
    LANES,
    ROW_BYTES,
    Variant,
    crop_kernel,
    run_crop_kernels,
)
from cropfeed.loader.mixture import Mixture
from cropfeed.loader.outputs import WHITE, ArraySpec, ImageFormat, numpy_dtype
from cropfeed.loader.sampling.samples import Samples
from cropfeed.records.crops import CropPixels, crops_of
from cropfeed.records.memory import BufferPool
from cropfeed.records.reader import SplitReader


def crop_table(addresses: np.ndarray, row_bytes: ArrayLike, itemsize: ArrayLike, flips: ArrayLike) -> np.ndarray:
    table = np.zeros((len(addresses), COLUMNS), np.int64)
    table[:, ADDRESS], table[:, ROW_BYTES], table[:, ITEMSIZE], table[:, FLIPS] = addresses, row_bytes, itemsize, flips
    return table


def _place(table: np.ndarray, which: slice | np.ndarray, pixels: CropPixels) -> None:
    """Enters into some rows of a table where their pixels are."""
    table[which, ADDRESS], table[which, ROW_BYTES] = pixels.addresses, pixels.row_bytes
    if pixels.pending:
        table[which, DECODER], table[which, JOB], table[which, CANVAS_BYTES] = pixels.pending


class DecodingFailed(Exception):
    """A pending crop is damaged. Reading it again with `decoded` mends it, or raises an error that names it."""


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
    """Reads one stored role of a block of samples, a few at a time, for all the outputs that come from it.

    With `pending`, tiles are left for the batch's kernel to decode.
    """

    def __init__(
        self,
        mixture: Mixture,
        role: str,
        samples: Samples,
        frames: list[int] | None,
        pending: bool,
        boxes: np.ndarray,
    ) -> None:
        self._splits, self._role, self._boxes, self._pending = mixture.splits, role, boxes, pending
        rows = samples.rows if frames is None else samples.rows.take(frames, axis=1)
        self._channels, self._frames = mixture.manifest.channels[role], rows.shape[1]
        self._crops = crops_of(rows.ravel(), role, boxes.repeat(self._frames, axis=0))
        self._datasets, self._flips = samples.datasets.repeat(self._frames), samples.flips.repeat(self._frames)
        self._block: LoadedCrops | None = None
        """Where reading only finds addresses, all are found at once. That leaves a batch almost no Python to run."""
        if all(split.only_finds(self._crops[ours], pending) for split, ours in self._by_split(slice(None))):
            # Damage is reported with the batch that it concerns.
            with suppress(Error):
                self._block = self._read(slice(0, len(boxes)), pending)

    def _by_split(self, crops: slice) -> list[tuple[SplitReader, slice | np.ndarray]]:
        if len(self._splits) == 1:
            return [(self._splits[0], slice(None))]
        datasets = self._datasets[crops]
        return [(self._splits[number], datasets == number) for number in np.unique(datasets)]

    def read(self, part: slice, decoded: bool = False) -> LoadedCrops:
        """Reads a part of the samples. With `decoded`, no crop is left pending."""
        if self._block and not decoded:
            return LoadedCrops(self._block.table[part], self._boxes[part], self._channels, self._block.owner)
        return self._read(part, self._pending and not decoded)

    def _read(self, part: slice, pending: bool) -> LoadedCrops:
        each = slice(part.start * self._frames, part.stop * self._frames)
        crops, owners = self._crops[each], []
        table = crop_table(np.zeros(len(crops), np.int64), 0, crops["itemsize"], self._flips[each])
        for split, ours in self._by_split(each):
            owners.append(split.read_crops(crops[ours], self._role, pending))
            _place(table, ours, owners[-1])
        return LoadedCrops(table.reshape(-1, self._frames, COLUMNS), self._boxes[part], self._channels, owners)


KernelCall = tuple[int, int, int, int, np.ndarray, np.ndarray]


def run_calls(calls: list[KernelCall]) -> None:
    """Raises `DecodingFailed` if a pending crop is damaged."""
    if calls and not run_crop_kernels(tuple(calls)):
        raise DecodingFailed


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
        has_planes = self._planar and channels > 1
        self._pool = BufferPool()
        self.kernels: list[tuple[int, np.ndarray]] = []
        """The address of each kernel, and its factors."""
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
                self.kernels.append((crop_kernel(variant), factors))

    def _shape(self, count: int | None, frames: int | None, height: int | None, width: int | None) -> tuple[Any, ...]:
        time, channels = ((frames,), self._channels) if self._has_time else ((), self._channels * (frames or 1))
        return (count, *time, *((channels, height, width) if self._planar else (height, width, channels)))

    def spec(self, count: int | None, height: int | None, width: int | None) -> ArraySpec:
        return ArraySpec(self._shape(count, self._frames, height, width), self._dtype.name)

    def allocate(self, count: int, height: int, width: int) -> tuple[np.ndarray, int]:
        """Returns a batch with undefined content, and its address."""
        return self._pool.take(self._shape(count, self._frames, height, width), self._dtype)

    def _calls(self, address: int, crops: np.ndarray, height: int, width: int) -> list[KernelCall]:
        table = np.ascontiguousarray(crops).reshape(-1, COLUMNS)
        return [(kernel, address, height, width, table, factors) for kernel, factors in self.kernels]

    def write_at(self, address: int, crops: np.ndarray, height: int, width: int) -> None:
        run_calls(self._calls(address, crops, height, width))

    def write_later(self, calls: list[KernelCall], crops: np.ndarray, height: int, width: int) -> np.ndarray:
        """Returns a batch that is written when `calls` are run. The crops must stay in memory until then."""
        frames = self._frames or crops.shape[1]
        shape = self._shape(crops.size // (COLUMNS * frames), frames, height, width)
        batch, address = self._pool.take(shape, self._dtype)
        calls += self._calls(address, crops, height, width)
        return batch

    def write(self, crops: np.ndarray, height: int, width: int) -> np.ndarray:
        calls: list[KernelCall] = []
        batch = self.write_later(calls, crops, height, width)
        run_calls(calls)
        return batch
