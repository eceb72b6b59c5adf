"""LitData (`pip install litdata`), over raw sub-images in local chunks, with a worker process on each core.

LitData copies a whole record to read it, so the records are little larger than a crop. They overlap too little to give
every possible box, which favours it. Its default of decoding many records at once is off, as that is several times as
slow here. The workers write uint8 crops straight into shared memory, and the training process makes floats of them.
"""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import cv2
import litdata
import numpy as np
import torch
from litdata.streaming import Cache
from litdata.streaming.serializers import NumpySerializer

from benchmarks.loading import crops
from benchmarks.loading.examples import decode_examples
from benchmarks.loading.workloads import Job, Workload
from benchmarks.machine import CORES, keep_freed_memory

SUB_IMAGE, STRIDE = 320, 240


class _ImageViews(NumpySerializer):
    """Spares two copies. An image follows five 32-bit words: its type, its count of axes, and its shape."""

    def deserialize(self, data: bytes) -> np.ndarray:
        return np.frombuffer(data, np.uint8, offset=20).reshape(np.frombuffer(data, np.uint32, count=3, offset=8))


def batches(job: Job) -> Iterator[tuple[torch.Tensor, ...]]:
    workload = replace(job.workload, layout="NCHW")
    _write_chunks(job)
    keep_freed_memory()
    cv2.setNumThreads(0)
    torch.set_num_threads(1)
    data = litdata.StreamingDataset(
        str(job.scratch), shuffle=True, serializers={"numpy": _ImageViews()}, batch_decode=0, item_shuffle_window=0
    )
    messages = litdata.StreamingDataLoader(
        litdata.ParallelStreamingDataset([data], length=math.inf),  # So no epoch ends, and no worker restarts.
        batch_size=crops.BATCHES_PER_MESSAGE * workload.batch_size,
        num_workers=CORES,
        collate_fn=partial(_message, workload),
    )
    for message in messages:
        for batch in crops.read_message(workload, message.numpy()):
            yield tuple(map(torch.from_numpy, batch))


def _write_chunks(job: Job) -> None:
    chunks, scale = Cache(str(job.scratch), chunk_bytes="64MB"), job.workload.scale
    parts = (part for pair in decode_examples(job) for part in crops.sub_images(pair, scale, SUB_IMAGE, STRIDE))
    for number, part in enumerate(parts):
        chunks[number] = crops.channels_first(part)
    chunks.done()
    chunks.merge()
    os.sync()


def _message(workload: Workload, samples: Sequence[tuple[Sequence[np.ndarray]]]) -> torch.Tensor:
    message = torch.empty(0, dtype=torch.uint8).set_(torch.UntypedStorage._new_shared(crops.message_bytes(workload)))
    crops.write_message(workload, [pair for (pair,) in samples], message.numpy())
    return message
