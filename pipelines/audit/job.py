"""What every step of an audit knows: the datasets, and one numbering of all their examples."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from cropfeed.pipelines.scan import Piece, Scanned


class AuditedSplit(NamedTuple):
    whole: Piece
    first_number: int
    against: str | None
    """The user's name for its dataset; None for OUT."""

    @property
    def name(self) -> str:
        return self.whole.split


@dataclass(frozen=True)
class AuditJob:
    datasets: tuple[Scanned, ...]
    """OUT comes first."""
    names: tuple[str | None, ...]
    threads: int | None

    def splits(self) -> list[AuditedSplit]:
        splits, count = [], 0
        for dataset, against in zip(self.datasets, self.names, strict=True):
            for name, split in sorted(dataset.manifest().splits.items()):
                splits.append(AuditedSplit(Piece(dataset, name, range(split.examples)), count, against))
                count += split.examples
        return splits

    def count_examples(self) -> int:
        return sum(len(split.whole.examples) for split in self.splits())

    def pieces(self) -> Iterator[tuple[AuditedSplit, Piece]]:
        for split in self.splits():
            yield from ((split, piece) for piece in split.whole.dataset.pieces([split.name]))
