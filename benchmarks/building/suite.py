"""Wall time and peak memory of whole commands, imports included, that build a super-resolution dataset."""

import compileall
import os
import tempfile
from collections.abc import Collection
from pathlib import Path

import cropfeed
from benchmarks.building.pair import SCALE, pair_bytes
from benchmarks.children import run_python
from benchmarks.corpus import find_folders, link_ten_times, list_images, warm_page_cache
from benchmarks.machine import available_memory
from benchmarks.settings import Settings
from benchmarks.tables import WALL_SECONDS, comparison_rows, print_table
from benchmarks.turns import Score, take_turns

FOLDERS = ("photos", "small")
SIZES = ("once", "ten-times")
AT_TEN_TIMES = ("cropfeed", "cropfeed-tiles", "pool", "write")
# The arguments of `python`.
COMMANDS = {
    "cropfeed": ("-m", "cropfeed", "build", "sr", "{source}", "{out}", "--scale", "{scale}"),
    "cropfeed-tiles": ("-m", "cropfeed", "build", "sr", "{source}", "{out}", "--scale", "{scale}", "--encoding=tiles"),
    "cropfeed-python": ("-c", "import cropfeed; cropfeed.build('sr', {source!r}, {out!r}, scale={scale})"),
    "script": ("-m", "benchmarks.building.script", "{source}", "{out}"),
    "pool": ("-m", "benchmarks.building.pool", "{source}", "{out}"),
    "tutorial-beam": ("-m", "benchmarks.building.tutorial_beam", "{source}", "{out}", "0"),
    "tutorial-beam-sharded": ("-m", "benchmarks.building.tutorial_beam", "{source}", "{out}", "4"),
    "write": ("-m", "benchmarks.building.write_limit", "{size}", "{out}"),
}
DATASET_COPIES = {"tutorial-beam-sharded": 8}  # Its shuffle holds the dataset in memory, up to this many times.
MEMORY_NOTE = "Memory is the peak of resident memory, summed over the process tree: shared pages count in each process."


def run(settings: Settings) -> None:
    # pip compiles what it installs, such as the peers' libraries, but a development install may have no bytecode.
    for part in Path(cropfeed.__file__).parent.iterdir():
        (compileall.compile_dir if part.is_dir() else compileall.compile_file)(part, quiet=2)
    folders = find_folders(settings.corpus)
    for source in dict.fromkeys(folders[name] for name in settings.chosen(FOLDERS) if name in folders):
        sizes = settings.chosen(SIZES)
        if "once" in sizes:
            _compare(f"{source.name}/", source, COMMANDS, settings)
        if "ten-times" in sizes:
            with tempfile.TemporaryDirectory(dir=settings.work) as copies:
                link_ten_times(list_images(source), Path(copies))
                _compare(f"ten times {source.name}/", Path(copies), AT_TEN_TIMES, settings)


def command(contender: str, source: Path, out: Path, size: int) -> list[str]:
    """The arguments of `python` that build `source`, whose pairs take `size` bytes, in the empty folder `out`."""
    return [word.format(source=str(source), out=str(out), scale=SCALE, size=size) for word in COMMANDS[contender]]


def _compare(label: str, source: Path, names: Collection[str], settings: Settings) -> None:
    images = list_images(source)
    size = sum(pair_bytes(path, SCALE) for path in images)
    entered = settings.chosen(names)
    contenders = [name for name in entered if size * DATASET_COPIES.get(name, 0) < available_memory()]
    missing = [f"Left out: {name}, which would not fit in memory." for name in entered if name not in contenders]

    def measure(contender: str) -> Score:
        os.sync()  # So that nobody pays for the dirty pages, or the deletions, of the turn before.
        warm_page_cache(source)
        with tempfile.TemporaryDirectory(dir=settings.work) as out:
            child = run_python(*command(contender, source, Path(out), size))
        return Score(child.seconds, child.peak_bytes)

    results = take_turns(contenders, measure, settings.rounds)
    title = f"Build, sr ×{SCALE}: {label}, {len(images):,} images, {size / 1e6:,.0f} MB of pixels"
    print_table(title, comparison_rows(results, WALL_SECONDS, limit="write"), [MEMORY_NOTE, *missing])
