"""The `tiles` encoding: lossless tiles, each compressed alone, so that a crop costs what the crop weighs.

docs/format.md has the layout.
"""

import numpy as np
import zstandard
from imagecodecs import ZstdError, zstd_decode

from cropfeed.records import tile_kernel
from cropfeed.records.crops import CROP, SLACK, CropPixels, DamagedCrop
from cropfeed.records.memory import BufferPool
from cropfeed.records.shard_bytes import ShardBytes
from cropfeed.records.tile_kernel import BIAS, NUMBER_BYTES, SIDE
from cropfeed.transforms.image import Image

# Residuals hardly repeat. A poor search for matches leaves them to the Huffman coder: smaller, and faster to read.
_COMPRESSION = zstandard.ZstdCompressionParameters(
    strategy=zstandard.STRATEGY_FAST, min_match=7, hash_log=6, window_log=17, write_checksum=True
)
_BYTES_AT_ONCE = 1 << 20
"""Decompressed, and then restored while they are still in the cache."""
_BYTE = np.dtype(np.uint8)
_buffers = {purpose: BufferPool() for purpose in ("compressed", "residuals", "canvases")}


def encode(image: Image) -> bytes:
    height, width, _ = image.shape
    residuals = _residuals(image)
    planes = [residuals] if image.itemsize == 1 else [part.astype(np.uint8) for part in (residuals, residuals >> 8)]
    whole = np.zeros(1, CROP)
    whole["height"], whole["width"] = whole["rows"], whole["columns"] = height, width
    compress = zstandard.ZstdCompressor(compression_params=_COMPRESSION).compress
    tiles = []
    for number, top, left in tile_kernel.tiles_under(whole[0]).tolist():
        frames = [plane[top : top + SIDE, left : left + SIDE].tobytes() for plane in planes]
        frames[-1] += number.to_bytes(NUMBER_BYTES, "little")
        tiles.append(b"".join(map(compress, frames)))
    return np.cumsum([4 * len(tiles) + 4, *map(len, tiles)]).astype("<u4").tobytes() + b"".join(tiles)


def _residuals(image: Image) -> Image:
    """Differences down, then across, then from green; all wrap around, and start afresh in each tile."""
    down = image.copy()
    down[1:] -= image[:-1]
    down[::SIDE] = image[::SIDE]
    across = down.copy()
    across[:, 1:] -= down[:, :-1]
    across[:, ::SIDE] = down[:, ::SIDE]
    if image.shape[2] % 3 == 0:
        colours = across.reshape(-1, 3)
        colours[:, 0] -= colours[:, 1]
        colours[:, 2] -= colours[:, 1]
    return across if image.itemsize == 1 else across + BIAS


def read(shards: ShardBytes, crops: np.ndarray, channels: int) -> CropPixels:
    """Asks for all the tables, then for all the tiles, so that the disk or the network has many reads at once."""
    table_bytes = 4 * (-(-crops["height"] // SIDE) * -(-crops["width"] // SIDE) + 1)
    _check(crops, np.flatnonzero(table_bytes > crops["length"]), "it is shorter than its table")
    is_whole = crops["length"] <= shards.cheap_bytes
    heads = shards.load(crops["shard"], crops["offset"], np.where(is_whole, crops["length"], table_bytes), keep=True)
    runs, sizes, damaged = tile_kernel.find_runs(crops, heads.addresses, channels)
    _check(crops, [damaged], "its table of tiles is wrong")
    owners, starts, lengths = runs.T
    addresses, apart = heads.addresses[owners] + starts, ~is_whole[owners]
    rest = shards.load(crops["shard"][owners[apart]], (crops["offset"][owners] + starts)[apart], lengths[apart])
    addresses[apart] = rest.addresses

    pixel = channels * crops["itemsize"]
    inside = {side: crops[side] % SIDE for side in ("top", "left")}
    row_bytes = -(-(inside["left"] + crops["columns"]) // SIDE) * SIDE * pixel
    canvas_bytes = (inside["top"] + crops["rows"]) * row_bytes
    memory, address = _buffers["canvases"].take((int(canvas_bytes.sum()) + SLACK,), _BYTE)
    canvases = address + np.cumsum(canvas_bytes) - canvas_bytes

    def restore(first: int, end: int) -> None:
        ours, own_runs = slice(first, end), slice(*np.searchsorted(owners, (first, end)))
        residuals, source = _decompress(addresses[own_runs], lengths[own_runs], int(sizes[ours].sum()), channels)
        sources = source + np.cumsum(sizes[ours]) - sizes[ours]
        for itemsize in set(crops["itemsize"][ours].tolist()):
            wrong = tile_kernel.restorer(channels, itemsize)(crops[ours], sources, canvases[ours], row_bytes[ours])
            _check(crops[ours], [wrong], "a tile is in the wrong place")
        del residuals

    at_once = max(1, _BYTES_AT_ONCE // int(sizes.max()))
    for first in range(0, len(crops), at_once):
        try:
            restore(first, first + at_once)
        except (ZstdError, ValueError):
            # One at a time, to learn which.
            for number in range(first, min(first + at_once, len(crops))):
                try:
                    restore(number, number + 1)
                except (ZstdError, ValueError) as error:
                    raise DamagedCrop(crops[number], f"a tile does not decompress ({error})") from None
    return CropPixels(canvases + inside["top"] * row_bytes + inside["left"] * pixel, row_bytes, memory)


def _decompress(addresses: np.ndarray, lengths: np.ndarray, size: int, channels: int) -> tuple[np.ndarray, int]:
    """zstd reads frames that lie end to end in one call, without the GIL, and checks each one's checksum."""
    compressed, address = _buffers["compressed"].take((int(lengths.sum()),), _BYTE)
    tile_kernel.concatenate(addresses, lengths, address)
    # The kernel reads over a whole tile's width from the last row.
    residuals, address = _buffers["residuals"].take((size + 2 * SIDE * channels,), _BYTE)
    if len(zstd_decode(compressed, out=residuals[:size])) != size:
        raise ValueError("it is too short")
    return residuals, address


def _check(crops: np.ndarray, damaged: np.ndarray | list[int], reason: str) -> None:
    if len(damaged) and damaged[0] >= 0:
        raise DamagedCrop(crops[damaged[0]], reason)
