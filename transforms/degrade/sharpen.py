"""The unsharp mask with which Real-ESRGAN and RealBasicVSR sharpen their targets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cropfeed.errors import Error
from cropfeed.transforms.compiling import kernel
from cropfeed.transforms.degrade.base import CompiledStep, Parameter, Parameters
from cropfeed.transforms.degrade.filtering import MIRROR_INSIDE, call_filter, filter_address

_F, _index = np.float32, np.uint64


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
        return filter_address(), parameters["amount"], self.size, self.threshold


@kernel(error_model="numpy")
def _sharpen(image: Any, result: Any, scratch: Any, arguments: Any, _seed: int, trim: int, _state: Any) -> bool:
    address, amount, size, threshold = np.int64(arguments[0]), _F(arguments[1]), int(arguments[2]), _F(arguments[3])
    weights, total = np.empty((1, 1, size), _F), 0.0
    for tap in range(size):
        weights[0, 0, tap] = math.exp(-(((tap - size // 2) / (0.15 * size + 0.35)) ** 2) / 2)
        total += weights[0, 0, tap]
    for tap in range(size):
        weights[0, 0, tap] /= total
    # The mask is needed up to a radius beyond the result.
    outer = max(trim - size // 2, 0)
    inner, channels = trim - outer, image.shape[2]
    height, width = len(image) - 2 * outer, image.shape[1] - 2 * outer
    values, sharpened, blurred, mask = image.reshape(-1), result.reshape(-1), scratch[0], scratch[1]
    shape, count = (height, width, channels), height * width * channels
    _blur(address, image, blurred[:count].reshape(shape), weights, outer)
    for y in range(height):
        source, at = _index(((y + outer) * image.shape[1] + outer) * channels), _index(y * width * channels)
        for i in range(_index(width * channels)):
            mask[at + i] = _F(1) if abs(values[source + i] - blurred[at + i]) > threshold else _F(0)
    _blur(address, mask[:count].reshape(shape), result, weights, inner)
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


@kernel()
def _blur(address: int, image: Any, result: Any, weights: Any, trim: int) -> None:
    first = trim - weights.shape[2] // 2
    tops, lefts = np.arange(first, first + len(result)), np.arange(first, first + result.shape[1])
    call_filter(address, (image, result, tops, weights, lefts, weights, MIRROR_INSIDE))
