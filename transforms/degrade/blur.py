"""The blur step and its families of kernels. A kernel is applied as a sum of a few separable ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
from numba import carray
from numpy.typing import ArrayLike

from cropfeed import checks
from cropfeed.errors import Error
from cropfeed.transforms.compiling import kernel as compiled
from cropfeed.transforms.degrade.base import DriftingStep, Parameter, Parameters, ends_of, pad_kernels
from cropfeed.transforms.degrade.filtering import MIRROR_INSIDE, call_filter, filter_address
from cropfeed.transforms.degrade.native import pointer_to
from cropfeed.transforms.random import uniform

BlurKind = Literal["gaussian", "generalised", "plateau", "sinc"]
_GAUSSIAN, _GENERALISED, _PLATEAU, _SINC, _GIVEN = range(5)
_USUAL_SIZE = 21
_LARGEST_SIZE = 255
_DEVIATIONS = 4  # a Gaussian is cut off this far from its centre
_LIMITS = {"sigma": (0, _LARGEST_SIZE // (2 * _DEVIATIONS)), "beta": (0.05, 10), "cutoff": (0.01, math.pi)}
_TOLERANCE = 1e-4
"""The weights that are left out add up to at most this, so no value moves by more than 0.03 of a level."""


@dataclass(frozen=True, repr=False)
class Blur(DriftingStep):
    """Convolves with a kernel that sums to 1. With r the distance in units of `sigma`, the kinds are:

    gaussian: exp(-r² / 2); generalised: exp(-r^(2 beta) / 2); plateau: 1 / (1 + r^(2 beta));
    sinc: the circular low-pass filter with `cutoff` in radians per pixel.

    If `anisotropic`, two sigmas and an angle are drawn. `size` is the kernel's odd side, or a range of them: 21 by
    default, and for a Gaussian enough for four sigmas. `kernel` is a matrix with odd sides that replaces all this.
    `drift` may name "sigma", "angle", "beta" and "cutoff".
    """

    sigma: Parameter | None = None
    kind: BlurKind = field(default="gaussian", kw_only=True)
    anisotropic: bool = field(default=False, kw_only=True)
    beta: Parameter = field(default=1, kw_only=True)
    cutoff: Parameter = field(default=(math.pi / 3, math.pi), kw_only=True)
    size: int | tuple[int, int] | None = field(default=None, kw_only=True)
    kernel: ArrayLike | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.one_of("Blur: kind", self.kind, get_args(BlurKind))
        self.check_number("beta", *_LIMITS["beta"])
        self.check_number("cutoff", *_LIMITS["cutoff"])
        if self.kernel is not None:
            # Tuples can be compared and hashed, which an array cannot.
            object.__setattr__(self, "kernel", tuple(map(tuple, _normalised(self.kernel).tolist())))
        elif self.kind != "sinc":
            self.check_number("sigma", *_LIMITS["sigma"])
        if self.size is not None:
            self.check_number("size", 1, _LARGEST_SIZE)
            if any(end % 2 != 1 for end in ends_of(self.size)):
                raise Error(f"Blur: size cannot be {self.size!r}. Give odd numbers; an even one would shift the image.")
        self.check_drift(**_LIMITS)

    @cached_property
    def _own_kernel(self) -> np.ndarray:
        return np.array(self.kernel, np.float32)

    @property
    def _radii(self) -> tuple[int, int]:
        if self.kernel is not None:
            return (len(self._own_kernel) // 2,) * 2
        needed = 2 * math.ceil(_DEVIATIONS * ends_of(self.sigma or 0)[1]) + 1
        low, high = ends_of(self.size or (needed if self.kind == "gaussian" else _USUAL_SIZE))
        return int(low) // 2, int(high) // 2

    def draw(self, keys: np.ndarray) -> Parameters:
        radii = self.integers(self._radii, keys, 0)
        if self.kernel is not None:
            return {"radius": radii}
        if self.kind == "sinc":
            return {"radius": radii, "cutoff": self.uniform(self.cutoff, keys, 1)}
        first = self.uniform(self.sigma or 0, keys, 1)
        sigmas = np.column_stack([first, self.uniform(self.sigma or 0, keys, 2) if self.anisotropic else first])
        angles = (uniform(keys, 3) * math.pi * self.anisotropic).astype(np.float32)
        return {"radius": radii, "sigmas": sigmas, "angle": angles, "beta": self.uniform(self.beta, keys, 4)}

    def drift_bounds(self) -> dict[str, tuple[float, float]]:
        if self.kernel is not None:
            return {}
        if self.kind == "sinc":
            return {"cutoff": ends_of(self.cutoff)}
        return {"sigma": ends_of(self.sigma or 0), "angle": (-math.inf, math.inf), "beta": ends_of(self.beta)}

    def drifted(self, parameters: Parameters, keys: np.ndarray, frames: int) -> Parameters:
        if "sigmas" not in parameters:
            return super().drifted(parameters, keys, frames)
        self.walk(parameters["sigmas"][:, 1], "sigma", keys, frames, 3 if self.anisotropic else 0)
        super().drifted(parameters | {"sigma": parameters["sigmas"][:, 0]}, keys, frames)
        return parameters

    def _radius(self, parameters: Parameters) -> np.ndarray:
        if self.kind != "gaussian" or self.kernel is not None:
            return parameters["radius"]
        return np.minimum(parameters["radius"], np.ceil(_DEVIATIONS * np.maximum(*parameters["sigmas"].T)))

    def margin(self, parameters: Parameters, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        return self._radius(parameters) / before

    def report(self, parameters: Parameters, applied: np.ndarray) -> Parameters:
        largest = self._radii[1]
        kernels = np.zeros((len(applied), 2 * largest + 1, 2 * largest + 1), np.float32)
        kernels[:, largest, largest] = 1
        table = self.argument_table(parameters, len(applied))
        for number in np.flatnonzero(applied).tolist():
            weights = _weights(table[number])
            own = slice(largest - len(weights) // 2, largest + len(weights) // 2 + 1)
            kernels[number, own, own] = weights
        sigmas = {"blur_sigmas": parameters["sigmas"] * applied[:, None]} if "sigmas" in parameters else {}
        return {"kernel": kernels} | sigmas

    def compiled(self) -> Any:
        return _blur

    def arguments(self, parameters: Parameters) -> Sequence[ArrayLike]:
        kind, own = get_args(BlurKind).index(self.kind), list[ArrayLike]()
        if self.kernel is not None:
            kind, own = _GIVEN, [self._own_kernel.ctypes.data]
        elif self.kind == "sinc":
            own = [parameters["cutoff"]]
        else:
            own = [*parameters["sigmas"].T, parameters["angle"], parameters["beta"]]
        return filter_address(), kind, self._radius(parameters), *own


def _normalised(given: ArrayLike) -> np.ndarray:
    kernel = np.asarray(given)
    is_shaped = kernel.ndim == 2 and all(side % 2 and side <= _LARGEST_SIZE for side in kernel.shape)
    if not (is_shaped and kernel.dtype.kind in "biuf" and 0 < kernel.sum() < math.inf):
        raise Error(
            f"Blur: kernel cannot be an array of shape {kernel.shape}. Give a matrix with a positive sum, "
            f"and odd sides up to {_LARGEST_SIZE}; an even one would shift the image."
        )
    return pad_kernels(kernel[None] / kernel.sum(), max(kernel.shape))[0].astype(np.float32)


@compiled(error_model="numpy")
def _weights(arguments: Any) -> Any:
    """Returns the kernel that a row of `Blur.arguments` describes."""
    kind, radius = int(arguments[1]), int(arguments[2])
    side = 2 * radius + 1
    weights = np.empty((side, side))
    if kind == _GIVEN:
        given = carray(pointer_to(np.int64(arguments[3])), (side, side), np.float32)
        for y in range(side):
            for x in range(side):
                weights[y, x] = given[y, x]
    elif kind == _SINC:
        _fill_sinc(weights, arguments[3])
    else:
        first, second = max(arguments[3], 1e-3), max(arguments[4], 1e-3)
        cosine, sine, beta = math.cos(arguments[5]), math.sin(arguments[5]), arguments[6]
        for y in range(-radius, 1):
            for x in range(-radius, radius + 1):
                squared = ((x * cosine + y * sine) / first) ** 2 + ((y * cosine - x * sine) / second) ** 2
                raised = squared if kind == _GAUSSIAN else squared**beta
                weight = 1 / (1 + raised) if kind == _PLATEAU else math.exp(-raised / 2)
                weights[radius + y, radius + x] = weights[radius - y, radius - x] = weight
    flat, total = weights.reshape(-1), 0.0
    for weight in flat:
        total += weight
    for i in range(len(flat)):
        # Weights that are too small to change a float32 sum are dropped, to save time.
        flat[i] = flat[i] / total if abs(flat[i]) >= 1e-8 * abs(total) else 0
    return weights


@compiled(error_model="numpy")
def _fill_sinc(weights: Any, cutoff: float) -> None:
    """2 J1(z) / z is the integral of cos(z cos t) sin²t, for which the midpoint rule converges fast."""
    radius = len(weights) // 2
    steps = 6 + int(0.4 * cutoff * len(weights) / 2)
    cosines = np.empty(steps)
    for step in range(steps):
        cosines[step] = math.cos((step + 0.5) * math.pi / (2 * steps))
    for far in range(radius + 1):
        for near in range(far + 1):
            phase, total = cutoff * math.sqrt(far * far + near * near), 0.0
            for cosine in cosines:
                total += math.cos(phase * cosine) * (1 - cosine * cosine)
            for y in (radius - far, radius + far):
                for x in (radius - near, radius + near):
                    weights[y, x] = weights[x, y] = total


@compiled(error_model="numpy")
def _separated(weights: Any) -> tuple[Any, Any]:
    """Returns the few columns and rows whose products add up to the flipped kernel, which it overwrites.

    This is Gaussian elimination with full pivoting, which ends when next to nothing is left. Empty edges are cut off.
    """
    side, radius = len(weights), 0
    for y in range(side):
        for x in range(side):
            if weights[y, x]:
                radius = max(radius, abs(y - side // 2), abs(x - side // 2))
    taps, last = 2 * radius + 1, side // 2 + radius
    down, across = np.empty((taps, 1, taps), np.float32), np.empty((taps, 1, taps), np.float32)
    column, row, terms = np.empty(taps), np.empty(taps), 0
    while terms < taps:
        left, lost, pivot, pivot_y, pivot_x = 0.0, 0.0, 0.0, 0, 0
        for y in range(taps):
            for x in range(taps):
                weight = weights[last - y, last - x]
                left, lost = left + abs(weight), lost + weight
                if abs(weight) > abs(pivot):
                    pivot, pivot_y, pivot_x = weight, y, x
        if left < _TOLERANCE:
            # The sum stays 1.
            for term in range(terms):
                for tap in range(taps):
                    down[term, 0, tap] /= 1 - lost
            break
        for tap in range(taps):
            column[tap], row[tap] = weights[last - tap, last - pivot_x], weights[last - pivot_y, last - tap] / pivot
            # Subnormal numbers are slow.
            down[terms, 0, tap] = column[tap] if abs(column[tap]) > 1e-15 else 0
            across[terms, 0, tap] = row[tap] if abs(row[tap]) > 1e-15 else 0
        for y in range(taps):
            for x in range(taps):
                weights[last - y, last - x] -= column[y] * row[x]
        terms += 1
    return down[:terms], across[:terms]


@compiled()
def _blur(image: Any, result: Any, _scratch: Any, arguments: Any, _seed: int, trim: int, _state: Any) -> bool:
    down, across = _separated(_weights(arguments))
    first = trim - down.shape[2] // 2
    tops, lefts = np.arange(first, first + len(result)), np.arange(first, first + result.shape[1])
    call_filter(np.int64(arguments[0]), (image, result, tops, down, lefts, across, MIRROR_INSIDE))
    return True
