"""Writes the examples of one shard again, in another encoding."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cropfeed import __version__
from cropfeed.errors import DamagedDataset
from cropfeed.pipelines.scan import DatasetVersion
from cropfeed.pipelines.side_files import SideFiles
from cropfeed.records import tfrecord
from cropfeed.records.manifest import digest_of_json
from cropfeed.records.output import Output, Receipt
from cropfeed.records.reader import SplitReader
from cropfeed.records.writer import FramePlace, Record, ShardWriter, make_record
from cropfeed.runners.worker_errors import WorkerErrors
from cropfeed.transforms.codecs.decode import Decoding
from cropfeed.transforms.threads import Threads


@dataclass(frozen=True)
class ConvertJob:
    """What every step of a conversion is sent."""

    dataset: DatasetVersion
    encoding: str
    output: Output
    side_files: SideFiles
    errors: WorkerErrors


class OldShard(NamedTuple):
    """A shard to convert, which becomes one new shard with the same examples."""

    split: str
    name: str
    first_row: int
    examples: int
    fingerprint: str
    """A hash of everything that the new shard's bytes depend on."""

    @property
    def rows(self) -> range:
        return range(self.first_row, self.first_row + self.examples)


def old_shards(job: ConvertJob) -> list[OldShard]:
    """Lists the shards of the splits that have another encoding."""
    return [
        OldShard(name, shard.name, rows.start, len(rows), digest_of_json([__version__, shard.name, job.encoding]))
        for name, split in job.dataset.manifest().splits.items()
        if split.encoding != job.encoding
        for shard, rows in zip(split.shards, job.dataset.rows_by_shard(name), strict=True)
    ]


def write_again(old: OldShard, job: ConvertJob, cores: int | None) -> Receipt:
    """Writes the new shard without publishing it. The reader checks every pixel, so damage gets no new checksum."""
    stored = job.dataset.open(old.split)
    job.dataset.unmap()
    channels, is_video = stored.manifest.channels, stored.manifest.is_video
    rows = stored.index.rows[old.rows.start : old.rows.stop]
    clips = _clip_names(stored, old.name, rows) if is_video else {}

    def encode(number: int) -> Record:
        row = stored.index.rows[number]
        place = FramePlace(clips[int(row["clip"])], int(row["frame"]), bool(row["ends_scene"])) if is_video else None
        images = {role: stored.image(number, role) for role in channels}
        values = {name: stored.values(name, np.array([number])).item() for name in stored.entry.values}
        return make_record(stored.index.key(number), images, {}, job.encoding, Decoding(), place, values)

    role = stored.manifest.main_role
    largest = int((rows[f"{role}/height"].astype(np.int64) * rows[f"{role}/width"] * rows[f"{role}/itemsize"]).max())
    threads = Threads.for_images(len(rows), largest * sum(channels.values()), cores, waits=stored.storage.is_remote)
    with job.output.storage.create(job.output.work_path(old.fingerprint)) as file:
        writer = ShardWriter(file, list(channels), is_video, stored.entry.values)
        for record in threads.map(encode, old.rows):
            writer.add(record)
    shard, index = writer.finish(old.split)
    receipt = Receipt(old.fingerprint, old.split, shard, (old.split, old.first_row), [], 0, 0, {})
    job.output.save_receipt(receipt, index)
    return receipt


def _clip_names(stored: SplitReader, shard: str, rows: np.ndarray) -> dict[int, str]:
    """The index has only a hash of each clip's name, so the name is read from the clip's first record in the shard."""
    pixel_ends = [rows[f"{role}/offset"] + rows[f"{role}/length"] for role in stored.manifest.channels]
    bounds = [0, *(np.max(pixel_ends, axis=0) + tfrecord.FOOTER_BYTES).tolist()]
    storage, names = stored.storage, {}

    def read_record(number: int) -> bytes:
        start, end = bounds[number : number + 2]
        return storage.retrying(shard, lambda: storage.read_exactly(shard, start, end - start))

    for clip, first in zip(*np.unique(rows["clip"], return_index=True), strict=True):
        try:
            (name,) = tfrecord.parse(tfrecord.unframe(read_record(first)))["clip"]
        except (ValueError, KeyError):
            raise DamagedDataset(
                f"{storage.address(shard)} has a damaged record at byte {bounds[first]:,}. "
                "Delete it, and run the build again to remake it."
            ) from None
        names[int(clip)] = bytes(name).decode("utf-8", "surrogateescape")
    return names
