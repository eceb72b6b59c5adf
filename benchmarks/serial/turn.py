"""Does one job after a warm-up, and prints its figures as JSON. The arguments are one of:

build SAMPLE SOURCE OUT ENCODING THREADS
load CASE DATASET SECONDS
busy CASE DATASET SECONDS
train CASE DATASET SECONDS
"""

import json
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import cropfeed
from benchmarks.building.pair import SCALE
from benchmarks.serial.cases import CASES
from benchmarks.serial.sampling import gil_samples
from benchmarks.throughput import samples_per_second

FED_PER_SECOND = 2000
TRAINING_TURNS = 10


def measure(work: Callable[[], object]) -> dict[str, float]:
    """Returns processor seconds: of all threads, of the main one, of the others under the GIL, and before the work."""
    before = time.process_time()
    with gil_samples() as counts:
        main, start = time.thread_time(), time.process_time()
        work()
        main, whole = time.thread_time() - main, time.process_time() - start
    return {"whole": whole, "main": main, "gil": whole * counts[1] / max(counts[0], 1), "start_up": before}


def build(sample: str, source: str, out: str, encoding: str, threads: str) -> dict[str, float]:
    options = {"scale": SCALE, "encoding": encoding, "beam_args": [f"--direct_num_workers={threads}"]}
    cropfeed.build("sr", sample, os.path.join(out, "sample"), **options)
    return measure(lambda: cropfeed.build("sr", source, os.path.join(out, "whole"), **options))


def _warm_batches(case: str, dataset: str, **more: Any) -> Iterator[Any]:
    data = cropfeed.open(dataset)
    # The first use of a record checks it, once in a process.
    for _ in data.eval_batches(crop=16, batch_size=16, small="pad"):
        pass
    batches = iter(data.batches(**CASES[case].options, **more))
    samples_per_second(batches, 1, 0.5)
    return batches


def load(case: str, dataset: str, seconds: str) -> dict[str, float]:
    batches = _warm_batches(case, dataset, threads=1)
    return measure(partial(samples_per_second, batches, 1, float(seconds), 0))


def busy(case: str, dataset: str, seconds: str) -> dict[str, float]:
    """Returns the samples a second, alone and beside a thread that never releases the GIL of its own accord."""
    rate = partial(samples_per_second, _warm_batches(case, dataset), CASES[case].options["batch_size"], float(seconds))

    def spin() -> None:
        while True:
            pass

    alone = rate()
    threading.Thread(target=spin, daemon=True).start()
    return {"alone": alone, "beside": rate()}


def train(case: str, dataset: str, seconds: str) -> dict[str, float]:
    """Returns the steps a second of an eager loop, alone and while it also takes batches at a fixed rate.

    The network is tiny, so that the loop spends its time in Python, as one that drives a GPU does.
    """
    import torch

    import cropfeed.torch

    torch.set_num_threads(1)
    network = torch.nn.Sequential(*(layer for _ in range(16) for layer in (torch.nn.Linear(8, 8), torch.nn.ReLU())))
    optimizer, given = torch.optim.Adam(network.parameters()), torch.ones(4, 8)
    options = CASES[case].options | {"layout": "NCHW"}
    batches = iter(cropfeed.torch.train_loader(dataset, epochs=None, **options))
    samples_per_second(batches, 1, 1)

    def steps_per_second(batches_per_second: float) -> float:
        steps, taken, start = 0, 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < float(seconds) / TRAINING_TURNS:
            while taken < math.ceil(elapsed * batches_per_second):
                next(batches)
                taken += 1
            optimizer.zero_grad()
            network(given).square().mean().backward()
            optimizer.step()
            steps += 1
        return steps / elapsed

    rates = (0, FED_PER_SECOND / options["batch_size"])
    _, *turns = ([steps_per_second(rate) for rate in rates] for _ in range(1 + TRAINING_TURNS))
    alone, fed = (sum(found) / TRAINING_TURNS for found in zip(*turns, strict=True))
    return {"alone": alone, "beside": fed}


if __name__ == "__main__":
    job = {"build": build, "load": load, "busy": busy, "train": train}[sys.argv[1]]
    print(json.dumps(job(*sys.argv[2:])), flush=True)
