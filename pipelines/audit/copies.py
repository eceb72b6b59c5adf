"""Turns alike fingerprints into leaks and duplicates. An example is a copy only if its pixels confirm it."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import chain
from typing import NamedTuple, TypeVar

import numpy as np

from cropfeed.pipelines.audit.examine import IDENTITY, main_picture, middle_input
from cropfeed.pipelines.audit.findings import AuditedSplit, NumberedFinding, StoredExample, look_up
from cropfeed.transforms.compare.duplicates import are_copies, find_groups, join_groups, prepare_comparison
from cropfeed.transforms.compare.thumbnails import unstacked
from cropfeed.transforms.image import Image
from cropfeed.transforms.pair_checks import Problem
from cropfeed.transforms.threads import chunked, map_in_order

_FIELDS = [name for name, _ in IDENTITY]
_LINK = np.dtype([*IDENTITY, ("like", np.int64)])
"""An example, and the number of one whose fingerprint is like its own."""

# Each picture is compared with at most this many others, or a thousand similar forms would take hours.
_MOST_COMPARED = 8
_GROUPS_PER_TASK = 16

Key = TypeVar("Key", bound=Hashable)


class _Candidate(NamedTuple):
    """An example that may be a copy, with the fields of `IDENTITY`."""

    example: StoredExample
    number: int
    clip: int
    by_input: bool
    checksum: int
    input_checksum: int

    @property
    def quality(self) -> tuple[int, int]:
        return self.example.width * self.example.height, self.example.itemsize

    def view(self, role: str) -> Image:
        return self.example.split.open().view(self.example.row, role)

    def picture(self) -> Image:
        stored = self.example.split.open()
        return middle_input(stored, self.example.row) if self.by_input else main_picture(stored, self.example.row)


def link_copies(part: int, batches: Iterable[np.ndarray], parts: int) -> np.ndarray:
    """From one part's candidates to a link for each of them that has a copy there."""
    candidates = np.concatenate(list(batches))
    # Runners deliver in any order, and who leads a bucket must not depend on it.
    candidates = candidates[np.argsort(candidates["number"])]
    groups = find_groups(candidates["print"], part, parts)
    has_copy = np.bincount(groups)[groups] > 1
    links = np.empty(has_copy.sum(), _LINK)
    links[_FIELDS] = candidates[_FIELDS][has_copy]
    links["like"] = candidates["number"][groups[has_copy]]
    return links


def judge_copies(splits: list[AuditedSplit], parts: Iterable[np.ndarray], threads: int) -> Iterator[NumberedFinding]:
    links = np.concatenate([np.empty(0, _LINK), *parts])
    numbers, firsts = np.unique(links["number"], return_index=True)
    ends = (np.searchsorted(numbers, links[end]) for end in ("number", "like"))
    examples = look_up(splits, numbers)
    groups = defaultdict(list)
    group_numbers = join_groups(np.arange(len(numbers)), *ends).tolist()
    for group, identity in zip(group_numbers, links[_FIELDS][firsts].tolist(), strict=True):
        groups[group].append(_Candidate(examples[identity[0]], *identity))
    tasks = chunked(groups.values(), _GROUPS_PER_TASK)
    return chain(*map_in_order(lambda task: [one for group in task for one in _judge(group)], tasks, threads))


def _by(copies: Iterable[_Candidate], key: Callable[[_Candidate], Key]) -> dict[Key, list[_Candidate]]:
    groups = defaultdict(list)
    for copy in copies:
        groups[key(copy)].append(copy)
    return groups


def _by_split(copies: list[_Candidate]) -> dict[AuditedSplit, list[_Candidate]]:
    return _by(copies, lambda copy: copy.example.split)


def _numbers(copies: Iterable[_Candidate]) -> list[int]:
    return [copy.number for copy in copies]


def _is_training(split: AuditedSplit) -> bool:
    return split.against is None and split.name.startswith("train")


def _is_leak(copies: list[_Candidate]) -> bool:
    splits = _by_split(copies)
    return len(splits) > 1 and any(split.against is None for split in splits)


def _places(copies: list[_Candidate]) -> str:
    names = (split.name if split.against is None else f"{split.name} of {split.against}" for split in _by_split(copies))
    return " and in ".join(names)


