from itertools import islice

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from making import run_python
from oracle import EVERYTHING, same

import cropfeed
import cropfeed.keras


@settings(max_examples=15)
@given(
    options=st.fixed_dictionaries(
        {"crop": st.sampled_from([8, (32, 18)]), "batch_size": st.integers(1, 5), "seed": st.integers(0, 99)},
        optional={
            "epochs": st.integers(3, 4),
            "start_step": st.integers(0, 1),
            "start_pass": st.integers(0, 3),
            "shard": st.just((1, 2)),
            "dtype": st.sampled_from(["uint8", "bfloat16", "float16"]),
            "outputs": st.sampled_from(["target", EVERYTHING, (("input", "key"), {"y": "target"})]),
        },
    )
)
def test_tf_data_equals_numpy_pass_after_pass(x2, options):
    dataset, batches = cropfeed.train_dataset(x2, **options), cropfeed.open(x2).batches(**options)
    for _ in range(2):
        assert same(list(dataset.take(9)), list(islice(batches, 9)))


def test_evaluation_equals_numpy_every_time(x2):
    dataset = cropfeed.eval_dataset(path=x2)
    assert same(list(dataset), list(dataset))
    assert same(list(dataset), list(cropfeed.open(x2).eval_batches()))


def test_repeat_never_replays(x2):
    first, second = cropfeed.train_dataset(x2, crop=8, batch_size=7, epochs=1).repeat(2)
    assert not same(first, second)


def test_shapes_and_lengths_are_static_where_known(x2):
    def shapes(dataset):
        return [spec.shape.as_list() for spec in dataset.element_spec]

    endless = cropfeed.train_dataset(x2, crop=(8, 12), batch_size=3, layout="NCHW", dtype=tf.uint16)
    assert shapes(endless) == [[3, 3, 4, 6], [3, 3, 8, 12]]
    assert endless.cardinality() == tf.data.INFINITE_CARDINALITY
    finite = cropfeed.train_dataset(x2, crop=8, batch_size=3, epochs=1)
    assert (shapes(finite), len(finite)) == ([[None, 4, 4, 3], [None, 8, 8, 3]], 3)
    whole = cropfeed.eval_dataset(x2)
    assert (shapes(whole), len(whole)) == ([[1, None, None, 3]] * 2, 7)


@pytest.mark.parametrize(
    "derive", [lambda dataset: dataset, lambda dataset: dataset.map(lambda *pair: pair).prefetch(2)]
)
def test_keras_has_whole_epochs_after_a_resumed_one(x2, derive):
    model = keras.Sequential([keras.Input((4, 4, 3)), keras.layers.Conv2DTranspose(3, 2, 2)])
    model.compile("sgd", "mse")
    done = [0]
    count = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: done.append(int(model.optimizer.iterations)))
    dataset = cropfeed.train_dataset(x2, crop=8, batch_size=1, epochs=1, start_pass=1, start_step=5)
    model.fit(derive(dataset), epochs=4, callbacks=[count], shuffle=False, verbose=0)
    assert np.diff(done).tolist() == [2, 7, 7, 7]


@pytest.mark.parametrize("start_step", [1, 3])
def test_a_resumed_finite_dataset_has_a_short_first_pass_and_the_length_of_a_whole_one(x2, start_step):
    options = {"crop": 8, "batch_size": 3, "epochs": 1, "start_step": start_step}
    dataset, batches = cropfeed.train_dataset(x2, **options), cropfeed.open(x2).batches(**options)
    assert len(dataset) == 3
    for steps in (3 - start_step, 3, 3):
        served = list(dataset)
        assert len(served) == len(batches) == steps
        assert same(served, list(batches))


@pytest.mark.parametrize(
    "options", [{}, {"epochs": 3}, {"epochs": 3, "crop": None, "batch_size": 1}, {"start_pass": 2}]
)
def test_start_sample_equals_numpy_and_survives_a_look(x2, options):
    options = {"crop": 8, "batch_size": 3, "start_sample": 4} | options
    dataset, batches = cropfeed.train_dataset(x2, **options), cropfeed.open(x2).batches(**options)
    next(iter(dataset))
    for _ in range(2):
        assert same(list(dataset.take(700)), list(islice(batches, 700)))


