"""Damage to a dataset gives a `cropfeed.Error` or a finding of `verify`, and never a crash."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from making import command, published_bytes

import cropfeed
from cropfeed.records.index import Index
from cropfeed.records.manifest import Manifest
from cropfeed.records.tfrecord import crc32c
from cropfeed.storage.schemes import storage_at


@pytest.fixture(scope="module")
def sound(photos, tmp_path_factory):
    out = tmp_path_factory.mktemp("sound")
    cropfeed.build("sr", photos, out, scale=2, shard_size=0.02)
    return out


def copy_of(sound, tmp_path):
    shutil.rmtree(tmp_path / "copy", ignore_errors=True)
    return shutil.copytree(sound, tmp_path / "copy")


def read_everything(out):
    data = cropfeed.open(out)
    return data.keys, list(data), list(data.eval_batches()), data.batches(crop=32, batch_size=50)[0]


DAMAGES = {
    "flip": lambda data, at, byte: data[:at] + bytes([data[at] ^ byte]) + data[at + 1 :],
    "cut": lambda data, at, byte: data[:at],
    "insert": lambda data, at, byte: data[:at] + bytes([byte]) + data[at:],
    "wipe": lambda data, at, byte: data[:at] + bytes([byte]) * (len(data) - at),
    "append": lambda data, at, byte: data + bytes([byte]) * 16,
}


@settings(max_examples=400)
@given(
    pattern=st.sampled_from(["manifest.json", "*.index", "*.tfrecord"]),
    damage=st.sampled_from(sorted(DAMAGES)),
    place=st.floats(0, 1, exclude_max=True),
    byte=st.integers(1, 255),
)
def test_damaged_bytes(sound, tmp_path, pattern, damage, place, byte):
    out = copy_of(sound, tmp_path)
    path = sorted(out.glob(pattern))[-1]
    before = path.read_bytes()
    path.write_bytes(after := DAMAGES[damage](before, int(place * len(before)), byte))
    try:
        read_everything(out)
    except cropfeed.Error as error:
        assert out.name in str(error)
    else:
        # Only white space may change unnoticed.
        assert after == before or (pattern == "manifest.json" and json.loads(after) == json.loads(before))
        return
    try:
        assert [path.name in finding for finding in cropfeed.verify(out)] == [True] * (after != before)
    except cropfeed.Error as error:
        assert "format version" in str(error)


@settings(max_examples=200)
@given(row=st.integers(0, 6), data=st.data())
def test_an_index_that_lies_under_a_right_checksum_never_leads_outside_a_shard(sound, tmp_path, row, data):
    out = copy_of(sound, tmp_path)
    manifest = Manifest.read(storage_at(out))
    split = manifest.splits["train"]
    index = Index.parse(np.fromfile(out / split.index.name, np.uint8))
    for column in data.draw(st.sets(st.sampled_from(index.rows.dtype.names), min_size=1, max_size=3)):
        index.rows[column][row] = data.draw(st.integers(0, np.iinfo(index.rows.dtype[column]).max))
    (out / split.index.name).write_bytes(content := index.serialize())
    split = replace(split, index=replace(split.index, crc32c=crc32c([content])))
    (out / "manifest.json").write_bytes(replace(manifest, splits={"train": split}).serialize())
    try:
        _, examples, *_ = read_everything(out)
    except cropfeed.DamagedDataset as error:
        assert "does not fit the shards" in str(error) or "has a damaged record" in str(error)
    else:
        assert [example["target"].shape for example in examples] == [
            one["target"].shape for one in cropfeed.open(sound)
        ]


@pytest.mark.parametrize("harm", ["missing", "short", "swapped", "index", "receipts"])
def test_a_rerun_mends(photos, sound, tmp_path, harm):
    out = copy_of(sound, tmp_path)
    first, second, *_ = sorted(out.glob("*.tfrecord"))
    if harm == "index":
        next(out.glob("*.index")).write_bytes(b"")
    elif harm == "missing":
        first.unlink()
    else:
        first.write_bytes(first.read_bytes()[:-1] if harm == "short" else second.read_bytes())
    for receipt in out.glob(".cropfeed/receipts/*") if harm == "receipts" else ():
        receipt.write_bytes(receipt.read_bytes()[:-3])
    with pytest.raises(cropfeed.DamagedDataset, match="run the build again"):
        cropfeed.open(out)
    cropfeed.build("sr", photos, out, scale=2, shard_size=0.02)
    assert published_bytes(out) == published_bytes(sound)


def test_verify_names_each_damaged_shard_and_its_advice_works(photos, sound, tmp_path, capsys):
    out = copy_of(sound, tmp_path)
    assert command("verify", out) == 0
    shards = sorted(out.glob("*.tfrecord"))[:2]
    for shard in shards:
        shard.write_bytes(DAMAGES["flip"](shard.read_bytes(), 1000, 1))
    assert command("verify", out) == 1
    printed = capsys.readouterr().out
    for shard in shards:
        assert f"{shard.name} has a damaged record at byte 0. Delete this file and run the build again" in printed
        shard.unlink()
    assert cropfeed.build("sr", photos, out, scale=2, shard_size=0.02).shards_written == 2
    assert cropfeed.verify(out) == []


def test_verify_names_a_damaged_index_beside_a_damaged_shard(sound, tmp_path):
    out = copy_of(sound, tmp_path)
    damaged = [min(out.glob("*.tfrecord")), min(out.glob("*.index"))]
    for path in damaged:
        path.write_bytes(DAMAGES["flip"](path.read_bytes(), 200, 1))
    assert [message.split()[0] for message in cropfeed.verify(out)] == list(map(str, damaged))


def test_a_damaged_manifest_is_mended_with_overwrite_and_a_newer_one_is_left_alone(photos, sound, tmp_path):
    out = copy_of(sound, tmp_path)
    (out / "manifest.json").write_text("{")
    with pytest.raises(cropfeed.Error, match="overwrite=True"):
        cropfeed.build("sr", photos, out, scale=2, shard_size=0.02)
    assert cropfeed.build("sr", photos, out, scale=2, shard_size=0.02, overwrite=True).shards_written == 0
    (out / "manifest.json").write_text('{"format_version": 99}')
    with pytest.raises(cropfeed.Error, match="Upgrade cropfeed"):
        cropfeed.build("sr", photos, out, scale=2, overwrite=True)
