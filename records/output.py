"""The OUT folder while it is written: its lock, the shards that are not yet published, and the commit."""

import filecmp
import json
import math
import os
import re
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from typing import BinaryIO

import numpy as np

from cropfeed.errors import Error, explain_os_errors
from cropfeed.messages import option
from cropfeed.records import statistics
from cropfeed.records.index import Index, ValueType, join_indexes
from cropfeed.records.manifest import MANIFEST, OWN_FOLDER, IndexFile, Manifest, Shard, Split, digest
from cropfeed.records.replaced import ReplacedFiles, replaced_path, replaced_statistics_path
from cropfeed.records.tfrecord import crc32c
from cropfeed.records.writer import SHARD_SUFFIX
from cropfeed.results import Bad
from cropfeed.storage.addresses import Address
from cropfeed.storage.base import File, Storage
from cropfeed.storage.schemes import storage_at
from cropfeed.transforms.threads import map_in_order

_LOCK = f"{OWN_FOLDER}/lock"
_WORK = f"{OWN_FOLDER}/work"
_RECEIPTS = f"{OWN_FOLDER}/receipts"
PUBLISHED_NAME = re.compile(r"\w+-[0-9a-f]{20}\.(tfrecord|index)")
_LEFT_BY_SYSTEMS = {".DS_Store", "Thumbs.db", "desktop.ini", "lost+found"}
_RECEIPTS_READ_AT_ONCE = 16


@dataclass(frozen=True)
class Receipt:
    """The record of a shard that was written. It lets a rerun skip the work."""

    fingerprint: str
    split: str
    shard: Shard
    order: tuple[str, int]
    """The place of its first example in the split."""
    bad: list[Bad]
    several_frames: int
    composited: int
    """How many examples have a file with further frames, and one whose alpha was composited."""
    libraries: dict[str, str]


