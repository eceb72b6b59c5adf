"""Reads any page of a TIFF stack, or any frame of an animation, as `decode` reads the first."""

from contextlib import suppress
from functools import partial
from typing import BinaryIO, Self

from cropfeed.errors import BadExample
from cropfeed.transforms.codecs.decode import Decoded, Header, decode_file, decode_image, upright_header
from cropfeed.transforms.codecs.formats import identify, reader_for
from cropfeed.transforms.codecs.header import FileBytes, Layout, RawInTiff, check_size, retry_once, unreadable
from cropfeed.transforms.codecs.options import USUAL, Decoding
from cropfeed.transforms.codecs.pictures.animation import Animation


class ImageSequence:
    """The frames of a file, of which a still image has one. It is for one thread at a time.

    A TIFF's pages are read from the file as they are needed, in any order. An animation is decoded once if its frames
    are asked for in order. All methods raise `BadExample` for a bad file.
    """

    def __init__(self, file: BinaryIO | bytes, decoding: Decoding = USUAL) -> None:
        self._source, self._decoding = FileBytes(file), decoding
        open_frames = reader_for(self._source, decoding).open_frames
        self._frames = None
        with self._source.raising_failures(), suppress(RawInTiff):
            self._frames = retry_once(partial(open_frames, self._source))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._frames = None

    def __len__(self) -> int:
        return len(self._frames) if self._frames else 1

    @property
    def is_animation(self) -> bool:
        """Whether a frame can be decoded only after those before it."""
        return isinstance(self._frames, Animation)

    def header(self, number: int) -> Header:
        return upright_header(self._layout(number), self._decoding)

    def decode(self, number: int) -> Decoded:
        layout = self._layout(number)
        with self._source.raising_failures():
            if self._frames:
                read, read_profile = partial(self._frames.samples, number), partial(self._frames.profile, number)
                profile = read_profile()  # the caller may ask for it after the file is closed
                return decode_image(read, lambda: profile, layout, self._decoding)
            still = decode_file(self._source.whole(), self._decoding)
        if still.frames > 1:
            raise _other_sequence(still.frames)
        return still._replace(file=b"")

    def _layout(self, number: int) -> Layout:
        if not 0 <= number < len(self):
            raise BadExample(f"has no frame {number}, only {len(self)} frames; was it changed during the build?")
        if not self._frames:
            return identify(self._source, self._decoding)[1]
        with self._source.raising_failures():
            layout = self._frames.layout(number)
        check_size(layout.height, layout.width, self._decoding.channels_for(layout.channels))
        return layout


def _other_sequence(count: int) -> BadExample:
    return unreadable(f"a sequence of {count} images in a format other than TIFF, GIF, WebP and PNG")
