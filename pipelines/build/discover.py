"""From SOURCE to examples that have a split and a size, without decoding anything."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from cropfeed.errors import BadExample
from cropfeed.pipelines.build.changes import Keys
from cropfeed.pipelines.build.job import BuildJob
from cropfeed.pipelines.build.plan import is_anchor
from cropfeed.pipelines.build.reruns import earlier_run, published_manifest
from cropfeed.pipelines.build.steps import TooSmall
from cropfeed.pipelines.counts import Tally
from cropfeed.pipelines.example import Bad, Bundle, Example, chance, in_lists, split_hint
from cropfeed.pipelines.sources.base import Found
from cropfeed.pipelines.sources.selection import LineMatcher, Matches, Selection, all_names
from cropfeed.records.index import key_bytes
from cropfeed.storage.base import Folder
from cropfeed.transforms.threads import map_in_order

_TASKS_PER_BUNDLE = 20_000
_MEMBERS_HELD = 50_000
# Each group is joined by one worker. A cluster needs many; on one disk they are only overhead.
_GROUPS = {True: 4096, False: 64}
_REMOTE_HEADERS_AT_ONCE = 32


def divide_search(job: BuildJob) -> Iterator[Bundle[Any]]:
    """A folder is a worker's task by itself; loose files go many at a time."""
    for tasks in in_lists(job.source.tasks(), _TASKS_PER_BUNDLE):
        folders = [task for task in tasks if isinstance(task, Folder)]
        yield from map(Bundle, in_lists(folders, 1 + len(folders) // 1024))
        yield Bundle([task for task in tasks if not isinstance(task, Folder)])


def search(tasks: Bundle[Any], job: BuildJob) -> Iterator[tuple[int, Bundle[Any]] | Tally]:
    """What the tasks find, keyed so that all members of a place meet in one group."""
    tally = Tally()
    group_count = _GROUPS[job.source.storage.is_remote]
    for members in in_lists(
        (member for task in tasks.items for member in job.source.members(task, tally)), _MEMBERS_HELD
    ):
        groups = defaultdict(list)
        for place, member in members:
            groups[zlib.crc32(key_bytes(place)) % group_count].append((place, member))
        yield from ((group, Bundle(items)) for group, items in groups.items())
    yield tally


def join_members(bundles: Iterable[Bundle[Any]], job: BuildJob) -> Iterator[Bundle[Found]]:
    """Joins the members of one group into examples."""
    places = defaultdict(list)
    for bundle in bundles:
        for place, member in bundle.items:
            places[place].append(member)
    yield Bundle([found for members in places.values() for found in job.source.join(members)])


def line_matcher(job: BuildJob) -> LineMatcher:
    lines = [line for lines in job.list_lines().values() for line in lines]
    return LineMatcher(lines, job.source.tree.root_names, job.source.list_fields)


def match_lines(joined: Bundle[Found], job: BuildJob, matcher: LineMatcher) -> Iterator[Matches]:
    matches = Matches()
    for made, names in joined.items:
        matcher.match(all_names(names), isinstance(made, Bad), matches)
    yield matches


def settle_lists(matches: Matches, job: BuildJob) -> Iterator[Selection]:
    earlier = earlier_run(job, published_manifest(job))
    yield Selection.from_matches(job.list_lines(), matches, earlier.selection.excluded if earlier else ())


def make_examples(found: Bundle[Found], selection: Selection, job: BuildJob) -> Iterator[Any]:
    """Applies the lists, assigns splits, and reads each file's header."""
    tally = Tally()
    keys: defaultdict[str | None, list[str]] = defaultdict(list)
    joined = []
    for made, given in found.items:
        names = all_names(given) if job.has_lists else []
        if reason := selection.why_left_out(names):
            tally.count("passed_over", reason)
            keys[None].append(made.key)
        elif isinstance(made, Bad):
            tally.note("bad", made)
        else:
            joined.append(_with_split(made, job, tally))
            if not selection.excluded_before.isdisjoint(names):
                tally.note("returning", made.key)
    measure = partial(_measured, job)
    remote = job.source.storage.is_remote
    examples = []
    for result in map_in_order(measure, joined, _REMOTE_HEADERS_AT_ONCE) if remote else map(measure, joined):
        if result is None:
            tally.count("dropped_small")
        elif isinstance(result, Bad):
            tally.note("bad", result)
        else:
            examples.append(result)
            keys[result.split].append(result.key)
            _count(result, tally)
    if job.is_update:
        yield from (Keys(split, some) for split, some in keys.items())
    yield Bundle(examples)
    yield tally


def _with_split(example: Example, job: BuildJob, tally: Tally) -> Example:
    options = job.options
    if not options.split:
        tally.note("in_split_folder" if example.split else "outside_split_folder", example.key)
        if not example.split and (hint := split_hint(example.key)):
            tally.note("split_hints", hint)
    split = options.split or example.split or "train"
    # By the target's name, so that two inputs of one target never part.
    if options.val_fraction and split == "train" and chance(example.target_name, b"val") < options.val_fraction:
        split = "val"
    return example._replace(split=split)


def _measured(job: BuildJob, example: Example) -> Example | Bad | None:
    try:
        pictures = job.recipe.apply(job.source.pictures(example, sketches=True), job.options)
    except TooSmall:
        return None
    except BadExample as error:
        return Bad(example.key, str(error))
    return example._replace(raw_bytes=pictures.raw_bytes(job.channels), shortest_side=min(pictures.target.shape[:2]))


def _count(example: Example, tally: Tally) -> None:
    tally.count("examples", example.split or "")
    tally.count("raw_bytes", amount=example.raw_bytes)
    tally.count("folders", example.files[0].path if example.shares_its_file else example.key.rpartition("/")[0] or ".")
    tally.note(
        "first_examples", (example.key,) if example.shares_its_file else tuple(file.path for file in example.files)
    )
    if example.split == "train":
        tally.note("training_sides", example.shortest_side)
    if is_anchor(example.key):
        tally.note("anchors", example.family)
