"""The base class of all degradation steps, and the simplest steps."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cropfeed import checks
from cropfeed.errors import Error
from cropfeed.transforms.random import uniform

Parameter = float | tuple[float, float]
"""A number, or a (low, high) range from which one is drawn for each image."""
Parameters = dict[str, np.ndarray]
"""The values that were drawn, by name. The first axis of each array runs over the images."""
DegradeFunction = Callable[[np.ndarray, np.random.Generator], ArrayLike]


class StepContext(NamedTuple):
    seeds: np.ndarray
    """A seed for the noise of each image. Unlike the parameters, it differs between the frames of a window."""
    size: tuple[int, int]
    """The height and width that the step must return."""


@dataclass(frozen=True, repr=False)
class Degradation(ABC):
    """A step of `degrade=`, which is applied to each image with `probability`.

    A subclass is a frozen dataclass that defines `apply`, and `draw` if it has random parameters. One that reads
    neighbouring pixels also defines `margin`, and one that resizes defines `size_after`. Several threads
    may call these methods at once.
    """

    probability: float = field(default=1.0, kw_only=True)

    is_pointwise: ClassVar[bool] = False
    """This is true if the step keeps the size and needs no margin. Only then may `apply` get several images at once."""

    def __post_init__(self) -> None:
        self.check_number("probability", 0, 1, ranges=False)

    def __repr__(self) -> str:
        changed = [one.name for one in fields(self) if getattr(self, one.name) != one.default]
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in changed)})"

    def draw(self, keys: np.ndarray) -> Parameters:
        """Draws the parameters of some images. Each image's must depend only on its random integer in `keys`."""
        return {}

    @abstractmethod
    def apply(self, images: np.ndarray, parameters: Parameters, context: StepContext) -> np.ndarray:
        """Returns the degraded `images`, which are float32 NHWC on 0..255 and may be overwritten."""

    def size_after(self, parameters: Parameters, before: np.ndarray, scale: int) -> np.ndarray:
        """Returns each image's size after this step, given its size before. Both are relative to the target's."""
        return before

    def margin(self, parameters: Parameters, before: np.ndarray, after: np.ndarray) -> np.ndarray | float:
        """Returns how far the step reads around a pixel, in target pixels, given the relative sizes around the step."""
        return 0

    def report(self, parameters: Parameters, applied: np.ndarray) -> Parameters:
        """Returns what `info["parameters"]` shows. By default, that is zero where the step was not applied."""
        return {name: (values.T * applied).T for name, values in parameters.items()}

    def check_number(self, name: str, least: float, most: float = math.inf, ranges: bool = True) -> None:
        """Raises an `Error` unless the field `name` is a number within the bounds or, with `ranges`, a range."""
        value = getattr(self, name)
        value = float(value) if isinstance(value, bool) and most == 1 else value
        ends = tuple(value) if ranges and isinstance(value, tuple | list) else (value, value)
        if not (len(ends) == 2 and all(map(checks.is_number, ends)) and least <= ends[0] <= ends[1] <= most):
            span = f"from {least:g} to {most:g}" if most < math.inf else f"of at least {least:g}"
            either = ", or a (low, high) range of them" if ranges else ""
            raise Error(f"{type(self).__name__}: {name} cannot be {value!r}. Give a number {span}{either}.")
        object.__setattr__(self, name, ends if isinstance(value, list) else value)

    @staticmethod
    def uniform(parameter: Parameter, keys: np.ndarray, stream: int = 0) -> np.ndarray:
        """Draws a float from the range for each key. Draws with different numbers as `stream` are independent."""
        low, high = ends_of(parameter)
        return (low + (high - low) * uniform(keys, stream)).astype(np.float32)

    @staticmethod
    def integers(parameter: Parameter, keys: np.ndarray, stream: int = 0) -> np.ndarray:
        """Like `uniform`, but it draws whole numbers, with both ends of the range included."""
        low, high = map(round, ends_of(parameter))
        return (low + (high + 1 - low) * uniform(keys, stream)).astype(np.int32)


def ends_of(parameter: Parameter) -> tuple[float, float]:
    return parameter if isinstance(parameter, tuple) else (parameter, parameter)


def pad_kernels(kernels: np.ndarray, side: int) -> np.ndarray:
    return np.pad(kernels, [(0, 0), *(((side - size) // 2,) * 2 for size in kernels.shape[1:])])


@dataclass(frozen=True, repr=False)
class Clip(Degradation):
    """Clips to 0..255 and, with `rounds`, rounds to whole levels, as saving in 8 bits does."""

    rounds: bool = False
    is_pointwise = True

    def apply(self, images: np.ndarray, parameters: Parameters, context: StepContext) -> np.ndarray:
        np.clip(images, 0, 255, out=images)
        return np.rint(images, out=images) if self.rounds else images


@dataclass(frozen=True, repr=False)
class UserFunction(Degradation):
    function: DegradeFunction

    def draw(self, keys: np.ndarray) -> Parameters:
        return {"seed": keys}

    def report(self, parameters: Parameters, applied: np.ndarray) -> Parameters:
        return {}

    def apply(self, images: np.ndarray, parameters: Parameters, context: StepContext) -> np.ndarray:
        # A copy, since the function may return an array of its own that later steps must not overwrite.
        result = np.array(self.function(images[0], np.random.default_rng(int(parameters["seed"][0]))), np.float32)
        if result.ndim not in (2, 3) or not result.size:
            raise Error(f"{self.name} returned the shape {result.shape}. It must return an image, (height, width, C).")
        return np.atleast_3d(result)[None]

    @property
    def name(self) -> str:
        return f"The degrade function {getattr(self.function, '__name__', self.function)}"
