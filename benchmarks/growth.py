"""How the build grows with its input, what a rerun costs, and a dry run on many files."""

import os
import shutil
import tempfile
from pathlib import Path

from PIL import Image

from benchmarks.children import run_python
from benchmarks.corpus import find_folders, link_images, link_ten_times, list_images, warm_page_cache
from benchmarks.settings import Settings
from benchmarks.tables import print_table
from benchmarks.turns import Result, Score, take_turns

DRY_RUN_FILES = 200_000


def run(settings: Settings) -> None:
    folders = find_folders(settings.corpus)
    for name in settings.chosen(("photos", "small", "dry-run")):
        with tempfile.TemporaryDirectory(dir=settings.work) as scratch:
            if name == "dry-run":
                _dry_run(Path(scratch), settings)
            elif name in folders:
                _grow(folders[name], Path(scratch), settings)


def _cropfeed(*arguments: object) -> Score:
    child = run_python("-m", "cropfeed", "build", *arguments)
    return Score(child.seconds, child.peak_bytes)


def _grow(folder: Path, scratch: Path, settings: Settings) -> None:
    """The larger source is ten folders of links to the same files."""
    images, source, out = list_images(folder), scratch / "source", scratch / "out"
    link_ten_times(images, source)

    def measure(case: str) -> Score:
        if "build" in case:
            shutil.rmtree(out, ignore_errors=True)
            shutil.rmtree(source / "later", ignore_errors=True)
        if "new files" in case:
            link_images(images[: len(images) // 10], source / "later")
        os.sync()
        warm_page_cache(folder)
        return _cropfeed("sr", folder if case == "build" else source, out, "--scale=4", "--encoding=raw")

    results = take_turns(["build", "build ×10", "rerun ×10", "1% new files ×10"], measure, settings.rounds)
    print_table(f"Growth and reruns, sr ×4: {folder.name}/", _rows(results))


def _dry_run(scratch: Path, settings: Settings) -> None:
    for role in ("low", "high"):
        (scratch / role).mkdir()
        Image.new("RGB", (8, 8)).save(scratch / "one.png")
        content = (scratch / "one.png").read_bytes()
        for number in range(DRY_RUN_FILES // 2):
            (scratch / role / f"{number}.png").write_bytes(content)
    arguments = ("paired", scratch, scratch / "out", "--input=low/{id}.png", "--target=high/{id}.png", "--dry-run")
    results = take_turns(["dry run"], lambda _: _cropfeed(*arguments), settings.rounds)
    print_table(f"Pairing {DRY_RUN_FILES:,} files", _rows(results))


def _rows(results: dict[str, Result]) -> list[dict[str, str]]:
    return [
        {"case": case, "wall seconds": f"{result.value:.2f}", "memory, MB": f"{result.memory_bytes / 1e6:,.0f}"}
        for case, result in results.items()
    ]
