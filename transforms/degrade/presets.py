"""Published degradation models, as lists of steps. Their arguments have the names of Real-ESRGAN's configuration."""

import math
from typing import Any, Literal, TypedDict, Unpack

from cropfeed import checks
from cropfeed.errors import Error
from cropfeed.transforms.degrade.base import Clip, Parameter
from cropfeed.transforms.degrade.blur import Blur
from cropfeed.transforms.degrade.chain import Degrade, OneOf
from cropfeed.transforms.degrade.jpeg import Jpeg
from cropfeed.transforms.degrade.noise import GaussianNoise, PoissonNoise
from cropfeed.transforms.degrade.resize import Resize, ResizeMethod
from cropfeed.transforms.degrade.sharpen import Sharpen
from cropfeed.transforms.degrade.video_codec import VideoCodec

_Span = tuple[float, float]


class PresetRanges(TypedDict, total=False):
    """A name that ends in 2 is for the second round of steps."""

    blur_kernel_size: int
    kernel_prob: tuple[float, float, float, float, float, float]
    sinc_prob: float
    blur_sigma: Parameter
    betag_range: _Span
    betap_range: _Span
    resize_prob: tuple[float, float, float]
    resize_range: _Span
    gaussian_noise_prob: float
    noise_range: Parameter
    poisson_scale_range: Parameter
    gray_noise_prob: float
    jpeg_range: Parameter
    second_blur_prob: float
    blur_kernel_size2: int
    kernel_prob2: tuple[float, float, float, float, float, float]
    sinc_prob2: float
    blur_sigma2: Parameter
    betag_range2: _Span
    betap_range2: _Span
    resize_prob2: tuple[float, float, float]
    resize_range2: _Span
    gaussian_noise_prob2: float
    noise_range2: Parameter
    poisson_scale_range2: Parameter
    gray_noise_prob2: float
    jpeg_range2: Parameter
    final_sinc_prob: float


_FIRST_ROUND: dict[str, Any] = {
    "blur_kernel_size": 21,
    "kernel_prob": (0.45, 0.25, 0.12, 0.03, 0.12, 0.03),
    "sinc_prob": 0.1,
    "blur_sigma": (0.2, 3),
    "betag_range": (0.5, 4),
    "betap_range": (1, 2),
    "resize_prob": (0.2, 0.7, 0.1),
    "resize_range": (0.15, 1.5),
    "gaussian_noise_prob": 0.5,
    "noise_range": (1, 30),
    "poisson_scale_range": (0.05, 3),
    "gray_noise_prob": 0.4,
    "jpeg_range": (30, 95),
}
_SECOND_ROUND = _FIRST_ROUND | {
    "blur_sigma": (0.2, 1.5),
    "resize_prob": (0.3, 0.4, 0.3),
    "resize_range": (0.3, 1.2),
    "noise_range": (1, 25),
    "poisson_scale_range": (0.05, 2.5),
}
_PUBLISHED = _FIRST_ROUND | {f"{name}2": value for name, value in _SECOND_ROUND.items()}
_PUBLISHED |= {"second_blur_prob": 0.8, "final_sinc_prob": 0.8}
_SMALLEST_KERNEL, _LARGEST_SHARP_SINC = 7, 11
_SIZES = (_SMALLEST_KERNEL, 21)
_CUTOFF_DRIFT = {"cutoff": 0.0628}
_WIDEST_MARGIN = 40
"""The authors cut 256 pixels from a degraded 400. This much costs less, and moves the target by 0.01 of a level."""


