"""Reads any file that holds a clip: a video, a raw .yuv file, an animation or a TIFF stack. Its suffix says which."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import BinaryIO

from cropfeed.transforms.codecs.decode import Decoded, Decoding
from cropfeed.transforms.image import Image
from cropfeed.transforms.video import frames, stacks, yuv


def scan_clip(file: BinaryIO, path: str, decoding: Decoding) -> frames.VideoIndex:
    """Lists the frames, as `frames.scan` does for a video."""
    suffix = _suffix(path)
    if suffix in stacks.STACK_SUFFIXES:
        return stacks.scan(file, decoding)
    return yuv.scan(file, path, decoding) if suffix == "yuv" else frames.scan(file, decoding)


def read_clip(
    file: BinaryIO,
    path: str,
    times: list[int],
    next_time: int | None,
    decoding: Decoding,
    threads: int,
    finds_cuts: bool,
) -> Iterator[tuple[Callable[[], Decoded], bool]]:
    """Yields the frames at `times`, as `frames.read_frames` does for a video."""
    suffix = _suffix(path)
    if suffix in stacks.STACK_SUFFIXES:
        decoded = stacks.read_frames(file, times, next_time, decoding, finds_cuts)
        return ((partial(Decoded._make, frame), ends_scene) for frame, ends_scene in decoded)
    if suffix == "yuv":
        converters = yuv.read_frames(file, path, times, next_time, decoding, finds_cuts)
    else:
        converters = frames.read_frames(file, times, next_time, decoding, threads, finds_cuts)
    return ((partial(_decoded, convert), ends_scene) for convert, ends_scene in converters)


def _suffix(path: str) -> str:
    return path.rpartition(".")[2].lower()


def _decoded(convert: Callable[[], Image]) -> Decoded:
    return Decoded(convert())
