"""Keeps ranges of remote files, in memory or on a local disk, so that they need not be fetched again."""

import hashlib
import os
import random
import struct
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path

from fastcrc import crc32

from cropfeed import checks
from cropfeed.errors import Error
from cropfeed.storage.addresses import Address, parse_url, safe_to_show
from cropfeed.storage.base import Range

DEFAULT_MEGABYTES = 20_000
_HEAD = struct.Struct("<16sI")
_SLOT_BYTES = 1 << 18
_BLOCK_BYTES = _SLOT_BYTES - _HEAD.size
_CHOICES = 8
_MEMORY_BYTES, _BYTES_PER_ENTRY = 48_000_000, 300

Fetch = Callable[[list[Range]], list[bytes]]


def _read_through(
    ranges: Iterable[Range], load: Callable[[Range], bytes | None], store: Callable[[Range, bytes], None], fetch: Fetch
) -> dict[Range, bytes]:
    """Fetches and stores, in one call, those of the ranges that `load` does not find."""
    found = {one: load(one) or b"" for one in set(ranges)}
    missing = [one for one, content in found.items() if not content]
    for one, content in zip(missing, fetch(missing), strict=True):
        found[one] = content
        store(one, content)
    return found


class MemoryCache:
    """Never evicts, since in a shuffled stream every range is as likely to be wanted again as any other."""

    def __init__(self) -> None:
        self._contents: dict[Range, bytes] = {}
        self._bytes = 0

    def read(self, ranges: list[Range], fetch: Fetch) -> list[bytes]:
        found = _read_through(ranges, self._contents.get, self._store, fetch)
        return [found[one] for one in ranges]

    def _store(self, one: Range, content: bytes) -> None:
        if self._bytes < _MEMORY_BYTES:
            self._contents[one] = content
            self._bytes += len(content) + _BYTES_PER_ENTRY


class BlockCache:
    """Keeps blocks on a local disk, for any number of processes, without locks.

    A process uses only the numbered slots that its size limit has room for, and a block's name selects a few of them.
    Each slot starts with the block's name and checksum, so a slot that is half written counts as a miss.
    """

    def __init__(self, folder: Address, megabytes: float | None) -> None:
        megabytes = DEFAULT_MEGABYTES if megabytes is None else megabytes
        if not checks.is_number(megabytes) or megabytes < 1:
            raise Error(f"cache_size cannot be {megabytes!r}. Give megabytes, at least 1.")
        if not isinstance(folder, str | os.PathLike):
            raise Error(f"cache cannot be {folder!r}. Give the path of a local folder.")
        if parse_url(folder):
            raise Error(f"cache cannot be {safe_to_show(folder)}. Give the path of a local folder.")
        self.folder = Path(folder).expanduser().absolute() / "cropfeed-blocks"
        self._slots = int(megabytes * 1e6 // _SLOT_BYTES)

    def make_folder(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)

    def read(self, ranges: list[Range], fetch: Fetch) -> list[bytes]:
        needs = [_blocks_under(one) for one in ranges]
        blocks = _read_through(chain.from_iterable(needs), self._load, self._store, fetch)
        return [
            b"".join(
                memoryview(blocks[block])[max(one.start - block.start, 0) : one.start + one.length - block.start]
                for block in needed
            )
            for one, needed in zip(ranges, needs, strict=True)
        ]

    def forget(self, damaged: Range) -> None:
        """Drops the blocks under a range, which were damaged when they were fetched."""
        for block in _blocks_under(damaged):
            name, paths = self._places(block)
            for path in paths:
                with suppress(OSError), open(path, "rb", buffering=0) as slot:
                    if slot.read(len(name)) == name:
                        os.unlink(path)

    def _places(self, block: Range) -> tuple[bytes, list[str]]:
        # A file's name comes from its content, so copies of a dataset share their blocks.
        digest = hashlib.blake2b(repr(block).encode()).digest()
        numbers = struct.unpack_from(f"<{_CHOICES}I", digest, 16)
        return digest[:16], [f"{self.folder}/{number % self._slots}" for number in numbers]

    def _load(self, block: Range) -> bytes:
        name, paths = self._places(block)
        for path in paths:
            with suppress(OSError, struct.error), open(path, "rb", buffering=0) as slot:
                found, checksum = _HEAD.unpack(slot.read(_HEAD.size))
                if found == name and _checksum(name, content := slot.read(block.length)) == checksum:
                    return content
        return b""

    def _store(self, block: Range, content: bytes) -> None:
        name, paths = self._places(block)
        path = next((path for path in paths if not os.path.exists(path)), None) or random.SystemRandom().choice(paths)
        # A cache that cannot be written, as on a full disk, only makes reading slower.
        with suppress(OSError):
            # Someone may have deleted the folder meanwhile.
            self.make_folder()
            Path(path).write_bytes(_HEAD.pack(name, _checksum(name, content)) + content)


def _checksum(name: bytes, content: bytes) -> int:
    return crc32.iscsi(content, crc32.iscsi(name))


def _blocks_under(one: Range) -> list[Range]:
    starts = range(one.start // _BLOCK_BYTES * _BLOCK_BYTES, one.start + one.length, _BLOCK_BYTES)
    return [Range(one.file, start, min(_BLOCK_BYTES, one.file.size - start)) for start in starts]
