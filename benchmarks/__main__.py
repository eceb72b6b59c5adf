"""Runs cropfeed and its peers in turns, and prints Markdown tables."""

import argparse
import platform
import sys
import tempfile
import traceback
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

from benchmarks import containers, growth, kills, scoring, video_build
from benchmarks.auditing import suite as auditing
from benchmarks.breadth import suite as breadth
from benchmarks.building import suite as building
from benchmarks.clusters import suite as clusters
from benchmarks.corpus import list_images
from benchmarks.loading import suite as loading
from benchmarks.machine import CORES
from benchmarks.papers import suite as papers
from benchmarks.serial import suite as serial
from benchmarks.settings import Settings
from benchmarks.storing import suite as storing

SUITES: dict[str, Callable[[Settings], None]] = {
    "loader": loading.run,
    "papers": papers.run,
    "build": building.run,
    "storage": storing.run,
    "video-build": video_build.run,
    "audit": auditing.run,
    "breadth": breadth.run,
    "growth": growth.run,
    "serial": serial.run,
    "containers": containers.run,
    "clusters": clusters.run,
    "kills": kills.run,
    "scores": scoring.run,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("corpus", type=Path, help="a folder with photos/, small/, quads/ or pairs/, or any folder of images")
    add("suites", nargs="*", metavar="suite", help=f"from {', '.join(SUITES)} (default: all)")
    add("--rounds", type=int, default=3, metavar="N", help="turns for each contender (default: 3)")
    add("--seconds", type=float, default=5, metavar="S", help="length of one rate measurement (default: 5)")
    add(
        "--only",
        nargs="+",
        default=[],
        metavar="NAME",
        help="workloads or contenders; a kind with none named runs in full",
    )
    add("--work", type=Path, metavar="DIR", help="keep the built datasets here (default: a temporary folder)")
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"there is no suite {', '.join(sorted(unknown))}; choose from {', '.join(SUITES)}")
    if arguments.rounds < 1 or arguments.seconds <= 0:
        parser.error("--rounds and --seconds must be positive")
    if not list_images(arguments.corpus):
        parser.error(f"there are no images in {arguments.corpus}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    print(f"{CORES} {platform.machine()} cores, Python {platform.python_version()}, median of {arguments.rounds}.\n")
    failed = []
    with nullcontext(arguments.work) if arguments.work else tempfile.TemporaryDirectory(prefix="cropfeed-") as folder:
        work = Path(folder).resolve()
        work.mkdir(parents=True, exist_ok=True)
        settings = Settings(arguments.corpus.resolve(), work, arguments.rounds, arguments.seconds, arguments.only)
        for name in arguments.suites or SUITES:
            try:
                SUITES[name](settings)
            except Exception:  # The other suites are still worth their time.
                traceback.print_exc()
                failed.append(name)
    if failed:
        sys.exit(f"These suites did not reach their end: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
