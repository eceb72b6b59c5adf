"""The steps that change an image's size."""

from dataclasses import dataclass, field

import numpy as np

from cropfeed import checks
from cropfeed.transforms.degrade.base import Degradation, Drawn, Parameter, Stage, draw_from, draw_whole

_REACHES = {"area": 1, "bilinear": 1, "bicubic": 2, "matlab": 2}
"""In pixels."""
_WIDEN_WHEN_SHRINKING = ("area", "matlab")


@dataclass(frozen=True)
class Resize(Degradation):
    """Resizes with pixel centres aligned: by `factor`, or without one to the input's size, the crop over the scale.

    `method` is "matlab" (antialiased bicubic), "area", "bilinear" or "bicubic" (as in OpenCV and PyTorch, without
    antialiasing), or a tuple to draw from. With `of="input"` the factor counts from the input's size, and not from the
    size that the image has.
    """

    factor: Parameter | None = None
    method: str | tuple[str, ...] = "matlab"
    of: str = field(default="image", kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_choice("of", ("image", "input"))
        if self.factor is not None:
            self._check("factor", 1 / 64, 8)
        for method in self._methods:
            checks.one_of("Resize: method", method, _REACHES)

    @property
    def _methods(self) -> tuple[str, ...]:
        return tuple(self.method) if isinstance(self.method, tuple | list) and self.method else (self.method,)  # type: ignore[return-value]

    def draw(self, keys: np.ndarray) -> Drawn:
        numbers = np.array([list(_REACHES).index(method) for method in self._methods], np.int32)
        return {
            "factor": draw_from(self.factor or 1, keys, 0),
            "method": numbers[draw_whole((0, len(numbers) - 1), keys, 1)],
        }

    def zooms(self, drawn: Drawn, zooms: np.ndarray, scale: int) -> np.ndarray:
        factors = drawn["factor"].astype(float)
        return factors * zooms if self.factor and self.of == "image" else factors / scale

    def reach(self, drawn: Drawn, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        widens = np.array([method in _WIDEN_WHEN_SHRINKING for method in _REACHES])[drawn["method"]]
        return np.array([*_REACHES.values()])[drawn["method"]] / np.where(widens, np.minimum(before, after), before)

    def report(self, drawn: Drawn, happens: np.ndarray) -> Drawn:
        factor = {"factor": np.where(happens, drawn["factor"], np.float32(1))} if self.factor else {}
        return factor | {"method": np.where(happens, drawn["method"], np.int32(-1))}

    def apply(self, images: np.ndarray, drawn: Drawn, stage: Stage) -> np.ndarray:
        method = list(_REACHES)[drawn["method"][0]]
        if images.shape[1:3] == stage.size:
            return images
        if method == "matlab":
            from cropfeed.transforms.bicubic import resize

            return resize(images[0], *stage.size)[None]
        import cv2

        flag = {"area": cv2.INTER_AREA, "bilinear": cv2.INTER_LINEAR, "bicubic": cv2.INTER_CUBIC}[method]
        return cv2.resize(images[0], stage.size[::-1], interpolation=flag).reshape(1, *stage.size, -1)


@dataclass(frozen=True)
class Subsample(Degradation):
    """Keeps every `scale`-th pixel from the top left, as TensorFlow 1's resize did: no antialiasing, and off centre."""

    probability: float = field(default=1.0, init=False, repr=False)

    def zooms(self, drawn: Drawn, zooms: np.ndarray, scale: int) -> np.ndarray:
        return zooms / scale

    def apply(self, images: np.ndarray, drawn: Drawn, stage: Stage) -> np.ndarray:
        step = round(images.shape[1] / stage.size[0])
        return images[:, ::step, ::step]
