"""Kills builds with SIGKILL at random moments, and checks that OUT is never a wrong or partial dataset."""

import hashlib
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import cropfeed
from benchmarks.corpus import find_folders, list_images
from benchmarks.settings import Settings
from benchmarks.tables import print_table

KILLS = 50
IMAGES = 1000
"""This many make a build start a worker process."""


class Broken(Exception):
    """A kill left OUT in a state that no build may leave."""


def run(settings: Settings) -> None:
    images = list_images(find_folders(settings.corpus)["small"])[:IMAGES]
    outcomes = kill_builds(images, settings.work / "kills", KILLS, shard_size=4)
    rows = [{"build, and what OUT opened as": name, "kills": str(count)} for name, count in sorted(outcomes.items())]
    print_table(f"{KILLS} builds killed", rows, ["Every rerun gave the bytes of an unbroken build."])


def kill_builds(images: list[Path], work: Path, kills: int, shard_size: float, seed: int = 0) -> Counter[str]:
    """Half are first builds, and half update a dataset whose source has lost and gained files. Raises `Broken`."""
    source, old, new, out = (work / name for name in ("source", "old", "new", "out"))

    def start(folder: Path) -> subprocess.Popen[bytes]:
        arguments = ["build", "sr", source, folder, "--scale=2", f"--shard-size={shard_size}", "--val-fraction=0.2"]
        return subprocess.Popen([sys.executable, "-m", "cropfeed", *arguments], stdout=subprocess.DEVNULL)

    def build(folder: Path) -> None:
        if start(folder).wait():
            raise Broken(f"the build of {folder} failed")

    _link(images[: len(images) * 3 // 4], source)
    build(old)
    _link(images[len(images) // 4 :], source)
    build(new)
    states = {_pixels(old): "the old dataset", _pixels(new): "the new dataset"}
    rng, outcomes = random.Random(seed), Counter[str]()
    spans: dict[bool, tuple[float, float]] = {}
    while outcomes.total() < kills:
        updates = outcomes.total() % 2 == 1
        shutil.rmtree(out, ignore_errors=True)
        if updates:
            shutil.copytree(old, out)
        began, process = time.time(), start(out)
        # Publishing and the commit are brief, so every other pair of kills aims at them.
        publishing, end = spans.get(updates, (0, 0))
        delay = rng.uniform(publishing - 0.05 if outcomes.total() % 4 >= 2 else 0, end) if end else None
        try:
            process.wait(delay)
        except subprocess.TimeoutExpired:
            process.kill()
        if process.wait() != -signal.SIGKILL:
            # An unbroken run says how long builds take just now.
            moments = [path.stat().st_ctime - began for path in out.glob("*.tfrecord")]
            spans[updates] = (min(moment for moment in moments if moment > 0), time.time() - began)
            continue
        state = states.get(_pixels(out), "") if updates or (out / "manifest.json").exists() else "nothing"
        if not state or (state == "the old dataset" and not updates):
            raise Broken(f"after a kill, {out} holds neither dataset")
        outcomes[f"{'update' if updates else 'first build'}: {state}"] += 1
        build(out)
        if _files(out) != _files(new):
            raise Broken(f"the rerun in {out} differs from {new}")
    return outcomes


def _link(images: list[Path], source: Path) -> None:
    source.mkdir(parents=True, exist_ok=True)
    for path in set(source.iterdir()) - {source / image.name for image in images}:
        path.unlink()
    for image in images:
        if not (source / image.name).exists():
            os.symlink(image, source / image.name)


def _pixels(out: Path) -> str:
    digest = hashlib.sha256()
    for split in ("train", "val"):
        data = cropfeed.open(out, split)
        for key, example in zip(data.keys, data, strict=True):
            digest.update(os.fsencode(key) + example["input"].tobytes() + example["target"].tobytes())
    return digest.hexdigest()


def _files(out: Path) -> dict[str, bytes]:
    return {path.name: hashlib.sha256(path.read_bytes()).digest() for path in out.iterdir() if path.is_file()}
