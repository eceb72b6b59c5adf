"""Turns what a user or a network gives, an array or a tensor of any framework, into pixels."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cropfeed import checks
from cropfeed.errors import Error
from cropfeed.transforms.codecs.colour import quantise
from cropfeed.transforms.image import Image

_MOST_CHANNELS_FIRST = 4


def as_array(values: Any) -> NDArray[Any]:
    if (torch := sys.modules.get("torch")) and isinstance(values, torch.Tensor):
        # A network's output has a gradient, may be on a GPU, and may have a type that NumPy lacks.
        values = values.detach().to("cpu", torch.float32 if values.dtype == torch.bfloat16 else values.dtype)
    return np.asarray(values)


def channels_last(images: Any) -> NDArray[Any]:
    """Takes HW, HWC or CHW, the last two also in a batch. A shape that could be either is taken as HWC.

    >>> [channels_last(np.zeros(shape)).shape for shape in [(8, 9), (3, 8, 9), (2, 1, 8, 9), (3, 8, 3)]]
    [(8, 9, 1), (8, 9, 3), (2, 8, 9, 1), (3, 8, 3)]
    """
    array = as_array(images)
    if array.ndim == 2:
        return array[..., None]
    is_first = array.ndim > 2 and array.shape[-3] <= _MOST_CHANNELS_FIRST < array.shape[-1]
    return np.moveaxis(array, -3, -1) if is_first else array


def as_integers(image: NDArray[Any], value_range: tuple[float, float], dtype: Any = np.uint8) -> Image:
    """Maps HWC floats from `value_range` to `dtype`, rounded and clipped. uint8 and uint16 stay as they are."""
    if image.dtype.kind == "u" and image.itemsize <= 2:
        return image.astype(image.dtype.newbyteorder("="), copy=False)
    if "float" not in image.dtype.name:  # by name, since NumPy does not count bfloat16 as a float
        raise Error(f"the image is {image.dtype.name}; cast it to uint8, uint16 or floats")
    if np.isnan(image).any():
        raise Error("the image holds NaN; replace them, for example with numpy.nan_to_num")
    return quantise(image, *checks.interval("value_range", value_range), dtype)
