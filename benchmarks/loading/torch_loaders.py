"""Super-resolution in PyTorch: cropfeed's loader, and two DataLoaders with a worker on each core.

The peers' workers write uint8 crops straight into one shared batch, and the training process makes floats of it. That
beats sending floats, and collating samples.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, count, product, repeat
from typing import Any

import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

import cropfeed.torch
from benchmarks.loading.examples import decode_examples
from benchmarks.loading.front_ends import loader_options
from benchmarks.loading.workloads import Job, Workload
from benchmarks.machine import CORES

SUB_IMAGE, STRIDE = 480, 240  # As BasicSR cuts DIV2K.
BATCHES_PER_MESSAGE = 4  # Passing a tensor between processes costs more than cropping a batch.


def through_torch(job: Job) -> Iterator[Any]:
    """Begins a new iteration for each epoch, as a training loop does."""
    return chain.from_iterable(repeat(cropfeed.torch.train_loader(job.dataset, **_channels_first(job))))


def through_numpy(job: Job) -> Any:
    """The same batches in one endless iteration, with no tensors."""
    return cropfeed.open(job.dataset).batches(**_channels_first(job))


def _channels_first(job: Job) -> dict[str, Any]:
    return loader_options(replace(job.workload, layout="NCHW"))


def from_memory(job: Job) -> Iterator[Any]:
    pairs = [tuple(image.transpose(2, 0, 1).copy() for image in pair) for pair in decode_examples(job)]
    return _batches(_Crops(job.workload, pairs))


def from_lmdb(job: Job) -> Iterator[Any]:
    import lmdb

    scale, number = job.workload.scale, 0
    with lmdb.open(str(job.scratch), map_size=1 << 38) as database, database.begin(write=True) as writing:
        for low, high in decode_examples(job):
            for corner in product(*(range(0, max(side - SUB_IMAGE, 0) + 1, STRIDE) for side in high.shape[:2])):
                for role, (image, zoom) in enumerate(((low, scale), (high, 1))):
                    part = image[tuple(slice(start // zoom, (start + SUB_IMAGE) // zoom) for start in corner)]
                    png = cv2.imencode(".png", part[..., ::-1], [cv2.IMWRITE_PNG_COMPRESSION, 1])[1]
                    writing.put(f"{number}/{role}".encode(), png.tobytes())
                number += 1
    return _batches(_Crops(job.workload, _SubImages(str(job.scratch), number)))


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


class _Crops(Dataset):
    """Takes pairs with the channels first. An item is several whole batches, in one tensor."""

    def __init__(self, workload: Workload, pairs: Any) -> None:
        self.workload, self._pairs = workload, pairs
        self.sides = workload.crop // workload.scale, workload.crop

    def __getitem__(self, seed: int) -> torch.Tensor:
        rng, samples = np.random.default_rng(seed), BATCHES_PER_MESSAGE * self.workload.batch_size
        size = samples * sum(3 * side**2 for side in self.sides)
        message = torch.empty(0, dtype=torch.uint8).set_(torch.UntypedStorage._new_shared(size))
        outputs = [part.numpy() for part in self.split(message)]
        for sample, (pick, down, across, *flips) in enumerate(rng.random((samples, 6)).tolist()):
            pair = self._pairs[int(pick * len(self._pairs))]
            top, left = (
                int(at * (size - self.sides[0] + 1)) for at, size in zip((down, across), pair[0].shape[1:], strict=True)
            )
            for image, output, zoom in zip(pair, outputs, (1, self.workload.scale), strict=True):
                side = output.shape[-1]
                crop = image[:, top * zoom : top * zoom + side, left * zoom : left * zoom + side]
                orient(crop, output[sample], *(flip < 0.5 for flip in flips))
        return message

    def split(self, message: torch.Tensor) -> list[torch.Tensor]:
        samples = BATCHES_PER_MESSAGE * self.workload.batch_size
        parts = message.split([samples * 3 * side**2 for side in self.sides])
        return [part.view(samples, 3, side, side) for part, side in zip(parts, self.sides, strict=True)]


def orient(crop: np.ndarray, output: np.ndarray, hflip: bool, vflip: bool, transposed: bool) -> None:
    """OpenCV flips and transposes several times as fast as NumPy."""
    for plane, result in zip(crop, output, strict=True):
        plane = cv2.transpose(plane) if transposed else plane
        if hflip or vflip:
            cv2.flip(plane, -1 if hflip and vflip else int(hflip), result)
        else:
            result[:] = plane


def _batches(crops: _Crops) -> Iterator[tuple[torch.Tensor, ...]]:
    cv2.setNumThreads(0)
    torch.set_num_threads(1)
    for message in DataLoader(crops, batch_size=None, sampler=count(), num_workers=CORES):
        for pair in zip(*(part.split(crops.workload.batch_size) for part in crops.split(message)), strict=True):
            yield tuple(torch.from_numpy(np.multiply(part.numpy(), np.float32(1 / 255))) for part in pair)
