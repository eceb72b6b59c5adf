"""Lists the frames of a video file, and reads any run of them with the scene cuts in between.

Each frame has a time, which is the container's timestamp where those can be trusted. Elsewhere frames are counted, and
a time is `_COUNTED` plus the frame's number, so a time alone says how to find its frame.
"""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from itertools import chain, dropwhile, pairwise
from typing import Any, BinaryIO, NamedTuple, TypeVar

from cropfeed.errors import BadExample
from cropfeed.messages import option
from cropfeed.transforms.codecs.header import check_size, damaged, require_memory
from cropfeed.transforms.codecs.options import USUAL, Decoding
from cropfeed.transforms.compare.thumbnails import Plane
from cropfeed.transforms.image import Image
from cropfeed.transforms.video.container import (
    LARGE_FRAME_PIXELS,
    TIMED_FORMATS,
    UNORDERED_FORMATS,
    Video,
    check_whole,
    import_av,
    open_video,
)
from cropfeed.transforms.video.pixels import Converter, check_convertible, header_of
from cropfeed.transforms.video.scene_cuts import is_cut

_CONTAINER_SUFFIXES = "3g2 3gp asf avi dv f4v flv ivf m2t m2ts m4v mkv mov mp4 mpeg mpg mts mxf nut ogv ts vob webm wmv"
_STREAM_SUFFIXES = "264 265 h264 h265 hevc m2v y4m yuv"

VIDEO_SUFFIXES = frozenset(f"{_CONTAINER_SUFFIXES} {_STREAM_SUFFIXES}".split())
"""The suffixes of videos, in lower case. Except in a .yuv file, the format is recognised by its content."""

T = TypeVar("T")

_COUNTED = 1 << 62
_VP8_SHOWN = 0x10


class _Timestamp(NamedTuple):
    time: int
    is_key: bool
    is_shown: bool


class VideoIndex(NamedTuple):
    """What `read_frames` will give.

    Attributes:
        height, width, itemsize, channels: The `Header` of the frames.
        times: A rising integer for each frame that is shown. It fits int64, and means something only to `read_frames`.
        keyframes: The positions in `times` at which it is cheap to start reading. The first is 0.
    """

    height: int
    width: int
    itemsize: int
    channels: int
    times: list[int]
    keyframes: list[int]


def scan(file: BinaryIO, decoding: Decoding = USUAL) -> VideoIndex:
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
        times, keyframes = _list_times(video)
    with closing(_frames_between(file, times[0], times[0], threads=1)) as frames:
        _, frame = next(frames)
        header = header_of(frame, decoding)
        check_convertible(frame, decoding)
    check_size(header.height, header.width)
    return VideoIndex(*header, times, keyframes)


