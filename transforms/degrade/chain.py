"""A list of degradation steps, whose parameters are drawn together and turned into a program for each frame.

Steps that read neighbours work on the crop with a margin, just wide enough for the drawn parameters. Resizing maps
the whole of that area onto the whole result, so centres stay aligned whatever the rounding of sizes.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias, TypeGuard

import numpy as np

from cropfeed import checks
from cropfeed.errors import Error
from cropfeed.transforms.degrade import program
from cropfeed.transforms.degrade.base import (
    CompiledStep,
    Degradation,
    DegradeFunction,
    DriftingStep,
    Parameters,
    UserFunction,
    pad_kernels,
)
from cropfeed.transforms.degrade.jpeg import BLOCK, Jpeg
from cropfeed.transforms.degrade.resize import Resize
from cropfeed.transforms.degrade.sharpen import Sharpen
from cropfeed.transforms.random import derive, uniform

Degrade: TypeAlias = "Degradation | OneOf | DegradeFunction | Sequence[Degrade]"
_Condition = tuple[int, float, float]
"""The number of a `OneOf`, and the interval of its random number in which it picks a choice."""

_WIDEST_MARGIN = 2048


class OneOf:
    """Applies one of several steps, or lists of steps, to each image; they are equally likely without `weights`.

    With a `name`, `info["parameters"]` shows under it which choice was taken, counted from 0.
    """

    def __init__(self, *choices: Degrade, weights: Sequence[float] | None = None, name: str | None = None) -> None:
        if name is not None and not (isinstance(name, str) and name.isidentifier()):
            raise Error(f"OneOf: name cannot be {name!r}. Give a word, such as 'order'.")
        weights = [1] * len(choices) if weights is None else list(weights)
        is_valid = len(weights) == len(choices) and all(checks.is_number(one) and one >= 0 for one in weights)
        if not (is_valid and sum(weights) > 0):
            raise Error(
                f"OneOf has {len(choices)} choices and weights={weights!r}. Give one weight of 0 or more for each."
            )
        self.choices, self.weights, self.name = choices, weights, name

    def __repr__(self) -> str:
        weights = f", weights={self.weights}" if len(set(self.weights)) > 1 else ""
        name = f", name={self.name!r}" if self.name else ""
        return f"OneOf({', '.join(map(repr, self.choices))}{weights}{name})"

    @property
    def bounds(self) -> np.ndarray:
        """Where each choice's interval of 0..1 starts, and where the last one ends."""
        return np.cumsum([0, *self.weights]) / sum(self.weights)


def _flatten(
    degrade: Degrade, conditions: tuple[_Condition, ...], one_ofs: list[tuple[OneOf, tuple[_Condition, ...]]]
) -> Iterator[tuple[Degradation, tuple[_Condition, ...]]]:
    """Yields each step, with a condition for each `OneOf` around it. It also lists those in `one_ofs`."""
    if isinstance(degrade, tuple | list):
        for part in degrade:
            yield from _flatten(part, conditions, one_ofs)
    elif isinstance(degrade, OneOf):
        one_ofs.append((degrade, conditions))
        number, bounds = len(one_ofs), degrade.bounds
        for choice, low, high in zip(degrade.choices, bounds, bounds[1:], strict=False):
            yield from _flatten(choice, (*conditions, (number, low, high)), one_ofs)
    elif isinstance(degrade, type):
        raise Error(f"degrade cannot be {degrade!r}. Call it, as in {degrade.__name__}(...).")
    elif isinstance(degrade, Degradation) or callable(degrade):
        yield degrade if isinstance(degrade, Degradation) else UserFunction(degrade), conditions
    else:
        raise Error(
            f"degrade cannot be {degrade!r}. Give a step such as cropfeed.GaussianNoise(sigma=25), "
            "a function of (image, rng), or a list of them."
        )


def usual_scale(degrade: Degrade) -> int:
    """Returns the scale that a published model among the steps was made for, or 1."""
    return max((step.usual_scale for step, _ in _flatten(degrade, (), []) if isinstance(step, Resize)), default=1)


def count_steps(degrade: Degrade) -> int:
    return sum(1 for _ in _flatten(degrade, (), []))


