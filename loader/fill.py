"""Makes the batch of a step. Every front end calls this, from any number of threads.

Steps are planned in blocks, which leaves a step almost no Python to run. They are handed to a front end in runs of
several, since a hand-over costs as much as a batch. Neither blocks, runs nor threads change a batch.
"""

import math
import shlex
import warnings
import weakref
from dataclasses import replace
from functools import cache, lru_cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from cropfeed.errors import Error
from cropfeed.loader.crop_kernel import HFLIP, OUTPUT_BYTES, TRANSPOSE, VFLIP
from cropfeed.loader.crops import BatchWriter, CropReader, DecodingFailed
from cropfeed.loader.degrade import Degrader
from cropfeed.loader.mixture import Mixture
from cropfeed.loader.options import LoaderOptions
from cropfeed.loader.outputs import IMAGE_NAMES, WHITE, ArraySpec, DType, ImageFormat
from cropfeed.loader.schedule import Samples, Schedule
from cropfeed.loader.settings import LoaderSettings, resolve
from cropfeed.loader.steps import Steps
from cropfeed.messages import printable
from cropfeed.records.manifest import OLD_TILES
from cropfeed.transforms.degrade.chain import Draws
from cropfeed.transforms.threads import usable_cores

_SAMPLES_PER_BLOCK = 2048
_ENDLESS = 1 << 62
_FIRST = slice(0, 1)
_THREADS_THAT_COPY = 4
"""More threads would only wait for memory."""
_THREADS_THAT_UNPACK = 6
"""Tiles take about half as long again as a copy, so this many threads write as much."""
_THREADS_THAT_COMPUTE = 32
_THREADS_THAT_WAIT = 12
"""These wait for a network. Each asks for all the bytes of its coming batches at once."""
_FEWEST_THREADS = 2
_BYTES_IN_FLIGHT = 160_000_000
_RUNS_WAITING = 3
"""Beside the runs being made, one is ready, one is being served, and TensorFlow has yet to let go of one."""
_SAMPLES_PER_RUN = {"raw": 2048, "tiles": 1024, OLD_TILES: 32, "source": 1}
"""Runs are shorter where a sample takes more work, since a long run would delay the first batch and the exit."""
_SLOW_SAMPLES_PER_RUN = 64
"""This holds for samples that are degraded or fetched."""
_GUESSED_SIDE = 2048


class _StoredOutput(NamedTuple):
    """An output that is cropped from a stored role, and not degraded."""

    role: str
    scale: int
    is_window: bool
    """Otherwise it is the middle frame."""
    writer: BatchWriter


class _PlannedBlock(NamedTuple):
    samples: Samples
    readers: dict[str, CropReader]
    draws: dict[str, Draws]
    bounds: list[int]
    """Where each step's batch starts among the samples, and where the last one ends."""