def read_frames(
    file: BinaryIO, times: list[int], next_time: int | None, decoding: Decoding, threads: int, finds_cuts: bool = True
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
    with closing(_frames_between(file, times[0], times[-1] if next_time is None else next_time, threads)) as frames:
        for frame, ends_scene in pick_frames(frames, times, next_time, converter.thumbnail if finds_cuts else None):
            yield converter.pixels(frame), ends_scene


def pick_frames(
    frames: Iterable[tuple[int, T]], times: list[int], next_time: int | None, thumbnail_of: Callable[[T], Plane] | None
) -> Iterator[tuple[T, bool]]:
    """Of frames with their times, yields those at `times`, each with whether a cut follows it.

    To find cuts, give `thumbnail_of`, and every frame from the first of `times` to `next_time`.
    """
    wanted = iter(times if next_time is None else [*times, next_time])
    upcoming = next(wanted)
    thumbnail: Plane | None = None
    held, cut = None, False
    for time, frame in frames:
        if thumbnail_of:
            previous, thumbnail = thumbnail, thumbnail_of(frame)
            cut = cut or (previous is not None and is_cut(previous, thumbnail))
        if time > upcoming:
            raise _missing_frame()
        if time == upcoming:
            if held is not None:
                yield held, cut
            held, cut, upcoming = None if time == next_time else frame, False, next(wanted, upcoming)
    if held is not None:
        yield held, False


def _frames_between(file: BinaryIO, first: int, last: int, threads: int) -> Generator[tuple[int, Any]]:
    """Yields every frame from time `first` to time `last`, once it is known to be undamaged and like the others."""
    header, latest = None, None
    decode_from = _decode_counted if first >= _COUNTED else _decode_timed
    with closing(decode_from(file, first, threads)) as frames:
        for time, frame in frames:
            if frame.is_corrupt:
                require_memory(LARGE_FRAME_PIXELS)
                raise damaged("a frame does not decode")
            if time is None or (latest is not None and time <= latest) or time > last:
                raise _missing_frame()
            latest = time
            if time < first:
                continue
            header = header or header_of(frame)
            if header_of(frame) != header:
                raise BadExample("changes its frame size or depth midway; cut it there into separate files")
            yield time, frame
            if time == last:
                return
    raise _missing_frame()


def _list_times(video: Video) -> tuple[list[int], list[int]]:
    """Returns the rising times of all frames that are shown, and the positions among them of the keyframes."""
    stamps = [_Timestamp(packet.pts, packet.is_keyframe, _is_shown(packet)) for packet in _from_first_keyframe(video)]
    shown = [stamp for stamp in stamps if stamp.is_shown]
    if shown and stamps[0].time is not None and _are_trusted(shown, video):
        # Frames shown before the first keyframe may refer to a part that was cut off.
        shown = sorted(stamp for stamp in shown if stamp.time >= stamps[0].time)
        times = [stamp.time for stamp in shown]
    else:
        times = list(range(_COUNTED, _COUNTED + len(shown)))
    if not times:
        raise BadExample("has no frames that can be decoded; replace it or leave it out")
    return times, [position for position, stamp in enumerate(shown) if stamp.is_key or position == 0]


def _missing_frame() -> BadExample:
    """A decoder may drop a frame for lack of memory, so this first checks that there is enough."""
    require_memory(LARGE_FRAME_PIXELS)
    return damaged("a frame is missing or out of order")


def _is_shown(packet: Any) -> bool:
    if packet.stream.codec_context.name == "vp8" and not memoryview(packet)[0] & _VP8_SHOWN:
        return False
    return not packet.is_discard


def _from_first_keyframe(video: Video) -> Iterator[Any]:
    for packet in dropwhile(lambda packet: not packet.is_keyframe, video.packets()):
        if packet.is_corrupt:
            raise damaged("part of a frame is missing")
        yield packet


def _are_trusted(stamps: list[_Timestamp], video: Video) -> bool:
    """Whether the timestamps, given in decoding order, tell frames apart and put them in the order of display."""
    times = [stamp.time for stamp in stamps]
    may_reorder = video.stream.codec_context.has_b_frames
    if video.format not in (TIMED_FORMATS if may_reorder else TIMED_FORMATS | UNORDERED_FORMATS):
        return False
    if None in times or len(set(times)) < len(times) or max(times) >= _COUNTED:
        return False
    if all(earlier < later for earlier, later in pairwise(times)):
        # A raw stream that was copied into a container is stamped in the order of decoding.
        return not may_reorder
    latest = times[0]
    for stamp in stamps:
        if stamp.is_key and stamp.time < latest:  # the clock was set back, as in recordings that were joined
            return False
        latest = max(latest, stamp.time)
    return True


def _decode(video: Video, packets: Iterable[Any], threads: int) -> Iterator[Any]:
    decoder = video.stream.codec_context
    # Slice threads would switch off the concealment by which H.264 reports damage.
    decoder.thread_type, decoder.thread_count = "FRAME", threads
    # Other decoders must be told to fail. H.264 would then also fail at the start of a valid open group of pictures.
    detection = "crccheck" if decoder.name == "h264" else "crccheck+explode"
    # The older codecs leave the inverse DCT's rounding open, and FFmpeg would pick one by processor.
    decoder.options = {"err_detect": detection, "flags": "+bitexact", "idct": "simple"}
    for packet in chain(packets, [None]):
        yield from decoder.decode(packet)


def _decode_timed(file: BinaryIO, time: int, threads: int) -> Generator[tuple[int, Any]]:
    """Yields timestamps and PyAV frames to the video's end, beginning at or before `time`."""
    # Seeks may land late, and keyframes may be falsely marked, so this goes further back until a start is valid.
    lead = 0
    while True:
        with open_video(file) as video:
            is_at_start = time - lead <= (video.stream.start_time or 0)
            if is_at_start or video.seek(time - lead):
                packets = _from_first_keyframe(video)
                keyframe, following = _find_keyframe(packets, time - lead, is_at_start)
                if keyframe is not None:
                    frames = _decode_after(video, keyframe, chain(following, packets), threads)
                    first = next(frames, None)
                    if first is not None and (is_at_start or _is_valid_start(first, keyframe)):
                        yield from ((frame.pts, frame) for frame in chain([first], frames))
                        return
            if is_at_start:
                raise _missing_frame()
            lead = 2 * lead or max(1, round(1 / video.stream.time_base))


def _find_keyframe(packets: Iterator[Any], time: int, is_at_start: bool) -> tuple[Any, list[Any]]:
    """Returns the last keyframe at or before `time`, or None, and the packets that were read after it."""
    keyframe = None
    following: list[Any] = []
    for packet in packets:
        if packet.pts is None:  # a seek has landed within a frame
            continue
        if packet.is_keyframe and (packet.pts <= time or (is_at_start and keyframe is None)):
            keyframe, following = packet, []
        else:
            following.append(packet)
        if _is_shown(packet) and (packet.pts == time or (packet.is_keyframe and packet.pts > time)):
            break
    return keyframe, following


def _decode_after(video: Video, keyframe: Any, packets: Iterator[Any], threads: int) -> Iterator[Any]:
    """Leaves out the frames that are stored after the keyframe and shown before it: their references are not here."""
    trailing = dropwhile(lambda packet: packet.pts is not None and packet.pts < keyframe.pts, packets)
    return _decode(video, chain([keyframe], trailing), threads)


def _is_valid_start(frame: Any, keyframe: Any) -> bool:
    kinds = import_av().video.frame.PictureType
    return frame.pts == keyframe.pts and frame.pict_type not in (kinds.P, kinds.B)


def _decode_counted(file: BinaryIO, time: int, threads: int) -> Generator[tuple[int, Any]]:
    """Like `_decode_timed`, but it counts frames as they leave the decoder, which alone knows their order.

    Frames are reordered only within a group of pictures, so the first frame to come from the group that begins with
    packet n is frame n. Decoding starts one group early, because an open group needs the one before it.
    """
    with open_video(file) as video:
        group_starts: set[int] = set()
        packets = _numbered(video, group_starts)
        earlier: list[Any] = []
        group: list[Any] = []
        for packet in packets:
            if packet.is_keyframe:
                earlier, group = group, []
            group.append(packet)
            if packet.pts >= time - _COUNTED:
                break
        if not group:
            raise _missing_frame()
        position = start = group[0].pts
        frames = _decode(video, chain(earlier, group, packets), threads)
        newest = start
        for frame in dropwhile(lambda frame: frame.pts < start, frames):
            # A frame that the decoder dropped would shift the number of all that follow it.
            if any(reached != position for reached in group_starts.intersection(range(newest + 1, frame.pts + 1))):
                raise _missing_frame()
            newest = max(newest, frame.pts)
            yield _COUNTED + position, frame
            position += 1


def _numbered(video: Video, group_starts: set[int]) -> Iterator[Any]:
    """Stamps packets with their number in the order of decoding, and notes the keyframes' in `group_starts`."""
    number = 0
    for packet in _from_first_keyframe(video):
        packet.pts = packet.dts = number
        if packet.is_keyframe:
            group_starts.add(number)
        number += _is_shown(packet)
        yield packet
