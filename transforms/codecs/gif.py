"""Reads the first frame of a GIF, with Pillow's LZW decoder.

The blocks are parsed here, because Pillow's own parser obeys global settings: its limit on pixels, and the flag that
makes it pad a truncated file.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import PIL.Image

from cropfeed.errors import BadExample
from cropfeed.transforms.codecs import colour
from cropfeed.transforms.codecs.header import FileBytes, Layout, as_damage, damaged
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
    return next(_frames(source)).layout


def read_samples(data: bytes) -> Image:
    source = FileBytes(data)
    frame = next(_frames(source))
    code_size = source.exactly(frame.pixels_at, 1)[0]
    codes = data[frame.pixels_at + 1 : _skip_blocks(source, frame.pixels_at + 1)]
    if not frame.width * frame.height:
        raise damaged("its first frame is empty")
    with as_damage(ValueError):
        indices = PIL.Image.frombytes("P", (frame.width, frame.height), codes, "gif", code_size, frame.interlaced, -1)
    colours = np.frombuffer(frame.palette, np.uint8).reshape(-1, 3)
    palette = np.column_stack([colours, np.full(len(colours), 255, np.uint8)])
    if frame.transparent is not None:
        palette = np.pad(palette, ((0, max(frame.transparent + 1 - len(palette), 0)), (0, 0)))
        palette[frame.transparent, 3] = 0
    # The part of the screen that the frame does not cover is transparent, as in a browser.
    screen = np.zeros((frame.layout.height, frame.layout.width, 4), np.uint8)
    screen[frame.top :, frame.left :][: frame.height, : frame.width] = colour.look_up(np.asarray(indices), palette)
    return screen


def count_frames(data: bytes) -> int:
    count = 0
    with suppress(BadExample):  # a file that ends after the first frame has lost no pixel that is used
        for _ in _frames(FileBytes(data)):
            count += 1
    return count


def _frames(source: FileBytes) -> Iterator[_GifFrame]:
    """Yields the frames, and raises `BadExample` when there is no further one."""
    screen_width, screen_height, flags = source.unpack("<6xHHB", 0)
    palette = _read_palette(source, _SCREEN_SIZE, flags)
    position, transparent = _SCREEN_SIZE + len(palette), None
    while True:
        introducer = source.exactly(position, 1)[0]
        if introducer == _FRAME:
            left, top, width, height, flags = source.unpack("<xHHHHB", position)
            local = _read_palette(source, position + 10, flags)
            layout = Layout(max(screen_height, top + height), max(screen_width, left + width), 1)
            pixels_at, interlaced = position + 10 + len(local), bool(flags & _INTERLACED)
            yield _GifFrame(layout, left, top, width, height, interlaced, local or palette, transparent, pixels_at)
            position = _skip_blocks(source, pixels_at + 1)
        elif introducer == _EXTENSION:
            label, flags, index = source.unpack("xBxBxxB", position)
            if label == _GRAPHIC_CONTROL:
                transparent = index if flags & 1 else None
            position = _skip_blocks(source, position + 2)
        elif introducer == 0:
            position += 1
        else:
            raise damaged("it has no frame" if introducer == _TRAILER else "it has a block of no known kind")


def _read_palette(source: FileBytes, position: int, flags: int) -> bytes:
    return source.exactly(position, 3 * (2 << (flags & 7))) if flags & _HAS_PALETTE else b""


def _skip_blocks(source: FileBytes, position: int) -> int:
    while length := source.exactly(position, 1)[0]:
        position += 1 + length
    return position + 1
