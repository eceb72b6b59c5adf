"""Makes the batch of a step. Every front end calls this, from any number of threads.

Steps are planned in blocks, which leaves a step almost no Python to run. They are handed to a front end in runs of
several, since a hand-over costs as much as a batch. Neither blocks, runs nor threads change a batch.
"""

import math
import os
import shlex
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any, NamedTuple, cast

import numpy as np

from cropfeed import checks
from cropfeed.errors import Error
from cropfeed.loader.making import Make, Maker
from cropfeed.loader.making.images import ImageMaker
from cropfeed.loader.making.labels import LabelMaker, value_names
from cropfeed.loader.making.mixup import Mixup, settings_before_mixup
from cropfeed.loader.making.points import POINTS_NAMES
from cropfeed.loader.making.tasks import TaskMaker
from cropfeed.loader.making.transform import TransformMaker, settings_before_transform
from cropfeed.loader.mixture import Mixture
from cropfeed.loader.options import LoaderOptions
from cropfeed.loader.outputs import (
    EXTRAS_OF_DEGRADING,
    IMAGE_NAMES,
    OUTPUT_NAMES,
    TEXT,
    ArraySpec,
    ImageFormat,
    numpy_dtype,
)
from cropfeed.loader.parallelism import choose_parallelism
from cropfeed.loader.sampling.samples import Outline
from cropfeed.loader.sampling.stream import SampleStream
from cropfeed.loader.settings import LoaderSettings, Stage
from cropfeed.loader.settings.resolve import resolve
from cropfeed.loader.steps import Steps
from cropfeed.messages import printable, size_text
from cropfeed.transforms.threads import usable_memory

_ENDLESS = 1 << 62


class _PlannedBlock(NamedTuple):
    make: Make
    seeds: np.ndarray
    bounds: list[int]
    """Where each step's batch starts among the samples, and where the last one ends."""


class _BlockOnDemand:
    """The first thread that needs a block plans it, and any others wait."""

    def __init__(self, *_key: object) -> None:
        self._lock, self._block = threading.Lock(), cast(_PlannedBlock | None, None)

    def get(self, plan: Callable[..., _PlannedBlock], *arguments: object) -> _PlannedBlock:
        with self._lock:
            self._block = self._block or plan(*arguments)
            return self._block


