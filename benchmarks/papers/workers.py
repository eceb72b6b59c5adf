"""The DataLoader that serves every peer, with a worker on each core.

Its workers write several batches straight into one shared tensor, channels first, and as integers wherever the recipe
allows it. The training process makes floats of them. That beats sending floats, and collating samples.

Most of what remains is the cost of new shared memory. With a ring, the workers fill the same few tensors again and
again, and the DataLoader carries only their numbers. Few loaders do that, since a batch of floats that is kept would be
overwritten.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from math import prod
from typing import Any

import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from benchmarks.loading import crops
from benchmarks.machine import CORES, keep_freed_memory

MESSAGE_BYTES = 8 << 20  # Passing a tensor between processes costs more than cropping a small batch.
MOST_SAMPLES = 256
RING = 2 * CORES + 2  # Each worker is two messages ahead of the one in use.


def as_floats(_: np.random.Generator, *batch: np.ndarray) -> Sequence[np.ndarray]:
    """Unsigned integers are pixels. All else is ready."""
    return [crops.as_floats(x) if x.dtype.kind == "u" else x for x in batch]


@dataclass(frozen=True)
class Peer:
    """`fill(rng, *arrays)` writes one sample. In the training process, `finish(rng, *batch)` makes the floats."""

    batch_size: int
    outputs: Sequence[tuple[tuple[int, ...], type]]  # The shape and type of each, for one sample.
    fill: Callable[..., None]
    finish: Callable[..., Sequence[np.ndarray]] = as_floats
    is_slow: bool = False  # Then a message holds one batch, so that a short turn sees many.


class _Messages(Dataset):
    def __init__(self, peer: Peer, has_ring: bool) -> None:
        self.peer = peer
        self._bytes = [prod(shape) * np.dtype(kind).itemsize for shape, kind in peer.outputs]
        wanted = 0 if peer.is_slow else min(MESSAGE_BYTES // sum(self._bytes), MOST_SAMPLES)
        self.samples = max(wanted // peer.batch_size, 1) * peer.batch_size
        self._ring = [self._allocate() for _ in range(RING if has_ring else 0)]

    def _allocate(self) -> torch.Tensor:
        return torch.empty(0, dtype=torch.uint8).set_(torch.UntypedStorage._new_shared(self.samples * sum(self._bytes)))

    def __getitem__(self, seed: int) -> torch.Tensor | int:
        message, rng = seed % RING if self._ring else self._allocate(), np.random.default_rng(seed)
        for arrays in zip(*self.split(message), strict=True):
            self.peer.fill(rng, *arrays)
        return message

    def split(self, message: torch.Tensor | int) -> list[np.ndarray]:
        message = self._ring[message] if isinstance(message, int) else message
        parts = np.split(message.numpy(), np.cumsum(self._bytes)[:-1] * self.samples)
        return [
            part.view(kind).reshape(-1, *shape) for part, (shape, kind) in zip(parts, self.peer.outputs, strict=True)
        ]


def serve(peer: Peer, has_ring: bool) -> Iterator[Any]:
    keep_freed_memory()
    cv2.setNumThreads(0)
    torch.set_num_threads(1)
    messages, rng = _Messages(peer, has_ring), np.random.default_rng()
    for message in DataLoader(
        messages, batch_size=None, sampler=count(), num_workers=CORES, multiprocessing_context="fork"
    ):
        outputs = messages.split(message)
        for first in range(0, messages.samples, peer.batch_size):
            batch = (output[first : first + peer.batch_size] for output in outputs)
            yield tuple(map(torch.from_numpy, peer.finish(rng, *batch)))
