"""OUT is never harmed: updates, resuming, overwriting, rivals, full disks and interruptions."""

import contextlib
import math
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
from making import noise, published_bytes, run_cropfeed, save, write_images
from oracle import same

import cropfeed
from cropfeed.records.output import Output
from cropfeed.storage.local import LocalStorage


@pytest.fixture
def source(tmp_path):
    write_images(tmp_path / "in", {f"{number:02}.png": (16, 16) for number in range(40)})
    return tmp_path / "in"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def build(source, out):
    def build(source=source, out=out, recipe="sr", **options):
        return cropfeed.build(recipe, source, out, **{"scale": 2, "shard_size": 0.004} | options)

    return build


def test_an_update_writes_few_shards_and_equals_a_fresh_build(build, source, out, tmp_path):
    shards = build().shards_written
    assert 6 <= shards <= 14
    assert (build().shards_written, build(skip_bad=True).shards_reused) == (0, shards)
    write_images(source, {"17b.png": (16, 16)})
    (source / "03.png").unlink()
    save(source / "30.png", noise("changed", (16, 16)))
    assert 3 <= build().shards_written <= 6
    build(out=tmp_path / "fresh")
    assert published_bytes(out) == published_bytes(tmp_path / "fresh")
    assert (out / "manifest.json").read_bytes() == (tmp_path / "fresh/manifest.json").read_bytes()


def test_files_swapped_by_renaming_are_noticed(build, source, out):
    for name in "ab":
        np.save(source / f"{name}.npy", noise(name, (8, 8)))
        os.utime(source / f"{name}.npy", (0, 0))
    build()
    for old, new in ("ac", "ba", "cb"):
        (source / f"{old}.npy").rename(source / f"{new}.npy")
    build()
    np.testing.assert_array_equal(cropfeed.open(out)["a.npy"]["target"], noise("b", (8, 8)))


def test_one_run_names_every_kind_of_bad_example_and_skip_bad_reuses_its_shards(build, source, out):
    whole = (source / "00.png").read_bytes()
    huge = bytearray(whole)
    huge[16:24] = (60_000).to_bytes(4) * 2
    damaged = {"empty.png": b"", "cut.png": whole[:-200], "text.jpg": b"hello", "huge.png": huge}
    damaged |= {"flipped.png": whole[:300] + b"x" + whole[301:], "phone.heic": b"\0\0\0\x18ftypheic" + bytes(99)}
    for name, content in damaged.items():
        (source / name).write_bytes(content)
    np.save(source / "pickled.npy", np.array([{}]), allow_pickle=True)
    (source / "link.png").symlink_to("nowhere")
    os.mkfifo(source / "pipe.png")
    names = sorted([*damaged, "pickled.npy", "link.png", "pipe.png"])

    def cap_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))

    result = run_cropfeed("build", "sr", source, out, "--scale=2", "--shard-size=0.004", preexec_fn=cap_memory)
    assert result.returncode == 1
    assert all(f"  {name}: " in result.stderr for name in names), result.stderr
    assert not published_bytes(out)
    report = build(skip_bad=True)
    assert (report.examples, report.shards_written, [bad.key for bad in report.bad]) == (40, 0, names)
    assert "left out cut.png" in run_cropfeed("inspect", out).stdout
    with pytest.raises(cropfeed.BadExamples):
        build()
    assert len(cropfeed.open(out)) == 40


def test_no_examples_is_an_error_even_with_skip_bad(build, source, tmp_path):
    with pytest.raises(cropfeed.Error, match=r"no examples \(40 smaller than min_size=256"):
        cropfeed.build("compress", source, tmp_path / "out")
    with pytest.raises(cropfeed.Error, match=r"too small to shrink(.|\n)*no sound example remains"):
        build(scale=17, skip_bad=True)


