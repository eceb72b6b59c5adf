"""The tf.data front end: it maps the numbers of runs through the batch filler."""

from typing import Any

import numpy as np
import tensorflow as tf

from cropfeed.loader.fill import BatchFiller, make_filler
from cropfeed.loader.mixture import Addresses, Mixture, read_manifests
from cropfeed.loader.options import CachedEvalOptions, CachedTrainOptions
from cropfeed.loader.schedule import Passes
from cropfeed.loader.tf_lifetime import WeakFiller, tie_to_dataset, tie_to_pass, unless_exiting
from cropfeed.options import takes_options
from cropfeed.records.index import key_bytes
from cropfeed.transforms.threads import usable_cores

_as_written = tf.autograph.experimental.do_not_convert


@takes_options(CachedTrainOptions)
def train_dataset(path: Addresses, **options: Any) -> tf.data.Dataset:
    """Serves random, aligned crops. By default they are an endless, shuffled stream of `(input, target)` on 0..1.

        train = cropfeed.train_dataset("data/x4", crop=192, batch_size=16)

    `path` is a dataset, a list of datasets, or a dict of datasets and weights. Each iteration is a new pass.
    """
    checked = CachedTrainOptions(**options)
    datasets = read_manifests(path, checked.cache, checked.cache_size)
    return _as_tf_data(make_filler(Mixture(datasets, checked.split, "training"), checked))


@takes_options(CachedEvalOptions)
def eval_dataset(path: Addresses, **options: Any) -> tf.data.Dataset:
    """Serves whole images or centre crops, once and in the order of their keys. Every iteration is the same."""
    checked = CachedEvalOptions(**options)
    datasets = read_manifests(path, checked.cache, checked.cache_size)
    return _as_tf_data(make_filler(Mixture(datasets, checked.split, "evaluation"), checked))


def _as_tf_data(filler: BatchFiller) -> tf.data.Dataset:
    settings, end = filler.settings, filler.schedule.steps
    dataset = _runs_of_batches(filler)
    if filler.run_length > 1:
        # This slices without copying.
        dataset = dataset.rebatch(settings.batch_size, drop_remainder=not filler.schedule.has_short_batch)
    if end is None:
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(tf.data.INFINITE_CARDINALITY))
    elif settings.training and settings.start_step:
        dataset = _with_length(dataset, end)
    else:
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(end - settings.start_step))
    tuning = tf.data.Options()
    # Batches are made ahead already. One more queue only costs a thread switch for each, and memory.
    tuning.experimental_optimization.inject_prefetch = False
    if settings.shard[1] > 1:
        tuning.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    dataset = dataset.with_options(tuning)
    tie_to_dataset(filler, dataset)
    return dataset


def _with_length(dataset: tf.data.Dataset, steps: int) -> tf.data.Dataset:
    """Gives a dataset the length of a whole pass, though its first pass is shorter.

    Without a length, Keras takes that of the first epoch for all the others. `assert_cardinality` would fail on the
    short pass. But tf.data takes a choice to be endless if one of its datasets is, even one that is never chosen.
    """
    first = tf.data.Dataset.from_tensors(tf.constant(0, tf.int64)).repeat()
    return tf.data.Dataset.choose_from_datasets([dataset, dataset.repeat()], first).take(steps)


def _runs_of_batches(filler: BatchFiller) -> tf.data.Dataset:
    # The functions below must not refer to `filler` itself.
    specs, passes, weak = filler.specs, Passes(filler.settings), WeakFiller(filler)
    outputs, threads, run_length = filler.settings.outputs, filler.threads, filler.run_length

    def begin_pass() -> np.ndarray:
        pass_number, first_step = unless_exiting(passes.begin)
        held = unless_exiting(weak.get)
        runs = held.runs_from(first_step)
        return tie_to_pass(held, [pass_number, first_step, runs.start, runs.stop])

    def fill(begun: np.ndarray, run: np.ndarray) -> list[np.ndarray]:
        arrays = unless_exiting(lambda: weak.get().fill_run(int(begun[0]), int(begun[1]), int(run)))
        if "key" in arrays:
            arrays["key"] = np.array([key_bytes(key) for key in arrays["key"]], object)
        return [arrays[name] for name in specs]

    def make_run(begun: tf.Tensor, run: tf.Tensor) -> Any:
        tensors = tf.numpy_function(fill, [begun, run], [tf.as_dtype(spec.dtype) for spec in specs.values()])
        for tensor, spec in zip(tensors, specs.values(), strict=True):
            tensor.set_shape(spec.shape if run_length == 1 else (None, *spec.shape[1:]))
        return outputs.arrange(dict(zip(specs, tensors, strict=True)))

    def make_pass(_: tf.Tensor) -> tf.data.Dataset:
        begun = tf.ensure_shape(tf.numpy_function(begin_pass, [], tf.int64), [4])
        runs = tf.data.Dataset.range(begun[2], begun[3])
        # TensorFlow's own pool has a thread for each core, which is too few for calls that mostly wait.
        waits = threads > usable_cores()
        make = _as_written(lambda run: make_run(begun, run))
        return runs.map(make, threads + 1, deterministic=True, use_unbounded_threadpool=waits)

    return tf.data.Dataset.range(1).flat_map(_as_written(make_pass))
