"""Brings ranges of a split's shards into memory, by mapping local files or by making ranged requests."""

import os
import resource
import tempfile
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import TYPE_CHECKING, BinaryIO, cast

import numpy as np

from cropfeed.records.crops import DamagedBytes, LoadedRanges
from cropfeed.records.manifest import IndexFile, Shard, Split, digest_of_json
from cropfeed.records.memory import Mapping
from cropfeed.records.replaced import places_to_try
from cropfeed.records.tfrecord import crc32c
from cropfeed.storage.base import File, Range, Storage, Unavailable
from cropfeed.storage.cache import BlockCache, MemoryCache

if TYPE_CHECKING:
    from cropfeed.storage.remote import RemoteStorage

_CALLS_UNTIL_WARM = 16
_BRIDGED_GAP = 100_000
"""Fetching this many unwanted bytes is cheaper than another request."""
_INDEX_CHUNK = 1 << 23
_WRONG_CHECKSUM = "is damaged: its checksum is wrong"


class UnusableFile(Exception):
    def __init__(self, name: str, reason: str) -> None:
        super().__init__(reason)
        self.name = name


class RefusedFile(UnusableFile):
    """A server denies access to it, which some also do when it is missing."""


class ShardBytes(ABC):
    index: np.ndarray
    """The bytes of the split's index, which have the checksum that the manifest gives."""
    identity: str
    """Two objects have the same identity only if they read the same files."""
    cheap_bytes: int
    """A read of up to this much costs about the same as the smallest."""
    fetched_bytes = 0
    """The number of bytes that have come over a network."""

    @abstractmethod
    def load(self, shards: np.ndarray, starts: np.ndarray, lengths: np.ndarray, keep: bool = False) -> LoadedRanges:
        """The ranges must lie inside their shards. `keep` says that the same ones will be asked for again."""

    def is_warm(self) -> bool:
        """Whether the shards seem to be in memory already, since nothing has come from a disk for a while."""
        return False

    def forget(self, damage: DamagedBytes) -> bool:
        """Drops any copy of the bytes. Returns whether reading them again could give others."""
        return False


class MappedShards(ShardBytes):
    """Every shard is mapped at once, so a rebuild that moves or deletes the files leaves this object the old pixels."""

    cheap_bytes = 1 << 13

    def __init__(self, storage: Storage, split: Split) -> None:
        files: list[Shard | IndexFile] = [split.index, *split.shards]
        (index, *self._mappings), stamps = zip(*(_mapped(storage, file) for file in files), strict=True)
        self.index, self.identity = index.array(), digest_of_json(stamps)
        if crc32c([self.index]) != split.index.crc32c:
            raise UnusableFile(split.index.name, _WRONG_CHECKSUM)
        self._addresses = np.array([mapping.address for mapping in self._mappings], np.int64)
        self._disk_activity, self._quiet_calls = _disk_activity(), _CALLS_UNTIL_WARM
        for mapping in self._mappings if split.encoding != "raw" else ():
            mapping.expect_scattered_reads()
            self._quiet_calls = 0

    def load(self, shards: np.ndarray, starts: np.ndarray, lengths: np.ndarray, keep: bool = False) -> LoadedRanges:
        addresses = self._addresses[shards] + starts
        # Reading ahead what is in memory already would cost a raw crop a third of its time.
        activity, self._disk_activity = self._disk_activity, _disk_activity()
        self._quiet_calls = self._quiet_calls + 1 if activity == self._disk_activity else 0
        if self._quiet_calls < _CALLS_UNTIL_WARM:
            from cropfeed.storage.read_ahead import read_ahead

            read_ahead(addresses, lengths)
        return LoadedRanges(addresses, self)

    def is_warm(self) -> bool:
        return self._quiet_calls >= _CALLS_UNTIL_WARM and self._disk_activity == _disk_activity()


def _disk_activity() -> int:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_inblock + usage.ru_majflt


def _open_local(storage: Storage, name: str) -> BinaryIO:
    for path in places_to_try(name):
        with suppress(FileNotFoundError):
            return open(storage.address(path), "rb", buffering=0)
    raise UnusableFile(name, "is missing")


def _mapped(storage: Storage, described: Shard | IndexFile) -> tuple[Mapping, str]:
    """Maps the file. Also returns a stamp that changes whenever its content may have changed."""
    with _open_local(storage, described.name) as file:
        status = os.fstat(file.fileno())
        if (size := status.st_size) != described.bytes:
            raise UnusableFile(described.name, f"has {size:,} bytes instead of {described.bytes:,}")
        if isinstance(described, Shard) and os.pread(file.fileno(), 4, max(size - 4, 0)).hex() != described.ending:
            raise UnusableFile(described.name, "is not the file that the manifest describes")
        stamp = f"{described.name}:{status.st_dev}:{status.st_ino}:{status.st_mtime_ns}:{status.st_ctime_ns}"
        return Mapping(file, size), stamp


