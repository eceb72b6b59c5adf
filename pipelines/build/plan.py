"""Cuts each split's examples into shards, at places that their keys decide, so that new files disturb few."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from cropfeed.pipelines.build.job import BuildJob
from cropfeed.pipelines.example import Bundle, Example, chance
from cropfeed.records.manifest import digest_of_json

PIXELS_VERSION = 2
"""Raise it whenever the same files and options would give other shard bytes."""

_EXAMPLES_PER_RANGE = 100_000
_MOST_TIMES_THE_SIZE = 16
_USUAL_SHARE_IN_TILES = 0.4


@dataclass(frozen=True)
class ShardPlan:
    split: str
    examples: list[Example]
    before: list[Example]
    after: list[Example]
    """The frames on either side, where they are needed for warping."""
    fingerprint: str
    """Of everything that the shard's bytes depend on."""


def is_anchor(key: str) -> bool:
    """Anchors divide the keys into ranges that one worker can sort, without any worker seeing all of them."""
    return chance(key, b"anchor") * _EXAMPLES_PER_RANGE < 1


def into_ranges(examples: Bundle[Example], anchors: list[str]) -> Iterator[tuple[str, Bundle[Example]]]:
    ranges = defaultdict(list)
    for example in examples.items:
        ranges[f"{example.split}-{bisect_right(anchors, example.family)}"].append(example)
    return ((name, Bundle(members)) for name, members in ranges.items())


def expected_bytes(example: Example, encoding: str) -> int:
    """Exact for raw, and a guess for the others."""
    if encoding == "source" and (example.span or not example.shares_its_file):
        return example.span[1] if example.span else sum(file.size for file in example.files)
    return example.raw_bytes if encoding == "raw" else int(example.raw_bytes * _USUAL_SHARE_IN_TILES)


def cut_into_shards(bundles: Iterable[Bundle[Example]], job: BuildJob) -> Iterator[ShardPlan]:
    """Plans one range. A shard holds from half to twice the asked size, and on average about that size."""
    wanted = job.options.shard_size * 1e6
    examples = sorted((example for bundle in bundles for example in bundle.items), key=lambda example: example.order)
    start, size, is_due = 0, 0, False
    for end, example in enumerate(examples, 1):
        own = expected_bytes(example, job.options.encoding)
        size += own
        is_due |= size >= 2 * wanted or (size >= wanted / 2 and chance(example.key, b"cut") < 2 * own / wanted)
        # A shard that starts between key frames would decode again what the one before it has.
        following = examples[end].frame if end < len(examples) else None
        may_end = not following or following.starts_group or size >= _MOST_TIMES_THE_SIZE * wanted
        if (is_due and may_end) or end == len(examples):
            yield _plan(examples, start, end, job)
            start, size, is_due = end, 0, False


def _plan(examples: list[Example], start: int, end: int, job: BuildJob) -> ShardPlan:
    own = examples[start:end]
    before, after = (examples[max(start - 1, 0) : start], examples[end : end + 1]) if job.warps_frames else ([], [])
    settings = [PIXELS_VERSION, job.recipe.name, job.options.that_change_pixels(), job.options.encoding]
    fingerprint = digest_of_json([settings, job.source.storage.root, before, own, after])
    return ShardPlan(own[0].split or "", own, before, after, fingerprint)
