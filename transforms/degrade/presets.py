"""Published degradation models, as lists of steps."""

import math
from typing import Any, Literal

from cropfeed.transforms.degrade.base import Clip
from cropfeed.transforms.degrade.blur import Blur
from cropfeed.transforms.degrade.chain import Degrade, OneOf
from cropfeed.transforms.degrade.jpeg import Jpeg
from cropfeed.transforms.degrade.noise import GaussianNoise, PoissonNoise
from cropfeed.transforms.degrade.resize import Resize, ResizeMethod

_METHODS: tuple[ResizeMethod, ...] = ("area", "bilinear", "bicubic")
_SIZES = (7, 21)


class RealESRGAN(list[Degrade]):
    """The second-order model of Wang, Xie, Dong and Shan, "Real-ESRGAN", 2021, with the settings for its ×4 model."""

    def __init__(self) -> None:
        jpeg = Jpeg((30, 95))
        to_input: list[Degrade] = [Resize(method=_METHODS), Blur(kind="sinc", size=_SIZES, probability=0.8)]
        steps: list[Degrade] = [
            _blur(sigma=(0.2, 3), probability=1),
            _resize((0.15, 1.5), "image", up_down_keep=(0.2, 0.7, 0.1)),
            _noise(sigma=(1, 30), strength=(0.05, 3)),
            jpeg,
            _blur(sigma=(0.2, 1.5), probability=0.8),
            _resize((0.3, 1.2), "input", up_down_keep=(0.3, 0.4, 0.3)),
            _noise(sigma=(1, 25), strength=(0.05, 2.5)),
            OneOf([Clip(), *to_input, jpeg], [jpeg, *to_input]),
            Clip(rounds=True),
        ]
        super().__init__(steps)


def _blur(sigma: tuple[float, float], probability: float) -> OneOf:
    def blur(size: tuple[int, int] = _SIZES, **settings: Any) -> Blur:
        return Blur(size=size, probability=probability, **settings)

    # Three of the eight sizes are under 13, and have a higher cutoff.
    weighted = [
        (blur(kind="sinc", size=(7, 11)), 0.1 * 3 / 8),
        (blur(kind="sinc", size=(13, 21), cutoff=(math.pi / 5, math.pi)), 0.1 * 5 / 8),
    ]
    for anisotropic, gaussian, other in ((False, 0.45, 0.12), (True, 0.25, 0.03)):
        weighted.append((blur(sigma=sigma, anisotropic=anisotropic), 0.9 * gaussian))
        # A generalised kernel's beta is below 1 half of the time.
        for kind, beta, share in (("generalised", (0.5, 1), 0.5), ("generalised", (1, 4), 0.5), ("plateau", (1, 2), 1)):
            weighted.append((blur(sigma=sigma, anisotropic=anisotropic, kind=kind, beta=beta), 0.9 * other * share))
    return OneOf(*(step for step, _ in weighted), weights=[weight for _, weight in weighted])


def _resize(
    span: tuple[float, float], of: Literal["image", "input"], up_down_keep: tuple[float, float, float]
) -> OneOf:
    return OneOf(*(Resize(factor, _METHODS, of=of) for factor in ((1, span[1]), (span[0], 1), 1)), weights=up_down_keep)


def _noise(sigma: tuple[float, float], strength: tuple[float, float]) -> OneOf:
    return OneOf(GaussianNoise(sigma, grey=0.4), [Clip(rounds=True), PoissonNoise(256, strength, grey=0.4)])


PRESETS = {"realesrgan": RealESRGAN}
