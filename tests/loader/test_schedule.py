"""The option schedule."""

from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import EVERYTHING, assert_batch_is_right, same

import cropfeed
from cropfeed.loader.steps import ScheduledSteps

STAGES = {0: {"crop": 8, "batch_size": 4}, 2: {"crop": 12, "batch_size": 3}, 5: {"batch_size": 1}, 6: {"crop": 44}}


def test_the_crop_and_the_batch_size_change_and_the_stream_of_examples_does_not(x2):
    data, options = cropfeed.open(x2), {"small": "skip", "outputs": EVERYTHING, "epochs": 4}
    batches = data.batches(schedule=STAGES, **options)
    assert len(batches) == 8
    for _ in range(2):
        number = batches.state_dict()["pass_number"]
        served = list(batches)
        assert [batch["target"].shape[:2] for batch in served] == [(4, 8)] * 2 + [(3, 12)] * 3 + [
            (1, 12),
            (1, 44),
            (1, 44),
        ]
        (plain,) = data.batches(crop=44, batch_size=20, start_pass=number, **options)
        assert [key for batch in served for key in batch["key"]] == plain["key"].tolist()
        assert same(served, [batches[number, step] for step in range(8)])
        for batch in served:
            assert_batch_is_right(batch, data, 2)


def test_the_options_may_stand_for_step_0(x2):
    data, later = cropfeed.open(x2), {step: stage for step, stage in STAGES.items() if step}
    one, other = data.batches(schedule=later, **STAGES[0], small="pad"), data.batches(schedule=STAGES, small="pad")
    assert same(list(islice(one, 8)), list(islice(other, 8)))


@given(
    stages=st.lists(st.tuples(st.integers(1, 4), st.integers(1, 5)), min_size=2, max_size=4),
    hosts=st.integers(1, 3),
    first_sample=st.integers(0, 40),
    size=st.integers(41, 150),
)
def test_hosts_skip_and_repeat_no_sample_wherever_they_resume(stages, hosts, first_sample, size):
    lengths, sizes = zip(*stages, strict=True)
    schedule = tuple(zip(np.cumsum([0, *lengths]).tolist(), sizes, strict=False))
    shares = [
        ScheduledSteps(0, first_sample, size, sizes[0], (host, hosts), "serve", schedule=schedule)
        for host in range(hosts)
    ]
    served = []
    for step in range(shares[0].count):
        assert shares[0].starts(np.array(step)) == first_sample + len(served)
        for _, own, number in (share.locate(step) for share in shares if step < share.count):
            _, (start,), (end,) = own.batches(number, 1)
            served += range(start, end)
    assert served == list(range(first_sample, size))


def test_the_steps_are_those_of_all_hosts_together(x2):
    batches = cropfeed.open(x2).batches(schedule=STAGES, small="pad", shard=(1, 3), outputs="target")
    assert [batch.shape[:2] for batch in islice(batches, 7)] == [(4, 8)] * 2 + [(3, 12)] * 3 + [(1, 12), (1, 44)]
    assert batches.state_dict()["sample"] == 3 * 19


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"schedule": [8, 12]}, "Give a dict of steps"),
        ({"schedule": {0: {"crop": 8}}}, "batch_size is required"),
        ({"schedule": {-1: {"crop": 8}}}, "A step of schedule cannot be -1"),
        ({"schedule": {0: {"corp": 8}}}, "At step 0 of schedule, a name cannot be 'corp'.*Did you mean 'crop'"),
        ({"schedule": {0: STAGES[0], 9: {"crop": 9}}}, "crop=9 .* no multiple of the scale"),
        ({"schedule": STAGES, "crop": 16}, "crop=16 differs from step 0 of schedule"),
        ({"schedule": STAGES}, "crop=44 is larger than 2 of the 7"),
        ({"schedule": STAGES, "small": "pad", "epochs": 1}, "goes on to step 6, but a pass has only 2 steps"),
    ],
)
def test_a_wrong_schedule_is_named_before_the_first_batch(x2, options, message):
    with pytest.raises(cropfeed.Error, match=message):
        cropfeed.open(x2).batches(**options)
