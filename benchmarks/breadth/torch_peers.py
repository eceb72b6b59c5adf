"""The peers of the loader's cells in PyTorch.

Crops come from a DataLoader whose workers fill a ring of shared buffers. Whole images come from threads, which is
faster than passing them between processes.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from benchmarks.breadth.loaders import WHOLE
from benchmarks.breadth.records import decode
from benchmarks.loading.crops import channels_first
from benchmarks.loading.examples import decode_examples, list_files
from benchmarks.loading.torch_loaders import crop_batches, to_outputs
from benchmarks.loading.workloads import Job, Workload
from benchmarks.machine import CORES, keep_freed_memory


def from_memory(job: Job) -> Iterator[Any]:
    workload, decoded = job.workload, {} if job.decoded is None else job.decoded
    if workload.layout not in decoded:
        examples = list(decode_examples(replace(job, workload=replace(workload, layout="NHWC"))))
        if (frames := workload.frames) > 1:  # The inputs are small, so each window is stacked beforehand.
            windows = (examples[first : first + frames] for first in range(len(examples) - frames + 1))
            examples = [(np.dstack([low for low, _ in window]), window[frames // 2][1]) for window in windows]
        decoded[workload.layout] = list(map(channels_first, examples)) if workload.layout == "NCHW" else examples
    examples = decoded[workload.layout]
    return _whole(workload, examples) if workload.crop == WHOLE else crop_batches(workload, examples, has_ring=True)


def from_files(job: Job) -> Iterator[Any]:
    workload, files = job.workload, _Files(job.workload, list_files(job))
    return _whole(workload, files) if workload.crop == WHOLE else crop_batches(workload, files, True, is_slow=True)


class _Files:
    """Decodes HWC images. Where no file holds the input, it subsamples the target, which costs next to nothing."""

    def __init__(self, workload: Workload, paths: Sequence[Sequence[Path]]) -> None:
        self._workload, self._paths = workload, paths

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, number: int) -> list[np.ndarray]:
        images = [decode(path.read_bytes()) for path in self._paths[number]]
        if (scale := self._workload.scale) > 1 and not self._workload.input_markers:
            size = [side // scale for side in images[0].shape[1::-1]]
            inputs = [cv2.resize(image, size, interpolation=cv2.INTER_NEAREST) for image in images]
            images = [*inputs, images[len(images) // 2]]
        return [np.dstack(images[:-1]), images[-1]] if len(images) > 2 else images


def _whole(workload: Workload, examples: Any) -> Iterator[list[torch.Tensor]]:
    def make(number: int) -> list[torch.Tensor]:
        images = examples[number]
        if workload.noise or workload.dtype != "uint8":
            images = to_outputs(workload, images, np.random.default_rng())
        elif not isinstance(examples, _Files):  # A batch is the caller's to change.
            images = [image.copy() for image in images]
        return [torch.from_numpy(image[None]) for image in images]

    keep_freed_memory()
    cv2.setNumThreads(0)
    with ThreadPoolExecutor(CORES) as threads:
        waiting: deque[Any] = deque()
        for number in cycle(range(len(examples))):
            waiting.append(threads.submit(make, number))
            if len(waiting) > 2 * CORES:
                yield waiting.popleft().result()
