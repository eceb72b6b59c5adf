"""Reads one split of a dataset, and checks its index and its records before any pixel of them is served."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache, reduce

import numpy as np

from cropfeed.errors import DamagedDataset, Error, explain_os_errors
from cropfeed.records import tfrecord
from cropfeed.records.crops import SLACK, CropPixels, DamagedBytes, crops_of
from cropfeed.records.encodings import READERS, StoredRole
from cropfeed.records.index import Index, ValueType, continues, row_type
from cropfeed.records.manifest import Manifest, Split
from cropfeed.records.memory import Memory
from cropfeed.records.shard_bytes import MappedShards, RefusedFile, RemoteShards, ShardBytes, UnusableFile
from cropfeed.records.tfrecord import FOOTER_BYTES
from cropfeed.records.values import NamedValues
from cropfeed.storage.base import Storage
from cropfeed.storage.cache import BlockCache
from cropfeed.transforms.codecs.decode import Decoding
from cropfeed.transforms.image import Image

_ROWS_AT_ONCE = 1 << 14
_LONGEST_SIDE = 1 << 28
_REMEMBERED_SPLITS = 256
_BYTES_AT_ONCE = 1 << 24
_NO_RECORDS = np.empty(0, np.int64)


class DamagedFile(DamagedDataset):
    """The shard or index called `name` is damaged or missing."""

    def __init__(self, *lines: str, name: str = "") -> None:
        super().__init__(*lines)
        self.name = name


class SplitReader:
    def __init__(self, storage: Storage, manifest: Manifest, name: str, cache: BlockCache | None = None) -> None:
        self.storage, self.manifest, self.name = storage, manifest, name
        self.entry = manifest.splits[name]
        if self.entry.encoding not in READERS:
            raise Error(f"{storage.root} has the encoding {self.entry.encoding!r}, which is newer. Upgrade cropfeed.")
        (self._source,) = (source for source in manifest.sources if name in source.splits)
        options = self._source.options
        self._every = options.get("every", 1)
        decoding = Decoding(
            options.get("grey", False),
            options["alpha"],
            options.get("float_range"),
            keep_channels=options.get("channels") == "keep",
        )
        with self._naming_damage():
            self.shards: ShardBytes = (
                RemoteShards(storage, self.entry, cache) if storage.is_remote else MappedShards(storage, self.entry)
            )
            self.index = self._read_index()
            self.itemsizes = self._check_rows()
        self._roles = {
            role: StoredRole(role, channels, self.shards, self.index.key_text, decoding)
            for role, channels in manifest.channels.items()
        }
        # Each tile has a checksum of its own, which covers its key and is checked whenever the tile is decoded.
        is_tiled = self.entry.encoding == "tiles"
        self._checks = None if is_tiled else _RecordChecks(self.shards, self.entry, self.index, manifest.channels)

    def __len__(self) -> int:
        return self.entry.examples

    def raw_bytes(self) -> int:
        rows = self.index.rows
        return sum(
            int(np.dot(rows[f"{role}/height"] * rows[f"{role}/itemsize"].astype(float), rows[f"{role}/width"]))
            * channels
            for role, channels in self.manifest.channels.items()
        )

    def shortest_side(self) -> int:
        return int(min(side.min() for side in self.target_sides(self.index.rows)))

    @cached_property
    def largest_size(self) -> tuple[int, int]:
        """The height and width of the target with the most pixels."""
        heights, widths = self.target_sides(self.index.rows)
        largest = np.multiply(heights, widths, dtype=np.float32).argmax()
        return int(heights[largest]), int(widths[largest])

    def target_sides(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the heights and widths of the targets in rows of the index, or those that they would have."""
        if self.manifest.has_target:
            return rows["target/height"], rows["target/width"]
        return rows["input/height"] * self.manifest.scale, rows["input/width"] * self.manifest.scale

    @cached_property
    def _values(self) -> NamedValues:
        return NamedValues(self.index, self.entry.values, self._source)

    @property
    def value_types(self) -> dict[str, ValueType]:
        """The names of the values that each example has, and their types."""
        return self._values.types

    def values(self, name: str, examples: np.ndarray) -> np.ndarray:
        """Returns a named value for each of these rows, as int64, as float32, or as objects of the type `str`."""
        return self._values.read(name, examples)

    def runs(self, alike: Callable[[np.ndarray, np.ndarray], np.ndarray | bool]) -> tuple[np.ndarray, np.ndarray]:
        """Returns the first row and the length of each run in which every row is `alike` the one before it.

        In a video, a run also ends with its clip or scene, at a gap, and where the size or the depth changes.
        """
        firsts = [np.zeros(1, np.int64)]
        for start in range(1, len(self), _ROWS_AT_ONCE):
            later = self.index.rows[start : start + _ROWS_AT_ONCE]
            earlier = self.index.rows[start - 1 :][: len(later)]
            goes_on = continues(earlier, later, self._every) & alike(earlier, later)
            firsts.append(start + np.flatnonzero(~goes_on))
        joined = np.concatenate(firsts)
        return joined, np.diff(joined, append=len(self))

    def read_crops(self, crops: np.ndarray, role: str, pending: bool = False) -> CropPixels:
        """Brings the pixels of the crops into memory. Raises `DamagedDataset` if they are not the stored ones.

        With `pending`, the caller may be left some decoding, so that it can use each crop while that is in the
        processor's cache. If a decoder fails, a call without it fetches the bytes again or says what is damaged.
        """
        read, refetched = READERS[self.entry.encoding], set()
        with self._naming_damage():
            while True:
                try:
                    if self._checks:
                        self._checks.check(crops)
                    return read(self._roles[role], crops, pending)
                except DamagedBytes as damage:
                    # A cached copy may be damaged although the shard is sound by now.
                    if not self.shards.forget(damage) or (damage.shard, damage.start) in refetched:
                        raise
                    refetched.add((damage.shard, damage.start))

    def only_finds(self, crops: np.ndarray, pending: bool) -> bool:
        """Whether `read_crops` would only work out addresses: it would not check, decode, or wait for a disk."""
        is_in_place = self.entry.encoding == "raw" or (pending and self.entry.encoding == "tiles")
        return is_in_place and self.shards.is_warm() and not (self._checks and len(self._checks.unchecked(crops)))

    def image(self, example: int, role: str) -> Image:
        return self.view(example, role).copy()

    def view(self, example: int, role: str) -> Image:
        """Returns a whole image as a read-only view."""
        row = self.index.rows[example : example + 1]
        height, width, itemsize = (int(row[f"{role}/{name}"][0]) for name in ("height", "width", "itemsize"))
        whole = crops_of(row, role, np.array([[0, 0, height, width]]))
        (address,), (row_bytes,), owner, _ = self.read_crops(whole, role)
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
        remedy = "Delete it if it is there, and run the build again to remake it."
        return DamagedFile(f"{address} {fault}. {remedy}", name=name)

    def _read_index(self) -> Index:
        try:
            index = Index.parse(self.shards.index)
        except ValueError as error:
            raise UnusableFile(self.entry.index.name, f"is damaged: {error}") from error
        columns = row_type(self.manifest.channels, self.manifest.is_video, self.entry.values)
        if index.rows.dtype != columns or len(index.rows) != len(self):
            raise UnusableFile(self.entry.index.name, "is damaged: it belongs to another dataset")
        return index

    def _check_rows(self) -> set[int]:
        """Proves that the rows are in order and lead no kernel outside a shard. Returns the itemsizes that occur."""
        # Kernels may read a little past the pixels, so the last record's footer is no place for them.
        shard_bytes = np.array([shard.bytes - SLACK for shard in self.entry.shards], np.uint64)
        itemsizes: set[int] = set()
        last_shard, last_end = np.zeros(1, np.uint32), np.zeros(1, np.uint64)
        for start in range(0, len(self), _ROWS_AT_ONCE):
            rows = self.index.rows[start : start + _ROWS_AT_ONCE]
            sound = rows["shard"] < len(shard_bytes)
            room = shard_bytes.take(rows["shard"], mode="clip")
            for role, channels in self.manifest.channels.items():
                offset, length, itemsize = (rows[f"{role}/{column}"] for column in ("offset", "length", "itemsize"))
                sound &= (offset <= room) & (length <= room - offset) & ((itemsize == 1) | (itemsize == 2))
                size = itemsize.astype(np.uint64) * channels
                for side, of_target in zip(("height", "width"), self.target_sides(rows), strict=True):
                    pixels = rows[f"{role}/{side}"].astype(np.uint64)
                    scale = self.manifest.scale if role == "input" else 1
                    sound &= (pixels > 0) & (pixels < _LONGEST_SIDE) & (pixels * scale == of_target)
                    size *= pixels
                sound &= length == size if self.entry.encoding == "raw" else length > 0
                itemsizes |= {int(itemsize.min()), int(itemsize.max())}
            offsets = [rows[f"{role}/offset"] for role in self.manifest.channels]
            ends = _payload_ends(rows, self.manifest.channels)
            shard_before, end_before = np.append(last_shard, rows["shard"][:-1]), np.append(last_end, ends[:-1])
            follows = (rows["shard"] == shard_before) & (reduce(np.minimum, offsets) >= end_before + FOOTER_BYTES)
            sound &= (rows["shard"] > shard_before) | follows
            last_shard, last_end = rows["shard"][-1:], ends[-1:]
            if not sound.all():
                example = start + sound.argmin()
                raise UnusableFile(self.entry.index.name, f"does not fit the shards at example {example}")
        return itemsizes


