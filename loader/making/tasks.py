"""Makes the images of each task in its own way, and puts them together."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from cropfeed.errors import Error
from cropfeed.loader.making import Arrays, Make
from cropfeed.loader.making.images import ImageMaker
from cropfeed.loader.mixture import Mixture
from cropfeed.loader.outputs import ArraySpec, numpy_dtype
from cropfeed.loader.sampling.samples import Outline, Samples
from cropfeed.loader.settings import LoaderSettings
from cropfeed.records.memory import BufferPool


class TaskMaker:
    def __init__(self, mixture: Mixture, settings: LoaderSettings, outline: Outline, wanted: set[str]) -> None:
        self._splits, self._makers, self._pool = mixture.splits, [], BufferPool()
        for task, degrade in enumerate(settings.task_degrades):
            own = replace(settings, degrade=degrade, task_degrades=(), converts_later=False)
            first = self._alone(outline.firsts[task], task)
            self._makers.append(ImageMaker(mixture.only(task), own, outline._replace(firsts=[first]), wanted))
        self.specs: dict[str, ArraySpec] = {}
        for name in dict.fromkeys(name for maker in self._makers for name in maker.specs):
            specs = {one.task: maker.specs.get(name) for one, maker in zip(mixture.datasets, self._makers, strict=True)}
            found = [spec for spec in specs.values() if spec]
            # A task may lack a parameter, or have smaller blur kernels than another.
            kinds = {len(spec.shape) for spec in found} if name.startswith("info/") else set(specs.values())
            if len(kinds) > 1:
                shapes = ", ".join(f"{task} has {spec.shape[1:] if spec else 'none'}" for task, spec in specs.items())
                raise Error(
                    f"The tasks differ in {name!r}, so they cannot share a batch: {shapes}. "
                    "Give each a degrade that makes it alike."
                )
            self.specs[name] = max(found, key=lambda spec: [side or 0 for side in spec.shape])

    def _alone(self, samples: Samples, task: int) -> Samples:
        """Returns samples of a task as they would be if its dataset were the only one."""
        rows = self._splits[task].index.rows[samples.windows]
        return replace(samples, datasets=np.zeros_like(samples.datasets), rows=rows)

    def plan(self, samples: Samples) -> Make:
        plans = [
            (places, maker.plan(self._alone(samples[places], task)))
            for task, maker in enumerate(self._makers)
            if len(places := np.flatnonzero(samples.datasets == task))
        ]
        return partial(self._make, plans)

    def _make(self, plans: list[tuple[np.ndarray, Make]], part: slice) -> Arrays:
        count = part.stop - part.start
        # A task that did not draw a parameter has zero, like a step that was not applied.
        arrays: Arrays = {
            name: np.zeros((count, *(side or 1 for side in spec.shape[1:])), spec.dtype)
            for name, spec in self.specs.items()
            if name.startswith("info/")
        }
        for places, make in plans:
            first, end = places.searchsorted([part.start, part.stop]).tolist()
            for name, values in make(slice(first, end)).items() if first < end else ():
                to = places[first:end] - part.start
                if None in self.specs[name].shape[1:]:
                    arrays[name] = values if count == 1 else _entered(values, to, arrays.get(name) or [None] * count)
                    continue
                if name not in arrays:
                    arrays[name], _ = self._pool.take((count, *values.shape[1:]), numpy_dtype(self.specs[name].dtype))
                arrays[name][to, *_middle(values.shape[1:], arrays[name].shape[1:])] = values
        return arrays


def _entered(images: Iterable[np.ndarray], places: np.ndarray, into: list[Any]) -> list[Any]:
    for place, image in zip(places, images, strict=True):
        into[place] = image
    return into


def _middle(shape: tuple[int, ...], room: tuple[int, ...]) -> list[slice]:
    return [slice((whole - side) // 2, (whole + side) // 2) for side, whole in zip(shape, room, strict=True)]
