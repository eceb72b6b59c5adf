"""What a build counts. It travels as data, because Beam's counters count retried work twice."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Any, Generic, Self, TypeVar

from cropfeed.results import Bad

T = TypeVar("T")

MOST_FOLDERS = 1000


@dataclass
class FirstFew(Generic[T]):
    """Counts items, and keeps the first `limit` in sorted order, so the order of adding and merging has no effect."""

    limit: int = 5
    count: int = 0
    _items: set[Any] = field(default_factory=set)

    def add(self, item: T) -> None:
        self.count += 1
        self._items.add(item)
        self._trim()

    def __iadd__(self, other: "FirstFew[T]") -> Self:
        self.count += other.count
        self._items |= other._items
        self._trim()
        return self

    def first(self) -> list[T]:
        return sorted(self._items)[: self.limit]

    def _trim(self) -> None:
        if len(self._items) > 2 * self.limit + 100:
            self._items = set(self.first())


@dataclass
class BuildCounts:
    """Each step gives the counts of its own work, and they are added up."""

    passed_over: Counter[str] = field(default_factory=Counter)
    """By the reason."""
    template_hits: Counter[str] = field(default_factory=Counter)
    matched: FirstFew[str] = field(default_factory=FirstFew)
    unmatched: FirstFew[str] = field(default_factory=FirstFew)
    """The images that fit a template, and those that fit none."""
    with_split: FirstFew[str] = field(default_factory=FirstFew)
    without_split: FirstFew[str] = field(default_factory=FirstFew)
    """The keys of the examples whose paths name a split, and of those whose paths do not."""
    split_hints: FirstFew[tuple[str, bool]] = field(default_factory=lambda: FirstFew(1000))
    unused_exclusions: FirstFew[str] = field(default_factory=FirstFew)
    returning: FirstFew[str] = field(default_factory=lambda: FirstFew(3))
    """The examples that the earlier run excluded, and this one does not."""
    bad: FirstFew[Bad] = field(default_factory=lambda: FirstFew(100_000))
    dropped_small: int = 0

    found: Counter[str] = field(default_factory=Counter)
    """The examples in each split, before any is decoded."""
    folders: Counter[str] = field(default_factory=Counter)
    first_examples: FirstFew[tuple[str, ...]] = field(default_factory=FirstFew)
    training_sides: FirstFew[int] = field(default_factory=lambda: FirstFew(1))
    range_starts: FirstFew[str] = field(default_factory=lambda: FirstFew(1 << 30))
    raw_bytes: int = 0
    channels: Counter[tuple[int, ...]] = field(default_factory=Counter)
    """The examples by the channels of their images, if the build keeps them."""

    stored: Counter[str] = field(default_factory=Counter)
    """The examples in each split's shards."""
    shards_written: int = 0
    shards_reused: int = 0
    several_frames: int = 0
    composited: int = 0
    no_room: FirstFew[str] = field(default_factory=lambda: FirstFew(1))
    """The reason why no shard was written, if the disk is too small."""

    @classmethod
    def merge(cls, parts: Iterable["BuildCounts"]) -> "BuildCounts":
        merged = cls()
        for part in parts:
            for name in (one.name for one in fields(cls)):
                total = getattr(merged, name)
                total += getattr(part, name)
                setattr(merged, name, total)
            if len(merged.folders) > 2 * MOST_FOLDERS:
                merged.folders = Counter(dict(sorted(merged.folders.items())[:MOST_FOLDERS]))
        return merged
