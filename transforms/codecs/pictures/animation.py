"""Plays the animations of GIF, WebP and PNG files, which a library composites frame by frame."""

import io
import struct
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from cropfeed.errors import needs_extra
from cropfeed.transforms.codecs.header import Layout, as_damage, damaged
from cropfeed.transforms.codecs.profiles import Profile
from cropfeed.transforms.image import Image

PILLOW_ERRORS = (OSError, EOFError, SyntaxError, ValueError, IndexError, struct.error)
"""What Pillow raises for bad bytes. It reads from memory here, so no `OSError` comes from a disk."""


class Animation:
    """Frames with one layout and profile. Each is decoded once while the numbers rise, and none is kept in memory."""

    def __init__(self, count: int, layout: Layout, profile: Profile | None, play: Callable[[], Iterator[Image]]):
        self._count, self._layout, self._profile, self._play = count, layout, profile, play
        self._playing: Iterator[tuple[int, Image]] | None = None
        self._last = 0

    def __len__(self) -> int:
        return self._count

    def layout(self, number: int) -> Layout:
        return self._layout

    def samples(self, number: int) -> Image:
        playing, self._playing = self._playing, None  # it is of no use after an error
        if playing is None or number <= self._last:
            playing = enumerate(self._play())
        for self._last, samples in playing:
            if self._last == number:
                self._playing = playing
                return samples
        raise damaged(f"its frame {number} is missing")

    def profile(self, number: int) -> Profile | None:
        return self._profile


def play_with_pillow(plugin: Callable[[io.BytesIO], Any], data: bytes, count: int) -> Iterator[Image]:
    with as_damage(*PILLOW_ERRORS):
        picture = plugin(io.BytesIO(data))
        for number in range(count):
            picture.seek(number)
            picture.load()
            mode = "RGBA" if picture.has_transparency_data else "RGB"
            yield np.asarray(picture if picture.mode == mode else picture.convert(mode))


def play_png(data: bytes) -> Iterator[Image]:
    """Uses FFmpeg, since Pillow drops 8 of 16 bits, and both it and imagecodecs blend translucent pixels wrongly."""
    with needs_extra("video", "Reading the frames of an animated PNG"):
        import av

    with (
        as_damage(av.InvalidDataError, av.error.PatchWelcomeError, av.error.EOFError),
        av.open(io.BytesIO(data), "r", "apng") as file,
    ):
        file.streams.video[0].codec_context.thread_count = 1
        for frame in file.decode(video=0):
            if frame.format.name in ("pal8", "monob"):
                frame = frame.reformat(format="rgba")
            plane: Any = frame.planes[0]
            channels = len(frame.format.components)
            dtype = np.dtype(">u2" if frame.format.is_big_endian else np.uint8)
            strides = plane.line_size, channels * dtype.itemsize, dtype.itemsize
            # The decoder draws the next frame over this one's memory.
            yield np.ndarray((frame.height, frame.width, channels), dtype, plane, strides=strides).copy()
