"""Threads, runs and blocks change no batch, and neither does finding a whole block's pixels at once."""

import os
import shutil
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from making import write_images
from oracle import same

import cropfeed
from cropfeed.loader import crops, parallelism
from cropfeed.records.shard_bytes import MappedShards

OPTIONS = [
    {"crop": 16},
    {"crop": 48, "small": "pad"},
    {"crop": 8, "rescale": (1, 0.5)},
    {"crop": 16, "degrade": cropfeed.GaussianNoise(9), "outputs": ("input", "input2", "target")},
    {"crop": 16, "degrade": (cropfeed.Blur(1), cropfeed.Resize()), "outputs": ("input2", "target")},
    {"crop": 16, "degrade": lambda image, rng: image + rng.random()},
    {"schedule": {0: {"crop": 8}, 3: {"crop": 16, "batch_size": 2}, 10: {"crop": 12}}, "mixup": 1.2},
    {"crop": None, "batch_size": 1},
]


@pytest.fixture(scope="module")
def stored(photos, x2, tmp_path_factory):
    cropfeed.build("sr", photos, tiles := tmp_path_factory.mktemp("tiles"), scale=2, encoding="tiles")
    for path in (x2, tiles):
        # Only records that have been checked are found a block at a time.
        list(cropfeed.open(path).eval_batches())
    return {"raw": x2, "tiles": tiles}


def pretend(patch, is_warm, **limits):
    patch.setattr(MappedShards, "is_warm", lambda _: is_warm)
    for name, value in limits.items():
        patch.setattr(parallelism, name, value)


@given(
    st.sampled_from(OPTIONS),
    st.sampled_from([("raw",), ("tiles",), ("tiles", "raw")]),
    st.booleans(),
    st.integers(1, 9),
    st.integers(1, 60_000),
    st.integers(1, 4),
)
def test_every_division_of_the_work_gives_the_same_batches(stored, options, encodings, is_warm, threads, size, runs):
    options = {"batch_size": 3, "epochs": None} | options
    with pytest.MonkeyPatch.context() as patch:
        pretend(patch, False, _BYTES_PER_RUN=1)
        one_by_one = cropfeed.open([stored["raw"]] * len(encodings)).batches(**options)
        wanted = [one_by_one[step] for step in range(25)]
        pretend(patch, is_warm, _BYTES_PER_RUN=size, _RUNS_PER_BLOCK=runs)
        batches = cropfeed.open([stored[name] for name in encodings]).batches(**options, threads=threads)
        assert same(list(islice(batches, 25)), wanted)


@pytest.mark.parametrize("options", OPTIONS[-2:])
def test_tf_data_takes_apart_runs_of_batches_that_differ_in_shape(x2, options):
    options = {"batch_size": 3, "epochs": 5, "outputs": ("input", "target", "key")} | options
    wanted = list(cropfeed.open(x2).batches(**options))
    found = list(cropfeed.train_dataset(x2, **options).as_numpy_iterator())
    assert same(
        [(*images, keys.astype(str).tolist()) for *images, keys in found], [(*b[:2], list(b[2])) for b in wanted]
    )


@pytest.mark.parametrize("encoding", ["raw", "tiles"])
def test_a_run_of_a_warm_dataset_reads_nothing_and_is_one_call(stored, monkeypatch, encoding):
    pretend(monkeypatch, True)
    batches = cropfeed.open(stored[encoding]).batches(crop=16, batch_size=4)
    batches[0]
    calls, run = [], crops.run_crop_kernels
    monkeypatch.setattr(crops, "run_crop_kernels", lambda given: calls.append(len(given)) or run(given))
    monkeypatch.delattr(MappedShards, "load")
    batches[1]
    assert calls == [2]


@pytest.mark.parametrize("degrade", [None, cropfeed.GaussianNoise(1)])
@pytest.mark.parametrize(("encoding", "place"), [("raw", 100), ("tiles", 100), ("tiles", 1)])
def test_damage_in_a_block_stops_only_the_batch_that_it_concerns(tmp_path, monkeypatch, encoding, place, degrade):
    """The places are in an image's pixels, and in its table of tiles."""
    write_images(tmp_path / "in", {f"{name}.png": (16, 64) for name in "abc"})
    cropfeed.build("compress", tmp_path / "in", tmp_path / "sound", min_size=1, encoding=encoding)
    out = shutil.copytree(tmp_path / "sound", tmp_path / "out")
    (shard,), rows = out.glob("*.tfrecord"), np.load(next(out.glob("*.index")))
    with shard.open("r+b") as file:
        os.pwrite(file.fileno(), b"damage", int(rows["target/offset"][1]) + place)
    pretend(monkeypatch, True)
    sound, damaged = (cropfeed.open(path).eval_batches(degrade=degrade) for path in (tmp_path / "sound", out))
    assert same([damaged[0], damaged[2]], [sound[0], sound[2]])
    with pytest.raises(cropfeed.DamagedDataset, match=shard.name):
        damaged[1]


@pytest.mark.parametrize(
    ("cores", "memory", "threads"), [(2, 24e9, 2), (64, 512e9, 32), (64, 2e9, 2), (8, 64e9, 8), (1, 1e9, 1)]
)
def test_a_degradation_uses_the_cores_as_far_as_memory_allows(x2, monkeypatch, cores, memory, threads):
    pretend(monkeypatch, False, usable_cores=lambda: cores, usable_memory=lambda: memory)
    batches = cropfeed.open(x2).batches(crop=256, small="pad", batch_size=8, degrade=cropfeed.GaussianNoise(5))
    chosen, batch_bytes = batches._filler.parallelism, sum(array.nbytes for array in batches[0])
    assert chosen.threads == threads
    in_flight = (threads + 3 + 2 * chosen.spare_threads) * chosen.run_length * batch_bytes
    assert in_flight <= memory / 32 or (chosen.run_length, chosen.spare_threads) == (1, 0)
