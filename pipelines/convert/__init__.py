"""`cropfeed.convert` stores a dataset in another encoding, from its shards alone.

It uses a build's lock, receipts and commit, so it is as safe against a kill. Beam is imported only if a job must run.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Literal

from cropfeed import checks
from cropfeed.errors import Error, explain_os_errors
from cropfeed.messages import option, size_text
from cropfeed.pipelines.convert.shards import ConvertJob, OldShard, old_shards
from cropfeed.pipelines.scan import DatasetVersion
from cropfeed.pipelines.side_files import SideFiles
from cropfeed.records.manifest import Manifest
from cropfeed.records.output import Output, Receipt
from cropfeed.records.reader import SplitReader
from cropfeed.runners.base import Launch
from cropfeed.runners.launch import choose_launch
from cropfeed.runners.worker_errors import WorkerErrors
from cropfeed.storage.addresses import Address
from cropfeed.storage.periodic import repeating
from cropfeed.storage.schemes import storage_at
from cropfeed.transforms.threads import map_in_order

_RECEIPTS_READ_AT_ONCE = 16
_SECONDS_BETWEEN_LOOKS = 0.5
_SHARDS_LISTED_PER_SECOND = 500
"""Each look at the progress lists a file for every finished shard, so a large job is looked at less often."""


@dataclass(frozen=True)
class ConvertReport:
    """The result of `cropfeed.convert`."""

    out: str
    encoding: str
    splits: dict[str, int]
    """The number of examples in each split that was converted. It is empty if all had the encoding already."""
    shards_written: int
    shards_reused: int
    """The number of shards that an interrupted run had finished."""
    bytes_before: int
    stored_bytes: int
    """The size of all the dataset's shards, before and after."""
    replaced_bytes: int
    """The size of the replaced files that are kept for open datasets."""
    seconds: float


def convert(
    out: Address,
    *,
    encoding: Literal["raw", "tiles"],
    beam_args: Sequence[str] = (),
    progress: Callable[[int, int], None] | None = None,
) -> ConvertReport:
    """Stores every split of the dataset in `out` in this encoding, in a Beam job. The batches stay the same.

        cropfeed.convert("data/x4", encoding="tiles")

    It does not need SOURCE. If it is interrupted, `out` still holds a whole dataset, and the same call resumes.
    `progress` is called from another thread, with the examples that are done and their total.
    """
    start = time.monotonic()
    if encoding == "source":
        raise Error(
            f"{option('encoding', 'source')} stores the original files, and only a build has those. "
            f"Run the build again with {option('encoding', 'source')}, or convert to raw or tiles."
        )
    checks.one_of(option("encoding"), encoding, ("raw", "tiles"))
    with explain_os_errors():
        storage = storage_at(out)
        storage.require_writable()
        launch = choose_launch(beam_args, {"OUT": storage.root})
        if not launch.waits:
            raise Error(
                "A conversion holds the lock on OUT, so it must run now. Drop --dry_run and --template_location."
            )
        # This refuses a folder that holds no dataset, before the lock leaves a file in it.
        Manifest.read(storage)
        output = Output(storage)
        with output.locked():
            output.replaced.remove_expired()
            dataset, side_files = DatasetVersion.at(out), SideFiles(storage)
            errors = launch.checking_version(WorkerErrors(side_files.file("error")))
            job, before = ConvertJob(dataset, encoding, output, side_files, errors), dataset.manifest()
            shards = old_shards(job)
            finished = _finished(shards, output)
            if shards:
                _make_room(job, shards, finished)
                _run(job, shards, launch, progress)
            else:
                # An earlier run may have been killed just after it switched to the new shards.
                output.set_aside_unused(before)
            return ConvertReport(
                out=storage.root,
                encoding=encoding,
                splits={shard.split: before.splits[shard.split].examples for shard in shards},
                shards_written=len(shards) - len(finished),
                shards_reused=len(finished),
                bytes_before=sum(split.bytes for split in before.splits.values()),
                stored_bytes=sum(split.bytes for split in Manifest.read(storage).splits.values()),
                replaced_bytes=output.replaced.total_bytes(),
                seconds=time.monotonic() - start,
            )


def _finished(shards: list[OldShard], output: Output) -> list[Receipt]:
    """These are counted before the job starts, so that a shard which a worker has to do twice is not taken for one."""
    receipts = map_in_order(lambda one: output.finished(one.split, one.fingerprint), shards, _RECEIPTS_READ_AT_ONCE)
    return [receipt for receipt in receipts if receipt]


def _make_room(job: ConvertJob, shards: list[OldShard], finished: list[Receipt]) -> None:
    """Refuses raw shards that cannot fit. The size of tiles is not known before they are written."""
    storage, is_raw = job.output.storage, job.encoding == "raw"
    if storage.is_remote:
        return
    splits = {shard.split for shard in shards}
    raw_bytes = sum(SplitReader(storage, job.dataset.manifest(), split).raw_bytes() for split in splits)
    needed = (raw_bytes if is_raw else raw_bytes // 2) - sum(receipt.shard.bytes for receipt in finished)
    free = job.output.make_room(needed, [shard.fingerprint for shard in shards])
    if is_raw and needed > free:
        raise Error(
            f"This conversion needs {size_text(needed)} in {storage.root}, and {size_text(free)} is free. "
            "The old shards stay until the new ones are complete, so make room for both."
        )


def _run(job: ConvertJob, shards: list[OldShard], launch: Launch, progress: Callable[[int, int], None] | None) -> None:
    def make_transform(threads: int | None) -> Any:
        from cropfeed.pipelines.convert.job import ConvertDataset

        return ConvertDataset(job, threads)

    side_files, total = job.side_files, sum(len(shard.rows) for shard in shards)
    side_files.begin({"shards": shards})
    pause = max(_SECONDS_BETWEEN_LOOKS, len(shards) / _SHARDS_LISTED_PER_SECOND)
    with repeating(lambda: progress(side_files.examples_done(), total), pause) if progress else nullcontext():
        launch.run(make_transform, job.errors)
    side_files.require_current()
    if any(split.encoding != job.encoding for split in Manifest.read(job.output.storage).splits.values()):
        raise Error(f"The job ended, and {job.output.storage.root} is not converted. Check that its workers see OUT.")
    side_files.clear()
    if progress:
        progress(total, total)
