"""Reads every byte of a dataset, and compares it with the checksums."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial

from cropfeed.errors import DamagedDataset, Error, explain_os_errors
from cropfeed.records import tfrecord
from cropfeed.records.manifest import Manifest, Shard, digest
from cropfeed.records.reader import DamagedFile, SplitReader
from cropfeed.storage.addresses import Address
from cropfeed.storage.base import File, Storage
from cropfeed.storage.schemes import storage_at
from cropfeed.transforms.threads import map_in_order, usable_cores

_RERUN = "Run the build again: it remakes this shard."
_DELETE = "Delete this file and run the build again: it remakes this shard alone."


def verify(path: Address, progress: Callable[[int, int], None] | None = None) -> list[str]:
    """Returns a message for each damaged file of the dataset, with its remedy. The list is empty if all is sound.

    `progress` is called with the examples checked so far, and their total.
    """
    with explain_os_errors():
        storage = storage_at(path)
        try:
            manifest = Manifest.read(storage)
        except DamagedDataset as error:
            return [str(error)]
        messages: dict[str, str] = {}
        done, total = 0, sum(split.examples for split in manifest.splits.values())
        for name, split in manifest.splits.items():
            faults = map_in_order(partial(_fault_of, storage), split.shards, usable_cores())
            for shard, fault in zip(split.shards, faults, strict=True):
                if fault:
                    messages[shard.name] = f"{storage.address(shard.name)} {fault}"
                done += shard.examples
                if progress:
                    progress(done, total)
            # A reader would accept a replaced copy of the index, which a later build may delete.
            if storage.size(index := split.index.name) is None:
                messages[index] = f"{storage.address(index)} is missing. Run the build again to remake it."
            try:
                SplitReader(storage, manifest, name)
            except DamagedFile as error:
                messages.setdefault(error.name, str(error))
        if messages and Manifest.read(storage) != manifest:
            raise Error(f"{storage.root} was rebuilt while it was being verified. Run this again.")
    return list(messages.values())


def _fault_of(storage: Storage, shard: Shard) -> str | None:
    size = storage.size(shard.name)
    if size != shard.bytes:
        return f"is missing. {_RERUN}" if size is None else f"has {size:,} bytes instead of {shard.bytes:,}. {_RERUN}"
    return storage.retrying(shard.name, partial(_fault_in_records, storage, shard))


def _fault_in_records(storage: Storage, shard: Shard) -> str | None:
    try:
        deque(checked_records(storage, shard), maxlen=0)
    except ValueError as fault:
        return f"{fault}. {_DELETE}"
    return None


def checked_records(storage: Storage, shard: Shard) -> Iterator[bytes]:
    """Yields the shard's records. Raises a `ValueError` that says what is wrong, at the latest after the last."""
    checksums = []
    with storage.open(File(shard.name, shard.bytes, ""), whole=True) as file:
        for start, length in tfrecord.find_records(file, shard.bytes):
            file.seek(start)
            record = file.read(length)
            try:
                tfrecord.unframe(record)
            except ValueError:
                raise ValueError(f"has a damaged record at byte {start:,}") from None
            checksums.append(record[-tfrecord.FOOTER_BYTES :])
            yield record
    if digest(*checksums) != shard.checksum:
        raise ValueError("holds other records than the manifest says")
