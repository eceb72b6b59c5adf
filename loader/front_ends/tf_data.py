"""The tf.data front end: it maps the numbers of runs through the batch filler."""

from collections.abc import Callable
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.data.ops.map_op import _MapDataset

from cropfeed.loader.fill import BatchFiller
from cropfeed.loader.front_ends.tf_lifetime import WeakFiller, tie_to_dataset, tie_to_pass, unless_exiting
from cropfeed.loader.outputs import TEXT
from cropfeed.loader.passes import Passes
from cropfeed.records.index import key_bytes
from cropfeed.transforms.threads import chunked, usable_cores

_as_written = tf.autograph.experimental.do_not_convert


def as_tf_data(filler: BatchFiller) -> tf.data.Dataset:
    settings, passes = filler.settings, Passes(filler.settings, filler.stream.epoch_size)
    first, usual = passes.upcoming(), passes.usual()
    is_full = len(settings.stages) == 1 and not (first.has_short_batch or usual.has_short_batch)
    are_joined = filler.are_alike and filler.parallelism.run_length > 1
    dataset = _runs_of_batches(filler, passes, are_joined, settings.batch_size if is_full and not are_joined else None)
    if are_joined:
        # This slices without copying.
        dataset = dataset.rebatch(settings.batch_size, drop_remainder=is_full)
    if usual.count is None:
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(tf.data.INFINITE_CARDINALITY))
    elif first.count != usual.count:
        dataset = _with_length(dataset, usual.count)
    else:
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(usual.count))
    tuning = tf.data.Options()
    # Batches are made ahead already. One more queue only costs a thread switch for each, and memory.
    tuning.experimental_optimization.inject_prefetch = False
    if usual.shard[1] > 1:
        tuning.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    dataset = dataset.with_options(tuning)
    tie_to_dataset(filler, passes, dataset)
    return dataset


def _with_length(dataset: tf.data.Dataset, steps: int) -> tf.data.Dataset:
    """Gives a dataset the length of a whole pass, though its first pass is shorter.

    Without a length, Keras takes that of the first epoch for all the others. `assert_cardinality` would fail on the
    short pass. But tf.data takes a choice to be endless if one of its datasets is, even one that is never chosen.
    """
    first = tf.data.Dataset.from_tensors(tf.constant(0, tf.int64)).repeat()
    return tf.data.Dataset.choose_from_datasets([dataset, dataset.repeat()], first).take(steps)


def _runs_of_batches(filler: BatchFiller, passes: Passes, are_joined: bool, length: int | None) -> tf.data.Dataset:
    """An element is a run with its batches end to end if they `are_joined`, and otherwise one batch."""
    # The functions below must not refer to `filler` itself.
    specs, weak = filler.specs, WeakFiller(filler)
    outputs, threads, run_length = filler.settings.outputs, filler.parallelism.threads, filler.parallelism.run_length
    types = [tf.as_dtype(spec.dtype) for spec in specs.values()]
    texts = [name for name, spec in specs.items() if spec.dtype == TEXT]
    # Whether a prefetch asks for a second batch can depend on timing, so start_step keeps to its simpler rule.
    sees_looks = filler.settings.start_sample is not None
    # The steps of a schedule take longer to work out than a small batch does.
    steps_from = lru_cache(4)(passes.steps)

    def begin_pass() -> np.ndarray:
        steps, held = unless_exiting(lambda: (passes.begin(sees_looks), weak.get()))
        return tie_to_pass(held, [steps.pass_number, steps.first_sample, held.runs(steps).stop])

    def confirm(begun: np.ndarray) -> np.int64:
        unless_exiting(lambda: passes.confirm(passes.steps(*begun[:2].tolist())))
        return np.int64(0)

    def flat(arrays: dict[str, np.ndarray]) -> list[np.ndarray]:
        for name in texts:
            arrays[name] = np.array([key_bytes(text) for text in arrays[name].flat], object).reshape(arrays[name].shape)
        return [arrays[name] for name in specs]

    def fill_joined(begun: np.ndarray, step: np.ndarray, count: np.ndarray) -> list[np.ndarray]:
        return flat(unless_exiting(lambda: weak.get().fill(steps_from(*begun[:2].tolist()), int(step), int(count))))

    def fill_apart(begun: np.ndarray, step: np.ndarray, count: np.ndarray) -> list[Any]:
        """The number of results is fixed, so a short run repeats its last batch. The true length comes last."""
        run = unless_exiting(lambda: weak.get().fill_run(steps_from(*begun[:2].tolist()), int(step), int(count)))
        batches = [flat(arrays) for arrays in run]
        return [*chain(*batches, *batches[-1:] * (count - len(run))), np.int64(len(run))]

    def arranged(tensors: list[tf.Tensor]) -> Any:
        for tensor, spec in zip(tensors, specs.values(), strict=True):
            tensor.set_shape((length, *spec.shape[1:]))
        return outputs.arrange(dict(zip(specs, tensors, strict=True)))

    def unpacked(batch: tf.Tensor) -> Any:
        shapes = [(None,) * len(spec.shape) for spec in specs.values()]
        return arranged(tf.raw_ops.OptionalGetValue(optional=batch, output_types=types, output_shapes=shapes))

    def make_runs(begun: tf.Tensor, first: Any, end: Any, count: int) -> tf.data.Dataset:
        is_apart = count > 1 and not are_joined

        def make_run(step: tf.Tensor) -> Any:
            if not is_apart:
                return arranged(tf.numpy_function(fill_joined, [begun, step, count], types))
            *tensors, made = tf.numpy_function(fill_apart, [begun, step, count], [*types * count, tf.int64])
            # An optional is a scalar that refers to tensors, so batches of any shapes can be stacked without a copy.
            packed = [tf.raw_ops.OptionalFromValue(components=batch) for batch in chunked(tensors, len(types))]
            return tf.stack(packed)[: tf.ensure_shape(made, [])]

        # TensorFlow's own pool has a thread for each core, which is too few for calls that mostly wait.
        waits = threads > usable_cores()
        steps = tf.data.Dataset.range(first, tf.minimum(begun[2], end), count)
        runs = steps.map(_as_written(make_run), threads + 1, deterministic=True, use_unbounded_threadpool=waits)
        if not is_apart:
            return runs
        # The public `map` would send even this small function to the pool, whose threads are busy with runs.
        return _MapDataset(runs.unbatch(), _as_written(unpacked), use_inter_op_parallelism=False)

    def make_pass(_: tf.Tensor) -> tf.data.Dataset:
        begun = tf.ensure_shape(tf.numpy_function(begin_pass, [], tf.int64), [3])
        if not sees_looks:
            return make_runs(begun, 0, begun[2], run_length)

        def after_first_batch(_: tf.Tensor) -> tf.data.Dataset:
            one = tf.ensure_shape(tf.numpy_function(confirm, [begun], tf.int64), []) + 1
            return make_runs(begun, one, run_length, 1).concatenate(make_runs(begun, run_length, begun[2], run_length))

        return make_runs(begun, 0, 1, 1).concatenate(_once(after_first_batch))

    return _once(make_pass)


def _once(make: Callable[[tf.Tensor], tf.data.Dataset]) -> tf.data.Dataset:
    """Calls `make` in each iteration, when its first element is asked for."""
    return tf.data.Dataset.range(1).flat_map(_as_written(make))
