"""A view of a storage in which the members of archives can be read like its other files.

A member's stamp says where it lies, so any worker can read it from its `File` alone. The stamp includes that of the
archive, so every member counts as changed when its archive has.
"""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO, NoReturn

from cropfeed import __version__
from cropfeed.errors import BadExample, Error
from cropfeed.storage.archives.base import Archive, Member, archive_kind
from cropfeed.storage.archives.lmdbs import LmdbArchive
from cropfeed.storage.archives.tars import TarArchive
from cropfeed.storage.archives.zips import ZipArchive
from cropfeed.storage.base import File, Folder, JsonFile, Storage

_ARCHIVES: dict[str | None, Callable[..., Archive]] = {"zip": ZipArchive, "tar": TarArchive, "lmdb": LmdbArchive}
_LISTS = ".cropfeed/archives"
_MEMBER_MARK = "member:"


class UnpackedStorage(Storage):
    """`members` lists an archive, and `open` and `read_file` take its files. The rest is as in `storage`."""

    def __init__(self, storage: Storage, out: Storage, work: Storage | None) -> None:
        """`work` keeps each archive's list, which can take a pass over all its bytes. Otherwise `out` may have one."""
        self._storage, self._out, self._work = storage, out, work
        self.root, self.is_remote = storage.root, storage.is_remote

    def members(self, file: File, will_read: bool) -> Iterator[File]:
        """Gives the paths that the members would have if they were unpacked into the archive's folder."""
        archive, folder = self._archive(file), file.path[: file.path.rfind("/") + 1]
        members = self._storage.retrying(file.path, lambda: self._listed(archive))
        if will_read:
            self._storage.retrying(file.path, lambda: archive.prepare(members))
        for name, size, place, fault in members:
            stamp = _MEMBER_MARK + json.dumps([*file, place, fault], separators=(",", ":"))
            # Its size must not make it pass for an empty file, whose message would hide the fault.
            yield File(folder + name, size or bool(fault), stamp)

    def _listed(self, archive: Archive) -> list[Member]:
        name, state = hashlib.sha256(ascii(archive.address).encode()).hexdigest()[:20], [__version__, *archive.file]
        kept: JsonFile[Any] = JsonFile(self._work or self._out, f"{_LISTS}/{name}.json")
        if kept.exists():
            with suppress(ValueError):
                kept_state, rows = kept.read()
                if kept_state == state:
                    return [Member(*row) for row in rows]
        members = [member._replace(name=_tidy_name(member.name, archive)) for member in archive.members()]
        if self._work:
            kept.write([state, members])
        return members

    def _archive(self, file: File) -> Archive:
        return _ARCHIVES[archive_kind(file.path)](self._storage, file, self._work)

    def _find(self, file: File) -> tuple[Archive, Member]:
        *archive, place, fault = json.loads(file.stamp.removeprefix(_MEMBER_MARK))
        if fault:
            raise BadExample(fault)
        return self._archive(File(*archive)), Member(file.path, file.size, place)

    def open(self, file: File, whole: bool = False) -> BinaryIO:
        if not is_member(file):
            return self._storage.open(file, whole)
        archive, member = self._find(file)
        return archive.open(member, whole)

    def read_file(self, file: File) -> bytes:
        if not is_member(file):
            return self._storage.read_file(file)
        archive, member = self._find(file)
        return archive.read(member)

    def entries(self, folder: str = "") -> Iterator[File | Folder]:
        return self._storage.entries(folder)

    def walk(self, folder: str, descend: Callable[[str], bool]) -> Iterator[File]:
        return self._storage.walk(folder, descend)

    def stat(self, path: str) -> File | Folder | None:
        return self._storage.stat(path)

    def read(self, path: str, start: int = 0, length: int | None = None) -> bytes:
        return self._storage.read(path, start, length)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise OSError(0, "SOURCE is only read", self.root)

    create = move = remove = lock = _refuse


def _tidy_name(name: str, archive: Archive) -> str:
    """Drops `./` and a leading slash, as unpacking would."""
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if ".." in parts:
        raise Error(f"{archive.address} holds {name}, whose .. could lead out of its folder. Pack it again without.")
    return "/".join(parts)


def is_member(file: File) -> bool:
    return file.stamp.startswith(_MEMBER_MARK)
