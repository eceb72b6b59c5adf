"""Judges what the search has found, before any pixel is decoded."""

from collections.abc import Iterable
from dataclasses import dataclass

from cropfeed.errors import Error
from cropfeed.pipelines.build.changes import Changes, Keys, check_changes
from cropfeed.pipelines.build.job import BuildJob
from cropfeed.pipelines.build.report import report_from
from cropfeed.pipelines.build.reruns import published_manifest, sources_to_keep
from cropfeed.pipelines.counts import Tally
from cropfeed.pipelines.example import Bad
from cropfeed.pipelines.sources.selection import Selection


@dataclass(frozen=True)
class Survey:
    tally: Tally
    anchors: list[str]
    refusal: str | None
    """Why nothing is written. It is data, since a cluster would retry an exception."""
    excluded: list[str]
    """What the lines of `--exclude` name."""
    changes: Changes | None
    left_out_keys: list[str]
    """One key from each folder whose examples were left out on purpose."""


def take_survey(tally: Tally, selection: Selection, keys: Iterable[Keys], job: BuildJob) -> Survey:
    """Also tells the launching process, which shows the pairing faults at once."""
    tally = Tally.merge([tally])
    for line in selection.unused_list_lines:
        tally.note("bad", Bad(line, "is in --list, and matches no file and no shared fields"))
    for line in selection.unused_exclusions:
        tally.note("unused_exclusions", line)
    refusal, changes = selection.refusal, None
    try:
        _check_templates(tally, job)
        _check_splits(tally)
        sources_to_keep(job, published_manifest(job), tally.counts["examples"])
        # A build that fails on bad examples changes nothing, and their names are the more telling message.
        if tally.total("examples") and (job.options.skip_bad or not tally.total("bad")):
            changes = check_changes(keys, tally.counts["examples"], tally.first("returning"), job)
    except Error as error:
        refusal = refusal or str(error)
    job.mailbox.letter("survey").write(report_from(tally, job, refusal, changes).to_json())
    left_out = {key.rpartition("/")[0]: key for split, some in keys if split is None for key in some}
    return Survey(tally, tally.first("anchors"), refusal, sorted(selection.excluded), changes, list(left_out.values()))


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
            f"SOURCE has splits, as in {tally.first('in_split_folder')[0]}, and also {outside:,} example(s) "
            f"beside them, such as {tally.first('outside_split_folder')[0]}. "
            "Move those into a split folder, name them in --exclude, or take all as one split with --split NAME."
        )
    hints = tally.first("split_hints")
    for pattern, is_training in hints:
        if is_training and (pattern, False) in hints:
            raise Error(
                f"SOURCE has paths like {pattern} for training and for evaluation, and all would become train. "
                "Put {split} in a template, build each part by itself with --split NAME, "
                "or take all for training with --split train."
            )
