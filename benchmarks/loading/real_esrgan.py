"""Real-ESRGAN's degradations as one would write them with NumPy and OpenCV: images in memory, a process on each core.

It sharpens and degrades the crop alone, with mirrored edges. That is less work than the published code does, which
degrades 400 pixels and then cuts 256, and than cropfeed does, which reads a margin. It also rounds the target to 8
bits, takes OpenCV's JPEG and area resize for the authors' own, and does not count the levels for Poisson noise.
"""

import multiprocessing
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import count

import cv2
import numpy as np
from scipy.special import j1

from benchmarks.loading.examples import decode_examples
from benchmarks.loading.workloads import Job, Workload
from benchmarks.machine import CORES

METHODS = (cv2.INTER_AREA, cv2.INTER_LINEAR, cv2.INTER_CUBIC)
_images: list[np.ndarray] = []  # The workers inherit these when they are forked.


def batches(job: Job) -> Iterator[tuple[np.ndarray, ...]]:
    _images[:] = [image for (image,) in decode_examples(replace(job, workload=replace(job.workload, scale=1)))]
    with multiprocessing.get_context("fork").Pool(CORES, cv2.setNumThreads, (1,)) as pool:
        pending = deque(pool.apply_async(make_batch, (job.workload, step)) for step in range(2 * CORES))
        for step in count(2 * CORES):
            pending.append(pool.apply_async(make_batch, (job.workload, step)))
            yield tuple(part * np.float32(1 / 255) for part in pending.popleft().get())


def make_batch(workload: Workload, step: int) -> tuple[np.ndarray, np.ndarray]:
    """As uint8, which is a quarter as much to send between processes."""
    rng, side, targets = np.random.default_rng(step), workload.crop, []
    for number in rng.integers(len(_images), size=workload.batch_size):
        y, x = rng.integers(np.array(_images[number].shape[:2]) - side + 1)
        crop = _images[number][y : y + side, x : x + side]
        targets.append(np.ascontiguousarray(np.rot90(crop[:, :: rng.choice([1, -1])], rng.integers(4))))
    sharpened = [sharpen(target) for target in targets]
    inputs = [degrade(target, workload.scale, rng) for target in sharpened]
    return np.stack(inputs), np.stack([cv2.convertScaleAbs(target) for target in sharpened])


def sharpen(target: np.ndarray) -> np.ndarray:
    image = target.astype(np.float32)
    residual = image - cv2.GaussianBlur(image, (51, 51), 0)
    mask = cv2.GaussianBlur((np.abs(residual) > 10).astype(np.float32), (51, 51), 0)
    return image + mask * ((image + 0.5 * residual).clip(0, 255) - image)


def degrade(target: np.ndarray, scale: int, rng: np.random.Generator) -> np.ndarray:
    side = len(target) // scale
    image = cv2.filter2D(target, -1, _kernel(3, rng))
    image = _resize(image, len(target) * _factor(0.15, 1.5, [0.2, 0.7, 0.1], rng), rng)
    image = _jpeg(_noise(image, 30, 3, rng), rng)
    if rng.random() < 0.8:
        image = cv2.filter2D(image, -1, _kernel(1.5, rng))
    image = _noise(_resize(image, side * _factor(0.3, 1.2, [0.3, 0.4, 0.3], rng), rng), 25, 2.5, rng)
    jpeg_is_last = rng.random() < 0.5
    image = _resize(image if jpeg_is_last else _jpeg(image, rng), side, rng)
    if rng.random() < 0.8:
        image = cv2.filter2D(image, -1, _sinc(rng.integers(3, 11), rng.uniform(np.pi / 3, np.pi)))
    return (_jpeg(image, rng) if jpeg_is_last else image).clip(0, 255).round().astype(np.uint8)


def _sinc(radius: int, cutoff: float) -> np.ndarray:
    distance = np.hypot(*np.ogrid[-radius : radius + 1, -radius : radius + 1]).clip(1e-9)
    kernel = j1(cutoff * distance) / distance
    return (kernel / kernel.sum()).astype(np.float32)


def _kernel(most_sigma: float, rng: np.random.Generator) -> np.ndarray:
    radius = rng.integers(3, 11)
    if rng.random() < 0.1:
        return _sinc(radius, rng.uniform(np.pi / (3 if radius < 6 else 5), np.pi))
    kind, is_anisotropic = divmod(rng.choice(6, p=[0.45, 0.25, 0.12, 0.03, 0.12, 0.03]), 2)
    sigmas, angle = rng.uniform(0.2, most_sigma, 2), rng.uniform(0, np.pi)
    y, x = np.ogrid[-radius : radius + 1, -radius : radius + 1]
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    squared = (along / sigmas[0]) ** 2 + (across / sigmas[is_anisotropic]) ** 2
    beta = 1 + rng.random() * (((1, 1), (0.5, 4), (1, 2))[kind][rng.integers(2)] - 1)
    kernel = 1 / (1 + squared**beta) if kind == 2 else np.exp(-(squared**beta) / 2)
    return (kernel / kernel.sum()).astype(np.float32)


def _factor(low: float, high: float, odds: list[float], rng: np.random.Generator) -> float:
    return rng.choice([rng.uniform(1, high), rng.uniform(low, 1), 1], p=odds)


def _resize(image: np.ndarray, side: float, rng: np.random.Generator) -> np.ndarray:
    return cv2.resize(image, (round(side),) * 2, interpolation=METHODS[rng.integers(3)])


def _noise(image: np.ndarray, most_sigma: float, most_strength: float, rng: np.random.Generator) -> np.ndarray:
    base = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[..., None] if rng.random() < 0.4 else image
    if rng.random() < 0.5:
        noise = rng.standard_normal(base.shape, np.float32) * rng.uniform(1, most_sigma)
    else:
        base = base.clip(0, 255).round()
        noise = (rng.poisson(base * (256 / 255)).astype(np.float32) * (255 / 256) - base) * rng.uniform(
            0.05, most_strength
        )
    return (image + noise).clip(0, 255)


def _jpeg(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    pixels = cv2.cvtColor(image.clip(0, 255).round().astype(np.uint8), cv2.COLOR_RGB2BGR)
    _, file = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(30, 96))])
    return cv2.imdecode(file, cv2.IMREAD_COLOR_RGB).astype(np.float32)
