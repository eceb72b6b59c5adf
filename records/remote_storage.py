"""What all storage behind HTTP has in common: reading by ranges."""

import io
import os
from abc import abstractmethod
from typing import Any, BinaryIO

from cropfeed.records.addresses import Url
from cropfeed.records.storage import File, Range, Storage, Unavailable
from cropfeed.records.web_requests import Request, get_all

_SMALL_READ, _LARGE_READ = 1 << 16, 1 << 23


class RemoteStorage(Storage):
    is_remote = True

    def __init__(self, url: Url) -> None:
        self.root = str(url).rstrip("/")

    @abstractmethod
    def signed(self, path: str) -> tuple[str, dict[str, str]]:
        """The URL and the headers with which any HTTP client can read the file."""

    def open(self, file: File, whole: bool = False) -> BinaryIO:
        return io.BufferedReader(_Ranges(self, file), _LARGE_READ if whole else _SMALL_READ)

    def read_ranges(self, ranges: list[Range]) -> list[bytes | Unavailable]:
        ways = {file: (self.address(file.path), *self.signed(file.path)) for file in {one.file for one in ranges}}
        return get_all([Request(*ways[file], (start, length), file.size) for file, start, length in ranges])

    def free_bytes(self) -> int | None:
        return None


class _Ranges(io.RawIOBase):
    def __init__(self, storage: Storage, file: File) -> None:
        self._storage, self._file, self._position = storage, file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        length = max(0, min(len(buffer), self._file.size - self._position))
        if length:
            buffer[:length] = self._storage.read_exactly(self._file.path, self._position, length)
        self._position += length
        return length
