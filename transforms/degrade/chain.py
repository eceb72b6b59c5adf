"""A list of degradation steps, drawn and applied as one.

Steps that read neighbours work on the crop with a margin, just wide enough for what was drawn. Resizing maps the whole
of that canvas onto the whole of the next, so centres stay aligned whatever the rounding of sizes.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from cropfeed import checks
from cropfeed.errors import Error
from cropfeed.transforms.degrade.base import Degradation, Drawn, Stage, UserFunction
from cropfeed.transforms.random import derive, uniform

_WIDEST_MARGIN = 2048


class OneOf:
    """Applies one of several steps, or lists of steps, to each image; they are equally likely without `weights`."""

    def __init__(self, *choices: Any, weights: Sequence[float] | None = None) -> None:
        weights = [1] * len(choices) if weights is None else list(weights)
        is_sound = len(weights) == len(choices) and all(checks.is_number(one) and one >= 0 for one in weights)
        if not (is_sound and sum(weights) > 0):
            raise Error(
                f"OneOf has {len(choices)} choices and weights={weights!r}. Give one weight of 0 or more for each."
            )
        self.choices, self.bounds = choices, np.cumsum([0, *weights]) / sum(weights)


class _Link(NamedTuple):
    step: Degradation
    conditions: tuple[tuple[int, float, float], ...]
    """For each `OneOf` around it: its number, and the interval of chance that picks this step."""


def _links(degrade: Any, conditions: tuple[Any, ...], choosers: list[OneOf]) -> Iterator[_Link]:
    if isinstance(degrade, tuple | list):
        for part in degrade:
            yield from _links(part, conditions, choosers)
    elif isinstance(degrade, OneOf):
        choosers.append(degrade)
        number = len(choosers)
        for choice, *interval in zip(degrade.choices, degrade.bounds, degrade.bounds[1:], strict=False):
            yield from _links(choice, (*conditions, (number, *interval)), choosers)
    elif isinstance(degrade, type) or getattr(degrade, "__module__", None) == "cropfeed.transforms.degrade.presets":
        raise Error(f"degrade cannot be {degrade!r}. Call it, as in {degrade.__name__}(...).")
    elif isinstance(degrade, Degradation) or callable(degrade):
        yield _Link(degrade if isinstance(degrade, Degradation) else UserFunction(degrade), conditions)
    else:
        raise Error(
            f"degrade cannot be {degrade!r}. Give a step such as cropfeed.GaussianNoise(sigma=25), "
            "a function of (image, rng), or a list of them."
        )


class Draws(NamedTuple):
    """All that is random about some windows. Their frames share the parameters, but not the noise."""

    parameters: list[Drawn]
    happens: np.ndarray
    """(steps, windows)."""
    seeds: np.ndarray
    """(steps, windows, frames)."""
    zooms: np.ndarray
    """(steps + 1, windows): the size over the target's, before each step and at the end."""
    margins: np.ndarray
    """Likewise: the target pixels beyond the crop that are still needed."""
    scale: int

    def of(self, step: int, windows: slice | np.ndarray) -> Drawn:
        return {name: values[windows] for name, values in self.parameters[step].items()}


