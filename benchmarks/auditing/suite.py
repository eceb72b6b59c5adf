"""The audit's time against the build's, its growth, and how well it finds planted copies."""

import os
import shutil
import tempfile
from pathlib import Path

import cv2
import numpy as np

import cropfeed
from benchmarks.auditing import pairs
from benchmarks.auditing.copies import disjoint_parts
from benchmarks.children import run_python
from benchmarks.corpus import find_folders, link_images, list_images, warm_page_cache
from benchmarks.settings import Settings
from benchmarks.tables import print_table
from benchmarks.turns import Score, take_turns
from tests.helpers.planting import spoiled_copy

_RECIPES = {
    "photos": ("sr", "--scale=4"),
    "small": ("sr", "--scale=4"),
    "quads": ("triplets",),
    "pairs": ("paired", "--input=rain-{id}.png", "--target=norain-{id}.png"),
}


def run(settings: Settings) -> None:
    folders = find_folders(settings.corpus)
    for name in settings.chosen((*_RECIPES, "copies", "pair-faults")):
        with tempfile.TemporaryDirectory(dir=settings.work) as scratch:
            if name == "pair-faults":
                pairs.run(settings)
            elif name == "copies":
                _find_copies(folders.get("photos", settings.corpus), Path(scratch))
            elif name in folders:
                _time(folders[name], _RECIPES[name], Path(scratch), settings)


def _time(folder: Path, recipe: tuple[str, ...], scratch: Path, settings: Settings) -> None:
    """The larger source is ten folders of links to the same files, so every image in it has copies."""
    commands: dict[str, tuple[object, ...]] = {
        "build": ("build", recipe[0], folder, scratch / "out", *recipe[1:]),
        "audit": ("audit", scratch / "out"),
    }
    if recipe[0] == "sr":
        for copy in range(10):
            link_images(list_images(folder), scratch / "source" / str(copy))
        large = (scratch / "source", scratch / "large", "--encoding=raw")
        run_python("-m", "cropfeed", "build", recipe[0], *large, *recipe[1:])
        commands["audit ×10"] = ("audit", scratch / "large")

    def measure(case: str) -> Score:
        if case == "build":
            shutil.rmtree(scratch / "out", ignore_errors=True)
        os.sync()
        warm_page_cache(folder if case == "build" else Path(str(commands[case][1])))
        child = run_python("-m", "cropfeed", *commands[case])
        return Score(child.seconds, child.peak_bytes)

    results = take_turns(commands, measure, settings.rounds)
    rows = [
        {"case": case, "wall seconds": f"{result.value:.2f}", "range": f"{result.lowest:.2f} to {result.highest:.2f}"}
        for case, result in results.items()
    ]
    print_table(f"Audit and build, {' '.join(recipe)}: {folder.name}/", rows)


def _find_copies(folder: Path, scratch: Path) -> None:
    """The photographs must be distinct: any match among them counts as a false positive."""
    rng, source = np.random.default_rng(0), scratch / "source"
    source.mkdir()
    count = 0
    for count, part in enumerate((part for path in list_images(folder) for part in disjoint_parts(path)), 1):
        cv2.imwrite(str(source / f"{count}.bmp"), part)
        (source / f"{count}.jpg").write_bytes(spoiled_copy(part, rng))
    cropfeed.build("sr", source, scratch / "out", scale=1)
    found, confused, blank = set(), set(), set()
    for finding in cropfeed.audit(scratch / "out")["findings"]:
        originals, copies = ({key[:-4] for key in finding["keys"] if key.endswith(end)} for end in (".bmp", ".jpg"))
        if finding["kind"] == "blank":
            blank |= originals
        else:
            found |= originals & copies
            confused |= originals if len(originals | copies) > 1 else set()
    shares = {"copy found": found, "taken for another picture": confused, "called blank": blank}
    rows = [
        {"outcome": outcome, "pictures": f"{len(some):,}", "share": f"{len(some) / count:.1%}"}
        for outcome, some in shares.items()
    ]
    print_table(f"A resized and recompressed copy of each of {count:,} pictures: {folder.name}/", rows)