class Recorder(keras.Model):
    """Keeps the boxes that it is trained on."""

    def __init__(self):
        super().__init__()
        self.boxes = []
        self.compile(run_eagerly=True)

    def train_step(self, info):
        self.boxes += info["box"].numpy().tolist()
        return {}


@pytest.mark.parametrize(("epochs", "steps"), [(None, 3), (1, None)])
def test_the_keras_callback_resumes_any_epoch_with_another_batch_size(x2, tmp_path, epochs, steps):
    def fit(batch_size, **more):
        dataset = cropfeed.train_dataset(x2, crop=8, batch_size=batch_size, epochs=epochs, outputs="info").prefetch(4)
        model, resume = Recorder(), cropfeed.keras.Resume(dataset, tmp_path / "new/place.json")
        model.fit(dataset, steps_per_epoch=steps, callbacks=[resume], shuffle=False, verbose=0, **more)
        return model.boxes

    unbroken = fit(2, epochs=9)
    each = len(unbroken) // 9
    resumed = fit(3, initial_epoch=2, epochs=4)
    resumed += fit(1, initial_epoch=4, epochs=5)
    assert resumed == unbroken[2 * each :][:21]
    with pytest.raises(cropfeed.Error, match="no place for that epoch"):
        fit(1, initial_epoch=7, epochs=8)


def test_the_keras_callback_resumes_in_the_middle_of_a_schedule(x2, tmp_path):
    def fit(**more):
        schedule = {0: {"crop": 8, "batch_size": 3}, 4: {"crop": 12, "batch_size": 2}}
        dataset, model = cropfeed.train_dataset(x2, schedule=schedule, outputs="info"), Recorder()
        resume = cropfeed.keras.Resume(dataset, tmp_path / "place.json")
        model.fit(dataset, steps_per_epoch=3, epochs=3, callbacks=[resume], shuffle=False, verbose=0, **more)
        return model.boxes

    unbroken = fit()
    assert [box[2] for box in unbroken] == [8] * 12 + [12] * 10
    assert fit(initial_epoch=2) == unbroken[16:]


def test_auto_sharding_is_off_when_the_user_shards(x2):
    options = cropfeed.train_dataset(x2, crop=8, batch_size=1, shard=(0, 2)).options()
    assert options.experimental_distribute.auto_shard_policy == tf.data.experimental.AutoShardPolicy.OFF


@pytest.mark.parametrize(
    "keep", [lambda t: t, lambda t: t[1:], lambda t: tf.reshape(t, [-1]), np.asarray, np.from_dlpack, tf.Variable]
)
def test_a_tensor_that_is_kept_is_never_overwritten(x2, keep):
    kept = []
    for step, tensor in enumerate(cropfeed.train_dataset(x2, crop=16, batch_size=4, outputs="target").take(200)):
        if step % 5 == 0:
            part = keep(tensor)
            kept.append((part, np.asarray(part).copy()))
    assert all(np.array_equal(part, copy) for part, copy in kept)


def test_a_cached_dataset_keeps_its_pixels(x2):
    options = {"crop": 16, "batch_size": 4, "epochs": 40}
    cached = cropfeed.train_dataset(x2, **options).cache()
    sum(1 for _ in cached)
    assert same(list(cached), list(cropfeed.open(x2).batches(**options)))


@pytest.mark.parametrize(("ending", "status"), [("", 0), ("raise KeyError", 1)])
def test_a_process_with_live_iterators_exits(x2, ending, status):
    program = f"""
import cropfeed, sys
options = dict(crop=40, batch_size=256)
dataset = cropfeed.train_dataset(sys.argv[1], **options).prefetch(200)
live = [iter(dataset), iter(cropfeed.open(sys.argv[1]).batches(**options))]
for iterator in live:
    next(iterator)
{ending}
"""
    result = run_python("-c", program, x2)
    assert result.returncode == status, result.stderr
    assert result.stderr.count("Traceback") == status
