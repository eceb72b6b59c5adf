"""The `tiles` encoding is what the manual says, and no tile is served unless it is the one that was stored."""

import os
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from making import noise, save, write_images
from oracle import same
from tile_tools import KEY, MANUAL, read_crop, varied
from web_server import web_server

import cropfeed
from cropfeed.records import tfrecord
from cropfeed.records.encodings import tiles

# Each of these compiles two kernels.
KINDS = st.sampled_from([(channels, dtype) for channels in (1, 3, 9) for dtype in ("u1", "u2")] + [(10, "u1")])


@settings(max_examples=60)
@given(
    size=st.tuples(st.integers(1, 50) | st.integers(500, 540), st.integers(1, 140)),
    kind=KINDS,
    cheap_bytes=st.sampled_from([0, 1000, 1 << 30]),
    data=st.data(),
)
def test_any_image_comes_back_from_the_kernel_and_from_the_decoder_in_the_manual(size, kind, cheap_bytes, data):
    image = varied((*size, kind[0]), kind[1], data.draw(st.integers(0, 99)))
    stored = tiles.encode(image, "target", KEY)
    whole = MANUAL["decode_tiles"](stored.tobytes(), image.shape, image.dtype, b"target", KEY)
    np.testing.assert_array_equal(whole, image, strict=True)
    top, left = (data.draw(st.integers(0, side - 1)) for side in size)
    rows, columns = (data.draw(st.integers(1, side - start)) for side, start in zip(size, (top, left), strict=True))
    for box in ((top, left, rows, columns), (0, 0, *size)):
        found = read_crop(stored, image.shape, image.dtype, box, cheap_bytes)
        np.testing.assert_array_equal(found, image[box[0] :, box[1] :][: box[2], : box[3]], strict=True)


def test_the_decoder_in_the_manual_reads_a_record_from_its_features(tmp_path):
    save(tmp_path / "in/a.png", image := varied((40, 100, 3), np.uint16))
    cropfeed.build("compress", tmp_path / "in", tmp_path / "out", min_size=1, encoding="tiles")
    features = tfrecord.parse(tfrecord.unframe(next(tmp_path.glob("out/*.tfrecord")).read_bytes()))
    key, pixels, dtype = (bytes(features[name][0]) for name in ("key", "target/pixels", "target/dtype"))
    found = MANUAL["decode_tiles"](pixels, features["target/shape"], dtype.decode(), b"target", key)
    np.testing.assert_array_equal(found, image, strict=True)
    assert len(pixels) < 0.8 * image.nbytes


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("shape", [(16, 16, 1), (17, 65, 1), (65, 17, 3), (600, 3, 3), (1, 700, 3), (300, 200, 3)])
def test_noise_grows_by_less_than_8_percent(shape, dtype):
    image = noise("a", shape[:2], dtype)[..., : shape[2]]
    assert image.nbytes < len(tiles.encode(image, "target", KEY)) < 1.08 * image.nbytes


def places(out, role="target"):
    """Returns the only shard, and where the pixels of each example start and end in it."""
    (shard,), rows = out.glob("*.tfrecord"), np.load(next(out.glob("*.index")))
    return shard, np.c_[rows[f"{role}/offset"], rows[f"{role}/offset"] + rows[f"{role}/length"]].tolist()


def changed(sound, rng):
    """Returns the bytes with one of the changes that disks, networks and programs make."""
    data, kind = sound.copy(), rng.integers(6)
    length = int(rng.choice([1, 2, 4, 8, 32, 128, 512]))
    start, other = rng.integers(len(data) - length, size=2)
    here, there = slice(start, start + length), slice(other, other + length)
    if kind == 0:
        count = rng.integers(1, 4)
        data[rng.integers(len(data), size=count)] ^= np.uint8(1 << rng.integers(8))
    elif kind == 1:
        data[here] = rng.integers(256, size=length)
    elif kind == 2:
        data[here] = rng.choice([0, 255])
    elif kind == 3:
        data[here], data[there] = sound[there], sound[here]
    elif kind == 4:
        data[start:] = np.roll(sound[start:], 1)
    else:
        data[rng.integers(36)] ^= np.uint8(1 << rng.integers(8))  # In the table.
    return changed(sound, rng) if np.array_equal(data, sound) else data


