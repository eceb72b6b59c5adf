"""The interface to all files: a local or remote folder, with paths that are relative to it."""

import json
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import BinaryIO, Generic, NamedTuple, TypeVar

from cropfeed.errors import Error

T = TypeVar("T")
Unavailable = FileNotFoundError | PermissionError
"""A bucket that may not be listed refuses a missing file, so either error can mean that a file is not there."""

RETRY_PAUSES = (0.05, 0.3, 1.0)


class File(NamedTuple):
    """A listed file. Its `stamp` changes whenever its content may have changed."""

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
    """The files below `root`. Paths use `/`, and "" is the root itself. Every failure is an `OSError`."""

    root: str
    """It has no password or query. To reach the files from another process, pickle the storage itself."""
    is_remote: bool
    can_list = True

    def address(self, path: str) -> str:
        return f"{self.root.rstrip('/')}/{path}" if path else self.root

    def relative(self, address: str) -> str:
        """Undoes `address`. An address outside the root stays as it is."""
        return address.removeprefix(f"{self.root.rstrip('/')}/")

    @abstractmethod
    def entries(self, folder: str = "") -> Iterator[File | Folder]:
        """Lists what lies directly in `folder`. A missing folder has no entries."""

    @abstractmethod
    def walk(self, folder: str, descend: Callable[[str], bool]) -> Iterator[File]:
        """Lists the files below `folder`. Subfolders that `descend` refuses may be left unvisited."""

    @abstractmethod
    def stat(self, path: str) -> File | Folder | None: ...

    @abstractmethod
    def open(self, file: File, whole: bool = False) -> BinaryIO:
        """Opens a seekable file. Its buffer suits a few small reads, unless the file is to be read `whole`."""

    @abstractmethod
    def read(self, path: str, start: int = 0, length: int | None = None) -> bytes: ...

    @abstractmethod
    def create(self, path: str) -> AbstractContextManager[BinaryIO]:
        """Opens a file for writing. It appears whole when the block ends, and not at all if the block raises."""

    @abstractmethod
    def move(self, old: str, new: str) -> None:
        """Replaces `new` atomically."""

    @abstractmethod
    def remove(self, paths: list[str]) -> None:
        """Deletes those of the files that exist."""

    @abstractmethod
    def lock(self, path: str) -> AbstractContextManager[str | None]:
        """Excludes other holders of `path`, and raises `BlockingIOError` if there is one.

        If the lock can be taken away from its holder, the block gets the path of a file that exists once it has been.
        """

    def free_bytes(self) -> float:
        return math.inf

    def flush(self, paths: list[str]) -> None:  # noqa: B027
        """Waits until the files, or folders, would survive a power cut."""

    def require_writable(self) -> None:  # noqa: B027
        """Raises an `Error` if this kind of storage can be neither listed nor written."""

    def read_exactly(self, path: str, start: int, length: int) -> bytes:
        """Treats fewer bytes than a listing promised as a failed read, and not as a damaged file."""
        data = self.read(path, start, length)
        if len(data) != length:
            raise OSError(0, f"it gave {len(data):,} bytes instead of {length:,}; it may have changed meanwhile")
        return data

    def read_file(self, file: File) -> bytes:
        """Reads all of a listed file. Unlike `read`, this and `open` also reach the members of archives."""
        return self.read_exactly(file.path, 0, file.size)

    def write(self, path: str, data: bytes) -> None:
        with self.create(path) as file:
            file.write(data)

    def files(self, folder: str = "") -> list[File]:
        return [entry for entry in self.entries(folder) if isinstance(entry, File)]

    def size(self, path: str) -> int | None:
        found = self.stat(path)
        return found.size if isinstance(found, File) else None

    def retrying(self, path: str, read: Callable[[], T]) -> T:
        """Calls `read`, and raises an `Error` if it keeps failing, since that says nothing about the file's content.

        Only local reads are repeated here. Remote storage has already retried each of its requests.
        """
        try:
            for pause in () if self.is_remote else RETRY_PAUSES:
                with suppress(OSError):
                    return read()
                time.sleep(pause)
            return read()
        except OSError as error:
            reason = error.strerror or error
            raise Error(f"Cannot read {self.address(path)}: {reason}. Restore access to it and run again.") from error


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
