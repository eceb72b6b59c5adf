"""What a reader is asked for, and what it gives."""

from typing import NamedTuple

import numpy as np

STORED_COLUMNS = ("offset", "length", "height", "width", "itemsize")
CROP = np.dtype([(name, np.int64) for name in ("shard", *STORED_COLUMNS, "top", "left", "rows", "columns")])
"""A box in one stored image."""

SLACK = 4
"""Readable bytes after every box, since kernels load whole words."""


class Located(NamedTuple):
    """Places in memory, which stay valid while `owner` is alive."""

    addresses: np.ndarray
    owner: object


class Boxes(NamedTuple):
    """The pixels of some cuts: where each one's first row starts, and how far apart its rows are."""

    addresses: np.ndarray
    row_bytes: np.ndarray
    owner: object


def crops_of(rows: np.ndarray, role: str, boxes: np.ndarray) -> np.ndarray:
    """From rows of an index, and for each a top, left, height and width in the role's own pixels."""
    cuts = np.empty(len(rows), CROP)
    cuts["shard"] = rows["shard"]
    for name in STORED_COLUMNS:
        cuts[name] = rows[f"{role}/{name}"]
    cuts["top"], cuts["left"], cuts["rows"], cuts["columns"] = boxes.T
    return cuts


class DamagedBytes(Exception):
    """The damage lies somewhere in this range of a shard."""

    def __init__(self, shard: int, start: int, length: int, message: str) -> None:
        super().__init__(message)
        self.shard, self.start, self.length = shard, start, length


class DamagedCrop(DamagedBytes):
    def __init__(self, cut: np.void, reason: str) -> None:
        shard, start, length = (int(cut[name]) for name in ("shard", "offset", "length"))
        super().__init__(shard, start, length, f"has a damaged image at byte {start:,}: {reason}")
