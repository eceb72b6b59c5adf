"""The share of processor time that cannot run in parallel, which says where more cores stop helping.

It is all the time of the main thread, by its CPU clock, and the time for which the worker threads hold the GIL, as
py-spy samples it. One worker thread runs, so that none waits for the GIL.
Nothing else may run meanwhile, because a thread that waits for a core keeps the GIL.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.children import PROJECT, ChildFailed, run_python
from benchmarks.corpus import find_folders, link_images, link_ten_times, list_images, warm_page_cache
from benchmarks.loading.workloads import WORKLOADS
from benchmarks.serial import turn
from benchmarks.settings import Settings
from benchmarks.tables import print_table

SAMPLES_PER_SECOND = 500
ENCODINGS = ("raw", "tiles", "source")
PY_SPY = shutil.which("py-spy", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}")
START_UP_NOTE = "Start-up is the import of Beam and Numba and a build of one image. The shares leave it out."
# A line of py-spy's output is a stack that starts with its thread, and the number of its samples.
_STACK = re.compile(r"^thread \((\d+)\).* (\d+)$", re.MULTILINE)


class Shares(NamedTuple):
    gil: float
    main_thread: float
    clocks: turn.Clocks

    def cells(self) -> dict[str, str]:
        return {
            "serial share": f"{self.gil + self.main_thread:.1%}",
            "workers under the GIL": f"{self.gil:.1%}",
            "main thread": f"{self.main_thread:.1%}",
            "CPU seconds": f"{self.clocks.all_threads:.1f}",
        }


def run(settings: Settings) -> None:
    if not PY_SPY:
        print_table("Serial share", [], ["Left out, since py-spy is not installed."])
        return
    folders, names = find_folders(settings.corpus), settings.chosen(("photos", "small", *WORKLOADS))
    sources = [folders[name] for name in names if name in folders]
    if rows := [row for source in dict.fromkeys(sources) for row in _build_rows(source, settings)]:
        print_table("Serial share of a build, sr ×4", rows, [START_UP_NOTE])
    loaded = [name for name in names if name in WORKLOADS and WORKLOADS[name].folder in folders]
    if rows := [row for name in loaded for row in _loader_rows(name, folders[WORKLOADS[name].folder], settings)]:
        print_table("Serial share of the loader, as NumPy batches", rows)


def measure(*arguments: object) -> Shares:
    """Runs `python ARGUMENTS`, which must do its work inside `turn.measured`."""
    with tempfile.NamedTemporaryFile("r") as stacks:
        # Pausing the process for each sample would triple the share that is found.
        options = ["--gil", "--nonblocking", "--threads", "--nolineno", "--format=raw", f"--rate={SAMPLES_PER_SECOND}"]
        command = [str(PY_SPY), "record", *options, f"--output={stacks.name}", "--", sys.executable]
        child = subprocess.run([*command, *map(str, arguments)], cwd=PROJECT, capture_output=True, text=True)
        found = re.search(f"{turn.MARK} (.*)", child.stdout)
        samples = _STACK.findall(stacks.read())
    if not (found and samples):
        raise ChildFailed(f"py-spy or its child failed:\n{child.stderr[-2000:]}")
    clocks = turn.Clocks(*map(float, found[1].split()))
    held = sum(int(count) for thread, count in samples if int(thread) > clocks.first_thread) / SAMPLES_PER_SECOND
    return Shares(held / clocks.all_threads, clocks.main_thread / clocks.all_threads, clocks)


def _build_rows(folder: Path, settings: Settings) -> list[dict[str, str]]:
    rows, images = [], list_images(folder)
    with tempfile.TemporaryDirectory(dir=settings.work) as scratch:
        sample, source = Path(scratch, "sample"), Path(scratch, "source")
        link_images(images[:1], sample)
        link_ten_times(images, source)
        for encoding in settings.chosen(ENCODINGS[:2]):
            warm_page_cache(folder)
            with tempfile.TemporaryDirectory(dir=scratch) as out:
                shares = measure("-m", turn.__name__, "build", sample, source, out, encoding)
            start_up = {"start-up, CPU seconds": f"{shares.clocks.start_up:.1f}"}
            rows.append({"source": f"ten times {folder.name}/", "encoding": encoding, **shares.cells(), **start_up})
    return rows


def _loader_rows(name: str, source: Path, settings: Settings) -> list[dict[str, str]]:
    rows, (recipe, *options) = [], WORKLOADS[name].build
    for encoding in settings.chosen(ENCODINGS):
        dataset = settings.work / f"{name}-{encoding}"
        run_python("-m", "cropfeed", "build", recipe, source, dataset, *options, f"--encoding={encoding}")
        warm_page_cache(dataset)
        shares = measure("-m", turn.__name__, "load", name, dataset, settings.seconds)
        rows.append({"workload": name, "encoding": encoding, **shares.cells()})
    return rows
