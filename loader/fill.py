"""Makes the batch of a pass and a step. Both front ends call this, from any number of threads."""

import weakref
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from cropfeed.errors import Error
from cropfeed.loader.batch_writer import BatchWriter
from cropfeed.loader.crop_kernel import HFLIP, TRANSPOSE, VFLIP
from cropfeed.loader.degrade import Degrader
from cropfeed.loader.mixture import Mixture
from cropfeed.loader.options import LoaderOptions
from cropfeed.loader.outputs import IMAGE_NAMES, ArraySpec
from cropfeed.loader.pace import choose_pace
from cropfeed.loader.reading import Reading, with_margins
from cropfeed.loader.schedule import Samples, Schedule
from cropfeed.transforms.degrade.chain import Draws

_SAMPLES_PER_BLOCK = 2048
"""Steps are planned in blocks, which leaves a step almost no Python to run."""
_ENDLESS = 1 << 62
_FIRST = slice(0, 1)


class _Copy(NamedTuple):
    """An output that is stored pixels."""

    role: str
    scale: int
    is_window: bool
    """Otherwise it is the middle frame."""
    painter: BatchWriter


class _Block(NamedTuple):
    samples: Samples
    readings: dict[str, Reading]
    draws: dict[str, Draws]


class BatchFiller:
    def __init__(self, catalog: Mixture, options: LoaderOptions) -> None:
        self.catalog, self.options = catalog, options
        self.schedule = Schedule(catalog, options)
        if self.schedule.steps is not None and options.start_step > self.schedule.steps:
            raise Error(
                f"start_step={options.start_step} is past the end: there are {self.schedule.steps} steps. "
                "Lower it, or raise epochs."
            )
        names = [name for name in IMAGE_NAMES if name in options.outputs.names]
        self._made = [name for name in names if name != "target" and options.degrade]
        self._copies = {name: self._copy_for(name) for name in names if name not in self._made}
        self._degrader = Degrader(options, catalog) if options.degrade else None
        first = self._plan(self.schedule.first_sample())
        if self._degrader:
            self._degrader.rehearse(first.readings["target"].read(_FIRST), first.samples, first.draws["input"])
        self.specs = self._specs(first)
        """Of the flat arrays that `fill` returns."""
        self.threads, self.run_length = choose_pace(catalog, options, self.specs.values(), bool(self.schedule.size))
        self._steps_per_block = self.run_length * max(1, _SAMPLES_PER_BLOCK // (self.run_length * options.batch_size))
        # The cache refers to this object weakly: a cycle would keep its buffers until a full garbage collection.
        self._block = lru_cache(4)(partial(BatchFiller._plan_block, weakref.proxy(self)))

    def __reduce__(self) -> tuple[type, tuple[Mixture, LoaderOptions]]:
        return BatchFiller, (self.catalog, self.options)

    def _copy_for(self, name: str) -> _Copy:
        manifest, options = self.catalog.manifest, self.options
        # With degrade=(), or frames alone, an input is the clean picture.
        role = "target" if options.degrade is not None else name
        if role not in manifest.channels:
            raise Error(
                f"This {manifest.recipe} dataset stores no {name!r}. "
                "Leave it out of outputs, or make it with degrade, as in degrade=cropfeed.GaussianNoise(sigma=25)."
            )
        is_window = options.stack == "time" or (name != "target" and not (role == "input" and manifest.is_warped))
        frames = options.frames if is_window else 1
        painter = BatchWriter(manifest.channels[role], self.catalog.itemsizes, options.style(role), frames)
        return _Copy(role, manifest.scale if role == "input" else 1, is_window, painter)

    def _specs(self, first: _Block) -> dict[str, ArraySpec]:
        count = None if self.schedule.has_short_batch else self.options.batch_size
        size = self.schedule.size
        specs = {
            name: copy.painter.spec(count, *((side // copy.scale for side in size) if size else (None, None)))
            for name, copy in self._copies.items()
        }
        specs |= {name: self._degrader.spec(count, size is not None) for name in self._made if self._degrader}
        if "key" in self.options.outputs.names:
            specs["key"] = ArraySpec((count,), "string")
        if "info" in self.options.outputs.names:
            info = self._info(first, _FIRST)
            specs |= {path: ArraySpec((count, *array.shape[1:]), array.dtype.name) for path, array in info.items()}
        return specs

    def _plan_block(self, pass_number: int, number: int) -> _Block:
        return self._plan(self.schedule.samples(pass_number, number * self._steps_per_block, self._steps_per_block))

    def _plan(self, samples: Samples) -> _Block:
        # By role: the boxes, and whether any output needs the whole window.
        needs = {
            copy.role: (samples.boxes // copy.scale, copy.is_window)
            for copy in sorted(self._copies.values(), key=lambda copy: copy.is_window)
        }
        draws = {}
        if self._degrader:
            names = {"input", *self._made}
            draws = {name: self._degrader.draw(samples, IMAGE_NAMES.index(name)) for name in sorted(names)}
            needs["target"] = (with_margins(samples, np.max([one.margins[0] for one in draws.values()], axis=0)), True)
        readings = {
            role: Reading(
                self.catalog, role, samples, slice(None) if is_window else _middle(self.options.frames), boxes
            )
            for role, (boxes, is_window) in needs.items()
        }
        return _Block(samples, readings, draws)

    def runs_from(self, first_step: int) -> range:
        """The numbers of the runs of `run_length` steps that remain."""
        end = _ENDLESS if self.schedule.steps is None else self.schedule.steps
        return range(first_step // self.run_length, -(-end // self.run_length) if first_step < end else 0)

    def fill_run(self, pass_number: int, first_step: int, run: int) -> dict[str, np.ndarray]:
        """The batches of a run, end to end, but for those before `first_step`."""
        step = max(first_step, run * self.run_length)
        return self.fill(pass_number, step, (run + 1) * self.run_length - step)

    def fill(self, pass_number: int, step: int, steps: int = 1) -> dict[str, np.ndarray]:
        number, place = divmod(step, self._steps_per_block)
        samples, readings, draws = block = self._block(pass_number, number)
        part = slice(place * self.options.batch_size, (place + steps) * self.options.batch_size)
        regions = {role: reading.read(part) for role, reading in readings.items()}
        height, width = samples.served_size(part.start)
        arrays = {}
        for name, (role, scale, is_window, painter) in self._copies.items():
            table = regions[role].narrowed(samples.boxes[part]) if self._degrader else regions[role].table
            table = table if is_window else table[:, _middle(table.shape[1])]
            arrays[name] = painter.paint(table, height // scale, width // scale)
        if self._degrader:
            make = partial(self._degrader.make, regions["target"], samples, part, bool(self.schedule.size))
            arrays |= {name: make(draws[name]) for name in self._made}
        if "key" in self.specs:
            arrays["key"] = np.array(self.catalog.keys_of(samples.datasets[part], samples.examples[part]))
        return arrays | self._info(block, part) if "info/box" in self.specs else arrays

    def _info(self, block: _Block, part: slice) -> dict[str, np.ndarray]:
        samples = block.samples
        info = {
            "info/box": samples.boxes[part].astype(np.int32),
            "info/flips": samples.flips[part, None] & (HFLIP, VFLIP, TRANSPOSE) > 0,
        }
        if "frame" in (samples.rows.dtype.names or ()):
            info["info/frames"] = samples.rows["frame"][part].astype(np.int64)
        for name, draws in block.draws.items():
            drawn = self._degrader.chain.report(draws, part) if self._degrader else {}
            group = name.replace("input", "parameters")
            info |= {f"info/{group}/{label}": values for label, values in drawn.items()}
        return info


def _middle(frames: int) -> slice:
    return slice(frames // 2, frames // 2 + 1)