def test_of_10000_changes_none_is_served(tmp_path):
    save(tmp_path / "in/a.png", varied((50, 70, 3), np.uint8))
    cropfeed.build("compress", tmp_path / "in", tmp_path / "out", min_size=1, encoding="tiles")
    shard, [(start, end)] = places(tmp_path / "out")
    sound, rng = np.fromfile(shard, np.uint8)[start:end], np.random.default_rng(0)
    batches = cropfeed.open(tmp_path / "out").eval_batches(dtype="uint8")
    wanted, refused = batches[0], 0
    # The loader has the file mapped, so it sees each change.
    with shard.open("r+b") as file:
        for _ in range(10_000):
            os.pwrite(file.fileno(), changed(sound, rng), start)
            try:
                batches[0]
            except cropfeed.DamagedDataset as error:
                refused += shard.name in str(error)
        os.pwrite(file.fileno(), sound, start)
    assert refused == 10_000
    assert same(batches[0], wanted)


@pytest.fixture(scope="module")
def pairs_of_noise(tmp_path_factory):
    """All its records have one length, and so have all its images and all their tiles."""
    folder = tmp_path_factory.mktemp("noise")
    write_images(folder / "in", {f"{role}/{name}.png": (32, 128) for role in "xy" for name in "abc"})
    cropfeed.build("paired", folder / "in", folder / "out", input="x/{id}.png", target="y/{id}.png", encoding="tiles")
    return folder / "out"


@pytest.mark.parametrize("swapped", ["tiles", "tiles of two examples", "table entries", "roles", "records"])
def test_sound_bytes_in_the_place_of_others_are_never_served(pairs_of_noise, tmp_path, swapped):
    out = shutil.copytree(pairs_of_noise, tmp_path / "out")
    (shard, [(first, end), (second, _), _]), [(first_input, _), *_] = places(out), places(out, "input")[1]
    table, tile = 20, 4 + 16 * 64 * 3
    one, other, length = {
        "tiles": (first + table, first + table + tile, tile),
        "tiles of two examples": (first + table, second + table, tile),
        "table entries": (first, first + 8, 8),
        "roles": (first, first_input, end - first),
        "records": (0, second - first, second - first),
    }[swapped]
    data = bytearray(shard.read_bytes())
    data[one : one + length], data[other : other + length] = data[other : other + length], data[one : one + length]
    shard.write_bytes(data)
    with web_server(tmp_path) as server:
        for data in (cropfeed.open(out), cropfeed.open(f"{server.url}/out")):
            with pytest.raises(cropfeed.DamagedDataset, match=shard.name):
                data[0]
            with pytest.raises(cropfeed.DamagedDataset, match=shard.name):
                data.eval_batches(crop=16)[0]
            assert same(data[2], cropfeed.open(pairs_of_noise)[2])


def test_a_batch_fetches_a_tile_again_that_was_cached_while_it_was_damaged(pairs_of_noise, tmp_path):
    out = shutil.copytree(pairs_of_noise, tmp_path / "out")
    shard, [_, (start, _), _] = places(out)
    sound = shard.read_bytes()
    shard.write_bytes(sound[: start + 100] + b"damage" + sound[start + 106 :])
    with web_server(tmp_path) as server:
        batches = cropfeed.open(f"{server.url}/out", cache=tmp_path / "cache").eval_batches()
        # The first example shares a block of the cache with the damage.
        batches[0]
        shard.write_bytes(sound)
        assert same(batches[1], cropfeed.open(pairs_of_noise).eval_batches()[1])


def test_windows_of_frames_are_the_same_as_from_raw(tmp_path):
    for number in range(5):
        save(tmp_path / f"in/clip/{number}.png", varied((40, 150, 3), np.uint8, number))
    for encoding in ("raw", "tiles"):
        cropfeed.build("video", tmp_path / "in", tmp_path / encoding, scale=2, encoding=encoding)
    for more in ({}, {"stack": "time"}, {"degrade": ()}, {"degrade": cropfeed.GaussianNoise(5)}):
        options = {"crop": 32, "batch_size": 6, "frames": 3} | more
        mixed, raw = (cropfeed.open([tmp_path / name, tmp_path / "raw"]) for name in ("tiles", "raw"))
        assert same(mixed.batches(**options)[0], raw.batches(**options)[0])
