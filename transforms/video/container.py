"""Opens a video file with FFmpeg, after checking that it is as long as its own structure says.

FFmpeg is made for playback: it takes a cut-off file for a short one, and steps over what it cannot parse.
"""

import errno
import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

from packaging.version import Version

from cropfeed.errors import BadExample, needs_extra
from cropfeed.transforms.codecs.header import FileBytes, FileBytesIO, damaged, require_memory, truncated

TIMED_FORMATS = frozenset({"mov", "matroska", "mpegts", "flv", "nut", "ivf", "yuv4mpegpipe", "mxf"})
"""Demuxers that give each frame's time of display, and can seek to it."""

UNORDERED_FORMATS = frozenset({"avi", "asf"})
"""Demuxers that can seek, but know only the order of decoding."""

LARGE_FRAME_PIXELS = 8 << 20
"""A decoder that lacks memory may report damage, so damage is reported only if a frame of this size fits."""

# Playlists and scripts, which name other files and addresses, are refused, because they are not listed here.
_FORMATS = TIMED_FORMATS | UNORDERED_FORMATS | {"mpeg", "ogg", "dv", "h264", "hevc", "m4v", "mpegvideo", "obu"}
_OPTIONS = {"format_whitelist": ",".join(sorted(_FORMATS)), "protocol_whitelist": "none"}

# FFmpeg gives these when it gets no memory or cannot start a thread.
_MACHINE_ERRORS = (errno.ENOMEM, errno.EAGAIN)
_NO_VIDEO = "is not a video that cropfeed can read, or its header is damaged; replace it"

_EBML, _SEGMENT, _CLUSTER = 0x1A45DFA3, 0x18538067, 0x1F43B675
_BOXES_WITH_FRAMES = (b"mdat", b"moov", b"moof")
_TS_SYNC = b"G"


def import_av() -> Any:
    """Returns PyAV, which only those who read video files have to install."""
    with needs_extra("video", "Reading video files"):
        return importlib.import_module("av")


class Video:
    """The video stream of an open file that FFmpeg ranks best."""

    def __init__(self, container: Any, source: FileBytes) -> None:
        disposition = import_av().stream.Disposition
        stills = disposition.attached_pic | disposition.timed_thumbnails
        streams = [stream for stream in container.streams.video if not stream.disposition & stills]
        if not streams:
            raise BadExample("has no video stream; leave it out")
        best = container.streams.best("video")
        self.stream = best if best in streams else streams[0]
        if self.stream.codec_context is None:
            raise BadExample("is in a codec that PyAV cannot decode; convert it to H.264 or FFV1")
        self.format = container.format.name.split(",")[0]
        self.codec = self.stream.codec_context.codec.canonical_name
        # VP8 and VP9 keep alpha beside the stream, where FFmpeg's own decoders do not look.
        tags = {name.lower(): value for name, value in self.stream.metadata.items()}
        self.has_side_alpha = self.codec in ("vp8", "vp9") and tags.get("alpha_mode") == "1"
        self._container, self._source = container, source

    def packets(self) -> Iterator[Any]:
        """Yields the stream's packets from the current position, in the order of decoding."""
        for packet in self._container.demux(self.stream):
            if self._source.failure:
                raise self._source.failure
            if packet.size:
                yield packet

    def seek(self, time: int) -> bool:
        """Seeks to about `time`, and returns whether the demuxer succeeded."""
        try:
            self._container.seek(time, stream=self.stream)
        except import_av().FFmpegError as error:
            if error.errno in _MACHINE_ERRORS:
                raise
            return False
        return True

    def check_index(self) -> None:
        """Refuses an MP4 file whose index names frames beyond its end."""
        if self.format == "mov" and any(at.pos + at.size > self._source.size for at in self.stream.index_entries):
            raise truncated()


