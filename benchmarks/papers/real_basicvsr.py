"""RealBasicVSR's sharpening and degradations as one would write them with NumPy, OpenCV and PyAV.

The encoder has one thread, since each core has a worker, and its packets go straight to the decoder, with no container.
"""

from collections.abc import Callable

import av
import cv2
import numpy as np
import torch
from scipy.special import j1

from benchmarks.loading.real_esrgan import METHODS

Frames = list[np.ndarray]
Rng = np.random.Generator
KERNEL_ODDS = (0.405, 0.225, 0.108, 0.027, 0.108, 0.027, 0.1)


def sharpen(crop: np.ndarray) -> np.ndarray:
    image = crop.astype(np.float32)
    detail = image - cv2.GaussianBlur(image, (51, 51), 0)
    mask = cv2.GaussianBlur((np.abs(detail) > 10).astype(np.float32), (51, 51), 0)
    return image + mask * (cv2.scaleAdd(detail, 0.5, image).clip(0, 255) - image)


def degrade(frames: Frames, rng: Rng) -> Frames:
    frames = _resize(_blur(frames, 3, rng), 0.15, 1.5, (0.2, 0.7, 0.1), 0.015, rng)
    frames = _encode(_jpeg(_noise(frames, 30, 3, rng), rng), rng)
    if rng.random() < 0.8:
        frames = _blur(frames, 1.5, rng)
    frames = _jpeg(_noise(_resize(frames, 0.3, 1.2, (0.3, 0.4, 0.3), 0.03, rng), 25, 2.5, rng), rng)
    last_steps: list[Callable[[Frames, Rng], Frames]] = [_encode, _to_input]
    for step in last_steps[:: rng.choice([1, -1])]:
        frames = step(frames, rng)
    return _floats(frames)


def _walk(frames: Frames, low: float, high: float, step: float, rng: Rng, start: float | None = None) -> list[float]:
    values = [rng.uniform(low, high) if start is None else start]
    for change in rng.uniform(-step, step, len(frames) - 1).tolist():
        values.append(min(max(values[-1] + change, low), high))
    return values


def _floats(frames: Frames) -> Frames:
    return [frame.astype(np.float32, copy=False) for frame in frames]


def _bytes(frame: np.ndarray) -> np.ndarray:
    return frame if frame.dtype == np.uint8 else cv2.convertScaleAbs(cv2.max(frame, 0))


def _filter(frames: Frames, kernels: np.ndarray) -> Frames:
    kernels = (kernels / kernels.sum(axis=(1, 2), keepdims=True)).astype(np.float32)
    return [cv2.filter2D(frame, cv2.CV_32F, kernel) for frame, kernel in zip(frames, kernels, strict=True)]


def _sinc(frames: Frames, radius: int, lowest: float, rng: Rng) -> Frames:
    distance = np.hypot(*np.ogrid[-radius : radius + 1, -radius : radius + 1]).clip(1e-9)
    return _filter(frames, j1(np.multiply.outer(_walk(frames, lowest, np.pi, 0.0628, rng), distance)) / distance)


def _blur(frames: Frames, most_sigma: float, rng: Rng) -> Frames:
    radius, (kind, is_anisotropic) = rng.integers(3, 11), divmod(rng.choice(7, p=KERNEL_ODDS), 2)
    if kind == 3:
        return _sinc(frames, radius, np.pi / (3 if radius < 6 else 5), rng)
    sigma, betas = (0.2, most_sigma, 0.02), ((1, 1, 0), (0.5, 4, 0.05), (1, 2, 0.1))[kind]
    spans = (sigma, sigma, (-np.pi, np.pi, 0.31416), betas)
    *sigmas, angle, beta = (np.reshape(_walk(frames, *span, rng), (-1, 1, 1)) for span in spans)
    y, x = np.ogrid[-radius : radius + 1, -radius : radius + 1]
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    power = ((along / sigmas[0]) ** 2 + (across / sigmas[is_anisotropic]) ** 2) ** beta
    return _filter(frames, 1 / (1 + power) if kind == 2 else np.exp(-power / 2))


def _resize(frames: Frames, low: float, high: float, odds: tuple[float, ...], step: float, rng: Rng) -> Frames:
    start, method = rng.choice([rng.uniform(1, high), rng.uniform(low, 1), 1], p=odds), METHODS[rng.integers(3)]
    sides = [int(len(frames[0]) * factor) // 2 * 2 for factor in _walk(frames, low, high, step, rng, start)]
    return [cv2.resize(frame, (side, side), interpolation=method) for frame, side in zip(frames, sides, strict=True)]


def _to_input(frames: Frames, rng: Rng) -> Frames:
    method = METHODS[rng.integers(3)]
    frames = [cv2.resize(frame, (64, 64), interpolation=method) for frame in frames]
    return _sinc(frames, rng.integers(3, 11), np.pi / 3, rng) if rng.random() < 0.8 else frames


def _noise(frames: Frames, most_sigma: float, most_strength: float, rng: Rng) -> Frames:
    is_grey, is_gaussian, results = rng.random() < 0.4, rng.random() < 0.5, []
    levels = _walk(frames, 1, most_sigma, 0.1, rng) if is_gaussian else _walk(frames, 0.05, most_strength, 0.005, rng)
    for frame, level in zip(_floats(frames), levels, strict=True):
        base = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)[..., None] if is_grey else frame
        if is_gaussian:
            noise = torch.randn(base.shape).numpy()
        else:
            base = base.clip(0, 255).round()
            noise = rng.poisson(base * (256 / 255)).astype(np.float32) * (255 / 256) - base
        results.append(frame + noise * level)
    return results


def _jpeg(frames: Frames, rng: Rng) -> Frames:
    files = (
        cv2.imencode(".jpg", _bytes(frame), [cv2.IMWRITE_JPEG_QUALITY, round(quality)])[1]
        for frame, quality in zip(frames, _walk(frames, 30, 95, 3, rng), strict=True)
    )
    return [cv2.imdecode(file, cv2.IMREAD_COLOR) for file in files]


def _encode(frames: Frames, rng: Rng) -> Frames:
    names = ("libx264", "h264") if rng.random() < 2 / 3 else ("mpeg4", "mpeg4")
    encoder, decoder = av.CodecContext.create(names[0], "w"), av.CodecContext.create(names[1], "r")
    encoder.height, encoder.width = frames[0].shape[:2]
    encoder.pix_fmt, encoder.framerate, encoder.bit_rate = "yuv420p", 1, int(rng.integers(10_000, 100_001))
    encoder.thread_count = decoder.thread_count = 1
    pictures = [av.VideoFrame.from_ndarray(_bytes(frame), "rgb24") for frame in frames]
    packets = [packet for picture in [*pictures, None] for packet in encoder.encode(picture)]
    return [picture.to_ndarray(format="rgb24") for packet in [*packets, None] for picture in decoder.decode(packet)]