class BatchFiller:
    def __init__(self, mixture: Mixture, settings: LoaderSettings) -> None:
        self.mixture, self.settings = mixture, settings
        self.stream = SampleStream(mixture, settings)
        self.unconverted: dict[str, ImageFormat] = {}
        """The outputs that keep their stored integers, each with the format that the front end must give it."""
        outlines = [self.stream.outline(stage.crop, stage.batch_size) for stage in settings.stages]
        before = settings_before_mixup(settings) if settings.mixup else settings
        self._makers = [self._maker(before, *pair) for pair in zip(settings.stages, outlines, strict=True)]
        self.specs = _common_specs([maker.specs for maker in self._makers])
        """The shapes and types of the flat arrays that `fill` returns. The number of samples is left open."""
        self._refuse_missing_outputs()
        self._mixup = Mixup(settings, self.specs) if settings.mixup else None
        self.specs = self._mixup.specs if self._mixup else self.specs
        self._refuse_batches_beyond_memory()
        self._has_fixed_size = not any(None in spec.shape[1:] for one in self._makers for spec in one.specs.values())
        self.are_alike = self._has_fixed_size and len(self._makers) == 1
        """All the samples have the same shapes, so the batches of a run can lie end to end in one array."""
        stages = [maker.specs for maker in self._makers]
        self.parallelism = choose_parallelism(mixture, settings, stages, self.are_alike, self.stream.epoch_size)
        # Samples are planned together only if their windows have one length.
        self._block_length = self.parallelism.block_length if outlines[0].frames else 1
        self._blocks = lru_cache(self.parallelism.blocks_ahead + 2)(_BlockOnDemand)

    def __reduce__(self) -> tuple[type, tuple[Mixture, LoaderSettings]]:
        return BatchFiller, (self.mixture, self.settings)

    def _maker(self, settings: LoaderSettings, stage: Stage, outline: Outline) -> Maker:
        mixture, wanted = self.mixture, settings.outputs.names
        # A degradation works on the whole window, so the frames are then chosen afterwards, as after a transform.
        if not (settings.transform or (settings.degrades and settings.chooses_frames)):
            return self._plain_maker(settings, outline, wanted)
        wanted = wanted | {"key"}
        if settings.transform:
            wanted |= {*POINTS_NAMES, "task", "info", *value_names(mixture)}
            # An input that would only be a copy of the target is not made unasked.
            wanted |= set() if settings.degrade == () else {"input"}
        inner = self._plain_maker(settings_before_transform(settings, mixture.manifest.is_video), outline, wanted)
        return TransformMaker(inner, settings, outline, is_fixed=stage.batch_size > 1)

    def _plain_maker(self, settings: LoaderSettings, outline: Outline, wanted: set[str]) -> Maker:
        maker: Maker
        if settings.task_degrades:
            maker = TaskMaker(self.mixture, settings, outline, wanted)
        else:
            maker = ImageMaker(self.mixture, settings, outline, wanted)
            self.unconverted = maker.unconverted
        return LabelMaker(maker, self.mixture, settings, outline, wanted) if wanted - maker.specs.keys() else maker

    def _refuse_missing_outputs(self) -> None:
        manifest = self.mixture.manifest
        for name in sorted(self.settings.outputs.names - self.specs.keys() - {"info"}):
            if name in EXTRAS_OF_DEGRADING:
                raise Error(f"The output {name!r} comes from a degradation. Give degrade, or leave it out.")
            if name in POINTS_NAMES[1:]:
                raise Error(f"The output {name!r} belongs to points. Give that, as in points=2304, or leave it out.")
            if name not in IMAGE_NAMES:
                checks.one_of("outputs", name, [*OUTPUT_NAMES, *value_names(self.mixture)])
            remedy = ", or make it with degrade, as in degrade=cropfeed.GaussianNoise(sigma=25)"
            raise Error(
                f"This {manifest.recipe} dataset stores no {name!r}. "
                f"Leave it out of outputs{remedy * manifest.has_target}."
            )

    def _refuse_batches_beyond_memory(self) -> None:
        """The system would grant the memory, and kill the process when it is written."""
        settings, memory = self.settings, usable_memory()
        in_a_pass = self.stream.epoch_size * (settings.epochs or _ENDLESS)
        for maker, stage in zip(self._makers, settings.stages, strict=True):
            # A side that varies counts as 1, so that no batch is refused by a guess.
            sample = sum(
                math.prod(side or 1 for side in spec.shape[1:]) * numpy_dtype(spec.dtype).itemsize
                for spec in maker.specs.values()
                if spec.dtype != TEXT
            )
            if (batch := sample * min(stage.batch_size, in_a_pass)) > memory:
                raise Error(
                    f"With batch_size={stage.batch_size}, one batch takes {size_text(batch)}, and this process may use "
                    f"{size_text(memory)} of memory. Use a smaller batch_size or crop, or fewer frames."
                )

    def _plan_block(self, stage: int, steps: Steps, number: int) -> _PlannedBlock:
        passes, firsts, ends = steps.batches(number * self._block_length, self._block_length)
        sizes = ends - firsts
        bounds = np.append(0, sizes.cumsum())
        positions = (firsts - bounds[:-1]).repeat(sizes) + np.arange(bounds[-1])
        samples = self.stream.samples(passes.repeat(sizes), positions, self.settings.stages[stage].crop)
        return _PlannedBlock(self._makers[stage].plan(samples), samples.seeds, bounds.tolist())

    def runs(self, steps: Steps) -> range:
        """Returns the first step of each run."""
        return range(0, _ENDLESS if steps.count is None or steps.goes_on else steps.count, self.parallelism.run_length)

    def fill(self, steps: Steps, step: int, count: int = 1) -> dict[str, np.ndarray]:
        """Returns the batches of consecutive steps of one run, end to end. They must be alike, or only one."""
        return self._fill(*self._locate(steps, step, count))

    def fill_run(self, steps: Steps, step: int, count: int) -> list[dict[str, np.ndarray]]:
        """Returns the batches of consecutive steps, each by itself, as far as the steps go."""
        batches: list[dict[str, np.ndarray]] = []
        count = count if steps.count is None or steps.goes_on else min(count, steps.count - step)
        while missing := count - len(batches):
            block, bounds = self._locate(steps, step + len(batches), missing if self._has_fixed_size else 1)
            run, first = self._fill(block, bounds).items(), bounds[0]
            for start, end in pairwise(bounds):
                batches.append({name: array[start - first : end - first] for name, array in run})
        return batches

    def _locate(self, steps: Steps, step: int, count: int) -> tuple[_PlannedBlock, list[int]]:
        """Returns a step's block, and the bounds of the batches from there on, as far as the block goes."""
        stage, steps, step = steps.locate(step)
        number, place = divmod(step, self._block_length)
        # The second run of a block shows that the steps are being taken in order.
        if place <= self.parallelism.run_length < min(place + count, self._block_length):
            self._plan_ahead(stage, steps, number + self.parallelism.blocks_ahead)
        block = self._block(stage, steps, number)
        return block, block.bounds[place : place + count + 1]

    def _block(self, *key: Any) -> _PlannedBlock:
        # A forked child must not wait for a thread of its parent.
        return self._blocks(os.getpid(), *key).get(self._plan_block, *key)

    def _plan_ahead(self, stage: int, steps: Steps, number: int) -> None:
        """Plans a block on a thread of its own, so that no run waits for it. An error comes again when it is needed."""
        if number * self._block_length < self.runs(steps).stop:
            pool = ThreadPoolExecutor(1, "cropfeed")
            # A pool takes no work once the interpreter is ending.
            with suppress(RuntimeError):
                pool.submit(self._block, stage, steps, number)
            pool.shutdown(wait=False)

    def _fill(self, block: _PlannedBlock, bounds: list[int]) -> dict[str, np.ndarray]:
        part = slice(bounds[0], bounds[-1])
        arrays = block.make(part)
        if self._mixup:
            return self._mixup.apply(arrays, block.seeds[part], [bound - part.start for bound in bounds])
        return arrays


def _common_specs(stages: list[dict[str, ArraySpec]]) -> dict[str, ArraySpec]:
    """Leaves open the sides in which the stages differ."""
    common = {}
    for name, spec in stages[0].items():
        sides = zip(*(stage[name].shape for stage in stages), strict=True)
        common[name] = spec._replace(shape=tuple(side[0] if len(set(side)) == 1 else None for side in sides))
    return common


def make_filler(opened: Mixture, options: LoaderOptions, **changes: Any) -> BatchFiller:
    """Leads from options to batches. A public function calls this directly, so that warnings point at its caller.

    `changes` are the settings that a front end decides.
    """
    settings = replace(resolve(options, opened.datasets), **changes)
    filler = BatchFiller(opened.for_purpose(options.split, "training" if settings.training else "evaluation"), settings)
    for problem in filler.stream.left_out if options.small in (None, "pad") else ():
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