@pytest.mark.parametrize(("failures", "works"), [(2, True), (99, False)])
def test_a_failed_read_is_retried_and_never_marks_a_file_bad(build, monkeypatch, failures, works):
    read, tries = LocalStorage.read, []

    def flaky(self, path, *span):
        if path == "07.png" and len(tries) < failures:
            tries.append(path)
            raise OSError(5, "Input/output error")
        return read(self, path, *span)

    monkeypatch.setattr(LocalStorage, "read", flaky)
    monkeypatch.setattr("cropfeed.storage.base.RETRY_PAUSES", (0, 0, 0))
    if not works:
        with pytest.raises(cropfeed.Error, match=r"Cannot read .*07.png: Input/output error"):
            build(skip_bad=True)
        monkeypatch.undo()
    assert build(skip_bad=True).examples == 40


def test_any_file_name_and_linked_folders(tmp_path):
    source = tmp_path / "my [in] {x}"
    names = [
        "a b.png",
        "[1].png",
        "{id}.png",
        "猫/é.png",
        "new\nline.png",
        os.fsdecode(b"\xff\xfe/caf\xe9.png"),
        "x.gz.png",
    ]
    images = write_images(source, names)
    images["linked/far.png"] = write_images(tmp_path / "elsewhere", ["far.png"])["far.png"]
    (source / "linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(source)
    for name, target in {"self": ".", "up": "..", "knot": "knot"}.items():
        (source / "猫" / name).symlink_to(target)
    for arguments in (["build", "sr", source, source / "out", "--scale=2"], ["inspect", source / "out", "--json"]):
        result = run_cropfeed(*arguments)
        assert result.returncode == 0, result.stderr
    data = cropfeed.open(source / "out")
    assert data.keys == sorted(images) == [key[0] for key in data.eval_batches(outputs="key")]
    assert same([data[key]["target"] for key in images], list(images.values()))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scale": 4}, r"scale 2 \(now 4\)"),
        ({"grey": True}, "channels"),
        ({"alpha": "drop"}, r"alpha white \(now drop\)"),
        ({"target": "0{n}.png"}, "target unset"),
        ({"recipe": "denoise", "scale": None, "min_size": 8}, r"recipe sr \(now denoise\)"),
    ],
)
def test_options_that_change_pixels_need_overwrite(build, out, tmp_path, options, message):
    build()
    before = published_bytes(out)
    with pytest.raises(cropfeed.Error, match=f"{message}.*overwrite=True"):
        build(**options)
    assert published_bytes(out) == before
    build(**options, overwrite=True)
    build(**options, out=tmp_path / "fresh")
    assert published_bytes(out) == published_bytes(tmp_path / "fresh")


def test_splits_are_added_and_replaced_one_at_a_time(build, out, tmp_path):
    def keys(split):
        return cropfeed.open(out, split).keys

    write_images(tmp_path, ["first/train/a.png", "second/b.png"])
    build(val_fraction=0.3)
    with pytest.raises(cropfeed.Error, match=r"SOURCE .*\(now .*first\).*overwrite=True"):
        build(tmp_path / "first")
    build(tmp_path / "first", split="set5")
    assert (len(keys("train") + keys("val")), keys("set5")) == (40, ["train/a.png"])
    assert build(overwrite=True).splits == {"train": 40}
    assert keys("set5") == ["train/a.png"]
    assert not list(out.glob("val-*"))
    with pytest.raises(cropfeed.Error, match="overwrite=True"):
        build(tmp_path / "second", split="set5")
    with pytest.raises(cropfeed.Error, match="split leaves train as it is"):
        build(tmp_path / "second", split="set5", scale=4, overwrite=True)
    build(tmp_path / "second", split="set5", overwrite=True)
    assert (len(keys("train")), keys("set5"), cropfeed.verify(out)) == (40, ["b.png"], [])
    assert build().shards_written == 0


@pytest.mark.parametrize("name", ["thesis.tex", "manifest.json", "train-00000.tfrecord", ".git"])
def test_other_people_s_files_are_refused_even_with_overwrite(build, out, name):
    out.mkdir()
    (out / name).write_text("mine")
    with pytest.raises(cropfeed.Error, match=f"did not write, such as {name}"):
        build(overwrite=True)
    assert [(path.name, path.read_text()) for path in out.iterdir()] == [(name, "mine")]


