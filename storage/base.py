"""The one way to files: a folder, on a local disk or in an object store, with names relative to it."""

import json
import os
import pkgutil
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import BinaryIO, Generic, NamedTuple, TypeVar

from cropfeed.errors import Error
from cropfeed.storage.addresses import Address, parse_url

T = TypeVar("T")
Unavailable = FileNotFoundError | PermissionError
"""A bucket that may not be listed refuses a missing file, so either error can mean that a file is not there."""

RETRY_PAUSES = (0.05, 0.3, 1.0)
_KINDS = {
    "s3": "buckets:S3Storage",
    "gs": "buckets:GcsStorage",
    "https": "remote:WebStorage",
    "http": "remote:WebStorage",
}


class FinalFailure(OSError):
    """A read that has been retried already, or that no retry could mend."""


class File(NamedTuple):
    """A listed file. `stamp` changes whenever its content may have."""

    path: str
    size: int
    stamp: str


class Folder(NamedTuple):
    path: str


class Range(NamedTuple):
    file: File
    start: int
    length: int


class Storage(ABC):
    """Files below `root`. Paths use `/`; "" is the root itself. Failures are `OSError`s."""

    root: str
    """Safe to show: it has no password or query. To reach the files from elsewhere, pickle the storage itself."""
    is_remote: bool

    def address(self, path: str) -> str:
        return f"{self.root.rstrip('/')}/{path}" if path else self.root

    def relative(self, address: str) -> str:
        """The inverse of `address`. What lies elsewhere stays as it is."""
        return address.removeprefix(f"{self.root.rstrip('/')}/")

    @abstractmethod
    def entries(self, folder: str = "") -> Iterator[File | Folder]:
        """What lies directly in `folder`; nothing if there is no such folder."""

    @abstractmethod
    def walk(self, folder: str, descend: Callable[[str], bool]) -> Iterator[File]:
        """The files below `folder`. Subfolders that `descend` refuses may be left unvisited."""

    @abstractmethod
    def stat(self, path: str) -> File | Folder | None: ...

    @abstractmethod
    def open(self, file: File, whole: bool = False) -> BinaryIO:
        """A seekable file: for a few small reads, or to be read `whole`."""

    @abstractmethod
    def read(self, path: str, start: int = 0, length: int | None = None) -> bytes: ...

    @abstractmethod
    def create(self, path: str) -> AbstractContextManager[BinaryIO]:
        """A file to write. It appears under `path` whole when the block ends, and not at all if that raises."""

    @abstractmethod
    def move(self, old: str, new: str) -> None:
        """Replaces `new` atomically."""

    @abstractmethod
    def remove(self, paths: list[str]) -> None:
        """Deletes those of the files that exist."""

    @abstractmethod
    def lock(self, path: str) -> AbstractContextManager[None]:
        """Excludes other holders of `path`, and raises `BlockingIOError` if there is one."""

    @abstractmethod
    def free_bytes(self) -> int | None:
        """None where there is no limit to speak of."""

    def flush(self, paths: list[str]) -> None:  # noqa: B027
        """Waits until the files, or folders, would survive a power cut."""

    def require_writable(self) -> None:  # noqa: B027
        """Raises an `Error` if this kind of storage can be neither listed nor written."""

    def read_exactly(self, path: str, start: int, length: int) -> bytes:
        """Fewer bytes than a listing promised mean a failed read, and not a damaged file."""
        data = self.read(path, start, length)
        if len(data) != length:
            raise OSError(0, f"it gave {len(data):,} bytes instead of {length:,}; it may have changed meanwhile")
        return data

    def read_ranges(self, ranges: list[Range]) -> list[bytes | Unavailable]:
        """Remote storage returns the error for a missing or refused file in place of its ranges."""
        return [self.read_exactly(file.path, start, length) for file, start, length in ranges]

    def write(self, path: str, data: bytes) -> None:
        with self.create(path) as file:
            file.write(data)

    def files(self, folder: str = "") -> list[File]:
        return [entry for entry in self.entries(folder) if isinstance(entry, File)]

    def size(self, path: str) -> int | None:
        found = self.stat(path)
        return found.size if isinstance(found, File) else None

    def retrying(self, path: str, read: Callable[[], T]) -> T:
        """Calls `read` until it works. Its failure says nothing about the file's content, so it ends the job."""
        for pause in (*RETRY_PAUSES, None):
            try:
                return read()
            except OSError as error:
                if pause is None or isinstance(error, FinalFailure):
                    raise Error(
                        f"Cannot read {self.address(path)}: {error.strerror or error}. "
                        "Restore access to it and run again."
                    ) from error
                time.sleep(pause)
        raise AssertionError


@dataclass(frozen=True)
class JsonFile(Generic[T]):
    """A file that holds one JSON value."""

    storage: Storage
    path: str

    def write(self, value: T) -> None:
        self.storage.write(self.path, json.dumps(value).encode())

    def exists(self) -> bool:
        return self.storage.size(self.path) is not None

    def read(self) -> T:
        return json.loads(self.storage.retrying(self.path, lambda: self.storage.read(self.path)))


def storage_at(address: Address) -> Storage:
    url = parse_url(address)
    if url is None:
        return pkgutil.resolve_name("cropfeed.storage.local:LocalStorage")(os.fsdecode(address))
    if url.scheme not in _KINDS:
        raise Error(f"cropfeed cannot use {url}. Give a path, or an address with one of: {', '.join(_KINDS)}.")
    return pkgutil.resolve_name(f"cropfeed.storage.{_KINDS[url.scheme]}")(url)
