"""cropfeed's PyTorch loader, and DataLoaders that do a workload with a worker on each core.

The DataLoader is that of the papers' peers: its workers write uint8 crops straight into shared memory, and the training
process makes floats of them. Every batch is a new array, so a ring of shared buffers does no harm here.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, repeat
from typing import Any

import cv2
import numpy as np
import torch

import cropfeed.torch
from benchmarks.loading.crops import as_floats, channels_first, sub_images, with_gaussian_noise, write_crops
from benchmarks.loading.crops import orient as orient  # The papers' peers take it from here.
from benchmarks.loading.examples import decode_examples
from benchmarks.loading.front_ends import loader_options
from benchmarks.loading.workloads import Job, Workload
from benchmarks.papers.workers import Peer, serve

SUB_IMAGE, STRIDE = 480, 240  # As BasicSR cuts DIV2K.


def through_torch(job: Job) -> Iterator[Any]:
    """Begins a new iteration for each epoch, as a training loop does."""
    return chain.from_iterable(repeat(cropfeed.torch.train_loader(job.dataset, **loader_options(_planar(job)))))


def through_numpy(job: Job) -> Any:
    """The same batches in one endless iteration, with no tensors."""
    return cropfeed.open(job.dataset).batches(**loader_options(_planar(job)))


def _planar(job: Job) -> Workload:
    return replace(job.workload, layout="NCHW")


def from_memory(job: Job, has_ring: bool = False) -> Iterator[Any]:
    return crop_batches(_planar(job), list(map(channels_first, decode_examples(job))), has_ring)


def from_memory_in_ring(job: Job) -> Iterator[Any]:
    return from_memory(job, has_ring=True)


def from_lmdb(job: Job) -> Iterator[Any]:
    import lmdb

    number = 0
    with lmdb.open(str(job.scratch), map_size=1 << 38) as database, database.begin(write=True) as writing:
        for pair in decode_examples(job):
            for parts in sub_images(pair, job.workload.scale, SUB_IMAGE, STRIDE):
                for role, part in enumerate(parts):
                    png = cv2.imencode(".png", part[..., ::-1], [cv2.IMWRITE_PNG_COMPRESSION, 1])[1]
                    writing.put(f"{number}/{role}".encode(), png.tobytes())
                number += 1
    return crop_batches(_planar(job), _SubImages(str(job.scratch), number), has_ring=False, is_slow=True)


class _SubImages:
    def __init__(self, path: str, length: int) -> None:
        self._path, self._length, self._reading = path, length, None

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, number: int) -> list[np.ndarray]:
        import lmdb

        if self._reading is None:
            self._reading = lmdb.open(self._path, readonly=True, lock=False, readahead=False).begin(buffers=True)
        files = (np.frombuffer(self._reading.get(f"{number}/{role}".encode()), np.uint8) for role in range(2))
        return [cv2.imdecode(file, cv2.IMREAD_COLOR_RGB).transpose(2, 0, 1) for file in files]


def crop_batches(workload: Workload, examples: Any, has_ring: bool, is_slow: bool = False) -> Iterator[Any]:
    """`examples` is a sequence. Each has its stored images, as uint8 in the workload's layout."""
    shapes = [shape[1:] for shape in workload.shapes]

    def crop(rng: np.random.Generator, *outputs: np.ndarray) -> None:
        pick, *draws = rng.random(6).tolist()
        write_crops(workload, examples[int(pick * len(examples))], outputs, draws)

    def crop_with_noise(rng: np.random.Generator, *outputs: np.ndarray) -> None:
        crop(rng, clean := np.empty(shapes[-1], np.uint8))
        for output, image in zip(outputs, to_outputs(workload, [clean], rng), strict=True):
            output[:] = image

    def finish(rng: np.random.Generator, *batch: np.ndarray) -> list[np.ndarray]:
        is_ready = workload.noise or workload.dtype == "uint8"
        return [part.copy() for part in batch] if is_ready else to_outputs(workload, batch, rng)

    fill, kind = (crop_with_noise, workload.dtype) if workload.noise else (crop, "uint8")
    return serve(Peer(workload.batch_size, [(shape, kind) for shape in shapes], fill, finish, is_slow), has_ring)


def to_outputs(workload: Workload, images: Sequence[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
    """Casts uint8 images to the value range. A noise workload takes one sample, and gets two noisy copies first."""
    outputs = [as_floats(image, *workload.value_range) for image in images]
    if workload.noise:
        outputs = [with_gaussian_noise(workload, outputs[0], rng) for _ in range(2)] + outputs
    if workload.dtype == "uint8":  # This sum rounds and clips.
        return [cv2.addWeighted(x.ravel(), 1, x.ravel(), 0, 0, dtype=cv2.CV_8U).reshape(x.shape) for x in outputs]
    return outputs if workload.dtype == "float32" else [torch.from_numpy(x).half().numpy() for x in outputs]
