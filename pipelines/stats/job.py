"""The tensorflow-transform job of `cropfeed stats`. Each image is reduced to its sums where it is read."""

import json
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import apache_beam as beam
import numpy as np
import tensorflow as tf
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam

from cropfeed.errors import Error
from cropfeed.pipelines.dofns import count_metric, step
from cropfeed.pipelines.scan import ScanJob
from cropfeed.records import statistics
from cropfeed.transforms.histogram import BINS, moments_of
from cropfeed.transforms.threads import map_in_order, usable_cores

_SIDES = ("height", "width")
_QUANTILES = ("min", "25%", "50%", "75%", "max")


def _features(channels: dict[str, int]) -> dict[str, Any]:
    """A role's own feature is one pixel, which is what the exported model normalises. A schema has no float64."""
    shapes = {}
    for role, count in channels.items():
        shapes[role] = ([count], tf.float32)
        shapes[f"{role}_moments"] = ([], tf.string)
        shapes |= {f"{role}_{side}": ([], tf.int64) for side in _SIDES}
    return {name: tf.io.FixedLenFeature(*shape) for name, shape in shapes.items()}


def _list_shards(_: Any, name: str, job: ScanJob) -> Iterator[range]:
    return job.datasets[None].rows_by_shard(name)


def _read_rows(shard: range, name: str, job: ScanJob) -> Iterator[dict[str, Any]]:
    split = job.datasets[None].open(name)

    def row_of(example: int) -> dict[str, Any]:
        row: dict[str, Any] = {}
        for role, channels in split.manifest.channels.items():
            image = split.image(example, role)
            row[role] = np.zeros(channels, np.float32)
            row[f"{role}_moments"] = np.column_stack(moments_of(image)).tobytes()
            row |= {f"{role}_{side}": size for side, size in zip(_SIDES, image.shape, strict=False)}
        return row

    yield from map_in_order(row_of, shard, job.threads or usable_cores())
    count_metric("examples_measured", len(shard))


def _preprocess(channels: dict[str, int], inputs: dict[str, Any]) -> dict[str, Any]:
    outputs = {}
    for role, count in channels.items():
        # tft.mean has no weights, and images differ in size.
        moments = tf.reshape(tf.io.decode_raw(inputs[f"{role}_moments"], tf.float64), [-1, count, 2 + BINS])
        totals = tft.sum(moments, reduce_instance_dims=False)
        histogram = totals[:, 2:]
        mean, square = tf.unstack(totals[:, :2] / tf.reduce_sum(histogram, axis=1, keepdims=True), axis=1)
        std = tf.sqrt(tf.maximum(square - mean**2, 0))
        values = {"mean": mean, "std": std, "histogram": tf.cast(histogram, tf.int64)}
        for side in _SIDES:
            sizes = inputs[f"{role}_{side}"]
            inner = tf.cast(tft.quantiles(sizes, len(_QUANTILES) - 1, epsilon=0.001)[0], tf.int64)
            values[side] = tf.concat([[tft.min(sizes)], inner, [tft.max(sizes)]], axis=0)
        pixels = tf.cast(inputs[role], tf.float64)
        outputs[role] = tf.cast(
            (pixels - mean) / tf.where(std < statistics.LEAST_STD, tf.ones_like(std), std), tf.float32
        )
        # An output must be a batch, of a type that tf.Example has; so the statistics leave as bytes.
        for name, statistic in values.items():
            outputs[f"{role}_{name}"] = tf.fill(tf.shape(inputs[f"{role}_moments"]), tf.io.serialize_tensor(statistic))
    return outputs


def _export(model_folder: str, split: str, job: ScanJob) -> None:
    """Gives tensorflow-transform's model a function for each role that takes images, and puts it beside the dataset."""
    dataset = job.datasets[None]
    with tempfile.TemporaryDirectory() as folder:
        manifest, storage = dataset.manifest(), dataset.storage
        model = tf.saved_model.load(model_folder)
        specs = model.transform_fn.structured_input_signature[0][0]
        blanks = {name: tf.zeros([1, *spec.shape[1:]], spec.dtype) for name, spec in specs.items()}
        blanks |= {
            f"{role}_moments": tf.constant([bytes(8 * count * (2 + BINS))]) for role, count in manifest.channels.items()
        }

        def normalize(role: str, images: tf.Tensor) -> tf.Tensor:
            pixels = tf.reshape(images, [-1, manifest.channels[role]])
            return tf.reshape(model.transform_fn(blanks | {role: pixels})[role], tf.shape(images))

        for role in manifest.channels:
            function = tf.function(partial(normalize, role), input_signature=[tf.TensorSpec(None, tf.float32)])
            setattr(model, f"normalize_{role}", function)
        tf.saved_model.save(
            model, folder, signatures={role: getattr(model, f"normalize_{role}") for role in manifest.channels}
        )

        entry, found = manifest.splits[split], model.transform_fn(blanks)
        values: dict[str, Any] = {"split": split, "examples": entry.examples, "index": entry.index.name}
        values |= {role: _statistics_of(role, found) for role in manifest.channels}
        statistics.remove_statistics(storage)
        for path in filter(Path.is_file, Path(folder).rglob("*")):
            storage.write(f"{statistics.MODEL}/{path.relative_to(folder).as_posix()}", path.read_bytes())
        storage.write(statistics.STATISTICS_FILE, json.dumps(values).encode())
        job.result.write(values | {"transform_fn": storage.address(statistics.MODEL)})


def _statistics_of(role: str, outputs: dict[str, Any]) -> dict[str, Any]:
    def statistic(name: str, dtype: tf.DType) -> list[Any]:
        return tf.io.parse_tensor(outputs[f"{role}_{name}"][0], dtype).numpy().tolist()

    values: dict[str, Any] = {name: statistic(name, tf.float64) for name in ("mean", "std")}
    values |= {side: dict(zip(_QUANTILES, statistic(side, tf.int64), strict=True)) for side in _SIDES}
    return values | {"histogram": statistic("histogram", tf.int64)}


class MeasureSplit(beam.PTransform):
    def __init__(self, job: ScanJob, split: str) -> None:
        super().__init__()
        self.job, self.split = job, split
        if job.work_folder.startswith("s3://"):
            raise Error("On a cluster, stats needs OUT in gs:// or on a shared disk: TensorFlow cannot write to s3://.")

    def expand(self, pipeline: Any) -> Any:
        job, channels = self.job, self.job.datasets[None].manifest().channels
        shards = pipeline | beam.Impulse() | step(_list_shards, job, self.split) | beam.Reshuffle()
        metadata = tft.DatasetMetadata.from_feature_spec(_features(channels))
        with tft_beam.Context(temp_dir=job.work_folder):
            rows = shards | step(_read_rows, job, self.split)
            model_folders, _ = (rows, metadata) | tft_beam.AnalyzeDataset(partial(_preprocess, channels))
        return model_folders | step(_export, job, self.split)