class Chain:
    def __init__(self, degrade: Any) -> None:
        """From a step, a function of (image, rng), a `OneOf`, or a list of those."""
        self._links = list(_links(degrade, (), []))
        self._steps = [link.step for link in self._links]
        self.is_pointwise = all(step.is_pointwise for step in self._steps)

    def draw(self, keys: np.ndarray, scale: int, frames: int) -> Draws:
        numbers = np.arange(len(self._steps))[:, None]
        happens = uniform(keys, 0, numbers) < np.array([step.probability for step in self._steps])[:, None]
        parameters, zooms = [], np.ones((len(numbers) + 1, len(keys)))
        reaches = np.zeros_like(zooms)
        for number, (step, conditions) in enumerate(self._links):
            for chooser, low, high in conditions:
                chance = uniform(keys, 1, chooser)
                happens[number] &= (low <= chance) & (chance < high)
            parameters.append(drawn := step.draw(derive(keys, 2, number)))
            zooms[number + 1] = np.where(happens[number], step.zooms(drawn, zooms[number], scale), zooms[number])
            reaches[number] = happens[number] * step.reach(drawn, zooms[number], zooms[number + 1])
        # Rounded sizes make an odd zoom a little smaller or larger than it was drawn.
        reaches *= np.where(np.isclose(zooms, 1) | np.isclose(zooms * scale, 1), 1, 1.1)
        margins = np.ceil(reaches[::-1].cumsum(axis=0)[::-1] / scale - 1e-6).astype(np.int64) * scale
        if margins.max() > _WIDEST_MARGIN:
            raise Error(f"degrade reads {margins.max():,} pixels past the crop, over {_WIDEST_MARGIN:,}. Blur less.")
        seeds = derive(keys[:, None], 3, numbers[..., None], np.arange(frames))
        return Draws(parameters, happens, seeds, zooms, margins, scale)

    def check_ends_at_one_size(self, scale: int) -> None:
        ends = self.draw(np.arange(4096), scale, 1).zooms[-1]
        if not (np.allclose(ends, 1) or np.allclose(ends, 1 / scale)):
            raise Error(
                f"degrade ends at {ends.min():.3g} to {ends.max():.3g} times the target's size, at scale {scale}. "
                "End it with cropfeed.Resize(), which goes to the input's size; on a dataset without inputs, set scale."
            )

    def apply_to_many(self, images: np.ndarray, draws: Draws, windows: slice) -> np.ndarray:
        """For a pointwise chain. `images` are the windows' frames, end to end, and are overwritten."""
        frames = draws.seeds.shape[2]
        for number, step in enumerate(self._steps):
            happens = draws.happens[number, windows].repeat(frames)
            some = slice(None) if happens.all() else happens
            drawn = {name: values.repeat(frames, axis=0)[some] for name, values in draws.of(number, windows).items()}
            stage = Stage(draws.seeds[number, windows].flatten()[some], images.shape[1:3])
            if isinstance(some, slice):
                images = step.apply(images, drawn, stage)
            elif some.any():
                images[some] = step.apply(images[some], drawn, stage)
        return images

    def apply_to_one(self, image: np.ndarray, draws: Draws, window: int, frame: int) -> np.ndarray:
        """`image` is (1, H, W, C) with the window's first margin, and may be overwritten. The result has none."""
        margin = int(draws.margins[0, window])
        canvas = image.shape[1:3]
        for number in np.flatnonzero(draws.happens[:, window]).tolist():
            step, (before, zoom) = self._steps[number], draws.zooms[number : number + 2, window].tolist()
            size = (max(1, round(canvas[0] * zoom)), max(1, round(canvas[1] * zoom)))
            stage = Stage(draws.seeds[number, window, frame : frame + 1], size)
            had = image.shape[1:3]
            image = step.apply(image, draws.of(number, slice(window, window + 1)), stage)
            if isinstance(step, UserFunction) and image.shape[1:3] != had:
                if margin or zoom != draws.zooms[-1, window]:
                    raise Error(f"{step.name} changes the size. Put it after every Blur and Resize, or use Resize.")
                canvas = (round(image.shape[1] / before), round(image.shape[2] / before))
            spare = margin - int(draws.margins[number + 1, window])
            # Only at these sizes does the margin end on a whole pixel.
            for shrunk in (1, draws.scale):
                if spare and abs(zoom * shrunk - 1) < 1e-6:
                    image = image[:, spare // shrunk : -spare // shrunk, spare // shrunk : -spare // shrunk]
                    canvas, margin, spare = (canvas[0] - 2 * spare, canvas[1] - 2 * spare), margin - spare, 0
            image = np.ascontiguousarray(image, np.float32)
        return image

    def report(self, draws: Draws, windows: slice) -> Drawn:
        """For `info`. A name that comes again is numbered, as in sigma_2; a `OneOf`'s choices share their names."""
        named: Drawn = {}
        # By outermost choice, or for the steps outside any: how often each name has come on that path.
        seen: dict[Any, Counter[str]] = {}
        for number, (step, conditions) in enumerate(self._links):
            chooser, choice = (conditions[0][0], conditions[0]) if conditions else (None, None)
            earlier = [counts for key, counts in seen.items() if not key or key[0] != chooser or key == choice]
            happens = draws.happens[number, windows]
            for name, values in step.report(draws.of(number, windows), happens).items():
                count = 1 + max((counts[name] for counts in earlier), default=0)
                seen.setdefault(choice, Counter())[name] = count
                label = name if count == 1 else f"{name}_{count}"
                named[label] = _merged(named[label], values, happens) if label in named else values
        return named


def _merged(others: np.ndarray, values: np.ndarray, happens: np.ndarray) -> np.ndarray:
    if values.ndim == 3:
        from cropfeed.transforms.degrade.blur import padded_to

        others, values = (padded_to(kernels, max(others.shape[1], values.shape[1])) for kernels in (others, values))
    others[happens] = values[happens]
    return others
