"""The last stage of a build. It decides whether the new shards become the dataset, and then publishes them."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from itertools import chain, groupby
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsIter, AsSingleton, PCollection

from cropfeed.errors import Error
from cropfeed.messages import for_command
from cropfeed.pipelines.build.changes import Changes, Keys, check_changes
from cropfeed.pipelines.build.discover import SourceSummary
from cropfeed.pipelines.build.job import BuildJob
from cropfeed.pipelines.build.report import error_in, make_report
from cropfeed.pipelines.build.reruns import published_manifest, sources_to_keep
from cropfeed.pipelines.counts import BuildCounts
from cropfeed.pipelines.dofns import JobTransform, step
from cropfeed.records.manifest import Manifest, Provenance, Selected
from cropfeed.records.output import Receipt

_log = logging.getLogger("cropfeed")


@dataclass(frozen=True)
class _Decision:
    publishes: bool
    counts: BuildCounts
    refusal: list[str]
    changes: Changes | None
    excluded: list[str]


class Commit(JobTransform[BuildJob]):
    """Takes the two results of `WriteShards` and the `SourceSummary`. Publishes the dataset, if it may."""

    def expand(self, written: tuple[PCollection, PCollection, PCollection]) -> PCollection:
        (receipts, counts, summary), job = written, self.job
        start = receipts.pipeline | beam.Impulse()
        decision = start | step(_decide, job, AsSingleton(summary), AsIter(counts))
        # Beam's local runner may lose a side input that is also a main input, so this is a collection of its own.
        publishes = decision | beam.Map(lambda decision: decision.publishes)
        published = receipts | step(_publish_shard, job, AsSingleton(publishes))
        return decision | step(_commit, job, AsIter(published))


def _decide(
    _: Any, summary: SourceSummary, written: Iterable[BuildCounts | Receipt], job: BuildJob
) -> Iterator[_Decision]:
    job.side_files.require_current()
    counts = BuildCounts.merge(chain([summary.counts], (one for one in written if isinstance(one, BuildCounts))))
    job = job.knowing_channels(counts)
    refusal, changes = summary.refusal or counts.no_room.first(), summary.changes
    publishes = (job.options.skip_bad or not counts.bad.count) and counts.stored.total() > 0
    if publishes and job.is_update:
        # Compare again, since examples may have failed to decode, or a step of the user's may have left some out.
        receipts = [one for one in written if isinstance(one, Receipt)]
        indexes = job.output.indexes_of(receipts)
        stored = (Keys(receipt.split, index.keys()) for receipt, index in zip(receipts, indexes, strict=True))
        try:
            changes = check_changes(chain(stored, [Keys(None, summary.left_out_keys)]), +counts.stored, [], job)
        except Error as error:
            refusal, publishes = list(error.args), False
    yield _Decision(publishes, counts, refusal, changes, summary.excluded)


def _publish_shard(receipt: Receipt, publishes: bool, job: BuildJob) -> Iterator[Receipt]:
    if publishes:
        job.output.publish(receipt)
    yield receipt


def _commit(decision: _Decision, published: Iterable[Receipt], job: BuildJob) -> None:
    """It is safe to run this twice, as a runner may."""
    job = job.knowing_channels(decision.counts)
    report = make_report(decision.counts, job, decision.refusal, decision.changes)
    if decision.publishes:
        receipts = sorted(published, key=lambda receipt: receipt.order)
        manifest = _manifest(receipts, decision, job)
        job.side_files.require_current()
        job.output.commit(manifest, receipts)
        _log.info("Published %d examples in %s.", report.examples, report.out)
        stored_bytes = sum(receipt.shard.bytes for receipt in receipts)
        report = replace(report, stored_bytes=stored_bytes, replaced_bytes=job.output.replaced.total_bytes())
    job.side_files.file("report").write(asdict(report))
    if not job.is_watched and (error := error_in(report, job)):
        raise error


def _manifest(receipts: list[Receipt], decision: _Decision, job: BuildJob) -> Manifest:
    options, recipe = job.options, job.recipe
    filled = [receipt for receipt in receipts if receipt.shard.examples]
    encoding = job.encoding_for(decision.counts.raw_bytes)
    splits = {
        name: job.output.publish_index(name, encoding, [one for one in filled if one.split == name], job.value_types)
        for name in sorted({receipt.split for receipt in filled})
    }
    ours = Provenance(
        address=job.source.address,
        options=options.that_change("pixels"),
        pairing=options.that_change("roles"),
        added_as=options.split,
        splits=list(splits),
        left_out=[{"key": key, "reason": for_command(reason)} for key, reason in decision.counts.bad.first()],
        dropped_small=decision.counts.dropped_small,
        libraries=_libraries_of(receipts),
        selection=Selected(
            options.val_fraction, str(options.list) if options.list else None, options.exclude_files, decision.excluded
        ),
    )
    old = published_manifest(job)
    kept = sources_to_keep(job, old, splits)
    splits |= {name: old.splits[name] for source in kept for name in source.splits if old}
    sources = sorted([ours, *kept], key=lambda source: source.splits)
    stacked = job.stacked_inputs(job.kept_channels) if job.kept_channels else []
    splits = dict(sorted(splits.items()))
    return Manifest(recipe.name, options.scale, job.channels, recipe.loader_defaults, sources, splits, stacked)


def _libraries_of(receipts: list[Receipt]) -> dict[str, str]:
    """Reused shards may come from other versions, and then all the versions are named."""
    versions = sorted({entry for receipt in receipts for entry in receipt.libraries.items()})
    return {name: ", ".join(version for _, version in own) for name, own in groupby(versions, lambda entry: entry[0])}