def test_notes_beside_a_dataset_stay_and_a_copy_without_the_hidden_folder_updates(build, out):
    build()
    shutil.rmtree(out / ".cropfeed")
    assert build().examples == len(cropfeed.open(out)) == 40
    (out / "notes.txt").write_text("mine")
    build(scale=4, overwrite=True)
    assert (out / "notes.txt").read_text() == "mine"


def test_a_second_build_at_once_is_refused(source, out):
    with Output(LocalStorage(out)).locked():
        result = run_cropfeed("build", "sr", source, out, "--scale=2")
    assert (result.returncode, "Another build is writing" in result.stderr) == (1, True)


def test_a_disk_that_is_too_small_is_refused_before_writing(build, out, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=20_000))
    with pytest.raises(cropfeed.Error, match=r"needs 46.4 kB in .* 20 kB is free"):
        build()
    assert not list(out.glob(".cropfeed/work/*"))


def test_a_write_that_fails_midway_leaves_the_old_dataset(build, source, out):
    build()
    before = published_bytes(out)
    write_images(source, {"large.png": (600, 600)})

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))

    result = run_cropfeed("build", "sr", source, out, "--scale=2", preexec_fn=limit_files)
    assert (result.returncode, result.stderr.count("\n"), "Make room" in result.stderr) == (1, 1, True)
    assert published_bytes(out) == before
    assert not list(out.glob(".cropfeed/work/*.partial"))


def test_ctrl_c_is_one_line_and_the_rerun_resumes(tmp_path, out):
    write_images(tmp_path, {"one.png": (500, 500)})
    (tmp_path / "in").mkdir()
    for number in range(400):
        (tmp_path / f"in/{number}.png").symlink_to(tmp_path / "one.png")
    arguments = ["-m", "cropfeed", "build", "sr", tmp_path / "in", out, "--scale=2", "--shard-size=2"]
    process = subprocess.Popen([sys.executable, *arguments], stderr=subprocess.PIPE, text=True)
    while len(list(out.glob(".cropfeed/receipts/*"))) < 2 and process.poll() is None:
        time.sleep(0.002)
    process.send_signal(signal.SIGINT)
    assert process.communicate()[1].endswith(
        "Interrupted. The same command goes on from the shards that are finished.\n"
    )
    assert process.returncode == 130
    assert cropfeed.build("sr", tmp_path / "in", out, scale=2, shard_size=2).shards_reused > 0
    shutil.rmtree(out)


@pytest.mark.parametrize("step", ["move", "remove", "write"])
@pytest.mark.parametrize("share", [0, 0.4, 0.99])
def test_an_update_that_stops_at_any_file_operation_leaves_a_whole_dataset(
    build, source, out, tmp_path, monkeypatch, step, share
):
    build()
    old = list(cropfeed.open(out))
    for path in list(source.iterdir())[::4]:
        save(path, noise(f"new {path.name}", (16, 16)))
    real, calls, survivors = getattr(LocalStorage, step), [], math.inf

    def dying(self, *arguments):
        calls.append(arguments)
        if len(calls) > survivors:
            raise OSError(5, "Input/output error")
        real(self, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(LocalStorage, step, dying)
        # The same update of a copy shows how many operations there are.
        build(out=shutil.copytree(out, tmp_path / "copy"))
        survivors = int(share * len(calls))
        calls.clear()
        with contextlib.suppress(cropfeed.Error):
            build()
    assert len(calls) > survivors
    between = list(cropfeed.open(out))
    build()
    new = list(cropfeed.open(out))
    assert not same(old, new)
    assert same(between, old) or same(between, new)
    assert cropfeed.verify(out) == []


def test_a_trainer_keeps_the_old_pixels_through_a_rebuild(build, source, out):
    build(val_fraction=0.3)
    data = cropfeed.open(out)
    batches = data.batches(crop=8, batch_size=40)
    before = batches[7]
    for path in source.iterdir():
        save(path, noise(f"new {path.name}", (16, 16)))
    build(val_fraction=0.3)
    assert same(batches[7], before)
    assert not same(cropfeed.open(out).batches(crop=8, batch_size=40)[7], before)
