"""What the audit and the statistics share. Both are jobs that read a built dataset and return one JSON value."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from cropfeed.errors import Error, explain_os_errors
from cropfeed.messages import option
from cropfeed.records.manifest import OWN_FOLDER, Manifest, digest
from cropfeed.records.reader import SplitReader
from cropfeed.runners.launch import choose_launch
from cropfeed.runners.worker_errors import WorkerErrors
from cropfeed.storage.addresses import Address
from cropfeed.storage.base import JsonFile, Storage
from cropfeed.storage.schemes import storage_at


@dataclass(frozen=True)
class DatasetVersion:
    """Names a dataset as it was when the job began. It is small, so that a job's graph does not grow with the data."""

    root: str
    manifest_hash: str
    storage: Storage = field(compare=False, repr=False)
    """It has the password or query that `root` leaves out."""

    @classmethod
    def at(cls, address: Address) -> "DatasetVersion":
        with explain_os_errors():
            storage = storage_at(address)
            return cls(storage.root, digest(Manifest.read(storage).serialize()), storage)

    def manifest(self) -> Manifest:
        return _manifest(self)

    def open(self, split: str) -> SplitReader:
        return _reader(self, split)

    def unmap(self) -> None:
        """Lets go of the shards that this process has read from a disk.

        Dask counts mapped pages as a worker's memory, and would pause for good a worker that had read much.
        """
        if not self.storage.is_remote:
            _reader.cache_clear()

    def rows_by_shard(self, split: str) -> Iterator[range]:
        start = 0
        for shard in self.manifest().splits[split].shards:
            yield range(start, start + shard.examples)
            start += shard.examples


@lru_cache(4)
def _manifest(dataset: DatasetVersion) -> Manifest:
    manifest = Manifest.read(dataset.storage)
    if digest(manifest.serialize()) != dataset.manifest_hash:
        raise Error(f"{dataset.root} was rebuilt while it was being read. Run this again.")
    return manifest


@lru_cache(8)
def _reader(dataset: DatasetVersion, split: str) -> SplitReader:
    return SplitReader(dataset.storage, dataset.manifest(), split)


@dataclass(frozen=True)
class ScanJob:
    """What every step of such a job is sent."""

    datasets: dict[str | None, DatasetVersion]
    """OUT comes first, under the name None."""
    threads: int | None
    result: JsonFile[Any]
    errors: WorkerErrors

    @property
    def work_folder(self) -> str:
        """The address of a folder for temporary files, which are deleted when the job ends."""
        return self.result.storage.address(f"{self.result.path.rpartition('/')[0]}/work")


def run_scan(
    datasets: dict[str | None, DatasetVersion], beam_args: Sequence[str], make_transform: Callable[[ScanJob], Any]
) -> Any:
    """Runs a job, and returns what it writes to its `result`. A local job writes nothing beside the dataset."""
    launch = choose_launch(
        beam_args, {f"{option('against')} {name}" if name else "OUT": one.root for name, one in datasets.items()}
    )
    if not launch.waits:
        raise Error("This job returns a result, so it must run now. Drop --dry_run and --template_location.")
    with explain_os_errors(), tempfile.TemporaryDirectory() as scratch:
        storage = storage_at(scratch) if launch.is_local else datasets[None].storage
        storage.require_writable()
        folder = f"{OWN_FOLDER}/scans/{os.urandom(8).hex()}"
        result: JsonFile[Any] = JsonFile(storage, f"{folder}/result.json")
        errors = launch.checking_version(WorkerErrors(JsonFile(storage, f"{folder}/error.json")))
        try:
            launch.run(lambda threads: make_transform(ScanJob(datasets, threads, result, errors)), errors)
            return result.read()
        finally:
            storage.remove([file.path for file in storage.walk(folder, lambda _: True)])
            # Or the files of a dataset that is later deleted would stay mapped.
            _reader.cache_clear()
