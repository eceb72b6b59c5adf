"""Turns a build's counts into its report, and a failed build's report into an error."""

from collections.abc import Sequence
from dataclasses import replace

from cropfeed.errors import BadExamples, Error
from cropfeed.messages import for_python, option
from cropfeed.pipelines.build.changes import Changes
from cropfeed.pipelines.build.job import BuildJob
from cropfeed.pipelines.counts import MOST_FOLDERS, BuildCounts
from cropfeed.results import Bad, BuildReport


def make_report(
    counts: BuildCounts, job: BuildJob, refusal: Sequence[str] = (), changes: Changes | None = None
) -> BuildReport:
    splits = counts.stored if counts.shards_written or counts.shards_reused else counts.found
    passed_over = counts.passed_over.copy()
    passed_over["fit no template"] = counts.unmatched.count
    return BuildReport(
        out=job.output.storage.root,
        recipe=job.recipe.name,
        scale=job.options.scale,
        encoding=job.encoding_for(counts.raw_bytes),
        dry_run=job.options.dry_run,
        splits=dict(sorted((+splits).items())),
        folders=dict(sorted(counts.folders.items())[:MOST_FOLDERS]),
        first_examples=[list(files) for files in counts.first_examples.first()],
        raw_bytes=counts.raw_bytes,
        shortest_training_side=min(counts.training_sides.first(), default=None),
        bad=counts.bad.first(),
        bad_count=counts.bad.count,
        dropped_small=counts.dropped_small,
        passed_over=dict(sorted((+passed_over).items())),
        unmatched=counts.unmatched.first(),
        unused_exclusions=counts.unused_exclusions.first(),
        shards_written=counts.shards_written,
        shards_reused=counts.shards_reused,
        several_frames=counts.several_frames,
        composited=counts.composited,
        channels=job.channels,
        values=dict(job.value_types),
        refusal=list(refusal),
        added=changes.added if changes else None,
        removed=changes.removed if changes else None,
    )


def spelled_for_python(report: BuildReport) -> BuildReport:
    bad = [Bad(key, for_python(reason)) for key, reason in report.bad]
    return replace(report, bad=bad, refusal=list(map(for_python, report.refusal)))


def bad_example_line(bad: Bad) -> str:
    return f"  {bad.key}: {bad.reason}"


def error_in(report: BuildReport, job: BuildJob) -> Error | None:
    """Says why the build has failed, if it has."""
    if report.refusal:
        return Error(*report.refusal)
    if report.bad and not report.dry_run and not (job.options.skip_bad and report.examples):
        unnamed = report.bad_count - len(report.bad)
        return BadExamples(
            f"{report.bad_count:,} bad example(s) in {job.source.address}:",
            *map(bad_example_line, report.bad),
            *([f"  and {unnamed:,} more"] if unnamed > 0 else []),
            f"Nothing was published. Fix or remove them, or add {option('skip_bad', True)} to publish the rest."
            if report.examples
            else "Nothing was published, and no sound example remains.",
            report=spelled_for_python(report),
        )
    if not report.examples and not report.bad:
        reasons = report.passed_over | {
            f"smaller than {option('min_size', job.options.min_size)}": report.dropped_small
        }
        counts = ", ".join(f"{count:,} {reason}" for reason, count in reasons.items() if count)
        return Error(f"SOURCE {job.source.address} gives no examples ({counts or 'it is empty'}). Check the options.")
    return None
