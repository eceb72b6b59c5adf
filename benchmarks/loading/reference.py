"""The loaders that research projects write by hand, which read and decode a whole example for every crop.

Super-resolution, triplets and compression decode image files; super-resolution subsamples its crop to make the input.
Denoising and deraining parse TFRecords of raw pixels, written beforehand. The shuffle buffer holds 1,000 examples.
"""

import os

import tensorflow as tf

from benchmarks.building.tf_example import serialize
from benchmarks.loading.examples import decode_examples, list_examples, list_files
from benchmarks.loading.tf_samples import crop, prepare, to_outputs
from benchmarks.loading.workloads import Job, Workload
from benchmarks.machine import CORES

SHUFFLE_BUFFER = 1000
READ_FROM_RECORDS = {"denoise", "paired"}


def sequential(job: Job) -> tf.data.Dataset:
    """As such projects have it: one sample at a time."""
    return _batches(job, parallel_calls=None)


def autotuned(job: Job) -> tf.data.Dataset:
    """With the first cure that anyone tries: a parallel map."""
    return _batches(job, parallel_calls=tf.data.AUTOTUNE)


def decoding_files(job: Job) -> tf.data.Dataset:
    """Any workload, from its image files, in parallel. It leaves out small images, and does not turn its crops."""
    workload = job.workload

    def sample(*images: tf.Tensor) -> tuple[tf.Tensor, ...]:
        return to_outputs(workload, crop(workload, *prepare(workload, *images)))

    return decoded_files(job).map(sample, tf.data.AUTOTUNE).batch(workload.batch_size).prefetch(1)


def decoded_files(job: Job) -> tf.data.Dataset:
    """Whole examples, shuffled and endless."""
    workload, paths = job.workload, [list(map(str, files)) for files in list_files(job)]

    def decode(files: tf.Tensor) -> tuple[tf.Tensor, ...]:
        images = _decode(workload, files)
        if workload.scale > 1 and not workload.input_markers:
            return tf.concat(images, axis=2)[:: workload.scale, :: workload.scale], images[-1]
        return tuple(images)

    return (
        tf.data.Dataset.from_tensor_slices(paths).shuffle(len(paths)).repeat().map(decode, CORES, deterministic=False)
    )


def _batches(job: Job, parallel_calls: int | None) -> tf.data.Dataset:
    workload = job.workload
    if workload.build[0] in READ_FROM_RECORDS:
        examples, read = _write_records(job), _parse
    else:
        paths = [list(map(str, example)) for example in list_examples(job)]
        examples, read = tf.data.Dataset.from_tensor_slices(paths), _decode

    def sample(example: tf.Tensor) -> tuple[tf.Tensor, ...]:
        crops = crop(workload, *prepare(workload, *read(workload, example)))
        if workload.augment:
            high = tf.image.random_flip_up_down(tf.image.random_flip_left_right(crops[0]))
            high = tf.image.rot90(high, tf.random.uniform([], 0, 4, tf.int32))
            crops = [high[:: workload.scale, :: workload.scale], high]
        return to_outputs(workload, crops)

    samples = examples.shuffle(SHUFFLE_BUFFER).repeat().map(sample, num_parallel_calls=parallel_calls)
    return samples.batch(workload.batch_size, drop_remainder=True).prefetch(1)


def _decode(workload: Workload, paths: tf.Tensor) -> list[tf.Tensor]:
    *inputs, target = (
        tf.io.decode_image(tf.io.read_file(path), 3, expand_animations=False) for path in tf.unstack(paths)
    )
    return [tf.concat(inputs, axis=2), target] if inputs else [target]


def _write_records(job: Job) -> tf.data.Dataset:
    path = str(job.scratch / "examples.tfrecord")
    with tf.io.TFRecordWriter(path) as writer:
        for images in decode_examples(job):
            writer.write(serialize({str(n): (image.tobytes(), image.shape) for n, image in enumerate(images)}))
    os.sync()
    return tf.data.TFRecordDataset(path)


def _parse(workload: Workload, record: tf.Tensor) -> list[tf.Tensor]:
    roles = range(workload.stored_images)
    kinds = {"pixels": tf.io.FixedLenFeature([], tf.string), "shape": tf.io.FixedLenFeature([3], tf.int64)}
    found = tf.io.parse_single_example(record, {f"{n}/{name}": kind for n in roles for name, kind in kinds.items()})
    return [tf.reshape(tf.io.decode_raw(found[f"{n}/pixels"], tf.uint8), found[f"{n}/shape"]) for n in roles]
