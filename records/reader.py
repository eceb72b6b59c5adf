"""One split of a published dataset, opened for reading, with its index checked against its files."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce

import numpy as np

from cropfeed.errors import DamagedDataset, Error, explain_os_errors
from cropfeed.records.checksums import RecordChecks
from cropfeed.records.crops import SLACK, Boxes, DamagedBytes, crops_of
from cropfeed.records.encodings import ENCODINGS
from cropfeed.records.index import Index, row_type
from cropfeed.records.manifest import Manifest
from cropfeed.records.memory import Memory
from cropfeed.records.shard_bytes import MappedShards, RefusedFile, RemoteShards, ShardBytes, UnusableFile
from cropfeed.records.tfrecord import FOOTER_BYTES
from cropfeed.storage.base import Storage
from cropfeed.storage.cache import BlockCache
from cropfeed.transforms.codecs.decode import Decoding
from cropfeed.transforms.image import Image

_ROWS_CHECKED_AT_ONCE = 1 << 14
_LONGEST_SIDE = 1 << 28


class SplitReader:
    def __init__(self, storage: Storage, manifest: Manifest, name: str, cache: BlockCache | None = None) -> None:
        self.storage, self.manifest, self.name = storage, manifest, name
        self.entry = manifest.splits[name]
        if self.entry.encoding not in ENCODINGS:
            raise Error(f"{storage.root} has the encoding {self.entry.encoding!r}, which is newer. Upgrade cropfeed.")
        (options,) = (source.options for source in manifest.sources if name in source.splits)
        self._every = options.get("every", 1)
        self._decoding = Decoding(options.get("grey", False), options["alpha"], options.get("float_range"))
        with self._naming_damage():
            remote = storage.is_remote
            self.shards: ShardBytes = (
                RemoteShards(storage, self.entry, cache) if remote else MappedShards(storage, self.entry)
            )
            self.index = self._read_index()
            self.itemsizes = self._check_rows()
        # Each tile has a checksum of its own, which is checked whenever the tile is read.
        is_tiled = self.entry.encoding == "tiles"
        self._checks = None if is_tiled else RecordChecks(self.shards, self.entry, self.index, list(manifest.channels))

    def __len__(self) -> int:
        return self.entry.examples

    def raw_bytes(self) -> int:
        rows = self.index.rows
        return sum(
            int(np.dot(rows[f"{role}/height"] * rows[f"{role}/itemsize"].astype(float), rows[f"{role}/width"]))
            * channels
            for role, channels in self.manifest.channels.items()
        )

    def stretches(self, alike: Callable[[np.ndarray, np.ndarray], np.ndarray | bool]) -> tuple[np.ndarray, np.ndarray]:
        """The first row and the length of each stretch in which every row is `alike` the one before.

        In a video a stretch also ends with its clip or scene, at a gap, and where the size or the depth changes.
        """
        firsts = [np.zeros(1, np.int64)]
        for start in range(1, len(self), _ROWS_CHECKED_AT_ONCE):
            later = self.index.rows[start : start + _ROWS_CHECKED_AT_ONCE]
            earlier = self.index.rows[start - 1 :][: len(later)]
            goes_on = np.ones(len(later), bool) & alike(earlier, later)
            if self.manifest.is_video:
                goes_on &= (later["frame"] == earlier["frame"] + self._every) & (earlier["ends_scene"] == 0)
                for column in (
                    "clip",
                    "target/height",
                    "target/width",
                    *(f"{r}/itemsize" for r in self.manifest.channels),
                ):
                    goes_on &= later[column] == earlier[column]
            firsts.append(start + np.flatnonzero(~goes_on))
        joined = np.concatenate(firsts)
        return joined, np.diff(joined, append=len(self))

    def boxes(self, cuts: np.ndarray, role: str) -> Boxes:
        read, fetched_again = ENCODINGS[self.entry.encoding].read, set()
        with self._naming_damage():
            while True:
                try:
                    if self._checks:
                        self._checks.check(cuts)
                    return read(self.shards, cuts, self.manifest.channels[role], self._decoding)
                except DamagedBytes as damage:
                    # A cached copy may be damaged although the shard is sound by now.
                    if not self.shards.forget(damage) or (damage.shard, damage.start) in fetched_again:
                        raise
                    fetched_again.add((damage.shard, damage.start))

    def image(self, example: int, role: str) -> Image:
        return self.view(example, role).copy()

    def view(self, example: int, role: str) -> Image:
        """Read-only, and not copied."""
        row = self.index.rows[example : example + 1]
        height, width, itemsize = (int(row[f"{role}/{name}"][0]) for name in ("height", "width", "itemsize"))
        (address,), (row_bytes,), owner = self.boxes(crops_of(row, role, np.array([[0, 0, height, width]])), role)
        channels = self.manifest.channels[role]
        memory = Memory(int(address), (height - 1) * int(row_bytes) + width * channels * itemsize, owner).array()
        strides = (row_bytes, channels * itemsize, itemsize)
        return np.ndarray((height, width, channels), f"<u{itemsize}", memory, strides=strides)

    @contextmanager
    def _naming_damage(self) -> Iterator[None]:
        with explain_os_errors():
            try:
                yield
            except UnusableFile as error:
                raise self._error_for(error.name, error) from None
            except DamagedBytes as error:
                raise self._error_for(self.entry.shards[error.shard].name, error) from None

    def _error_for(self, name: str, fault: Exception) -> Error:
        if name not in Manifest.read(self.storage).file_names():
            return Error(f"{self.storage.root} has been rebuilt since it was opened. Open it again.")
        address = self.storage.address(name)
        if isinstance(fault, RefusedFile):
            return Error(f"Cannot read {address}: {fault}. Restore access to it and run again.")
        return DamagedDataset(f"{address} {fault}. Delete it if it is there, and run the build again to remake it.")

    def _read_index(self) -> Index:
        try:
            index = Index.parse(self.shards.index)
            if index.rows.dtype != row_type(self.manifest.channels, self.manifest.is_video) or len(index.rows) != len(
                self
            ):
                raise ValueError("it is of another dataset")
        except ValueError as error:
            raise UnusableFile(self.entry.index.name, f"is damaged: {error}") from error
        return index

    def _check_rows(self) -> set[int]:
        """Proves that the rows are in order and lead no kernel outside a shard. Returns the itemsizes that occur."""
        # Kernels may read a little past the pixels, so the last record's footer is no place for them.
        shard_bytes = np.array([shard.bytes - SLACK for shard in self.entry.shards], np.uint64)
        itemsizes: set[int] = set()
        last_shard, last_end = np.zeros(1, np.uint32), np.zeros(1, np.uint64)
        for start in range(0, len(self), _ROWS_CHECKED_AT_ONCE):
            rows = self.index.rows[start : start + _ROWS_CHECKED_AT_ONCE]
            sound = rows["shard"] < len(shard_bytes)
            room = shard_bytes.take(rows["shard"], mode="clip")
            for role, channels in self.manifest.channels.items():
                offset, length, itemsize = (rows[f"{role}/{column}"] for column in ("offset", "length", "itemsize"))
                sound &= (offset <= room) & (length <= room - offset) & ((itemsize == 1) | (itemsize == 2))
                size = itemsize.astype(np.uint64) * channels
                for side in ("height", "width"):
                    pixels = rows[f"{role}/{side}"].astype(np.uint64)
                    scale = self.manifest.scale if role == "input" else 1
                    sound &= (pixels > 0) & (pixels < _LONGEST_SIDE) & (pixels * scale == rows[f"target/{side}"])
                    size *= pixels
                sound &= length == size if self.entry.encoding == "raw" else length > 0
                itemsizes |= {int(itemsize.min()), int(itemsize.max())}
            offsets = [rows[f"{role}/offset"] for role in self.manifest.channels]
            ends = reduce(
                np.maximum, (rows[f"{role}/offset"] + rows[f"{role}/length"] for role in self.manifest.channels)
            )
            shard_before, end_before = np.append(last_shard, rows["shard"][:-1]), np.append(last_end, ends[:-1])
            follows = (rows["shard"] == shard_before) & (reduce(np.minimum, offsets) >= end_before + FOOTER_BYTES)
            sound &= (rows["shard"] > shard_before) | follows
            last_shard, last_end = rows["shard"][-1:], ends[-1:]
            if not sound.all():
                raise UnusableFile(
                    self.entry.index.name, f"does not fit the shards at example {start + sound.argmin()}"
                )
        return itemsizes
