"""Checks each record against its checksum once in a process, before the first use of its pixels."""

from functools import cached_property, lru_cache

import numpy as np

from cropfeed.records import tfrecord
from cropfeed.records.crops import DamagedBytes
from cropfeed.records.index import Index
from cropfeed.records.manifest import Split
from cropfeed.records.memory import Memory
from cropfeed.records.shard_bytes import ShardBytes

_REMEMBERED_SPLITS = 256
_BYTES_AT_ONCE = 1 << 24
_ROWS_AT_ONCE = 1 << 14
_TOUCH_STRIDE = 512
"""NumPy releases the GIL only for 500 values or more, so a stride of a whole page would keep it for most records."""


class _Progress:
    """Needs no lock, which a forked child could inherit held. At worst two threads check the same record."""

    def __init__(self, examples: int) -> None:
        self.is_checked = np.zeros(examples, bool)
        self.is_complete = False


@lru_cache(_REMEMBERED_SPLITS)
def _progress_of(_identity: str, examples: int) -> _Progress:
    """Shared by every reader of the same files in this process."""
    return _Progress(examples)


class RecordChecks:
    """Positions are counted through all the shards of the split, as if they lay end to end."""

    def __init__(self, shards: ShardBytes, split: Split, index: Index, roles: list[str]) -> None:
        self._shards, self._index, self._roles = shards, index, roles
        self._shard_starts = np.cumsum([0, *(shard.bytes for shard in split.shards)])
        self._progress = _progress_of(shards.identity, split.examples)

    @cached_property
    def _ends(self) -> np.ndarray:
        """Where each record ends, and so the next one starts. The pixels of a role are the last thing in a payload."""
        ends = np.empty(len(self._index.rows), np.int64)
        for first in range(0, len(ends), _ROWS_AT_ONCE):
            rows = self._index.rows[first : first + _ROWS_AT_ONCE]
            payload_ends = np.max([rows[f"{role}/offset"] + rows[f"{role}/length"] for role in self._roles], axis=0)
            ends[first : first + _ROWS_AT_ONCE] = self._shard_starts[rows["shard"]] + payload_ends.astype(np.int64)
        ends += tfrecord.FOOTER_BYTES
        return ends

    def check(self, cuts: np.ndarray) -> None:
        """Raises `DamagedBytes` unless the records that hold the cuts are sound."""
        progress = self._progress
        if progress.is_complete:
            return
        numbers = self._ends.searchsorted(self._shard_starts[cuts["shard"]] + cuts["offset"], "right")
        numbers = numbers[~progress.is_checked[numbers]]
        if not len(numbers):
            return
        numbers = np.unique(numbers)
        rows = self._index.rows[numbers]
        shards = rows["shard"].astype(np.int64)
        starts = np.maximum(np.where(numbers > 0, self._ends[numbers - 1], 0) - self._shard_starts[shards], 0)
        lengths = self._ends[numbers] - self._shard_starts[shards] - starts
        # In groups, since remote records are held in memory while they are checked.
        groups = np.split(np.arange(len(numbers)), 1 + np.flatnonzero(np.diff(lengths.cumsum() // _BYTES_AT_ONCE)))
        for group in groups:
            group = group[~progress.is_checked[numbers[group]]]
            self._check_records(numbers[group], shards[group], starts[group], lengths[group])
        progress.is_complete = bool(progress.is_checked.all())

    def _check_records(self, numbers: np.ndarray, shards: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> None:
        located = self._shards.locate(shards, starts, lengths)
        rows, is_checked = self._index.rows[numbers], self._progress.is_checked
        columns = (numbers, shards, starts, lengths, located.addresses, rows["key_start"], rows["key_length"])
        for number, shard, start, length, address, key_start, key_length in (
            np.column_stack(columns).astype(int).tolist()
        ):
            record = Memory(address, length, located.owner).array()
            if length > 500 * _TOUCH_STRIDE:
                # The checksum keeps the GIL, so any wait for the disk should be here.
                record[::_TOUCH_STRIDE].max()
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
    (_, *pieces), _ = tfrecord.serialize({"key": key})
    feature = b"".join(pieces)  # type: ignore[arg-type]
    if feature not in payload[: 11 + len(feature)].tobytes():
        raise ValueError("it holds another example")
