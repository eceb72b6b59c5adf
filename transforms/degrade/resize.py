"""The steps that change an image's size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from cropfeed import checks
from cropfeed.errors import Error
from cropfeed.transforms.compiling import kernel
from cropfeed.transforms.degrade.base import CompiledStep, DriftingStep, Parameter, Parameters, ends_of
from cropfeed.transforms.degrade.filtering import MIRROR, REPEAT, call_filter, filter_address
from cropfeed.transforms.degrade.program import IS_TRANSPOSED, ITEMSIZE

ResizeMethod = Literal["area", "bilinear", "bicubic", "matlab", "adaptive"]
_METHODS = get_args(ResizeMethod)
_AREA, _BILINEAR, _BICUBIC, _MATLAB, _ADAPTIVE, _AREA_ENLARGING = range(6)
_RADII = np.array([1, 1, 2, 2, 1])  # of each method's filter, in pixels
_WIDEN_WHEN_SHRINKING = ("area", "matlab", "adaptive")
_FACTORS = (1 / 64, 8)


@dataclass(frozen=True, repr=False)
class Resize(DriftingStep):
    """Resizes with pixel centres aligned: by `factor` or, without one, to the input's size (crop / scale).

    `method` is "matlab" (antialiased bicubic), "bilinear" or "bicubic" (as in OpenCV and PyTorch, without
    antialiasing), "area" (OpenCV's), "adaptive" (what PyTorch calls area), or a tuple to draw from. With `of="input"`
    the factor counts from the input's size, and not from the size that the image has. With `rounds`, "matlab" works on
    the stored integers, as a build does. `drift` may name "factor".

    Two arguments speak for the whole chain. `usual_scale` is its scale where neither the dataset nor the loader sets
    one. With `widest_margin`, it sees only about that many pixels beyond the crop, and mirrored ones after that.
    """

    factor: Parameter | None = None
    method: ResizeMethod | tuple[ResizeMethod, ...] = "matlab"
    of: Literal["image", "input"] = field(default="image", kw_only=True)
    rounds: bool = field(default=False, kw_only=True)
    usual_scale: int = field(default=1, kw_only=True)
    widest_margin: int | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.one_of("Resize: of", self.of, ("image", "input"))
        if self.factor is not None:
            self.check_number("factor", *_FACTORS)
        for method in self._methods:
            checks.one_of("Resize: method", method, _METHODS)
        if self.rounds and self._methods != ("matlab",):
            raise Error(f'Resize: rounds is for method="matlab", not {self.method!r}. Add Clip(rounds=True) instead.')
        checks.whole_number("Resize: usual_scale", self.usual_scale, 1, 64)
        if self.widest_margin is not None:
            checks.whole_number("Resize: widest_margin", self.widest_margin, 0)
        self.check_drift(factor=_FACTORS)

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

    def drift_bounds(self) -> dict[str, tuple[float, float]]:
        return {"factor": ends_of(self.factor)} if self.factor else {}

    def compiled(self) -> Any:
        return _resize_integers if self.rounds else _resize

    def arguments(self, parameters: Parameters) -> Sequence[ArrayLike]:
        return () if self.rounds else (filter_address(), parameters["method"])


@dataclass(frozen=True, repr=False)
class Subsample(CompiledStep):
    """Keeps every `scale`-th pixel from the top left, as TensorFlow 1's resize did: no antialiasing, and off centre."""

    probability: float = field(default=1.0, init=False, repr=False)

    def size_after(self, parameters: Parameters, before: np.ndarray, scale: int) -> np.ndarray:
        return before / scale

    def compiled(self) -> Any:
        return _subsample

    def arguments(self, parameters: Parameters) -> Sequence[ArrayLike]:
        return ()


@kernel(error_model="numpy")
def _subsample(image: Any, result: Any, _scratch: Any, _arguments: Any, _seed: int, trim: int, _state: Any) -> bool:
    height, width, channels = image.shape
    step = round(height / (len(result) + 2 * trim))
    for y in range(len(result)):
        for x in range(result.shape[1]):
            for channel in range(channels):
                row, column = min((y + trim) * step, height - 1), min((x + trim) * step, width - 1)
                result[y, x, channel] = image[row, column, channel]
    return True


@kernel(error_model="numpy")
def _cubic(distance: float, a: float) -> float:
    x = abs(distance)
    return ((a + 2) * x - (a + 3)) * x * x + 1 if x <= 1 else a * (((x - 5) * x + 8) * x - 4) if x < 2 else 0.0


@kernel(error_model="numpy")
def _taps(method: int, size: int, count: int, trim: int) -> tuple[Any, Any]:
    """Returns the first old pixel and the weights for `count` new pixels. `trim` more lie on each side of those."""
    new_size = count + 2 * trim
    step = size / new_size
    spread = max(step, 1.0) if method == _MATLAB else 1.0
    taps = math.ceil(4 * spread) if method in (_MATLAB, _BICUBIC) else 2
    taps = math.ceil(step) + (size % new_size > 0) if method in (_AREA, _ADAPTIVE) else taps
    starts, weights, row = np.empty(count, np.int64), np.empty((1, count, taps)), np.empty(taps)
    for number in range(count):
        new = number + trim
        centre, start, total = (new + 0.5) * step - 0.5, new * size // new_size, 0.0
        if method in (_BILINEAR, _BICUBIC, _MATLAB):
            start = math.floor(centre - (1 if method == _BILINEAR else 2 * spread)) + 1
        elif method == _AREA_ENLARGING:
            # The rounding is OpenCV's, which decides between two pixels where their edge meets a new one's.
            start = math.floor(new * (1 / (new_size / size)))
            centre = start + max(np.float64(np.float32(new + 1 - (start + 1) * (new_size / size))), 0.0) % 1
        for tap in range(taps):
            old = start + tap
            if method == _AREA:
                row[tap] = max(min(old + 1, (new + 1) * step) - max(old, new * step), 0)
            elif method == _ADAPTIVE:
                row[tap] = old * new_size < (new + 1) * size
            elif method in (_BICUBIC, _MATLAB):
                row[tap] = _cubic((centre - old) / spread, -0.5 if method == _MATLAB else -0.75)
            else:
                row[tap] = 1 - abs(centre - old)
            total += row[tap]
        starts[number] = start
        for tap in range(taps):
            weights[0, number, tap] = row[tap] / total
    return starts, weights


@kernel()
def _resize(image: Any, result: Any, _scratch: Any, arguments: Any, _seed: int, trim: int, _state: Any) -> bool:
    (height, width, _), (rows, columns, _), method = image.shape, result.shape, int(arguments[1])
    if (height, width) == (rows + 2 * trim, columns + 2 * trim):
        return False
    if method == _AREA and (height < rows + 2 * trim or width < columns + 2 * trim):
        method = _AREA_ENLARGING
    tops, down = _taps(method, height, rows, trim)
    lefts, across = _taps(method, width, columns, trim)
    edge = MIRROR if method == _MATLAB else REPEAT
    call_filter(
        np.int64(arguments[0]), (image, result, tops, down.astype(np.float32), lefts, across.astype(np.float32), edge)
    )
    return True


@kernel(error_model="numpy")
def _resize_integers(image: Any, result: Any, scratch: Any, _arguments: Any, _seed: int, trim: int, state: Any) -> bool:
    """The passes are rounded, so their order matters: the side that shrinks most is first, or the stored height."""
    (height, width, channels), (rows, columns, _) = image.shape, result.shape
    unit = 257 if state[ITEMSIZE] == 2 else 1
    lead = (rows + 2 * trim) * width - (columns + 2 * trim) * height
    if lead < 0 or (lead == 0 and not state[IS_TRANSPOSED]):
        between = scratch[0, : rows * width * channels]
        _resize_axis(image.reshape((1, height, -1)), between.reshape((1, rows, -1)), trim, unit)
        _resize_axis(between.reshape((rows, width, channels)), result, trim, unit)
    else:
        between = scratch[0, : height * columns * channels]
        _resize_axis(image, between.reshape((height, columns, channels)), trim, unit)
        _resize_axis(between.reshape((1, height, -1)), result.reshape((1, rows, -1)), trim, unit)
    return True


@kernel(error_model="numpy")
def _resize_axis(image: Any, result: Any, trim: int, unit: int) -> None:
    """Resizes the middle axis, from and to multiples of 1 / `unit`."""
    _, size, run = image.shape
    starts, weights = _taps(np.int64(_MATLAB), size, result.shape[1], trim)
    sums = np.zeros(run)
    for outer in range(len(image)):
        for new in range(len(starts)):
            for tap in range(weights.shape[2]):
                old, weight = starts[new] + tap, weights[0, new, tap]
                if not 0 <= old < size:
                    old = min(old % (2 * size), 2 * size - 1 - old % (2 * size))
                for i in range(np.uint64(run)):
                    sums[i] += weight * np.rint(image[outer, old, i] * np.float32(unit))
            for i in range(np.uint64(run)):
                # The small extra lifts a tie that came out too low, and is less than any true distance from a tie.
                result[outer, new, i] = min(max(np.floor(sums[i] + (0.5 + 1e-9)), 0), 255 * unit) / unit
                sums[i] = 0
