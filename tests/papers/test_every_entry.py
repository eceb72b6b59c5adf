"""Every loader on the page gives the same batches through tf.data and NumPy, and resumes exactly in both."""

import json
import re
from itertools import islice

import pytest
from oracle import same
from paper_recipes.page import ENTRIES, PAGE


def test_no_call_on_the_page_is_missed():
    assert len(ENTRIES) == len(re.findall(r"cropfeed\.(train|eval)_dataset\(", PAGE))
    assert all(entry in ENTRIES.values() for entry in PAGE.split("\n## ") if "```" in entry)


@pytest.mark.parametrize("name", ENTRIES)
def test_both_front_ends_agree_and_resume(page, name):
    call = page[name]
    batches = call.batches(threads=1)
    loop = iter(batches)
    first = next(loop)
    state = json.dumps(batches.state_dict())
    second = next(loop)
    assert not same(first, second)
    assert same(next(iter(call.dataset())), first)

    resumed = call.batches()
    resumed.load_state_dict(json.loads(state))
    assert same(next(iter(resumed)), second)
    assert same(next(iter(call.dataset(start_step=1))), second)


@pytest.mark.parametrize("name", ["restormer", "dual_pixel"])
def test_a_schedule_resumes_across_a_change_of_stage(page, name):
    call = page[name]
    batches = call.batches(start_step=155_998)
    loop = iter(batches)
    next(loop)
    state, rest = batches.state_dict(), list(islice(loop, 3))
    assert [target.shape[:2] for _, target in rest] == [(5, 160), (4, 192), (4, 192)]

    resumed = call.batches()
    resumed.load_state_dict(state)
    assert same(list(islice(resumed, 3)), rest)
    assert same(list(call.dataset(start_step=155_999).take(3)), rest)
