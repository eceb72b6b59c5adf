"""A build from each kind of archive against one from loose files, and how it grows with ten times the members."""

import os
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.children import run_python
from benchmarks.corpus import find_folders, link_images, list_images, warm_page_cache
from benchmarks.settings import Settings
from benchmarks.tables import print_table
from benchmarks.turns import Result, Score, take_turns

LOOSE = "loose"


def _write_zip(method: int, images: list[Path], folder: Path) -> None:
    with zipfile.ZipFile(folder / "images.zip", "w", method) as archive:
        for image in images:
            archive.write(image, image.name)


def _write_tar(name: str, images: list[Path], folder: Path) -> None:
    mode = {"mode": "w:gz", "compresslevel": 6} if name.endswith(".gz") else {"mode": "w"}
    with tarfile.open(folder / name, dereference=True, **mode) as archive:
        for image in images:
            archive.add(image, image.name)


def _write_lmdb(images: list[Path], folder: Path) -> None:
    import lmdb

    with lmdb.open(str(folder / "images.lmdb"), map_size=1 << 40) as database, database.begin(write=True) as writing:
        for image in images:
            writing.put(image.stem.encode(), image.read_bytes())


PACKERS: dict[str, Callable[[list[Path], Path], None]] = {
    "zip": partial(_write_zip, zipfile.ZIP_DEFLATED),
    "stored-zip": partial(_write_zip, zipfile.ZIP_STORED),
    "tar": partial(_write_tar, "images.tar"),
    "tar.gz": partial(_write_tar, "images.tar.gz"),
    "lmdb": _write_lmdb,
}


def run(settings: Settings) -> None:
    folders, kinds = find_folders(settings.corpus), [LOOSE, *settings.chosen(PACKERS)]
    for name in settings.chosen(("photos", "small", "members")):
        if folder := folders.get("small" if name == "members" else name):
            images = list_images(folder)
            results = _measure(images, kinds, settings)
            if name == "members":
                _print_growth(len(images), results, _measure(images * 10, kinds, settings))
            else:
                _print_ratios(f"From archives, sr ×4: {folder.name}/", results)


def _measure(images: list[Path], kinds: list[str], settings: Settings) -> dict[str, Result]:
    """The archives stay in the work folder, so that a run with `--work` need not pack them again."""
    sources = settings.work / f"archives-{images[0].parent.name}-{len(images)}"
    for kind in kinds:
        if not (sources / kind).exists():
            partial_folder = sources / "partial"
            shutil.rmtree(partial_folder, ignore_errors=True)
            if kind == LOOSE:
                link_images(images, partial_folder)
            else:
                partial_folder.mkdir()
                PACKERS[kind](list_images(sources / LOOSE), partial_folder)
            partial_folder.rename(sources / kind)

    def build(kind: str) -> Score:
        os.sync()
        warm_page_cache(sources / kind)
        with tempfile.TemporaryDirectory(dir=settings.work) as out:
            child = run_python("-m", "cropfeed", "build", "sr", sources / kind, out, "--scale=4", "--encoding=raw")
        return Score(child.seconds, child.peak_bytes)

    return take_turns(kinds, build, settings.rounds)


def _print_ratios(title: str, results: dict[str, Result]) -> None:
    rows = [
        {
            "SOURCE": kind,
            "wall seconds": f"{result.value:.2f}",
            "range": f"{result.lowest:.2f} to {result.highest:.2f}",
            "of loose files": f"{result.value / results[LOOSE].value:.2f}×",
            "memory, MB": f"{result.memory_bytes / 1e6:,.0f}",
        }
        for kind, result in results.items()
    ]
    print_table(title, rows)


def _print_growth(count: int, few: dict[str, Result], many: dict[str, Result]) -> None:
    rows = [
        {
            "SOURCE": kind,
            "wall seconds": f"{few[kind].value:.2f} and {many[kind].value:.2f}",
            "of loose files": " and ".join(f"{one[kind].value / one[LOOSE].value:.2f}×" for one in (few, many)),
            "memory, MB": f"{few[kind].memory_bytes / 1e6:,.0f} and {many[kind].memory_bytes / 1e6:,.0f}",
        }
        for kind in few
    ]
    print_table(f"From archives of {count:,} and of {10 * count:,} members, sr ×4", rows)
