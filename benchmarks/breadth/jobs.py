"""The cells of the Beam jobs: a build of the same pairs from each kind of SOURCE, and `convert`.

Both sides run in processes that have their imports behind them. The table of start-up times has what those cost.
"""

import importlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Collection, Iterator
from functools import cache, partial
from pathlib import Path

import cv2
import numpy as np

import cropfeed
from benchmarks.breadth import records
from benchmarks.breadth.cells import Cell, Turn
from benchmarks.breadth.sources import KINDS, ROLES
from benchmarks.loading.examples import list_examples
from benchmarks.loading.workloads import WORKLOADS, Job

COPIES = 3
CONVERSIONS = (("raw", "tiles"), ("tiles", "raw"), ("source", "raw"), ("source", "tiles"))
WARMED_BYTES = 1 << 30
"""Touched and freed before each turn. On a virtual machine, whoever first uses a page of memory pays much for it."""
FOLDERS = "two folders"
PEER = "a process pool"


def write_pairs(source: Path, folder: Path, copies: int) -> list[Path]:
    """Copies the pairs of deraining. Arrays need one shape, so upright images are turned, and all are cut alike."""
    examples = [
        [cv2.imread(str(path)) for path in pair] for pair in list_examples(Job(WORKLOADS["derain"], *[source] * 3))
    ]
    examples = [[cv2.transpose(x) if x.shape[0] > x.shape[1] else x for x in pair] for pair in examples]
    height, width = (min(pair[0].shape[axis] for pair in examples) for axis in range(2))
    folder.mkdir()
    for number, pair in enumerate(examples):
        for role, image in zip(ROLES, pair, strict=True):
            file = cv2.imencode(".png", image[:height, :width], [cv2.IMWRITE_PNG_COMPRESSION, 3])[1]
            for copy in range(copies):
                (folder / f"{copy * len(examples) + number:06d}_{role}.png").write_bytes(file)
    return sorted(folder.iterdir())


def build_cells(source: Path, work: Path, libraries: Collection[str]) -> Iterator[Cell]:
    files = write_pairs(source, work / "files", COPIES)
    for name, kind in KINDS.items():
        if all(library in libraries for library in kind.libraries):
            with tempfile.TemporaryDirectory(dir=work) as few, tempfile.TemporaryDirectory(dir=work) as packed:
                kind.pack(files[:4], Path(few))
                kind.pack(files, Path(packed))
                ours = Turn("cropfeed's jobs", f"{__name__}:time_build", (name, Path(packed), Path(few), work))
                peer = Turn(PEER, f"{__name__}:time_peer_build", (name, Path(packed), work))
                yield Cell("build", f"from {name}", ours, {PEER: peer})


def convert_cells(source: Path, work: Path) -> Iterator[Cell]:
    """The peer's lossless encoding is PNG, whose size is that of `tiles`."""
    (folders := work / "folders").mkdir()
    KINDS[FOLDERS].pack(write_pairs(source, work / "files", COPIES), folders)
    for old, new in CONVERSIONS:
        ours = Turn("cropfeed's jobs", f"{__name__}:time_convert", (folders, work, old, new))
        peer = Turn(PEER, f"{__name__}:time_peer_convert", (folders, work, old != "raw", new != "raw"))
        yield Cell("convert", f"{old} to {new}", ours, {PEER: peer})


def build(kind: str, source: Path, out: Path, encoding: str = "raw") -> int:
    cropfeed.build("paired", source, out, encoding=encoding, **KINDS[kind].options)
    return len(cropfeed.open(out))


def time_build(kind: str, source: Path, few: Path, work: Path) -> float:
    """A build of two pairs does the imports first."""
    _pairs_per_second(partial(build, kind, few), work)
    return _pairs_per_second(partial(build, kind, source), work)


def time_peer_build(kind: str, source: Path, work: Path) -> float:
    for library in KINDS[kind].libraries:
        importlib.import_module(library)
    return _pairs_per_second(partial(records.write_shards, KINDS[kind].read, source), work)


def time_convert(source: Path, work: Path, old: str, new: str) -> float:
    def convert(out: Path) -> int:
        cropfeed.convert(out, encoding=new)
        return len(cropfeed.open(out))

    _load_kernels(source, work)
    return _pairs_per_second(convert, work, prepare=partial(build, FOLDERS, source, encoding=old))


@cache
def _load_kernels(source: Path, work: Path) -> None:
    with tempfile.TemporaryDirectory(dir=work) as folder:
        for role in ROLES:
            Path(folder, "few", role).mkdir(parents=True)
            shutil.copy(min((source / role).iterdir()), Path(folder, "few", role))
        build(FOLDERS, Path(folder, "few"), Path(folder, "out"))
        for encoding in ("tiles", "raw"):
            cropfeed.convert(Path(folder, "out"), encoding=encoding)


def time_peer_convert(source: Path, work: Path, from_png: bool, to_png: bool) -> float:
    with tempfile.TemporaryDirectory(dir=work) as old:
        records.write_shards(KINDS[FOLDERS].read, source, Path(old), from_png)
        return _pairs_per_second(partial(records.write_shards, records.read_shard, Path(old), as_png=to_png), work)


def _pairs_per_second(write: Callable[[Path], int], work: Path, prepare: Callable[[Path], object] = str) -> float:
    with tempfile.TemporaryDirectory(dir=work) as out:
        prepare(Path(out))
        os.sync()  # So that nobody pays for the dirty pages, or the deletions, of the turn before.
        np.ones(WARMED_BYTES, np.uint8)
        start = time.perf_counter()
        return write(Path(out)) / (time.perf_counter() - start)
