"""Makes inputs from target crops by a chain of degradations, and the other outputs that a chain provides."""

from collections.abc import Collection
from functools import partial

import numpy as np

from cropfeed.errors import Error
from cropfeed.loader.crops import BatchWriter, DecodingFailed, LoadedCrops, crop_table
from cropfeed.loader.degrade_kernel import (
    DAMAGED,
    WRONG_SIZE,
    BatchSink,
    DegradedInput,
    FrameSource,
    StoredSink,
    degrade_batch,
    read_frame,
    write_frame,
    write_stored,
    write_target,
)
from cropfeed.loader.mixture import Mixture
from cropfeed.loader.outputs import FOR_COMPUTING, ArraySpec, ImageFormat
from cropfeed.loader.sampling.samples import Samples
from cropfeed.loader.settings import LoaderSettings
from cropfeed.records.memory import BufferPool
from cropfeed.transforms.degrade import program
from cropfeed.transforms.degrade.chain import Chain, Draws
from cropfeed.transforms.degrade.noise import GaussianNoise
from cropfeed.transforms.degrade.python_steps import PendingFrame, finish
from cropfeed.transforms.random import derive

_GROUP_BYTES = 500_000
"""A pointwise step in Python gets as many samples at once as fit the processor's cache."""
_FLOAT = np.dtype(np.float32)
_NO_WINDOW = np.empty(0, _FLOAT)
_NO_SINK = BatchSink(0, 0, 0, 0, 0, np.empty((0, 0, 0), _FLOAT), 0, 0, _NO_WINDOW)
_NOT_STORED = StoredSink(0, 0, np.empty(0, np.int64), np.empty((0, 0, 0, 0), _FLOAT), 0, 0)


def noise_map_format(form: ImageFormat) -> ImageFormat:
    """A deviation is scaled like the images, but not shifted."""
    return form._replace(levels=((0,), (float(np.mean(np.subtract(form.levels[1], form.levels[0]))),)))


def _kernels_of(writer: BatchWriter) -> tuple[np.ndarray, np.ndarray]:
    """Returns the addresses of a writer's kernels, and their factors."""
    kernels, factors = zip(*writer.kernels, strict=True)
    return np.array(kernels), np.stack(factors)


class _FloatOutput:
    """An output that is written from float frames. A sample has `count` of a window's frames, from `first` on."""

    def __init__(self, channels: int, form: ImageFormat, first: int, count: int) -> None:
        self.writer, self._channels = BatchWriter(channels, [4], form, count), channels
        (kernel,), (factors,) = _kernels_of(self.writer)
        self._fixed, self._pool = (int(kernel), factors, first, count), BufferPool()

    def allocate(self, samples: int, height: int, width: int) -> tuple[np.ndarray, BatchSink]:
        (batch, address), count = self.writer.allocate(samples, height, width), self._fixed[-1]
        window = self._pool.take((count * height * width * self._channels + 1,), _FLOAT)[0] if count > 1 else _NO_WINDOW
        return batch, BatchSink(address, batch.strides[0], height, width, *self._fixed, window)


