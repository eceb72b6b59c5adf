"""What the jobs that read a built dataset have in common: how it is divided, opened on a worker, and answered for."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from cropfeed.errors import Error, explain_os_errors
from cropfeed.records.manifest import OWN_FOLDER, Manifest, digest
from cropfeed.records.reader import SplitReader
from cropfeed.runners.launch import choose_launch
from cropfeed.storage.base import Address, JsonFile, Storage, storage_at


@dataclass(frozen=True)
class Scanned:
    """A dataset as it was when the job began. It is small, so that a job's graph does not grow with the data."""

    root: str
    identity: str
    storage: Storage = field(compare=False, repr=False)
    """Has the password or query that `root` leaves out."""

    @classmethod
    def at(cls, address: Address) -> "Scanned":
        with explain_os_errors():
            storage = storage_at(address)
            return cls(storage.root, digest(Manifest.read(storage).serialize()), storage)

    def manifest(self) -> Manifest:
        return _manifest(self)

    def pieces(self, splits: Sequence[str] | None = None) -> Iterator["Piece"]:
        """One for each shard."""
        for name, split in self.manifest().splits.items():
            start = 0
            for shard in split.shards if splits is None or name in splits else ():
                yield Piece(self, name, range(start, start + shard.examples))
                start += shard.examples


@dataclass(frozen=True)
class Piece:
    """A worker's share: some examples of one split."""

    dataset: Scanned
    split: str
    examples: range

    def open(self) -> SplitReader:
        return _split(self.dataset, self.split)


@lru_cache(4)
def _manifest(dataset: Scanned) -> Manifest:
    manifest = Manifest.read(dataset.storage)
    if digest(manifest.serialize()) != dataset.identity:
        raise Error(f"{dataset.root} was rebuilt while it was being read. Run this again.")
    return manifest


@lru_cache(8)
def _split(dataset: Scanned, name: str) -> SplitReader:
    return SplitReader(dataset.storage, dataset.manifest(), name)


def work_folder(letter: JsonFile[Any]) -> str:
    """For a job's temporary files, in the letter's storage. They are deleted when the job ends."""
    return f"{letter.path}.work"


def run_scan(
    datasets: dict[str, Scanned], beam_args: Sequence[str], make_transform: Callable[[JsonFile[Any], int | None], Any]
) -> Any:
    """Runs a job, and returns the JSON value that it writes to the letter.

    `datasets` are by the user's name for them, with OUT first. `make_transform` is given the letter and the threads for
    each step (None is every core), after Beam is imported. A local job writes nothing beside the dataset.
    """
    launch = choose_launch(beam_args, {name: dataset.root for name, dataset in datasets.items()})
    if not launch.waits:
        raise Error("This job returns a result, so it must run now. Drop --dry_run and --template_location.")
    with explain_os_errors(), tempfile.TemporaryDirectory() as scratch:
        storage = storage_at(scratch) if launch.is_local else next(iter(datasets.values())).storage
        storage.require_writable()
        letter: JsonFile[Any] = JsonFile(storage, f"{OWN_FOLDER}/answers/{os.urandom(8).hex()}.json")
        try:
            launch.run(lambda threads: make_transform(letter, threads))
            return letter.read()
        finally:
            storage.remove([letter.path, *(file.path for file in storage.walk(work_folder(letter), lambda _: True))])
            # So that the files of a dataset that is later deleted do not stay mapped.
            _split.cache_clear()
