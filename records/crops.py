"""The crops that a reader is asked for, the pixels that it returns, and the damage that it may find."""

from typing import NamedTuple

import numpy as np

STORED_COLUMNS = ("offset", "length", "height", "width", "itemsize")
CROP = np.dtype([(name, np.int64) for name in ("shard", *STORED_COLUMNS, "top", "left", "rows", "columns")])
"""A crop says where an image is stored, and which rectangle of it is wanted."""

SLACK = 4
"""This many bytes after every crop must be readable, since kernels load whole words."""


class LoadedRanges(NamedTuple):
    """The addresses of ranges of shards in memory, which stay valid while `owner` is alive."""

    addresses: np.ndarray
    owner: object


class CropPixels(NamedTuple):
    """The pixels of some crops: where each one's first row starts, and how far apart its rows are."""

    addresses: np.ndarray
    row_bytes: np.ndarray
    owner: object


def crops_of(rows: np.ndarray, role: str, boxes: np.ndarray) -> np.ndarray:
    """Makes a crop for each row of an index. `boxes` has the top, left, height and width, in the role's own pixels."""
    crops = np.empty(len(rows), CROP)
    crops["shard"] = rows["shard"]
    for name in STORED_COLUMNS:
        crops[name] = rows[f"{role}/{name}"]
    crops["top"], crops["left"], crops["rows"], crops["columns"] = boxes.T
    return crops


class DamagedBytes(Exception):
    """The damage lies somewhere in this range of a shard."""

    def __init__(self, shard: int, start: int, length: int, message: str) -> None:
        super().__init__(message)
        self.shard, self.start, self.length = shard, start, length


class DamagedCrop(DamagedBytes):
    def __init__(self, crop: np.void, reason: str) -> None:
        shard, start, length = (int(crop[name]) for name in ("shard", "offset", "length"))
        super().__init__(shard, start, length, f"has a damaged image at byte {start:,}: {reason}")
