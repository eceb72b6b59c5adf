"""`cropfeed.build`: checks a request, runs its Beam job, and reports."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from cropfeed.errors import Error, explain_os_errors
from cropfeed.pipelines.build.job import BuildJob, describe_job
from cropfeed.pipelines.build.progress import Progress, following
from cropfeed.pipelines.build.report import BuildReport, raise_unless_built, report_from
from cropfeed.pipelines.build.reruns import earlier_run, published_manifest, sources_to_keep
from cropfeed.pipelines.build.unchanged import LastBuild
from cropfeed.pipelines.counts import Tally
from cropfeed.runners.failures import reported_error, without_logging_reported_errors
from cropfeed.runners.launch import Launch, choose_launch
from cropfeed.storage.base import Address


def build(
    recipe: str,
    source: Address,
    out: Address,
    *,
    beam_args: Sequence[str] = (),
    progress: Progress | None = None,
    **options: Any,
) -> BuildReport:
    """Builds or updates the dataset in `out`. The options are those of `cropfeed build`, with _ for -.

        cropfeed.build("sr", "photos", "data/x4", scale=4)

    Raises `cropfeed.Error` for a wrong request, and its subclass `BadExamples` if files are bad and `skip_bad` is not
    set; `out` then still holds what it held. A dry run returns its bad examples in the report.
    """
    start = time.monotonic()
    with explain_os_errors(), tempfile.TemporaryDirectory() as scratch:
        job, letters = describe_job(recipe, source, out, options, scratch)
        launch = choose_launch(beam_args, {"SOURCE": job.source.storage.root, "OUT": job.output.storage.root})
        if job.options.dry_run:
            launch = choose_launch([], {})
        job = replace(job, is_watched=launch.waits)
        with _claimed(job, letters) as job:
            # Only on a disk is it cheap to list twice, and to look at every shard.
            is_remote = job.source.storage.is_remote or job.output.storage.is_remote
            is_near = launch.is_local and not (job.options.dry_run or is_remote)
            last = LastBuild(job, letters) if is_near else None
            report = (last and last.report_if_unchanged()) or _run(job, launch, progress, last)
    return replace(report, seconds=time.monotonic() - start)


@contextmanager
def build_job(recipe: str, source: Address, out: Address, **options: Any) -> Iterator[BuildJob]:
    """For a Beam pipeline of your own, made of the transforms in `cropfeed.pipelines.stages`.

    It takes the arguments of `build`, and holds OUT. Run the pipeline to its end inside the block. If nothing can be
    published, `Commit` fails the pipeline, and the block raises the error that `build` would.
    """
    with tempfile.TemporaryDirectory() as scratch:
        with explain_os_errors():
            job, letters = describe_job(recipe, source, out, options, scratch)
        with _claimed(job, letters) as job, without_logging_reported_errors():
            try:
                yield replace(job, is_watched=False)
            except Exception as failure:
                raise _own_error(failure, job) or failure from None


def _own_error(failure: Exception, job: BuildJob) -> Error | None:
    """Runners wrap a step's error in one of their own."""
    letter = job.mailbox.letter("report")
    try:
        if letter.exists():
            raise_unless_built(BuildReport.from_json(letter.read()), job)
    except Error as error:
        return error
    return reported_error(str(failure))


@contextmanager
def _claimed(job: BuildJob, letters: dict[str, Any]) -> Iterator[BuildJob]:
    with nullcontext() if job.options.dry_run else job.output.locked():
        old = published_manifest(job)
        sources_to_keep(job, old, [job.options.split] if job.options.split else [])
        if not job.options.dry_run:
            job.output.replaced.remove_expired()
        job.mailbox.clear()
        for name, content in letters.items():
            job.mailbox.letter(name).write(content)
        earlier = earlier_run(job, old)
        yield replace(job, is_update=old is not None, excluded_before=bool(earlier and earlier.selection.excluded))
        if job.is_watched:
            job.mailbox.clear()


def _run(job: BuildJob, launch: Launch, progress: Progress | None, last: LastBuild | None) -> BuildReport:
    def graph(threads: int | None) -> Any:
        from cropfeed.pipelines.stages import BuildDataset

        return BuildDataset(job, threads)

    if last:
        last.forget()
    with following(job.mailbox, progress):
        launch.run(graph)
    if not job.is_watched:
        return replace(report_from(Tally(), job, None, None), has_run=False)
    report = BuildReport.from_json(job.mailbox.letter("report").read())
    raise_unless_built(report, job)
    if last:
        last.remember(report)
    return report
