"""Keeps blocks of remote shards on a local disk, for any number of processes, without locks.

A process uses the numbered slots that its cap has room for, so the folder cannot outgrow the largest cap. A block may
lie in one of a few slots that its name decides. Each slot starts with the block's name and checksum, so one that is
torn or being written is only a miss.
"""

import hashlib
import os
import random
import struct
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from cropfeed import checks
from cropfeed.errors import Error
from cropfeed.records.tfrecord import crc32c
from cropfeed.storage.addresses import Address, parse_url, safe_to_show
from cropfeed.storage.base import File, Range

DEFAULT_MEGABYTES = 20_000
_HEAD = struct.Struct("<16sI")
_SLOT_BYTES = 1 << 18
_BLOCK_BYTES = _SLOT_BYTES - _HEAD.size
_CHOICES = 8


class BlockCache:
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

    def read(self, ranges: list[Range], fetch: Callable[[list[Range]], list[bytes]]) -> list[bytes]:
        needs = [_blocks_under(one) for one in ranges]
        blocks = {block: self._load(block) for block in {block for needed in needs for block in needed}}
        missing = [block for block, content in blocks.items() if not content]
        for block, content in zip(missing, fetch(missing), strict=True):
            blocks[block] = content
            self._store(block, content)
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
        return digest[:16], [
            f"{self.folder}/{n % self._slots}" for n in struct.unpack_from(f"<{_CHOICES}I", digest, 16)
        ]

    def _load(self, block: Range) -> bytes:
        name, paths = self._places(block)
        for path in paths:
            with suppress(OSError, struct.error), open(path, "rb", buffering=0) as slot:
                found, checksum = _HEAD.unpack(slot.read(_HEAD.size))
                if found == name and crc32c([name, content := slot.read(block.length)]) == checksum:
                    return content
        return b""

    def _store(self, block: Range, content: bytes) -> None:
        name, paths = self._places(block)
        path = next((path for path in paths if not os.path.exists(path)), None) or random.SystemRandom().choice(paths)
        # A cache that cannot be written, as on a full disk, only makes reading slower.
        with suppress(OSError):
            # Someone may have deleted the folder meanwhile.
            self.make_folder()
            Path(path).write_bytes(_HEAD.pack(name, crc32c([name, content])) + content)


def _blocks_under(one: Range) -> list[Range]:
    file: File = one.file
    starts = range(one.start // _BLOCK_BYTES * _BLOCK_BYTES, one.start + one.length, _BLOCK_BYTES)
    return [Range(file, start, min(_BLOCK_BYTES, file.size - start)) for start in starts]
