"""What all degradation steps have in common, and the simplest ones."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from cropfeed import checks
from cropfeed.errors import Error
from cropfeed.transforms.random import uniform

Parameter = float | tuple[float, float]
"""A number, or a (low, high) range from which one is drawn for each image."""
Drawn = dict[str, np.ndarray]
"""Parameters by name, with a first axis over images."""


class Stage(NamedTuple):
    """What a step is told beside its parameters."""

    seeds: np.ndarray
    """For each image's noise."""
    size: tuple[int, int]
    """What a step that resizes must give."""


@dataclass(frozen=True)
class Degradation(ABC):
    """Works on float32 NHWC on 0..255. It is applied to each image with `probability`."""

    probability: float = field(default=1.0, kw_only=True)

    is_pointwise: ClassVar[bool] = False
    """It keeps the size, and may be given several images at once; others get one."""

    def __post_init__(self) -> None:
        self._check("probability", 0, 1, ranges=False)

    def _check(self, name: str, least: float, most: float = math.inf, ranges: bool = True) -> None:
        value = getattr(self, name)
        value = float(value) if isinstance(value, bool) and most == 1 else value
        ends = tuple(value) if ranges and isinstance(value, tuple | list) else (value, value)
        if not (len(ends) == 2 and all(map(checks.is_number, ends)) and least <= ends[0] <= ends[1] <= most):
            span = f"from {least:g} to {most:g}" if most < math.inf else f"of at least {least:g}"
            either = ", or a (low, high) range of them" if ranges else ""
            raise Error(f"{type(self).__name__}: {name} cannot be {value!r}. Give a number {span}{either}.")
        object.__setattr__(self, name, ends if isinstance(value, list) else value)

    def _check_choice(self, name: str, choices: Collection[str]) -> None:
        checks.one_of(f"{type(self).__name__}: {name}", getattr(self, name), choices)

    def draw(self, keys: np.ndarray) -> Drawn:
        """The parameters of the images with these keys."""
        return {}

    def zooms(self, drawn: Drawn, zooms: np.ndarray, scale: int) -> np.ndarray:
        """Each image's size after this step, over the target's; from the same before it."""
        return zooms

    def reach(self, drawn: Drawn, before: np.ndarray, after: np.ndarray) -> np.ndarray | float:
        """How far away, in target pixels, a pixel can be and still count. Is given the zooms."""
        return 0

    def report(self, drawn: Drawn, happens: np.ndarray) -> Drawn:
        """For `info`: the parameters, with those of no effect where the step does not happen."""
        return {name: values * happens for name, values in drawn.items()}

    @abstractmethod
    def apply(self, images: np.ndarray, drawn: Drawn, stage: Stage) -> np.ndarray:
        """May overwrite `images`."""


def ends_of(parameter: Parameter) -> tuple[float, float]:
    return parameter if isinstance(parameter, tuple) else (parameter, parameter)


def draw_from(parameter: Parameter, keys: np.ndarray, stream: int) -> np.ndarray:
    low, high = ends_of(parameter)
    return (low + (high - low) * uniform(keys, stream)).astype(np.float32)


def draw_whole(parameter: Parameter, keys: np.ndarray, stream: int) -> np.ndarray:
    """Both ends are as likely as any number between them."""
    low, high = map(round, ends_of(parameter))
    return (low + (high + 1 - low) * uniform(keys, stream)).astype(np.int32)


@dataclass(frozen=True)
class Clip(Degradation):
    """Clips to 0..255 and, if it `rounds`, rounds to whole levels, as saving in 8 bits does."""

    rounds: bool = False
    is_pointwise = True

    def apply(self, images: np.ndarray, drawn: Drawn, stage: Stage) -> np.ndarray:
        np.clip(images, 0, 255, out=images)
        return np.rint(images, out=images) if self.rounds else images


@dataclass(frozen=True)
class UserFunction(Degradation):
    function: Callable[[np.ndarray, np.random.Generator], Any]

    def draw(self, keys: np.ndarray) -> Drawn:
        return {"seed": keys}

    def report(self, drawn: Drawn, happens: np.ndarray) -> Drawn:
        return {}

    def apply(self, images: np.ndarray, drawn: Drawn, stage: Stage) -> np.ndarray:
        # A copy, since the function may return an array of its own that later steps must not overwrite.
        result = np.array(self.function(images[0], np.random.default_rng(int(drawn["seed"][0]))), np.float32)
        if result.ndim not in (2, 3) or not result.size:
            raise Error(f"{self.name} returned the shape {result.shape}. It must return an image, (height, width, C).")
        return np.atleast_3d(result)[None]

    @property
    def name(self) -> str:
        return f"The degrade function {getattr(self.function, '__name__', self.function)}"
