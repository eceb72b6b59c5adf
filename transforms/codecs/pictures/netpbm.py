"""Reads Netpbm: PBM, PGM and PPM, as text or binary, and PAM.

Pillow cannot read PAM, reduces a PPM of 16 bits to 8, and rounds differently where the maximum is not 255.
"""

import re
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cropfeed.errors import BadExample
from cropfeed.transforms.codecs import colour
from cropfeed.transforms.codecs.header import FileBytes, Layout, as_damage, damaged, truncated, unknown_bands
from cropfeed.transforms.image import Image

_LONGEST_HEADER = 1 << 14
_COMMENT = rb"#[^\r\n]*+"
_NUMBER = rb"(?:\s|" + _COMMENT + rb")++(\d{1,10}+)"
_HEADER_END = rb"(?:" + _COMMENT + rb")?\s"
_BITMAP_HEADER = re.compile(rb"P[14]" + _NUMBER * 2 + _HEADER_END)
_PIXMAP_HEADER = re.compile(rb"P[2356]" + _NUMBER * 3 + _HEADER_END)
_PAM_CHANNELS = {b"BLACKANDWHITE": 1, b"GRAYSCALE": 1, b"RGB": 3}


class _NetpbmHeader(NamedTuple):
    kind: bytes
    pixels_at: int
    width: int
    height: int
    maximum: int
    channels: int


def read_layout(source: FileBytes) -> Layout:
    netpbm = _read_header(source)
    return Layout(netpbm.height, netpbm.width, 1 if netpbm.maximum <= 255 else 2, channels=netpbm.channels)


def read_samples(data: bytes) -> Image:
    kind, start, width, height, maximum, channels = _read_header(FileBytes(data))
    count = height * width * channels
    if kind in b"123":
        samples = _parse_text(data[start:], count, one_digit_each=kind == b"1")
    else:
        dtype = np.dtype(np.uint8 if maximum <= 255 else ">u2")
        stored = height * ((width + 7) // 8) if kind == b"4" else count
        spare = len(data) - start - stored * dtype.itemsize
        if spare < 0:
            raise truncated()
        # A header written in text mode ends in two bytes, where the standard has one.
        start += spare == 1 and data[start - 1 : start + 1] == b"\r\n"
        samples = np.frombuffer(data, dtype, stored, start)
        if kind == b"4":
            samples = colour.unpack_bits(samples.reshape(height, -1), 1, width)
    pixels = colour.stretch(samples.reshape(height, width, channels), maximum)
    return ~pixels if kind in b"14" else pixels


def count_frames(data: bytes) -> int:
    """Counts the images of a binary file, which may hold several, one straight after the other."""
    source = FileBytes(data)
    count = position = 0
    with suppress(BadExample):
        while data.startswith((b"P4", b"P5", b"P6", b"P7"), position):
            kind, start, width, height, maximum, channels = _read_header(source, position)
            row_size = (width + 7) // 8 if kind == b"4" else width * channels * (1 if maximum <= 255 else 2)
            count, position = count + 1, position + start + height * row_size
    return max(count, 1)


def _read_header(source: FileBytes, position: int = 0) -> _NetpbmHeader:
    head = source.up_to(position, _LONGEST_HEADER)
    kind = head[1:2]
    if found := _BITMAP_HEADER.match(head):
        netpbm = _NetpbmHeader(kind, found.end(), int(found[1]), int(found[2]), 1, 1)
    elif found := _PIXMAP_HEADER.match(head):
        netpbm = _NetpbmHeader(
            kind, found.end(), int(found[1]), int(found[2]), int(found[3]), 3 if kind in b"36" else 1
        )
    elif kind == b"7" and (found := re.search(rb"\nENDHDR\n", head)):
        netpbm = _parse_pam_header(head[: found.end()])
    else:
        raise damaged("its Netpbm header is incomplete")
    if not 1 <= netpbm.maximum <= 65535:
        raise damaged(f"its maximum value is {netpbm.maximum}")
    return netpbm


def _parse_pam_header(header: bytes) -> _NetpbmHeader:
    fields = dict(re.findall(rb"(?m)^(\w+)[ \t]+(\w+)", header))
    with as_damage(KeyError, ValueError):
        width, height, maximum, depth = (int(fields[name]) for name in (b"WIDTH", b"HEIGHT", b"MAXVAL", b"DEPTH"))
    meaning = fields.get(b"TUPLTYPE", b"RGB" if depth == 3 else b"GRAYSCALE")
    colours = _PAM_CHANNELS.get(meaning.removesuffix(b"_ALPHA"))
    if colours is None or depth != colours + meaning.endswith(b"_ALPHA"):
        names = fields.get(b"TUPLTYPE", b"without names").decode()
        raise unknown_bands(depth, names, "save it as a grey or RGB image, or as a TIFF with all its bands")
    return _NetpbmHeader(b"7", len(header), width, height, maximum, depth)


def _parse_text(text: bytes, count: int, one_digit_each: bool) -> NDArray[Any]:
    text = re.sub(_COMMENT, b"", text).partition(b"P")[0]  # another image may follow
    if re.search(rb"[^\d\s]", text):
        raise damaged("its pixels are not all numbers")
    if one_digit_each:
        samples: NDArray[Any] = np.frombuffer(text.translate(None, b" \t\n\v\f\r"), np.uint8) - ord("0")
    else:
        samples = np.fromstring(text.strip(), np.int64, sep=" ")
    # The standard puts white space after every number: without it, the last one may have lost digits.
    if len(samples) < count or (len(samples) == count and not one_digit_each and not text[-1:].isspace()):
        raise truncated()
    return samples[:count]