class RemoteShards(ShardBytes):
    cheap_bytes = 1 << 17

    def __init__(self, storage: Storage, split: Split, cache: BlockCache | None) -> None:
        self._storage, self._cache, self._kept = cast("RemoteStorage", storage), cache, MemoryCache()
        self._files = [File(shard.name, shard.bytes, shard.checksum) for shard in split.shards]
        self._was_replaced: dict[File, bool] = {}
        # An index is named for the content of its shards. A cache holds a copy of them, which needs its own check.
        self.identity = digest_of_json([storage.address(split.index.name), cache and str(cache.folder)])
        if cache:
            cache.make_folder()
        self.index = self._read_index(split.index)

    def _read_index(self, described: IndexFile) -> np.ndarray:
        file = File(described.name, described.bytes, str(described.crc32c))
        # A cache may hold damaged blocks of a file that has been mended since, so it gets a second try.
        for _ in range(2 if self._cache else 1):
            # It is kept on disk, since the index of a large dataset is itself large.
            with tempfile.TemporaryFile() as spool:
                for start in range(0, file.size, _INDEX_CHUNK):
                    spool.writelines(self._read([Range(file, start, min(_INDEX_CHUNK, file.size - start))]))
                spool.flush()
                content = Mapping(spool, file.size).array()
            if crc32c([content]) == described.crc32c:
                return content
            self._forget(Range(file, 0, file.size))
        raise UnusableFile(described.name, _WRONG_CHECKSUM)

    def forget(self, damage: DamagedBytes) -> bool:
        self._forget(Range(self._files[damage.shard], damage.start, damage.length))
        return True

    def _forget(self, damaged: Range) -> None:
        self._kept = MemoryCache()
        if self._cache:
            self._cache.forget(damaged)

    def load(self, shards: np.ndarray, starts: np.ndarray, lengths: np.ndarray, keep: bool = False) -> LoadedRanges:
        ranges: list[Range] = []
        within = np.empty(len(shards), np.int64)
        order = np.lexsort((starts, shards))
        for number, shard, start, length in zip(
            *(a.tolist() for a in (order, shards[order], starts[order], lengths[order])), strict=True
        ):
            file, last = self._files[shard], ranges[-1] if ranges and not keep else None
            if last and last.file is file and start <= last.start + last.length + _BRIDGED_GAP:
                ranges[-1] = Range(file, last.start, max(last.length, start + length - last.start))
            else:
                ranges.append(Range(file, start, length))
            within[number] = len(ranges) - 1
        chunks = self._kept.read(ranges, self._read) if keep else self._read(ranges)
        origins = [
            np.frombuffer(chunk, np.uint8).ctypes.data - one.start for chunk, one in zip(chunks, ranges, strict=True)
        ]
        return LoadedRanges(np.array(origins, np.int64)[within] + starts, chunks)

    def _read(self, ranges: list[Range]) -> list[bytes]:
        return self._cache.read(ranges, self._fetch) if self._cache else self._fetch(ranges)

    def _fetch(self, ranges: list[Range]) -> list[bytes]:
        """Looks for each file where it was last found, and then in the other place where a build may have put it."""
        if not ranges:
            return []
        self.fetched_bytes += sum(one.length for one in ranges)
        chunks: dict[Range, bytes] = {}
        errors: dict[str, Unavailable] = {}
        places = {
            file: places_to_try(file.path, self._was_replaced.get(file, False)) for file in {one.file for one in ranges}
        }
        for paths in zip(*places.values(), strict=True):
            waiting = [one for one in ranges if one not in chunks]
            tried = {file: file._replace(path=path) for file, path in zip(places, paths, strict=True)}
            answers = self._storage.read_ranges([Range(tried[file], start, length) for file, start, length in waiting])
            for one, answer in zip(waiting, answers, strict=True):
                if isinstance(answer, bytes):
                    chunks[one], self._was_replaced[one.file] = answer, tried[one.file] != one.file
                elif tried[one.file] == one.file:
                    errors[one.file.path] = answer
            if all(isinstance(answer, bytes) for answer in answers):
                return [chunks[one] for one in ranges]
        name = next(one.file.path for one in ranges if one not in chunks)
        kind = RefusedFile if isinstance(errors[name], PermissionError) else UnusableFile
        raise kind(name, str(errors[name].strerror))
