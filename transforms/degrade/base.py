"""The base classes of all degradation steps, and the simplest steps."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cropfeed import checks
from cropfeed.errors import Error
from cropfeed.transforms.compiling import kernel
from cropfeed.transforms.degrade import program
from cropfeed.transforms.native_calls import address_of
from cropfeed.transforms.random import uniform

Parameter = float | tuple[float, float]
"""A number, or a (low, high) range from which one is drawn for each image."""
Parameters = dict[str, np.ndarray]
"""The values that were drawn, by name. The first axis of each array runs over the images."""
Drift = Mapping[str, float | tuple[float, float, float]]
"""For some parameters, the most that they change from one frame to the next, or that with the bounds to stay in."""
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
    """This is true if the step keeps the size and needs no margin. Then `apply` may get several images at once."""
    takes_window: ClassVar[bool] = False
    """If this is true, `apply` gets all frames of one window, as a list, and returns them at the first one's size."""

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
class CompiledStep(Degradation):
    """A step that a chain runs without the GIL. Its kernel is described at `STEP_SIGNATURE` in program.py."""

    channel_counts: ClassVar[tuple[int, ...] | None] = None
    """The numbers of channels that the step takes, if not all."""

    @abstractmethod
    def compiled(self) -> Any:
        """Returns the kernel."""

    @abstractmethod
    def arguments(self, parameters: Parameters) -> Sequence[ArrayLike]:
        """Returns the numbers that the kernel gets. Each is one for all the images, or has an entry for each."""

    @property
    def is_compiled(self) -> bool:
        """This is false if a subclass has its own `apply`, which the chain must then call."""
        return type(self).apply is CompiledStep.apply

    @property
    def address(self) -> int:
        return address_of(self.compiled(), program.STEP_SIGNATURE)

    def argument_table(self, parameters: Parameters, count: int) -> np.ndarray:
        columns = self.arguments(parameters)
        table = np.empty((count, len(columns)))
        for number, column in enumerate(columns):
            table[:, number] = column
        return table

    def check_channels(self, channels: int) -> None:
        if self.channel_counts and channels not in self.channel_counts:
            raise channels_error(self, channels)

    def apply(self, images: np.ndarray, parameters: Parameters, context: StepContext) -> np.ndarray:
        count, *size, channels = images.shape
        self.check_channels(channels)
        buffers = np.empty(program.buffer_shape(np.maximum(size, context.size), channels), np.float32)
        head = (self.address, 1, 0, 0)
        results = []
        for image, row, seed in zip(images, self.argument_table(parameters, count), context.seeds, strict=True):
            buffers[0, : image.size] = image.ravel()
            state = np.array([-1, *image.shape, *context.size, 0, False, 1])
            rows = np.array([[*head, *row]], float)
            results.append(program.run_program(buffers, state, rows, np.array([seed]), 1, False).copy())
        return np.stack(results)


def channels_error(step: Degradation, channels: int) -> Error:
    return Error(
        f"{type(step).__name__} takes 1 or 3 channels, and the images have {channels} at that step. "
        "Leave it out, or apply it to three of the channels in a function of your own."
    )


@dataclass(frozen=True, repr=False)
class DriftingStep(CompiledStep):
    """A step whose parameters can take a random walk over the frames of a window."""

    drift: Drift | None = field(default=None, kw_only=True, hash=False)

    @abstractmethod
    def drift_bounds(self) -> dict[str, tuple[float, float]]:
        """Returns the parameters that can drift, each with the range that it stays in."""

    def check_drift(self, **limits: tuple[float, float]) -> None:
        """Checks `drift`. The `limits` are the least and the greatest values that the parameters could be given."""
        names = self.drift_bounds()

        def is_valid(name: str, given: Any) -> bool:
            if name not in names:
                return False
            numbers = tuple(given) if isinstance(given, tuple | list) else (given, *names[name])
            if len(numbers) != 3 or not checks.is_number(numbers[0]) or not 0 <= numbers[0] < math.inf:
                return False
            least, most = limits.get(name, (-math.inf, math.inf))
            are_numbers = not isinstance(given, tuple | list) or all(map(checks.is_number, numbers))
            return are_numbers and least <= numbers[1] <= numbers[2] <= most

        if self.drift is not None and not (
            isinstance(self.drift, Mapping) and all(is_valid(*item) for item in self.drift.items())
        ):
            raise Error(
                f"{type(self).__name__}: drift cannot be {self.drift!r}. Give a dict with the largest change between "
                f"frames, or (change, low, high), for some of its parameters: {', '.join(names) or 'it has none'}."
            )

    def drifted(self, parameters: Parameters, keys: np.ndarray, frames: int) -> Parameters:
        """Lets parameters drift, in place. They have an entry for each frame, and `keys` has one for each window."""
        for stream, name in enumerate(self.drift_bounds()):
            self.walk(parameters[name], name, keys, frames, stream)
        return parameters

    def walk(self, values: np.ndarray, name: str, keys: np.ndarray, frames: int, stream: int) -> None:
        if not (given := (self.drift or {}).get(name)):
            return
        change, low, high = given if isinstance(given, tuple | list) else (given, *self.drift_bounds()[name])
        changes = change * (2 * uniform(keys[:, None], stream, np.arange(frames)) - 1)
        for frame in range(1, frames):
            moved = np.clip(values[frame - 1 :: frames] + changes[:, frame], low, high)
            values[frame::frames] = moved if values.dtype.kind == "f" else np.rint(moved)


@dataclass(frozen=True, repr=False)
class Clip(CompiledStep):
    """Clips to 0..255 and, with `rounds`, rounds to whole levels, as saving in 8 bits does.

    `rounds="down"` drops the fraction, as a cast to uint8 does.
    """

    rounds: bool | Literal["down"] = False
    is_pointwise = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rounds not in (False, True, "down"):
            raise Error(f'Clip: rounds cannot be {self.rounds!r}. Give False, True or "down".')

    def compiled(self) -> Any:
        return _clip

    def arguments(self, parameters: Parameters) -> Sequence[ArrayLike]:
        return bool(self.rounds), self.rounds == "down"


@kernel()
def _clip(image: Any, _result: Any, _scratch: Any, arguments: Any, _seed: int, _trim: int, _state: Any) -> bool:
    values, rounds, is_down = image.reshape(-1), arguments[0] != 0, arguments[1] != 0
    for i in range(np.uint64(len(values))):
        value = np.float32(0) if values[i] < 0 else values[i]
        value = np.float32(255) if value > 255 else value
        values[i] = np.floor(value) if is_down else np.rint(value) if rounds else value
    return False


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
