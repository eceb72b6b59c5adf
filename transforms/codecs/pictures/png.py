"""Reads PNG, with libdeflate and `png_kernel`."""

import struct
import zlib
from collections.abc import Iterator
from functools import partial
from itertools import takewhile
from typing import NamedTuple

import imagecodecs
import numpy as np

from cropfeed.transforms.codecs import colour
from cropfeed.transforms.codecs.header import (
    FileBytes,
    Layout,
    damaged,
    exif_orientation,
    require_memory,
    truncated,
    unreadable,
)
from cropfeed.transforms.codecs.pictures.animation import Animation, play_png
from cropfeed.transforms.codecs.profiles import Profile, chromaticity_profile, cicp_profile, embedded_profile
from cropfeed.transforms.image import Image

_SIGNATURE_SIZE = 8
_FRAMING = 12  # a chunk's length, type and checksum
_FRAME_CONTROL_SIZE = 26
_INDEXED = 3
_CHANNELS = {0: 1, 2: 3, _INDEXED: 1, 4: 2, 6: 4}
_DEPTHS = {0: (1, 2, 4, 8, 16), 2: (8, 16), _INDEXED: (1, 2, 4, 8), 4: (8, 16), 6: (8, 16)}
# Each pass of an image: its first row and column, and the steps between its rows and columns.
_ONE_PASS = ((0, 0, 1, 1),)
_ADAM7 = ((0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1))
_BEST_DEFLATE_RATIO = 1032
_SURPLUS = 4096  # bytes that a sloppy encoder may have compressed after the last row
_LARGEST_PROFILE = 1 << 24
_UNIT = 100_000  # of the numbers in gAMA and cHRM


class _PngHeader(NamedTuple):
    width: int
    height: int
    bits: int
    colour_type: int
    compression: int
    filtering: int
    interlaced: int

    def row_size(self, width: int) -> int:
        return (width * _CHANNELS[self.colour_type] * self.bits + 7) // 8


def read_layout(source: FileBytes) -> Layout:
    png = _read_header(source.exactly(0, _SIGNATURE_SIZE + _FRAMING + 13))
    channels = _count_channels(source, png)
    return Layout(png.height, png.width, 2 if png.bits == 16 else 1, _find_orientation(source), channels=channels)


def read_samples(data: bytes) -> Image:
    png = _read_header(data)
    compressed, chunks = _read_chunks(data)
    samples = _decompress(png, compressed)
    transparent = chunks[b"tRNS"]
    if png.colour_type == _INDEXED:
        if len(chunks[b"PLTE"]) % 3:
            raise damaged("its palette is incomplete")
        palette = np.frombuffer(chunks[b"PLTE"], np.uint8).reshape(-1, 3)
        if transparent:
            alpha = np.frombuffer(transparent.ljust(len(palette), b"\xff"), np.uint8, len(palette))
            palette = np.column_stack([palette, alpha])
        return colour.look_up(samples[..., 0], palette)
    top = 2**png.bits - 1
    if png.colour_type in (0, 2) and len(transparent) == 2 * samples.shape[2]:
        opaque = (samples != (np.frombuffer(transparent, ">u2") & top)).any(axis=2)
        samples = np.dstack([samples, opaque * samples.dtype.type(top)])
    return colour.stretch(samples, top)


def count_frames(data: bytes) -> int:
    chunks = _chunks_before_pixels(data)
    # If no fcTL chunk comes before it, the image that we read is not one of the frames of the animation.
    return max(1, int.from_bytes(chunks.get(b"acTL", b"")[:4]) + (b"fcTL" not in chunks))


