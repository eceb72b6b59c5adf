"""Each option gives the same batches in NumPy and in tf.data, and resumes exactly."""

import json
from itertools import islice

from oracle import leaves, same

import cropfeed


def test_it_resumes_from_a_state_a_step_and_a_sample(case):
    data, options = cropfeed.open(case[0]), case[1]
    batches, served, states = data.batches(**options), [], []
    for batch in islice(batches, 7):
        served.append(batch)
        states.append(json.loads(json.dumps(batches.state_dict())))
    for step in (1, 3, 4):
        resumed = data.batches(**options, threads=3)
        resumed.load_state_dict(states[step - 1])
        starts = ({"start_step": step}, {"start_sample": states[step - 1]["sample"]})
        for way in (resumed, *(data.batches(**options, **start) for start in starts)):
            assert same(list(islice(way, 7 - step)), served[step:])
        assert same(batches[step], served[step])


def test_tf_data_gives_the_same_batches(case):
    path, options = case
    wanted = list(islice(cropfeed.open(path).batches(**options), 1, 6))
    dataset = cropfeed.train_dataset(path, **options, start_step=1)
    found = list(dataset.take(5).as_numpy_iterator())
    assert [leaf.tolist() for leaf in leaves(found)] == [leaf.tolist() for leaf in leaves(wanted)]
    assert same(found[0][0], wanted[0][0])
    assert dataset.element_spec[0].shape[-1] == wanted[0][0].shape[-1]
