"""Reads what some samples need of one stored role, once, for all the outputs that come from it."""

from typing import NamedTuple

import numpy as np

from cropfeed.loader.crop_kernel import ADDRESS, ITEMSIZE, ROW_BYTES
from cropfeed.loader.mixture import Mixture
from cropfeed.loader.schedule import Samples
from cropfeed.records.crops import crops_of


class Region(NamedTuple):
    """Pixels in memory. `table` is (samples, frames, 4), and is valid while `owner` is alive."""

    table: np.ndarray
    boxes: np.ndarray
    """Where the pixels lie in their images."""
    channels: int
    owner: object

    def narrowed(self, boxes: np.ndarray, samples: slice = slice(None)) -> np.ndarray:
        """The table for boxes that lie inside this region's."""
        table = self.table[samples].copy()
        down, across = (boxes[:, :2] - self.boxes[samples, :2]).T[..., None]
        table[..., ADDRESS] += down * table[..., ROW_BYTES] + across * table[..., ITEMSIZE] * self.channels
        return table


def with_margins(samples: Samples, margins: np.ndarray, part: slice = slice(None)) -> np.ndarray:
    """The target boxes, grown on every side as far as their images go."""
    boxes, rows = samples.boxes[part], samples.rows[part, 0]
    limits = np.stack([rows["target/height"], rows["target/width"]], axis=1)
    corners = np.maximum(boxes[:, :2] - margins[:, None], 0)
    return np.hstack([corners, np.minimum(boxes[:, :2] + boxes[:, 2:] + margins[:, None], limits) - corners])


class Reading:
    """Planned for a block of samples, and done a few at a time."""

    def __init__(self, catalog: Mixture, role: str, samples: Samples, frames: slice, boxes: np.ndarray) -> None:
        self._catalog, self._role, self._boxes = catalog, role, boxes
        rows = samples.rows[:, frames]
        self._frames = rows.shape[1]
        self._cuts = crops_of(rows.ravel(), role, boxes.repeat(self._frames, axis=0))
        self._datasets, self._flips = samples.datasets.repeat(self._frames), samples.flips.repeat(self._frames)

    def read(self, part: slice) -> Region:
        each = slice(part.start * self._frames, part.stop * self._frames)
        table, owner = self._catalog.crops(self._datasets[each], self._cuts[each], self._flips[each], self._role)
        channels = self._catalog.manifest.channels[self._role]
        return Region(table.reshape(-1, self._frames, 4), self._boxes[part], channels, owner)
