"""The blur step, its families of kernels, and a convolution that runs without the GIL."""

import math
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, Literal, get_args

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import ArrayLike

from cropfeed import checks
from cropfeed.errors import Error
from cropfeed.transforms.compiling import kernel as compiled
from cropfeed.transforms.degrade.base import Degradation, Parameter, Parameters, StepContext, ends_of, pad_kernels
from cropfeed.transforms.random import uniform

BlurKind = Literal["gaussian", "generalised", "plateau", "sinc"]
_USUAL_SIZE = 21
_LARGEST_SIZE = 255
_DEVIATIONS = 4  # a Gaussian is cut off this far from its centre

_ROWS, _VECTORS, _LANES = 4, 3, 16
"""A block of sums this large stays in registers, and each value that is loaded serves all its rows."""
_BLOCK = _VECTORS * _LANES
_I32, _I64, _FLOAT = ir.IntType(32), ir.IntType(64), ir.FloatType()
_FLOATS = ir.VectorType(_FLOAT, _LANES)


@dataclass(frozen=True, repr=False)
class Blur(Degradation):
    """Convolves with a kernel that sums to 1. With r the distance in units of `sigma`, the kinds are:

    gaussian: exp(-r² / 2); generalised: exp(-r^(2 beta) / 2); plateau: 1 / (1 + r^(2 beta));
    sinc: the circular low-pass filter with `cutoff` in radians per pixel.

    If `anisotropic`, two sigmas and an angle are drawn. `size` is the kernel's odd side, or a range of them: 21 by
    default, and for a Gaussian enough for four sigmas. `kernel` is a matrix with odd sides that replaces all this.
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
        self.check_number("beta", 0.05, 10)
        self.check_number("cutoff", 0.01, math.pi)
        if self.kernel is not None:
            # Tuples can be compared and hashed, which an array cannot.
            object.__setattr__(self, "kernel", tuple(map(tuple, _normalised(self.kernel).tolist())))
        elif self.kind != "sinc":
            self.check_number("sigma", 0, _LARGEST_SIZE // (2 * _DEVIATIONS))
        if self.size is not None:
            self.check_number("size", 1, _LARGEST_SIZE)
            if any(end % 2 != 1 for end in ends_of(self.size)):
                raise Error(f"Blur: size cannot be {self.size!r}. Give odd numbers; an even one would shift the image.")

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
        sigmas = np.column_stack([self.uniform(self.sigma or 0, keys, stream) for stream in (1, 1 + self.anisotropic)])
        if self.kind == "gaussian":
            radii = np.minimum(radii, np.ceil(_DEVIATIONS * sigmas.max(axis=1)).astype(np.int32))
        angles = (uniform(keys, 3) * math.pi * self.anisotropic).astype(np.float32)
        return {"radius": radii, "sigmas": sigmas, "angle": angles, "beta": self.uniform(self.beta, keys, 4)}

    def margin(self, parameters: Parameters, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        return parameters["radius"] / before

    def report(self, parameters: Parameters, applied: np.ndarray) -> Parameters:
        largest = self._radii[1]
        kernels = np.zeros((len(applied), 2 * largest + 1, 2 * largest + 1), np.float32)
        kernels[:, largest, largest] = 1
        for number in np.flatnonzero(applied).tolist():
            radius = parameters["radius"][number]
            own = slice(largest - radius, largest + radius + 1)
            kernels[number, own, own] = self._kernel(parameters, number)
        sigmas = {"blur_sigmas": parameters["sigmas"] * applied[:, None]} if "sigmas" in parameters else {}
        return {"kernel": kernels} | sigmas

    def apply(self, images: np.ndarray, parameters: Parameters, context: StepContext) -> np.ndarray:
        return _convolve(images[0], self._kernel(parameters, 0))[None]

    def _kernel(self, parameters: Parameters, number: int) -> np.ndarray:
        if self.kernel is not None:
            return self._own_kernel
        y, x = _grid(int(parameters["radius"][number]))
        if self.kind == "sinc":
            # This is 2 J1(z) / z, as the integral of cos(z cos t) sin²t, for which the midpoint rule converges fast.
            distances, places = _distances(len(y))
            turns = (np.arange(steps := 8 + 3 * len(y) // 2) + 0.5) * math.pi / (2 * steps)
            phases = np.outer(distances * parameters["cutoff"][number], np.cos(turns))
            weights = (np.cos(phases) @ np.sin(turns) ** 2)[places]
        else:
            first, second = np.maximum(parameters["sigmas"][number], 1e-3).tolist()
            angle = float(parameters["angle"][number])
            cosine, sine = math.cos(angle), math.sin(angle)
            squared = ((x * cosine + y * sine) / first) ** 2 + ((y * cosine - x * sine) / second) ** 2
            raised = squared if self.kind == "gaussian" else squared ** float(parameters["beta"][number])
            weights = 1 / (1 + raised) if self.kind == "plateau" else np.exp(-raised / 2)
        weights /= weights.sum()
        # Weights that are too small to change a float32 sum are dropped, to save time.
        return np.where(np.abs(weights) < 1e-8, 0, weights).astype(np.float32)


@cache
def _grid(radius: int) -> tuple[np.ndarray, np.ndarray]:
    steps = np.arange(-radius, radius + 1.0)
    return steps[:, None], steps


@cache
def _distances(side: int) -> tuple[np.ndarray, np.ndarray]:
    return np.unique(np.hypot(*_grid(side // 2)), return_inverse=True)


def _normalised(given: ArrayLike) -> np.ndarray:
    kernel = np.asarray(given)
    is_shaped = kernel.ndim == 2 and all(side % 2 and side <= _LARGEST_SIZE for side in kernel.shape)
    if not (is_shaped and kernel.dtype.kind in "biuf" and 0 < kernel.sum() < math.inf):
        raise Error(
            f"Blur: kernel cannot be an array of shape {kernel.shape}. Give a matrix with a positive sum, "
            f"and odd sides up to {_LARGEST_SIZE}; an even one would shift the image."
        )
    return pad_kernels(kernel[None] / kernel.sum(), max(kernel.shape))[0].astype(np.float32)


def _convolve(image: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """Convolves float32 HWC with a square kernel of odd side. The result is not valid within a radius of the edge."""
    import cv2

    radius = len(kernel) // 2
    empty = radius - int(np.abs(np.argwhere(kernel) - radius).max())
    flipped = kernel[empty : len(kernel) - empty, empty : len(kernel) - empty][::-1, ::-1]
    side, (height, width, channels) = len(flipped), image.shape
    down, across = flipped.sum(axis=1), flipped.sum(axis=0)
    if np.abs(np.outer(down, across) - flipped).sum() < 1e-6:
        return cv2.sepFilter2D(image, -1, across, down).reshape(image.shape)
    if height - side + 1 < _ROWS or (width - side + 1) * channels < _BLOCK:
        return cv2.filter2D(image, -1, flipped).reshape(image.shape)
    # OpenCV turns to Fourier transforms from 11 taps on, which is several times slower at the size of a crop.
    symmetric = np.array_equal(flipped, flipped[:, ::-1])
    weights = np.zeros((side + 2 * (_ROWS - 1), side // 2 + 1 if symmetric else side), np.float32)
    weights[_ROWS - 1 : _ROWS - 1 + side] = flipped[:, : weights.shape[1]]
    weights[:, -1] /= 1 + symmetric
    result = image.copy()
    _correlate(image.reshape(height, -1), weights, side, channels, result.reshape(height, -1))
    return result


@intrinsic(prefer_literal=True)
def _sum_block(_context: Any, symmetric: Any, _numbers: Any) -> Any:
    """Writes one block. A `symmetric` kernel is its own mirror image, so each weight serves two values."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        to, source, weights, side, taps, row_step, pixel_step = cgutils.unpack_tuple(builder, arguments[1])

        def at(kind: Any, address: Any, *terms: tuple[Any, Any]) -> Any:
            for count, step in terms:
                address = builder.add(address, builder.mul(count, step))
            return builder.inttoptr(address, kind.as_pointer())

        sums = [[cgutils.alloca_once_value(builder, _FLOATS(None)) for _ in range(_VECTORS)] for _ in range(_ROWS)]
        vectors = [(_I64(number), _I64(4 * _LANES)) for number in range(_VECTORS)]
        with (
            cgutils.for_range(builder, builder.add(side, _I64(_ROWS - 1))) as row,
            cgutils.for_range(builder, taps) as tap,
        ):

            def load(column: Any, vector: tuple[Any, Any]) -> Any:
                return builder.load(at(_FLOATS, source, (row.index, row_step), (column, pixel_step), vector), align=4)

            values = [load(tap.index, vector) for vector in vectors]
            if symmetric.literal_value:
                mirrored = builder.sub(builder.sub(side, _I64(1)), tap.index)
                values = [
                    builder.fadd(one, load(mirrored, vector)) for one, vector in zip(values, vectors, strict=True)
                ]
            for number, own in enumerate(sums):
                line = builder.mul(builder.add(row.index, _I64(_ROWS - 1 - number)), taps)
                weight = builder.load(at(_FLOAT, weights, (builder.add(line, tap.index), _I64(4))))
                first = builder.insert_element(_FLOATS(None), weight, _I32(0))
                spread = builder.shuffle_vector(first, first, ir.VectorType(_I32, _LANES)(None))
                for total, value in zip(own, values, strict=True):
                    product = builder.fmul(spread, value, flags=["contract"])
                    builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        for number, own in enumerate(sums):
            for total, vector in zip(own, vectors, strict=True):
                builder.store(builder.load(total), at(_FLOATS, to, (_I64(number), row_step), vector), align=4)

    return types.void(symmetric, types.UniTuple(types.int64, 7)), generate


@compiled("(float32[:, ::1], float32[:, ::1], int64, int64, float32[:, ::1])")
def _correlate(image: Any, weights: Any, side: int, channels: int, result: Any) -> None:
    """`weights` has _ROWS - 1 rows of zeros above and below the kernel, or only its left half if it is symmetric."""
    rows, values = len(image) - side + 1, image.shape[1] - (side - 1) * channels
    row_step, pixel_step, taps = 4 * image.shape[1], 4 * channels, weights.shape[1]
    first = np.int64(result.ctypes.data) + side // 2 * (row_step + pixel_step)
    for top in range(0, rows, _ROWS):
        for left in range(0, values, _BLOCK):
            # The last blocks overlap those before them.
            offset = min(top, rows - _ROWS) * row_step + min(left, values - _BLOCK) * 4
            source, factors = np.int64(image.ctypes.data) + offset, np.int64(weights.ctypes.data)
            if taps < side:
                _sum_block(True, (first + offset, source, factors, side, taps, row_step, pixel_step))
            else:
                _sum_block(False, (first + offset, source, factors, side, taps, row_step, pixel_step))
