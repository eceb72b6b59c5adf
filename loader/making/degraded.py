"""Chooses what to ask of a `Degrader`: one input or two, the other outputs that it provides, and its parameters."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cropfeed.loader.crops import LoadedCrops
from cropfeed.loader.degrade import Degrader
from cropfeed.loader.making import Arrays
from cropfeed.loader.making.resized import Reader
from cropfeed.loader.mixture import Mixture
from cropfeed.loader.outputs import ArraySpec, Outputs
from cropfeed.loader.sampling.samples import Outline, Samples
from cropfeed.loader.settings import LoaderSettings
from cropfeed.transforms.degrade.chain import Draws

_FIRST = slice(0, 1)
_COPIES = ("input", "input2")


class DrawnBlock(NamedTuple):
    samples: Samples
    degrader: Degrader
    draws: dict[str, Draws]
    boxes: np.ndarray
    """The samples' boxes, with the margins that the drawn steps need."""


class DegradedOutputs:
    def __init__(self, mixture: Mixture, settings: LoaderSettings, outline: Outline, wanted: set[str]) -> None:
        self._mixture, self._outline, self._reports = mixture, outline, "info" in wanted
        self._settings = replace(settings, outputs=Outputs(tuple(wanted)))
        self._degraders: dict[int, Degrader] = {}
        """There is one for each length of window."""
        self._learned: set[Degrader] = set()
        self.names = wanted & {*_COPIES, *self._degrader(outline.firsts[0]).provides}
        """The images that it makes."""
        self.has_python_steps = bool(self._degrader(outline.firsts[0]).chain.python_steps)

    def _degrader(self, samples: Samples) -> Degrader:
        if (frames := samples.rows.shape[1]) not in self._degraders:
            self._degraders.setdefault(frames, Degrader(replace(self._settings, frames=frames), self._mixture))
        return self._degraders[frames]

    def draw(self, samples: Samples) -> DrawnBlock:
        degrader = self._degrader(samples)
        copies = _COPIES if "input2" in self.names else _COPIES[: bool(self.names or self._reports)]
        draws = {name: degrader.draw(samples, number) for number, name in enumerate(copies)}
        if not self.names:
            return DrawnBlock(samples, degrader, draws, samples.boxes)
        margins = np.max([one.margins[0] for one in draws.values()], axis=0)
        return DrawnBlock(samples, degrader, draws, samples.boxes_with_margins(margins))

    def learn_shapes(self, drawn: DrawnBlock, targets: Reader) -> None:
        if drawn.degrader not in self._learned:
            drawn.degrader.learn_shape(targets.read(_FIRST, decoded=True), drawn.samples, drawn.draws["input"])
            self._learned.add(drawn.degrader)

    def specs(self, first: DrawnBlock) -> dict[str, ArraySpec]:
        specs = {name: first.degrader.spec(name, self._outline.size is not None) for name in sorted(self.names)}
        if self._outline.frames is None:
            specs = {name: spec._replace(shape=(None, None, *spec.shape[2:])) for name, spec in specs.items()}
        for path, values in self._parameters(first, _FIRST).items():
            spec = ArraySpec.of(values)
            # A parameter that drifts has an axis of frames.
            specs[path] = spec if self._outline.frames else spec._replace(shape=(None,) * len(spec.shape))
        return specs

    def make(self, drawn: DrawnBlock, crops: dict[str, LoadedCrops], part: slice) -> Arrays:
        samples, degrader, draws, _ = drawn
        arrays = self._parameters(drawn, part)
        if self.names:
            copies = {"input2": draws["input2"]} if self.names == {"input2"} else draws
            made = degrader.make(crops["target"], samples, part, self._outline.size, copies)
            arrays |= {name: made[name] for name in self.names}
        return arrays

    def _parameters(self, drawn: DrawnBlock, part: slice) -> Arrays:
        return {
            f"info/{name.replace('input', 'parameters')}/{label}": values
            for name, draws in (drawn.draws.items() if self._reports else ())
            for label, values in drawn.degrader.chain.report(draws, part).items()
        }
