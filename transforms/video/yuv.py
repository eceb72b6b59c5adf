"""Reads raw .yuv files, which hold nothing but samples. Their names or the options say how those are arranged."""

import re
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from cropfeed.errors import BadExample
from cropfeed.messages import option
from cropfeed.transforms.codecs.decode import Decoding
from cropfeed.transforms.codecs.header import FileBytes, check_size
from cropfeed.transforms.image import Image
from cropfeed.transforms.video.container import import_av
from cropfeed.transforms.video.frames import VideoIndex, pick_frames
from cropfeed.transforms.video.pixels import RAW_YUV, Converter, header_of

_NAMED_SIZES = {
    "qcif": "176x144",
    "cif": "352x288",
    "4cif": "704x576",
    "720p": "1280x720",
    "1080p": "1920x1080",
    "2160p": "3840x2160",
}
_SIZE = re.compile(r"(?<!\d)[1-9]\d{1,4}x[1-9]\d{1,4}(?!\d)")
_NAMED_SIZE = re.compile(r"(?:q|4)?cif(?![a-z])|(?:720|1080|2160)p")
_OTHER_FORMAT = re.compile(r"nv12|nv21|p010|yuyv|yuy2|uyvy|yv12")
_FFMPEG_NAMES = {"p010": "p010le", "yuyv": "yuyv422", "yuy2": "yuyv422", "uyvy": "uyvy422"}
_SAMPLING = re.compile(r"(?:yuv|[pi])?(420|422|444)(?:p(\d*)([lb]e)?)?|(?:yuv|[pi])(400)p?")
_DEPTH = re.compile(r"(?<!\d)(8|10|12|14|16)[-_ ]?(?:bits?|bpp|b)(?![a-z])")


class YuvFormat(NamedTuple):
    width: int
    height: int
    name: str
    """FFmpeg's name for the arrangement of the samples."""

    def __str__(self) -> str:
        return f"{self.width}x{self.height} {self.name}"


def format_of(path: str, decoding: Decoding) -> YuvFormat:
    """Takes what the options do not say from the file's name. A name that says nothing of them means 8-bit 4:2:0.

    >>> str(format_of("UVG/Beauty_3840x2160_120fps_420_10bit_YUV.yuv", Decoding()))
    '3840x2160 yuv420p10le'
    """
    name = path.rpartition("/")[2].lower().removesuffix(".yuv")
    words = re.split(r"[^a-z0-9]+", name)
    named = (_NAMED_SIZES[found[0]] for word in words if (found := _NAMED_SIZE.match(word)))
    sizes = {decoding.yuv_size} if decoding.yuv_size else set(_SIZE.findall(name)) or set(named)
    if len(sizes) != 1:
        what = "names several sizes" if sizes else "does not name its size, as Beauty_1920x1080_420_8bit.yuv does"
        raise BadExample(f"{what}; give one such as {option('yuv_size', '1920x1080')}")
    scale = decoding.input_scale if decoding.yuv_size else 1
    width, height = (int(side) // scale for side in sizes.pop().split("x"))
    check_size(height, width)
    return YuvFormat(width, height, decoding.yuv_format or _named_samples(name, words))


def _named_samples(name: str, words: list[str]) -> str:
    samplings = [found for word in words if (found := _SAMPLING.fullmatch(word))]
    kinds = {found[1] or found[4] for found in samplings} or {"420"}
    depths = {*_DEPTH.findall(name), *(found[2] for found in samplings if found[2])} or {"8"}
    other = next(filter(None, map(_OTHER_FORMAT.match, words)), None)
    if (
        len(kinds) > 1
        or len(depths) > 1
        or not depths < {"8", "10", "12", "14", "16"}
        or (other and other[0] == "yv12")
    ):
        raise BadExample(f"names samples that cropfeed does not know; give {option('yuv_format')}")
    if other:
        return _FFMPEG_NAMES.get(other[0], other[0])
    (kind,), (depth,) = kinds, depths
    order = next((found[3] for found in samplings if found[3]), "le")
    return ("gray" if kind == "400" else f"yuv{kind}p") + (depth + order) * (depth != "8")


def scan(file: BinaryIO, path: str, decoding: Decoding) -> VideoIndex:
    """Like `frames.scan`. A frame's time is its number."""
    video = _YuvFile(file, format_of(path, decoding))
    count, rest = divmod(video.source.size, video.frame_bytes)
    if rest:
        raise BadExample(
            f"does not hold a whole number of frames of {video.format}; "
            f"if it is not truncated, give {option('yuv_size')} or {option('yuv_format')}"
        )
    header = header_of(video.frame(0), decoding)
    if header.itemsize == 1:
        # No picture has such low chroma, but the high bytes of 10-bit and 12-bit samples look like this.
        samples = np.frombuffer(video.source.exactly(0, video.frame_bytes), np.uint8)
        if samples[1::2].max() < 16 <= samples[::2].max():
            raise BadExample(
                f"has over 8 bits, which its name does not say; give {option('yuv_format', 'yuv420p10le')}"
            )
    return VideoIndex(*header, list(range(count)), list(range(count)))


def read_frames(
    file: BinaryIO, path: str, times: list[int], next_time: int | None, decoding: Decoding, finds_cuts: bool
) -> Iterator[tuple[Callable[[], Image], bool]]:
    """Like `frames.read_frames`."""
    video, converter = _YuvFile(file, format_of(path, decoding)), Converter(decoding, RAW_YUV)
    numbers = range(times[0], (next_time or times[-1]) + 1) if finds_cuts else times
    frames = ((number, video.frame(number)) for number in numbers)
    for frame, ends_scene in pick_frames(frames, times, next_time, converter.thumbnail if finds_cuts else None):
        yield converter.pixels(frame), ends_scene


class _YuvFile:
    def __init__(self, file: BinaryIO, layout: YuvFormat) -> None:
        av = import_av()
        if layout.width % 2 and layout.name in ("yuyv422", "uyvy422"):
            raise BadExample(f"cannot hold frames of {layout}, whose width is odd; give {option('yuv_size')}")
        self.source, self.format = FileBytes(file), layout
        components = av.VideoFormat(layout.name, layout.width, layout.height).components
        self.frame_bytes = sum(one.width * one.height * -(-one.bits // 8) for one in components)
        self._bits = components[0].bits
        self._decoder = av.CodecContext.create("rawvideo", "r")
        self._decoder.width, self._decoder.height, self._decoder.pix_fmt = layout

    def frame(self, number: int) -> Any:
        data = self.source.exactly(number * self.frame_bytes, self.frame_bytes)
        if self._bits > 8 and self.format.name != "p010le":
            samples = np.frombuffer(data, ">u2" if self.format.name.endswith("be") else "<u2")
            if int(samples.max()) >> self._bits:
                raise BadExample(f"has values that {self.format.name} cannot hold; give {option('yuv_format')}")
        (frame,) = self._decoder.decode(import_av().Packet(data))
        return frame
