"""The blur step, and its families of kernels."""

import math
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from cropfeed.errors import Error
from cropfeed.transforms.degrade.base import Degradation, Drawn, Parameter, Stage, draw_from, draw_whole, ends_of
from cropfeed.transforms.degrade.convolution import convolve
from cropfeed.transforms.random import uniform

_KINDS = ("gaussian", "generalised", "plateau", "sinc")
_USUAL_SIZE = 21
_LARGEST_SIZE = 255
_DEVIATIONS = 4
"""Where a Gaussian is cut off."""


@dataclass(frozen=True)
class Blur(Degradation):
    """Convolves with a kernel that sums to 1. With r the distance in units of `sigma`, the kinds are:

    gaussian: exp(-r² / 2); generalised: exp(-r^(2 beta) / 2); plateau: 1 / (1 + r^(2 beta));
    sinc: the circular low-pass filter with `cutoff` in radians per pixel.

    If `anisotropic`, two sigmas and an angle are drawn. `size` is the kernel's odd side, or a range of them: 21 by
    default, and for a Gaussian whatever it needs. `kernel` is your own, with odd sides, in place of all this.
    """

    sigma: Parameter | None = None
    kind: str = field(default="gaussian", kw_only=True)
    anisotropic: bool = field(default=False, kw_only=True)
    beta: Parameter = field(default=1, kw_only=True)
    cutoff: Parameter = field(default=(math.pi / 3, math.pi), kw_only=True)
    size: int | tuple[int, int] | None = field(default=None, kw_only=True)
    kernel: Any = field(default=None, kw_only=True, compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_choice("kind", _KINDS)
        self._check("beta", 0.05, 10)
        self._check("cutoff", 0.01, math.pi)
        if self.kernel is not None:
            object.__setattr__(self, "kernel", _own_kernel(self.kernel))
        elif self.kind != "sinc":
            self._check("sigma", 0, _LARGEST_SIZE // (2 * _DEVIATIONS))
        if self.size is not None:
            self._check("size", 1, _LARGEST_SIZE)
            if any(end % 2 != 1 for end in ends_of(self.size)):
                raise Error(f"Blur: size cannot be {self.size!r}. Give odd numbers; an even one would shift the image.")

    @property
    def _radii(self) -> tuple[int, int]:
        if self.kernel is not None:
            return (len(self.kernel) // 2,) * 2
        needed = 2 * math.ceil(_DEVIATIONS * ends_of(self.sigma or 0)[1]) + 1
        low, high = ends_of(self.size or (needed if self.kind == "gaussian" else _USUAL_SIZE))
        return int(low) // 2, int(high) // 2

    def draw(self, keys: np.ndarray) -> Drawn:
        radii = draw_whole(self._radii, keys, 0)
        if self.kernel is not None:
            return {"radius": radii}
        if self.kind == "sinc":
            return {"radius": radii, "cutoff": draw_from(self.cutoff, keys, 1)}
        sigmas = np.stack([draw_from(self.sigma or 0, keys, 1 + axis * self.anisotropic) for axis in range(2)], axis=1)
        if self.kind == "gaussian":
            radii = np.minimum(radii, np.ceil(_DEVIATIONS * sigmas.max(axis=1)).astype(np.int32))
        angles = (uniform(keys, 3) * math.pi * self.anisotropic).astype(np.float32)
        return {"radius": radii, "sigmas": sigmas, "angle": angles, "beta": draw_from(self.beta, keys, 4)}

    def reach(self, drawn: Drawn, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        return drawn["radius"] / before

    def report(self, drawn: Drawn, happens: np.ndarray) -> Drawn:
        largest = self._radii[1]
        kernels = np.zeros((len(happens), 2 * largest + 1, 2 * largest + 1), np.float32)
        kernels[:, largest, largest] = 1
        for number in np.flatnonzero(happens).tolist():
            own = slice(largest - drawn["radius"][number], largest + drawn["radius"][number] + 1)
            kernels[number, own, own] = self._kernel(drawn, number)
        sigmas = {"blur_sigmas": drawn["sigmas"] * happens[:, None]} if "sigmas" in drawn else {}
        return {"kernel": kernels} | sigmas

    def apply(self, images: np.ndarray, drawn: Drawn, stage: Stage) -> np.ndarray:
        return convolve(images[0], self._kernel(drawn, 0))[None]

    def _kernel(self, drawn: Drawn, number: int) -> np.ndarray:
        if self.kernel is not None:
            return self.kernel
        y, x = _grid(int(drawn["radius"][number]))
        if self.kind == "sinc":
            # 2 J1(z) / z, by the integral of cos(z cos t) sin²t, on which equal steps converge very fast.
            distances, places = _distances(len(y))
            turns = (np.arange(steps := 8 + 3 * len(y) // 2) + 0.5) * math.pi / (2 * steps)
            weights = (np.cos(np.outer(distances * drawn["cutoff"][number], np.cos(turns))) @ np.sin(turns) ** 2)[
                places
            ]
        else:
            (first, second), angle = np.maximum(drawn["sigmas"][number], 1e-3).tolist(), float(drawn["angle"][number])
            cosine, sine = math.cos(angle), math.sin(angle)
            squared = ((x * cosine + y * sine) / first) ** 2 + ((y * cosine - x * sine) / second) ** 2
            raised = squared if self.kind == "gaussian" else squared ** float(drawn["beta"][number])
            weights = 1 / (1 + raised) if self.kind == "plateau" else np.exp(-raised / 2)
        weights /= weights.sum()
        # Weights that float32 could not add to a sum only take time.
        return np.where(np.abs(weights) < 1e-8, 0, weights).astype(np.float32)


@cache
def _grid(radius: int) -> tuple[np.ndarray, np.ndarray]:
    steps = np.arange(-radius, radius + 1.0)
    return steps[:, None], steps


@cache
def _distances(side: int) -> tuple[np.ndarray, np.ndarray]:
    return np.unique(np.hypot(*_grid(side // 2)), return_inverse=True)


def _own_kernel(given: Any) -> np.ndarray:
    kernel = np.asarray(given)
    is_shaped = kernel.ndim == 2 and all(side % 2 and side <= _LARGEST_SIZE for side in kernel.shape)
    if not (is_shaped and kernel.dtype.kind in "biuf" and 0 < kernel.sum() < math.inf):
        raise Error(
            f"Blur: kernel cannot be an array of shape {kernel.shape}. Give a matrix with a positive sum, "
            f"and odd sides up to {_LARGEST_SIZE}; an even one would shift the image."
        )
    return padded_to(kernel[None] / kernel.sum(), max(kernel.shape))[0].astype(np.float32)


def padded_to(kernels: np.ndarray, side: int) -> np.ndarray:
    return np.pad(kernels, [(0, 0), *(((side - size) // 2,) * 2 for size in kernels.shape[1:])])
