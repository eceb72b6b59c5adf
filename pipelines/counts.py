"""What a build learns along the way. It is data, since Beam's counters count retried work twice."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

MOST_BAD_NAMED = 100_000
MOST_FOLDERS = 1000
_SAMPLES = 5
_LIMITS = {"bad": MOST_BAD_NAMED, "anchors": None, "split_hints": 1000}


@dataclass
class Tally:
    """Counts by topic, and the first few of each topic's items in sorted order. Merging in any order gives the same."""

    counts: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    items: defaultdict[str, set[Any]] = field(default_factory=lambda: defaultdict(set))

    def count(self, topic: str, what: str = "", amount: int = 1) -> None:
        self.counts[topic][what] += amount

    def note(self, topic: str, item: Any) -> None:
        """Counts `item`, and keeps it if it is among the first."""
        self.count(topic)
        self.items[topic].add(item)
        self._trim_items(topic)

    def total(self, topic: str) -> int:
        return self.counts[topic].total()

    def first(self, topic: str) -> list[Any]:
        return sorted(self.items[topic])[: _LIMITS.get(topic, _SAMPLES)]

    def folders(self) -> dict[str, int]:
        return dict(sorted(self.counts["folders"].items())[:MOST_FOLDERS])

    def _trim_items(self, topic: str) -> None:
        limit = _LIMITS.get(topic, _SAMPLES)
        if limit and len(self.items[topic]) > 2 * limit + 100:
            self.items[topic] = set(self.first(topic))

    @classmethod
    def merge(cls, tallies: Iterable["Tally"]) -> "Tally":
        merged = cls()
        for tally in tallies:
            for topic, counts in tally.counts.items():
                merged.counts[topic].update(counts)
            for topic, items in tally.items.items():
                merged.items[topic] |= items
                merged._trim_items(topic)
        if len(merged.counts["folders"]) > 2 * MOST_FOLDERS:
            merged.counts["folders"] = Counter(merged.folders())
        return merged
