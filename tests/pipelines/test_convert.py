import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from built_datasets import add_statistics, manifest_of, served
from making import ROOT, command, published_bytes, write_images
from oracle import same

import cropfeed
from cropfeed.pipelines.convert import job
from cropfeed.records.output import Output
from cropfeed.storage.local import LocalStorage
from cropfeed.storage.schemes import storage_at


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Two raw splits of several shards, with both depths, an odd name and a bad example. Its SOURCE is gone."""
    folder = tmp_path_factory.mktemp("built")
    write_images(folder / "in", {f"train/{number}.png": (20 + 2 * number, 70) for number in range(6)})
    write_images(folder / "in", {"train/deep \udcff.png": (30, 20), "val/a.png": (10, 12)}, np.uint16)
    (folder / "in/val/bad.png").write_bytes(b"no image")
    cropfeed.build("sr", folder / "in", folder / "out", scale=2, encoding="raw", shard_size=0.008, skip_bad=True)
    shutil.rmtree(folder / "in")
    add_statistics(folder / "out")
    return folder / "out"


@pytest.fixture
def out(built, tmp_path):
    return shutil.copytree(built, tmp_path / "out")


@pytest.mark.parametrize(
    "released", sorted(ROOT.glob("tests/released/*/*")), ids=lambda path: f"{path.parent.name}/{path.name}"
)
def test_a_released_dataset_converts_with_equal_batches(released, tmp_path):
    out = shutil.copytree(released, tmp_path / "out")
    options = {"frames": 1} if manifest_of(out).is_video else {}
    for encoding in ("tiles", "raw"):
        cropfeed.convert(out, encoding=encoding)
        assert {split.encoding for split in manifest_of(out).splits.values()} == {encoding}
        assert same(served(out, **options), served(released, **options))
        assert cropfeed.verify(out) == []


def test_there_and_back_gives_the_files_of_the_build(built, out, capsys):
    before, shown, opened = manifest_of(out), [], cropfeed.open(out)
    shards = sum(len(split.shards) for split in before.splits.values())
    report = cropfeed.convert(out, encoding="tiles", progress=lambda *counts: shown.append(counts))
    assert (report.splits, report.shards_written, report.shards_reused) == ({"train": 7, "val": 1}, shards, 0)
    assert shards > 3 and shown[-1] == (8, 8)
    assert report.stored_bytes == sum(path.stat().st_size for path in out.glob("*.tfrecord")) != report.bytes_before
    assert replace(manifest_of(out), splits=before.splits) == before and before.sources[0].left_out
    assert same(served(out, normalize=True), served(built, normalize=True))
    # A program that opened the dataset earlier can still find its statistics.
    assert same(opened.eval_batches(normalize=True)[0], cropfeed.open(built).eval_batches(normalize=True)[0])
    assert command("convert", out, "--encoding", "raw") == 0
    assert "Converted 8 examples (train 7, val 1) to raw" in capsys.readouterr().out
    assert published_bytes(out) == published_bytes(built) and manifest_of(out) == before
    assert same(served(out, normalize=True), served(built, normalize=True))
    assert (out / "stats/transform_fn/saved_model.pb").read_bytes() == b"model"


def test_a_video_keeps_its_clips_and_gaps_and_a_later_build_updates_it(tmp_path):
    frames = [f"{clip}/{number}.png" for clip in ("a", "é") for number in (1, 2, 3, 5, 6)]
    write_images(tmp_path / "in", frames)
    for encoding in ("source", "tiles"):
        cropfeed.build("video", tmp_path / "in", tmp_path / encoding, scale=2, encoding=encoding)
    cropfeed.convert(tmp_path / "source", encoding="tiles")
    assert published_bytes(tmp_path / "source") == published_bytes(tmp_path / "tiles")
    write_images(tmp_path / "in", ["a/7.png"])
    report = cropfeed.build("video", tmp_path / "in", tmp_path / "source", scale=2, encoding="tiles")
    assert (report.added, report.removed, cropfeed.verify(tmp_path / "source")) == (1, 0, [])


def test_only_the_splits_that_have_another_encoding_are_written(out, photos, capsys):
    cropfeed.build("sr", photos, out, scale=2, split="test", encoding="tiles")
    kept = manifest_of(out).splits["test"]
    assert cropfeed.convert(out, encoding="tiles").splits.keys() == {"train", "val"}
    assert manifest_of(out).splits["test"] == kept
    assert cropfeed.build("sr", photos, out, scale=2, split="test", encoding="tiles").shards_written == 0
    stamps = storage_at(out).files()
    assert command("convert", out, "--encoding=tiles") == 0
    assert "has the encoding tiles already" in capsys.readouterr().out
    assert storage_at(out).files() == stamps


def test_a_conversion_in_a_bucket_gives_the_same_files(bucket, tmp_path):
    out = shutil.copytree(ROOT / "tests/released/version-1/video", tmp_path / "out")
    address = bucket.upload(out, "out")
    for place in (out, address):
        assert cropfeed.convert(place, encoding="tiles").shards_written == 1
    assert bucket.published_bytes("out") == published_bytes(out) and manifest_of(address) == manifest_of(out)


def test_an_interrupted_conversion_shows_no_new_shard_and_resumes(built, out, monkeypatch, capsys):
    write_again, written = job.write_again, []

    def write_two(*arguments):
        if len(written) == 2:
            raise KeyboardInterrupt
        written.append(write_again(*arguments))
        return written[-1]

    with monkeypatch.context() as patch:
        patch.setattr(job, "write_again", write_two)
        assert command("convert", out, "--encoding=tiles") == 130
    assert "The same command goes on" in capsys.readouterr().err
    assert published_bytes(out) == published_bytes(built)
    assert cropfeed.convert(out, encoding="tiles").shards_reused == 2


@pytest.mark.parametrize("stop", ["stats/stats.json", "manifest.json", "replaced/"])
def test_a_conversion_that_stops_in_its_commit_leaves_a_whole_dataset(built, out, monkeypatch, stop):
    def failing(real):
        def operation(self, *arguments):
            if any(stop in argument for argument in arguments if isinstance(argument, str)):
                raise OSError(5, "Input/output error")
            real(self, *arguments)

        return operation

    with monkeypatch.context() as patch, pytest.raises(cropfeed.Error, match="Input/output error"):
        for name in ("write", "move"):
            patch.setattr(LocalStorage, name, failing(getattr(LocalStorage, name)))
        cropfeed.convert(out, encoding="tiles")
    assert same(served(out, normalize=True), served(built, normalize=True))
    assert cropfeed.convert(out, encoding="tiles").shards_written == 0
    assert published_bytes(out).keys() == manifest_of(out).file_names()
    assert same(served(out, normalize=True), served(built, normalize=True))


def test_a_runner_may_repeat_every_step_after_the_commit(built, out, monkeypatch):
    commit = Output.commit

    def commit_and_repeat(output, manifest, receipts):
        commit(output, manifest, receipts)
        monkeypatch.setattr(Output, "commit", commit)
        (running,) = jobs
        again = [one for old in job._list_shards(None, running) for one in job._convert_shard(old, 1, running)]
        job._commit(None, [one for receipt in again for one in job._publish_shard(receipt, True, running)], running)
        assert manifest_of(out) == manifest

    jobs, transform = [], job.ConvertDataset
    monkeypatch.setattr(job, "ConvertDataset", lambda *arguments: jobs.append(arguments[0]) or transform(*arguments))
    monkeypatch.setattr(Output, "commit", commit_and_repeat)
    cropfeed.convert(out, encoding="tiles")
    assert same(served(out, normalize=True), served(built, normalize=True))


def test_damage_is_not_given_a_new_checksum(out):
    before, shard = manifest_of(out), next(out.glob("val-*.tfrecord"))
    content = bytearray(shard.read_bytes())
    content[-20] ^= 1
    shard.write_bytes(content)
    with pytest.raises(cropfeed.DamagedDataset, match=shard.name):
        cropfeed.convert(out, encoding="tiles")
    assert manifest_of(out) == before


def test_raw_shards_that_cannot_fit_are_refused(tmp_path, monkeypatch):
    out = shutil.copytree(ROOT / "tests/released/version-1/source", tmp_path / "out")
    needed = sum(image.nbytes for example in cropfeed.open(out) for image in example.values())
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=needed - 1))
    with pytest.raises(cropfeed.Error, match=f"needs {needed / 1000:.3g} kB"):
        cropfeed.convert(out, encoding="raw")


def test_wrong_requests_are_explained_and_change_nothing(built, out, tmp_path):
    for place, options, message in [
        (out, {"encoding": "source"}, "Run the build again with encoding='source'"),
        (out, {"encoding": "tile"}, "Did you mean 'tiles'"),
        (out, {"encoding": "tiles", "beam_args": ["--runner=None"]}, "--runner cannot be"),
        (tmp_path / "nothing", {"encoding": "tiles"}, "does not exist"),
        ("http://127.0.0.1:9/data", {"encoding": "tiles"}, "can only be loaded"),
    ]:
        with pytest.raises(cropfeed.Error, match=message):
            cropfeed.convert(place, **options)
    with Output(storage_at(out)).locked(), pytest.raises(cropfeed.Error, match="Another build is writing"):
        cropfeed.convert(out, encoding="tiles")
    assert published_bytes(out) == published_bytes(built) and not (tmp_path / "nothing").exists()
