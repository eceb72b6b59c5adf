"""The peers of the loader's cells in tf.data."""

import tensorflow as tf

from benchmarks.breadth.loaders import WHOLE
from benchmarks.loading import reference, tf_cache, tf_windows
from benchmarks.loading.tf_samples import to_outputs
from benchmarks.loading.workloads import Job
from benchmarks.machine import keep_freed_memory


def from_memory(job: Job) -> tf.data.Dataset:
    workload = job.workload
    if workload.crop != WHOLE:
        return (tf_windows if workload.frames > 1 else tf_cache).batches(job)
    images, _ = tf_cache.cached(job, lambda *images: images)
    return images.repeat().map(lambda *pair: to_outputs(workload, pair), tf.data.AUTOTUNE).prefetch(2)


def from_files(job: Job) -> tf.data.Dataset:
    keep_freed_memory()
    if job.workload.crop != WHOLE:
        return reference.decoding_files(job)
    images = reference.decoded_files(job).map(lambda *pair: to_outputs(job.workload, pair), tf.data.AUTOTUNE)
    return images.prefetch(2)
