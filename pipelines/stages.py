"""The build as Beam transforms. The logic is in plain functions; this only wires them together."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsIter, AsSingleton, PCollection, TaggedOutput

from cropfeed.pipelines.build import discover, plan, publish, write
from cropfeed.pipelines.build.changes import Keys
from cropfeed.pipelines.build.job import BuildJob
from cropfeed.pipelines.build.plan import ShardPlan
from cropfeed.pipelines.build.survey import Survey, take_survey
from cropfeed.pipelines.counts import Tally
from cropfeed.pipelines.sources.selection import Matches, Selection
from cropfeed.runners.failures import reporting_errors
from cropfeed.transforms.threads import usable_cores


class _Run(beam.DoFn):
    """Calls a generator with the job. The tallies among its results go to the output "tally"."""

    def __init__(self, function: Any, job: BuildJob) -> None:
        self._function, self._job = function, job

    def default_label(self) -> str:
        return self._function.__name__.strip("_")

    def process(self, element: Any, *others: Any) -> Any:
        with reporting_errors():
            for result in self._function(element, *others, job=self._job):
                tag = {Tally: "tally", Keys: "keys"}.get(type(result))
                yield TaggedOutput(tag, result) if tag else result


class _MatchLines(_Run):
    def __init__(self, job: BuildJob) -> None:
        super().__init__(discover.match_lines, job)

    def setup(self) -> None:
        with reporting_errors():
            self._function = partial(discover.match_lines, matcher=discover.line_matcher(self._job))


def _with_tallies(collection: PCollection, step: _Run, *others: Any) -> tuple[PCollection, PCollection]:
    outputs = collection | beam.ParDo(step, *others).with_outputs("tally", main="main")
    return outputs.main, outputs.tally


def _divide_search(_: None, job: BuildJob) -> Iterator[Any]:
    return discover.divide_search(job)


def _survey(tally: Tally, selection: Selection, keys: Iterable[Keys], job: BuildJob) -> Iterator[Survey]:
    yield take_survey(tally, selection, keys, job)


def _into_ranges(examples: Any, survey: Survey, job: BuildJob) -> Iterable[Any]:
    return () if survey.refusal or job.options.dry_run else plan.into_ranges(examples, survey.anchors)


def _write(plan: ShardPlan, threads: int | None, refusal: str | None, job: BuildJob) -> Iterator[Any]:
    if refusal:
        tally = Tally()
        tally.note("refusal", refusal)
        yield tally
        return
    receipt, tally = write.write_shard(plan, job, threads or usable_cores())
    yield publish.Written(plan.examples[0].order, receipt)
    yield tally


def _judge(tally: Tally, survey: Survey, shards: Any, job: BuildJob) -> Iterator[publish.Verdict]:
    yield publish.judge(tally, survey, shards, job)


def _publish(written: Any, publishes: bool, job: BuildJob) -> Iterator[Any]:
    if publishes:
        job.output.publish(written.receipt)
    yield written


def _commit(verdict: publish.Verdict, receipts: Iterable[Any], job: BuildJob) -> Iterable[None]:
    publish.commit(list(receipts), verdict, job)
    return ()


class _Stage(beam.PTransform):
    def __init__(self, job: BuildJob) -> None:
        super().__init__()
        self.job = job


class FindExamples(_Stage):
    """Lists SOURCE and pairs its files by name. Gives bundles of `Example`s, and one `Survey`."""

    def expand(self, pipeline: Any) -> Any:
        tasks = pipeline | beam.Impulse() | beam.ParDo(_Run(_divide_search, self.job)) | beam.Reshuffle()
        members, searched = _with_tallies(tasks, _Run(discover.search, self.job))
        found = members | beam.GroupByKey() | beam.Values() | beam.ParDo(_Run(discover.join_members, self.job))
        selection: Any = Selection()
        if self.job.has_lists:
            matches = found | beam.ParDo(_MatchLines(self.job)) | "Merge" >> beam.CombineGlobally(Matches.merge)
            selection = AsSingleton(matches | beam.ParDo(_Run(discover.settle_lists, self.job)))
        made = found | beam.ParDo(_Run(discover.make_examples, self.job), selection).with_outputs(
            "tally", "keys", main="main"
        )
        tally = (searched, made.tally) | beam.Flatten() | beam.CombineGlobally(Tally.merge).without_defaults()
        keys = AsIter(made.keys) if self.job.is_update else ()
        return made.main, tally | beam.ParDo(_Run(_survey, self.job), selection, keys)


class PlanShards(_Stage):
    """From the two results of `FindExamples` to `ShardPlan`s: runs of sorted keys."""

    def expand(self, found: Any) -> Any:
        examples, survey = found
        return (
            examples
            | beam.ParDo(_Run(_into_ranges, self.job), AsSingleton(survey))
            | beam.GroupByKey()
            | beam.Values()
            | beam.ParDo(_Run(plan.cut_into_shards, self.job))
            # Or the runner would fuse the writing of a whole range onto the worker that planned it.
            | beam.Reshuffle()
        )


class WriteShards(_Stage):
    """Decodes and writes each plan, unpublished, on `threads` threads. Gives receipts and tallies."""

    def __init__(self, job: BuildJob, threads: int | None = None) -> None:
        super().__init__(job)
        self.threads = threads

    def expand(self, plans: Any) -> Any:
        refusal = None
        if not self.job.output.storage.is_remote:
            needs = AsIter(plans | beam.ParDo(_Run(write.need_of, self.job)))
            refusal = AsSingleton(plans.pipeline | beam.Impulse() | beam.ParDo(_Run(write.check_room, self.job), needs))
        return _with_tallies(plans, _Run(_write, self.job), self.threads, refusal)


class Commit(_Stage):
    """Takes the two results of `WriteShards` and the survey. Publishes the dataset, unless an example is bad."""

    def expand(self, written: Any) -> Any:
        receipts, tallies, survey = written
        shards = AsIter(receipts) if self.job.is_update else ()
        verdict = (
            tallies
            | beam.CombineGlobally(Tally.merge)
            | beam.ParDo(_Run(_judge, self.job), AsSingleton(survey), shards)
        )
        publishes = verdict | beam.Map(lambda verdict: verdict.publishes)
        published = receipts | beam.ParDo(_Run(_publish, self.job), AsSingleton(publishes))
        return verdict | beam.ParDo(_Run(_commit, self.job), AsIter(published))


class BuildDataset(WriteShards):
    """The whole build."""

    def expand(self, pipeline: Any) -> Any:
        examples, survey = pipeline | FindExamples(self.job)
        receipts, tallies = (examples, survey) | PlanShards(self.job) | WriteShards(self.job, self.threads)
        return (receipts, tallies, survey) | Commit(self.job)
