"""Runs a model of any framework on a whole image, at once or in tiles."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import product
from typing import Any

import numpy as np

from cropfeed.errors import Error
from cropfeed.loader.evaluation.rounding import round_into
from cropfeed.messages import option
from cropfeed.transforms.image import Image
from cropfeed.transforms.tensors import as_array

Function = Callable[[np.ndarray], Any]


@contextmanager
def as_function(model: Any) -> Iterator[Function]:
    """Gives a function of an NHWC batch, which runs the model for inference."""
    keras, torch = sys.modules.get("keras"), sys.modules.get("torch")
    # With PyTorch as its backend, a Keras model is a PyTorch module too.
    if keras and isinstance(model, keras.Model):
        yield lambda images: model(images, training=False)
    elif torch and isinstance(model, torch.nn.Module):
        with _in_inference(torch, model):
            yield lambda images: _run_module(torch, model, images)
    elif callable(model):
        yield model
    else:
        raise Error(f"A {type(model).__name__} is no model. Give a Keras or PyTorch model, or a function.")


@contextmanager
def _in_inference(torch: Any, model: Any) -> Iterator[None]:
    """Each layer gets its own mode back, since a frozen part of a model may be in another one than the rest."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, is_training in modes:
            module.training = is_training


def _run_module(torch: Any, model: Any, images: np.ndarray) -> Any:
    # DDP's wrapper would wait for the other ranks, which need not be evaluating.
    model = model.module if isinstance(model, torch.nn.parallel.DistributedDataParallel) else model
    batch = torch.from_numpy(images.transpose(0, 3, 1, 2).copy())
    weights = next((one for one in model.parameters() if one.is_floating_point()), batch)
    output = model(batch.to(weights.device, weights.dtype))
    return output.permute(0, 2, 3, 1) if isinstance(output, torch.Tensor) and output.ndim == 4 else output


def run_on_image(
    function: Function,
    image: np.ndarray,
    scale: int,
    channels: int | None,
    depth: np.dtype,
    tile: int | None,
    overlap: int,
    pad_to: int,
) -> Image | None:
    """Returns the model's result for an HWC image, which must be `scale` times as large and have any given `channels`.

    The result is rounded to integers of that `depth`, and is None if it holds NaN.

    Each tile is run with `overlap` pixels of its surroundings, whose results are dropped. Tiles start on multiples of
    `pad_to`, so that a model's strides fall where they would in the whole image.
    """
    sides, result = image.shape[:2], None
    padded = image if pad_to == 1 else np.pad(image, [*((0, -side % pad_to) for side in sides), (0, 0)], "reflect")
    step, margin = (-(-length // pad_to) * pad_to for length in (tile or max(sides), overlap))
    for corner in product(*(range(0, side, step) for side in sides)):
        seen = [slice(max(start - margin, 0), start + step + margin) for start in corner]
        # It is a copy, so the model may change it.
        part = padded[None, *seen].copy()
        output = _checked(function(part), part.shape, scale, channels)
        if result is None:
            channels = output.shape[3]
            result = np.empty((sides[0] * scale, sides[1] * scale, channels), depth)
        kept = result[*(slice(start * scale, (start + step) * scale) for start in corner)]
        top, left = ((start - around.start) * scale for start, around in zip(corner, seen, strict=True))
        if not round_into(kept, output[0, top : top + kept.shape[0], left : left + kept.shape[1]]):
            return None
    return result


def _checked(output: Any, given: tuple[int, ...], scale: int, channels: int | None) -> np.ndarray:
    if not hasattr(output, "shape"):
        raise Error(f"The model returned a {type(output).__name__}. Give a function that returns only the images.")
    array = as_array(output)
    wanted = (1, given[1] * scale, given[2] * scale, channels or (array.shape[3] if array.ndim == 4 else given[3]))
    if array.shape != wanted or "float" not in array.dtype.name:
        needs = "target needs" if channels else f"dataset's {option('scale', scale)} asks for"
        raise Error(
            f"For the NHWC shape {given} the model returned {array.dtype.name} of the shape {array.shape}, and the "
            f"{needs} floats of the shape {wanted}. If its sides must be multiples of N, give pad_to=N."
        )
    return array
