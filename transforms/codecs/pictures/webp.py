"""Reads WebP, still or animated, with libwebp."""

from collections.abc import Iterator
from functools import partial

import imagecodecs

from cropfeed.transforms.codecs.header import FileBytes, Layout, as_damage, damaged, exif_orientation, truncated
from cropfeed.transforms.codecs.pictures.animation import Animation, play_with_pillow
from cropfeed.transforms.codecs.profiles import Profile, embedded_profile
from cropfeed.transforms.image import Image

_FIRST_CHUNK = 12
_FOURTEEN_BITS = 0x3FFF
_ALPHA_FLAG = 0x10


def read_layout(source: FileBytes) -> Layout:
    riff_size, kind = source.unpack("<4xI4x4s", 0)
    if 8 + riff_size > source.size:
        raise truncated()
    start = _FIRST_CHUNK + 8
    if kind == b"VP8 ":
        width, height = source.unpack("<6xHH", start)
        return Layout(height & _FOURTEEN_BITS, width & _FOURTEEN_BITS, 1)
    if kind == b"VP8L":
        (sides,) = source.unpack("<xI", start)
        return Layout(
            (sides >> 14 & _FOURTEEN_BITS) + 1, (sides & _FOURTEEN_BITS) + 1, 1, channels=3 + (sides >> 28 & 1)
        )
    if kind == b"VP8X":
        width, height = (int.from_bytes(side, "little") + 1 for side in source.unpack("4x3s3s", start))
        has_alpha = bool(source.exactly(start, 1)[0] & _ALPHA_FLAG)
        return Layout(height, width, 1, exif_orientation(_read_chunk(source, b"EXIF")), channels=3 + has_alpha)
    raise damaged("its header names no kind of WebP")


def read_samples(data: bytes) -> Image:
    # An animation without frames has no index 0.
    with as_damage(imagecodecs.WebpError, IndexError):
        return imagecodecs.webp_decode(data, index=0)


def count_frames(data: bytes) -> int:
    return max(1, sum(kind == b"ANMF" for kind, _, _ in _chunks(FileBytes(data))))


def open_frames(source: FileBytes) -> Animation | None:
    from PIL.WebPImagePlugin import WebPImageFile

    layout, data = read_layout(source), source.whole()
    count = count_frames(data)
    play = partial(play_with_pillow, WebPImageFile, data, count)
    return Animation(count, layout, read_profile(data), play) if count > 1 else None


def read_profile(data: bytes) -> Profile | None:
    return embedded_profile(_read_chunk(FileBytes(data), b"ICCP"), 3)


def _read_chunk(source: FileBytes, wanted: bytes) -> bytes:
    """Returns the contents of the first chunk of this kind, or no bytes if there is none."""
    for kind, start, length in _chunks(source):
        if kind == wanted:
            return source.up_to(start, length)
    return b""


def _chunks(source: FileBytes) -> Iterator[tuple[bytes, int, int]]:
    """Yields the kind of each chunk, and the start and length of its contents."""
    (riff_size,) = source.unpack("<4xI", 0)
    position = _FIRST_CHUNK
    while position <= riff_size:
        kind, length = source.unpack("<4sI", position)
        yield kind, position + 8, length
        position += 8 + length + length % 2
