"""A rerun never spoils the dataset that it updates, nor a program that is reading it."""

import json
import os
import pickle
import shutil
import time
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from making import command, noise, published_bytes, save, write_images
from oracle import same

import cropfeed


@pytest.fixture
def source(tmp_path):
    write_images(tmp_path / "in", [f"{folder}/{number}.png" for folder in ("a", "b/deep") for number in range(10)])
    return tmp_path / "in"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def build(source, out, tmp_path):
    def build(**options):
        for flag in ("list", "exclude"):
            if isinstance(options.get(flag), str):
                (tmp_path / flag).write_text(options[flag])
                options[flag] = tmp_path / flag
        return cropfeed.build("sr", source, out, **{"scale": 2, "shard_size": 0.002} | options)

    return build


@pytest.fixture
def refused(build, out):
    def refused(message, **options):
        before = published_bytes(out), (out / "manifest.json").read_bytes()
        for dry_run in (True, False):
            with pytest.raises(cropfeed.Error, match=f"(?s){message}.*overwrite=True"):
                build(**options, dry_run=dry_run)
        assert (published_bytes(out), (out / "manifest.json").read_bytes()) == before

    return refused


def test_a_rerun_without_the_options_that_selected_and_split_is_refused(build, refused, out, capsys):
    build(val_fraction=0.3, exclude="a/1.png")
    refused("lose the split val.*bring back excluded examples, such as a/1.png.*from val to train")
    refused("bring back excluded", val_fraction=0.3)
    refused("bring back excluded", val_fraction=0.3, exclude="a/2.png")
    refused("from train to val", val_fraction=0.6, exclude="a/1.png")
    command("inspect", out)
    assert f"--scale 2 --exclude {out.parent / 'exclude'} --val-fraction 0.3" in capsys.readouterr().out
    report = build(overwrite=True)
    assert (report.splits, build().added) == ({"train": 20}, 0)


def test_adding_files_or_exclusions_needs_no_overwrite(build, source, capsys, out):
    assert build(exclude="a/1.png").added is None
    write_images(source, ["c/new.png", "a/new.png"])
    report = build(exclude="a/1\nb/")
    assert (report.added, report.removed, report.examples) == (2, 10, 11)
    (source / "a/2.png").unlink()
    command("build", "sr", source, out, "--scale=2", f"--exclude={out.parent / 'exclude'}")
    assert "0 example(s) added, 1 removed" in capsys.readouterr().out


def test_a_list_may_grow_but_not_be_dropped_or_swapped(build, refused, tmp_path):
    build(list="a/1\nb/deep/1")
    assert build(list="a/1\na/2\nb/deep/1").added == 1
    refused("add 17 example.s. that the earlier list left out")
    (tmp_path / "test_list").write_text("a/7\nb/deep/7")
    refused("add 2 example.s. that the earlier list left out", list=tmp_path / "test_list")


@pytest.mark.parametrize("how", ["empty", "gone", "dangling folder", "dangling files"])
def test_losing_a_whole_folder_needs_overwrite(build, refused, source, how):
    build()
    shutil.rmtree(source / "b")
    if how == "dangling folder":
        (source / "b").symlink_to("/unmounted/b")
    elif how != "gone":
        (source / "b/deep").mkdir(parents=True)
    for number in range(10 * (how == "dangling files")):
        (source / f"b/deep/{number}.png").symlink_to("/unmounted/x.png")
    refused("lose every example in b/", skip_bad=True)
    assert build(overwrite=True, skip_bad=True).removed == 10


def test_so_does_losing_one_to_files_that_no_longer_decode(build, source, out):
    build()
    for path in source.glob("a/*"):
        content = path.read_bytes()
        path.write_bytes(content[:100] + b"x" + content[101:])
    with pytest.raises(cropfeed.Error, match="lose every example in a/"):
        build(skip_bad=True)
    assert len(cropfeed.open(out)) == 20


def test_split_folders_that_empty_or_trade_files(build, refused, source):
    (source / "a").rename(source / "train")
    (source / "b").rename(source / "val")
    write_images(source, ["train/deep/other.png"])
    build()
    (source / "val/deep/3.png").rename(source / "train/deep/3.png")
    refused("val/deep/3.png from val to train")
    shutil.rmtree(source / "val")
    refused("lose the split val")


def test_an_example_of_a_split_that_stays_does_not_enter_another(build, refused):
    build(split="train", list="a/")
    build(split="test", list="b/")
    refused("from test to train", split="train", list="a/\nb/deep/1")


