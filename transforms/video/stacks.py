"""Reads animations and TIFF stacks as videos. A frame's time is its number."""

from collections.abc import Iterator
from typing import BinaryIO

from cropfeed.errors import BadExample
from cropfeed.transforms.codecs.decode import Decoded, Decoding
from cropfeed.transforms.codecs.sequence import ImageSequence
from cropfeed.transforms.compare.thumbnails import Plane
from cropfeed.transforms.video.frames import VideoIndex, pick_frames
from cropfeed.transforms.video.scene_cuts import frame_thumbnail

STACK_SUFFIXES = frozenset(("gif", "webp", "png", "apng", "tif", "tiff"))
"""The suffixes of the images that may have several frames."""


def scan(file: BinaryIO, decoding: Decoding) -> VideoIndex:
    """Like `frames.scan`, but it decodes nothing."""
    with ImageSequence(file, decoding) as frames:
        times = list(range(len(frames)))
        header, *others = {frames.header(number) for number in times}
        if others:
            raise BadExample("has pages of different sizes or depths; save each clip as a file of its own")
        return VideoIndex(*header, times, [0] if frames.is_animation else times)


def read_frames(
    file: BinaryIO, times: list[int], next_time: int | None, decoding: Decoding, finds_cuts: bool
) -> Iterator[tuple[Decoded, bool]]:
    """Like `frames.read_frames`. A TIFF stack is one scene, as a folder of frames is."""
    with ImageSequence(file, decoding) as frames:
        finds_cuts &= frames.is_animation
        numbers = range(times[0], (next_time or times[-1]) + 1) if finds_cuts else times
        decoded = ((number, frames.decode(number)) for number in numbers)
        yield from pick_frames(decoded, times, next_time, _thumbnail if finds_cuts else None)


def _thumbnail(frame: Decoded) -> Plane:
    return frame_thumbnail(frame.image[..., : 3 if frame.image.shape[2] >= 3 else 1])
