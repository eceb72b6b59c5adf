"""Holds what the readers of all formats share: access to a file's bytes, EXIF, and the errors for bad files."""

import io
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple, TypeVar

import numpy as np

from cropfeed.errors import BadExample
from cropfeed.messages import option

T = TypeVar("T")

MAX_PIXELS = 200_000_000
MAX_CHANNELS, MAX_VALUES = 4096, 4 * MAX_PIXELS
ORIENTATION_TAG = 274

_BLOCK = 1024
_EXIF_TYPES = {1: "B", 4: "I", 9: "I"}
# No codec needs more memory than this for its own state and for each pixel.
_CODEC_BYTES, _CODEC_BYTES_PER_PIXEL = 128 << 20, 16


class Layout(NamedTuple):
    """The size and orientation of an image as it is stored, before it is turned upright."""

    height: int
    width: int
    itemsize: int
    orientation: int = 1
    pages: int = 1
    """How many pages make the one image: 3 where each colour has its own."""
    channels: int = 3
    """The file's own channels, which `keep_channels` gives."""


class RawInTiff(Exception):
    """A file that begins as a TIFF is a camera raw file, so another reader must take it."""


def truncated() -> BadExample:
    return BadExample("is truncated; copy or download it again")


def damaged(detail: object) -> BadExample:
    return BadExample(f"is damaged ({detail}); replace it or leave it out")


def unreadable(what: str) -> BadExample:
    return BadExample(f"is {what}, which cropfeed cannot read; export it to PNG")


def unknown_bands(count: int, names: str, remedy: str = "") -> BadExample:
    remedy = remedy or f"pass {option('channels', 'keep')}, or save the wanted ones as a grey or RGB image"
    return BadExample(f"holds {count} bands ({names}), which are not known to be grey, RGB or alpha; {remedy}")


def damaged_by(error: Exception) -> BadExample:
    return damaged(" ".join(str(error).split())[:120] or type(error).__name__)


@contextmanager
def as_damage(*kinds: type[Exception]) -> Iterator[None]:
    """Reports these kinds of error, which a library raises for bad bytes, as a damaged file. Others pass through."""
    try:
        yield
    except kinds as error:
        raise damaged_by(error) from None


def require_memory(pixels: int = 0) -> None:
    """Raises `MemoryError` if a codec that has just failed on an image of this size may have lacked memory.

    libjpeg, libwebp, libdeflate, LittleCMS and FFmpeg report a failed allocation with the same error as bad bytes.
    """
    np.empty(_CODEC_BYTES + _CODEC_BYTES_PER_PIXEL * pixels, np.uint8)


def retry_once(read: Callable[[], T], pixels: int = 0) -> T:
    """Calls `read`, and reports a bad file only if that fails twice while enough memory is free.

    One failure is not enough, because another thread may have freed the memory that the codec lacked.
    """
    try:
        return read()
    except BadExample:
        require_memory(pixels)
    try:
        return read()
    except BadExample:
        require_memory(pixels)
        raise


def check_size(height: int, width: int, channels: int = 1) -> None:
    """Refuses a size that is empty, or so large that a damaged header could exhaust the memory."""
    if height < 1 or width < 1:
        raise damaged(f"its header claims {width}x{height} pixels")
    if height * width > MAX_PIXELS:
        raise BadExample(
            f"claims {width}x{height} pixels, over the limit of {MAX_PIXELS // 10**6} megapixels; "
            "if that is true, cut it into tiles"
        )
    if channels > MAX_CHANNELS or height * width * channels > MAX_VALUES:
        raise BadExample(
            f"claims {width}x{height} pixels of {channels} bands, over the limit of {MAX_CHANNELS} bands or "
            f"{MAX_VALUES // 10**6} million values; if that is true, cut it into parts"
        )


class FileBytes:
    """Random access to a file. An offset that is out of range reads as the end of the file.

    `failure` keeps any error from reading the file, since parsers ignore such errors or report them as damage.
    """

    def __init__(self, file: BinaryIO | bytes) -> None:
        self.failure: Exception | None = None
        self._data = file if isinstance(file, bytes) else b""
        self._file = io.BytesIO(file) if isinstance(file, bytes) else file
        self._block, self._block_start = self._data, 0
        self.size = self._file.seek(0, io.SEEK_END)

    def up_to(self, offset: int, count: int) -> bytes:
        """Returns `count` bytes from `offset`, or as many as the file has."""
        start = offset - self._block_start
        if start >= 0 and start + count <= len(self._block):
            return self._block[start : start + count]
        if not 0 <= offset < self.size:
            return b""
        wanted = min(max(count, _BLOCK), self.size - offset)
        try:
            self._file.seek(offset)
            block = self._file.read(wanted)
            while len(block) < wanted and (more := self._file.read(wanted - len(block))):
                block += more
        except Exception as error:
            self.failure = error
            raise
        self._block, self._block_start = block, offset
        return block[:count]

    def exactly(self, offset: int, count: int) -> bytes:
        """Returns `count` bytes from `offset`, or refuses the file as truncated."""
        data = self.up_to(offset, count)
        if len(data) < count:
            raise truncated()
        return data

    def whole(self) -> bytes:
        return self._data or self.exactly(0, self.size)

    @contextmanager
    def raising_failures(self) -> Iterator[None]:
        """Raises any error from reading the file, in place of what a parser has made of it."""
        try:
            yield
        except Exception as error:
            raise self.failure or error from None
        if self.failure:
            raise self.failure

    def unpack(self, fields: str, offset: int) -> tuple[Any, ...]:
        return struct.unpack(fields, self.exactly(offset, struct.calcsize(fields)))


class SeekableReader(io.RawIOBase):
    """A read-only file object. `read_at(offset, count)` gives its bytes, and is never asked for any past `size`."""

    def __init__(self, read_at: Callable[[int, int], bytes], size: int) -> None:
        self._read_at, self._size, self._position = read_at, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, int(offset) + (0, self._position, self._size)[whence])
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = max(0, self._size - self._position)
        data = self._read_at(self._position, left if size < 0 else min(int(size), left)) if left else b""
        self._position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        data = self.read(len(target))
        target[: len(data)] = data
        return len(data)


class FileBytesIO(SeekableReader):
    """Wraps a `FileBytes` for the libraries that need a file object."""

    def __init__(self, source: FileBytes) -> None:
        super().__init__(source.up_to, source.size)
        self._source = source


def exif_orientation(exif: bytes) -> int:
    """Returns the orientation, 1 to 8, in an EXIF block. One that is missing or broken is 1, as in a viewer."""
    value = exif_value(exif, ORIENTATION_TAG)
    return value if value in range(1, 9) else 1


def exif_value(exif: bytes, *tags: int, field: str | None = None) -> Any:
    """Returns the number or short text of the last tag, or None. The tags before it lead to its directory.

    `field` is the value's format for `struct`, where the type of the tag does not give it.
    """
    exif = exif.removeprefix(b"Exif\0\0")
    order = "<" if exif.startswith(b"II") else ">"
    try:
        (value,) = struct.unpack_from(order + "I", exif, 4)
        for wanted in tags:
            (count,) = struct.unpack_from(order + "H", exif, value)
            for entry in range(value + 2, value + 2 + 12 * count, 12):
                tag, kind = struct.unpack_from(order + "HH", exif, entry)
                if tag == wanted:
                    layout = (field or _EXIF_TYPES.get(kind, "H")) if wanted == tags[-1] else "I"
                    (value,) = struct.unpack_from(order + layout, exif, entry + 8)
                    break
            else:
                return None
    except struct.error:
        return None
    return value
