"""Samples a second of each recipe in docs/papers.md, through each front end and through its peer."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from benchmarks.corpus import find_folders, list_images, warm_page_cache
from benchmarks.papers import turn
from benchmarks.papers.page import build_commands
from benchmarks.papers.sources import SOURCES
from benchmarks.settings import Settings
from benchmarks.tables import print_table
from benchmarks.turns import Score, take_turns

# The names that the page gives its loaders, and that peers.py gives their peers.
RECIPES = (
    *("swinir", "edsr", "restormer", "dual_pixel", "nafnet", "real_esrgan", "liif"),
    *("basicvsr_reds", "basicvsr_vimeo", "basicvsr_test", "real_basicvsr"),
    *("drunet", "fbcnn", "sid", "promptir", "rife", "compressai", "compressai_video"),
)
# Some of its samples cost ten times what others do, and a second holds few.
LONGER_TURNS = {"real_basicvsr": 4}
PEER = "torch-memory"
CONTENDERS = {
    "cropfeed-torch": (turn.through_torch, "torch"),
    "cropfeed-numpy": (turn.through_numpy, "numpy"),
    "cropfeed": (turn.through_tf_data, "tensorflow"),
    PEER: (turn.through_peer, "torch"),
    "torch-ring": (partial(turn.through_peer, has_ring=True), "torch"),
}
NOTE = (
    f"In samples a second. `cropfeed` is tf.data, and each ratio is to `{PEER}`, the DataLoader. "
    "`torch-ring` is that DataLoader with workers that overwrite a ring of shared buffers."
)


def run(settings: Settings) -> None:
    entered = settings.chosen(CONTENDERS)
    installed = [name for name in entered if find_spec(CONTENDERS[name][1])]
    # Each turn has a new process, and importing the frameworks anew would take longer than the turn.
    multiprocessing.set_forkserver_preload([CONTENDERS[name][1] for name in installed])
    photos, work = list_images(find_folders(settings.corpus)["photos"]), settings.work / "papers"
    built: set[Path] = set()
    rows = []
    for name in settings.chosen(RECIPES):
        prepare(name, photos, work, built)
        rows.append(_compare(name, installed, work, settings))
    missing = [f"Left out: {name}, which is not installed." for name in entered if name not in installed]
    print_table("The papers' recipes", rows, [NOTE, *missing])


def prepare(name: str, photos: list[Path], work: Path, built: set[Path]) -> None:
    """Makes the recipe's sources and runs its commands, except for the datasets in `built`."""
    for arguments in build_commands(name):
        source, out = arguments[2:4]
        if not (work / source).exists():
            SOURCES[source](work / source, photos)
        if work / out not in built:
            subprocess.run([sys.executable, "-m", "cropfeed", *arguments], cwd=work, check=True, stdout=sys.stderr)
            built.add(work / out)
            os.sync()
        warm_page_cache(work / out)


def _compare(name: str, contenders: list[str], work: Path, settings: Settings) -> dict[str, str]:
    seconds = settings.seconds * LONGER_TURNS.get(name, 1)

    def measure(contender: str) -> Score:
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as process:
            return Score(process.submit(turn.rate, CONTENDERS[contender][0], name, work, seconds).result(), 0)

    print(name, file=sys.stderr)
    results, row = take_turns(contenders, measure, settings.rounds), {"recipe": name}
    for contender, result in results.items():
        row[contender] = f"{result.value:,.{0 if result.value >= 100 else 1}f}"
        if PEER in results and contender != PEER:
            row[contender] += f" ({result.value / results[PEER].value:.2f}×)"
    return row
