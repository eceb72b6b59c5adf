"""LMDB databases as BasicSR writes them, in which a key is the name of a PNG file without its suffix."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from cropfeed.errors import Error, needs_extra
from cropfeed.storage.archives.base import Archive, Member
from cropfeed.transforms.codecs.decode import IMAGE_SUFFIXES

_BYTES_PER_OPENING = 16_000_000
_READS_PER_OPENING, _SECONDS_OPEN = 16, 0.02
"""A database is closed this soon, since the pages around all that was read stay in the process's memory until then."""


class _OpenDatabases:
    """LMDB lets a process open a database only once, so its threads share these."""

    def __init__(self) -> None:
        self._changed, self._databases = threading.Condition(), dict[str, Any]()
        self._reads, self._readers, self._is_timed = 0, 0, False

    @contextmanager
    def transaction(self, address: str, open_database: Callable[[], Any]) -> Iterator[Any]:
        with self._changed:
            self._changed.wait_for(lambda: self._reads < _READS_PER_OPENING)
            if address not in self._databases:
                self._databases[address] = open_database()
            if not self._is_timed:
                self._is_timed = True
                threading.Timer(_SECONDS_OPEN, self._close_on_time).start()
            database, self._reads, self._readers = self._databases[address], self._reads + 1, self._readers + 1
        try:
            with database.begin(buffers=True) as transaction:
                yield transaction
        finally:
            with self._changed:
                self._readers -= 1
                self._close_if_due()

    def close(self) -> None:
        """If threads are reading, the last of them does it."""
        with self._changed:
            self._reads = _READS_PER_OPENING
            self._close_if_due()

    def _close_on_time(self) -> None:
        with self._changed:
            self._is_timed = False
            self.close()

    def _close_if_due(self) -> None:
        if self._reads >= _READS_PER_OPENING and not self._readers:
            while self._databases:
                self._databases.popitem()[1].close()
            self._reads = 0
            self._changed.notify_all()


_databases = _OpenDatabases()


class LmdbArchive(Archive):
    """Its file is the database's data.mdb."""

    def members(self) -> Iterator[Member]:
        following: bytes | None = b""
        while following is not None:
            try:
                members, following = self._members_from(following)
            finally:
                _databases.close()
            yield from members

    def _members_from(self, first: bytes) -> tuple[list[Member], bytes | None]:
        """Gives some members, and the key after them."""
        members, size = list[Member](), 0
        with self._transaction() as transaction:
            cursor = transaction.cursor()
            for key, value in cursor if cursor.set_range(first) else ():
                if size > _BYTES_PER_OPENING:
                    return members, bytes(key)
                name = str(key, "utf-8", "surrogateescape")
                has_suffix = "." in name and name.rpartition(".")[2].lower() in IMAGE_SUFFIXES
                members.append(Member(name if has_suffix else f"{name}.png", len(value), [name]))
                size += len(key) + len(value)
        return members, None

    def read(self, member: Member) -> bytes:
        with self._transaction() as transaction:
            value = transaction.get(member.place[0].encode("utf-8", "surrogateescape"))
            if value is None or len(value) != member.size:
                raise OSError(0, "its database has changed meanwhile")
            return bytes(value)

    @contextmanager
    def _transaction(self) -> Iterator[Any]:
        if self.storage.is_remote:
            raise Error(f"{self.address} is an LMDB database, which can be read only from a disk. Copy it to one.")
        with needs_extra("lmdb", f"Reading {self.address}"):
            import lmdb
        try:
            with _databases.transaction(self.address, partial(self._opened, lmdb)) as transaction:
                yield transaction
        except (lmdb.InvalidError, lmdb.CorruptedError, lmdb.PageNotFoundError) as error:
            raise self.damaged("LMDB database", str(error).rpartition(": ")[2]) from None
        except lmdb.Error as error:
            raise Error(f"Cannot open the LMDB database {self.address}: {error}") from error

    def _opened(self, lmdb: Any) -> Any:
        # Without a lock file nothing is written to SOURCE. The map that a database asks for is often a terabyte.
        database = lmdb.open(self.address, subdir=False, readonly=True, lock=False, map_size=self.file.size)
        # Reading a page past the end of the file would kill the process.
        if (needed := (database.info()["last_pgno"] + 1) * database.stat()["psize"]) > self.file.size:
            database.close()
            raise self.damaged("LMDB database", f"it has {self.file.size:,} of {needed:,} bytes")
        return database
