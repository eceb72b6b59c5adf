"""Lists the frames of a video file, and reads any run of them with the scene cuts in between."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Any, BinaryIO, NamedTuple

from cropfeed.errors import BadExample
from cropfeed.messages import option
from cropfeed.transforms.codecs.decode import Decoding
from cropfeed.transforms.codecs.header import check_size, damaged, require_memory
from cropfeed.transforms.image import Image
from cropfeed.transforms.video.container import LARGE_FRAME_PIXELS, check_whole, open_video
from cropfeed.transforms.video.pixels import Converter, check_convertible, header_of
from cropfeed.transforms.video.scene_cuts import is_cut
from cropfeed.transforms.video.timeline import decode_from, list_times, missing_frame

_CONTAINER_SUFFIXES = "3g2 3gp asf avi dv f4v flv ivf m2t m2ts m4v mkv mov mp4 mpeg mpg mts mxf nut ogv ts vob webm wmv"
_STREAM_SUFFIXES = "264 265 h264 h265 hevc m2v y4m"

VIDEO_SUFFIXES = frozenset(f"{_CONTAINER_SUFFIXES} {_STREAM_SUFFIXES}".split())
"""The suffixes of videos, in lower case. The format itself is recognised by its content."""

_DEFAULT_DECODING = Decoding()


class VideoIndex(NamedTuple):
    """What `read_frames` will give.

    Attributes:
        height, width, itemsize: The size of the upright frames, and the bytes in each of their values.
        times: A rising integer for each frame that is shown. It fits int64, and means something only to `read_frames`.
        keyframes: The positions in `times` at which it is cheap to start reading. The first is 0.
    """

    height: int
    width: int
    itemsize: int
    times: list[int]
    keyframes: list[int]


def scan(file: BinaryIO, decoding: Decoding = _DEFAULT_DECODING) -> VideoIndex:
    """Reads through a seekable file, and decodes only its first frame. The file is left at any position.

    Raises:
        BadExample: The file is not a complete video. The message follows its name. An error of the file itself is
            raised as it is.
    """
    check_whole(file)
    with open_video(file) as video:
        video.check_index()
        if video.has_side_alpha and decoding.alpha != "drop":
            raise BadExample(f"has WebM's alpha channel, which cropfeed cannot read; give {option('alpha', 'drop')}")
        times, keyframes = list_times(video)
    with closing(_frames_between(file, times[0], times[0], threads=1)) as frames:
        _, frame = next(frames)
        header = header_of(frame)
        check_convertible(frame, decoding)
    check_size(header.height, header.width)
    return VideoIndex(*header, times, keyframes)


def read_frames(
    file: BinaryIO, times: list[int], next_time: int | None, decoding: Decoding, threads: int
) -> Iterator[tuple[Callable[[], Image], bool]]:
    """Yields the frames at `times`, each with whether a scene cut lies between it and the next that is wanted.

    Each frame is a function that returns the image, and any thread may call it. Neither the frames nor the cuts
    depend on `threads`, or on how the times of a file are divided among calls.

    Args:
        times: Rising times from `scan`. Frames that they skip are still searched for cuts.
        next_time: The time that is wanted after the last of `times`, or None if there is none.

    Raises:
        BadExample: A frame is damaged, missing or of another size. An error of the file itself is raised as it is.
    """
    if not times:
        return
    with open_video(file) as video:
        converter = Converter(decoding, video.codec)
    wanted = iter(times if next_time is None else [*times, next_time])
    upcoming = next(wanted)
    thumbnail: Image | None = None
    held, cut = None, False
    with closing(_frames_between(file, times[0], times[-1] if next_time is None else next_time, threads)) as frames:
        for time, frame in frames:
            previous, thumbnail = thumbnail, converter.thumbnail(frame)
            cut = cut or (previous is not None and is_cut(previous, thumbnail))
            if time > upcoming:
                require_memory(LARGE_FRAME_PIXELS)
                raise missing_frame()
            if time == upcoming:
                if held is not None:
                    yield converter.pixels(held), cut
                held, cut, upcoming = frame, False, next(wanted, upcoming)
    if next_time is None:
        yield converter.pixels(held), False


def _frames_between(file: BinaryIO, first: int, last: int, threads: int) -> Generator[tuple[int, Any]]:
    """Yields every frame from time `first` to time `last`, once it is known to be undamaged and like the others."""
    header, latest = None, None
    with closing(decode_from(file, first, threads)) as frames:
        for time, frame in frames:
            if frame.is_corrupt or time is None or (latest is not None and time <= latest) or time > last:
                require_memory(LARGE_FRAME_PIXELS)
                raise damaged("a frame does not decode") if frame.is_corrupt else missing_frame()
            latest = time
            if time < first:
                continue
            header = header or header_of(frame)
            if header_of(frame) != header:
                raise BadExample("changes its frame size or depth midway; cut it there into separate files")
            yield time, frame
            if time == last:
                return
    require_memory(LARGE_FRAME_PIXELS)
    raise missing_frame()