def _payload_ends(rows: np.ndarray, roles: Iterable[str]) -> np.ndarray:
    """The pixels of a role are the last thing in a record's payload."""
    return reduce(np.maximum, (rows[f"{role}/offset"] + rows[f"{role}/length"] for role in roles))


class _Progress:
    """It has no lock, which a forked child could inherit. At worst, two threads check the same record."""

    def __init__(self, examples: int) -> None:
        self.is_checked = np.zeros(examples, bool)
        self.is_complete = False


@lru_cache(_REMEMBERED_SPLITS)
def _progress_of(_identity: str, examples: int) -> _Progress:
    """All readers of the same files in this process share their progress."""
    return _Progress(examples)


class _RecordChecks:
    """Checks each record against its checksum once in a process, before the first use of its pixels.

    Positions are counted through all the shards of the split, as if they lay end to end.
    """

    def __init__(self, shards: ShardBytes, split: Split, index: Index, roles: Iterable[str]) -> None:
        self._shards, self._index, self._roles = shards, index, roles
        self._shard_starts = np.cumsum([0, *(shard.bytes for shard in split.shards)])
        self._progress = _progress_of(shards.identity, split.examples)

    @cached_property
    def _ends(self) -> np.ndarray:
        """Where each record ends, which is where the next one starts."""
        ends = np.empty(len(self._index.rows), np.int64)
        for first in range(0, len(ends), _ROWS_AT_ONCE):
            rows = self._index.rows[first : first + _ROWS_AT_ONCE]
            payload_ends = _payload_ends(rows, self._roles)
            ends[first : first + _ROWS_AT_ONCE] = self._shard_starts[rows["shard"]] + payload_ends.astype(np.int64)
        ends += FOOTER_BYTES
        return ends

    def unchecked(self, crops: np.ndarray) -> np.ndarray:
        """Returns the number of each crop's record, if that has yet to be checked."""
        if self._progress.is_complete:
            return _NO_RECORDS
        numbers = self._ends.searchsorted(self._shard_starts[crops["shard"]] + crops["offset"], "right")
        return numbers[~self._progress.is_checked[numbers]]

    def check(self, crops: np.ndarray) -> None:
        """Raises `DamagedBytes` unless the records that hold the crops are sound."""
        progress, numbers = self._progress, self.unchecked(crops)
        if not len(numbers):
            return
        numbers = np.unique(numbers)
        rows = self._index.rows[numbers]
        shards = rows["shard"].astype(np.int64)
        starts = np.maximum(np.where(numbers > 0, self._ends[numbers - 1], 0) - self._shard_starts[shards], 0)
        lengths = self._ends[numbers] - self._shard_starts[shards] - starts
        # They are checked in groups, since remote records are held in memory while they are checked.
        groups = np.split(np.arange(len(numbers)), 1 + np.flatnonzero(np.diff(lengths.cumsum() // _BYTES_AT_ONCE)))
        for group in groups:
            group = group[~progress.is_checked[numbers[group]]]
            self._check_records(numbers[group], shards[group], starts[group], lengths[group])
        progress.is_complete = bool(progress.is_checked.all())

    def _check_records(self, numbers: np.ndarray, shards: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> None:
        loaded = self._shards.load(shards, starts, lengths)
        rows, is_checked = self._index.rows[numbers], self._progress.is_checked
        columns = (numbers, shards, starts, lengths, loaded.addresses, rows["key_start"], rows["key_length"])
        for number, shard, start, length, address, key_start, key_length in (
            np.column_stack(columns).astype(int).tolist()
        ):
            record = Memory(address, length, loaded.owner).array()
            if is_checked[number]:
                continue
            try:
                _check_record(record, self._index.key_text[key_start : key_start + key_length].tobytes())
            except ValueError as error:
                raise DamagedBytes(shard, start, length, f"has a damaged record at byte {start:,}: {error}") from None
            is_checked[number] = True


def _check_record(record: np.ndarray, key: bytes) -> None:
    payload = tfrecord.unframe(record.data)
    # The key is the first feature, after the Example's tag and a length of up to ten bytes.
    (_, *chunks), _ = tfrecord.serialize({"key": key})
    feature = b"".join(chunks)  # type: ignore[arg-type]
    if feature not in payload[: 11 + len(feature)].tobytes():
        raise ValueError("it holds another example")
