"""Numbers all the examples of an audit, and turns findings about those numbers into the audit's result."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple, get_args

import numpy as np

from cropfeed.pipelines.scan import DatasetVersion
from cropfeed.records.reader import SplitReader
from cropfeed.results import AuditResult, AuditSummary, Finding, FindingKind, Histogram
from cropfeed.transforms.pair_checks import Problem

KINDS = get_args(FindingKind)
BRIGHTNESS_EDGES = np.arange(0, 257, 16)
_SIDE_EDGES = np.array([0, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096, 8192, 1 << 28])


@dataclass(frozen=True)
class AuditedSplit:
    dataset: DatasetVersion
    name: str
    examples: int
    first_number: int
    against: str | None
    """The user's name for its dataset, or None for OUT."""

    def open(self) -> SplitReader:
        return self.dataset.open(self.name)


def audited_splits(datasets: dict[str | None, DatasetVersion]) -> list[AuditedSplit]:
    splits, count = [], 0
    for against, dataset in datasets.items():
        for name, split in sorted(dataset.manifest().splits.items()):
            splits.append(AuditedSplit(dataset, name, split.examples, count, against))
            count += split.examples
    return splits


class NumberedFinding(NamedTuple):
    """A finding that gives its examples by their numbers."""

    problem: Problem
    numbers: list[int]
    exclude: list[int]


@dataclass(frozen=True)
class StoredExample:
    split: AuditedSplit
    row: int
    key: str
    width: int
    height: int
    itemsize: int


def look_up(splits: list[AuditedSplit], numbers: np.ndarray) -> dict[int, StoredExample]:
    examples = {}
    for split in splits:
        rows = numbers - split.first_number
        rows = rows[(rows >= 0) & (rows < split.examples)]
        if len(rows):
            index, role = split.open().index, split.dataset.manifest().main_role
            sizes = index.rows[rows][[f"{role}/width", f"{role}/height", f"{role}/itemsize"]].tolist()
            for row, key, size in zip(rows.tolist(), index.keys(rows), sizes, strict=True):
                examples[split.first_number + row] = StoredExample(split, row, key, *size)
    return examples


def make_result(splits: list[AuditedSplit], numbered: list[NumberedFinding], brightness: np.ndarray) -> AuditResult:
    ours = [split for split in splits if split.against is None]
    examples = look_up(splits, np.unique([number for one in numbered for number in one.numbers]))
    findings = [_finding(one, examples) for one in numbered]
    findings.sort(key=lambda finding: (KINDS.index(finding["kind"]), finding["keys"], finding["places"][0]["split"]))
    kinds = Counter(finding["kind"] for finding in findings)
    summary = AuditSummary(
        examples=sum(split.examples for split in ours),
        splits={split.name: split.examples for split in ours},
        against=list(dict.fromkeys(split.against for split in splits if split.against)),
        counts={kind: kinds[kind] for kind in KINDS},
        to_exclude=len({key for finding in findings for key in finding["exclude"]}),
    )
    levels = Histogram(edges=BRIGHTNESS_EDGES.tolist(), counts=brightness.tolist())
    return {
        "summary": summary,
        "findings": findings,
        "histograms": {"shorter_side": _sides(ours), "brightness": levels},
    }


def _sides(splits: list[AuditedSplit]) -> Histogram:
    tables, role = (split.open().index.rows for split in splits), splits[0].dataset.manifest().main_role
    sides = (np.minimum(rows[f"{role}/height"], rows[f"{role}/width"]) for rows in tables)
    counts = np.sum([np.histogram(some, _SIDE_EDGES)[0] for some in sides], axis=0)
    first, last = np.flatnonzero(counts)[[0, -1]]
    return {"edges": _SIDE_EDGES[first : last + 2].tolist(), "counts": counts[first : last + 1].tolist()}


def _finding(numbered: NumberedFinding, examples: dict[int, StoredExample]) -> Finding:
    problem, named = numbered.problem, [examples[number] for number in numbered.numbers]
    finding = Finding(
        kind=problem.kind,
        keys=[example.key for example in named],
        detail=problem.detail,
        exclude=[examples[number].key for number in numbered.exclude],
        places=[{"against": one.split.against, "split": one.split.name, "row": one.row} for one in named],
    )
    if problem.shift:
        finding["shift"] = list(problem.shift)
    return finding