def open_frames(source: FileBytes) -> Animation | None:
    """Leaves out a cover image, which only a viewer without animation shows."""
    position = _SIGNATURE_SIZE
    while (chunk := source.unpack(">I4s", position))[1] != b"acTL":
        if chunk[1] == b"IDAT":
            return None
        position += chunk[0] + _FRAMING
    layout, data = read_layout(source), source.whole()
    _, chunks = _read_chunks(data, b"acTL", b"fcTL", b"fdAT")
    count = int.from_bytes(chunks[b"acTL"][:4])
    if not count or len(chunks[b"fcTL"]) != count * _FRAME_CONTROL_SIZE:
        raise damaged(f"it does not have the {count} frames that it declares")
    if _read_header(data).colour_type == _INDEXED and set(chunks[b"tRNS"]) - {0, 255}:
        raise unreadable("an animation with translucent colours in its palette")  # FFmpeg cannot blend them
    return Animation(count, layout, read_profile(data), partial(play_png, data))


def read_profile(data: bytes) -> Profile | None:
    """Takes the colour chunks in the order of precedence that the standard gives them."""
    chunks = _chunks_before_pixels(data)
    if len(code_points := chunks.get(b"cICP", b"")) == 4 and (profile := cicp_profile(*code_points[:2])):
        return profile
    if b"iCCP" in chunks:
        try:
            icc = zlib.decompressobj().decompress(chunks[b"iCCP"].partition(b"\0")[2][1:], _LARGEST_PROFILE)
        except zlib.error:
            require_memory()
            icc = b""
        is_colour = _read_header(data).colour_type & 2
        if profile := embedded_profile(icc, 3 if is_colour else 1):
            return profile
    gamma, points = int.from_bytes(chunks.get(b"gAMA", b"")[:4]), chunks.get(b"cHRM", b"")
    if b"sRGB" in chunks or not (gamma or points):
        return None
    chromaticities = tuple(value / _UNIT for value in struct.unpack(">8I", points)) if len(points) == 32 else None
    return chromaticity_profile(chromaticities, _UNIT / gamma if gamma else None)


def _chunks_before_pixels(data: bytes) -> dict[bytes, bytes]:
    before = takewhile(lambda chunk: chunk[0] != b"IDAT", _chunks(data))
    return {kind: data[start:end] for kind, start, end in before}


def _chunks(data: bytes) -> Iterator[tuple[bytes, int, int]]:
    """Yields the kind of each complete chunk, and the start and end of its contents."""
    position = _SIGNATURE_SIZE
    while position + _FRAMING <= len(data):
        length, kind = struct.unpack_from(">I4s", data, position)
        if position + length + _FRAMING <= len(data):
            yield kind, position + 8, position + 8 + length
        position += length + _FRAMING


def _read_header(data: bytes) -> _PngHeader:
    if data[12:16] == b"CgBI":
        raise unreadable("in Apple's own variant of PNG")
    if data[12:16] != b"IHDR":
        raise damaged("it does not begin with a PNG header")
    png = _PngHeader._make(struct.unpack_from(">IIBBBBB", data, 16))
    if png.bits not in _DEPTHS.get(png.colour_type, ()) or png.compression or png.filtering or png.interlaced > 1:
        raise damaged("its header names no kind of PNG")
    return png