class Output:
    def __init__(self, storage: Storage) -> None:
        self.storage, self.replaced = storage, ReplacedFiles(storage)
        # `locked` sets this, and it reaches the workers with the job, since one of them commits.
        self._revocation: str | None = None

    def check_ownership(self) -> None:
        """Refuses a place that holds anything but a dataset of ours."""
        root = self.storage.root
        if isinstance(self.storage.stat(""), File):
            raise Error(f"OUT {root} is a file. Give a new or empty folder.")
        names = {entry.path for entry in self.storage.entries()} - _LEFT_BY_SYSTEMS
        ours = set(filter(PUBLISHED_NAME.fullmatch, names))
        if OWN_FOLDER in names:
            # A user's notes may lie beside the dataset, but nothing that would pass for a shard.
            names = {name for name in names - ours if name.endswith(SHARD_SUFFIX)}
        elif MANIFEST in names and ours:
            # A dataset that was copied without its hidden folder.
            names -= ours | {MANIFEST, statistics.FOLDER}
        if names:
            raise Error(
                f"OUT {root} holds files that cropfeed did not write, such as {min(names)}. "
                f"Give a new or empty folder; {option('overwrite')} only replaces a dataset."
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.check_ownership()
        with ExitStack() as stack:
            try:
                self._revocation = stack.enter_context(self.storage.lock(_LOCK))
            except BlockingIOError:
                raise Error(
                    f"Another build is writing to {self.storage.root}. Wait for it to end, or give another OUT."
                ) from None
            self.storage.remove([file.path for file in self.storage.files(_WORK) if file.path.endswith(".partial")])
            with self._blaming_a_lost_lock():
                yield

    @contextmanager
    def _blaming_a_lost_lock(self) -> Iterator[None]:
        """The lock's next holder deletes this one's partial files, so a missing file may not be the real cause."""
        try:
            yield
        except (Error, OSError):
            with suppress(OSError):
                self._require_lock()
            raise

    def _require_lock(self) -> None:
        if self._revocation and self.storage.size(self._revocation) is not None:
            raise Error(
                f"This run stopped renewing its lock on {self.storage.root}, and another has taken it over, so this "
                "one has stopped. Run it again when the other has ended."
            )

    def work_path(self, name: str) -> str:
        return f"{_WORK}/{name}"

    def make_room(self, wanted_bytes: int, fingerprints: Collection[str]) -> float:
        """Frees what it must of the files that neither the dataset nor these shards need. Returns the free bytes."""

        def missing_bytes() -> float:
            return wanted_bytes - self.storage.free_bytes()

        if missing_bytes() > 0:
            self.storage.remove(
                list({file.path for file in self.storage.files(_WORK)} - set(map(self.work_path, fingerprints)))
            )
        # Open datasets keep their files if giving them up would not help.
        if 0 < missing_bytes() <= self.replaced.total_bytes():
            self.replaced.remove_oldest(missing_bytes())
        return self.storage.free_bytes()

    def save_receipt(self, receipt: Receipt, index: Index) -> None:
        content = json.dumps(asdict(receipt)).encode() + b"\n" + index.serialize()
        self.storage.write(
            _receipt_path(receipt.split, receipt.fingerprint), digest(content).encode() + b"\n" + content
        )

    def _load_receipt(self, split: str, fingerprint: str) -> tuple[Receipt, Index]:
        path = _receipt_path(split, fingerprint)
        checksum, _, content = self.storage.retrying(path, lambda: self.storage.read(path)).partition(b"\n")
        if checksum != digest(content).encode():
            raise ValueError(f"{self.storage.address(path)} is damaged")
        head, _, index = content.partition(b"\n")
        fields = json.loads(head)
        fields |= {"shard": Shard(**fields["shard"]), "order": tuple(fields["order"])}
        receipt = Receipt(**fields | {"bad": [Bad(*bad) for bad in fields["bad"]]})
        return receipt, Index.parse(np.frombuffer(index, np.uint8))

    def finished(self, split: str, fingerprint: str) -> Receipt | None:
        """The receipt of a shard that an earlier run wrote, if the shard is still there and whole."""
        if self.storage.size(_receipt_path(split, fingerprint)) is None:
            return None
        try:
            receipt, _ = self._load_receipt(split, fingerprint)
        except ValueError:
            return None
        places = (self.work_path(fingerprint), receipt.shard.name)
        return (
            receipt if not receipt.shard.examples or any(self.holds(path, receipt.shard) for path in places) else None
        )

    def holds(self, path: str, shard: Shard) -> bool:
        """Says whether the file has the shard's size and last bytes."""
        ending = bytes.fromhex(shard.ending)
        return self.storage.size(path) == shard.bytes and ending == self.storage.retrying(
            path, lambda: self.storage.read(path, shard.bytes - len(ending), len(ending))
        )

    def publish(self, receipt: Receipt) -> None:
        """Gives a shard its final name. Readers do not look at it until the commit."""
        work = self.work_path(receipt.fingerprint)
        if receipt.shard.examples and self.holds(work, receipt.shard):
            self._move_unless_there(work, receipt.shard.name)

    def _move_unless_there(self, work: str, name: str) -> None:
        """An equal file is left in place, since a process may have it mapped over NFS."""
        paths = (self.storage.address(work), self.storage.address(name))
        if not self.storage.is_remote and self.storage.size(name) and filecmp.cmp(*paths, shallow=False):
            self.storage.remove([work])
        else:
            self.storage.flush([work])
            self.storage.move(work, name)

    def indexes_of(self, receipts: list[Receipt]) -> Iterator[Index]:
        return map_in_order(
            lambda receipt: self._load_receipt(receipt.split, receipt.fingerprint)[1], receipts, _RECEIPTS_READ_AT_ONCE
        )

    def publish_index(
        self, split: str, encoding: str, receipts: list[Receipt], values: dict[str, ValueType] | None = None
    ) -> Split:
        """Joins the indexes of a split's shards, which must come in key order."""
        shards = [receipt.shard for receipt in receipts]
        examples = sum(shard.examples for shard in shards)
        name = f"{split}-{digest(*(shard.checksum.encode() for shard in shards))}.index"
        size = crc = 0
        with self.publishing(name) as file:
            for chunk in join_indexes(self.indexes_of(receipts), examples):
                file.write(chunk)
                size, crc = size + len(chunk), crc32c([chunk], crc)
        return Split(examples, encoding, IndexFile(name, size, crc), shards, values or {})

    @contextmanager
    def publishing(self, name: str) -> Iterator[BinaryIO]:
        """Opens a shard or an index whose final name is known beforehand. It gets that name when the block ends."""
        # An upload leaves nothing behind if it is killed, and a bucket may charge for a copy that has been deleted.
        path = name if self.storage.is_remote else self.work_path(name)
        with self.storage.create(path) as file:
            yield file
        if path != name:
            self._put_in_place(path, name)

    def _put_in_place(self, work: str, name: str) -> None:
        self._move_unless_there(work, name)
        self.storage.flush([""])

    def _switch_manifest(self, content: bytes) -> None:
        """Whoever takes the lock deletes the partial files. So if it is lost after the check, the move fails."""
        staged = self.work_path(f"{MANIFEST}.{os.urandom(4).hex()}.partial")
        self.storage.write(staged, content)
        self._require_lock()
        with self._blaming_a_lost_lock():
            self._put_in_place(staged, MANIFEST)

    def set_aside_unused(self, manifest: Manifest) -> None:
        """Moves the shards and indexes that `manifest` does not name to the replaced files."""
        self._set_aside({file.path for file in self.storage.files()} - manifest.file_names())

    def _set_aside(self, names: set[str]) -> None:
        self._require_lock()
        self.replaced.add({name: replaced_path(name) for name in filter(PUBLISHED_NAME.fullmatch, names)})

    def commit(self, manifest: Manifest, receipts: list[Receipt], content: bytes | None = None) -> None:
        """Switches readers to `manifest`, moves the old dataset's files aside, and deletes what a broken run left.

        `content` is the manifest as it is to be written, if that is not how this version of cropfeed would write it.
        """
        self._require_lock()
        present = {file.path for file in self.storage.files()}
        if lost := {receipt.shard.name for receipt in receipts if receipt.shard.examples} - present:
            raise Error(f"{self.storage.address(min(lost))} vanished while it was being built. Run the build again.")
        self._switch_manifest(content or manifest.serialize())
        self._set_aside(present - manifest.file_names())
        if self.storage.size(statistics.STATISTICS_FILE) and not statistics.current_statistics(self.storage, manifest):
            with suppress(ValueError, KeyError, TypeError):
                index = json.loads(self.storage.read(statistics.STATISTICS_FILE))["index"]
                if PUBLISHED_NAME.fullmatch(index):
                    self.replaced.add({statistics.STATISTICS_FILE: replaced_statistics_path(index)})
            statistics.remove_statistics(self.storage)
        wanted = {_receipt_path(receipt.split, receipt.fingerprint) for receipt in receipts}
        untouched = set(manifest.splits) - {receipt.split for receipt in receipts}
        ours = [file.path for file in self.storage.files(_WORK)]
        ours += [file.path for file in self.storage.files(_RECEIPTS) if _split_of_receipt(file.path) not in untouched]
        self.storage.remove([path for path in ours if path not in wanted])


def clean(out: Address) -> int:
    """Removes the files that updates of the dataset have replaced, and returns the bytes that this freed.

    Do it when no program has an older version of the dataset open. A build removes them by itself after a day.
    """
    with explain_os_errors():
        output = Output(storage_at(out))
        Manifest.read(output.storage)
        with output.locked():
            return output.replaced.remove_oldest(math.inf)


def _receipt_path(split: str, fingerprint: str) -> str:
    return f"{_RECEIPTS}/{split}-{fingerprint}"


def _split_of_receipt(path: str) -> str:
    return path.removeprefix(f"{_RECEIPTS}/").partition("-")[0]
