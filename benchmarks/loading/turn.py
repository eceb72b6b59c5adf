"""One contender's turn, as a program: CONTENDER WORKLOAD SOURCE DATASET SCRATCH SECONDS.

Its last line of output is the samples a second, and the anonymous bytes that it held once its framework was imported.
"""

import importlib
import os
import sys
from collections.abc import Generator
from pathlib import Path

from benchmarks.loading.contenders import CONTENDERS
from benchmarks.loading.workloads import WORKLOADS, Job
from benchmarks.machine import tree_memory
from benchmarks.throughput import samples_per_second

MEMORY_FIELD = "RssAnon"  # Leaves out mapped files, which are page cache.


def main() -> None:
    name, workload, *places, seconds = sys.argv[1:]
    contender, job = CONTENDERS[name], Job(WORKLOADS[workload], *map(Path, places))
    importlib.import_module(contender.framework)
    framework_bytes = tree_memory(os.getpid(), MEMORY_FIELD)
    batches = contender.start(job)
    print(samples_per_second(batches, job.workload.batch_size, float(seconds)), framework_bytes, flush=True)
    if isinstance(batches, Generator):
        batches.close()  # Worker processes must not outlive the turn.
    os._exit(0)  # Tearing down a peer's live pipeline can take longer than its turn.


if __name__ == "__main__":
    main()
