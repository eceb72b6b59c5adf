"""The share of processor time that cannot run in parallel, which says where more cores stop helping.

It is all the time of the main thread, and the time for which the other threads hold the GIL. One worker thread runs, so
that none waits for the GIL.

With one thread a build starts no worker processes. So it runs again as on a large host, for the time of the launching
process alone. Each worker process has a GIL of its own, and holds it for its part of the first run's time.
"""

import json
import tempfile
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

from benchmarks.children import run_python
from benchmarks.corpus import find_folders, link_images, link_ten_times, list_images, warm_page_cache
from benchmarks.loading.workloads import WORKLOADS
from benchmarks.serial import turn
from benchmarks.serial.cases import CASES
from benchmarks.settings import Settings
from benchmarks.tables import print_table
from cropfeed.pipelines.build.shards import processes_for

MANY_THREADS = 64
PARTS = ("building", "loading", "busy", "training")
BESIDE_BUSY = ("sr", "sr-tiles", "derain", "gaussian", "real-esrgan")
BESIDE_TRAINING = ("sr", "sr-tiles", "gaussian")
LONGER_TURNS = 3
"""The kernel takes only a few hundred samples a second."""
START_UP_NOTE = "Start-up is the import of Beam and Numba and a build of one image. The shares leave it out."


def run(settings: Settings) -> None:
    folders, parts = find_folders(settings.corpus), settings.chosen(PARTS)
    if "building" in parts:
        sources = dict.fromkeys(folders[name] for name in settings.chosen(("photos", "small")) if name in folders)
        rows = [row for source in sources for row in _build_rows(source, settings)]
        print_table("Serial share of a build, sr ×4", rows, [START_UP_NOTE])
    cases = [name for name in settings.chosen(CASES) if WORKLOADS[CASES[name].workload].folder in folders]
    built = cache(partial(_build, settings.work))

    def measure(job: str, name: str, seconds: float) -> dict[str, float]:
        workload = WORKLOADS[CASES[name].workload]
        warm_page_cache(dataset := built(folders[workload.folder], workload.build, CASES[name].encoding))
        return _figures(job, name, dataset, seconds)

    if "loading" in parts:
        rows = [{"case": name, **_shares(measure("load", name, LONGER_TURNS * settings.seconds))} for name in cases]
        print_table("Serial share of the loader, as NumPy batches", rows)
    if "busy" in parts:
        rows = [_kept(name, measure("busy", name, settings.seconds)) for name in cases if name in BESIDE_BUSY]
        print_table("Samples a second, beside a thread that is busy in Python", rows)
    if "training" in parts:
        names = [name for name in cases if name in BESIDE_TRAINING and find_spec("torch")]
        rows = [_kept(name, measure("train", name, LONGER_TURNS * settings.seconds)) for name in names]
        title = f"Steps a second of an eager PyTorch loop, beside a loader of {turn.FED_PER_SECOND:,} samples a second"
        print_table(title, rows, [] if find_spec("torch") else ["Left out, since PyTorch is not installed."])


def _figures(*arguments: object) -> dict[str, float]:
    return json.loads(run_python("-m", turn.__name__, *arguments).output.splitlines()[-1])


def _build(work: Path, source: Path, build: tuple[str, ...], encoding: str) -> Path:
    (recipe, *options), dataset = build, work / f"{build[0]}-{source.name}-{encoding}"
    run_python("-m", "cropfeed", "build", recipe, source, dataset, *options, f"--encoding={encoding}")
    return dataset


def _shares(seconds: dict[str, float]) -> dict[str, str]:
    gil, main = seconds["gil"] / seconds["whole"], seconds["main"] / seconds["whole"]
    return {"serial share": f"{gil + main:.1%}", "workers under the GIL": f"{gil:.1%}", "main thread": f"{main:.1%}"}


def _kept(name: str, rates: dict[str, float]) -> dict[str, str]:
    kept = rates["beside"] / rates["alone"]
    return {"case": name, **{label: f"{rate:,.0f}" for label, rate in rates.items()}, "kept": f"{kept:.0%}"}


def _build_rows(folder: Path, settings: Settings) -> list[dict[str, str]]:
    rows, images = [], list_images(folder)
    with tempfile.TemporaryDirectory(dir=settings.work) as scratch:
        sample, source = Path(scratch, "sample"), Path(scratch, "source")
        link_images(images[:1], sample)
        link_ten_times(images, source)
        for encoding in settings.chosen(("raw", "tiles")):
            warm_page_cache(folder)
            cells = _build_cells(sample, source, encoding, scratch)
            rows.append({"source": f"ten times {folder.name}/", "encoding": encoding, **cells})
    return rows


def _build_cells(sample: Path, source: Path, encoding: str, scratch: str) -> dict[str, str]:
    with tempfile.TemporaryDirectory(dir=scratch) as out:
        alone = _figures("build", sample, source, out, encoding, 1)
    with tempfile.TemporaryDirectory(dir=scratch) as out:
        launcher = _figures("build", sample, source, out, encoding, MANY_THREADS)["whole"] / alone["whole"]
        shards = len(list(Path(out, "whole").glob("*.tfrecord")))
    processes = min(shards, processes_for(sum(path.stat().st_size for path in list_images(source)), MANY_THREADS))
    gil = alone["gil"] / alone["whole"]
    return {
        f"serial share with {MANY_THREADS} threads": f"{launcher + gil / max(processes, 1):.1%}",
        "launching process": f"{launcher:.1%}",
        "workers under their GILs": f"{gil:.1%}",
        "worker processes": str(processes),
        "serial share in one process": _shares(alone)["serial share"],
        "CPU seconds": f"{alone['whole']:.1f}",
        "start-up, CPU seconds": f"{alone['start_up']:.1f}",
    }
