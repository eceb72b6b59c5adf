import pickle
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from making import write_images
from oracle import EVERYTHING, assert_batch_is_right, same

import cropfeed
from cropfeed.loader.sampling.order import examples_at

SEEDS = st.integers(0, 2**32)
BATCH_SIZES = st.integers(1, 9)


def keys_of(batches):
    return [key for batch in batches for key in batch]


@given(seed=SEEDS, batch_size=BATCH_SIZES, epochs=st.integers(1, 5))
def test_an_epoch_shows_each_example_once(x2, seed, batch_size, epochs):
    data = cropfeed.open(x2)
    keys = keys_of(data.batches(crop=8, batch_size=batch_size, epochs=epochs, seed=seed, outputs="key"))
    assert [sorted(keys[start : start + 7]) for start in range(0, len(keys), 7)] == [data.keys] * epochs


@given(size=st.integers(1, 5000), seed=SEEDS)
def test_the_order_is_a_permutation_at_any_size(size, seed):
    _, examples = examples_at(np.arange(3 * size, 4 * size), seed, [size])
    assert sorted(examples) == list(range(size))


def test_all_orders_of_a_tiny_dataset_are_equally_likely():
    _, examples = examples_at(np.arange(4 * 24_000), 0, [4])
    counts = Counter(map(tuple, examples.reshape(-1, 4)))
    assert len(counts) == 24
    assert max(abs(count - 1000) for count in counts.values()) < 130


def test_the_shuffle_is_global():
    _, examples = examples_at(np.arange(10_000), 0, [1_000_000])
    assert np.histogram(examples, 10, (0, 1_000_000))[0].min() > 880
    assert abs(np.corrcoef(examples[:-1], examples[1:])[0, 1]) < 0.04


@given(seed=SEEDS, batch_size=st.sampled_from([1, 5, 700]), start=st.integers(0, 12))
def test_start_step_continues_exactly(x2, seed, batch_size, start):
    data, options = cropfeed.open(x2), {"crop": 4, "batch_size": batch_size, "seed": seed, "shard": (1, 3)}
    unbroken = list(islice(data.batches(**options), start + 3))
    assert same(list(islice(data.batches(**options, start_step=start), 3)), unbroken[start:])


@given(seed=SEEDS, batch_size=BATCH_SIZES, hosts=st.integers(2, 4))
def test_hosts_share_out_the_one_host_stream(x2, seed, batch_size, hosts):
    data, options = cropfeed.open(x2), {"crop": 8, "batch_size": batch_size, "seed": seed, "epochs": 8}
    alone = data.batches(**options)
    for host in range(hosts):
        batches = list(data.batches(**options, shard=(host, hosts)))
        assert len(batches) == 56 // (batch_size * hosts)
        assert same(batches, [alone[step * hosts + host] for step in range(len(batches))])


@given(batch_size=BATCH_SIZES, hosts=st.integers(1, 9))
def test_evaluation_on_several_hosts_drops_nothing(x2, batch_size, hosts):
    data, options = cropfeed.open(x2), {"crop": 8, "batch_size": batch_size, "outputs": "key"}
    shares = [keys_of(data.eval_batches(**options, shard=(host, hosts))) for host in range(hosts)]
    assert sorted(keys_of(shares)) == data.keys


@given(seed=SEEDS, shuffle=st.booleans())
def test_each_iteration_is_a_new_pass(x2, seed, shuffle):
    data, options = cropfeed.open(x2), {"crop": 8, "batch_size": 7, "seed": seed, "shuffle": shuffle}
    batches = data.batches(**options)
    first, second = next(iter(batches)), next(iter(batches))
    assert not same(first, second)
    assert same(first, batches[0])
    assert same(second, data.batches(**options, start_pass=1)[0])


def test_only_the_first_pass_of_a_finite_dataset_starts_late(x2):
    batches = cropfeed.open(x2).batches(crop=8, batch_size=2, epochs=1, start_step=3, outputs="key")
    assert [len(keys_of(batches)) for _ in range(2)] == [1, 7]


@pytest.mark.parametrize("start_pass", [0, 2])
def test_an_endless_dataset_that_resumes_in_a_given_pass_goes_on_like_an_unbroken_one(x2, start_pass):
    data, options = cropfeed.open(x2), {"crop": 8, "batch_size": 2, "start_pass": start_pass}
    unbroken, resumed = data.batches(**options), data.batches(**options, start_step=3)
    assert same(list(islice(resumed, 2)), list(islice(unbroken, 3, 5)))
    assert same(list(islice(resumed, 5)), list(islice(unbroken, 5)))


@pytest.mark.parametrize("start_step", [0, 1, 4])
def test_the_length_is_that_of_the_next_iteration(x2, start_step):
    data, options = cropfeed.open(x2), {"crop": 8, "batch_size": 2, "start_step": start_step}
    training, evaluation, left = data.batches(**options, epochs=1), data.eval_batches(**options), 4 - start_step
    assert (len(training.sampler()), len(evaluation.sampler())) == (4, left)
    for batches, lengths in ((training, [left, 4]), (evaluation, [left, left])):
        for length in lengths:
            assert (len(batches), bool(batches)) == (length, length > 0)
            assert sum(1 for _ in batches) == length
    assert same(evaluation[0], data.eval_batches(crop=8, batch_size=2)[0])