def _count_channels(source: FileBytes, png: _PngHeader) -> int:
    """A palette gives its colours, and a tRNS chunk adds alpha."""
    channels, position = _CHANNELS[png.colour_type], _SIGNATURE_SIZE
    while png.colour_type < 4:
        length, kind = source.unpack(">I4s", position)
        if kind == b"PLTE" and png.colour_type == _INDEXED:
            palette = source.exactly(position + 8, min(length // 3, 256) * 3)
            channels = colour.palette_channels(np.frombuffer(palette, np.uint8).reshape(-1, 3))
        elif kind in (b"tRNS", b"IDAT", b"IEND"):
            return channels + (kind == b"tRNS")
        position += length + _FRAMING
    return channels


def _find_orientation(source: FileBytes) -> int:
    """Looks for EXIF both before and after the pixels, since ImageMagick puts it after them."""
    position, may_skip = _SIGNATURE_SIZE, True
    while True:
        length, kind = source.unpack(">I4s", position)
        if kind == b"IEND":
            return 1
        if kind == b"eXIf":
            return exif_orientation(source.exactly(position + 8, length))
        step = length + _FRAMING
        if kind == b"IDAT" and may_skip:
            # Encoders cut the pixels into chunks of one size, so skipping to the last one saves hundreds of reads.
            may_skip = False
            last = position + (source.size - _FRAMING - 1 - position) // step * step
            if last > position and source.up_to(last, 8)[4:] == b"IDAT":
                step = last - position
        position += step


def _read_chunks(data: bytes, *others: bytes) -> tuple[Image, dict[bytes, bytes]]:
    """Returns the compressed pixels and the other chunks that decide them, all checked. No other damage does harm."""
    # Reading a header must not import Numba.
    from cropfeed.transforms.codecs.pictures.png_kernel import join_pixel_chunks

    joined, positions = np.empty(len(data), np.uint8), np.empty(len(data) // _FRAMING, np.int64)
    size, expected, count = join_pixel_chunks(np.frombuffer(data, np.uint8), _SIGNATURE_SIZE, joined, positions)
    if imagecodecs.deflate_crc32(joined[:size]) != expected:
        raise damaged("its IDAT chunk fails its checksum")
    parts: dict[bytes, list[memoryview]] = {kind: [] for kind in (b"IHDR", b"PLTE", b"tRNS", b"IEND", *others)}
    view = memoryview(data)
    for position in positions[:count].tolist():
        length, kind = struct.unpack_from(">I4s", data, position)
        start, end = position + 8, position + 8 + length
        contents, checksum = view[start:end], int.from_bytes(view[end : end + 4])
        if kind in parts:
            if zlib.crc32(view[start - 4 : end]) != checksum:
                raise damaged(f"its {kind.decode()} chunk fails its checksum")
            parts[kind].append(contents)
        elif kind == b"eXIf" or not kind.isalpha() or kind[:1].isupper():
            if zlib.crc32(view[start - 4 : end]) != checksum:
                raise damaged("a chunk fails its checksum")
        elif zlib.crc32(contents, zlib.crc32(b"tRNS")) == checksum:
            raise damaged("its tRNS chunk has lost its name")
        if kind == b"IEND":
            return joined[:size], {kind: b"".join(pieces) for kind, pieces in parts.items()}
    raise truncated()


def _decompress(png: _PngHeader, compressed: Image) -> Image:
    from cropfeed.transforms.codecs.pictures.png_kernel import headroom, unfilter

    channels = _CHANNELS[png.colour_type]
    passes = []
    for top, left, down, across in _ADAM7 if png.interlaced else _ONE_PASS:
        height, width = len(range(top, png.height, down)), len(range(left, png.width, across))
        if height and width:
            passes.append((np.s_[top::down, left::across], height, width))
    size = sum(height * (png.row_size(width) + 1) for _, height, width in passes)
    if size > len(compressed) * _BEST_DEFLATE_RATIO:
        raise damaged("it has too few pixels for its size")
    # One buffer holds the filtered rows and then the pixels, since allocating another costs as much as unfiltering.
    start = headroom(png.row_size(png.width), png.height)
    buffer = np.empty(start + size + _SURPLUS, np.uint8)
    try:
        inflated = imagecodecs.deflate_decode(compressed, out=buffer[start:])
    except imagecodecs.DeflateError:
        raise damaged("its pixels do not decompress") from None
    if len(inflated) < size:
        raise damaged("it has too few pixels for its size")

    def next_pass(height: int, width: int) -> Image:
        nonlocal start
        row_size = png.row_size(width)
        if not unfilter(buffer, start, height, row_size, png.row_size(1)):
            raise damaged("a row has an unknown filter")
        start += height * (row_size + 1)
        rows = buffer[row_size : (height + 1) * row_size].reshape(height, row_size)
        values = rows.view(">u2") if png.bits == 16 else colour.unpack_bits(rows, png.bits, width * channels)
        return values.reshape(height, width, channels)

    if not png.interlaced:
        return next_pass(png.height, png.width)
    samples = np.empty((png.height, png.width, channels), np.uint16 if png.bits == 16 else np.uint8)
    for place, height, width in passes:
        samples[place] = next_pass(height, width)
    return samples
