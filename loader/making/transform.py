"""Calls the user's `transform` on each sample, and makes a batch of what it returns."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from cropfeed import checks
from cropfeed.errors import Error
from cropfeed.loader.crops import BatchWriter, crop_table
from cropfeed.loader.degrade import noise_map_format
from cropfeed.loader.making import Arrays, Make, Maker
from cropfeed.loader.making.images import chosen_frames
from cropfeed.loader.outputs import FOR_COMPUTING, ROLES, TEXT, ArraySpec, FrameChoice, ImageFormat, info_of, role_of
from cropfeed.loader.sampling.samples import Outline, Samples
from cropfeed.loader.settings import LoaderSettings
from cropfeed.records.memory import BufferPool
from cropfeed.transforms.random import derive

_GROUP_BYTES = 3_000_000
"""Samples are made and converted in groups, which stay in the processor's cache."""
_STREAM = 3
"""The lower numbers belong to the degradations."""


def settings_before_transform(settings: LoaderSettings, is_video: bool) -> LoaderSettings:
    """Returns the settings by which the samples for a transform are made."""
    form = FOR_COMPUTING._replace(stack="time" if is_video else "channels")
    formats = dict.fromkeys(ROLES, form)
    return replace(settings, formats=formats, input_frames=None, target_frames=None, converts_later=False)


