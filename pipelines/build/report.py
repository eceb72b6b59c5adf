"""What a build tells its user."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from cropfeed.errors import BadExamples, Error
from cropfeed.pipelines.build.changes import Changes
from cropfeed.pipelines.build.job import BuildJob
from cropfeed.pipelines.counts import Tally
from cropfeed.pipelines.example import Bad


@dataclass(frozen=True)
class BuildReport:
    """The result of `cropfeed.build`. In a dry run the counts are what a build would start with."""

    out: str
    recipe: str
    scale: int
    dry_run: bool
    splits: dict[str, int]
    """Examples by split."""
    folders: dict[str, int]
    """Examples by folder, for the first thousand folders."""
    first_examples: list[list[str]]
    """The files of the first few: the inputs, then the target."""
    raw_bytes: int
    shortest_training_side: int | None
    bad: list[Bad]
    bad_count: int
    dropped_small: int
    passed_over: dict[str, int]
    """Files and examples that were not asked for, by reason."""
    unmatched: list[str]
    """A few of the images that fit no template."""
    unused_exclusions: list[str]
    """A few of the `--exclude` lines that matched nothing."""
    shards_written: int
    shards_reused: int
    refusal: str | None
    added: int | None = None
    removed: int | None = None
    """How many examples came and went. Both are None if OUT held no dataset."""
    several_frames: int = 0
    """Examples with a file of several frames or pages, of which only the first was taken."""
    composited: int = 0
    """Examples with a file whose pixels changed when its alpha was composited on white."""
    stored_bytes: int = 0
    replaced_bytes: int = 0
    """What the replaced files take that are kept for open datasets."""
    seconds: float = 0
    has_run: bool = True
    """False, and all else empty, if the Beam options only had the job described for a later launch."""

    @property
    def examples(self) -> int:
        return sum(self.splits.values())

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "BuildReport":
        return replace(cls(**content), bad=[Bad(*bad) for bad in content["bad"]])


def report_from(
    tally: Tally, job: BuildJob, refusal: str | None, changes: Changes | None, stored_bytes: int = 0
) -> BuildReport:
    splits = tally.counts["stored" if tally.total("shards") else "examples"]
    passed_over = tally.counts["passed_over"].copy()
    passed_over["fit no template"] = tally.total("unmatched")
    return BuildReport(
        out=job.output.storage.root,
        recipe=job.recipe.name,
        scale=job.options.scale,
        dry_run=job.options.dry_run,
        splits=dict(sorted((+splits).items())),
        folders=tally.folders(),
        first_examples=[list(files) for files in tally.first("first_examples")],
        raw_bytes=tally.total("raw_bytes"),
        shortest_training_side=min(tally.items["training_sides"], default=None),
        bad=tally.first("bad"),
        bad_count=tally.total("bad"),
        dropped_small=tally.total("dropped_small"),
        passed_over=dict(sorted((+passed_over).items())),
        unmatched=tally.first("unmatched"),
        unused_exclusions=tally.first("unused_exclusions"),
        shards_written=tally.counts["shards"]["written"],
        shards_reused=tally.counts["shards"]["reused"],
        refusal=refusal,
        added=changes.added if changes else None,
        removed=changes.removed if changes else None,
        several_frames=tally.total("several_frames"),
        composited=tally.total("composited"),
        stored_bytes=stored_bytes,
        replaced_bytes=job.output.replaced.total_bytes() if stored_bytes else 0,
    )


def raise_unless_built(report: BuildReport, job: BuildJob) -> None:
    if report.refusal:
        raise Error(*report.refusal.split("\n"))
    if report.bad and not report.dry_run and not (job.options.skip_bad and report.examples):
        unnamed = report.bad_count - len(report.bad)
        remedy = "Mend or remove them, or add --skip-bad to publish the rest" if report.examples else "No other is left"
        raise BadExamples(
            f"{report.bad_count:,} bad example(s) in {job.source.address}:",
            *(f"  {bad.key}: {bad.reason}" for bad in report.bad),
            *([f"  and {unnamed:,} more"] if unnamed > 0 else []),
            f"Nothing was published. {remedy}.",
            report=report,  # type: ignore[arg-type]
        )
    if not report.examples and not report.bad:
        reasons = report.passed_over | {f"smaller than --min-size {job.options.min_size}": report.dropped_small}
        counts = ", ".join(f"{count:,} {reason}" for reason, count in reasons.items() if count)
        raise Error(f"SOURCE {job.source.address} gives no examples ({counts or 'it is empty'}). Check the options.")
