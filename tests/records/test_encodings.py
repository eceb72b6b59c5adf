"""All encodings give the same batches, from a disk and from a server."""

import json
import multiprocessing
import os
import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from making import SHARED_DATA, command, needs_shared_data, noise, save
from object_stores import serving
from oracle import EVERYTHING, same
from PIL import Image
from slow_store import slow_store

import cropfeed

ENCODINGS = ("raw", "tiles", "source")
OPTIONS = st.fixed_dictionaries(
    {
        "crop": st.tuples(st.integers(1, 48), st.integers(1, 48)).map(lambda sides: (2 * sides[0], 2 * sides[1])),
        "batch_size": st.integers(1, 12),
        "seed": st.integers(0, 999),
        "augment": st.just(("hflip", "rot90")),
        "dtype": st.just("uint16"),
        "outputs": st.just(EVERYTHING),
    }
)


def picture(name, size, dtype=np.uint8):
    """Smooth in part, so that some tiles compress and some do not."""
    image = noise(name, size, dtype)
    image[: size[0] // 2] = (
        np.add.outer(np.arange(size[0] // 2), np.arange(size[1]))[..., None] + image[: size[0] // 2] % 4
    )
    return image


@pytest.fixture(scope="module", params=["sr", "grey", "stacked"])
def built(request, tmp_path_factory):
    """One folder with a dataset of each encoding. The largest image has two bands of tiles."""
    source, out = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("encodings")
    for name, size, dtype in [("a", (96, 96), np.uint8), ("b", (531, 301), np.uint8), ("c", (99, 147), np.uint16)]:
        save(source / f"{name}.png", picture(name, size, dtype))
    Image.fromarray(picture("d", (101, 130))).save(source / "d.jpg")
    options = {"recipe": "sr", "grey": request.param == "grey"}
    if request.param == "stacked":
        for path in list(source.iterdir()):
            low = cropfeed.read_image(path)[1::2, 1::2]
            for role in "xyz":
                save(source / role / f"{path.stem}.png", np.roll(low, ord(role), axis=1))
        options = {"recipe": "paired", "input": [role + "/{id}.*" for role in "xyz"], "target": "{id}.*"}
    for encoding in ENCODINGS:
        cropfeed.build(source=source, out=out / encoding, scale=2, encoding=encoding, shard_size=0.1, **options)
    return out


@pytest.fixture(autouse=True)
def retry_at_once(monkeypatch):
    monkeypatch.setattr("cropfeed.storage.http.RETRY_PAUSES", (0,) * 8)


@pytest.fixture(scope="module")
def served(built):
    with slow_store(built, drops=0.1) as url:
        yield url


@settings(max_examples=12)
@given(options=OPTIONS, step=st.integers(0, 99))
def test_the_same_batches_bit_for_bit(built, served, tmp_path, options, step):
    wanted = cropfeed.open(built / "raw").batches(**options)[step]
    for encoding in ENCODINGS:
        for data in (built / encoding, f"{served}/{encoding}"):
            assert same(cropfeed.open(data).batches(**options)[step], wanted)
    assert same(cropfeed.open(f"{served}/tiles", cache=tmp_path, cache_size=1).batches(**options)[step], wanted)


def test_the_same_whole_images_and_mixtures(built, served):
    raw = cropfeed.open(built / "raw")
    for encoding in ("tiles", "source"):
        data = cropfeed.open(built / encoding)
        assert same(list(data), list(raw))
        assert same(list(data.eval_batches()), list(raw.eval_batches()))
    options = {"crop": 32, "batch_size": 12, "epochs": 2}
    mixed = cropfeed.train_dataset([built / "tiles", f"{served}/source", f"{served}/raw"], **options)
    assert same(list(mixed), list(cropfeed.open([built / "raw"] * 3).batches(**options)))
    mixed = cropfeed.open([built / "tiles", built / "raw", f"{served}/tiles"]).batches(**options)
    assert same(list(mixed), list(cropfeed.open([built / "raw"] * 3).batches(**options)))
    assert cropfeed.verify(f"{served}/tiles") == []


@pytest.fixture(scope="module")
def tiled(tmp_path_factory):
    source, out = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("tiled")
    save(source / "a.png", picture("a", (500, 1000)))
    cropfeed.build("compress", source, out, encoding="tiles")
    return out


def test_the_same_batches_from_object_stores(bucket, tiled):
    address, options = bucket.upload(tiled, "data"), {"crop": 64, "batch_size": 3}
    batches = cropfeed.open(address).batches(**options)
    bucket.proxy.requests.clear()
    bucket.proxy.faults = 0.3
    assert same(
        [batches[step] for step in range(4)], [cropfeed.open(tiled).batches(**options)[step] for step in range(4)]
    )
    assert bucket.proxy.injected
    spans = [span.removeprefix("bytes=").split("-") for _, _, span in bucket.proxy.requests]
    assert max(int(last) - int(first) for first, last in spans) < 500_000


@needs_shared_data
def test_tiles_are_at_most_5_percent_larger_than_the_pngs_of_set5(tmp_path):
    report = cropfeed.build("compress", SHARED_DATA / "set5/HR", tmp_path, min_size=1, encoding="tiles")
    assert report.stored_bytes <= 1.05 * sum(path.stat().st_size for path in (SHARED_DATA / "set5/HR").iterdir())


def test_source_keeps_a_jpeg_as_it_is_and_the_encoding_can_change_in_place(tmp_path):
    (tmp_path / "in").mkdir()
    Image.fromarray(picture("d", (101, 130))).save(tmp_path / "in/d.jpg")
    cropfeed.build("sr", tmp_path / "in", tmp_path / "out", scale=4)
    raw = cropfeed.open(tmp_path / "out")[0]
    cropfeed.build("sr", tmp_path / "in", tmp_path / "out", scale=4, encoding="source")
    (shard,) = tmp_path.glob("out/*.tfrecord")
    assert (tmp_path / "in/d.jpg").read_bytes() in shard.read_bytes()
    assert same(cropfeed.open(tmp_path / "out")[0], raw)


def read_through_cache(url, folder, seed):
    batches = cropfeed.open(url, cache=folder, cache_size=1).batches(crop=96, batch_size=4, seed=seed)
    return [batches[step] for step in range(20)]


def test_processes_share_a_cache_that_is_too_small_and_never_pass_its_cap(tiled, tmp_path):
    with slow_store(tiled) as url, multiprocessing.get_context("spawn").Pool(2) as pool:
        results = pool.map(partial(read_through_cache, url, tmp_path), range(2))
    for seed, batches in enumerate(results):
        assert same(batches, read_through_cache(tiled, None, seed))
    assert 0 < sum(path.stat().st_size for path in tmp_path.glob("*/*")) <= 1e6


def test_a_cache_spares_the_network_and_survives_damage(tiled, tmp_path):
    with slow_store(tiled) as url:
        data = cropfeed.open(url, cache=tmp_path)
        wanted = data[0]
        next(tmp_path.glob("*/*")).write_bytes(b"torn")
        for slot in tmp_path.glob("*/*"):
            slot.write_bytes(slot.read_bytes()[:-1] + b"?")
        assert same(data[0], wanted)
    assert same(data[0], cropfeed.open(tiled)[0])


def test_remote_faults_are_named(photos, tiled, tmp_path):
    out = shutil.copytree(tiled, tmp_path / "copy")
    (shard,) = out.glob("*.tfrecord")
    with slow_store(tmp_path) as url:
        with pytest.raises(cropfeed.Error, match="nothing does not exist"):
            cropfeed.open(f"{url}/nothing")
        with pytest.raises(cropfeed.Error, match="can only be loaded"):
            cropfeed.build("sr", photos, f"{url}/new", scale=2)
        os.truncate(shard, shard.stat().st_size - 1)
        with pytest.raises(cropfeed.DamagedDataset, match=f"{shard.name} has .* bytes instead of"):
            cropfeed.open(f"{url}/copy")[0]
    without_ranges = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tiled))
    with serving(without_ranges), pytest.raises(cropfeed.Error, match="does not serve ranges"):
        cropfeed.open(f"http://127.0.0.1:{without_ranges.server_port}")[0]


def test_bench_says_the_rate_and_the_limit(tiled, capsys):
    command("bench", tiled, "--seconds=0.2", "--json")
    found = json.loads(capsys.readouterr().out)
    assert found["samples_per_second"] > 0
    assert found["limit"] in ("processor", "disk")
    with slow_store(tiled, delay=0.3) as url:
        command("bench", url, "--seconds=0.2")
    assert "network" in capsys.readouterr().out