class Draws(NamedTuple):
    """The random choices for some windows. Most arrays have an entry for each frame, with the windows end to end."""

    parameters: list[Parameters]
    applied: np.ndarray  # (steps, all frames)
    chances: np.ndarray  # (each OneOf, windows): the random number by which it picks
    sizes: np.ndarray  # (steps + 1, all frames): the size relative to the target's, before each step and at the end
    margins: np.ndarray  # (steps + 1, windows): how many target pixels beyond the crop are still needed
    programs: np.ndarray
    """The programs of all frames, end to end."""
    seeds: np.ndarray
    """A seed for each row of `programs`."""
    bounds: np.ndarray
    """Where each frame's program starts, and where the last one ends."""
    scale: int
    frames: int
    widest_margin: int
    largest_size: float

    def of(self, step: int, frames: slice | np.ndarray | list[int]) -> Parameters:
        return {name: values[frames] for name, values in self.parameters[step].items()}

    def frames_of(self, windows: slice) -> slice:
        return slice(windows.start * self.frames, windows.stop * self.frames)


class Chain:
    def __init__(self, degrade: Degrade) -> None:
        self._one_ofs: list[tuple[OneOf, tuple[_Condition, ...]]] = []
        self._conditional_steps = list(_flatten(degrade, (), self._one_ofs))
        self.steps = [step for step, _ in self._conditional_steps]
        self.is_pointwise = all(step.is_pointwise for step in self.steps)
        self._addresses = [
            step.address if isinstance(step, CompiledStep) and step.is_compiled else 0 for step in self.steps
        ]
        self.python_steps = [number for number, address in enumerate(self._addresses) if not address]
        self._are_for_target = [isinstance(step, Sharpen) and step.target for step in self.steps]
        self.changes_target = any(self._are_for_target)
        limits = [step.widest_margin for step in self.steps if isinstance(step, Resize)]
        # A step that takes a window is an encoder, whose bits must all go to the crop.
        limits += [0 for step in self.steps if step.takes_window]
        self._widest_margin = min((limit for limit in limits if limit is not None), default=math.inf)
        if self._widest_margin < BLOCK and any(isinstance(step, Jpeg) and step.off_grid for step in self.steps):
            raise Error(
                "Jpeg's off_grid needs 8 pixels of margin, which VideoCodec or widest_margin forbids. Leave one out."
            )

    def draw(self, keys: np.ndarray, scale: int, frames: int) -> Draws:
        """The frames of a window get the same steps and, but for drift, the same parameters. Their noise differs."""
        numbers = np.arange(len(self.steps))[:, None]
        applied = uniform(keys, 0, numbers) < np.array([step.probability for step in self.steps])[:, None]
        chances = uniform(keys, 1, np.arange(1, len(self._one_ofs) + 1)[:, None])
        for number, (_, conditions) in enumerate(self._conditional_steps):
            applied[number] &= _are_met(conditions, chances)
        applied = applied.repeat(frames, axis=1)
        parameters, sizes = [], np.ones((len(numbers) + 1, len(keys) * frames))
        radii = np.zeros_like(sizes)
        for number, step in enumerate(self.steps):
            drawn, before = step.draw(derive(keys, 2, number)), sizes[number]
            if frames > 1:
                drawn = {name: values.repeat(frames, axis=0) for name, values in drawn.items()}
                drawn = step.drifted(drawn, derive(keys, 4, number), frames) if _drifts(step) else drawn
            after = before[::frames].repeat(frames) if step.takes_window else step.size_after(drawn, before, scale)
            sizes[number + 1] = np.where(applied[number], after, before)
            radii[number] = applied[number] * step.margin(drawn, before, sizes[number + 1])
            parameters.append(drawn)
        margins = self._margins(radii, sizes, scale, frames)
        frame_numbers, step_numbers = np.nonzero(applied.T)
        windows, within = np.divmod(frame_numbers, frames)
        programs = self._programs(parameters, applied, frame_numbers, step_numbers)
        programs[:, program.SIZE_AFTER] = sizes[step_numbers + 1, frame_numbers]
        programs[:, program.MARGIN_AFTER] = margins[step_numbers + 1, windows]
        seeds, bounds = derive(keys[windows], 3, step_numbers, within), np.append(0, applied.sum(axis=0).cumsum())
        most = (int(margins.max(initial=0)), float(sizes.max(initial=1)))
        return Draws(parameters, applied, chances, sizes, margins, programs, seeds, bounds, scale, frames, *most)

    def _margins(self, radii: np.ndarray, sizes: np.ndarray, scale: int, frames: int) -> np.ndarray:
        if not radii.any():
            return np.zeros((len(radii), radii.shape[1] // frames), np.int64)
        # Rounding to whole pixels makes any other size a little smaller or larger than it was drawn.
        radii *= np.where((np.abs(sizes - 1) < 1e-5) | (np.abs(sizes * scale - 1) < 1e-5), 1, 1.1)
        needed = radii[::-1].cumsum(axis=0)[::-1].reshape(len(radii), -1, frames).max(axis=2)
        margins = np.ceil(np.minimum(needed, self._widest_margin) / scale - 1e-6).astype(np.int64) * scale
        if margins.max() > _WIDEST_MARGIN:
            raise Error(f"degrade reads {margins.max():,} pixels past the crop, over {_WIDEST_MARGIN:,}. Blur less.")
        return margins

    def _programs(
        self, parameters: list[Parameters], applied: np.ndarray, frame_numbers: np.ndarray, step_numbers: np.ndarray
    ) -> np.ndarray:
        """Returns a row for each pair of a frame and a step, with all but the sizes and margins."""
        tables = {
            number: step.argument_table({name: values[own] for name, values in drawn.items()}, own.sum())
            for number, (step, drawn, own) in enumerate(zip(self.steps, parameters, applied, strict=True))
            if isinstance(step, CompiledStep)
        }
        width = max((table.shape[1] for table in tables.values()), default=0)
        programs = np.zeros((len(frame_numbers), program.ARGUMENTS + width))
        programs[:, program.KERNEL] = np.take(self._addresses, step_numbers)
        programs[:, program.IS_FOR_TARGET] = np.take(self._are_for_target, step_numbers)
        for number, table in tables.items():
            programs[step_numbers == number, program.ARGUMENTS : program.ARGUMENTS + table.shape[1]] = table
        return programs

    def check_ends_at_one_size(self, scale: int, frames: int) -> None:
        frames = min(frames, 2) if any(map(_drifts, self.steps)) else 1
        ends = self.draw(np.arange(4096), scale, frames).sizes[-1]
        if not (np.allclose(ends, 1) or np.allclose(ends, 1 / scale)):
            raise Error(
                f"degrade ends at {ends.min():.3g} to {ends.max():.3g} times the target's size, at scale {scale}. "
                "End it with cropfeed.Resize(), which goes to the input's size; on a dataset without inputs, set scale."
            )

    def check_channels(self, channels: int, applied: np.ndarray | None = None, first: int = 0) -> None:
        """Checks the steps from `first` up to the next one in Python, which may change the number of channels."""
        for number in range(first, len(self.steps)):
            step = self.steps[number]
            if applied is None or applied[number]:
                if not (self._addresses[number] and isinstance(step, CompiledStep)):
                    break
                step.check_channels(channels)

    def report(self, draws: Draws, windows: slice) -> Parameters:
        """Returns the parameters for `info`. Repeated names are numbered, except across the choices of a `OneOf`."""
        named: Parameters = {}
        # This counts the names so far under each choice of an outermost `OneOf`, and under None those outside any.
        seen: dict[_Condition | None, Counter[str]] = {}
        each_frame, every = draws.frames > 1 and any(map(_drifts, self.steps)), draws.frames_of(windows)
        frames = every if each_frame else slice(every.start, every.stop, draws.frames)
        for number, (step, conditions) in enumerate(self._conditional_steps):
            chooser, choice = (conditions[0][0], conditions[0]) if conditions else (None, None)
            earlier = [counts for key, counts in seen.items() if not key or key[0] != chooser or key == choice]
            applied = draws.applied[number, frames]
            for name, values in step.report(draws.of(number, frames), applied).items():
                count = 1 + max((counts[name] for counts in earlier), default=0)
                seen.setdefault(choice, Counter())[name] = count
                label = name if count == 1 else f"{name}_{count}"
                named[label] = _merged(named[label], values, applied) if label in named else values
        for (one_of, conditions), chances in zip(self._one_ofs, draws.chances[:, windows], strict=True):
            if one_of.name:
                taken = np.searchsorted(one_of.bounds, chances, side="right") - 1
                taken = np.where(_are_met(conditions, draws.chances[:, windows]), taken, -1).astype(np.int32)
                label, count = one_of.name, 1
                while label in named:
                    label = f"{one_of.name}_{(count := count + 1)}"
                named[label] = taken.repeat(draws.frames if each_frame else 1)
        if each_frame:
            return {label: values.reshape(-1, draws.frames, *values.shape[1:]) for label, values in named.items()}
        return named


def _are_met(conditions: tuple[_Condition, ...], chances: np.ndarray) -> np.ndarray:
    met = np.ones(chances.shape[1], bool)
    for chooser, low, high in conditions:
        met &= (low <= chances[chooser - 1]) & (chances[chooser - 1] < high)
    return met


def _drifts(step: Degradation) -> TypeGuard[DriftingStep]:
    return isinstance(step, DriftingStep) and bool(step.drift)


def _merged(others: np.ndarray, values: np.ndarray, applied: np.ndarray) -> np.ndarray:
    if values.ndim == 3 and values.shape != others.shape:
        others, values = (pad_kernels(kernels, max(others.shape[1], values.shape[1])) for kernels in (others, values))
    others[applied] = values[applied]
    return others
