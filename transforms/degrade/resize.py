"""The steps that change an image's size."""

from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np

from cropfeed import checks
from cropfeed.transforms.degrade.base import Degradation, Parameter, Parameters, StepContext

ResizeMethod = Literal["area", "bilinear", "bicubic", "matlab"]
_METHODS = get_args(ResizeMethod)
_RADII = np.array([1, 1, 2, 2])  # of each method's filter, in pixels
_WIDEN_WHEN_SHRINKING = ("area", "matlab")


@dataclass(frozen=True, repr=False)
class Resize(Degradation):
    """Resizes with pixel centres aligned: by `factor` or, without one, to the input's size (crop / scale).

    `method` is "matlab" (antialiased bicubic), "area", "bilinear" or "bicubic" (as in OpenCV and PyTorch, without
    antialiasing), or a tuple to draw from. With `of="input"` the factor counts from the input's size, and not from the
    size that the image has.
    """

    factor: Parameter | None = None
    method: ResizeMethod | tuple[ResizeMethod, ...] = "matlab"
    of: Literal["image", "input"] = field(default="image", kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.one_of("Resize: of", self.of, ("image", "input"))
        if self.factor is not None:
            self.check_number("factor", 1 / 64, 8)
        for method in self._methods:
            checks.one_of("Resize: method", method, _METHODS)

    @property
    def _methods(self) -> tuple[str, ...]:
        return tuple(self.method) if isinstance(self.method, tuple | list) and self.method else (self.method,)  # type: ignore[return-value]

    def draw(self, keys: np.ndarray) -> Parameters:
        numbers = np.array([_METHODS.index(method) for method in self._methods], np.int32)
        return {
            "factor": self.uniform(self.factor or 1, keys, 0),
            "method": numbers[self.integers((0, len(numbers) - 1), keys, 1)],
        }

    def size_after(self, parameters: Parameters, before: np.ndarray, scale: int) -> np.ndarray:
        factors = parameters["factor"].astype(float)
        return factors * before if self.factor and self.of == "image" else factors / scale

    def margin(self, parameters: Parameters, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        widens = np.array([method in _WIDEN_WHEN_SHRINKING for method in _METHODS])[parameters["method"]]
        return _RADII[parameters["method"]] / np.where(widens, np.minimum(before, after), before)

    def report(self, parameters: Parameters, applied: np.ndarray) -> Parameters:
        factor = {"factor": np.where(applied, parameters["factor"], np.float32(1))} if self.factor else {}
        return factor | {"method": np.where(applied, parameters["method"], np.int32(-1))}

    def apply(self, images: np.ndarray, parameters: Parameters, context: StepContext) -> np.ndarray:
        method = _METHODS[parameters["method"][0]]
        if images.shape[1:3] == context.size:
            return images
        if method == "matlab":
            from cropfeed.transforms.bicubic import resize

            return resize(images[0], *context.size)[None]
        import cv2

        flag = {"area": cv2.INTER_AREA, "bilinear": cv2.INTER_LINEAR, "bicubic": cv2.INTER_CUBIC}[method]
        return cv2.resize(images[0], context.size[::-1], interpolation=flag).reshape(1, *context.size, -1)


@dataclass(frozen=True, repr=False)
class Subsample(Degradation):
    """Keeps every `scale`-th pixel from the top left, as TensorFlow 1's resize did: no antialiasing, and off centre."""

    probability: float = field(default=1.0, init=False, repr=False)

    def size_after(self, parameters: Parameters, before: np.ndarray, scale: int) -> np.ndarray:
        return before / scale

    def apply(self, images: np.ndarray, parameters: Parameters, context: StepContext) -> np.ndarray:
        step = round(images.shape[1] / context.size[0])
        return images[:, ::step, ::step]
