"""`cropfeed.build` checks a request, locks OUT, runs the Beam job and returns its report.

The job's four stages are in `discover`, `plan`, `write` and `publish`. Beam is imported only when a job must run.
"""

import logging
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from cropfeed.errors import BadExamples, Error, explain_os_errors
from cropfeed.messages import for_python
from cropfeed.options import takes_options
from cropfeed.pipelines.build.job import BuildJob, describe_job
from cropfeed.pipelines.build.report import error_in, make_report, spelled_for_python
from cropfeed.pipelines.build.reruns import (
    LastBuild,
    earlier_run,
    published_manifest,
    sources_to_keep,
    with_encoding_of,
)
from cropfeed.pipelines.build.shards import processes_for, warm_up
from cropfeed.pipelines.build.shorthand import explaining_layouts, spelled_out
from cropfeed.pipelines.counts import BuildCounts
from cropfeed.pipelines.options import BuildArguments, BuildOptions, Progress, RecipeName
from cropfeed.pipelines.sources.splits import empty_split_warning
from cropfeed.results import BuildReport
from cropfeed.runners.base import Launch
from cropfeed.runners.launch import choose_launch
from cropfeed.runners.processes import worker_processes
from cropfeed.storage.addresses import Address


@takes_options(BuildArguments, after=3)
def build(recipe: RecipeName, source: Address, out: Address, **options: Any) -> BuildReport:
    """Builds or updates the dataset in `out`, from the images in `source`.

        cropfeed.build("sr", "photos", "data/x4", scale=4)

    It raises `cropfeed.Error` for a wrong request, and its subclass `BadExamples` if files are bad and `skip_bad` is
    not set. In both cases `out` still holds what it held. A dry run returns its bad examples in the report.
    """
    if progress := options.get("progress"):
        options["progress"] = lambda done, report: progress(done, spelled_for_python(report))
    report = run_build(recipe, source, out, **options)
    if warning := empty_split_warning(report.splits, options.get("val_fraction")):
        logging.getLogger("cropfeed").warning(for_python(warning))
    return spelled_for_python(report)


def run_build(
    recipe: str,
    source: Address,
    out: Address,
    *,
    beam_args: Sequence[str] = (),
    progress: Progress | None = None,
    **options: Any,
) -> BuildReport:
    """Like `build`, but the report's messages keep both spellings of each option."""
    start = time.monotonic()
    with explain_os_errors(), tempfile.TemporaryDirectory() as scratch:
        spelled = spelled_out(recipe, source, out, scratch, **options)
        explaining = partial(explaining_layouts, source, out, options, spelled)
        with explaining():
            job, side_contents = describe_job(recipe, source, out, scratch, **spelled)
        launch = choose_launch(beam_args, {"SOURCE": job.source.storage.root, "OUT": job.output.storage.root})
        if job.options.dry_run:
            launch = choose_launch([], {})
        job = replace(
            job, is_watched=launch.waits, is_local=launch.is_local, errors=launch.checking_version(job.errors)
        )
        with _holding_out(job, side_contents) as job:
            # Only on a disk is it cheap to list SOURCE twice, and to look at every shard.
            is_remote = job.source.storage.is_remote or job.output.storage.is_remote
            last = LastBuild(job, side_contents) if launch.is_local and not (job.options.dry_run or is_remote) else None
            if not (report := last and last.report_if_unchanged()):
                count = processes_for(last.source_bytes, launch.local_threads) if last else 0
                with worker_processes(count, partial(warm_up, job.recipe.libraries)) as processes:
                    report = _run(replace(job, processes=processes), launch, progress)
                with explaining():
                    if report.has_run and (error := error_in(report, job)):
                        raise error
                if last:
                    last.remember(report)
    templates = list(job.source.templates) if spelled != options else []
    return replace(report, templates=templates, seconds=time.monotonic() - start)


@takes_options(BuildOptions, after=3)
@contextmanager
def build_job(recipe: RecipeName, source: Address, out: Address, **options: Any) -> Iterator[BuildJob]:
    """Gives the job for a Beam pipeline of your own, which you make of the transforms in `cropfeed.pipelines.stages`.

    It locks `out`, so run the pipeline to its end inside the `with` block. If nothing can be published, `Commit` fails
    the pipeline, and the block raises the error that `cropfeed.build` would.
    """
    with tempfile.TemporaryDirectory() as scratch:
        with explain_os_errors():
            options = spelled_out(recipe, source, out, scratch, **options)
            job, side_contents = describe_job(recipe, source, out, scratch, **options)
        job = replace(job, is_watched=False, errors=job.errors.checking_version())
        with _holding_out(job, side_contents) as job:
            try:
                with job.errors.reraising():
                    yield job
            except BadExamples as error:
                # Only the class and the message come back from another machine.
                report = job.side_files.read_report("report")
                error.report = report and spelled_for_python(report)
                raise


@contextmanager
def _holding_out(job: BuildJob, side_contents: dict[str, Any]) -> Iterator[BuildJob]:
    """Locks OUT, and completes the job with what OUT holds."""
    with nullcontext() if job.options.dry_run else job.output.locked():
        old = published_manifest(job)
        sources_to_keep(job, old, [job.options.split] if job.options.split else [])
        if not job.options.dry_run:
            job.output.replaced.remove_expired()
        job.side_files.begin(side_contents)
        earlier = earlier_run(job, old)
        has_lists = job.has_lists or bool(earlier and earlier.selection.excluded)
        yield replace(job, options=with_encoding_of(job, old), is_update=old is not None, has_lists=has_lists)
        if job.is_watched:
            job.side_files.clear()


def _run(job: BuildJob, launch: Launch, progress: Progress | None) -> BuildReport:
    def make_transform(threads: int | None) -> Any:
        from cropfeed.pipelines.stages import BuildDataset

        return BuildDataset(job, threads)

    with job.side_files.reporting_progress(progress) if progress else nullcontext():
        launch.run(make_transform, job.errors)
    if not job.is_watched:
        return replace(make_report(BuildCounts(), job), encoding=job.options.encoding, has_run=False)
    job.side_files.require_current()
    report = job.side_files.read_report("report")
    if report is None:
        raise Error(f"The job ended, and left no report in {job.output.storage.root}. Check that its workers see OUT.")
    return report
