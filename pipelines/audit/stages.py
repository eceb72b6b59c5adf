"""The audit as a Beam transform. Only fingerprints and measurements travel, a shard's worth at a time."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import apache_beam as beam
import numpy as np
from apache_beam.pvalue import AsIter, TaggedOutput

from cropfeed.pipelines.audit.copies import link_copies
from cropfeed.pipelines.audit.examine import examine
from cropfeed.pipelines.audit.findings import BRIGHTNESS_EDGES, conclude
from cropfeed.pipelines.audit.job import AuditedSplit, AuditJob
from cropfeed.pipelines.audit.pairs import judge_pairs
from cropfeed.pipelines.example import Bundle
from cropfeed.pipelines.scan import Piece
from cropfeed.runners.failures import reporting_errors
from cropfeed.storage.base import JsonFile
from cropfeed.transforms.compare.duplicates import TABLES, deal
from cropfeed.transforms.threads import usable_cores

FINGERPRINTS_PER_PART = 500_000
"""What one worker searches at once."""


def _divide(_: Any, job: AuditJob) -> Iterator[Bundle[Any]]:
    with reporting_errors():
        yield from (Bundle(list(task)) for task in job.pieces())


def _examine(task: Bundle[Any], job: AuditJob, parts: int) -> Iterator[Any]:
    split: AuditedSplit = task.items[0]
    piece: Piece = task.items[1]
    with reporting_errors():
        candidates, blank_targets, pairs, brightness = examine(split, piece, job.threads or usable_cores())
    for part, positions in deal(candidates["print"], parts):
        yield part, candidates[positions]
    if split.against is None:
        yield TaggedOutput(
            "seen", (Bundle(blank_targets), Bundle(pairs), np.histogram(brightness, BRIGHTNESS_EDGES)[0])
        )


def _answer(_: Any, links: Iterable[np.ndarray], seen: Iterable[Any], job: AuditJob, letter: JsonFile[Any]) -> None:
    blanks, pairs, brightness = zip(*seen, strict=True)
    with reporting_errors():
        faults = judge_pairs(
            [some for bundle in pairs for some in bundle.items],
            [number for bundle in blanks for number in bundle.items],
            job.datasets[0].manifest().scale,
        )
        letter.write(conclude(job, links, faults, np.sum(brightness, axis=0)))


class AuditDataset(beam.PTransform):
    """The whole audit. Writes its result to the letter."""

    def __init__(self, job: AuditJob, letter: JsonFile[Any]) -> None:
        super().__init__()
        self.job, self.letter = job, letter

    def expand(self, pipeline: Any) -> Any:
        parts = -(-self.job.count_examples() * TABLES // FINGERPRINTS_PER_PART)
        start = pipeline | beam.Impulse()
        tasks = start | beam.FlatMap(_divide, self.job) | beam.Reshuffle()
        examined = tasks | beam.FlatMap(_examine, self.job, parts).with_outputs("seen", main="dealt")
        links = examined.dealt | beam.GroupByKey() | beam.MapTuple(partial(link_copies, parts=parts))
        return start | beam.Map(_answer, AsIter(links), AsIter(examined.seen), self.job, self.letter)
