"""The second stage of a build. It divides each split's sorted examples into shards.

A hash of the key decides where a shard ends, so that new files change few shards.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsSingleton, PCollection

from cropfeed.pipelines.build.discover import SourceSummary
from cropfeed.pipelines.build.job import BuildJob
from cropfeed.pipelines.build.shards import ShardPlan
from cropfeed.pipelines.dofns import Chunk, JobTransform, items_of, step
from cropfeed.pipelines.example import Example, stable_fraction
from cropfeed.records.manifest import digest_of_json

_EXAMPLES_PER_CHUNK = 2000
_MOST_TIMES_THE_SIZE = 16
_USUAL_SHARE_IN_TILES = 0.5


class PlanShards(JobTransform[BuildJob]):
    """Takes the two results of `FindExamples`, and gives `ShardPlan`s."""

    def expand(self, found: tuple[PCollection, PCollection]) -> PCollection:
        examples, summary = found
        return (
            examples
            | beam.BatchElements(_EXAMPLES_PER_CHUNK, _EXAMPLES_PER_CHUNK, record_metrics=False)
            | beam.Map(Chunk)
            | step(_key_by_range, self.job, AsSingleton(summary))
            | beam.GroupByKey()
            | step(_divide_into_shards, self.job)
        )


def _key_by_range(
    examples: Chunk[Example], summary: SourceSummary, job: BuildJob
) -> Iterator[tuple[tuple[str, str], Chunk[Example]]]:
    """The key also carries the encoding, which may depend on the size of all of SOURCE."""
    if summary.refusal or job.options.dry_run:
        return
    starts, ranges = summary.counts.range_starts.first(), defaultdict(list)
    usual = job.knowing_channels(summary.counts).kept_channels
    # The summary has counted the others as bad.
    for example in (example for example in examples.items if example.channels == usual):
        ranges[f"{example.split}-{bisect_right(starts, example.order[0])}"].append(example)
    encoding = job.encoding_for(summary.counts.raw_bytes)
    yield from (((name, encoding), Chunk(own)) for name, own in ranges.items())


def expected_bytes(example: Example, encoding: str) -> int:
    """The result is exact for `raw`, and a guess for the other encodings."""
    if encoding == "source" and (example.span or not example.shares_its_file):
        return example.span[1] if example.span else sum(file.size for file in example.files)
    return example.raw_bytes if encoding == "raw" else int(example.raw_bytes * _USUAL_SHARE_IN_TILES)


def _divide_into_shards(group: tuple[tuple[str, str], Iterable[Chunk[Example]]], job: BuildJob) -> Iterator[ShardPlan]:
    """Plans one range. A shard holds from half to twice the asked size, and on average about that size."""
    (_, encoding), chunks = group
    wanted = job.options.shard_size * 1e6
    examples = sorted(items_of(chunks), key=lambda example: example.order)
    start, size, is_due = 0, 0, False
    for end, example in enumerate(examples, 1):
        own = expected_bytes(example, encoding)
        size += own
        is_due |= size >= 2 * wanted or (size >= wanted / 2 and stable_fraction(example.key, b"cut") < 2 * own / wanted)
        # A shard that starts between key frames would decode again what the one before it has decoded.
        following = examples[end].frame if end < len(examples) else None
        may_end = not following or following.starts_group or size >= _MOST_TIMES_THE_SIZE * wanted
        if (is_due and may_end) or end == len(examples):
            yield _plan(examples, start, end, encoding, job)
            start, size, is_due = end, 0, False


def _described(example: Example) -> list[Any]:
    """The later fields count only where they are used, so that a new one does not outdate every shard."""
    first = Example._fields.index("values")
    later = zip(Example._fields[first:], example[first:], strict=True)
    return [*example[:first], *((name, value) for name, value in later if value != Example._field_defaults[name])]


def _plan(examples: list[Example], start: int, end: int, encoding: str, job: BuildJob) -> ShardPlan:
    reach = 1 if job.recipe.window_step(job.options) else 0
    before, own, after = examples[max(start - reach, 0) : start], examples[start:end], examples[end : end + reach]
    described = ([_described(example) for example in part] for part in (before, own, after))
    fingerprint = digest_of_json([job.shard_settings(encoding), job.source.storage.root, *described])
    return ShardPlan(own[0].split or "", encoding, own, before, after, fingerprint)
