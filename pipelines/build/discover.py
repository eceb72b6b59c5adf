"""The first stage of a build. It lists SOURCE, joins files into examples by name, and reads their headers."""

import logging
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.pvalue import AsIter, AsSingleton, PBegin, PCollection, TaggedOutput

from cropfeed.errors import Error
from cropfeed.messages import option
from cropfeed.pipelines.build.changes import Changes, Keys, check_changes
from cropfeed.pipelines.build.channels import why_unusual
from cropfeed.pipelines.build.job import BuildJob
from cropfeed.pipelines.build.report import make_report
from cropfeed.pipelines.build.reruns import earlier_run, published_manifest, sources_to_keep
from cropfeed.pipelines.counts import BuildCounts
from cropfeed.pipelines.dofns import Chunk, JobTransform, count_metric, items_of, step
from cropfeed.pipelines.example import Example, stable_fraction
from cropfeed.pipelines.sources.base import Found
from cropfeed.pipelines.sources.selection import Line, LineMatcher, Matches, Selection, all_names
from cropfeed.pipelines.sources.splits import check_splits, with_split
from cropfeed.records.index import key_bytes
from cropfeed.results import Bad
from cropfeed.storage.base import Folder
from cropfeed.transforms.threads import chunked, map_in_order

_TASKS_PER_CHUNK = 20_000
_ITEMS_HELD = 50_000
# Each group is joined by one worker. A cluster needs many groups, and on one disk they are only overhead.
_LOCAL_GROUPS, _DISK_GROUPS, _REMOTE_GROUPS = 16, 64, 4096
_REMOTE_HEADERS_AT_ONCE = 32
_EXAMPLES_PER_RANGE = 100_000

_log = logging.getLogger("cropfeed")


@dataclass(frozen=True)
class SourceSummary:
    """What is known of all of SOURCE before any pixel is decoded."""

    counts: BuildCounts
    refusal: list[str]
    """The lines of the error that stops the build, if any. It travels as data, since a cluster retries an exception."""
    changes: Changes | None
    excluded: list[str]
    """What the lines of `exclude` name."""
    left_out_keys: list[str]
    """One key from each folder that has examples which were left out on purpose."""


class FindExamples(JobTransform[BuildJob]):
    """Takes the pipeline. Gives the `Example`s, and a collection of one `SourceSummary`."""

    def expand(self, pipeline: PBegin) -> tuple[PCollection, PCollection]:
        job = self.job
        start = pipeline | beam.Impulse()
        searched = start | step(_divide_search, job) | beam.Reshuffle() | step(_search, job)
        found = searched | beam.GroupByKey() | beam.Values() | step(_join, job)
        selection: Any = Selection()
        if job.has_lists:
            selection = AsSingleton(start | step(_make_selection, job, AsIter(found | step(_match_lines, job))))
        # Counts and keys share one side input, because on Flink each side input takes network buffers of its own.
        examples = found | step(_select_and_measure, job, selection, tags=("counts_and_keys",))
        return examples.main, start | step(_summarise, job, AsIter(examples.counts_and_keys), selection)


