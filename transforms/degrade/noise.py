"""The noise steps. Nothing is clipped: clipping would bias the noise near black and white."""

from abc import abstractmethod
from dataclasses import dataclass, field

import numpy as np

from cropfeed.transforms.degrade import noise_kernel
from cropfeed.transforms.degrade.base import Degradation, Drawn, Parameter, Stage, draw_from
from cropfeed.transforms.random import uniform


@dataclass(frozen=True)
class _Noise(Degradation):
    grey: float = field(default=False, kw_only=True)
    """Whether, or how often, all channels get the same noise."""
    is_pointwise = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("grey", 0, 1, ranges=False)

    def draw(self, keys: np.ndarray) -> Drawn:
        return {"grey": uniform(keys, 0) < self.grey} if self.grey else {}

    @abstractmethod
    def _add(self, rows: np.ndarray, drawn: Drawn, seeds: np.ndarray) -> None:
        """To each image, flattened to a row."""

    def apply(self, images: np.ndarray, drawn: Drawn, stage: Stage) -> np.ndarray:
        if not self.grey:
            self._add(images.reshape(len(images), -1), drawn, stage.seeds)
        for number in range(len(images) if self.grey else 0):
            own = slice(number, number + 1)
            image, its = images[number], {name: values[own] for name, values in drawn.items()}
            if its["grey"][0] and image.shape[2] == 3:
                levels = noise_kernel.grey_levels(image.reshape(-1))
                noisy = levels.copy()
                self._add(noisy[None], its, stage.seeds[own])
                noise_kernel.add_to_colours(image.reshape(-1), noisy - levels)
            else:
                self._add(image.reshape(1, -1), its, stage.seeds[own])
        return images


@dataclass(frozen=True)
class GaussianNoise(_Noise):
    """Adds normal noise of deviation `sigma`, on the 0..255 scale."""

    sigma: Parameter

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("sigma", 0)

    def draw(self, keys: np.ndarray) -> Drawn:
        return {"sigma": draw_from(self.sigma, keys, 1)} | super().draw(keys)

    def _add(self, rows: np.ndarray, drawn: Drawn, seeds: np.ndarray) -> None:
        noise_kernel.add_gaussian(rows, drawn["sigma"], seeds)


@dataclass(frozen=True)
class PoissonNoise(_Noise):
    """Gives `poisson(peak * x) / peak` for x in 0..1: `peak` is the mean count of photons at white.

    The change that this makes is multiplied by `strength`.
    """

    peak: Parameter
    strength: Parameter = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("peak", 1e-6, 1e9)
        self._check("strength", 0)

    def draw(self, keys: np.ndarray) -> Drawn:
        strength = {} if self.strength == 1 else {"strength": draw_from(self.strength, keys, 2)}
        return {"peak": draw_from(self.peak, keys, 1)} | strength | super().draw(keys)

    def _add(self, rows: np.ndarray, drawn: Drawn, seeds: np.ndarray) -> None:
        clean = rows.copy() if "strength" in drawn else None
        noise_kernel.apply_poisson(rows, drawn["peak"], seeds)
        if clean is not None:
            rows -= clean
            rows *= drawn["strength"][:, None]
            rows += clean
