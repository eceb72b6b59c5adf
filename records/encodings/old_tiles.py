"""Reads the tiles of format version 1, which are zstd frames. docs/format.md has their layout.

This reader is short and slow. The records are checked before it sees them, as those of `raw` are.
"""

from itertools import product

import numpy as np
from imagecodecs import ZstdError, zstd_decode

from cropfeed.records.crops import DamagedCrop
from cropfeed.records.memory import Memory
from cropfeed.records.shard_bytes import ShardBytes

_SIDE, _BAND, _NUMBER_BYTES, _BIAS = 48, 8, 4, 128


def read_crop(shards: ShardBytes, crop: np.void, out: np.ndarray) -> None:
    """Fills `out`, which has the shape and the type of the crop."""
    shard, offset, length, height, width, _, top, left, rows, columns, *_ = crop.tolist()

    def load(starts: np.ndarray, ends: np.ndarray, keep: bool = False) -> list[np.ndarray]:
        if not ((starts < ends) & (ends <= length)).all():
            raise DamagedCrop(crop, "its table of tiles is wrong")
        addresses, owner = shards.load(np.full(len(starts), shard), offset + starts, ends - starts, keep)
        return [Memory(address, size, owner).array() for address, size in np.c_[addresses, ends - starts].tolist()]

    down, across = -(-height // _SIDE), -(-width // _SIDE)
    table = load(np.array([0]), np.array([4 * down * across + 4]), keep=True)[0].view("<u4").astype(np.int64)
    ys, xs = (range(start // _SIDE, (start + size - 1) // _SIDE + 1) for start, size in ((top, rows), (left, columns)))
    y, x = np.array(list(product(ys, xs))).T
    band = y // _BAND * _BAND
    numbers = band * across + x * np.minimum(_BAND, down - band) + y - band
    residuals = np.zeros((len(numbers), _SIDE, _SIDE, out.shape[2]), out.dtype)
    sizes = np.minimum(_SIDE, np.c_[height - y * _SIDE, width - x * _SIDE]).tolist()
    for tile, size, frames in zip(residuals, sizes, load(table[numbers], table[numbers + 1]), strict=True):
        try:
            planes = zstd_decode(frames, out=np.empty(tile.nbytes + _NUMBER_BYTES, np.uint8))[:-_NUMBER_BYTES]
            planes = planes.reshape(out.itemsize, *size, out.shape[2]).astype(out.dtype, copy=False)
        except (ZstdError, ValueError) as error:
            raise DamagedCrop(crop, f"a tile does not decompress ({error})") from None
        tile[: size[0], : size[1]] = planes[0] + (planes[1] << 8) - _BIAS if out.itemsize == 2 else planes[0]
    if out.shape[2] % 3 == 0:
        residuals[..., 0::3] += residuals[..., 1::3]
        residuals[..., 2::3] += residuals[..., 1::3]
    pixels = residuals.cumsum(1, out.dtype).cumsum(2, out.dtype).reshape(len(ys), len(xs), _SIDE, _SIDE, -1)
    canvas = pixels.swapaxes(1, 2).reshape(len(ys) * _SIDE, len(xs) * _SIDE, -1)
    out[:] = canvas[top % _SIDE :, left % _SIDE :][:rows, :columns]
