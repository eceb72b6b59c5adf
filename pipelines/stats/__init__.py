"""`cropfeed stats`. Importing tensorflow-transform switches a process to the old Keras, so only the command does."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

from cropfeed import checks
from cropfeed.errors import Error
from cropfeed.pipelines.scan import Scanned, run_scan
from cropfeed.storage.base import Address


def stats(out: Address, *, split: str | None = None, beam_args: Sequence[str] = ()) -> dict[str, Any]:
    """Runs `cropfeed stats` in a process of its own, and returns its JSON: `["target"]["mean"]` and so on."""
    options = ["--json", *([f"--split={split}"] if split else []), "--", *beam_args]
    command = [sys.executable, "-m", "cropfeed", "stats", _writable(out).root, *options]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise Error(*result.stderr.rpartition("\nError: ")[2].removeprefix("Error: ").strip().splitlines())
    return json.loads(result.stdout)


def _writable(out: Address) -> Scanned:
    """The figures are stored beside the dataset, so a web address is refused before any work is done."""
    dataset = Scanned.at(out)
    dataset.storage.require_writable()
    return dataset


def stats_in_this_process(out: Address, split: str | None, beam_args: Sequence[str]) -> dict[str, Any]:
    dataset = _writable(out)
    names = list(dataset.manifest().splits)
    name = checks.one_of("--split", split or (names[0] if len(names) == 1 else "train"), names)
    if not find_spec("tensorflow_transform"):
        raise Error("stats needs tensorflow-transform. Install cropfeed's extra `stats`.")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    from cropfeed.pipelines.stats.job import Analyse

    return run_scan({"OUT": dataset}, beam_args, lambda letter, threads: Analyse(dataset, name, letter, threads))
