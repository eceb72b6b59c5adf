"""Turns what the workers saw into the audit's result."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from cropfeed.pipelines.audit.copies import StoredExample, judge_copies, look_up
from cropfeed.pipelines.audit.job import AuditedSplit, AuditJob
from cropfeed.pipelines.audit.pairs import Fault
from cropfeed.transforms.threads import usable_cores

KINDS = ("leak", "duplicate", "mismatched", "misaligned", "blank")
BRIGHTNESS_EDGES = np.arange(0, 257, 16)
_SIDE_EDGES = np.array([0, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096, 8192, 1 << 28])


def conclude(job: AuditJob, links: Iterable[np.ndarray], faults: list[Fault], brightness: np.ndarray) -> dict[str, Any]:
    splits = job.splits()
    ours = [split for split in splits if split.against is None]
    faults = [*judge_copies(splits, links, job.threads or usable_cores()), *faults]
    examples = look_up(splits, np.unique([number for fault in faults for number in fault.numbers]))
    findings = [_finding(fault, examples) for fault in faults]
    findings.sort(key=lambda finding: (KINDS.index(finding["kind"]), finding["keys"], finding["places"][0]["split"]))
    kinds = Counter(finding["kind"] for finding in findings)
    sizes = {split.name: len(split.whole.examples) for split in ours}
    summary = {
        "examples": sum(sizes.values()),
        "splits": sizes,
        "against": list(job.names[1:]),
        "counts": {kind: kinds[kind] for kind in KINDS},
        "to_exclude": len({key for finding in findings for key in finding["exclude"]}),
    }
    histograms = {
        "shorter_side": _side_histogram(ours),
        "brightness": {"edges": BRIGHTNESS_EDGES.tolist(), "counts": brightness.tolist()},
    }
    return {"summary": summary, "findings": findings, "histograms": histograms}


def _side_histogram(splits: list[AuditedSplit]) -> dict[str, list[int]]:
    tables = (split.whole.open().index.rows for split in splits)
    sides = (np.minimum(rows["target/height"], rows["target/width"]) for rows in tables)
    counts = np.sum([np.histogram(some, _SIDE_EDGES)[0] for some in sides], axis=0)
    first, last = np.flatnonzero(counts)[[0, -1]]
    return {"edges": _SIDE_EDGES[first : last + 2].tolist(), "counts": counts[first : last + 1].tolist()}


def _finding(fault: Fault, examples: dict[int, StoredExample]) -> dict[str, Any]:
    problem, named = fault.problem, [examples[number] for number in fault.numbers]
    return {
        "kind": problem.kind,
        "keys": [example.key for example in named],
        "detail": problem.detail,
        "exclude": [examples[number].key for number in fault.exclude],
        "places": [{"against": one.split.against, "split": one.split.name, "row": one.row} for one in named],
    } | ({"shift": list(problem.shift)} if problem.shift else {})
