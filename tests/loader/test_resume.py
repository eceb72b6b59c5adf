"""A loader's place: ranks, states, start_sample, and looks at a batch."""

import json
import pickle
import shutil
from itertools import islice

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from making import write_images
from oracle import same

import cropfeed
from cropfeed.loader.steps import Steps

NAMED = {"crop": 8, "outputs": ("key", "info")}


def samples_of(batches):
    return [(key, *box) for keys, info in batches for key, box in zip(keys, info["box"].tolist(), strict=True)]


def through_json(state):
    return json.loads(json.dumps(state))


@given(size=st.integers(1, 60), batch_size=st.integers(1, 7), hosts=st.integers(1, 6), data=st.data())
def test_hosts_that_share_the_remainder_take_every_sample_in_equally_many_batches(size, batch_size, hosts, data):
    def positions(first_sample):
        shares = [Steps(0, first_sample, size, batch_size, (host, hosts), "share") for host in range(hosts)]
        assert len({steps.count for steps in shares}) == 1
        parts = np.array([steps.batches(0, 99)[1:] for steps in shares]).transpose(2, 0, 1)
        return shares[0], [[list(range(*part)) for part in step] for step in parts]

    steps, whole = positions(0)
    assert all(1 <= len(batch) <= batch_size for step in whole for batch in step)
    served = [position for step in whole for batch in step for position in batch]
    assert served == list(range(size - size % hosts if batch_size == 1 or size < hosts else size))
    taken = data.draw(st.integers(0, steps.count))
    assert positions(int(steps.starts(np.array(taken))))[1] == whole[taken:]


@given(
    sizes=st.tuples(st.integers(1, 5), st.integers(1, 5)),
    hosts=st.tuples(st.integers(1, 3), st.integers(1, 3)),
    taken=st.integers(0, 9),
    looks=st.tuples(st.integers(0, 2), st.integers(0, 3)),
)
def test_a_state_survives_looks_and_a_change_of_batch_size_and_hosts(x2, sizes, hosts, taken, looks):
    data = cropfeed.open(x2)
    first = data.batches(**NAMED, batch_size=sizes[0], shard=(hosts[0] - 1, hosts[0]))
    for _ in range(looks[0]):
        next(iter(first))
    running = iter(first)
    list(islice(running, taken + 1))
    next(iter(first))
    state = through_json(first.state_dict())

    shares = [data.batches(**NAMED, batch_size=sizes[1], shard=(host, hosts[1])) for host in range(hosts[1])]
    for batches in shares:
        batches.load_state_dict(state)
        for _ in range(looks[1]):
            next(iter(batches))
    served = samples_of(batch for step in islice(zip(*shares, strict=True), 4) for batch in step)
    stream = samples_of([data.batches(**NAMED, batch_size=300)[looks[0], 0]])
    assert served == stream[(taken + 1) * sizes[0] * hosts[0] :][: len(served)]


@given(batch_size=st.integers(1, 8), stop=st.integers(0, 20), seed=st.integers(0, 9))
def test_a_finite_run_goes_on_like_an_unbroken_one_wherever_it_stops(x2, batch_size, stop, seed):
    def run(state, done):
        batches = cropfeed.open(x2).batches(**NAMED, batch_size=batch_size, epochs=2, seed=seed)
        if state:
            batches.load_state_dict(state)
        for number in range(done, 3):
            for batch in batches:
                yield batch, through_json(batches.state_dict()), number
            yield None, through_json(batches.state_dict()), number + 1

    unbroken = list(run(None, 0))
    assume(stop < len(unbroken))
    assert same(
        [batch for batch, _, _ in run(*unbroken[stop][1:]) if batch], [b for b, _, _ in unbroken[stop + 1 :] if b]
    )


def test_a_look_in_the_middle_of_a_pass_is_part_of_the_state(x2):
    unbroken, resumed = (cropfeed.open(x2).batches(**NAMED, batch_size=2, epochs=1) for _ in "12")
    running = iter(unbroken)
    next(running), next(iter(unbroken))
    resumed.load_state_dict(unbroken.state_dict())
    assert same([list(resumed), list(resumed)], [list(running), list(unbroken)])


def test_a_state_survives_another_crop_and_another_encoding(photos, x2, tmp_path):
    cropfeed.build("sr", photos, tmp_path, scale=2, encoding="source", shard_size=0.01)
    first = cropfeed.open(x2).batches(crop=8, batch_size=3, epochs=1, outputs="key")
    before = list(next(iter(first)))
    second = cropfeed.open(tmp_path).batches(crop=32, batch_size=2, epochs=1, outputs="key")
    second.load_state_dict(first.state_dict())
    assert sorted(before + [key for keys in second for key in keys]) == cropfeed.open(x2).keys