class RealESRGAN(list[Degrade]):
    """The second-order model of Wang, Xie, Dong and Shan, "Real-ESRGAN", 2021, with the settings for its ×4 model.

    With `sharpen`, the target is sharpened, and the input is made from that. Any range of the authors' configuration
    can be changed by its name there, as in `RealESRGAN(noise_range=(1, 10), jpeg_range2=(60, 95))`.
    """

    def __init__(self, *, sharpen: bool = True, **ranges: Unpack[PresetRanges]) -> None:
        given, methods = _checked("RealESRGAN", ranges), ("adaptive", "bilinear", "bicubic")
        first, second = _Round(given, "", methods), _Round(given, "2", methods)
        to_input = second.to_input()
        steps: list[Degrade] = [
            *([Sharpen(target=True)] if sharpen else []),
            *(first.blur(1), first.resize("image"), first.noise(), first.jpeg()),
            *(second.blur(given["second_blur_prob"]), second.resize("input"), second.noise()),
            # The authors crop afterwards, so the blocks of the last JPEG do not start at the crop's corner.
            OneOf([Clip(), *to_input, second.jpeg(off_grid=True)], [second.jpeg(), *to_input], name="order"),
            Clip(rounds=True),
        ]
        super().__init__(steps)


class RealBasicVSR(list[Degrade]):
    """The model of Chan, Zhou, Xu and Loy, "Investigating Tradeoffs in Real-World Video Super-Resolution", 2022.

    It is Real-ESRGAN's model, and takes the same arguments. Its parameters drift between frames, and each round ends
    with a `VideoCodec` of the given `codec` and `bitrate`.
    """

    def __init__(
        self,
        *,
        sharpen: bool = True,
        codec: str | tuple[str, ...] = ("libx264", "libx264", "mpeg4"),
        bitrate: Parameter = (10_000, 100_000),
        **ranges: Unpack[PresetRanges],
    ) -> None:
        given, methods = _checked("RealBasicVSR", ranges), ("area", "bilinear", "bicubic")
        first, second = _Round(given, "", methods, is_for_video=True), _Round(given, "2", methods, is_for_video=True)
        video, to_input = VideoCodec(bitrate, codec), second.to_input()
        steps: list[Degrade] = [
            *([Sharpen(target=True)] if sharpen else []),
            *(first.blur(1), first.resize("image", drift=0.015), first.noise(), first.jpeg(), video),
            *(
                second.blur(given["second_blur_prob"]),
                second.resize("image", drift=0.03),
                second.noise(),
                second.jpeg(),
            ),
            OneOf([video, *to_input], [*to_input, video], name="order"),
            Clip(),
        ]
        super().__init__(steps)


def _checked(preset: str, ranges: PresetRanges) -> dict[str, Any]:
    """Returns all the ranges. The steps check what is passed on to them as it is."""
    given: dict[str, Any] = dict(_PUBLISHED)
    for name, value in dict[str, Any](ranges).items():
        label, published = f"{preset}: {name}", _PUBLISHED[checks.one_of(f"{preset}: an argument", name, _PUBLISHED)]
        given[name] = tuple(value) if isinstance(value, list) else value
        value = given[name]
        if name.startswith("blur_kernel_size"):
            checks.whole_number(label, value, _SMALLEST_KERNEL, 255)
        elif name.startswith(("resize_range", "beta")):
            if not (_are_numbers(value, 2) and value[0] <= 1 <= value[1]):
                raise Error(f"{label} cannot be {value!r}. Give a (low, high) range that includes 1.")
        elif "prob" in name and isinstance(published, tuple):
            if not (_are_numbers(value, len(published)) and min(value) >= 0 and sum(value) > 0):
                raise Error(f"{label} cannot be {value!r}. Give {len(published)} probabilities, such as {published}.")
        elif "prob" in name and not (checks.is_number(value) and 0 <= value <= 1):
            raise Error(f"{label} cannot be {value!r}. Give a number from 0 to 1.")
    return given


def _are_numbers(value: Any, count: int) -> bool:
    return isinstance(value, tuple) and len(value) == count and all(map(checks.is_number, value))


