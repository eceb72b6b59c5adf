"""The JPEG step."""

from dataclasses import dataclass

import numpy as np

from cropfeed.errors import Error
from cropfeed.transforms.compiling import kernel
from cropfeed.transforms.degrade.base import Degradation, Parameter, Parameters, StepContext


@dataclass(frozen=True, repr=False)
class Jpeg(Degradation):
    """Compresses and decompresses with libjpeg's `quality` from 1 to 100 and 4:2:0 chroma, as Pillow does."""

    quality: Parameter

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_number("quality", 1, 100)

    def draw(self, keys: np.ndarray) -> Parameters:
        return {"quality": self.integers(self.quality, keys, 0)}

    def apply(self, images: np.ndarray, parameters: Parameters, context: StepContext) -> np.ndarray:
        from imagecodecs import jpeg8_decode, jpeg8_encode

        if images.shape[3] not in (1, 3):
            raise Error(f"Jpeg takes 1 or 3 channels, and an earlier step gave {images.shape[3]}. Put Jpeg before it.")
        pixels = _to_bytes(images.reshape(-1)).reshape(images.shape[1:])
        # Not simplejpeg, whose encoder takes the fast and inexact transform.
        file = jpeg8_encode(pixels, int(parameters["quality"][0]), optimize=False)
        images[0] = jpeg8_decode(file).reshape(pixels.shape)
        return images


@kernel("(float32[::1],)")
def _to_bytes(values: np.ndarray) -> np.ndarray:
    """Clips, rounds and casts in one pass, where NumPy would take three."""
    levels = np.empty(len(values), np.uint8)
    for i in range(len(values)):
        value = values[i] if values[i] > 0 else np.float32(0)
        levels[i] = np.int32(np.rint(value if value < 255 else np.float32(255)))
    return levels
