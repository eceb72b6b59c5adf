"""Reads JPEG 2000 with OpenJPEG, through imagecodecs, which keeps every depth. Pillow walks the header's boxes."""

import struct
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL.Jpeg2KImagePlugin import BoxReader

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
from cropfeed.transforms.codecs.options import Decoding
from cropfeed.transforms.codecs.pictures.animation import PILLOW_ERRORS
from cropfeed.transforms.codecs.profiles import Profile, embedded_profile

_CODESTREAM = b"\xff\x4f\xff\x51"
_ENUMERATED = b"\1"
_RGB, _GREY, _YCC = 16, 17, 18
_SIGNED = 0x80
_COLOUR, _ALPHA, _PREMULTIPLIED = 0, 1, 2


class _Jpeg2000Header(NamedTuple):
    height: int
    width: int
    channels: int
    bits: int
    is_signed: bool
    last_channel: int
    """Whether it is a colour, alpha or premultiplied alpha."""
    icc: bytes
    codestream_at: int

    @property
    def has_alpha(self) -> bool:
        return self.channels in (2, 4) and self.last_channel in (_ALPHA, _PREMULTIPLIED)


def read_layout(source: FileBytes, decoding: Decoding) -> Layout:
    header = _read_header(source)
    if header.channels not in (1, 3) and not header.has_alpha and not decoding.keep_channels:
        raise unknown_bands(header.channels, "without names")
    itemsize = 1 if header.bits <= 8 and not header.is_signed else 2
    return Layout(header.height, header.width, itemsize, channels=header.channels)


def read_samples(data: bytes, decoding: Decoding) -> NDArray[Any]:
    header = _read_header(FileBytes(data))
    # Given the whole file, the decoder would convert the colours by its profile.
    with as_damage(imagecodecs.Jpeg2kError, ValueError, NotImplementedError):
        samples = imagecodecs.jpeg2k_decode(data[header.codestream_at :] if header.icc else data, numthreads=1)
    samples = np.atleast_3d(samples)
    if samples.shape[2] != header.channels:
        raise damaged("its channels do not match its header")
    if header.is_signed or header.bits > 16:
        return samples
    samples = colour.stretch(samples, 2**header.bits - 1)
    return colour.unpremultiply(samples) if header.has_alpha and header.last_channel == _PREMULTIPLIED else samples


def read_profile(data: bytes, decoding: Decoding) -> Profile | None:
    header = _read_header(FileBytes(data))
    return embedded_profile(header.icc, header.channels - header.has_alpha)


def _read_header(source: FileBytes) -> _Jpeg2000Header:
    boxes, start = ({}, 0) if source.up_to(0, 4) == _CODESTREAM else _read_boxes(source)
    right, bottom, left, top, channels = source.unpack(">8x4I16xH", start)
    depths = set(source.exactly(start + 42, 3 * channels)[::3])
    colours, meanings = boxes.get(b"colr", b""), boxes.get(b"cdef", b"")[2:]
    is_enumerated = colours.startswith(_ENUMERATED)
    with as_damage(struct.error):
        roles = sorted(struct.iter_unpack(">3H", meanings))
    is_in_order = all(kind != _COLOUR or place == channel + 1 for channel, kind, place in roles)
    if b"pclr" in boxes or (is_enumerated and int.from_bytes(colours[3:7]) not in (0, _RGB, _GREY, _YCC)):
        raise unreadable("a JPEG 2000 file with a palette, or in a colour space other than grey, RGB and YCbCr")
    if len(depths) != 1 or not is_in_order or any(kind in (_ALPHA, _PREMULTIPLIED) for _, kind, _ in roles[:-1]):
        raise unreadable("a JPEG 2000 file whose channels differ in depth or are out of order")
    (depth,) = depths
    header = _Jpeg2000Header(
        *(bottom - top, right - left, channels, (depth & ~_SIGNED) + 1, bool(depth & _SIGNED)),
        *(roles[-1][1] if roles else _COLOUR, b"" if is_enumerated else colours[3:], start),
    )
    if header.has_alpha and (header.is_signed or header.bits > 16):
        raise unreadable("a JPEG 2000 file with alpha that is signed or has over 16 bits")
    return header


def _read_boxes(source: FileBytes) -> tuple[dict[bytes, bytes], int]:
    """Returns the first box of each kind in the header, and the start of the codestream."""
    file: Any = FileBytesIO(source)
    boxes: dict[bytes, Any] = {}
    reader, position = BoxReader(file, source.size), 0
    with as_damage(*PILLOW_ERRORS):
        # The codestream's box may have no length, which Pillow refuses.
        while source.exactly(position + 4, 4) != b"jp2c":
            kind = reader.next_box_type()
            position = file.tell() + reader.remaining_in_box
            if kind == b"jp2h":
                header = reader.read_boxes()
                while header.has_next_box():
                    kind = header.next_box_type()
                    boxes.setdefault(kind, header.read_fields(f"{header.remaining_in_box}s")[0])
    start = source.up_to(position, 20).find(_CODESTREAM)
    if start < 0:
        raise damaged("it has no codestream")
    return boxes, position + start