class _Round:
    """Makes the steps of one round, from the ranges whose names end in `suffix`."""

    def __init__(self, given: dict[str, Any], suffix: str, methods: Any, is_for_video: bool = False) -> None:
        self._ranges = {name: given[name + suffix] for name in _FIRST_ROUND}
        self._final_sinc, self._is_for_video = given["final_sinc_prob"], is_for_video
        self._methods: tuple[ResizeMethod, ...] = methods

    def _drift(self, **changes: Any) -> dict[str, Any] | None:
        return changes if self._is_for_video else None

    def blur(self, probability: float) -> OneOf:
        ranges, largest = self._ranges, self._ranges["blur_kernel_size"]
        weighted: list[tuple[dict[str, Any], float]] = []
        # Each size is equally likely, and a small sinc has a higher cutoff.
        for low, high, cutoff in ((_SMALLEST_KERNEL, min(largest, _LARGEST_SHARP_SINC), 3), (13, largest, 5)):
            if low <= high:
                settings: dict[str, Any] = {"kind": "sinc", "size": (low, high), "cutoff": (math.pi / cutoff, math.pi)}
                share = (high - low + 2) / (largest - _SMALLEST_KERNEL + 2)
                weighted.append((settings | {"drift": self._drift(**_CUTOFF_DRIFT)}, ranges["sinc_prob"] * share))
        kinds = (
            ("gaussian", (1, 1), 0),
            ("generalised", ranges["betag_range"], 0.05),
            ("plateau", ranges["betap_range"], 0.1),
        )
        for number, weight in enumerate(ranges["kernel_prob"]):
            (kind, span, beta_drift), anisotropic = kinds[number // 2], number % 2 == 1
            settings = {"kind": kind, "anisotropic": anisotropic, "size": (_SMALLEST_KERNEL, largest)}
            settings |= {
                "sigma": ranges["blur_sigma"],
                "drift": self._drift(sigma=0.02, angle=0.31416, beta=beta_drift),
            }
            # Real-ESRGAN draws beta from below 1 half of the time.
            betas = [span] if kind == "gaussian" or self._is_for_video else [(span[0], 1), (1, span[1])]
            share = (1 - ranges["sinc_prob"]) * weight / sum(ranges["kernel_prob"]) / len(betas)
            weighted += [(settings | {"beta": beta}, share) for beta in betas]
        blurs = (Blur(probability=probability, **settings) for settings, _ in weighted)
        return OneOf(*blurs, weights=[weight for _, weight in weighted])

    def resize(self, of: Literal["image", "input"], drift: float = 0) -> OneOf:
        low, high = self._ranges["resize_range"]
        drifting = self._drift(factor=(drift, low, high))
        up_down_keep = (Resize(factor, self._methods, of=of, drift=drifting) for factor in ((1, high), (low, 1), 1))
        return OneOf(*up_down_keep, weights=self._ranges["resize_prob"])

    def noise(self) -> OneOf:
        ranges, grey, strength = self._ranges, self._ranges["gray_noise_prob"], self._ranges["poisson_scale_range"]
        gaussian = GaussianNoise(ranges["noise_range"], grey=grey, drift=self._drift(sigma=0.1))
        poisson = PoissonNoise(
            "levels", strength, grey=grey, drift=None if strength == 1 else self._drift(strength=0.005)
        )
        share = ranges["gaussian_noise_prob"]
        return OneOf(gaussian, poisson, weights=(share, 1 - share))

    def jpeg(self, off_grid: bool = False) -> Jpeg:
        # Real-ESRGAN has a JPEG of its own, which repeats the chroma. RealBasicVSR takes OpenCV's.
        return Jpeg(
            self._ranges["jpeg_range"],
            off_grid=off_grid,
            smooth_chroma=self._is_for_video,
            drift=self._drift(quality=3),
        )

    def to_input(self) -> list[Degrade]:
        sinc = Blur(kind="sinc", size=_SIZES, probability=self._final_sinc, drift=self._drift(**_CUTOFF_DRIFT))
        return [Resize(method=self._methods, usual_scale=4, widest_margin=_WIDEST_MARGIN), sinc]


PRESETS = {"realesrgan": RealESRGAN, "realbasicvsr": RealBasicVSR}
