"""The noise steps. Nothing is clipped: clipping would bias the noise near black and white."""

from abc import abstractmethod
from dataclasses import dataclass, field

import numpy as np

from cropfeed.transforms.degrade import noise_kernel
from cropfeed.transforms.degrade.base import Degradation, Parameter, Parameters, StepContext
from cropfeed.transforms.random import uniform


@dataclass(frozen=True, repr=False)
class _Noise(Degradation):
    grey: float = field(default=False, kw_only=True)
    """The probability that all channels get the same noise. True counts as 1."""
    is_pointwise = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_number("grey", 0, 1, ranges=False)

    def draw(self, keys: np.ndarray) -> Parameters:
        return {"grey": uniform(keys, 0) < self.grey} if self.grey else {}

    @abstractmethod
    def _add(self, rows: np.ndarray, parameters: Parameters, seeds: np.ndarray) -> None:
        """Adds noise in place to the images, each of which is flattened to one row."""

    def apply(self, images: np.ndarray, parameters: Parameters, context: StepContext) -> np.ndarray:
        if not self.grey:
            self._add(images.reshape(len(images), -1), parameters, context.seeds)
        for number in range(len(images) if self.grey else 0):
            own = slice(number, number + 1)
            image = images[number]
            own_parameters = {name: values[own] for name, values in parameters.items()}
            if own_parameters["grey"][0] and image.shape[2] == 3:
                levels = noise_kernel.grey_levels(image.reshape(-1))
                noisy = levels.copy()
                self._add(noisy[None], own_parameters, context.seeds[own])
                noise_kernel.add_to_colours(image.reshape(-1), noisy - levels)
            else:
                self._add(image.reshape(1, -1), own_parameters, context.seeds[own])
        return images


@dataclass(frozen=True, repr=False)
class GaussianNoise(_Noise):
    """Adds normal noise of deviation `sigma`, on the 0..255 scale."""

    sigma: Parameter

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_number("sigma", 0)

    def draw(self, keys: np.ndarray) -> Parameters:
        return {"sigma": self.uniform(self.sigma, keys, 1)} | super().draw(keys)

    def _add(self, rows: np.ndarray, parameters: Parameters, seeds: np.ndarray) -> None:
        noise_kernel.add_gaussian(rows, parameters["sigma"], seeds)


@dataclass(frozen=True, repr=False)
class PoissonNoise(_Noise):
    """Returns `poisson(peak * x) / peak` for x in 0..1: `peak` is the mean count of photons at white.

    The change that this makes is multiplied by `strength`.
    """

    peak: Parameter
    strength: Parameter = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_number("peak", 1e-6, 1e9)
        self.check_number("strength", 0)

    def draw(self, keys: np.ndarray) -> Parameters:
        strength = {} if self.strength == 1 else {"strength": self.uniform(self.strength, keys, 2)}
        return {"peak": self.uniform(self.peak, keys, 1)} | strength | super().draw(keys)

    def _add(self, rows: np.ndarray, parameters: Parameters, seeds: np.ndarray) -> None:
        clean = rows.copy() if "strength" in parameters else None
        noise_kernel.apply_poisson(rows, parameters["peak"], seeds)
        if clean is not None:
            rows -= clean
            rows *= parameters["strength"][:, None]
            rows += clean
