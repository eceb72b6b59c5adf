"""The crops that a reader is asked for, the pixels that it returns, and the damage that it may find."""

from typing import NamedTuple

import numpy as np

STORED_COLUMNS = ("offset", "length", "height", "width", "itemsize")
_BOX_COLUMNS, _KEY_COLUMNS = ("top", "left", "rows", "columns"), ("key_start", "key_length")
CROP = np.dtype([(name, np.int64) for name in ("shard", *STORED_COLUMNS, *_BOX_COLUMNS, *_KEY_COLUMNS)])
"""A crop says where an image is stored, which rectangle of it is wanted, and where the index has its key."""

SLACK = 4
"""This many bytes after every crop must be readable, since kernels load whole words."""


class LoadedRanges(NamedTuple):
    """The addresses of ranges of shards in memory, which stay valid while `owner` is alive."""

    addresses: np.ndarray
    owner: object


class PendingDecoding(NamedTuple):
    """What has yet to be done for each crop, before its pixels are in memory.

    `decoders` has addresses of C functions `int64 decode(int64 job, int64 canvas)`, and `jobs` has their first
    arguments. A canvas is memory of `canvas_bytes`, from whose start the crop's address then counts. A decoder needs no
    GIL, and any number may run at once. It returns 1, or 0 if the stored bytes are damaged.
    """

    decoders: np.ndarray
    jobs: np.ndarray
    canvas_bytes: np.ndarray


class CropPixels(NamedTuple):
    """The pixels of some crops: where each one's first row starts, and how far apart its rows are."""

    addresses: np.ndarray
    row_bytes: np.ndarray
    owner: object
    pending: PendingDecoding | None = None


def crops_of(rows: np.ndarray, role: str, boxes: np.ndarray) -> np.ndarray:
    """Makes a crop for each row of an index. `boxes` has the top, left, height and width, in the role's own pixels."""
    crops = np.empty(len(rows), CROP)
    for name in ("shard", *_KEY_COLUMNS):
        crops[name] = rows[name]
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
