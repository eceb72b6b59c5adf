"""The Gaussian and Poisson noise steps.

Nothing is clipped, since clipping would bias the noise near black and white.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from cropfeed import checks
from cropfeed.errors import Error
from cropfeed.transforms.compiling import kernel
from cropfeed.transforms.degrade.base import DriftingStep, Parameter, Parameters, StepContext, ends_of
from cropfeed.transforms.degrade.noise_kernels import SIGNATURE, add_gaussian, alias_tables, apply_poisson
from cropfeed.transforms.native_calls import address_of, caller
from cropfeed.transforms.random import uniform

_F, _index = np.float32, np.uint64
_PEAKS = (1e-6, 1e9)
_BY_LEVELS = -1
_STRIDE = 31
_call_noise = caller(SIGNATURE)


@dataclass(frozen=True, repr=False)
class _Noise(DriftingStep):
    grey: float = field(default=False, kw_only=True)
    """The probability that all channels get the same noise. True counts as 1."""
    is_pointwise = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_number("grey", 0, 1, ranges=False)

    def draw(self, keys: np.ndarray) -> Parameters:
        return {"grey": uniform(keys, 0) < self.grey} if self.grey else {}

    def compiled(self) -> Any:
        return _add_noise


@dataclass(frozen=True, repr=False)
class GaussianNoise(_Noise):
    """Adds normal noise of deviation `sigma`, on the 0..255 scale. `drift` may name "sigma".

    With `numpy_seed`, every image gets the noise of `np.random.RandomState(numpy_seed).normal`, whatever the loader's
    seed. Published denoising scores were made with `numpy_seed=0`.
    """

    sigma: Parameter
    numpy_seed: int | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_number("sigma", 0)
        self.check_drift(sigma=(0, np.inf))
        if self.numpy_seed is not None:
            checks.whole_number("GaussianNoise: numpy_seed", self.numpy_seed, 0, 2**32 - 1)
            if self.grey:
                raise Error("GaussianNoise: numpy_seed gives each channel its own noise. Leave out it or grey.")

    def draw(self, keys: np.ndarray) -> Parameters:
        return {"sigma": self.uniform(self.sigma, keys, 1)} | super().draw(keys)

    def drift_bounds(self) -> dict[str, tuple[float, float]]:
        return {"sigma": ends_of(self.sigma)}

    def arguments(self, parameters: Parameters) -> Sequence[ArrayLike]:
        return address_of(add_gaussian, SIGNATURE), parameters["sigma"], -1, parameters.get("grey", False), 0, 0

    def apply(self, images: np.ndarray, parameters: Parameters, context: StepContext) -> np.ndarray:
        if self.numpy_seed is None:
            return super().apply(images, parameters, context)
        noise = np.random.RandomState(self.numpy_seed).standard_normal(images.shape[1:])
        return np.add(images, noise * parameters["sigma"][:, None, None, None], out=images, casting="same_kind")

    @property
    def is_compiled(self) -> bool:
        return self.numpy_seed is None and type(self).apply is GaussianNoise.apply


@dataclass(frozen=True, repr=False)
class PoissonNoise(_Noise):
    """Returns `poisson(peak * x) / peak` for x in 0..1: `peak` is the mean count of photons at white.

    The change that this makes is multiplied by `strength`. `drift` may name "peak" and "strength".
    `peak="levels"` is Real-ESRGAN's rule: the noise is that of the image in 8 bits, and the peak is the number of
    different levels in it, rounded up to a power of two.
    """

    peak: Parameter | Literal["levels"]
    strength: Parameter = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.peak != "levels":
            self.check_number("peak", *_PEAKS)
        self.check_number("strength", 0)
        self.check_drift(peak=_PEAKS, strength=(0, np.inf))

    def draw(self, keys: np.ndarray) -> Parameters:
        strength = {} if self.strength == 1 else {"strength": self.uniform(self.strength, keys, 2)}
        peaks = self.uniform(_BY_LEVELS if self.peak == "levels" else self.peak, keys, 1)
        return {"peak": peaks} | strength | super().draw(keys)

    def drift_bounds(self) -> dict[str, tuple[float, float]]:
        peak = {} if self.peak == "levels" else {"peak": ends_of(self.peak)}
        return peak | ({} if self.strength == 1 else {"strength": ends_of(self.strength)})

    def arguments(self, parameters: Parameters) -> Sequence[ArrayLike]:
        strength, grey = parameters.get("strength", -1), parameters.get("grey", False)
        peak, tables = self._usual_tables
        own = (address_of(apply_poisson, SIGNATURE), parameters["peak"], strength, grey)
        return *own, peak * bool(len(tables)), tables.ctypes.data

    @cached_property
    def _usual_tables(self) -> tuple[float, np.ndarray]:
        """Returns the peak that most images have, if there is one, and its tables."""
        low, high = (256, 256) if self.peak == "levels" else ends_of(self.peak)
        return (float(_F(low)), alias_tables(_F(low), 2**24)) if low == high else (0, np.empty(0))


@kernel(error_model="numpy")
def _add_noise(image: Any, _result: Any, scratch: Any, arguments: Any, seed: int, _trim: int, _state: Any) -> bool:
    """The arguments are the noise's kernel and parameter, the strength or -1, grey, and a parameter with its tables."""
    values, channels, parameter, strength = image.reshape(-1), image.shape[2], _F(arguments[1]), _F(arguments[2])
    is_grey, is_by_levels = arguments[3] != 0 and channels > 1, parameter == _BY_LEVELS
    # The noise is made in place, or else on other values, whose change is then added.
    is_apart, sharing = is_grey or is_by_levels, channels if is_grey else 1
    noisy = scratch[0, : len(values) // sharing] if is_apart else values
    clean = scratch[1, : len(noisy)]
    if is_grey:
        _fill_grey_levels(values, channels, noisy)
    if is_by_levels:
        parameter = _round_and_count_levels(noisy if is_grey else values, noisy)
    if is_apart or strength >= 0:
        for i in range(_index(len(noisy))):
            clean[i] = noisy[i]
    tables = np.int64(arguments[5]) if parameter == arguments[4] else 0
    _call_noise(np.int64(arguments[0]), (noisy, parameter, seed, tables))
    if strength >= 0:
        for i in range(_index(len(noisy))):
            noisy[i] = (noisy[i] - clean[i]) * strength + clean[i]
    # A constant lets the loop vectorise.
    if is_apart and sharing == 1:
        _add_changes(values, np.int64(1), noisy, clean)
    elif sharing == 3:
        _add_changes(values, np.int64(3), noisy, clean)
    elif is_apart:
        _add_changes(values, sharing, noisy, clean)
    return False


@kernel(error_model="numpy")
def _round_and_count_levels(values: Any, levels: Any) -> Any:
    """Returns the number of different levels, rounded up to a power of two."""
    for i in range(_index(len(values))):
        value = values[i] if values[i] > 0 else _F(0)
        levels[i] = np.rint(value if value < 255 else _F(255))
    is_seen, count, peak = np.zeros(256, np.bool_), 0, 1
    # A photograph soon shows more than 128, if the looks are spread over it.
    for start in range(_STRIDE):
        for i in range(start, len(levels), _STRIDE):
            count += not is_seen[np.uint8(levels[i])]
            is_seen[np.uint8(levels[i])] = True
        if count > 128:
            break
    while peak < count:
        peak *= 2
    return _F(peak)


@kernel(error_model="numpy")
def _fill_grey_levels(values: Any, channels: int, levels: Any) -> None:
    """Takes the luma of RGB, or else the mean, and rounds it to the whole levels for which Poisson noise has tables."""
    if channels == 3:
        for i in range(_index(len(levels))):
            at = _index(3) * i
            luma = _F(0.299) * values[at] + _F(0.587) * values[at + _index(1)] + _F(0.114) * values[at + _index(2)]
            levels[i] = np.rint(luma)
        return
    for i in range(len(levels)):
        total = _F(0)
        for channel in range(channels):
            total += values[i * channels + channel]
        levels[i] = np.rint(total / channels)


@kernel(forceinline=True)
def _add_changes(values: Any, channels: int, noisy: Any, clean: Any) -> None:
    for i in range(_index(len(noisy))):
        change = noisy[i] - clean[i]
        for channel in range(_index(channels)):
            values[_index(channels) * i + channel] += change
