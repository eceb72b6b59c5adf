"""Cuts photographs into distinct pictures, among which copies are planted."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

PART_SIDE = 400


def disjoint_parts(path: Path) -> Iterator[np.ndarray]:
    """A large photograph as many pictures that share no pixel; a small one whole."""
    image = cv2.imread(str(path))
    for band in np.array_split(image, max(1, image.shape[0] // PART_SIDE)):
        yield from np.array_split(band, max(1, image.shape[1] // PART_SIDE), axis=1)
