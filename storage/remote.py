"""Storage that is read over HTTP, and its simplest kind: a folder on a web server."""

import base64
import string
from abc import abstractmethod
from typing import Any, BinaryIO, NoReturn
from urllib.parse import quote, unquote_to_bytes

from fsspec.spec import AbstractBufferedFile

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
    def signed(self, path: str) -> Request:
        """Returns a request with which any HTTP client can read the file."""

    def open(self, file: File, whole: bool = False) -> BinaryIO:
        return _RemoteFile(self, file.path, block_size=_LARGE_READ if whole else _SMALL_READ, size=file.size)

    def read_ranges(self, ranges: list[Range]) -> list[bytes | Unavailable]:
        """Reads all the ranges at once. The error for a missing or refused file takes the place of its bytes."""
        signed = {file: self.signed(file.path)._replace(file_size=file.size) for file in {one.file for one in ranges}}
        return get_all([signed[file]._replace(start=start, length=length) for file, start, length in ranges])


class _RemoteFile(AbstractBufferedFile):
    # fsspec's own hash would ask `fs`, which is a `Storage` here, for the file's details.
    __hash__ = object.__hash__

    def _fetch_range(self, start: int, end: int) -> bytes:
        return self.fs.read_exactly(self.path, start, end - start)


class WebStorage(RemoteStorage):
    # Only manifests and statistics are read from a web server without a range.
    largest_whole_file = 256_000_000
    can_list = False

    def __init__(self, url: Url) -> None:
        super().__init__(url)
        self._folder_url = self.root
        # A signature covers the query's exact text, so only what cannot be sent is escaped.
        self._query = f"?{quote(url.query, safe=string.punctuation.replace('#', ''))}" if url.query else ""
        self._headers = {}
        if url.login:
            # The login goes in a header, since headers are not sent on to another host after a redirect.
            login = unquote_to_bytes(url.login if ":" in url.login else f"{url.login}:")
            self._headers["Authorization"] = f"Basic {base64.b64encode(login).decode()}"

    def signed(self, path: str) -> Request:
        url = f"{self._folder_url}/{path}" if path else self._folder_url
        return Request(self.address(path), quote(url, safe=":/%@[]~+,;=") + self._query, self._headers)

    def read(self, path: str, start: int = 0, length: int | None = None) -> bytes:
        if length is None:
            return get(self.signed(path)._replace(length=self.largest_whole_file))
        return get(self.signed(path)._replace(start=start, length=length)) if length else b""

    def stat(self, path: str) -> File | Folder | None:
        try:
            return File(path, size_of(self.signed(path)), "")
        except FileNotFoundError:
            return None

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise Error(
            f"{self.root} can only be loaded or copied from. To write a dataset or its statistics, "
            "give a folder, or an s3:// or gs:// address."
        )

    require_writable = entries = walk = create = move = remove = lock = _refuse