@settings(max_examples=8)
@given(st.lists(st.sets(st.integers(0, 9), min_size=1), min_size=2, max_size=2))
def test_the_counts_are_the_differences_of_the_keys(tmp_path_factory, versions):
    folder = tmp_path_factory.mktemp("versions")
    for version in versions:
        shutil.rmtree(folder / "in", ignore_errors=True)
        write_images(folder / "in", [f"{number}.png" for number in version])
        report = cropfeed.build("sr", folder / "in", folder / "out", scale=2)
    assert (report.added, report.removed) == (len(versions[1] - versions[0]), len(versions[0] - versions[1]))


def test_overwrite_retries_bad_examples(build, monkeypatch):
    from cropfeed.transforms import bicubic

    def fail(*_):
        raise cropfeed.errors.BadExample("is refused by an old decoder")

    shrink, calls = bicubic.shrink, []
    with monkeypatch.context() as patch:
        patch.setattr(bicubic, "shrink", lambda *given: fail() if calls.append(1) or len(calls) < 4 else shrink(*given))
        assert build(skip_bad=True, beam_args=["--direct_num_workers=1"]).examples == 17
    assert build(skip_bad=True, overwrite=True).examples == 20


def change_every_image(source, version):
    for path in source.rglob("*.png"):
        save(path, noise(f"{version} {path}", (8, 12)))


def test_an_open_dataset_goes_on_with_the_replaced_files(build, source, out, capsys):
    build(val_fraction=0.3)
    data, old_files = cropfeed.open(out), published_bytes(out)
    batches, val = data.batches(crop=8, batch_size=4), list(cropfeed.open(out).eval_batches())
    before = batches[7]
    change_every_image(source, 1)
    report = build(val_fraction=0.3)
    assert report.replaced_bytes == sum(map(len, old_files.values()))
    assert not old_files.keys() & published_bytes(out).keys()
    assert same(list(data.eval_batches()), val)
    assert same(pickle.loads(pickle.dumps(batches))[7], before)
    command("clean", out)
    assert capsys.readouterr().out.startswith("Freed 1")
    assert build(val_fraction=0.3).replaced_bytes == 0
    with pytest.raises(cropfeed.Error, match="rebuilt since it was opened"):
        data.eval_batches()


def test_no_update_deletes_a_file_that_may_be_mapped(build, source, out):
    """Over NFS, that kills the reader. Here a deleted file is seen to have no name left."""
    build()
    opened = []
    for version in (1, 1, 2, 1, 2):
        opened += [os.open(out / name, os.O_RDONLY) for name in published_bytes(out)]
        change_every_image(source, version)
        build()
    assert all(os.fstat(descriptor).st_nlink for descriptor in opened)
    for descriptor in opened:
        os.close(descriptor)


def test_replaced_files_go_after_a_day(build, source, monkeypatch):
    build()
    change_every_image(source, 1)
    kept, now = build().replaced_bytes, time.time()
    for hours, expected in ((23, kept), (25, 0)):
        monkeypatch.setattr(time, "time", lambda hours=hours: now + hours * 3600)
        assert build().replaced_bytes == expected
    assert kept > 0


def test_replaced_files_go_sooner_if_a_build_needs_the_room(build, source, out, monkeypatch):
    def used():
        paths = {*out.rglob("*.tfrecord"), *out.glob(".cropfeed/replaced/**/*")}
        return sum(path.stat().st_size for path in paths if path.is_file())

    build()
    first = set(published_bytes(out))
    change_every_image(source, 1)
    build()
    change_every_image(source, 2)
    disk = used() + 1000
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=disk - used()))
    assert build().shards_reused == 0
    assert len(first & {path.name for path in out.rglob("*.tfrecord")}) < len(first) / 2


@pytest.mark.parametrize("encoding", ["raw", "tiles"])
def test_an_update_with_no_room_is_refused_before_it_writes(build, source, out, monkeypatch, encoding):
    build(encoding=encoding)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10))
    assert build(encoding=encoding, skip_bad=True).shards_written == 0
    change_every_image(source, 1)
    with pytest.raises(cropfeed.Error, match="10 bytes is free"):
        build(encoding=encoding)
    assert not list(out.glob(".cropfeed/work/*"))


def test_the_manifest_names_the_decoders_and_keeps_the_fields_of_its_version(build, out):
    build()
    (source,) = json.loads((out / "manifest.json").read_text())["sources"]
    assert {"imagecodecs", "simplejpeg", "tifffile", "pillow", "numba"} <= source["libraries"].keys()
    assert source.keys() == {
        "address",
        "options",
        "pairing",
        "added_as",
        "splits",
        "left_out",
        "dropped_small",
        "libraries",
    }
