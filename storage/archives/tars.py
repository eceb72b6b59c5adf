"""Tar files. A plain one is read in place.

A compressed one can be read only from its start. So the pass that lists it also copies its members into a few large
files in OUT's work folder, from which every worker reads. The commit of a build deletes them.
"""

import bz2
import gzip
import hashlib
import lzma
import tarfile
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, BinaryIO

from cropfeed.errors import Error
from cropfeed.messages import size_text
from cropfeed.storage.archives.base import LINK, MOST_UNPACKED_BYTES, Archive, FilePart, Member, require_small
from cropfeed.storage.base import File, Storage

MOST_TIMES_ITS_SIZE = 100
"""A compressed tar may unpack to this many times its size, or to `MOST_UNPACKED_BYTES` if that is more."""
COPY_PREFIX = ".cropfeed/work/unpacked-"

_DECOMPRESSORS: dict[bytes, Callable[[BinaryIO], Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"\xfd7zXZ\0": lzma.open,
    **{b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)},
}
_TAR_ERRORS = (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, ValueError, RecursionError)
_BYTES_PER_COPY = 256_000_000
_LONGEST_READ = 1 << 20
_copying = threading.Lock()


class _WatchedStream:
    """What tarfile reads from. By itself it reads a header of any declared length, and ends quietly at a bad one."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.seek, self.tell = file, file.seek, file.tell
        self.last_read = b""

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _LONGEST_READ:
            raise tarfile.ReadError(f"a header claims {size:,} bytes")
        try:
            self.last_read = self._file.read(size)
        except OSError as error:
            # gzip and bz2 report bad bytes in this way, without the number that a failure of storage has.
            raise error if error.errno is not None else tarfile.ReadError(error) from None
        return self.last_read


class TarArchive(Archive):
    """A member's place is its offset, followed in a compressed tar by the number of the copy that the offset is in."""

    def members(self) -> Iterator[Member]:
        with self._stream() as (stream, is_compressed):
            if is_compressed:
                yield from self._copied_members(stream)
            else:
                yield from (_member(entry, [entry.offset_data]) for entry in self._entries(stream, self.file.size))

    @contextmanager
    def _stream(self) -> Iterator[tuple[_WatchedStream, bool]]:
        try:
            with self.storage.open(self.file, whole=True) as opened:
                start = opened.read(10)
                opened.seek(0)
                decompress = next((way for mark, way in _DECOMPRESSORS.items() if start.startswith(mark)), None)
                yield _WatchedStream(decompress(opened) if decompress else opened), bool(decompress)
        except _TAR_ERRORS as error:
            raise self.damaged("tar file", error) from None

    def _entries(self, stream: Any, most_bytes: int) -> Iterator[tarfile.TarInfo]:
        """Yields each entry with the stream at its data."""
        archive: Any = tarfile.TarFile(fileobj=stream, encoding="utf-8")
        while entry := archive.next():
            # tarfile would keep every entry.
            archive.members.clear()
            if entry.size < 0 or archive.offset > most_bytes:
                raise self._too_long(entry.name, most_bytes)
            if not entry.isdir():
                yield entry
        if stream.last_read != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError(f"it has neither a header nor its end at byte {archive.offset:,}")
        # Reading to the very end is also what tests a compressed file's checksum.
        while stream.tell() <= most_bytes and (rest := stream.read(_LONGEST_READ)):
            if rest.strip(b"\0"):
                raise tarfile.ReadError(f"data follows its end at byte {archive.offset:,}")

    def _too_long(self, name: str, most_bytes: int) -> Error:
        if most_bytes == self.file.size:
            return self.damaged("tar file", f"it ends inside {name}")
        return Error(
            f"With {name}, {self.address} unpacks to over {size_text(most_bytes)}, which is the limit for a "
            f"compressed tar of {size_text(self.file.size)}. Unpack it yourself."
        )

    def _copied_members(self, stream: _WatchedStream) -> Iterator[Member]:
        most_bytes = max(MOST_UNPACKED_BYTES, MOST_TIMES_ITS_SIZE * self.file.size)
        number, size, copy = -1, _BYTES_PER_COPY, None
        with ExitStack() as writing:
            for entry in self._entries(stream, most_bytes):
                if size >= _BYTES_PER_COPY:
                    writing.close()
                    number, size = number + 1, 0
                    copy = self.work and writing.enter_context(self.work.create(self._copy_path(number)))
                member = _member(entry, [size, number])
                if not member.fault:
                    for start in range(0, member.size, _LONGEST_READ) if copy else ():
                        self._write(copy, stream.read(min(_LONGEST_READ, member.size - start)))
                    size += member.size
                yield member

    def _write(self, copy: Any, data: bytes) -> None:
        try:
            copy.write(data)
        except OSError as error:
            raise Error(f"Cannot unpack {self.address} into OUT: {error.strerror}. Make room and run again.") from error

    def _copy_path(self, number: int) -> str:
        name = hashlib.sha256(ascii((self.address, *self.file[1:])).encode()).hexdigest()[:20]
        return f"{COPY_PREFIX}{name}-{number}"

    def prepare(self, members: list[Member]) -> None:
        copies = {self._copy_path(number) for member in members for number in member.place[1:]}
        if self.work and None in map(self.work.size, copies):
            list(self.members())

    def open(self, member: Member, whole: bool) -> Any:
        storage, file = self._holder(member)
        return FilePart(storage.open(file, whole), member.place[0], member.size)

    def read(self, member: Member) -> bytes:
        if member.place[1:]:
            require_small(member)
        storage, file = self._holder(member)
        return storage.read_exactly(file.path, member.place[0], member.size)

    def _holder(self, member: Member) -> tuple[Storage, File]:
        """Gives the file in which the member's bytes lie."""
        if not member.place[1:]:
            return self.storage, self.file
        assert self.work
        path = self._copy_path(member.place[1])
        # The list outlasts the copies, and a build also deletes them if it is short of room.
        if self.work.size(path) is None:
            with _copying:
                self.prepare([member])
        return self.work, File(path, member.place[0] + member.size, "")


def _member(entry: tarfile.TarInfo, place: list[int]) -> Member:
    fault = ""
    if entry.issym() or entry.islnk():
        fault = LINK
    elif entry.issparse() or not entry.isreg():
        fault = "is a sparse file, a pipe or a device in its archive; unpack the archive"
    return Member(entry.name, entry.size, place, fault)
