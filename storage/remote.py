"""What all storage behind HTTP has in common: reading by ranges."""

import base64
import io
import os
import string
from abc import abstractmethod
from typing import Any, BinaryIO, NoReturn
from urllib.parse import quote, unquote_to_bytes

from cropfeed.errors import Error
from cropfeed.storage.addresses import Url
from cropfeed.storage.base import File, Folder, Range, Storage, Unavailable
from cropfeed.storage.http import Request, get, get_all, size_of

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


class WebStorage(RemoteStorage):
    def __init__(self, url: Url) -> None:
        super().__init__(url)
        # A signature covers the query's exact text, so only what cannot be sent is escaped.
        self._query = f"?{quote(url.query, safe=string.punctuation.replace('#', ''))}" if url.query else ""
        self._headers = {}
        if url.login:
            # As a header, which aiohttp drops when it is redirected to another host.
            login = unquote_to_bytes(url.login if ":" in url.login else f"{url.login}:")
            self._headers["Authorization"] = f"Basic {base64.b64encode(login).decode()}"

    def signed(self, path: str) -> tuple[str, dict[str, str]]:
        return quote(self.address(path), safe=":/%@[]~+,;=") + self._query, self._headers

    def stat(self, path: str) -> File | Folder | None:
        try:
            return File(path, size_of(Request(self.address(path), *self.signed(path))), "")
        except FileNotFoundError:
            return None

    def read(self, path: str, start: int = 0, length: int | None = None) -> bytes:
        return get(Request(self.address(path), *self.signed(path), None if length is None else (start, length)))

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise Error(
            f"{self.root} can only be loaded. Builds and statistics need a folder, or an s3:// or gs:// address."
        )

    require_writable = entries = walk = create = move = remove = lock = _refuse
