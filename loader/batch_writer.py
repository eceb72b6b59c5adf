"""Turns a table of crops into a batch of the asked type, range and layout."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from cropfeed.errors import Error
from cropfeed.loader.crop_kernel import LANES, Variant, crop_kernel
from cropfeed.loader.outputs import ArraySpec, Style, numpy_dtype
from cropfeed.records.memory import BufferPool

_WHITE = {1: 255, 2: 65535, 4: 255}
"""By bytes per stored value. Floats are on the scale of degradation steps."""


class BatchWriter:
    def __init__(self, channels: int, itemsizes: Iterable[int], style: Style, frames: int = 1) -> None:
        """A sample is `frames` consecutive crops."""
        self._channels, self._dtype, self._planar = channels, numpy_dtype(style.dtype), style.layout == "NCHW"
        self._frames, self._time = frames, (frames,) if style.stack == "time" else ()
        # Frames on the last axis are interleaved. Otherwise one simply follows the other.
        parts = 1 if self._time or self._planar else frames
        self._pool = BufferPool()
        self._kernels = []
        if channels % len(style.levels[0]):
            raise Error(f"normalize has figures for {len(style.levels[0])} channels, and these images have {channels}.")
        # For each lane of each vector that the kernel writes, the channel that it holds.
        lanes = np.arange(parts * channels * LANES).reshape(-1, LANES) // (LANES if self._planar else 1)
        low, high = (np.take(level, lanes, mode="wrap").astype(float) for level in style.levels)
        for itemsize in itemsizes:
            stored = "float32" if itemsize == 4 else f"uint{8 * itemsize}"
            copies = (style.dtype, style.levels) == (stored, ((0,), (_WHITE[itemsize],)))
            variant = Variant(
                channels, itemsize, style.dtype, self._planar and channels > 1, copies, style.streams, parts
            )
            gain = (high - low) / _WHITE[itemsize]
            factors = np.stack([gain, gain - gain.astype(np.float32), low], axis=1).astype(np.float32)
            self._kernels.append((crop_kernel(variant), factors))

    def _shape(self, count: int | None, height: int | None, width: int | None) -> tuple[Any, ...]:
        channels = self._channels * (1 if self._time else self._frames)
        return (count, *self._time, *((channels, height, width) if self._planar else (height, width, channels)))

    def spec(self, count: int | None, height: int | None, width: int | None) -> ArraySpec:
        return ArraySpec(self._shape(count, height, width), self._dtype.name)

    def blank(self, count: int, height: int, width: int) -> tuple[np.ndarray, int]:
        """A batch with any content, and its address."""
        return self._pool.take(self._shape(count, height, width), self._dtype)

    def paint_at(self, address: int, crops: np.ndarray, height: int, width: int) -> None:
        table = np.ascontiguousarray(crops).reshape(-1, 4)
        for kernel, factors in self._kernels:
            kernel(address, height, width, table, factors)

    def paint(self, crops: np.ndarray, height: int, width: int) -> np.ndarray:
        batch, address = self.blank(crops.size // (4 * self._frames), height, width)
        self.paint_at(address, crops, height, width)
        return batch