@contextmanager
def open_video(file: BinaryIO) -> Iterator[Video]:
    """Within this, FFmpeg's errors become `BadExample`, unless reading the file or the machine has failed."""
    av, source = import_av(), FileBytes(file)
    # Before PyAV 19, a title that is not UTF-8 raises unless this is given. From 19 on there is no such argument.
    lenient = {"metadata_errors": "replace"} if Version(av.__version__).major < 19 else {}
    with _translate_errors(source, lambda _: BadExample(_NO_VIDEO)):
        container = av.open(_QuietFile(source), container_options=_OPTIONS, **lenient)
    with container, _translate_errors(source, damaged):
        yield Video(container, source)


@contextmanager
def _translate_errors(source: FileBytes, make_error: Callable[[str], BadExample]) -> Iterator[None]:
    """Raises the real cause of an error: the storage, the machine or, if neither has failed, the file's bytes."""
    try:
        yield
    except (import_av().FFmpegError, BadExample) as error:
        if source.failure:
            raise source.failure from None
        if getattr(error, "errno", None) in _MACHINE_ERRORS:
            raise MemoryError("FFmpeg got no memory, or could not start a thread") from error
        require_memory(LARGE_FRAME_PIXELS)
        raise error if isinstance(error, BadExample) else make_error(error.strerror) from None
    if source.failure:
        raise source.failure


class _QuietFile(FileBytesIO):
    """Treats a failed read as the end of the file, since PyAV would print the error. `FileBytes` keeps it."""

    def read(self, size: int = -1) -> bytes:
        if not self._source.failure:
            with suppress(Exception):
                return super().read(size)
        return b""


def check_whole(file: BinaryIO) -> None:
    """Refuses an MP4, Matroska, AVI or TS file that ends before its own structure does."""
    source = FileBytes(file)
    head = source.up_to(0, 12)
    if not head:
        raise BadExample("is empty; copy or download it again")
    if head[4:8] in (b"ftyp", b"wide", b"free", *_BOXES_WITH_FRAMES):
        _check_boxes(source)
    elif int.from_bytes(head[:4]) == _EBML:
        _check_elements(source)
    elif head.startswith(b"RIFF"):
        _check_chunks(source)
    else:
        _check_transport_packets(source)


def _check_boxes(source: FileBytes) -> None:
    offset, kinds = 0, []
    while offset + 8 <= source.size:
        size, kind = source.unpack(">I4s", offset)
        if size == 1:
            (size,) = source.unpack(">Q", offset + 8)
        kinds.append(kind)
        if size < 8:
            return
        offset += size
        # Cameras append data of their own, which need not be a box.
        if offset > source.size and kind in _BOXES_WITH_FRAMES:
            raise truncated()
    if b"moov" not in kinds or kinds[-1] == b"moof":
        raise truncated()


def _check_elements(source: FileBytes) -> None:
    """Walks down to the blocks, since the demuxer silently drops those between a broken one and the next cluster."""
    offset, end = 0, source.size
    while offset < end:
        name, name_bytes = _read_number(source, offset)
        size, size_bytes = _read_number(source, offset + name_bytes)
        marker = 1 << 7 * size_bytes
        size -= marker
        offset += name_bytes + size_bytes
        is_open_ended = size == marker - 1
        if not is_open_ended and offset + size > source.size:
            raise truncated()
        if name == _SEGMENT and not is_open_ended:
            end = offset + size
        if name not in (_SEGMENT, _CLUSTER):
            offset += size


def _read_number(source: FileBytes, offset: int) -> tuple[int, int]:
    """Returns an EBML number with its length marker, and its length."""
    length = 9 - source.exactly(offset, 1)[0].bit_length()
    if length > 8:
        raise damaged(f"its structure breaks off at byte {offset}")
    return int.from_bytes(source.exactly(offset, length)), length


def _check_chunks(source: FileBytes) -> None:
    offset = 0
    while source.up_to(offset, 4) == b"RIFF":
        (size,) = source.unpack("<I", offset + 4)
        if size == 0xFFFFFFFF:  # written to a pipe, so the length was not known
            return
        if offset + 8 + size > source.size:
            raise truncated()
        offset += 8 + size + size % 2


def _check_transport_packets(source: FileBytes) -> None:
    for length, start in ((188, 0), (192, 4)):
        if source.up_to(start, 4 * length)[::length] == 4 * _TS_SYNC and source.size % length:
            raise truncated()
