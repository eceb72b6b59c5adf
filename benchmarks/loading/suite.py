"""Samples a second, and own memory, of every loader on every workload."""

import math
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.children import ChildFailed, run_python
from benchmarks.corpus import find_folders, warm_page_cache
from benchmarks.loading import turn
from benchmarks.loading.contenders import CONTENDERS
from benchmarks.loading.workloads import WORKLOADS
from benchmarks.settings import Settings
from benchmarks.tables import OURS, SAMPLES_PER_SECOND, comparison_rows, print_table
from benchmarks.turns import Score, take_turns

TILES = f"{OURS}-tiles"
MEMORY_NOTE = "Memory is the peak of anonymous resident memory, less what importing the framework took."


def run(settings: Settings) -> None:
    folders = find_folders(settings.corpus)
    for name in settings.chosen(WORKLOADS):
        if source := folders.get(WORKLOADS[name].folder):
            _compare(name, source, settings)


def _compare(name: str, source: Path, settings: Settings) -> None:
    workload = WORKLOADS[name]
    entered = [each for each in settings.chosen(CONTENDERS) if name in (CONTENDERS[each].workloads or WORKLOADS)]
    installed = [each for each in entered if CONTENDERS[each].is_installed()]
    recipe, *options = workload.build
    for encoding in {CONTENDERS[each].encoding for each in installed if each.startswith(OURS)}:
        out = settings.work / f"{name}-{encoding}"
        run_python("-m", "cropfeed", "build", recipe, source, out, *options, f"--encoding={encoding}")

    failures: dict[str, str] = {}

    def measure_or_note(contender: str) -> Score:
        try:
            return measure(contender)
        except ChildFailed as error:
            print(error, file=sys.stderr)
            failures[contender] = f"Failed: {contender}. {str(error).splitlines()[-1]}"
            return Score(math.nan, math.nan)

    def measure(contender: str) -> Score:
        dataset = settings.work / f"{name}-{CONTENDERS[contender].encoding}"
        os.sync()
        warm_page_cache(dataset if contender.startswith(OURS) else source)
        with tempfile.TemporaryDirectory(dir=settings.work) as scratch:
            arguments = (contender, name, source, dataset, scratch, settings.seconds)
            child = run_python("-m", turn.__name__, *arguments, memory=turn.MEMORY_FIELD)
        rate, framework_bytes = map(float, child.output.split()[-2:])
        return Score(rate, max(child.peak_bytes - framework_bytes, 0))

    results = take_turns(installed, measure_or_note, settings.rounds)
    results = {contender: result for contender, result in results.items() if contender not in failures}
    missing = [f"Left out: {each}, which is not installed." for each in entered if each not in installed]
    title = f"Loader, {name}: {source.name}/, crop {workload.crop}, batch {workload.batch_size}"
    rows = comparison_rows(results, SAMPLES_PER_SECOND, limit="copy")
    for row in rows if TILES in results else ():
        ratio = results[TILES].value / results[row["contender"]].value
        row[f"{TILES}'s speed"] = "" if row["contender"] == TILES else f"{ratio:,.2f}×"
    print_table(title, rows, [MEMORY_NOTE, *missing, *failures.values()])