def test_a_few_batches_before_the_loop_do_not_send_one_long_pass_back_to_its_start(x2):
    data, options = cropfeed.open(x2), {"crop": 8, "batch_size": 2}
    unbroken, resumed = data.batches(**options), data.batches(**options, start_step=3)
    list(islice(unbroken, 2)), list(islice(resumed, 2))
    assert same(list(islice(resumed, 2)), list(islice(unbroken, 3, 5)))


def test_a_remainder_is_served_unless_dropped(x2):
    data, options = cropfeed.open(x2), {"crop": 8, "batch_size": 3, "epochs": 1, "outputs": "target"}
    assert [len(batch) for batch in data.batches(**options)] == [3, 3, 1]
    assert [len(batch) for batch in data.batches(**options, drop_remainder=True)] == [3, 3]
    assert (data.steps_per_epoch(3), data.steps_per_epoch(3, hosts=2), data.steps_per_epoch(1, crop=48)) == (3, 2, 4)


def test_without_shuffling_the_order_is_that_of_the_keys(x2):
    data = cropfeed.open(x2)
    assert keys_of(data.batches(crop=8, batch_size=3, epochs=2, shuffle=False, outputs="key")) == data.keys * 2


@pytest.fixture(scope="module")
def finely_sharded(photos, tmp_path_factory):
    out = tmp_path_factory.mktemp("fine")
    cropfeed.build("sr", photos, out, scale=2, shard_size=0.01)
    assert len(list(out.glob("train-*.tfrecord"))) > 3
    return out


@given(seed=SEEDS, threads=st.integers(1, 6))
def test_batches_do_not_depend_on_shard_size_or_threads(x2, finely_sharded, seed, threads):
    options = {"crop": 16, "batch_size": 4, "epochs": 5, "seed": seed, "outputs": EVERYTHING}
    plain = cropfeed.open(x2).batches(**options)
    threaded = cropfeed.open(finely_sharded).batches(**options, threads=threads)
    assert same(list(threaded), [plain[step] for step in range(len(plain))])


def test_small_images_can_be_skipped(x2):
    data = cropfeed.open(x2)
    (batch,) = data.batches(crop=48, batch_size=8, epochs=2, small="skip", outputs=EVERYTHING)
    assert sorted(batch["key"]) == sorted(["0.png", "1.png", "3.png", "5.png"] * 2)
    assert_batch_is_right(batch, data, 2)


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    source, out = tmp_path_factory.mktemp("other"), tmp_path_factory.mktemp("out")
    write_images(source, {"a.png": (20, 30), "b.png": (30, 20)})
    cropfeed.build("sr", source, out, scale=2)
    return out


def test_a_list_of_datasets_shows_each_example_once_an_epoch(x2, other):
    data = cropfeed.open([x2, other])
    for batch in data.batches(crop=8, batch_size=9, epochs=6, outputs=EVERYTHING):
        assert sorted(batch["key"]) == data.keys
        assert_batch_is_right(batch, data, 2)


@given(weight=st.floats(0.01, 100))
def test_weights_set_each_dataset_s_share(x2, other, weight):
    counts = Counter(cropfeed.open({x2: 1, other: weight}).batches(crop=8, batch_size=9000, outputs="key")[0])
    assert abs(counts["a.png"] + counts["b.png"] - 9000 * weight / (1 + weight)) <= 2
    assert abs(counts["a.png"] - counts["b.png"]) <= 1


def test_batches_can_be_sent_to_another_process(x2):
    batches = cropfeed.open(x2).batches(crop=8, batch_size=3)
    assert same(pickle.loads(pickle.dumps(batches))[5], batches[5])


@given(keep=st.sampled_from([lambda a: a, lambda a: a[1:, ::2], lambda a: a.T[0], memoryview, np.from_dlpack]))
def test_a_batch_or_a_view_that_is_kept_is_never_overwritten(x2, keep):
    stream = iter(cropfeed.open(x2).batches(crop=16, batch_size=4, outputs="target"))
    kept = []
    for step in range(120):
        part = keep(next(stream))
        if step % 3 == 0:
            kept.append((part, np.array(part)))
    assert all(np.array_equal(part, copy) for part, copy in kept)


def test_buffers_that_nothing_refers_to_are_reused(x2):
    batches = cropfeed.open(x2).batches(crop=16, batch_size=4, outputs="target")
    addresses = {batches[step].ctypes.data for step in range(20)}
    assert len(addresses) == 1
    assert addresses.pop() % 64 == 0


def test_the_sampler_names_the_steps_of_each_pass(x2):
    data, options = cropfeed.open(x2), {"crop": 8, "batch_size": 3, "epochs": 2, "start_step": 1}
    batches, wanted = data.batches(**options), data.batches(**options)
    sampler = batches.sampler()
    iter(sampler)
    for _ in range(2):
        assert same([batches[step] for step in sampler], list(wanted))