class Degrader:
    def __init__(self, settings: LoaderSettings, mixture: Mixture) -> None:
        self.chain, self._settings = Chain(settings.degrade), settings
        self._channels, self._stored_scale = mixture.manifest.channels["target"], mixture.manifest.scale
        self.chain.check_ends_at_one_size(settings.scale, settings.frames)
        self.chain.check_channels(self._channels)
        read = partial(BatchWriter, self._channels, mixture.itemsizes)
        self._reader = (*_kernels_of(read(FOR_COMPUTING)), self._channels)
        self._runner, self._pool = program.program_address(), BufferPool()
        names, form, frames = settings.outputs.names, settings.formats["target"], settings.frames
        first, count = (0, frames) if form.stack == "time" else (frames // 2, 1)
        self._writers: dict[str, BatchWriter] = {}
        self._sharpens = self.chain.changes_target and "target" in names
        if self._sharpens:
            self._target = _FloatOutput(self._channels, form, first, count)
            self._writers["target"] = self._target.writer
        # A plain target is cheapest to write while its pixels are in the cache, unless it has another form than usual.
        is_plain = not (self._sharpens or settings.converts_later or settings.points or settings.chooses_frames)
        rides_along = is_plain and {"input", "target"} <= names
        self._stored_name = "target_original" if "target_original" in names else "target" if rides_along else None
        if self._stored_name:
            self._writers[self._stored_name] = writer = read(form, count)
            self._stored = (*_kernels_of(writer), first, count)
        if "noise_map" in names:
            if not any(isinstance(step, GaussianNoise) for step in self.chain.steps):
                raise Error("The output 'noise_map' shows the sigma of a GaussianNoise, and degrade has none. Add one.")
            self._writers["noise_map"] = BatchWriter(1, [4], noise_map_format(form), frames)
        self.provides = tuple(self._writers)
        """The outputs that `make` returns beside "input"."""

    def draw(self, samples: Samples, copy: int) -> Draws:
        return self.chain.draw(derive(samples.seeds, copy), self._settings.scale, self._settings.frames)

    def learn_shape(self, crops: LoadedCrops, samples: Samples, draws: Draws) -> None:
        """Learns the shape of an input from the first sample, so that a wrong function fails before training."""
        settings, first, self._target_size = self._settings, slice(0, 1), samples.served_size(0)
        source, buffers = self._source(crops, samples, first, [draws], self._target_size)
        self._shape = self._degraded(source, draws, 0, range(1), buffers, _NO_SINK)[0].image.shape
        if settings.scale not in (1, self._stored_scale) and self._shape[:2] == self._target_size:
            raise Error(
                f"scale={settings.scale} is set, but no step of degrade shrinks. Add cropfeed.Resize(), or drop scale."
            )
        self._shrinks_by = max(1, self._target_size[0] // self._shape[0])
        self._input = _FloatOutput(self._shape[2], settings.formats["target"], 0, settings.frames)

    def spec(self, name: str, is_size_fixed: bool) -> ArraySpec:
        size = self._target_size if name.startswith("target") else self._shape[:2]
        return self._writers.get(name, self._input.writer).spec(None, *(size if is_size_fixed else (None, None)))

    def make(
        self,
        crops: LoadedCrops,
        samples: Samples,
        part: slice,
        fixed_size: tuple[int, int] | None,
        draws: dict[str, Draws],
    ) -> dict[str, np.ndarray]:
        """Makes an input by each of `draws`, for a `part` of the samples whose crops are given.

        With the one called "input", it also makes what it `provides`.
        """
        count, size, extras = len(crops.table), fixed_size or samples.served_size(part.start), "input" in draws
        source, buffers = self._source(crops, samples, part, draws.values(), size)
        arrays, targets, stored = {}, _NO_SINK, _NOT_STORED
        if extras and self._sharpens:
            arrays["target"], targets = self._target.allocate(count, *size)
        if extras and self._stored_name:
            batch, address = self._writers[self._stored_name].allocate(count, *size)
            arrays[self._stored_name], stored = batch, StoredSink(address, batch.strides[0], *self._stored)
        if self.chain.python_steps:
            for name, own in draws.items():
                sink = targets if name == "input" else _NO_SINK
                arrays[name], input_size = self._make_in_python(source, own, part, buffers, sink, bool(fixed_size))
            for sample in range(count if stored.frames else 0):
                write_stored(stored, source, sample)
        else:
            input_size, inputs = (size[0] // self._shrinks_by, size[1] // self._shrinks_by), []
            for name, own in draws.items():
                arrays[name], sink = self._input.allocate(count, *input_size)
                bounds = own.bounds[part.start * own.frames :]
                inputs.append(DegradedInput(own.margins[0, part], bounds, own.programs, own.seeds, sink))
            end = degrade_batch(source, self._runner, self._settings.scale, buffers, tuple(inputs), targets, stored)
            if end == DAMAGED:
                raise DecodingFailed
            if end == WRONG_SIZE:
                raise Error("degrade does not always end at the input's size. End it with cropfeed.Resize().")
        if extras and "noise_map" in self._writers:
            arrays["noise_map"] = self._noise_map(draws["input"], part, *input_size)
        return arrays

    def _source(
        self, crops: LoadedCrops, samples: Samples, part: slice, draws: Collection[Draws], size: tuple[int, int]
    ) -> tuple[FrameSource, np.ndarray]:
        """Also returns buffers that are large enough for the frames at every step."""
        largest = [max(one.largest_size * (side + 2 * one.widest_margin) for one in draws) for side in size]
        buffers, _ = self._pool.take(program.buffer_shape(largest, self._channels), _FLOAT)
        return FrameSource(crops.table, crops.boxes, samples.boxes[part], *self._reader), buffers

    def _make_in_python(
        self,
        source: FrameSource,
        draws: Draws,
        part: slice,
        buffers: np.ndarray,
        targets: BatchSink,
        is_size_fixed: bool,
    ) -> tuple[np.ndarray, tuple[int, int]]:
        count, frames, _ = source.table.shape
        sample_bytes = 4 * frames * self._channels * int(source.boxes[0, 2:].prod())
        per_group = max(1, _GROUP_BYTES // sample_bytes) if self.chain.is_pointwise else 1
        shape = self._shape if is_size_fixed else None
        for start in range(0, count, per_group):
            group = range(start, min(start + per_group, count))
            for number, frame in enumerate(self._degraded(source, draws, part.start, group, buffers, targets)):
                image = frame.image
                shape = shape or (*image.shape[:2], self._shape[2])
                if image.shape != shape:
                    raise Error(f"degrade gave the shape {shape} first, and now {image.shape}. Keep it the same.")
                if start == number == 0:
                    batch, inputs = self._input.allocate(count, *shape[:2])
                write_frame(inputs, start + number // frames, number % frames, image.reshape(-1))
        return batch, (image.shape[0], image.shape[1])

    def _degraded(
        self, source: FrameSource, draws: Draws, first: int, group: range, buffers: np.ndarray, targets: BatchSink
    ) -> list[PendingFrame]:
        """Degrades the frames of a group of the source's samples, which start at `first` in the draws."""
        frames = []
        for sample in group:
            for number in range(draws.frames):
                frame = PendingFrame(draws, (first + sample) * draws.frames + number)
                read_frame(source, sample, number, draws.margins[0, first + sample], buffers, frame.state)
                frame.run(buffers, keeps_target=targets.first <= number < targets.first + targets.frames)
                if targets.frames:
                    write_target(targets, sample, number, buffers, self._channels)
                frames.append(frame)
        finish(self.chain, draws, frames, buffers)
        return frames

    def _noise_map(self, draws: Draws, part: slice, height: int, width: int) -> np.ndarray:
        frames = draws.frames_of(part)
        variances = sum(
            np.square(draws.of(number, frames)["sigma"] * draws.applied[number, frames], dtype=float)
            for number, step in enumerate(self.chain.steps)
            if isinstance(step, GaussianNoise)
        )
        # With no step between its rows, a crop repeats one row.
        rows = np.sqrt(variances).astype(_FLOAT)[:, None].repeat(width + 1, axis=1)
        table = crop_table(rows.ctypes.data + rows.strides[0] * np.arange(len(rows)), 0, rows.itemsize, 0)
        return self._writers["noise_map"].write(table, height, width)
