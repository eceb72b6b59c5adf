"""How pixels lie in a record. An encoding is a way to write an image, and a way to read crops of it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cropfeed.errors import BadExample
from cropfeed.records.crops import SLACK, CropPixels, DamagedCrop
from cropfeed.records.memory import Memory
from cropfeed.records.shard_bytes import ShardBytes
from cropfeed.records.tfrecord import Buffer
from cropfeed.transforms.codecs.decode import Decoding, decode_stored
from cropfeed.transforms.codecs.files import encode_png
from cropfeed.transforms.image import Image


class Encoding(NamedTuple):
    write: Callable[[Image, bytes | None, Decoding], Buffer]
    """It is given the image, and the file that `decode_stored` turns into that image if there is one."""
    read: Callable[[ShardBytes, np.ndarray, int, Decoding], CropPixels]
    """It is given the crops and the number of channels, and may raise `DamagedCrop`."""


def _write_raw(image: Image, _file: bytes | None, _decoding: Decoding) -> Buffer:
    return np.ascontiguousarray(image).reshape(-1).view(np.uint8)


def _read_raw(shards: ShardBytes, crops: np.ndarray, channels: int, _decoding: Decoding) -> CropPixels:
    pixel = crops["itemsize"] * channels
    row_bytes = crops["width"] * pixel
    starts = crops["offset"] + crops["top"] * row_bytes + crops["left"] * pixel
    loaded = shards.load(crops["shard"], starts, (crops["rows"] - 1) * row_bytes + crops["columns"] * pixel + SLACK)
    return CropPixels(loaded.addresses, row_bytes, loaded.owner)


def _write_tiles(image: Image, _file: bytes | None, _decoding: Decoding) -> Buffer:
    from cropfeed.records import tiles

    return tiles.encode(image)


def _read_tiles(shards: ShardBytes, crops: np.ndarray, channels: int, _decoding: Decoding) -> CropPixels:
    from cropfeed.records import tiles

    return tiles.read(shards, crops, channels)


def _write_source(image: Image, file: bytes | None, decoding: Decoding) -> Buffer:
    # A PNG cannot hold stacked inputs, so they lie one below the other.
    return file or encode_png(np.vstack(np.dsplit(image, image.shape[2] // decoding.channels)))


def _read_source(shards: ShardBytes, crops: np.ndarray, channels: int, decoding: Decoding) -> CropPixels:
    files = shards.load(crops["shard"], crops["offset"], crops["length"])
    row_bytes = crops["columns"] * channels * crops["itemsize"]
    sizes = crops["rows"] * row_bytes
    # Only the crops are kept, since the whole images of a batch can be a hundred times as large.
    memory, starts = np.empty(sizes.sum() + SLACK, np.uint8), np.cumsum(sizes) - sizes
    for crop, address, start in zip(crops, files.addresses.tolist(), starts, strict=True):
        _, _, length, height, width, itemsize, top, left, rows, columns = crop.tolist()
        try:
            image = decode_stored(Memory(address, length).array().tobytes(), decoding)
        except BadExample as error:
            raise DamagedCrop(crop, f"its file {error.text}") from None
        parts = channels // decoding.channels
        if image.itemsize != itemsize or len(image) < parts * height or image.shape[1] < width:
            raise DamagedCrop(crop, "its file has another size")
        pixels = np.ndarray((rows, columns, parts, decoding.channels), image.dtype, memory, start)
        for part in range(parts):
            pixels[:, :, part] = image[part * height + top :, left:][:rows, :columns]
    return CropPixels(memory.ctypes.data + starts, row_bytes, memory)


ENCODINGS = {
    "raw": Encoding(_write_raw, _read_raw),
    "tiles": Encoding(_write_tiles, _read_tiles),
    "source": Encoding(_write_source, _read_source),
}
