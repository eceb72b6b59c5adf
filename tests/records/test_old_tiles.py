"""Tiles of format version 1 still give the same batches, also beside new ones."""

import json
import shutil
import warnings
from dataclasses import replace

import numpy as np
import pytest
from imagecodecs import zstd_encode
from making import ROOT, save, write_images
from oracle import same
from tile_tools import varied
from web_server import web_server

import cropfeed
from cropfeed.records.encodings import WRITERS
from cropfeed.records.manifest import OLD_TILES, Manifest
from cropfeed.storage.schemes import storage_at

RELEASED = ROOT / "tests/released/version-1"
pytestmark = pytest.mark.filterwarnings("ignore:.*format version 1")


def write_old_tiles(given):
    """An encoder written from docs/format.md, since the released datasets are only one tile wide."""
    image, tiles = given.image, []
    corners = [(top, left) for top in range(0, image.shape[0], 48) for left in range(0, image.shape[1], 48)]
    for number, (top, left) in enumerate(sorted(corners, key=lambda corner: (corner[0] // 384, corner[1], corner[0]))):
        values = np.diff(np.diff(image[top:, left:][:48, :48].astype(int), axis=0, prepend=0), axis=1, prepend=0)
        if image.shape[2] % 3 == 0:
            values[..., 0::3] -= values[..., 1::3]
            values[..., 2::3] -= values[..., 1::3]
        planes = [values] if image.itemsize == 1 else [values + 128, (values + 128) >> 8]
        frames = [plane.astype(np.uint8).tobytes() for plane in planes]
        frames[-1] += number.to_bytes(4, "little")
        tiles.append(b"".join(map(zstd_encode, frames)))
    return np.cumsum([4 * len(tiles) + 4, *map(len, tiles)]).astype("<u4").tobytes() + b"".join(tiles)


def build_old(source, out, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(WRITERS, "tiles", write_old_tiles)
        cropfeed.build("compress", source, out, min_size=1, encoding="tiles", **options)
    manifest = Manifest.read(storage_at(out))
    splits = {name: replace(split, encoding=OLD_TILES) for name, split in manifest.splits.items()}
    (out / "manifest.json").write_bytes(replace(manifest, splits=splits).serialize())


def version_and_encodings(out):
    content = json.loads((out / "manifest.json").read_text())
    return content["format_version"], {name: split["encoding"] for name, split in content["splits"].items()}


@pytest.mark.parametrize("grey", [False, True])
def test_the_same_batches_as_raw(tmp_path, grey):
    save(tmp_path / "in/a.png", varied((451, 110, 3), np.uint8))
    save(tmp_path / "in/b.png", varied((96, 147, 3), np.uint16))
    build_old(tmp_path / "in", tmp_path / "old", grey=grey)
    cropfeed.build("compress", tmp_path / "in", tmp_path / "raw", min_size=1, grey=grey)
    assert version_and_encodings(tmp_path / "old") == (1, {"train": "tiles"})
    raw, options = cropfeed.open(tmp_path / "raw"), {"crop": (70, 50), "batch_size": 40, "dtype": "uint16"}
    with web_server(tmp_path) as server:
        for old in (cropfeed.open(tmp_path / "old"), cropfeed.open(f"{server.url}/old")):
            assert same(list(old), list(raw))
            assert same(old.batches(**options)[0], raw.batches(**options)[0])


def test_damage_is_not_served(tmp_path):
    out = shutil.copytree(RELEASED / "tiles", tmp_path / "out")
    (shard,), (row, *_) = out.glob("*.tfrecord"), np.load(next(out.glob("*.index")))
    content = bytearray(shard.read_bytes())
    content[row["target/offset"] + row["target/length"] // 2] ^= 1
    shard.write_bytes(content)
    with pytest.raises(cropfeed.DamagedDataset, match=shard.name):
        cropfeed.open(out)[0]


def test_a_split_of_new_tiles_can_be_added_and_only_the_old_one_warns_once(tmp_path):
    out = shutil.copytree(RELEASED / "tiles", tmp_path / "my data")
    images = write_images(tmp_path / "in", {"a.png": (20, 70)})
    cropfeed.build("sr", tmp_path / "in", out, scale=2, encoding="tiles", split="val")
    assert version_and_encodings(out) == (2, {"train": "tiles-v1", "val": "tiles"})
    assert same(list(cropfeed.open(out)), list(cropfeed.open(RELEASED / "raw")))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        (_, (target,)), *_ = cropfeed.open(out).eval_batches(dtype="uint16")
        assert caught == []
        cropfeed.open(out).batches(crop=2, batch_size=1)
        cropfeed.open(out).eval_batches(split="train")
    np.testing.assert_array_equal(target, images["a.png"] * np.uint16(257))
    (warning,) = caught
    assert f"`cropfeed convert '{out}' --encoding tiles`" in str(warning.message)
    assert warning.filename == __file__


def test_a_dataset_without_new_tiles_stays_at_version_1(x2):
    assert version_and_encodings(x2) == (1, {"train": "raw"})
