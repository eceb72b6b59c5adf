"""The end of a build: decides whether its shards become the dataset, and makes them so."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, groupby

from cropfeed.errors import Error
from cropfeed.pipelines.build.changes import Changes, Keys, check_changes
from cropfeed.pipelines.build.job import BuildJob
from cropfeed.pipelines.build.report import raise_unless_built, report_from
from cropfeed.pipelines.build.reruns import published_manifest, sources_to_keep
from cropfeed.pipelines.build.survey import Survey
from cropfeed.pipelines.counts import Tally
from cropfeed.records.manifest import Manifest, Provenance, Selected
from cropfeed.records.output import Receipt


@dataclass(frozen=True)
class Written:
    order: tuple[str, int]
    """Of the shard's first example."""
    receipt: Receipt


@dataclass(frozen=True)
class Verdict:
    tally: Tally
    refusal: str | None
    publishes: bool
    changes: Changes | None
    excluded: list[str]


def judge(writing: Tally, survey: Survey, shards: Iterable[Written], job: BuildJob) -> Verdict:
    tally = Tally.merge([survey.tally, writing])
    refusal, changes = survey.refusal or min(tally.items["refusal"], default=None), survey.changes
    publishes = (job.options.skip_bad or not tally.total("bad")) and tally.total("stored") > 0
    if publishes and job.is_update:
        # Again, since examples may have failed to decode, or a step of the user's may have left some out.
        receipts = [shard.receipt for shard in shards]
        indexes = job.output.indexes_of(receipts)
        stored = (Keys(receipt.split, index.keys()) for receipt, index in zip(receipts, indexes, strict=True))
        try:
            changes = check_changes(chain(stored, [Keys(None, survey.left_out_keys)]), +tally.counts["stored"], [], job)
        except Error as error:
            refusal, publishes = str(error), False
    return Verdict(tally, refusal, publishes, changes, survey.excluded)


def commit(shards: list[Written], verdict: Verdict, job: BuildJob) -> None:
    """Doing this twice does no harm."""
    stored_bytes = 0
    if verdict.publishes:
        in_order = [shard.receipt for shard in sorted(shards, key=lambda shard: shard.order)]
        job.output.commit(_manifest(in_order, verdict, job), in_order)
        stored_bytes = sum(receipt.shard.bytes for receipt in in_order)
    report = report_from(verdict.tally, job, verdict.refusal, verdict.changes, stored_bytes)
    job.mailbox.letter("report").write(report.to_json())
    if not job.is_watched:
        raise_unless_built(report, job)


def _manifest(receipts: list[Receipt], verdict: Verdict, job: BuildJob) -> Manifest:
    tally, options = verdict.tally, job.options
    filled = [receipt for receipt in receipts if receipt.shard.examples]
    splits = {
        name: job.output.publish_index(name, job.options.encoding, [one for one in filled if one.split == name])
        for name in sorted({receipt.split for receipt in filled})
    }
    ours = Provenance(
        address=job.source.address,
        options=job.options.that_change_pixels(),
        pairing=job.options.that_assign_roles(),
        added_as=job.options.split,
        splits=list(splits),
        left_out=[bad._asdict() for bad in tally.first("bad")],
        dropped_small=tally.total("dropped_small"),
        libraries=_libraries_of(receipts),
        selection=Selected(options.val_fraction, options.list, list(options.exclude), verdict.excluded),
    )
    old = published_manifest(job)
    kept = sources_to_keep(job, old, splits)
    splits |= {name: old.splits[name] for source in kept for name in source.splits if old}
    sources = sorted([ours, *kept], key=lambda source: source.splits)
    recipe = job.recipe
    return Manifest(
        recipe.name, job.options.scale, job.channels, recipe.loader_defaults, sources, dict(sorted(splits.items()))
    )


def _libraries_of(receipts: list[Receipt]) -> dict[str, str]:
    """Reused shards may come from other versions, and then all are named."""
    versions = sorted({entry for receipt in receipts for entry in receipt.libraries.items()})
    return {name: ", ".join(version for _, version in own) for name, own in groupby(versions, lambda entry: entry[0])}
