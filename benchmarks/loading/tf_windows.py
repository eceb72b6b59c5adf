"""The fastest tf.data that we could write for windows of frames: the whole clip is one uint8 tensor in memory.

One slice cuts a window. The rest is as in `tf_cache`.
"""

import numpy as np
import tensorflow as tf

from benchmarks.loading.examples import decode_examples
from benchmarks.loading.tf_cache import orient_at_random
from benchmarks.loading.tf_samples import to_outputs
from benchmarks.loading.workloads import Job
from benchmarks.machine import keep_freed_memory


def batches(job: Job) -> tf.data.Dataset:
    keep_freed_memory()
    workload, frames = job.workload, job.workload.frames
    low, high = map(np.stack, zip(*decode_examples(job), strict=True))
    corners = np.array(low.shape[1:3]) - workload.crop // workload.scale + 1
    clips = [tf.constant(clip.reshape(*clip.shape[:2], -1)) for clip in (low, high)]

    def sample(first: tf.Tensor) -> tuple[tf.Tensor, ...]:
        y, x = tf.unstack(tf.random.uniform([2], 0, tf.int64.max, tf.int64) % corners)
        crops = []
        for clip, zoom in zip(clips, (1, workload.scale), strict=True):
            side = workload.crop * zoom // workload.scale
            is_middle = workload.stack == "channels" and zoom > 1
            start, count = (first + frames // 2, 1) if is_middle else (first, frames)
            crop = tf.reshape(
                tf.slice(clip, [start, y * zoom, x * zoom * 3], [count, side, side * 3]), [count, side, side, 3]
            )
            if workload.stack == "channels":
                crop = tf.reshape(crop if is_middle else tf.transpose(crop, [1, 2, 0, 3]), [side, side, -1])
            crops.append(crop)
        return tuple(orient_at_random(crops))

    parallel = {"num_parallel_calls": tf.data.AUTOTUNE, "deterministic": False}
    data = tf.data.Dataset.range(len(low) - frames + 1).shuffle(len(low)).repeat().map(sample, **parallel)
    data = data.batch(workload.batch_size, drop_remainder=True)
    return data.map(lambda *crops: to_outputs(workload, crops), **parallel).prefetch(-1)
