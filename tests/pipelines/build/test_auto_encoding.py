"""What the encoding `auto`, which is the default, chooses."""

from dataclasses import replace

import pytest
from making import command, published_bytes

import cropfeed
from cropfeed.pipelines.build.job import describe_job
from cropfeed.pipelines.build.reruns import with_encoding_of
from cropfeed.records.manifest import Manifest
from cropfeed.storage.schemes import storage_at


def encodings_in(out):
    return {name: split.encoding for name, split in Manifest.read(storage_at(out)).splits.items()}


def test_the_limit_is_4_gb_and_raw_shards_keep_their_fingerprints(photos, tmp_path):
    job, _ = describe_job("sr", photos, tmp_path, tmp_path, scale=2)
    assert (job.encoding_for(3_999_999_999), job.encoding_for(4_000_000_000)) == ("raw", "tiles")
    # This is what the datasets that were built with `raw` as the default have hashed.
    assert job.shard_settings("raw")[1:] == ["sr", {"scale": 2, "alpha": "white"}]


@pytest.mark.parametrize(("spare_bytes", "chosen"), [(1, "raw"), (0, "tiles")])
def test_auto_gives_what_its_choice_gives_by_name(photos, tmp_path, monkeypatch, capsys, spare_bytes, chosen):
    named = cropfeed.build("sr", photos, tmp_path / "named", scale=2, shard_size=0.02, encoding=chosen)
    monkeypatch.setattr("cropfeed.pipelines.build.job.TILES_FROM_BYTES", named.raw_bytes + spare_bytes)
    for dry_run, words in ((["--dry-run"], "The encoding would be"), ([], "with the encoding")):
        assert command("build", "sr", photos, tmp_path / "auto", "--scale=2", "--shard-size=0.02", *dry_run) == 0
        assert f"{words} {chosen}" in capsys.readouterr().out

    def contents(out):
        receipts = {path.name for path in (out / ".cropfeed/receipts").iterdir()}
        return receipts, published_bytes(out), (out / "manifest.json").read_bytes()

    assert contents(tmp_path / "auto") == contents(tmp_path / "named")


def test_out_keeps_its_encoding_until_another_is_named(photos, tmp_path):
    cropfeed.build("sr", photos, tmp_path, scale=2, encoding="source")
    rerun = cropfeed.build("sr", photos, tmp_path, scale=2)
    assert (rerun.encoding, rerun.shards_written) == ("source", 0)
    assert cropfeed.build("sr", photos, tmp_path, scale=2, encoding="tiles").shards_written == 1
    cropfeed.build("sr", photos / "1.png", tmp_path, scale=2, split="val")
    assert encodings_in(tmp_path) == {"train": "tiles", "val": "tiles"}


@pytest.mark.parametrize(("split", "chosen"), [(None, "tiles"), ("val", "source"), ("test", "tiles")])
def test_earlier_tiles_become_tiles_and_each_split_keeps_its_own_encoding(photos, x2, tmp_path, split, chosen):
    old = Manifest.read(storage_at(x2))
    train = old.splits["train"]
    splits = {"val": replace(train, encoding="source"), "train": replace(train, encoding="earlier tiles")}
    job, _ = describe_job("sr", photos, tmp_path, tmp_path, scale=2, split=split)
    assert with_encoding_of(job, replace(old, splits=splits)).encoding == chosen
