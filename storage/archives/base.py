"""What the readers of all archives share: their interface, the limit on unpacking, and their messages."""

import io
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

from cropfeed.errors import BadExample, Error
from cropfeed.messages import size_text
from cropfeed.storage.base import File, Storage
from cropfeed.transforms.codecs.header import SeekableReader

MOST_UNPACKED_BYTES = 256_000_000
"""The limit for a compressed member that is held in memory."""

_ARCHIVE_NAME = re.compile(
    r"(?:(?P<zip>\.zip)|(?P<tar>\.(?:tar(?:\.(?:gz|bz2|xz))?|tgz|tbz2?|txz))|(?P<lmdb>(?:^|/)data\.mdb))$",
    re.IGNORECASE,
)


def archive_kind(path: str) -> str | None:
    """Goes by the file's name.

    >>> archive_kind("a.tar.gz"), archive_kind("gt.lmdb/data.mdb"), archive_kind("a.png")
    ('tar', 'lmdb', None)
    """
    found = _ARCHIVE_NAME.search(path)
    return found and found.lastgroup


class Member(NamedTuple):
    name: str
    size: int
    place: list[Any]
    """JSON values with which its archive can read it without listing again."""
    fault: str = ""
    """Why it cannot be read. That matters only if it is wanted."""


LINK = (
    "is a link, and cropfeed follows none inside an archive; unpack the archive, or pack it with the files themselves"
)


def is_link_in_archive(file: File) -> bool:
    """A member's stamp holds its fault."""
    return LINK in file.stamp


@dataclass(frozen=True)
class Archive(ABC):
    storage: Storage
    file: File
    work: Storage | None = None
    """Where it may write. Without it, a compressed tar can only be listed."""

    @abstractmethod
    def members(self) -> Iterator[Member]:
        """Lists all but the folders. Raises an `Error` if the archive as a whole cannot be used."""

    @abstractmethod
    def read(self, member: Member) -> bytes: ...

    def open(self, member: Member, whole: bool) -> BinaryIO:
        return io.BytesIO(self.read(member))

    def prepare(self, members: list[Member]) -> None:  # noqa: B027
        """Does once what each worker would otherwise do before it can read these members."""

    @property
    def address(self) -> str:
        return self.storage.address(self.file.path)

    def damaged(self, kind: str, detail: object) -> Error:
        return Error(f"{self.address} is truncated, damaged or no {kind} ({detail}). Copy or download it again.")


def require_small(member: Member) -> None:
    if member.size > MOST_UNPACKED_BYTES:
        sizes = f"{size_text(member.size)}, over the limit of {size_text(MOST_UNPACKED_BYTES)}"
        raise BadExample(f"unpacks to {sizes} for a compressed member; unpack the archive yourself")


class FilePart(SeekableReader):
    """A stretch of an open file, as a file of its own. Closing it closes that file."""

    def __init__(self, file: Any, start: int, size: int) -> None:
        def read_at(offset: int, count: int) -> bytes:
            file.seek(start + offset)
            return file.read(count)

        super().__init__(read_at, size)
        self._file = file

    def close(self) -> None:
        self._file.close()
        super().close()