def _divide_search(_: Any, job: BuildJob) -> Iterator[Chunk[Any]]:
    """A folder is a task for one worker, and loose files go many at a time."""
    for tasks in chunked(job.source.tasks(), _TASKS_PER_CHUNK):
        folders = [task for task in tasks if isinstance(task, Folder)]
        yield from map(Chunk, chunked(folders, 1 + len(folders) // 1024))
        yield Chunk([task for task in tasks if not isinstance(task, Folder)])


def _search(tasks: Chunk[Any], job: BuildJob) -> Iterator[Any]:
    """Gives what the tasks find in groups, such that all items with one join key are in the same group."""
    counts = BuildCounts()
    group_count = _REMOTE_GROUPS if job.source.storage.is_remote else _LOCAL_GROUPS if job.is_local else _DISK_GROUPS
    for items in chunked((item for task in tasks.items for item in job.source.search(task, counts)), _ITEMS_HELD):
        groups = defaultdict(list)
        for join_key, item in items:
            groups[zlib.crc32(key_bytes(join_key)) % group_count].append((join_key, item))
        yield from ((group, Chunk(own)) for group, own in groups.items())
    # The counts travel on with any one group.
    yield 0, counts


class _Joined(NamedTuple):
    items: list[Found]
    search_counts: BuildCounts


def _join(group: Iterable[Chunk[Any] | BuildCounts], job: BuildJob) -> Iterator[_Joined]:
    parts, by_key = list(group), defaultdict(list)
    for join_key, item in items_of(part for part in parts if isinstance(part, Chunk)):
        by_key[join_key].append(item)
    counts = BuildCounts.merge(part for part in parts if isinstance(part, BuildCounts))
    yield _Joined([found for items in by_key.values() for found in job.source.join(items)], counts)


def _list_lines(job: BuildJob) -> dict[str, list[Line]]:
    return {name: [Line(*line) for line in lines] for name, lines in job.side_files.file("lists").read().items()}


_matchers: dict[str, LineMatcher] = {}
"""The matcher of the latest run in this process, by that run's name. It is slow to make for a long list."""


def _match_lines(found: _Joined, job: BuildJob) -> Iterator[Matches]:
    if not (matcher := _matchers.get(job.side_files.run)):
        lines = [line for own in _list_lines(job).values() for line in own]
        _matchers.clear()
        matcher = _matchers[job.side_files.run] = LineMatcher(lines, job.source.tree.root_names, job.source.list_fields)
    matches = Matches()
    for example, names in found.items:
        matcher.match(all_names(names), isinstance(example, Bad), matches)
    yield matches


def _make_selection(_: Any, parts: Iterable[Matches], job: BuildJob) -> Iterator[Selection]:
    earlier, matches = earlier_run(job, published_manifest(job)), Matches.merge(parts)
    yield Selection.from_matches(_list_lines(job), matches, earlier.selection.excluded if earlier else ())


def _select_and_measure(found: _Joined, selection: Selection, job: BuildJob) -> Iterator[Any]:
    """Applies the lists, assigns the splits, and reads each file's header."""
    counts, selected = BuildCounts.merge([found.search_counts]), []
    keys: defaultdict[tuple[str | None, tuple[int, ...]], list[str]] = defaultdict(list)
    for example, given_names in found.items:
        if example is None:
            continue
        names = all_names(given_names) if job.has_lists else []
        if reason := selection.why_left_out(names):
            counts.passed_over[reason] += 1
            keys[None, ()].append(example.key)
        elif isinstance(example, Bad):
            counts.bad.add(example)
        else:
            selected.append(with_split(example, job.options, counts))
            if not selection.excluded_before.isdisjoint(names):
                counts.returning.add(example.key)
    for result in _with_sizes(selected, job):
        if result is None:
            counts.dropped_small += 1
        elif isinstance(result, Bad):
            counts.bad.add(result)
        else:
            _count(result, counts)
            keys[result.split, result.channels].append(result.key)
            yield result
    count_metric("examples_found", counts.found.total())
    count_metric("bad_examples", counts.bad.count)
    yield TaggedOutput("counts_and_keys", counts)
    if job.is_update or job.source.decoding.keep_channels:
        for (split, channels), own in keys.items():
            yield TaggedOutput("counts_and_keys", Keys(split, own, channels))


def _with_sizes(examples: list[Example], job: BuildJob) -> Iterator[Example | Bad | None]:
    sizes: Iterable[Any]
    if job.source.storage.is_remote:
        sizes = map_in_order(job.measure, examples, _REMOTE_HEADERS_AT_ONCE)
    else:
        sizes = job.processes.map(job.measure, examples) if job.processes else map(job.measure, examples)
    for example, size in zip(examples, sizes, strict=True):
        if size is None or isinstance(size, Bad):
            yield size
        else:
            raw_bytes, shortest_side, channels = size
            yield example._replace(raw_bytes=raw_bytes, shortest_side=shortest_side, channels=channels)


def _count(example: Example, counts: BuildCounts) -> None:
    counts.found[example.split or ""] += 1
    counts.raw_bytes += example.raw_bytes
    if example.channels:
        counts.channels[example.channels] += 1
    if example.shares_its_file:
        counts.folders[example.files[0].path] += 1
        counts.first_examples.add((example.key,))
    else:
        counts.folders[example.key.rpartition("/")[0] or "."] += 1
        counts.first_examples.add(tuple(file.path for file in example.files))
    if example.split == "train":
        counts.training_sides.add(example.shortest_side)
    # A few keys divide the rest into ranges that one worker can sort, so that no worker must see them all.
    if stable_fraction(example.key, b"anchor") * _EXAMPLES_PER_RANGE < 1:
        counts.range_starts.add(example.order[0])


def _summarise(
    _: Any, counts_and_keys: Iterable[BuildCounts | Keys], selection: Selection, job: BuildJob
) -> Iterator[SourceSummary]:
    """Also writes the report so far, from which the launching process shows the first faults at once."""

    def keys() -> Iterator[Keys]:
        return (one for one in counts_and_keys if isinstance(one, Keys))

    counts = BuildCounts.merge(one for one in counts_and_keys if isinstance(one, BuildCounts))
    job = job.knowing_channels(counts)
    if len(counts.channels) > 1:
        _count_unusual_channels(keys(), counts, job)
    for line in selection.unused_list_lines:
        counts.bad.add(Bad(line, f"is in {option('list')}, and matches no file and no shared fields"))
    for line in selection.unused_exclusions:
        counts.unused_exclusions.add(line)
    refusal, changes = [], None
    try:
        if selection.refusal:
            raise Error(selection.refusal)
        _check_templates(counts, job)
        check_splits(counts)
        sources_to_keep(job, published_manifest(job), counts.found)
        # A build that fails on bad examples changes nothing, and their names are the more useful message.
        if counts.found and (job.options.skip_bad or not counts.bad.count):
            usual = (one for one in keys() if one.channels in ((), job.kept_channels))
            changes = check_changes(usual, counts.found, counts.returning.first(), job)
    except Error as error:
        refusal = list(error.args)
    _log.info("Found %d examples and %d bad ones in %s.", counts.found.total(), counts.bad.count, job.source.address)
    job.side_files.file("found").write(asdict(make_report(counts, job, refusal, changes)))
    left_out = {key.rpartition("/")[0]: key for split, own, _ in keys() if split is None for key in own}
    yield SourceSummary(counts, refusal, changes, sorted(selection.excluded), list(left_out.values()))


def _count_unusual_channels(all_keys: Iterable[Keys], counts: BuildCounts, job: BuildJob) -> None:
    for split, keys, channels in all_keys:
        if split and channels != job.kept_channels:
            reason = why_unusual(channels, job.kept_channels, job.source.templates, not job.options.no_target)
            counts.found -= Counter({split: len(keys)})
            for key in keys:
                counts.bad.add(Bad(key, reason))


def _check_templates(counts: BuildCounts, job: BuildJob) -> None:
    unused = [template for template in job.source.templates if not counts.template_hits[template]]
    paths = counts.unmatched.first() or counts.matched.first()
    if unused and paths:
        raise Error(
            f"Nothing in {job.source.address} fits {' or '.join(unused)}. Its images have paths such as:",
            *(f"  {path}" for path in paths),
            "A template is a whole path relative to SOURCE, or to its train, val and test folders.",
        )
