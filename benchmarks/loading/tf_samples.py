"""The steps that both tf.data peers take for each sample."""

from collections.abc import Sequence
from dataclasses import replace

import tensorflow as tf

from benchmarks.loading.workloads import NOISE_RANGES, Workload


def prepare(workload: Workload, *images: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """The arguments of `crop`: the count of corners down and across, then the images. The target is last."""
    size = tf.shape(images[-1])[:2] if not workload.is_stored_planar else tf.shape(images[-1])[1:]
    if not workload.is_stored_planar:  # TensorFlow copies whole rows only when it slices a matrix.
        images = tuple(tf.reshape(image, [tf.shape(image)[0], -1]) for image in images)
    return (size - workload.crop) // workload.scale + 1, *images


def crop(workload: Workload, corners: tf.Tensor, *images: tf.Tensor) -> list[tf.Tensor]:
    """Cuts one random box from all of an example's images."""
    corner = tf.random.uniform([2], 0, tf.int32.max, tf.int32) % corners
    crops, shapes = [], (workload if workload.is_stored_planar else replace(workload, layout="NHWC")).shapes
    for image, (_, *shape) in zip(images, shapes[-len(images) :], strict=True):
        side = shape[1]
        zoom = side * workload.scale // workload.crop
        if not workload.is_stored_planar:
            rows = tf.slice(image, corner * [zoom, zoom * shape[2]], [side, side * shape[2]])
            crops.append(tf.reshape(rows, shape))
        else:
            crops.append(tf.slice(image, tf.concat([[0], corner * zoom], axis=0), shape))
    return crops


def to_outputs(workload: Workload, images: Sequence[tf.Tensor]) -> tuple[tf.Tensor, ...]:
    """Casts uint8 images to the value range. A noise workload takes one sample, and gets two noisy copies first."""
    low, high = workload.value_range
    if workload.layout == "NCHW" and not workload.is_stored_planar:
        images = [tf.transpose(image, [0, 3, 1, 2]) for image in images]
    if workload.dtype == "uint8" and not workload.noise:
        return tuple(images)
    outputs = [tf.cast(image, "float32" if workload.noise else workload.dtype) for image in images]
    if high - low != 255:
        outputs = [image * ((high - low) / 255) for image in outputs]
    if workload.noise:
        outputs = [_add_noise(workload.noise, outputs[0], high - low) for _ in range(2)] + outputs
    cast = tf.saturate_cast if workload.dtype == "uint8" else tf.cast  # The first clips even floats, which is slow.
    return tuple(cast(image + low if low else image, workload.dtype) for image in outputs)


def _add_noise(kind: str, image: tf.Tensor, white: float) -> tf.Tensor:
    parameter = tf.random.uniform([], *NOISE_RANGES[kind])
    if kind == "gaussian":  # The raw op spares the passes that apply a mean and a deviation.
        return image + tf.raw_ops.RandomStandardNormal(shape=tf.shape(image), dtype=tf.float32) * (
            parameter * white / 255
        )
    return tf.random.poisson([], image * parameter) / parameter