@pytest.mark.parametrize("change", ["files", "crop", "weights"])
def test_other_examples_begin_a_new_pass_and_say_so(photos, x2, tmp_path, change):
    path, options = x2, {"crop": 8, "batch_size": 2, "epochs": 1, "small": "skip"}
    first = cropfeed.open(x2).batches(**options)
    next(iter(first))
    if change == "files":
        write_images(shutil.copytree(photos, tmp_path / "in"), ["new.png"])
        cropfeed.build("sr", tmp_path / "in", path := tmp_path / "out", scale=2)
    data = cropfeed.open({path: 2} if change == "weights" else path)
    options["crop"] = 48 if change == "crop" else 8
    resumed, wanted = data.batches(**options), data.batches(**options, start_pass=1)
    with pytest.warns(UserWarning, match="examples have changed.*new pass"):
        resumed.load_state_dict(first.state_dict())
    for epoch in range(2):
        resumed.set_epoch(epoch)
        assert same(list(resumed), list(wanted))


@pytest.mark.parametrize("state", [None, {}, {"step": 3}, "negative"])
def test_a_foreign_state_is_refused(x2, state):
    batches = cropfeed.open(x2).batches(crop=8, batch_size=2)
    with pytest.raises(cropfeed.Error, match="state"):
        batches.load_state_dict(batches.state_dict() | {"sample": -1} if state == "negative" else state)


def test_evaluation_resumes_once(x2):
    first, second = (cropfeed.open(x2).eval_batches(outputs="key") for _ in "12")
    list(islice(first, 5))
    second.load_state_dict(first.state_dict())
    assert [len(list(second)) for _ in "12"] == [2, 7]


@pytest.mark.parametrize("epochs", [None, 10])
@pytest.mark.parametrize("start", [{"start_step": 25}, {"start_sample": 50}, {"start_step": 25, "start_pass": 0}])
def test_a_look_does_not_move_a_start_that_was_given(x2, epochs, start):
    data, options = cropfeed.open(x2), {"crop": 8, "batch_size": 2, "epochs": epochs}
    resumed = data.batches(**options, **start)
    next(iter(resumed))
    assert same(list(islice(resumed, 11)), list(islice(data.batches(**options), 25, 36)))


def test_a_program_that_only_looks_does_not_get_one_batch_for_ever(x2):
    batches = cropfeed.open(x2).batches(**NAMED, batch_size=2, start_step=0)
    assert len({tuple(samples_of([next(iter(batches))])) for _ in range(10)}) == 7


@pytest.mark.parametrize("epochs", [None, 3])
def test_start_sample_may_lie_inside_a_batch(x2, epochs):
    data, options = cropfeed.open(x2), NAMED | {"batch_size": 4, "epochs": epochs}
    wanted = samples_of(islice(data.batches(**options), 9))[5:][:16]
    assert samples_of(islice(data.batches(**options, start_sample=5), 4)) == wanted


def test_wrong_starts_are_refused(x2):
    data, options = cropfeed.open(x2), {"crop": 8, "batch_size": 2, "epochs": 1}
    with pytest.raises(cropfeed.Error, match="start_sample=8 is past the end: a pass has 7"):
        data.batches(**options, start_sample=8)
    with pytest.raises(cropfeed.Error, match="Give one of them"):
        data.batches(**options, start_sample=2, start_step=1)


def test_set_epoch_names_the_pass_and_keeps_the_place_in_a_resumed_one(x2):
    data, options = cropfeed.open(x2), {"crop": 8, "batch_size": 2, "epochs": 1}
    batches, by_hand = data.batches(**options), data.batches(**options, start_step=1)
    for epoch in (5, 2, 2):
        batches.set_epoch(epoch)
        assert same(list(batches), list(data.batches(**options, start_pass=epoch)))
    by_hand.set_epoch(3)
    assert same(list(by_hand), list(data.batches(**options, start_pass=3))[1:])
    next(iter(batches))
    for epoch, wanted in ((3, {"start_pass": 3, "start_step": 1}), (4, {"start_pass": 4})):
        resumed = data.batches(**options)
        resumed.load_state_dict(batches.state_dict())
        resumed.set_epoch(epoch)
        assert same(list(resumed), list(data.batches(**options, **wanted)))


def test_a_copy_in_another_process_keeps_the_place(x2):
    batches = cropfeed.open(x2).batches(crop=8, batch_size=2, epochs=1)
    list(batches)
    assert same(list(pickle.loads(pickle.dumps(batches))), list(batches))


def test_training_finds_its_rank_even_after_the_batches_were_made(x2, monkeypatch):
    data, options = cropfeed.open(x2), {"crop": 8, "batch_size": 2, "epochs": 4}
    batches, alone, evaluation = data.batches(**options), list(data.batches(**options)), list(data.eval_batches())
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert len(batches) == 7
    assert same(list(batches), alone[1::2])
    assert same(batches[2], alone[5])
    assert same(list(data.batches(**options, shard=(0, 1))), alone)
    assert same(list(data.eval_batches()), evaluation)
    assert same(list(cropfeed.train_dataset(x2, **options)), alone)
    monkeypatch.setenv("RANK", "2")
    with pytest.raises(cropfeed.Error, match="RANK=2 and WORLD_SIZE=2"):
        data.batches(**options)
