"""Judges what the search has found, before any pixel is decoded."""

from dataclasses import dataclass

from cropfeed.errors import Error
from cropfeed.pipelines.example import Bad
from cropfeed.pipelines.job import BuildJob
from cropfeed.pipelines.replacing import published_manifest, sources_to_keep
from cropfeed.pipelines.report import report_from, size_text
from cropfeed.pipelines.tally import Tally


@dataclass(frozen=True)
class Survey:
    tally: Tally
    anchors: list[str]
    refusal: str | None
    """Why nothing is written. It is data, since a cluster would retry an exception."""


def take_survey(tally: Tally, job: BuildJob) -> Survey:
    """Also tells the launching process, which shows the pairing faults at once."""
    tally = Tally.merge([tally])
    _note_unused_lines(tally, job)
    refusal = None
    try:
        _check_templates(tally, job)
        _check_splits(tally)
        sources_to_keep(job, published_manifest(job), tally.counts["examples"])
        _check_space(tally, job)
    except Error as error:
        refusal = str(error)
    job.mailbox.letter("survey").write(report_from(tally, job, refusal).to_json())
    return Survey(tally, tally.first("anchors"), refusal)


def _note_unused_lines(tally: Tally, job: BuildJob) -> None:
    used = tally.items.pop("used_lines", set())
    for flag, lines in job.mailbox.letter("lists").read().items():
        for line in lines:
            if (flag, line) in used:
                continue
            if flag == "--list":
                tally.note("bad", Bad(line, "is in --list, and matches no file and no shared fields"))
            else:
                tally.note("unused_exclusions", line)


def _check_templates(tally: Tally, job: BuildJob) -> None:
    idle = [template for template in job.source.templates if not tally.counts["template_hits"][template]]
    paths = tally.first("unmatched") or tally.first("matched")
    if idle and paths:
        raise Error(
            f"Nothing in {job.source.address} fits {' or '.join(idle)}. Its images have paths such as:",
            *(f"  {path}" for path in paths),
            "A template is a whole path relative to SOURCE, or to its train, val and test folders.",
        )


def _check_splits(tally: Tally) -> None:
    if tally.total("in_split_folder") and (outside := tally.total("outside_split_folder")):
        raise Error(
            f"SOURCE has split folders, as in {tally.first('in_split_folder')[0]}, and also {outside:,} example(s) "
            f"beside them, such as {tally.first('outside_split_folder')[0]}. "
            "Move those into a split folder, name them in --exclude, or take all as one split with --split NAME."
        )


def _check_space(tally: Tally, job: BuildJob) -> None:
    free = job.output.storage.free_bytes()
    if free is None or job.options.dry_run or job.options.encoding != "raw":
        return
    needed = tally.total("raw_bytes") - job.output.reusable_bytes(tally.counts["examples"], job.options.overwrite)
    if needed > free:
        raise Error(
            f"This build needs {size_text(needed)} in {job.output.storage.root}, and {size_text(free)} is free. "
            "Make room, give another OUT, or choose a smaller --encoding."
        )
