"""The three measurements of builds on Dask."""

import os
import shutil
import tempfile
import time
from pathlib import Path

from PIL import Image

from benchmarks.children import run_python
from benchmarks.corpus import find_folders, link_images, list_images, warm_page_cache
from benchmarks.machine import CORES
from benchmarks.settings import Settings
from benchmarks.tables import print_table
from benchmarks.turns import Score, take_turns

COPIES = (1, 4)
SHARDS, SHARD_SECONDS = 5000, 2
WORKERS, THREADS = 8, 32
NAMES = (250_000, 500_000, 1_000_000)
_NAMES_PER_FOLDER = 10_000


def run(settings: Settings) -> None:
    folders = find_folders(settings.corpus)
    for name in settings.chosen(("photos", "small", "sleep", "names")):
        with tempfile.TemporaryDirectory(dir=settings.work) as scratch:
            if name == "sleep":
                _sleep(Path(scratch))
            elif name == "names":
                _plan(Path(scratch))
            elif name in folders:
                _beside_local(folders[name], Path(scratch), settings)


def _beside_local(folder: Path, scratch: Path, settings: Settings) -> None:
    """Times the whole command. The larger source is several folders of links to the same files."""
    from benchmarks.clusters.cluster import dask_cluster

    source, out, rows = scratch / "source", scratch / "out", []
    with dask_cluster(CORES) as beam_args:

        def measure(runner: str) -> Score:
            shutil.rmtree(out, ignore_errors=True)
            os.sync()
            warm_page_cache(folder)
            arguments = beam_args if runner == "Dask" else []
            build = ("build", "sr", source, out, "--scale=4", "--encoding=raw")
            return Score(run_python("-m", "cropfeed", *build, "--", *arguments).seconds, 0)

        for copies in COPIES:
            shutil.rmtree(source, ignore_errors=True)
            for copy in range(copies):
                link_images(list_images(folder), source / str(copy))
            # This warms the workers.
            measure("Dask")
            local, dask = take_turns(["local", "Dask"], measure, settings.rounds).values()
            rows.append(
                {
                    "source": f"{folder.name}/ ×{copies}",
                    "shards": str(len(list(out.glob("*.tfrecord")))),
                    "local, seconds": f"{local.value:.2f}",
                    "Dask, seconds": f"{dask.value:.2f}",
                    "ratio": f"{dask.value / local.value:.2f}×",
                }
            )
    print_table(f"sr ×4 on {CORES} warm Dask workers", rows)


def _sleep(scratch: Path) -> None:
    import apache_beam as beam

    from benchmarks.clusters.cluster import dask_cluster
    from cropfeed.pipelines.build import build_job
    from cropfeed.pipelines.dofns import step
    from cropfeed.runners.launch import choose_launch

    def write_shard(*_: object) -> None:
        time.sleep(SHARD_SECONDS)

    Image.new("RGB", (8, 8)).save(scratch / "one.png")
    # The steps carry a real build's job, so that the tasks are as large and as slow to load as real ones.
    with dask_cluster(WORKERS, THREADS) as beam_args, build_job("sr", scratch, scratch / "out", scale=2) as job:
        launch = choose_launch(beam_args, {"OUT": job.output.storage.root})
        # The first round only warms the workers.
        for shards in (WORKERS * THREADS, SHARDS):
            plans, start = beam.Impulse() | beam.FlatMap(lambda _, n: range(n), shards), time.perf_counter()
            launch.run(lambda _, plans=plans: plans | beam.Reshuffle() | step(write_shard, job), job.errors)
            seconds = time.perf_counter() - start
    ideal = SHARDS * SHARD_SECONDS / (WORKERS * THREADS)
    row = {"threads": str(WORKERS * THREADS), "ideal seconds": f"{ideal:.1f}", "seconds": f"{seconds:.1f}"}
    print_table(f"{SHARDS:,} shards that sleep for {SHARD_SECONDS} s", [row | {"ratio": f"{seconds / ideal:.2f}×"}])


def _plan(scratch: Path) -> None:
    """The memory is that of the launcher, the scheduler and the workers together."""
    source, rows = scratch / "source", []
    for names in NAMES:
        for folder in (source / str(number) for number in range(names // _NAMES_PER_FOLDER)):
            if not folder.exists():
                folder.mkdir(parents=True)
                Image.new("RGB", (8, 8)).save(folder / "0.png")
                for number in range(1, _NAMES_PER_FOLDER):
                    os.link(folder / "0.png", folder / f"{number}.png")
        child = run_python("-m", "benchmarks.clusters.plan", source, scratch / f"out-{names}")
        seconds, used, planned = map(float, child.output.split())
        rows.append(
            {
                "names": f"{planned:,.0f}",
                "seconds": f"{seconds:.1f}",
                "processor µs for each name": f"{used / planned * 1e6:.0f}",
                "memory, MB": f"{child.peak_bytes / 1e6:,.0f}",
            }
        )
    print_table(f"Listing, reading headers and planning on {CORES} Dask workers", rows)
