"""PSNR as papers report it. It needs only NumPy, so every example can use it."""

import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np

import cropfeed
from cropfeed.transforms.bicubic import resize

_LUMA = np.array([65.481, 128.553, 24.966]) / 255


def held_out(data: str, test: str | None = None) -> str:
    """The dataset to evaluate on. If there are only training images, it says so and ends the program."""
    if test:
        return test
    for split in ("val", "test"):
        with suppress(cropfeed.Error):
            cropfeed.open(data, split)
            return data
    print("Nothing is scored, since the dataset has no val or test split. Build it with --val-fraction 0.1.")
    sys.exit()


def psnr(image: Any, target: Any, scale: int) -> float:
    """For HWC on 0..1, rounded to 8 bits. Super-resolution is scored on luma, without a border of `scale` pixels."""
    ours, theirs = (np.rint(np.clip(one, 0, 1) * 255.0) for one in (image, target))
    if scale > 1:
        ours, theirs = (one[scale:-scale, scale:-scale] @ _LUMA for one in (ours, theirs))
    return float(10 * np.log10(255**2 / max(np.mean((ours - theirs) ** 2), 1e-10)))


def print_scores(model: Callable[[Any], Any], batches: Iterable[Any]) -> None:
    """The model beside the input as it is, or enlarged by MATLAB's bicubic. `batches` are of one whole image each."""
    scores = []
    for given, wanted in batches:
        low, high = np.asarray(given)[0], np.asarray(wanted)[0]
        middle, scale = np.dsplit(low, low.shape[2] // 3)[low.shape[2] // 6], len(high) // len(low)
        plain = resize(np.ascontiguousarray(middle), *high.shape[:2])
        scores.append([psnr(one, high, scale) for one in (np.asarray(model(given))[0], plain)])
    ours, baseline = np.mean(scores, axis=0)
    print(f"PSNR {ours:.2f} dB; {'bicubic' if scale > 1 else 'the input'} has {baseline:.2f} dB")
