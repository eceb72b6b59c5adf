"""The audit as a Beam transform. Only fingerprints and measurements travel, those of one shard at a time."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import apache_beam as beam
import numpy as np
from apache_beam.pvalue import AsIter, TaggedOutput

from cropfeed.pipelines.audit.copies import judge_copies, link_copies
from cropfeed.pipelines.audit.examine import examine
from cropfeed.pipelines.audit.findings import BRIGHTNESS_EDGES, AuditedSplit, audited_splits, make_result
from cropfeed.pipelines.audit.pairs import judge_pairs
from cropfeed.pipelines.dofns import Chunk, JobTransform, count_metric, items_of, step
from cropfeed.pipelines.scan import ScanJob
from cropfeed.transforms.compare.duplicates import TABLES, partition
from cropfeed.transforms.threads import usable_cores

FINGERPRINTS_PER_PART = 500_000
"""How many one worker searches at once."""


class AuditDataset(JobTransform[ScanJob]):
    def expand(self, pipeline: Any) -> Any:
        examples = sum(split.examples for split in audited_splits(self.job.datasets))
        parts = -(-examples * TABLES // FINGERPRINTS_PER_PART)
        start = pipeline | beam.Impulse()
        examined = (
            start | step(_list_shards, self.job) | beam.Reshuffle() | step(_examine, self.job, parts, tags=("seen",))
        )
        links = examined.main | beam.GroupByKey() | beam.MapTuple(partial(link_copies, parts=parts))
        return start | step(_write_result, self.job, AsIter(links), AsIter(examined.seen))


def _list_shards(_: Any, job: ScanJob) -> Iterator[tuple[AuditedSplit, range]]:
    return ((split, rows) for split in audited_splits(job.datasets) for rows in split.dataset.rows_by_shard(split.name))


def _examine(shard: tuple[AuditedSplit, range], parts: int, job: ScanJob) -> Iterator[Any]:
    split, rows = shard
    candidates, blank_targets, pairs, brightness = examine(split, rows, job.threads)
    split.dataset.unmap()
    count_metric("examples_examined", len(rows))
    for part, positions in partition(candidates["print"], parts):
        yield part, candidates[positions]
    if split.against is None:
        yield TaggedOutput("seen", (Chunk(blank_targets), Chunk(pairs), np.histogram(brightness, BRIGHTNESS_EDGES)[0]))


def _write_result(_: Any, links: Iterable[np.ndarray], seen: Iterable[Any], job: ScanJob) -> None:
    blank_targets, pairs, brightness = zip(*seen, strict=True)
    splits = audited_splits(job.datasets)
    findings = list(judge_copies(splits, links, job.threads or usable_cores()))
    findings += judge_pairs(list(items_of(pairs)), list(items_of(blank_targets)), job.datasets[None].manifest())
    job.result.write(make_result(splits, findings, np.sum(brightness, axis=0)))
    job.datasets[None].unmap()
