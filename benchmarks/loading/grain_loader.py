"""Grain (`pip install grain`), with every image decoded in a file that is mapped into memory.

A worker on each core makes several whole batches of uint8 crops, with the channels first, and the training process
makes floats of them. For data in memory, Grain's docs advise processes without reading threads. On few cores threads
are faster, since Grain gives each message of a process new shared memory, so both compete.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import cv2
import grain
import numpy as np

from benchmarks.loading import crops
from benchmarks.loading.examples import decode_examples
from benchmarks.loading.workloads import Job, Workload
from benchmarks.machine import CORES, keep_freed_memory

SHUFFLED = 1 << 16  # Grain's shuffle is slow on fewer examples: it takes most of the time on a hundred.


class _MappedPairs:
    def __init__(self, folder: Path, length: int) -> None:
        self._folder, self._length = folder, length

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, number: int) -> list[np.ndarray]:
        return self._pairs[number]

    @cached_property
    def _pairs(self) -> list[list[np.ndarray]]:
        files = ((self._folder / f"{number}-{role}.npy" for role in range(2)) for number in range(self._length))
        return [[np.asarray(np.load(file, mmap_mode="r")) for file in pair] for pair in files]


def in_threads(job: Job) -> Iterator[tuple[np.ndarray, ...]]:
    return _batches(job, threads=CORES, processes=0)


def in_processes(job: Job) -> Iterator[tuple[np.ndarray, ...]]:
    return _batches(job, threads=0, processes=CORES)


def _batches(job: Job, threads: int, processes: int) -> Iterator[tuple[np.ndarray, ...]]:
    workload = replace(job.workload, layout="NCHW")
    for number, pair in enumerate(decode_examples(job)):
        for role, image in enumerate(crops.channels_first(pair)):
            np.save(job.scratch / f"{number}-{role}.npy", image)
    os.sync()
    _prepare_process()
    data = grain.MapDataset.source(_MappedPairs(job.scratch, number + 1))
    data = data.repeat(max(SHUFFLED // len(data), 1)).shuffle(seed=0).repeat()
    data = data.batch(crops.BATCHES_PER_MESSAGE * workload.batch_size, batch_fn=partial(_message, workload))
    data = data.to_iter_dataset(grain.ReadOptions(num_threads=threads, prefetch_buffer_size=2 * threads))
    if processes:
        data = data.mp_prefetch(grain.MultiprocessingOptions(processes, per_worker_buffer_size=2), _prepare_process)
    with closing(iter(data)) as messages:
        for message in messages:
            yield from crops.read_message(workload, np.asarray(message))


def _prepare_process(*_: int) -> None:
    keep_freed_memory()
    cv2.setNumThreads(0)


def _message(workload: Workload, pairs: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
    message = np.empty(crops.message_bytes(workload), np.uint8)
    crops.write_message(workload, pairs, message)
    return message