class _ImageOutput:
    """Converts the images that the transform returns under one name. It is made from the first of them."""

    def __init__(self, image: np.ndarray, form: ImageFormat, choice: FrameChoice, is_fixed: bool) -> None:
        self._frames, form = chosen_frames(choice if image.ndim == 4 else 0, form)
        # Two axes may be a grey image or a list of pixels. Either keeps its shape.
        self._is_flat = image.ndim == 2
        self._channels = len(form.levels[0]) if self._is_flat else image.shape[-1]
        frames = len(self._frames or image) if is_fixed or self._frames or form.stack == "channels" else None
        self._writer = BatchWriter(self._channels, [4], form._replace(layout="NHWC") if self._is_flat else form, frames)
        self.spec = self._writer.spec(None, *(self._window(image)[1:3] if is_fixed else (None, None)))
        if self._is_flat:
            self.spec = self.spec._replace(shape=(None, *(image.shape if is_fixed else (None, None))))
        varying = () if is_fixed else (0, 1) if image.ndim < 4 else (1, 2) if frames else (0, 1, 2)
        self.fixed_axes: Iterable[int] = [axis for axis in range(image.ndim) if axis not in varying]

    def _window(self, image: np.ndarray) -> tuple[int, ...]:
        return (1, 1, image.size // self._channels, self._channels) if self._is_flat else (1, *image.shape)[-4:]

    def write(self, images: list[np.ndarray], batch: np.ndarray | None, start: int, count: int) -> np.ndarray:
        """Writes the samples from `start` on into a batch of `count`, which it makes if there is none yet."""
        frames, height, width, channels = self._window(images[0])
        offsets = np.array(self._frames or range(frames)) * (4 * height * width * channels)
        addresses = np.array([image.ctypes.data for image in images])[:, None] + offsets
        table = crop_table(addresses.ravel(), 4 * width * channels, 4, 0).reshape(*addresses.shape, -1)
        if len(images) == count:
            batch = self._writer.write(table, height, width)
        else:
            batch = self._writer.allocate(count, height, width)[0] if batch is None else batch
            self._writer.write_at(batch[start:].ctypes.data, table, height, width)
        return batch.reshape(count, *images[0].shape) if self._is_flat else batch


class TransformMaker:
    """Wraps a maker that has the `settings_before_transform`. Without a transform, it only chooses frames."""

    def __init__(self, inner: Maker, settings: LoaderSettings, outline: Outline, is_fixed: bool) -> None:
        self._inner, self._settings = inner, settings
        self._names = {name: role_of(name) for name in sorted(settings.outputs.names)}
        largest = math.prod(settings.largest_crop or outline.size or (_GROUP_BYTES,)) * (outline.frames or 1)
        self._per_group = max(1, _GROUP_BYTES // (12 * largest))
        # The first sample shows the shapes, and lets a wrong function fail before training.
        first = outline.firsts[0]
        ((self._first_key, self._first),) = self._results(inner.plan(first), derive(first.seeds, _STREAM), slice(0, 1))
        self._images: dict[str, _ImageOutput] = {}
        self._fixed_axes: dict[str, Iterable[int]] = {}
        self.specs: dict[str, ArraySpec] = {}
        self._pools: dict[str, BufferPool] = {}
        for name, value in self._first.items():
            if role := role_of(name):
                choice = settings.input_frames if role == "input" else settings.target_frames
                form = noise_map_format(settings.formats[role]) if name == "noise_map" else settings.formats[role]
                _check_image(name, value, choice)
                self._images[name] = output = _ImageOutput(value, form, choice, is_fixed)
                self.specs[name], self._fixed_axes[name] = output.spec, output.fixed_axes
            else:
                spec = ArraySpec.of(value[None])
                self.specs[name] = spec if is_fixed else spec._replace(shape=(None,) * len(spec.shape))
                self._fixed_axes[name] = range(value.ndim * is_fixed)
                if is_fixed and spec.dtype != TEXT:
                    self._pools[name] = BufferPool()

    def plan(self, samples: Samples) -> Make:
        return partial(self._make, self._inner.plan(samples), derive(samples.seeds, _STREAM))

    def _make(self, inner: Make, seeds: np.ndarray, part: slice) -> Arrays:
        count, batch = part.stop - part.start, dict.fromkeys(self._images)
        # Fresh memory would take longer than the copy. Text and arrays of any size are left to NumPy.
        others: Arrays = {
            name: self._pools[name].take((count, *first.shape), first.dtype)[0]
            if name in self._pools
            else [None] * count
            for name, first in self._first.items()
            if name not in self._images
        }
        for start in range(part.start, part.stop, self._per_group):
            group = slice(start, min(start + self._per_group, part.stop))
            results = [self._checked(key, result) for key, result in self._results(inner, seeds, group)]
            for name, output in self._images.items():
                batch[name] = output.write([result[name] for result in results], batch[name], start - part.start, count)
            for name, values in others.items():
                for place, result in enumerate(results, start - part.start):
                    values[place] = result[name]
        return batch | {name: np.asarray(values) for name, values in others.items()}

    def _results(self, inner: Make, seeds: np.ndarray, group: slice) -> Iterator[tuple[str, dict[str, np.ndarray]]]:
        """Yields each sample's key, and its wanted outputs as flat arrays."""
        arrays, transform = inner(group), self._settings.transform
        columns = {name: _entries(values) for name, values in arrays.items() if not name.startswith("info/")}
        info = {name: values for name, values in arrays.items() if name.startswith("info/")}
        for number, seed in enumerate(seeds[group].tolist()):
            sample = {name: values[number] for name, values in columns.items()}
            sample["info"] = info_of({path: values[number] for path, values in info.items()})
            returned = transform(sample, np.random.default_rng(seed)) if transform else None
            if not isinstance(returned, Mapping | None):
                raise Error(f"transform returned a value of type {type(returned).__name__}. Return the sample's dict.")
            yield columns["key"][number], dict(self._wanted({**sample, **(returned or {})}))

    def _wanted(self, sample: dict[str, Any]) -> Iterator[tuple[str, np.ndarray]]:
        for name, role in self._names.items():
            if name not in sample:
                raise Error(
                    f"outputs names {name!r}, but the sample has only these after transform: {', '.join(sample)}."
                    + checks.suggestion(name, sample)
                )
            if role:
                yield name, np.ascontiguousarray(_as_array(name, sample[name], np.float32))
            elif name == "info":
                yield from _flattened(name, sample[name])
            else:
                # Networks take float32, and NumPy makes float64 of almost everything.
                value = _as_array(name, sample[name])
                yield name, value.astype(np.float32) if value.dtype == np.float64 else value

    def _checked(self, key: str, result: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        for name, first in self._first.items():
            value = result.get(name)
            if value is not None and _agree(value, first, self._fixed_axes[name]):
                continue
            raise Error(
                f"transform gave {name!r} as {_described(first)} for {self._first_key}, but as {_described(value)} for "
                f"{key}. Keep it the same. Only with batch_size=1 may sizes vary."
            )
        return result


def _agree(value: np.ndarray, first: np.ndarray, axes: Iterable[int]) -> bool:
    if value.dtype != first.dtype and not value.dtype.kind == first.dtype.kind == "U":
        return False
    shape, other = value.shape, first.shape
    return shape == other or (len(shape) == len(other) and all(shape[axis] == other[axis] for axis in axes))


def _described(value: np.ndarray | None) -> str:
    return "nothing" if value is None else f"{ArraySpec.of(value[None]).dtype} of the shape {value.shape}"


def _entries(values: Any) -> Any:
    """A key is given as a plain string."""
    return values.tolist() if isinstance(values, np.ndarray) and values.dtype.kind == "U" else values


def _as_array(name: str, value: Any, dtype: Any = None) -> np.ndarray:
    with suppress(TypeError, ValueError):
        if (array := np.asarray(value, dtype)).dtype.kind in "biufcU":
            return array
    raise Error(f"transform gave {name!r} a value of type {type(value).__name__}. Give an array, a number or a string.")


def _flattened(path: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(value, dict):
        for label, part in value.items():
            yield from _flattened(f"{path}/{label}", part)
    else:
        yield path, _as_array(path, value)


def _check_image(name: str, image: np.ndarray, choice: FrameChoice) -> None:
    if not (2 <= image.ndim <= 4 and image.size):
        raise Error(
            f"transform gave {name!r} the shape {image.shape}. A name that begins with input or target is for an "
            "image, (height, width, C), or a window of them."
        )
    if image.ndim == 4 and choice is not None and np.max(choice) >= len(image):
        raise Error(
            f"transform gave {name!r} {len(image)} frame(s), which lack frame {np.max(choice)}. "
            'Return one image, set input_frames and target_frames, or use stack="time".'
        )
