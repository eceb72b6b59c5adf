"""Reads TGA with Pillow. Its decoder is called directly, so that no global setting can make it pad a truncated file."""

import io
from typing import Any

import numpy as np
import PIL.Image
from PIL.TgaImagePlugin import TgaImageFile

from cropfeed.transforms.codecs import colour
from cropfeed.transforms.codecs.header import (
    FileBytes,
    FileBytesIO,
    Layout,
    as_damage,
    damaged,
    unknown_bands,
    unreadable,
)
from cropfeed.transforms.codecs.pictures.animation import PILLOW_ERRORS
from cropfeed.transforms.image import Image

_ALPHA_BITS, _RIGHT_TO_LEFT, _MIRRORED = 0x0F, 0x10, 2
_FOOTER = b"TRUEVISION-XFILE.\0"
_ALPHA_KIND_AT = 494  # in the extension area
_UNSAID, _STRAIGHT, _PREMULTIPLIED = 2, 3, 4


def read_layout(source: FileBytes) -> Layout:
    picture, (flags,) = _open(FileBytesIO(source)), source.exactly(17, 1)
    if picture.mode == "P":
        channels = colour.palette_channels(_palette(picture)) + _palette(picture).shape[1] - 3
    else:
        has_alpha = picture.mode.endswith("A") and _alpha_kind(source) >= _STRAIGHT
        channels = (3 if picture.mode.startswith("RGB") else 1) + has_alpha
    return Layout(picture.height, picture.width, 1, _MIRRORED if flags & _RIGHT_TO_LEFT else 1, channels=channels)


def read_samples(data: bytes) -> Image:
    picture = _open(io.BytesIO(data))
    ((decoder, _, start, settings),) = picture.tile
    with as_damage(ValueError):
        samples = np.asarray(
            PIL.Image.frombytes(picture.mode, picture.size, memoryview(data)[start:], decoder, settings)
        )
    if picture.mode == "P":
        return colour.look_up(samples, _palette(picture))
    samples = np.atleast_3d(samples)
    if not picture.mode.endswith("A"):
        return samples
    kind, extra = _alpha_kind(FileBytes(data)), samples[..., -1]
    if kind == _UNSAID and extra.min() != extra.max():
        raise unknown_bands(samples.shape[2], "its colours and one without a name", "save it as a PNG")
    # Many writers declare alpha and leave it zero; viewers show such files as opaque.
    if kind < _STRAIGHT or not extra.any():
        return samples[..., :-1]
    return colour.unpremultiply(samples) if kind == _PREMULTIPLIED else samples


def _open(file: Any) -> Any:
    with as_damage(*PILLOW_ERRORS):
        picture = TgaImageFile(file)
    if not picture.tile or picture.mode == "1":
        raise unreadable("a TGA file of an unusual depth")
    return picture


def _palette(picture: Any) -> Image:
    stored, entries = picture.palette.getdata()
    mode, count = "RGBA" if stored == "BGRA" else "RGB", len(entries) // (2 if "15" in stored else len(stored))
    if not count:
        raise damaged("it has no palette")
    return np.asarray(PIL.Image.frombytes(mode, (count, 1), entries, "raw", "BGR;15" if "15" in stored else stored))[0]


def _alpha_kind(source: FileBytes) -> int:
    """Says what the last channel means. Viewers ignore the one spare bit of 16-bit colour."""
    kind, bits, flags = source.unpack("2xB13xBB", 0)
    if (kind & 7, bits) == (2, 16):
        return 0
    if source.size > 44 and source.up_to(source.size - len(_FOOTER), len(_FOOTER)) == _FOOTER:
        (extension,) = source.unpack("<I", source.size - len(_FOOTER) - 8)
        if extension:
            return source.exactly(extension + _ALPHA_KIND_AT, 1)[0]
    return _STRAIGHT if flags & _ALPHA_BITS else _UNSAID
