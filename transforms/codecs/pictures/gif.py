"""Reads the first frame of a GIF with Pillow's LZW decoder, and has Pillow play an animation.

The first frame's blocks are parsed here, because Pillow's own parser obeys global settings: its limit on pixels, and
the flag that makes it pad a truncated file.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import PIL.Image
import PIL.ImageFile

from cropfeed.errors import BadExample
from cropfeed.transforms.codecs import colour
from cropfeed.transforms.codecs.header import FileBytes, Layout, as_damage, damaged
from cropfeed.transforms.codecs.pictures.animation import Animation, play_with_pillow
from cropfeed.transforms.image import Image

_SCREEN_SIZE = 13
_EXTENSION, _FRAME, _TRAILER, _GRAPHIC_CONTROL = 0x21, 0x2C, 0x3B, 0xF9
_HAS_PALETTE, _INTERLACED = 0x80, 0x40


class _GifFrame(NamedTuple):
    layout: Layout
    left: int
    top: int
    width: int
    height: int
    interlaced: bool
    palette: bytes
    transparent: int | None
    pixels_at: int


def read_layout(source: FileBytes) -> Layout:
    frame = next(_frames(source))
    return frame.layout._replace(channels=_count_channels([frame]))


def read_samples(data: bytes) -> Image:
    source = FileBytes(data)
    frame = next(_frames(source))
    indices = _read_indices(source, frame)
    colours = np.frombuffer(frame.palette, np.uint8).reshape(-1, 3)
    palette = np.column_stack([colours, np.full(len(colours), 255, np.uint8)])
    if frame.transparent is not None:
        palette = np.pad(palette, ((0, max(frame.transparent + 1 - len(palette), 0)), (0, 0)))
        palette[frame.transparent, 3] = 0
    # The part of the screen that the frame does not cover is transparent, as in a browser.
    screen = np.zeros((frame.layout.height, frame.layout.width, 4), np.uint8)
    screen[frame.top :, frame.left :][: frame.height, : frame.width] = colour.look_up(indices, palette)
    return screen


def count_frames(data: bytes) -> int:
    count = 0
    with suppress(BadExample):  # a file that ends after the first frame has lost no pixel that is used
        for _ in _frames(FileBytes(data)):
            count += 1
    return count


def open_frames(source: FileBytes) -> Animation | None:
    from PIL.GifImagePlugin import GifImageFile

    data = source.whole()
    source = FileBytes(data)
    frames = list(_frames(source))
    if len(frames) == 1:
        return None
    if any(frame.layout != frames[0].layout for frame in frames):
        raise damaged("a frame lies outside its screen")

    def play() -> Iterator[Image]:
        for frame, samples in zip(frames, play_with_pillow(GifImageFile, data, len(frames)), strict=True):
            if PIL.ImageFile.LOAD_TRUNCATED_IMAGES:  # Pillow has padded any damaged frame
                _read_indices(source, frame)
            yield samples

    return Animation(len(frames), frames[0].layout._replace(channels=_count_channels(frames)), None, play)


def _count_channels(frames: list[_GifFrame]) -> int:
    """In a later frame, a transparent pixel only shows the frame before."""
    first, palettes = frames[0], b"".join({frame.palette for frame in frames})
    has_alpha = first.transparent is not None or (first.height, first.width) != first.layout[:2]
    return colour.palette_channels(np.frombuffer(palettes, np.uint8).reshape(-1, 3)) + has_alpha


def _read_indices(source: FileBytes, frame: _GifFrame) -> Image:
    start = frame.pixels_at + 1
    code_size = source.exactly(frame.pixels_at, 1)[0]
    codes = source.whole()[start : _skip_blocks(source, start)]
    if not frame.width * frame.height:
        raise damaged("a frame is empty")
    with as_damage(ValueError):
        size = frame.width, frame.height
        return np.asarray(PIL.Image.frombytes("P", size, codes, "gif", code_size, frame.interlaced, -1))


def _frames(source: FileBytes) -> Iterator[_GifFrame]:
    """Yields at least one frame, or raises `BadExample`."""
    screen_width, screen_height, flags = source.unpack("<6xHHB", 0)
    palette = _read_palette(source, _SCREEN_SIZE, flags)
    position, transparent, has_frame = _SCREEN_SIZE + len(palette), None, False
    while True:
        introducer = source.exactly(position, 1)[0]
        if introducer == _FRAME:
            left, top, width, height, flags = source.unpack("<xHHHHB", position)
            local = _read_palette(source, position + 10, flags)
            layout = Layout(max(screen_height, top + height), max(screen_width, left + width), 1)
            pixels_at, interlaced = position + 10 + len(local), bool(flags & _INTERLACED)
            yield _GifFrame(layout, left, top, width, height, interlaced, local or palette, transparent, pixels_at)
            position, transparent, has_frame = _skip_blocks(source, pixels_at + 1), None, True
        elif introducer == _EXTENSION:
            label, flags, index = source.unpack("xBxBxxB", position)
            if label == _GRAPHIC_CONTROL:
                transparent = index if flags & 1 else None
            position = _skip_blocks(source, position + 2)
        elif introducer == 0:
            position += 1
        elif introducer == _TRAILER and has_frame:
            return
        else:
            raise damaged("it has no frame" if introducer == _TRAILER else "it has a block of no known kind")


def _read_palette(source: FileBytes, position: int, flags: int) -> bytes:
    return source.exactly(position, 3 * (2 << (flags & 7))) if flags & _HAS_PALETTE else b""


def _skip_blocks(source: FileBytes, position: int) -> int:
    while length := source.exactly(position, 1)[0]:
        position += 1 + length
    return position + 1
