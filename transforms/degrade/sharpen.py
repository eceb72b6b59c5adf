"""The unsharp mask with which Real-ESRGAN and RealBasicVSR sharpen their targets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from numba import carray
from numpy.typing import ArrayLike

from cropfeed.errors import Error
from cropfeed.transforms.compiling import kernel
from cropfeed.transforms.degrade.base import CompiledStep, Parameter, Parameters
from cropfeed.transforms.degrade.filtering import MIRROR_INSIDE, call_filter, filter_address
from cropfeed.transforms.degrade.native import pointer_to

_F, _index = np.float32, np.uint64
_SHRINKING_STEPS = 5


@dataclass(frozen=True, repr=False)
class Sharpen(CompiledStep):
    """Adds `amount` times the difference from a blurred copy, around the places where that is over `threshold`.

    The blur is a Gaussian with the odd side `size`, and OpenCV's sigma for it, 0.15 * size + 0.35. The same blur
    softens the mask of those places. With `target`, the output "target" is sharpened too.
    """

    amount: Parameter = 0.5
    size: int = field(default=51, kw_only=True)
    threshold: float = field(default=10, kw_only=True)
    target: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_number("amount", 0)
        self.check_number("size", 1, 255, ranges=False)
        self.check_number("threshold", 0, 255, ranges=False)
        if self.size % 2 != 1:
            raise Error(f"Sharpen: size cannot be {self.size!r}. Give an odd number; an even one would shift the blur.")

    def draw(self, keys: np.ndarray) -> Parameters:
        return {"amount": self.uniform(self.amount, keys)}

    def margin(self, parameters: Parameters, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        return (self.size - 1) / (np.minimum(before, 1) if self.target else before)

    def compiled(self) -> Any:
        return _sharpen

    def arguments(self, parameters: Parameters) -> Sequence[ArrayLike]:
        weights, step, taps = _filters(int(self.size))
        return filter_address(), parameters["amount"], self.threshold, weights.ctypes.data, self.size, step, taps


@cache
def _filters(size: int) -> tuple[np.ndarray, int, int]:
    """Returns the weights of three filters end to end, the `step` between coarse pixels, and the last one's taps.

    The first is the Gaussian. The mask takes a third of the work through the other two: one makes a coarse image,
    and the next, with a row for each place between two coarse pixels, is fitted to give the Gaussian's result from
    that. The mask is then off by about 0.001 at most.
    """
    gaussian = _gaussian(size, sigma := 0.15 * size + 0.35)
    step = max(int(sigma / 2), 1)
    shrinking = _gaussian(_SHRINKING_STEPS * step, _SHRINKING_STEPS * step / 6) if step > 1 else np.eye(5)[2]
    taps = math.ceil(size / step) // 2 * 2 - (1 if step > 1 else -1)
    reach = len(shrinking) + step * (taps - 1)
    coarse = np.stack([np.pad(shrinking, (step * tap, step * (taps - 1 - tap))) for tap in range(taps)], axis=1)
    first = (reach - step) // 2 - size // 2
    wanted = np.stack(
        [np.pad(gaussian, (first + place, reach - size - first - place)) for place in range(step)], axis=1
    )
    enlarging = np.linalg.lstsq(coarse, wanted, rcond=None)[0]
    return np.concatenate([gaussian, shrinking, (enlarging / enlarging.sum(axis=0)).T.ravel()], dtype=_F), step, taps


def _gaussian(size: int, sigma: float) -> np.ndarray:
    weights = np.exp(-(((np.arange(size) - (size - 1) / 2) / sigma) ** 2) / 2)
    return weights / weights.sum()


@kernel(error_model="numpy")
def _sharpen(image: Any, result: Any, scratch: Any, arguments: Any, _seed: int, trim: int, _state: Any) -> bool:
    address, amount, threshold = np.int64(arguments[0]), _F(arguments[1]), _F(arguments[2])
    size, step, taps = int(arguments[4]), int(arguments[5]), int(arguments[6])
    weights = carray(pointer_to(np.int64(arguments[3])), size + step * (_SHRINKING_STEPS + taps), _F)
    # The mask is needed up to a radius beyond the result.
    outer = max(trim - size // 2, 0)
    inner, channels = trim - outer, image.shape[2]
    height, width = len(image) - 2 * outer, image.shape[1] - 2 * outer
    values, sharpened, blurred, mask = image.reshape(-1), result.reshape(-1), scratch[0], scratch[1]
    shape, count = (height, width, channels), height * width * channels
    gaussian, first = weights[:size].reshape((1, 1, size)), outer - size // 2
    tops, lefts = np.arange(first, first + height), np.arange(first, first + width)
    call_filter(address, (image, blurred[:count].reshape(shape), tops, gaussian, lefts, gaussian, MIRROR_INSIDE))
    for y in range(height):
        source, at = _index(((y + outer) * image.shape[1] + outer) * channels), _index(y * width * channels)
        for i in range(_index(width * channels)):
            mask[at + i] = _F(1) if abs(values[source + i] - blurred[at + i]) > threshold else _F(0)
    _soften(address, mask[:count].reshape(shape), result, weights[size:], step, taps, inner)
    for y in range(len(result)):
        source = _index(((y + trim) * image.shape[1] + trim) * channels)
        at, to = _index(((y + inner) * width + inner) * channels), _index(y * result.shape[1] * channels)
        for i in range(_index(result.shape[1] * channels)):
            value = values[source + i]
            sharp = value + amount * (value - blurred[at + i])
            sharp = _F(0) if sharp < 0 else sharp
            sharp = _F(255) if sharp > 255 else sharp
            sharpened[to + i] = value + sharpened[to + i] * (sharp - value)
    return True


@kernel(error_model="numpy")
def _soften(address: int, mask: Any, result: Any, weights: Any, step: int, taps: int, trim: int) -> None:
    (height, width, channels), first = result.shape, trim - step * (taps + _SHRINKING_STEPS - 2) // 2
    coarse_tops, shrinking_down, tops, down = _axis(height, weights, step, taps, first)
    coarse_lefts, shrinking_across, lefts, across = _axis(width, weights, step, taps, first)
    # The filter runs over by up to 16 rows, and reads up to 48 values too far.
    room = np.empty((len(coarse_tops) + 16) * len(coarse_lefts) * channels + 48, _F)
    shape = (len(coarse_tops), len(coarse_lefts), channels)
    coarse = room[: shape[0] * shape[1] * channels].reshape(shape)
    call_filter(address, (mask, coarse, coarse_tops, shrinking_down, coarse_lefts, shrinking_across, MIRROR_INSIDE))
    call_filter(address, (coarse, result, tops, down, lefts, across, MIRROR_INSIDE))


@kernel(error_model="numpy")
def _axis(side: int, weights: Any, step: int, taps: int, first: int) -> tuple[Any, Any, Any, Any]:
    """Returns the starts and the weights with which one axis shrinks, and those with which it grows again."""
    coarse_starts, starts = np.arange(first, first + side + step * (taps - 1), step), np.empty(side, np.int64)
    shrinking = np.empty((1, len(coarse_starts), _SHRINKING_STEPS * step), _F)
    enlarging = np.empty((1, side, taps), _F)
    for pixel in range(len(coarse_starts)):
        for tap in range(shrinking.shape[2]):
            shrinking[0, pixel, tap] = weights[tap]
    for pixel in range(side):
        starts[pixel] = pixel // step
        for tap in range(taps):
            enlarging[0, pixel, tap] = weights[shrinking.shape[2] + pixel % step * taps + tap]
    return coarse_starts, shrinking, starts, enlarging