def _judge(alike: list[_Candidate]) -> Iterator[NumberedFinding]:
    """Takes examples with alike fingerprints, in the order of their numbers."""
    clips = {(copy.example.split, copy.clip) for copy in alike}
    if len(clips) == 1 or all(split.against for split, _ in clips):
        return
    unproven = []
    for copies in _same_pictures(alike):
        if is_leak := _is_leak(copies):
            training = [copy for copy in copies if _is_training(copy.example.split)]
            problem = Problem("leak", f"The same picture is in {_places(copies)}.")
            yield NumberedFinding(problem, _numbers(copies), _numbers(training))
        unproven += [copy for copy in copies if not (is_leak and _is_training(copy.example.split))]
        for split, own in _by_split(copies).items():
            # A leak already names every training copy, and leaves them all out.
            if split.against is None and not (is_leak and _is_training(split)):
                yield from _duplicates(split, own)
    unproven.sort(key=lambda copy: copy.number)
    if _is_leak(unproven) and any(_is_training(copy.example.split) for copy in unproven):
        detail = f"Similar pictures are in {_places(unproven)}. They differ in detail or colour, so none is left out."
        yield NumberedFinding(Problem("leak", detail), _numbers(unproven), [])


def _same_pictures(alike: list[_Candidate]) -> list[list[_Candidate]]:
    """Parts a group into the examples of each picture. Exact copies need no second look."""
    exact = list(_by(alike, lambda copy: copy.checksum).values())
    if len(exact) == 1:
        return exact
    # Evaluation pictures come first, so that in a large group they are the ones that the rest are compared with.
    exact.sort(key=lambda copies: all(_is_training(copy.example.split) for copy in copies))
    return _merged(exact, lambda copies: [prepare_comparison(copies[0].picture())], lambda first, second: True)


def _merged(
    groups: list[list[_Candidate]],
    views_of: Callable[[list[_Candidate]], list[np.ndarray]],
    may_merge: Callable[[list[_Candidate], list[_Candidate]], bool],
) -> list[list[_Candidate]]:
    """Joins each group to the first earlier one whose close views are all copies of its own."""
    merged: list[list[_Candidate]] = []
    leading_views: list[list[np.ndarray]] = []
    for group in groups:
        views = views_of(group)
        for earlier, earlier_views in zip(merged, leading_views, strict=False):
            if may_merge(earlier, group) and all(map(are_copies, earlier_views, views)):
                earlier += group
                break
        else:
            merged.append([*group])
            if len(leading_views) < _MOST_COMPARED:
                leading_views.append(views)
    return [sorted(group, key=lambda copy: copy.number) for group in merged]


def _duplicates(split: AuditedSplit, copies: list[_Candidate]) -> Iterator[NumberedFinding]:
    if len({copy.clip for copy in copies}) == 1:
        return
    for same in _same_inputs(copies) if copies[0].input_checksum else [copies]:
        clips = _by(same, lambda copy: copy.clip).values()
        best, *others = sorted(clips, key=lambda clip: (clip[0].quality, len(clip)), reverse=True)
        if others:
            kept, rest = best[0].example, _numbers(chain(*others))
            detail = (
                f"{len(clips):,} copies of one picture are in {split.name}. "
                f"The one to keep is {kept.key}, at {kept.width}x{kept.height}."
            )
            yield NumberedFinding(Problem("duplicate", detail), _numbers(best) + rest, rest)


def _same_inputs(copies: list[_Candidate]) -> list[list[_Candidate]]:
    """One target with another noise or rain is another example, so a duplicate must repeat the input as well."""
    exact: list[list[_Candidate]] = []
    for suspects in _by(copies, lambda copy: (copy.checksum, copy.input_checksum)).values():
        # An input's checksum covers only a grid of its pixels.
        exact += _by(suspects, lambda copy: hash(copy.view("input").tobytes())).values() if suspects[1:] else [suspects]
    if len({copy.checksum for copy in copies}) == 1:
        return exact

    def views_of(group: list[_Candidate]) -> list[np.ndarray]:
        # Channels that are not colours, such as a mask, are compared one by one.
        stacked = group[0].example.split.open().manifest.stacked_inputs
        channels = [part for count in stacked for part in ([3] if count == 3 else [1] * count)]
        return [prepare_comparison(image) for image in unstacked(group[0].view("input"), channels)]

    # Where two clips have exactly the same targets, nothing was resized or recompressed, so only exact inputs count.
    targets = {clip: {copy.checksum for copy in own} for clip, own in _by(copies, lambda copy: copy.clip).items()}

    def may_merge(earlier: list[_Candidate], group: list[_Candidate]) -> bool:
        return all(targets[copy.clip].isdisjoint(targets[group[0].clip]) for copy in earlier)

    return _merged(exact, views_of, may_merge)
