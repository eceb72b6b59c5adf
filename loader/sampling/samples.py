"""What the samples of some steps show."""

from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from cropfeed.loader.crop_kernel import TRANSPOSE


@dataclass(frozen=True)
class Samples:
    """The samples of consecutive steps. Each array has an entry for each sample."""

    datasets: np.ndarray
    windows: np.ndarray
    """The numbers of the examples in their datasets, in the shape (samples, frames)."""
    rows: np.ndarray
    """Their rows of the index, in the same shape."""
    factors: np.ndarray
    """The factor that `rescale` drew."""
    sizes: np.ndarray
    """The height and width of the whole target, once it is rescaled."""
    extents: np.ndarray
    """The same, once it is also chopped and padded, if the settings say so."""
    scales: np.ndarray
    boxes: np.ndarray
    """The top, left, height and width in the target, before any flip."""
    flips: np.ndarray
    seeds: np.ndarray

    def __getitem__(self, which: np.ndarray) -> "Samples":
        return Samples(*(getattr(self, field.name)[which] for field in fields(self)))

    @property
    def examples(self) -> np.ndarray:
        """The example of a window is its middle frame."""
        return self.windows[:, self.windows.shape[1] // 2]

    def served_size(self, sample: int) -> tuple[int, int]:
        height, width = self.boxes[sample, 2:].tolist()
        return (width, height) if self.flips[sample] & TRANSPOSE else (height, width)

    def boxes_with_margins(self, margins: np.ndarray, part: slice = slice(None)) -> np.ndarray:
        """Returns the boxes grown on every side, as far as their images go."""
        boxes, limits = self.boxes[part], self.extents[part]
        corners = np.maximum(boxes[:, :2] - margins[:, None], 0)
        return np.hstack([corners, np.minimum(boxes[:, :2] + boxes[:, 2:] + margins[:, None], limits) - corners])


class Outline(NamedTuple):
    """What is known of all the samples before the first batch."""

    firsts: list[Samples]
    """One sample of each dataset, from which to learn what a user's function makes of it."""
    size: tuple[int, int] | None
    """The size of every served target, or None if it varies."""
    frames: int | None
    """The length of every window, or None if it varies."""
