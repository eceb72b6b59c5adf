"""How pixels lie in a record. An encoding is a way to write an image, and a way to read boxes of it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cropfeed.errors import BadExample
from cropfeed.records.crops import SLACK, Boxes, DamagedCrop
from cropfeed.records.memory import Memory
from cropfeed.records.shard_bytes import ShardBytes
from cropfeed.records.tfrecord import Piece
from cropfeed.transforms.codecs.decode import Decoding, decode_stored
from cropfeed.transforms.codecs.files import encode_png
from cropfeed.transforms.image import Image


class Encoding(NamedTuple):
    write: Callable[[Image, bytes | None, Decoding], Piece]
    """Is also given the file that `decode_stored` turns into the image, if there is one."""
    read: Callable[[ShardBytes, np.ndarray, int, Decoding], Boxes]
    """From cuts and the number of channels. Raises `DamagedCrop`."""


def _write_raw(image: Image, _file: bytes | None, _decoding: Decoding) -> Piece:
    return np.ascontiguousarray(image).reshape(-1).view(np.uint8)


def _read_raw(shards: ShardBytes, cuts: np.ndarray, channels: int, _decoding: Decoding) -> Boxes:
    pixel = cuts["itemsize"] * channels
    row_bytes = cuts["width"] * pixel
    starts = cuts["offset"] + cuts["top"] * row_bytes + cuts["left"] * pixel
    located = shards.locate(cuts["shard"], starts, (cuts["rows"] - 1) * row_bytes + cuts["columns"] * pixel + SLACK)
    return Boxes(located.addresses, row_bytes, located.owner)


def _write_tiles(image: Image, _file: bytes | None, _decoding: Decoding) -> Piece:
    from cropfeed.records import tiles

    return tiles.encode(image)


def _read_tiles(shards: ShardBytes, cuts: np.ndarray, channels: int, _decoding: Decoding) -> Boxes:
    from cropfeed.records import tiles

    return tiles.read(shards, cuts, channels)


def _write_source(image: Image, file: bytes | None, decoding: Decoding) -> Piece:
    # A PNG cannot hold stacked inputs, so they lie one below the other.
    return file or encode_png(np.vstack(np.dsplit(image, image.shape[2] // decoding.channels)))


def _read_source(shards: ShardBytes, cuts: np.ndarray, channels: int, decoding: Decoding) -> Boxes:
    files = shards.locate(cuts["shard"], cuts["offset"], cuts["length"])
    row_bytes = cuts["columns"] * channels * cuts["itemsize"]
    sizes = cuts["rows"] * row_bytes
    # Only the boxes are kept: the whole images of a batch can be a hundred times as large.
    memory, starts = np.empty(sizes.sum() + SLACK, np.uint8), np.cumsum(sizes) - sizes
    for cut, address, start in zip(cuts, files.addresses.tolist(), starts, strict=True):
        _, _, length, height, width, itemsize, top, left, rows, columns = cut.tolist()
        try:
            image = decode_stored(Memory(address, length).array().tobytes(), decoding)
        except BadExample as error:
            raise DamagedCrop(cut, f"its file {error}") from None
        parts = channels // decoding.channels
        if image.itemsize != itemsize or len(image) < parts * height or image.shape[1] < width:
            raise DamagedCrop(cut, "its file has another size")
        box = np.ndarray((rows, columns, parts, decoding.channels), image.dtype, memory, start)
        for part in range(parts):
            box[:, :, part] = image[part * height + top :, left:][:rows, :columns]
    return Boxes(memory.ctypes.data + starts, row_bytes, memory)


ENCODINGS = {
    "raw": Encoding(_write_raw, _read_raw),
    "tiles": Encoding(_write_tiles, _read_tiles),
    "source": Encoding(_write_source, _read_source),
}
