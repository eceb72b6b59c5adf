"""The audit: what in a built dataset would spoil training, or the scores."""

import os
from collections.abc import Sequence
from typing import Any

from cropfeed.errors import Error
from cropfeed.pipelines.audit.job import AuditJob
from cropfeed.pipelines.scan import Scanned, run_scan
from cropfeed.storage.addresses import Address, safe_to_show
from cropfeed.storage.base import JsonFile


def audit(out: Address, *, against: Address | Sequence[Address] = (), beam_args: Sequence[str] = ()) -> dict[str, Any]:
    """Finds duplicates, leaks, misaligned and mismatched pairs, and blank images, in a Beam job.

    `against` are other datasets, such as benchmarks, whose images should not be in `out`. The result is what
    `cropfeed audit --json` prints: `summary`, `findings` and `histograms`. docs/audit.md describes it.
    """
    return run_audit_job(open_audited(out, against), beam_args)


def open_audited(out: Address, against: Address | Sequence[Address]) -> dict[str | None, Scanned]:
    """The datasets by their names in the result. OUT comes first, and its name is None."""
    ours = Scanned.at(out)
    datasets: dict[str | None, Scanned] = {None: ours}
    for address in [against] if isinstance(against, str | os.PathLike) else against:
        other, name = Scanned.at(address), safe_to_show(address)
        if other == ours:
            raise Error(f"--against {name} is OUT itself. Drop it: the splits of OUT are always compared.")
        if other not in datasets.values():
            # Two addresses may differ only in the part that is not shown.
            datasets[f"{name} ({len(datasets)})" if name in datasets else name] = other
    return datasets


def run_audit_job(datasets: dict[str | None, Scanned], beam_args: Sequence[str]) -> dict[str, Any]:
    def make_transform(letter: JsonFile[Any], threads: int | None) -> Any:
        from cropfeed.pipelines.audit.stages import AuditDataset

        return AuditDataset(AuditJob(tuple(datasets.values()), tuple(datasets), threads), letter)

    by_option = {"OUT" if name is None else f"--against {name}": dataset for name, dataset in datasets.items()}
    return run_scan(by_option, beam_args, make_transform)
