"""`cropfeed.stats` measures a dataset with tensorflow-transform."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

from cropfeed import checks
from cropfeed.errors import Error
from cropfeed.messages import option
from cropfeed.pipelines.scan import DatasetVersion, run_scan
from cropfeed.results import Statistics
from cropfeed.runners.worker_errors import WorkerErrors
from cropfeed.storage.addresses import Address
from cropfeed.storage.base import JsonFile
from cropfeed.storage.schemes import storage_at


def stats(out: Address, *, split: str | None = None, beam_args: Sequence[str] = ()) -> Statistics:
    """Measures `train`, or the only split, or `split`. Returns what `cropfeed stats --json` prints.

    The job runs in another process, because importing tensorflow-transform would switch this one to the old Keras.
    """
    with tempfile.TemporaryDirectory() as folder:
        request, result, errors = child_files(folder)
        request.write([_writable(out).root, split, beam_args])
        child = subprocess.run([sys.executable, "-m", __name__, folder], capture_output=True, text=True)
        if child.returncode:
            raise errors.recorded() or Error(
                "The process that measures the dataset failed:", *child.stderr.splitlines()
            )
        return result.read()


def child_files(folder: str) -> tuple[JsonFile[Any], JsonFile[Statistics], WorkerErrors]:
    storage = storage_at(folder)
    return JsonFile(storage, "request"), JsonFile(storage, "result"), WorkerErrors(JsonFile(storage, "error"))


def _writable(out: Address) -> DatasetVersion:
    """The statistics are stored beside the dataset, so a web address is refused before any work is done."""
    dataset = DatasetVersion.at(out)
    dataset.storage.require_writable()
    return dataset


def stats_in_this_process(out: Address, split: str | None, beam_args: Sequence[str]) -> Statistics:
    dataset = _writable(out)
    names = list(dataset.manifest().splits)
    name = checks.one_of(option("split"), split or (names[0] if len(names) == 1 else "train"), names)
    if not find_spec("tensorflow_transform"):
        raise Error("stats needs tensorflow-transform. Install cropfeed's extra `stats`.")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    from cropfeed.pipelines.stats.job import MeasureSplit

    return run_scan({None: dataset}, beam_args, lambda job: MeasureSplit(job, name))
