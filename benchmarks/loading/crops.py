"""What the peers that are written in NumPy and OpenCV do for each sample, and for each batch."""

import math
from collections.abc import Iterator, Sequence
from itertools import product

import cv2
import numpy as np

from benchmarks.loading.workloads import NOISE_RANGES, Workload

BATCHES_PER_MESSAGE = 4  # Passing an array between processes costs more than cropping a batch.


def channels_first(images: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
    return tuple(image.transpose(2, 0, 1).copy() for image in images)


def sub_images(pair: Sequence[np.ndarray], scale: int, side: int, stride: int) -> Iterator[tuple[np.ndarray, ...]]:
    """Cuts an HWC input and target into overlapping pairs, whose targets have that side."""
    for corner in product(*(range(0, max(size - side, 0) + 1, stride) for size in pair[1].shape[:2])):
        yield tuple(
            image[*(slice(start // zoom, (start + side) // zoom) for start in corner)]
            for image, zoom in zip(pair, (scale, 1), strict=True)
        )


def write_crops(
    workload: Workload, images: Sequence[np.ndarray], outputs: Sequence[np.ndarray], draws: Sequence[float]
) -> None:
    """Copies one box of an example's images, which have the workload's layout. The five draws are on 0..1."""
    is_planar, scale = workload.layout == "NCHW", workload.scale
    height, width = images[-1].shape[is_planar : is_planar + 2]
    top = int(draws[0] * ((height - workload.crop) // scale + 1))
    left = int(draws[1] * ((width - workload.crop) // scale + 1))
    for image, output in zip(images, outputs, strict=True):
        side = output.shape[1]
        zoom = side * scale // workload.crop
        rows, columns = slice(top * zoom, top * zoom + side), slice(left * zoom, left * zoom + side)
        crop = image[:, rows, columns] if is_planar else image[rows, columns]
        if not workload.augment:
            output[:] = crop
        elif is_planar:
            orient(crop, output, draws[2] < 0.5, draws[3] < 0.5, draws[4] < 0.5)
        else:
            orient((crop,), (output,), draws[2] < 0.5, draws[3] < 0.5, draws[4] < 0.5)


def orient(
    crop: Sequence[np.ndarray], output: Sequence[np.ndarray], hflip: bool, vflip: bool, transposed: bool
) -> None:
    """Takes planes, or HWC images. OpenCV flips and transposes several times as fast as NumPy."""
    for plane, result in zip(crop, output, strict=True):
        plane = _transpose(plane) if transposed else plane
        if hflip or vflip:
            cv2.flip(plane, -1 if hflip and vflip else int(hflip), result)
        else:
            result[:] = plane


def _transpose(image: np.ndarray) -> np.ndarray:
    if image.ndim == 2 or image.shape[2] <= 4:
        return cv2.transpose(image)
    # OpenCV refuses most other sizes of pixel, so NumPy moves each pixel as one value.
    return image.view(f"V{image[0, 0].nbytes}").swapaxes(0, 1).copy().view(image.dtype)


def as_floats(pixels: np.ndarray, low: float = 0, high: float = 1) -> np.ndarray:
    """Spreads unsigned values over a range, as float32. This call takes half the time of NumPy's or PyTorch's."""
    rows = pixels.reshape(len(pixels), -1)
    gain = (high - low) / np.iinfo(pixels.dtype).max
    return cv2.addWeighted(rows, gain, rows, 0, low, dtype=cv2.CV_32F).reshape(pixels.shape)


def with_gaussian_noise(workload: Workload, clean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Takes floats in the workload's range. OpenCV draws normal values faster than PyTorch and NumPy do."""
    low, high = workload.value_range
    noisy = np.empty_like(clean)
    cv2.setRNGSeed(int(rng.integers(2**31)))
    cv2.randn(noisy.reshape(len(clean), -1), 0, rng.uniform(*NOISE_RANGES["gaussian"]) * (high - low) / 255)
    noisy += clean
    return noisy


def message_bytes(workload: Workload) -> int:
    """The size of a message: a flat uint8 array with the crops of several batches."""
    return BATCHES_PER_MESSAGE * sum(map(math.prod, workload.shapes))


def write_message(workload: Workload, examples: Sequence[Sequence[np.ndarray]], message: np.ndarray) -> None:
    draws = np.random.default_rng().random((len(examples), 5)).tolist()
    for images, own, *outputs in zip(examples, draws, *_split(workload, message), strict=True):
        write_crops(workload, images, outputs, own)


def read_message(workload: Workload, message: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """Gives its batches, as floats."""
    for batch in zip(*(np.split(part, BATCHES_PER_MESSAGE) for part in _split(workload, message)), strict=True):
        yield tuple(map(as_floats, batch))


def _split(workload: Workload, message: np.ndarray) -> list[np.ndarray]:
    ends = np.cumsum([BATCHES_PER_MESSAGE * math.prod(shape) for shape in workload.shapes])
    return [
        part.reshape(-1, *shape[1:]) for part, shape in zip(np.split(message, ends[:-1]), workload.shapes, strict=True)
    ]
