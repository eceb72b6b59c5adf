"""The fastest tf.data that we could write with every image decoded, as uint8, in `.cache()`.

The whole dataset is shuffled each epoch, which moves references only. Crops stay uint8 until they are batched. Maps run
in parallel and may finish out of order. The allocator is told to keep freed memory: otherwise, in some runs, half the
time goes to page faults in fresh batches.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import tensorflow as tf

from benchmarks.loading.examples import decode_examples
from benchmarks.loading.tf_samples import crop, prepare, to_outputs
from benchmarks.loading.workloads import Job
from benchmarks.machine import keep_freed_memory


def cached(job: Job, prepared: Callable[..., tuple[tf.Tensor, ...]]) -> tuple[tf.data.Dataset, int]:
    """Gives the examples in a full cache, and their number."""
    signature = (tf.TensorSpec([None] * 3, tf.uint8),) * job.workload.stored_images
    examples = tf.data.Dataset.from_generator(partial(decode_examples, job), output_signature=signature)
    examples = examples.map(lambda *images: prepared(*images)).cache()
    count = sum(1 for _ in examples)
    keep_freed_memory()  # Only now, since `from_generator` tells the allocator the opposite.
    return examples, count


def batches(job: Job) -> tf.data.Dataset:
    workload = job.workload
    examples, example_count = cached(job, partial(prepare, workload))

    def sample(*example: tf.Tensor) -> tuple[tf.Tensor, ...]:
        crops = crop(workload, *example)
        if workload.augment:
            crops = orient_at_random(crops)
        return to_outputs(workload, crops) if workload.noise else tuple(crops)

    def cast(*crops: tf.Tensor) -> tuple[tf.Tensor, ...]:
        return to_outputs(workload, crops)

    parallel = {"num_parallel_calls": tf.data.AUTOTUNE, "deterministic": False}
    data = examples.shuffle(example_count).repeat().map(sample, **parallel)
    data = data.batch(workload.batch_size, drop_remainder=True)
    return (data if workload.noise else data.map(cast, **parallel)).prefetch(tf.data.AUTOTUNE)


def orient_at_random(crops: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """One branch for each orientation, so that a sample pays for only the moves that it needs."""

    def branch(orientation: int) -> Callable[[], list[tf.Tensor]]:
        return lambda: [_orient(image, orientation) for image in crops]

    return tf.switch_case(tf.random.uniform([], 0, 8, tf.int32), [branch(orientation) for orientation in range(8)])


def _orient(image: tf.Tensor, orientation: int) -> tf.Tensor:
    """Any axes before the last three are kept."""
    down = len(image.shape) - 3
    if orientation & 4:
        image = tf.transpose(image, [*range(down), down + 1, down, down + 2])
    if orientation & 2:  # Gathering copies whole rows, which tf.reverse does not.
        image = tf.gather(image, np.arange(image.shape[down])[::-1], axis=down)
    return tf.reverse(image, [down + 1]) if orientation & 1 else image
