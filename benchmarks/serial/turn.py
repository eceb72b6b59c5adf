"""Does one job on one worker thread, after a warm-up. The arguments are one of:

    build SAMPLE SOURCE OUT ENCODING
    load WORKLOAD DATASET SECONDS

It prints a line with the fields of `Clocks`.
"""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

import cropfeed
from benchmarks.building.pair import SCALE
from benchmarks.loading.front_ends import loader_options
from benchmarks.loading.workloads import WORKLOADS

MARK = "clocks:"
WARM_UP_SECONDS = 0.3


class Clocks(NamedTuple):
    """Processor seconds: before the measured work; and during it, of the main thread and of all threads."""

    start_up: float
    main_thread: float
    all_threads: float
    first_thread: float
    """The threads of the measured work have higher IDs than this."""


@contextmanager
def measured() -> Iterator[None]:
    (marker := threading.Thread()).start()
    main, process = time.thread_time(), time.process_time()
    yield
    print(MARK, process, time.thread_time() - main, time.process_time() - process, marker.native_id, flush=True)


def build(sample: str, source: str, out: str, encoding: str) -> None:
    options = {"scale": SCALE, "encoding": encoding, "beam_args": ["--direct_num_workers=1"]}
    cropfeed.build("sr", sample, os.path.join(out, "sample"), **options)
    with measured():
        cropfeed.build("sr", source, os.path.join(out, "whole"), **options)


def load(workload: str, dataset: str, seconds: str) -> None:
    data = cropfeed.open(dataset)
    batches = data.batches(**loader_options(WORKLOADS[workload]), threads=1)

    def pull(length: float) -> None:
        next(pulled := iter(batches))
        end = time.perf_counter() + length
        while time.perf_counter() < end:
            next(pulled)

    # The first epoch also checks every record.
    for _ in islice(batches, len(data) // WORKLOADS[workload].batch_size + 1):
        pass
    pull(WARM_UP_SECONDS)
    with measured():
        pull(float(seconds))


if __name__ == "__main__":
    {"build": build, "load": load}[sys.argv[1]](*sys.argv[2:])
