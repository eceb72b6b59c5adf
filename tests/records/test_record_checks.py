"""No pixel of a damaged record is served, and no record is checked twice."""

import shutil

import numpy as np
import pytest
from making import noise, write_images
from oracle import same
from PIL import Image
from web_server import web_server

import cropfeed
from cropfeed.records import tfrecord

READERS = {
    "example": lambda out: list(cropfeed.open(out)),
    "crop": lambda out: cropfeed.open(out).batches(crop=2, batch_size=7, outputs=("input",))[0],
    "evaluation": lambda out: list(cropfeed.open(out).eval_batches()),
    "audit": cropfeed.audit,
}


def change_a_byte(out, row=3, role="target", place=0.5):
    """Returns the shard, which must be the only one."""
    (shard,), row = out.glob("*.tfrecord"), np.load(next(out.glob("*.index")))[row]
    content = bytearray(shard.read_bytes())
    content[int(row[f"{role}/offset"] + place * row[f"{role}/length"])] ^= 1
    shard.write_bytes(content)
    return shard


@pytest.mark.parametrize("reader", READERS)
def test_a_changed_byte_in_a_raw_shard_is_never_served(x2, tmp_path, reader):
    out = shutil.copytree(x2, tmp_path / "out")
    list(cropfeed.open(out))
    shard = change_a_byte(out)
    for _ in range(2):
        with pytest.raises(cropfeed.Error, match=f"{shard.name} has a damaged record"):
            READERS[reader](out)


def test_a_changed_byte_in_a_remote_raw_shard_is_never_served_and_spares_the_other_records(x2, tmp_path):
    change_a_byte(shutil.copytree(x2, tmp_path / "out"))
    with web_server(tmp_path) as server:
        with pytest.raises(cropfeed.DamagedDataset, match="has a damaged record"):
            READERS["crop"](f"{server.url}/out")
        assert same([cropfeed.open(f"{server.url}/out")[row] for row in (2, 4)], list(cropfeed.open(x2))[2:5:2])


def test_a_changed_jpeg_that_still_decodes_is_never_served(tmp_path):
    (tmp_path / "in").mkdir()
    Image.fromarray(noise("a", (32, 32))).save(tmp_path / "in/a.jpg")
    cropfeed.build("compress", tmp_path / "in", tmp_path / "out", min_size=1, encoding="source")
    (shard,) = tmp_path.glob("out/*.tfrecord")
    content = bytearray(shard.read_bytes())
    content[content.index(b"\xff\xdb") + 5] += 9  # The first value of a quantization table.
    shard.write_bytes(content)
    with pytest.raises(cropfeed.DamagedDataset, match="has a damaged record"):
        cropfeed.open(tmp_path / "out")[0]


def test_a_sound_record_in_the_place_of_another_is_never_served(tmp_path):
    write_images(tmp_path / "in", ["a.png", "b.png", "c.png"])
    cropfeed.build("sr", tmp_path / "in", tmp_path / "out", scale=2)
    (shard,) = tmp_path.glob("out/*.tfrecord")
    shard.write_bytes(np.fromfile(shard, np.uint8).reshape(3, -1)[[1, 0, 2]].tobytes())
    with pytest.raises(cropfeed.DamagedDataset, match="holds another example"):
        cropfeed.open(tmp_path / "out")[0]


def test_each_record_is_checked_once_in_a_process(x2, tmp_path, monkeypatch):
    out, checked, unframe = shutil.copytree(x2, tmp_path / "out"), [], tfrecord.unframe
    monkeypatch.setattr(tfrecord, "unframe", lambda record: checked.append(len(record)) or unframe(record))
    cropfeed.open(out)[5]
    assert len(checked) == 1
    for reader in ("crop", "example", "evaluation"):
        READERS[reader](out)
    assert (len(checked), sum(checked)) == (7, next(out.glob("*.tfrecord")).stat().st_size)
