"""Scores a model on held-out images, beside a baseline that learns nothing."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

import cropfeed
from cropfeed.transforms.bicubic import resize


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


def print_scores(model: Callable[..., Any], path: str) -> None:
    """The baseline is the input as it is, or enlarged by MATLAB's bicubic."""
    scale = cropfeed.open(path).scale

    def baseline(inputs: np.ndarray) -> np.ndarray:
        middle = np.dsplit(inputs[0], inputs.shape[3] // 3)[inputs.shape[3] // 6]
        return resize(np.ascontiguousarray(middle), *(side * scale for side in middle.shape[:2]))[None]

    # Super-resolution is scored on luma, without a border.
    protocol: dict[str, Any] = {"y": True, "shave": scale} if scale > 1 else {}
    ours, plain = (cropfeed.evaluate(one, path, **protocol) for one in (model, baseline))
    print(f"PSNR {ours.psnr:.2f} dB; {'bicubic' if scale > 1 else 'the input'} has {plain.psnr:.2f} dB")
