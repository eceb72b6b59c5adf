"""Returns each frame of a video a time, and decodes from any of them.

A time is the container's timestamp where those can be trusted. Elsewhere frames are counted, and a time is
`_COUNTED` plus the frame's number, so a time alone says how to find its frame.
"""

from collections.abc import Generator, Iterable, Iterator
from itertools import chain, dropwhile, pairwise
from typing import Any, BinaryIO, NamedTuple

from cropfeed.errors import BadExample
from cropfeed.transforms.codecs.header import damaged
from cropfeed.transforms.video.container import TIMED_FORMATS, UNORDERED_FORMATS, Video, import_av, open_video

_COUNTED = 1 << 62
_VP8_SHOWN = 0x10


class _Timestamp(NamedTuple):
    time: int
    is_key: bool
    is_shown: bool


def list_times(video: Video) -> tuple[list[int], list[int]]:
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


def decode_from(file: BinaryIO, time: int, threads: int) -> Generator[tuple[int, Any]]:
    """Yields times and PyAV frames to the video's end, beginning at or before `time`."""
    if time >= _COUNTED:
        with open_video(file) as video:
            yield from _decode_counted(video, time - _COUNTED, threads)
    else:
        yield from _decode_timed(file, time, threads)


def missing_frame() -> BadExample:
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
    """Whether timestamps, given in the order of decoding, tell frames apart and put them in the order of display."""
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


def _decode_timed(file: BinaryIO, time: int, threads: int) -> Iterator[tuple[int, Any]]:
    """Seeks may land late, and keyframes may be falsely marked, so this goes further back until a start is valid."""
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
                raise missing_frame()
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


def _decode_counted(video: Video, number: int, threads: int) -> Iterator[tuple[int, Any]]:
    """Counts frames as they leave the decoder, which alone knows their order.

    Frames are reordered only within a group of pictures, so the first frame to come from the group that begins with
    packet n is frame n. Decoding starts one group early, because an open group needs the one before it.
    """
    group_starts: set[int] = set()
    packets = _numbered(video, group_starts)
    earlier: list[Any] = []
    group: list[Any] = []
    for packet in packets:
        if packet.is_keyframe:
            earlier, group = group, []
        group.append(packet)
        if packet.pts >= number:
            break
    if not group:
        raise missing_frame()
    position = start = group[0].pts
    frames = _decode(video, chain(earlier, group, packets), threads)
    newest = start
    for frame in dropwhile(lambda frame: frame.pts < start, frames):
        # A frame that the decoder dropped would shift the number of all that follow it.
        if any(reached != position for reached in group_starts.intersection(range(newest + 1, frame.pts + 1))):
            raise missing_frame()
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
