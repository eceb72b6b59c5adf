"""The `tiles` encoding: small tiles of bit-packed residuals, so that a crop costs little more than its own pixels.

docs/format.md has the layout, and tile_kernel.py the loops.
"""

import numpy as np

from cropfeed.errors import Error
from cropfeed.messages import option, size_text
from cropfeed.records.crops import CropPixels, DamagedCrop, PendingDecoding
from cropfeed.records.encodings import tile_kernel
from cropfeed.records.memory import BufferPool
from cropfeed.records.shard_bytes import ShardBytes
from cropfeed.transforms.image import Image

_BYTE = np.dtype(np.uint8)
_canvases = BufferPool()


def encode(image: Image, role: str, key: bytes) -> np.ndarray:
    """The checksums cover the role and the key, so the result passes for no other image."""
    image = np.ascontiguousarray(image)
    height, width, channels = image.shape
    identity = tile_kernel.identity_of(_as_array(role.encode()), _as_array(key))
    out = np.empty(tile_kernel.most_bytes(height, width, channels * image.itemsize), np.uint8)
    length = tile_kernel.encoder(channels, image.itemsize)(image.ctypes.data, height, width, identity, out.ctypes.data)
    if length >= 1 << 32:
        raise Error(
            f"The {role} of {key.decode(errors='replace')} takes {size_text(length)} as tiles, and the limit is 4 GiB. "
            f"Cut it into smaller images, or choose another {option('encoding')}."
        )
    return out[:length]


def read(
    shards: ShardBytes, crops: np.ndarray, channels: int, role: str, key_text: np.ndarray, pending: bool
) -> CropPixels:
    """Asks for all the tables, then for all the tiles, so that the disk or the network has many reads at once.

    With `pending`, the decoding is left to the caller.
    """
    starts, lengths, damaged = tile_kernel.find_tables(crops, shards.cheap_bytes)
    _check(crops, damaged, "it is shorter than its table of tiles")
    tables = shards.load(crops["shard"], starts, lengths, keep=True)
    tiles, runs, damaged = tile_kernel.find_tiles(crops, starts, lengths, tables.addresses)
    _check(crops, damaged, "its table of tiles is wrong")
    loaded = shards.load(runs[0], runs[1], runs[2])

    jobs, corners, canvas_bytes = tile_kernel.plan_jobs(
        crops, channels, tiles, loaded.addresses, _as_array(role.encode()), key_text
    )
    decoders = np.empty(len(crops), np.int64)
    for itemsize in (1, 2):
        if (ours := crops["itemsize"] == itemsize).any():
            decoders[ours] = tile_kernel.decoder(channels, itemsize)
    job_addresses = np.arange(jobs.ctypes.data, jobs.ctypes.data + jobs.nbytes, jobs.itemsize)
    if pending:
        decoding = PendingDecoding(decoders, job_addresses, canvas_bytes)
        return CropPixels(corners, jobs["row_bytes"], (tables, loaded, tiles, jobs), decoding)
    memory, address = _canvases.take((int(canvas_bytes.sum()),), _BYTE)
    canvases = address + canvas_bytes.cumsum() - canvas_bytes
    _check(
        crops,
        tile_kernel.run_jobs(decoders, job_addresses, canvases),
        "a tile has changed, or belongs to another place",
    )
    return CropPixels(canvases + corners, jobs["row_bytes"], memory)


def _as_array(text: bytes) -> np.ndarray:
    return np.frombuffer(text, np.uint8)


def _check(crops: np.ndarray, damaged: int, reason: str) -> None:
    if damaged >= 0:
        raise DamagedCrop(crops[damaged], reason)
