"""How pixels lie in a record. An encoding is a way to write an image, and a way to read crops of it."""

import ctypes
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cropfeed.errors import BadExample, Error
from cropfeed.messages import option
from cropfeed.records.crops import SLACK, CropPixels, DamagedCrop
from cropfeed.records.manifest import OLD_TILES
from cropfeed.records.shard_bytes import ShardBytes
from cropfeed.records.tfrecord import Buffer
from cropfeed.transforms.codecs.decode import Decoding, decode_stored
from cropfeed.transforms.codecs.files import encode_png
from cropfeed.transforms.codecs.header import MAX_PIXELS
from cropfeed.transforms.image import Image

MOST_PNG_CHANNELS = 4


class ImageToStore(NamedTuple):
    image: Image
    role: str
    key: bytes
    file: bytes | None
    """The file that `decode_stored` turns into the image, if there is one."""
    decoding: Decoding


class StoredRole(NamedTuple):
    """The images of one role in a split."""

    name: str
    channels: int
    shards: ShardBytes
    key_text: np.ndarray
    decoding: Decoding


def _write_raw(given: ImageToStore) -> Buffer:
    return np.ascontiguousarray(given.image).reshape(-1).view(np.uint8)


def _read_raw(role: StoredRole, crops: np.ndarray, _pending: bool) -> CropPixels:
    pixel = crops["itemsize"] * role.channels
    row_bytes = crops["width"] * pixel
    starts = crops["offset"] + crops["top"] * row_bytes + crops["left"] * pixel
    lengths = (crops["rows"] - 1) * row_bytes + crops["columns"] * pixel + SLACK
    loaded = role.shards.load(crops["shard"], starts, lengths)
    return CropPixels(loaded.addresses, row_bytes, loaded.owner)


def _write_tiles(given: ImageToStore) -> Buffer:
    from cropfeed.records.encodings import tiles

    return tiles.encode(given.image, given.role, given.key)


def _read_tiles(role: StoredRole, crops: np.ndarray, pending: bool) -> CropPixels:
    from cropfeed.records.encodings import tiles

    return tiles.read(role.shards, crops, role.channels, role.name, role.key_text, pending)


def _read_old_tiles(role: StoredRole, crops: np.ndarray, _pending: bool) -> CropPixels:
    from cropfeed.records.encodings import old_tiles

    pixels, arrays = _empty_crops(crops, role.channels)
    for crop, out in zip(crops, arrays, strict=True):
        old_tiles.read_crop(role.shards, crop, out)
    return pixels


def _write_source(given: ImageToStore) -> Buffer:
    # A PNG cannot hold stacked inputs or many bands, so they lie one below the other.
    channels, each = given.image.shape[2], given.decoding.channels
    if given.decoding.keep_channels:
        each = channels if channels <= MOST_PNG_CHANNELS else 1
    if not given.file and given.image.size // each > MAX_PIXELS:
        raise Error(
            f"The {given.role} of {given.key.decode(errors='replace')} is too large for a PNG with its {channels} "
            f"channels one below the other. Choose another {option('encoding')}."
        )
    return given.file or encode_png(np.vstack(np.dsplit(given.image, channels // each)))


def _read_source(role: StoredRole, crops: np.ndarray, _pending: bool) -> CropPixels:
    files = role.shards.load(crops["shard"], crops["offset"], crops["length"])
    # Only the crops are kept, since the whole images of a batch can be a hundred times as large.
    pixels, arrays = _empty_crops(crops, role.channels)
    for number, (crop, address, out) in enumerate(zip(crops.tolist(), files.addresses.tolist(), arrays, strict=True)):
        _, _, length, height, width, itemsize, top, left, rows, columns, *_ = crop
        try:
            image = decode_stored(ctypes.string_at(address, length), role.decoding)
        except BadExample as error:
            raise DamagedCrop(crops[number], f"its file {error.text}") from None
        count, spare = divmod(role.channels, image.shape[2])
        if spare or image.itemsize != itemsize or len(image) < count * height or image.shape[1] < width:
            raise DamagedCrop(crops[number], "its file has another size")
        for part in range(count):
            first, each = part * height + top, image.shape[2]
            out[..., part * each : (part + 1) * each] = image[first : first + rows, left : left + columns]
    return pixels


def _empty_crops(crops: np.ndarray, channels: int) -> tuple[CropPixels, list[np.ndarray]]:
    """Returns memory for the pixels of the crops, and an array for each that lies in it."""
    row_bytes = crops["columns"] * channels * crops["itemsize"]
    sizes = crops["rows"] * row_bytes
    memory, starts = np.empty(sizes.sum() + SLACK, np.uint8), np.cumsum(sizes) - sizes
    layouts = zip(crops[["rows", "columns", "itemsize"]].tolist(), starts.tolist(), strict=True)
    arrays = [np.ndarray((*size, channels), f"u{itemsize}", memory, start) for (*size, itemsize), start in layouts]
    return CropPixels(memory.ctypes.data + starts, row_bytes, memory), arrays


WRITERS: dict[str, Callable[[ImageToStore], Buffer]] = {
    "raw": _write_raw,
    "tiles": _write_tiles,
    "source": _write_source,
}
READERS: dict[str, Callable[[StoredRole, np.ndarray, bool], CropPixels]] = {
    "raw": _read_raw,
    "tiles": _read_tiles,
    "source": _read_source,
    OLD_TILES: _read_old_tiles,
}
"""A reader is given the crops, and the `pending` of `SplitReader.read_crops`. It may raise `DamagedCrop`."""
