"""`cropfeed.audit` finds what in a built dataset would spoil training or its scores."""

import os
from collections.abc import Sequence
from typing import Any

from cropfeed.errors import Error
from cropfeed.messages import option
from cropfeed.pipelines.scan import DatasetVersion, ScanJob, run_scan
from cropfeed.results import AuditResult
from cropfeed.storage.addresses import Address, safe_to_show


def audit(out: Address, *, against: Address | Sequence[Address] = (), beam_args: Sequence[str] = ()) -> AuditResult:
    """Finds duplicates, leaks, misaligned and mismatched pairs, and blank images, in a Beam job.

    `against` names other datasets, such as benchmarks, whose images should not be in `out`. The result is what
    `cropfeed audit --json` prints.
    """
    return run_audit(datasets_to_audit(out, against), beam_args)


def datasets_to_audit(out: Address, against: Address | Sequence[Address]) -> dict[str | None, DatasetVersion]:
    """Gives the datasets by their names in the result. OUT comes first, and its name is None."""
    datasets: dict[str | None, DatasetVersion] = {None: DatasetVersion.at(out)}
    for address in [against] if isinstance(against, str | os.PathLike) else against:
        other, name = DatasetVersion.at(address), safe_to_show(address)
        if other == datasets[None]:
            raise Error(f"{option('against', name)} is OUT itself. Drop it: the splits of OUT are always compared.")
        if other not in datasets.values():
            # Two addresses may differ only in the part that is not shown.
            datasets[f"{name} ({len(datasets)})" if name in datasets else name] = other
    return datasets


def run_audit(datasets: dict[str | None, DatasetVersion], beam_args: Sequence[str]) -> AuditResult:
    def make_transform(job: ScanJob) -> Any:
        from cropfeed.pipelines.audit.job import AuditDataset

        return AuditDataset(job)

    return run_scan(datasets, beam_args, make_transform)
