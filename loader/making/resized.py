"""Reads crops of images that are not stored as such: rescaled, shrunk into an input, or padded.

Each reader wraps another, which it opens for the boxes that its own depend on. It leaves integer pixels in memory, as a
stored image would, so flips, degradations and the batch kernel know no difference.
"""

from collections.abc import Callable
from functools import partial
from typing import Protocol

import numpy as np

from cropfeed.loader.crop_kernel import ADDRESS, ITEMSIZE, ROW_BYTES, TRANSPOSE
from cropfeed.loader.crops import CropReader, LoadedCrops
from cropfeed.loader.mixture import Mixture
from cropfeed.loader.sampling.samples import Samples
from cropfeed.loader.settings import LoaderSettings
from cropfeed.records.crops import SLACK
from cropfeed.records.memory import BufferPool, Memory
from cropfeed.transforms.resample import MATLAB_SHRINK, PILLOW_BICUBIC, PILLOW_LANCZOS, resample, source_boxes

RESIZED_INPUT = "resized input"
"""Is read like a stored role, and made from the target."""

_pool = BufferPool()


class Reader(Protocol):
    def read(self, part: slice, decoded: bool = False) -> LoadedCrops: ...


_Open = Callable[[np.ndarray], Reader]
"""Takes a box for each sample."""


def open_reader(
    mixture: Mixture,
    settings: LoaderSettings,
    samples: Samples,
    role: str,
    frames: list[int] | None,
    pending: bool,
    boxes: np.ndarray,
) -> Reader:
    """Returns the reader of a role. `boxes` count target pixels. With `pending`, tiles may be left undecoded."""
    pending = pending and role != RESIZED_INPUT and not settings.rescale
    stored: _Open = partial(CropReader, mixture, "input" if role == "input" else "target", samples, frames, pending)
    scale, chopped = settings.scale, samples.sizes // settings.scale * settings.scale
    if settings.rescale:
        sizes = np.stack(mixture.target_sides(samples.rows[:, 0]), axis=1).astype(np.int64)
        stored = partial(_ResampledReader, stored, sizes, samples.sizes, PILLOW_LANCZOS)

    def padded(inner: _Open, sizes: np.ndarray) -> _Open:
        return partial(_PaddedReader, inner, sizes) if settings.pads else inner

    if role == "target":
        return padded(stored, chopped)(boxes)
    if role == "input":
        return padded(stored, chopped // scale)(boxes // scale)
    if not (settings.scale_range and settings.input_crop):
        return padded(partial(_ResampledReader, stored, chopped, chopped // scale, MATLAB_SHRINK), chopped // scale)(
            boxes // scale
        )

    # With a range of scales, the crop is resized as if it were a whole image.
    def in_crop(inside: np.ndarray) -> Reader:
        return padded(stored, chopped)(np.hstack([boxes[:, :2] + inside[:, :2], inside[:, 2:]]))

    sides = np.where(samples.flips[:, None] & TRANSPOSE, settings.input_crop[::-1], settings.input_crop)
    return _ResampledReader(in_crop, boxes[:, 2:], sides, PILLOW_BICUBIC, np.hstack([0 * sides, sides]))


def _new_crops(table: np.ndarray, boxes: np.ndarray, channels: int) -> tuple[np.ndarray, object]:
    """Returns a table like this one whose crops have the size of `boxes` and lie in new memory, and that memory."""
    table = table.copy()
    table[..., ROW_BYTES] = boxes[:, 3:] * channels * table[..., ITEMSIZE]
    sizes = table[..., ROW_BYTES] * boxes[:, 2:3]
    memory, address = _pool.take((int(sizes.sum()) + SLACK,), np.dtype(np.uint8))
    table[..., ADDRESS] = address + sizes.cumsum().reshape(sizes.shape) - sizes
    return table, memory


class _ResampledReader:
    def __init__(self, inner: _Open, sizes: np.ndarray, new_sizes: np.ndarray, method: int, boxes: np.ndarray) -> None:
        self._boxes, self._method, self._changes = boxes, method, (sizes != new_sizes).any(axis=1)
        sources = np.where(self._changes[:, None], source_boxes(boxes, sizes, new_sizes, method), boxes)
        self._inner, self._geometry = inner(sources), np.hstack([sources, boxes, sizes, new_sizes])

    def read(self, part: slice, decoded: bool = False) -> LoadedCrops:
        table, _, channels, owner = self._inner.read(part)
        changes = self._changes[part]
        sources = table[changes]
        results, memory = _new_crops(sources, self._boxes[part][changes], channels)
        places = np.stack([sources[..., ADDRESS], sources[..., ROW_BYTES], results[..., ADDRESS]], axis=2).reshape(
            -1, 3
        )
        geometry, itemsizes = (
            self._geometry[part][changes].repeat(table.shape[1], axis=0),
            sources[..., ITEMSIZE].ravel(),
        )
        for itemsize in set(itemsizes.tolist()):
            ours = itemsizes == itemsize
            resample(places[ours], geometry[ours], channels, itemsize, self._method)
        table = table.copy()
        table[changes] = results
        return LoadedCrops(table, self._boxes[part], channels, (owner, memory))


class _PaddedReader:
    """Mirrors images at their bottom and right. A box that goes past an edge begins at the opposite one."""

    def __init__(self, inner: _Open, sizes: np.ndarray, boxes: np.ndarray) -> None:
        self._boxes, self._inside = boxes, np.hstack([boxes[:, :2], np.minimum(boxes[:, 2:], sizes - boxes[:, :2])])
        self._inner, self._is_padded = inner(self._inside), (self._inside != boxes).any(axis=1)

    def read(self, part: slice, decoded: bool = False) -> LoadedCrops:
        if not (padded := self._is_padded[part]).any():
            return self._inner.read(part, decoded)
        table, _, channels, owner = self._inner.read(part, decoded=True)
        table, boxes, images = table.copy(), self._boxes[part], []
        for sample in np.flatnonzero(padded):
            (height, width), (new_height, new_width) = self._inside[part][sample, 2:], boxes[sample, 2:]
            for crop in table[sample]:
                pixel = channels * int(crop[ITEMSIZE])
                memory = Memory(int(crop[ADDRESS]), int((height - 1) * crop[ROW_BYTES] + width * pixel)).array()
                image = np.ndarray((height, width, pixel), np.uint8, memory, strides=(crop[ROW_BYTES], pixel, 1))
                # The spare rows are there for the kernel to read beyond the crop.
                images.append(
                    np.pad(image, [(0, new_height - height + SLACK), (0, new_width - width), (0, 0)], "symmetric")
                )
                crop[ADDRESS], crop[ROW_BYTES] = images[-1].ctypes.data, new_width * pixel
        return LoadedCrops(table, boxes, channels, (owner, images))
