"""Our bytes against TensorFlow's and NumPy's own readers and writers."""

import gc
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from making import code_blocks

import cropfeed
from cropfeed.records import tfrecord
from cropfeed.records.index import Index, row_type

FEATURES = st.dictionaries(
    st.text("abc/", min_size=1, max_size=200), st.binary(max_size=20_000) | st.lists(st.integers(0, 2**62), min_size=1)
)


def test_the_documented_snippet_reads_the_shards_with_stock_tensorflow(photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cropfeed.build("sr", photos, "data/x4", scale=4, shard_size=0.02)
    names = {}
    exec(code_blocks("docs/format.md", "python")[0], names)
    read = {key.decode(): (low, high) for key, low, high in names["examples"].as_numpy_iterator()}
    data = cropfeed.open("data/x4")
    assert sorted(read) == data.keys
    for key, (low, high) in read.items():
        np.testing.assert_array_equal(low, data[key]["input"], strict=True)
        np.testing.assert_array_equal(high, data[key]["target"], strict=True)


def test_numpy_reads_the_index_without_pickle(x2):
    (index,) = x2.glob("*.index")
    assert np.load(index, allow_pickle=False)["target/height"].tolist() == [48, 66, 40, 64, 40, 56, 44]


@given(FEATURES)
def test_examples_agree_with_protobuf_both_ways(features):
    chunks, offsets = tfrecord.serialize(features)
    ours = b"".join(chunks)
    theirs = tf.train.Example.FromString(ours)
    parsed = tfrecord.parse(memoryview(theirs.SerializeToString()))
    assert set(parsed) == set(features)
    for name, value in features.items():
        if isinstance(value, list):
            assert list(theirs.features.feature[name].int64_list.value) == parsed[name] == value
        else:
            assert list(theirs.features.feature[name].bytes_list.value) == parsed[name] == [value]
            assert ours[offsets[name] :].startswith(value)


def test_negative_numbers_floats_and_other_bytes_are_parsed_as_tensorflow_writes_them():
    example = tf.train.Example()
    example.features.feature["negative"].int64_list.value[:] = [-1, 2]
    example.features.feature["float"].float_list.value[:] = [0.5]
    content = memoryview(example.SerializeToString())
    assert tfrecord.parse(content) == {"negative": [-1, 2], "float": []}
    with pytest.raises(ValueError, match="cannot parse"):
        tfrecord.parse(content[:-1])


@given(st.lists(st.binary(max_size=300)))
def test_framing_equals_tensorflow_s(tmp_path, payloads):
    with tf.io.TFRecordWriter(str(tmp_path / "records")) as writer:
        for payload in payloads:
            writer.write(payload)
    assert (tmp_path / "records").read_bytes() == b"".join(b"".join(tfrecord.frame([one])) for one in payloads)


def test_threads_may_parse_indexes_while_garbage_is_collected():
    stored = Index(np.zeros(3, row_type(["input", "target"], True)), np.zeros(0, np.uint8)).serialize()

    def parse(depth):
        return parse(depth - 1) if depth else len(Index.parse(np.frombuffer(stored, np.uint8)).rows)

    def let_other_threads_run(*_):
        time.sleep(1e-4)

    thresholds = gc.get_threshold()
    gc.callbacks.append(let_other_threads_run)
    gc.set_threshold(50)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(parse, range(20))) == [3] * 20
    finally:
        gc.callbacks.remove(let_other_threads_run)
        gc.set_threshold(*thresholds)
