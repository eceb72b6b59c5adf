"""The third stage of a build, and the only one in which pixels exist. It writes the shards that are missing."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.pvalue import AsIter, AsSingleton, PCollection, TaggedOutput

from cropfeed.messages import option, size_text
from cropfeed.pipelines.build.job import BuildJob
from cropfeed.pipelines.build.plan import expected_bytes
from cropfeed.pipelines.build.shards import ShardPlan, write_shards
from cropfeed.pipelines.counts import BuildCounts
from cropfeed.pipelines.dofns import JobTransform, count_metric, step
from cropfeed.records.output import Receipt
from cropfeed.storage.base import JsonFile

_LEAST_FRAMING = 200
"""The bytes that an example takes beside its pixels, in its record and in the indexes."""
_EXAMPLES_PER_CALL = 50_000

_log = logging.getLogger("cropfeed")


class WriteShards(JobTransform[BuildJob]):
    """Takes `ShardPlan`s, and writes each without publishing it. Gives the `Receipt`s and the `BuildCounts`."""

    def expand(self, plans: PCollection) -> tuple[PCollection, PCollection]:
        no_room = None
        if not self.job.output.storage.is_remote:
            needs = AsIter(plans | step(_room_needed, self.job))
            no_room = AsSingleton(plans.pipeline | beam.Impulse() | step(_make_room, self.job, needs))
        if self.job.is_local:
            # A cluster writes several shards at once on its workers. Here one call must do that, on its threads.
            size = _EXAMPLES_PER_CALL
            batching = beam.BatchElements(size, size, element_size_fn=_length, record_metrics=False)
            batches = plans | batching
        else:
            # Without the reshuffle, the runner would write all the shards of a range on the worker that planned them.
            batches = plans | beam.Map(lambda plan: [plan]) | beam.Reshuffle()
        written = batches | step(_write_shards, self.job, self.threads, no_room, tags=("counts",))
        return written.main, written.counts


def _length(plan: ShardPlan) -> int:
    return len(plan.examples)


def _finished(plan: ShardPlan, job: BuildJob) -> Receipt | None:
    """Finds the receipt of a shard that an earlier run, or an earlier try of this one, has written."""
    receipt = job.output.finished(plan.split, plan.fingerprint)
    return None if receipt and receipt.bad and job.options.overwrite else receipt


def _written_mark(plan: ShardPlan, job: BuildJob) -> JsonFile[Any]:
    """Tells a retry that this run wrote the shard, on a worker that was lost before its result was taken."""
    return job.side_files.file(f"written.{plan.fingerprint}")


class _Need(NamedTuple):
    """The room that one planned shard still needs. Only the size of raw pixels is known before they are written."""

    fingerprint: str
    least_bytes: int
    likely_bytes: int


def _room_needed(plan: ShardPlan, job: BuildJob) -> Iterator[_Need]:
    examples, encoding = [] if _finished(plan, job) else plan.examples, plan.encoding
    framing, pixels = _LEAST_FRAMING * len(examples), sum(expected_bytes(example, encoding) for example in examples)
    yield _Need(plan.fingerprint, framing + (pixels if encoding == "raw" else 0), framing + pixels)


def _make_room(_: Any, needs: Iterable[_Need], job: BuildJob) -> Iterator[str | None]:
    """Gives the reason to refuse the build, if the shards cannot fit."""
    fingerprints, least, likely = zip(_Need("", 0, 0), *needs, strict=True)
    free = job.output.make_room(sum(likely), fingerprints)
    refusal = (
        f"This build needs {size_text(sum(likely))} in {job.output.storage.root}, and {size_text(free)} is free. "
        f"Make room, give another OUT, or choose a smaller {option('encoding')}."
    )
    yield refusal if sum(least) > free else None


def _write_shards(plans: list[ShardPlan], threads: int | None, no_room: str | None, job: BuildJob) -> Iterator[Any]:
    if no_room:
        counts = BuildCounts()
        counts.no_room.add(no_room)
        yield TaggedOutput("counts", counts)
        return
    missing = {}
    for plan in plans:
        if receipt := _finished(plan, job):
            yield from _results(plan, receipt, not _written_mark(plan, job).exists(), job)
        else:
            missing[plan.fingerprint] = plan
    with closing(write_shards([*missing.values()], job, threads)) as written:
        for receipt, index in written:
            plan = missing[receipt.fingerprint]
            _written_mark(plan, job).write(True)
            job.output.save_receipt(receipt, index)
            yield from _results(plan, receipt, False, job)


def _results(plan: ShardPlan, receipt: Receipt, reused: bool, job: BuildJob) -> Iterator[Any]:
    counts = BuildCounts()
    counts.shards_reused, counts.shards_written = (1, 0) if reused else (0, 1)
    counts.stored[plan.split] = receipt.shard.examples
    counts.several_frames, counts.composited = receipt.several_frames, receipt.composited
    for bad in receipt.bad:
        counts.bad.add(bad)
    job.side_files.mark_done(plan.fingerprint, len(plan.examples))
    _log.info("%s %s with %d examples.", "Reused" if reused else "Wrote", receipt.shard.name, receipt.shard.examples)
    count_metric("shards_reused" if reused else "shards_written", 1)
    count_metric("examples_stored", receipt.shard.examples)
    count_metric("bad_examples", len(receipt.bad))
    yield receipt
    if job.is_update:
        # `Commit` compares an update's shards with the dataset, and this saves it a side input.
        yield TaggedOutput("counts", receipt)
    yield TaggedOutput("counts", counts)
