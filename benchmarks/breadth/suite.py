"""Times every cell beside its peer, lists those that are slower, and times each command's start.

`--only` picks from the workloads in `loaders.RECIPES`, and from sources, convert, evaluate and start-up.
"""

import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median

from benchmarks.breadth import evaluating, jobs, loaders, start_up
from benchmarks.breadth.cells import CLOSE, MORE_TURNS, Cell, Outcome, Timer
from benchmarks.corpus import find_folders, list_images
from benchmarks.loading.workloads import WORKLOADS
from benchmarks.settings import Settings
from benchmarks.tables import print_table

LIBRARIES = {
    "tensorflow": "the cells and peers in tf.data",
    "torch": "the cells and peers in PyTorch",
    "lmdb": "the build from LMDB",
    "pyarrow.parquet": "the build from Parquet",
    "h5py": "the build from HDF5",
    "scipy.io": "the build from .mat",
    "tifffile": "the build from TIFF pages",
}
TURNS_IN_SECONDS = 20  # There are hundreds of cells, so each gets this share of `--seconds`.
NOTE = (
    "Rates are samples, pairs or images a second. NumPy's peer is the faster of those in tf.data and PyTorch. "
    f"A cell is timed once, and if it is then under {CLOSE}×, it is the median of {1 + MORE_TURNS} turns."
)


def run(settings: Settings) -> None:
    start, folders = time.perf_counter(), find_folders(settings.corpus)
    libraries = [name for name in LIBRARIES if find_spec(name.partition(".")[0])]
    notes = [
        f"Left out: {what}, since {name} is not installed." for name, what in LIBRARIES.items() if name not in libraries
    ]
    # Each part has the corpus folder that it needs, and a function of that folder and of an empty one.
    parts: dict[str, tuple[str, Callable[[Path, Path], Iterable[Cell]]]] = {
        name: (
            WORKLOADS[name].folder,
            partial(loaders.cells, name, seconds=settings.seconds / TURNS_IN_SECONDS, libraries=libraries),
        )
        for name in loaders.RECIPES
    }
    parts["sources"] = "pairs", partial(jobs.build_cells, libraries=libraries)
    parts["convert"] = "pairs", jobs.convert_cells
    parts["evaluate"] = "photos", lambda _, work: evaluating.cells(folders, work)
    chosen, outcomes = settings.chosen([*parts, "start-up"]), []
    with closing(Timer()) as timer:
        for name, (folder, cells) in parts.items():
            if name in chosen and folder not in folders:
                notes.append(f"Left out: {name}, since the corpus has no {folder}/.")
            elif name in chosen:
                with tempfile.TemporaryDirectory(dir=settings.work) as work:
                    own = list(compare_all(name, partial(cells, folders[folder], Path(work)), timer))
                print_table(f"Breadth: {name}", [_row(outcome) for outcome in own if not outcome.failure])
                outcomes += own
    print_summary(outcomes, [NOTE, *notes, f"The cells took {(time.perf_counter() - start) / 60:.1f} minutes."])
    if "start-up" in chosen and "photos" in folders:
        start_up.run(list_images(folders["photos"])[:4], libraries, settings)


def compare_all(name: str, cells: Callable[[], Iterable[Cell]], timer: Timer) -> Iterator[Outcome]:
    """A failure to prepare the cells is an outcome too."""
    try:
        for cell in cells():
            yield (outcome := timer.compare(cell))
            print(f"{cell.group}: {cell.name}: {outcome.failure or f'{outcome.speed_up:.2f}×'}", file=sys.stderr)
    except Exception as error:
        traceback.print_exc()
        yield Outcome(
            name, "its remaining cells", failure=f"{type(error).__name__}: {str(error).strip().rpartition(chr(10))[2]}"
        )


def print_summary(outcomes: list[Outcome], notes: list[str]) -> None:
    timed = sorted((outcome for outcome in outcomes if not outcome.failure), key=lambda outcome: outcome.speed_up)
    rows = []
    for group in [*sorted({outcome.group for outcome in timed}, key=str.lower), "all"] if timed else ():
        speeds = [outcome.speed_up for outcome in timed if group in (outcome.group, "all")]
        counts = {"cells": str(len(speeds)), "slower than the peer": str(sum(speed < 1 for speed in speeds))}
        spread = {name: f"{of(speeds):,.2f}×" for name, of in (("least", min), ("median", median), ("greatest", max))}
        rows.append({"group": group} | counts | spread)
    failures = [
        f"Failed: {outcome.group}: {outcome.name}. {outcome.failure}" for outcome in outcomes if outcome.failure
    ]
    print_table("Breadth: cropfeed's speed over its peer's", rows, [*notes, *failures])
    slower = [_row(outcome) for outcome in timed if outcome.speed_up < 1]
    print_table("Breadth: the cells that are slower than their peer", slower, [] if slower else ["There are none."])


def _row(outcome: Outcome) -> dict[str, str]:
    rate, peer_rate = (f"{value:,.{0 if value >= 100 else 1}f}" for value in (outcome.rate, outcome.peer_rate))
    return {
        "cell": f"{outcome.group}: {outcome.name}",
        "cropfeed": rate,
        "peer": outcome.peer,
        "peer's rate": peer_rate,
        "speed-up": f"{outcome.speed_up:,.2f}×",
    }