class BatchFiller:
    def __init__(self, mixture: Mixture, settings: LoaderSettings) -> None:
        self.mixture, self.settings = mixture, settings
        self.schedule = Schedule(mixture, settings)
        names = [name for name in IMAGE_NAMES if name in settings.outputs.names]
        self._degraded = [name for name in names if name != "target" and settings.degrade]
        self.unconverted: dict[str, ImageFormat] = {}
        """The outputs that keep their stored integers, each with the format that the front end must give it."""
        self._degrader = Degrader(settings, mixture) if settings.degrade else None
        self._degraded += self._degrader.provides if self._degrader else ()
        if missing := settings.outputs.names & {"target_original", "noise_map"} - set(self._degraded):
            raise Error(f"The output {min(missing)!r} comes from a degradation. Give degrade, or leave it out.")
        self._stored = {name: self._stored_output(name) for name in names if name not in self._degraded}
        self._windows: dict[str, int] = {}
        """For each role whose tiles the batch kernel decodes, how many crops that needs at once."""
        # Degradations use each crop several times, so then all the crops are decoded first.
        for output in () if self._degrader else self._stored.values():
            self._windows[output.role] = max(output.writer.window, self._windows.get(output.role, 1))
        first = self._plan(self.schedule.first_sample(), [0, 1])
        if self._degrader:
            self._degrader.learn_shape(first.readers["target"].read(_FIRST), first.samples, first.draws["input"])
        self.specs = self._specs(first)
        """The shapes and types of the flat arrays that `fill` returns. The number of samples is left open."""
        self.threads, self.run_length = self._choose_threads_and_run_length()
        samples = _SAMPLES_PER_BLOCK // (settings.frames if settings.degrade else 1)
        self._steps_per_block = self.run_length * max(1, samples // (self.run_length * settings.batch_size))
        # The cache refers to this object weakly: a cycle would keep its buffers until a full garbage collection.
        self._block = lru_cache(4)(partial(BatchFiller._plan_block, weakref.proxy(self)))

    def __reduce__(self) -> tuple[type, tuple[Mixture, LoaderSettings]]:
        return BatchFiller, (self.mixture, self.settings)

    def _stored_output(self, name: str) -> _StoredOutput:
        manifest, settings = self.mixture.manifest, self.settings
        # With degrade=(), or frames alone, an input is the clean picture.
        role = "target" if settings.degrade is not None else name
        if role not in manifest.channels:
            raise Error(
                f"This {manifest.recipe} dataset stores no {name!r}. "
                "Leave it out of outputs, or make it with degrade, as in degrade=cropfeed.GaussianNoise(sigma=25)."
            )
        is_one_frame = name == "target" or (role == "input" and manifest.is_warped)
        is_window = settings.formats[role].stack == "time" or not is_one_frame
        frames = settings.frames if is_window else 1
        form, (itemsize, *other_itemsizes) = settings.formats[role], self.mixture.itemsizes
        if settings.converts_later and form.dtype not in WHITE and not other_itemsizes:
            self.unconverted[name] = form
            stored: DType = "uint8" if itemsize == 1 else "uint16"
            form = form._replace(dtype=stored, levels=((0,), (WHITE[stored],)))
        writer = BatchWriter(manifest.channels[role], self.mixture.itemsizes, form, frames)
        return _StoredOutput(role, manifest.scale if role == "input" else 1, is_window, writer)

    def _specs(self, first: _PlannedBlock) -> dict[str, ArraySpec]:
        size = self.schedule.size
        specs = {
            name: output.writer.spec(None, *((side // output.scale for side in size) if size else (None, None)))
            for name, output in self._stored.items()
        }
        specs |= {name: self._degrader.spec(name, size is not None) for name in self._degraded if self._degrader}
        if "key" in self.settings.outputs.names:
            specs["key"] = ArraySpec((None,), "string")
        if "info" in self.settings.outputs.names:
            info = self._info(first, _FIRST)
            specs |= {path: ArraySpec((None, *array.shape[1:]), array.dtype.name) for path, array in info.items()}
        return specs

    def _choose_threads_and_run_length(self) -> tuple[int, int]:
        mixture, settings = self.mixture, self.settings
        values = sum(math.prod(size or _GUESSED_SIDE for size in spec.shape[1:]) for spec in self.specs.values())
        batch_bytes = values * OUTPUT_BYTES[settings.formats["target"].dtype] * settings.batch_size
        wanted = min(usable_cores(), _THREADS_THAT_COPY if mixture.is_raw else _THREADS_THAT_UNPACK)
        encodings = {split.entry.encoding for split in mixture.splits}
        decodes_slowly = bool(encodings - {"raw", "tiles"})
        if settings.degrade or decodes_slowly:
            # One more than the cores covers the waits for a disk. Decoded pixels take room too.
            wanted = min(usable_cores() + decodes_slowly, _THREADS_THAT_COMPUTE)
            batch_bytes += 2 * values * settings.batch_size
        if mixture.is_remote:
            wanted = max(wanted, _THREADS_THAT_WAIT)
        batches = _BYTES_IN_FLIGHT // batch_bytes
        threads = settings.threads or min(wanted, max(_FEWEST_THREADS, batches - _RUNS_WAITING))
        samples = min(_SAMPLES_PER_RUN[encoding] for encoding in encodings)
        samples = min(samples, _SLOW_SAMPLES_PER_RUN) if settings.degrade or mixture.is_remote else samples
        longest = min(batches // (threads + _RUNS_WAITING), samples // settings.batch_size)
        return threads, max(1, longest) if self.schedule.size else 1

    def _plan_block(self, steps: Steps, number: int) -> _PlannedBlock:
        passes, firsts, ends = steps.batches(number * self._steps_per_block, self._steps_per_block)
        sizes = ends - firsts
        bounds = np.append(0, sizes.cumsum())
        positions = (firsts - bounds[:-1]).repeat(sizes) + np.arange(bounds[-1])
        return self._plan(self.schedule.samples(passes.repeat(sizes), positions), bounds.tolist())

    def _plan(self, samples: Samples, bounds: list[int]) -> _PlannedBlock:
        # Each role has its boxes, and is read as a whole window if any output needs that.
        needs = {
            output.role: (samples.boxes // output.scale, output.is_window)
            for output in sorted(self._stored.values(), key=lambda output: output.is_window)
        }
        draws = {}
        if self._degrader:
            names = {"input", "input2"} & {"input", *self._degraded}
            draws = {name: self._degrader.draw(samples, IMAGE_NAMES.index(name)) for name in sorted(names)}
            margins = np.max([one.margins[0] for one in draws.values()], axis=0)
            needs["target"] = (samples.boxes_with_margins(margins), True)
        middle = _middle(self.settings.frames)
        readers = {
            role: CropReader(self.mixture, role, samples, slice(None) if is_window else middle, boxes)
            for role, (boxes, is_window) in needs.items()
        }
        return _PlannedBlock(samples, readers, draws, bounds)

    def runs(self, steps: Steps) -> range:
        """Returns the first step of each run."""
        return range(0, _ENDLESS if steps.count is None or steps.goes_on else steps.count, self.run_length)

    def fill(self, steps: Steps, step: int, count: int = 1) -> dict[str, np.ndarray]:
        """Returns the batches of consecutive steps of one run, end to end."""
        return self._fill(*self._locate(steps, step, count))

    def fill_run(self, steps: Steps, step: int) -> list[dict[str, np.ndarray]]:
        """Returns the batches of the run that starts at `step`, each by itself."""
        block, bounds = self._locate(steps, step, self.run_length)
        run, first = self._fill(block, bounds).items(), bounds[0]
        return [{name: array[start - first : end - first] for name, array in run} for start, end in pairwise(bounds)]

    def _locate(self, steps: Steps, step: int, count: int) -> tuple[_PlannedBlock, list[int]]:
        number, place = divmod(step, self._steps_per_block)
        block = self._block(steps, number)
        return block, block.bounds[place : place + count + 1]

    def _fill(self, block: _PlannedBlock, bounds: list[int]) -> dict[str, np.ndarray]:
        part = slice(bounds[0], bounds[-1])
        try:
            arrays = self._images(block, part, self._windows)
        except DecodingFailed:
            arrays = self._images(block, part, {})
        if "key" in self.specs:
            arrays["key"] = np.array(self.mixture.keys_of(block.samples.datasets[part], block.samples.examples[part]))
        return arrays | self._info(block, part) if "info/box" in self.specs else arrays

    def _images(self, block: _PlannedBlock, part: slice, windows: dict[str, int]) -> dict[str, np.ndarray]:
        samples, readers, draws, _ = block
        crops = {role: reader.read(part, windows.get(role)) for role, reader in readers.items()}
        height, width = samples.served_size(part.start)
        arrays = {}
        for name, (role, scale, is_window, writer) in self._stored.items():
            table = crops[role].narrowed(samples.boxes[part]) if self._degrader else crops[role].table
            table = table if is_window else table[:, _middle(table.shape[1])]
            arrays[name] = writer.write(table, height // scale, width // scale)
        if self._degrader:
            make = partial(self._degrader.make, crops["target"], samples, part, bool(self.schedule.size))
            if set(self._degraded) - {"input2"}:
                arrays |= {name: made for name, made in make(draws["input"]).items() if name in self._degraded}
            if "input2" in self._degraded:
                arrays["input2"] = make(draws["input2"], extras=False)["input"]
        return arrays

    def _info(self, block: _PlannedBlock, part: slice) -> dict[str, np.ndarray]:
        samples = block.samples
        info = {
            "info/box": samples.boxes[part].astype(np.int32),
            "info/flips": samples.flips[part, None] & (HFLIP, VFLIP, TRANSPOSE) > 0,
        }
        if self.mixture.manifest.is_video:
            info["info/frames"] = samples.rows["frame"][part].astype(np.int64)
        for name, draws in block.draws.items():
            drawn = self._degrader.chain.report(draws, part) if self._degrader else {}
            group = name.replace("input", "parameters")
            info |= {f"info/{group}/{label}": values for label, values in drawn.items()}
        return info


def make_filler(opened: Mixture, options: LoaderOptions, **changes: Any) -> BatchFiller:
    """Leads from options to batches. A public function calls this directly, so that warnings point at its caller.

    `changes` are the settings that a front end decides.
    """
    settings = replace(resolve(options, opened.datasets), **changes)
    filler = BatchFiller(opened.for_purpose(options.split, "training" if settings.training else "evaluation"), settings)
    for problem in filler.schedule.left_out if options.small is None else ():
        warnings.warn(printable(f'{problem} They are left out; small="skip" silences this.'), stacklevel=4)
    for split in filler.mixture.splits:
        if split.entry.has_old_tiles:
            _suggest_converting(split.storage.root)
    return filler


@cache
def _suggest_converting(root: str) -> None:
    """Warns once in a process for each dataset."""
    message = (
        f"{root} has tiles of format version 1, which are slow to read. "
        f"`cropfeed convert {shlex.quote(root)} --encoding tiles` makes loading much faster, with the same batches."
    )
    warnings.warn(printable(message), stacklevel=5)


def _middle(frames: int) -> slice:
    return slice(frames // 2, frames // 2 + 1)
