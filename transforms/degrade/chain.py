"""A list of degradation steps, whose parameters are drawn together and which are applied in turn.

Steps that read neighbours work on the crop with a margin, just wide enough for the drawn parameters. Resizing maps
the whole of that area onto the whole result, so centres stay aligned whatever the rounding of sizes.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from cropfeed import checks
from cropfeed.errors import Error
from cropfeed.transforms.degrade.base import (
    Degradation,
    DegradeFunction,
    Parameters,
    StepContext,
    UserFunction,
    pad_kernels,
)
from cropfeed.transforms.random import derive, uniform

Degrade: TypeAlias = "Degradation | OneOf | DegradeFunction | Sequence[Degrade]"
_Condition = tuple[int, float, float]
"""The number of a `OneOf`, and the interval of its random number in which it picks a choice."""

_WIDEST_MARGIN = 2048


class OneOf:
    """Applies one of several steps, or lists of steps, to each image; they are equally likely without `weights`."""

    def __init__(self, *choices: Degrade, weights: Sequence[float] | None = None) -> None:
        weights = [1] * len(choices) if weights is None else list(weights)
        is_valid = len(weights) == len(choices) and all(checks.is_number(one) and one >= 0 for one in weights)
        if not (is_valid and sum(weights) > 0):
            raise Error(
                f"OneOf has {len(choices)} choices and weights={weights!r}. Give one weight of 0 or more for each."
            )
        self.choices, self.weights = choices, weights

    def __repr__(self) -> str:
        weights = f", weights={self.weights}" if len(set(self.weights)) > 1 else ""
        return f"OneOf({', '.join(map(repr, self.choices))}{weights})"


def _flatten(
    degrade: Degrade, conditions: tuple[_Condition, ...], one_ofs: list[OneOf]
) -> Iterator[tuple[Degradation, tuple[_Condition, ...]]]:
    """Yields each step, with a condition for each `OneOf` around it."""
    if isinstance(degrade, tuple | list):
        for part in degrade:
            yield from _flatten(part, conditions, one_ofs)
    elif isinstance(degrade, OneOf):
        one_ofs.append(degrade)
        number, bounds = len(one_ofs), np.cumsum([0, *degrade.weights]) / sum(degrade.weights)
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


class Draws(NamedTuple):
    """The random choices for some windows. The frames of a window share the parameters, but not the noise."""

    parameters: list[Parameters]
    applied: np.ndarray  # (steps, windows)
    seeds: np.ndarray  # (steps, windows, frames)
    sizes: np.ndarray  # (steps + 1, windows): the size relative to the target's, before each step and at the end
    margins: np.ndarray  # (steps + 1, windows): how many target pixels beyond the crop are still needed
    scale: int

    def of(self, step: int, windows: slice | np.ndarray) -> Parameters:
        return {name: values[windows] for name, values in self.parameters[step].items()}


class Chain:
    def __init__(self, degrade: Degrade) -> None:
        self._conditional_steps = list(_flatten(degrade, (), []))
        self._steps = [step for step, _ in self._conditional_steps]
        self.is_pointwise = all(step.is_pointwise for step in self._steps)

    def draw(self, keys: np.ndarray, scale: int, frames: int) -> Draws:
        numbers = np.arange(len(self._steps))[:, None]
        applied = uniform(keys, 0, numbers) < np.array([step.probability for step in self._steps])[:, None]
        parameters, sizes = [], np.ones((len(numbers) + 1, len(keys)))
        radii = np.zeros_like(sizes)
        for number, (step, conditions) in enumerate(self._conditional_steps):
            for chooser, low, high in conditions:
                chance = uniform(keys, 1, chooser)
                applied[number] &= (low <= chance) & (chance < high)
            parameters.append(drawn := step.draw(derive(keys, 2, number)))
            sizes[number + 1] = np.where(applied[number], step.size_after(drawn, sizes[number], scale), sizes[number])
            radii[number] = applied[number] * step.margin(drawn, sizes[number], sizes[number + 1])
        # Rounding to whole pixels makes any other size a little smaller or larger than it was drawn.
        radii *= np.where(np.isclose(sizes, 1) | np.isclose(sizes * scale, 1), 1, 1.1)
        margins = np.ceil(radii[::-1].cumsum(axis=0)[::-1] / scale - 1e-6).astype(np.int64) * scale
        if margins.max() > _WIDEST_MARGIN:
            raise Error(f"degrade reads {margins.max():,} pixels past the crop, over {_WIDEST_MARGIN:,}. Blur less.")
        seeds = derive(keys[:, None], 3, numbers[..., None], np.arange(frames))
        return Draws(parameters, applied, seeds, sizes, margins, scale)

    def check_ends_at_one_size(self, scale: int) -> None:
        ends = self.draw(np.arange(4096), scale, 1).sizes[-1]
        if not (np.allclose(ends, 1) or np.allclose(ends, 1 / scale)):
            raise Error(
                f"degrade ends at {ends.min():.3g} to {ends.max():.3g} times the target's size, at scale {scale}. "
                "End it with cropfeed.Resize(), which goes to the input's size; on a dataset without inputs, set scale."
            )

    def apply_to_many(self, images: np.ndarray, draws: Draws, windows: slice) -> np.ndarray:
        """Applies a pointwise chain to the frames of some windows, which are stacked in `images` and overwritten."""
        frames = draws.seeds.shape[2]
        for number, step in enumerate(self._steps):
            applied = draws.applied[number, windows].repeat(frames)
            some = slice(None) if applied.all() else applied
            drawn = {name: values.repeat(frames, axis=0)[some] for name, values in draws.of(number, windows).items()}
            context = StepContext(draws.seeds[number, windows].flatten()[some], images.shape[1:3])
            if isinstance(some, slice):
                images = step.apply(images, drawn, context)
            elif some.any():
                images[some] = step.apply(images[some], drawn, context)
        return images

    def apply_to_one(self, image: np.ndarray, draws: Draws, window: int, frame: int) -> np.ndarray:
        """Degrades a (1, H, W, C) image that includes its margin, and may overwrite it. The result has no margin."""
        margin = int(draws.margins[0, window])
        canvas = image.shape[1:3]
        for number in np.flatnonzero(draws.applied[:, window]).tolist():
            step, (before, after) = self._steps[number], draws.sizes[number : number + 2, window].tolist()
            size = (max(1, round(canvas[0] * after)), max(1, round(canvas[1] * after)))
            context = StepContext(draws.seeds[number, window, frame : frame + 1], size)
            old_size = image.shape[1:3]
            image = step.apply(image, draws.of(number, slice(window, window + 1)), context)
            if isinstance(step, UserFunction) and image.shape[1:3] != old_size:
                if margin or after != draws.sizes[-1, window]:
                    raise Error(f"{step.name} changes the size. Put it after every Blur and Resize, or use Resize.")
                canvas = (round(image.shape[1] / before), round(image.shape[2] / before))
            spare = margin - int(draws.margins[number + 1, window])
            # Only at these sizes does the margin end on a whole pixel.
            for shrunk in (1, draws.scale):
                if spare and abs(after * shrunk - 1) < 1e-6:
                    image = image[:, spare // shrunk : -spare // shrunk, spare // shrunk : -spare // shrunk]
                    canvas, margin, spare = (canvas[0] - 2 * spare, canvas[1] - 2 * spare), margin - spare, 0
            image = np.ascontiguousarray(image, np.float32)
        return image

    def report(self, draws: Draws, windows: slice) -> Parameters:
        """Returns the parameters for `info`. Repeated names are numbered, except across the choices of a `OneOf`."""
        named: Parameters = {}
        # This counts the names so far under each choice of an outermost `OneOf`, and under None those outside any.
        seen: dict[_Condition | None, Counter[str]] = {}
        for number, (step, conditions) in enumerate(self._conditional_steps):
            chooser, choice = (conditions[0][0], conditions[0]) if conditions else (None, None)
            earlier = [counts for key, counts in seen.items() if not key or key[0] != chooser or key == choice]
            applied = draws.applied[number, windows]
            for name, values in step.report(draws.of(number, windows), applied).items():
                count = 1 + max((counts[name] for counts in earlier), default=0)
                seen.setdefault(choice, Counter())[name] = count
                label = name if count == 1 else f"{name}_{count}"
                named[label] = _merged(named[label], values, applied) if label in named else values
        return named


def _merged(others: np.ndarray, values: np.ndarray, applied: np.ndarray) -> np.ndarray:
    if values.ndim == 3 and values.shape != others.shape:
        others, values = (pad_kernels(kernels, max(others.shape[1], values.shape[1])) for kernels in (others, values))
    others[applied] = values[applied]
    return others
