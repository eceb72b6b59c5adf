"""What a build takes from SOURCE, into which split, and how it shows the names."""

import ctypes

import numpy as np
import pytest
import tensorflow as tf
from making import ROOT, command, noise, run_cropfeed, run_python, write_images

import cropfeed


def obey_permissions():
    """Takes from root the capabilities that override them. Other users have none to lose."""
    drop_from_bounding_set, dac_override, dac_read_search = 24, 1, 2
    for capability in (dac_override, dac_read_search):
        ctypes.CDLL(None).prctl(drop_from_bounding_set, capability)


def test_unreadable_system_folders_are_passed_over_and_others_are_not(tmp_path):
    source = tmp_path / "in"
    folders = ["lost+found", ".Trash-0", "a/System Volume Information", "a/.snapshot"]
    write_images(source, ["a/1.png", *(f"{folder}/x.png" for folder in folders)])
    (source / ".gvfs").symlink_to(source / ".Trash-0/x.png")
    for folder in folders:
        (source / folder).chmod(0)
    arguments = ["build", "sr", source, tmp_path / "out", "--scale=2"]
    result = run_cropfeed(*arguments, preexec_fn=obey_permissions)
    assert result.returncode == 0, result.stderr
    assert cropfeed.open(tmp_path / "out").keys == ["a/1.png"]
    (source / "private").mkdir(0)
    result = run_cropfeed(*arguments, preexec_fn=obey_permissions)
    assert (result.returncode, "private" in result.stderr) == (1, True)


def test_thumbnails_and_deleted_files_of_file_servers_are_no_examples(tmp_path):
    others = ["@eaDir/1.png/SYNOPHOTO_THUMB_S.jpg", "#recycle/2.png", "$Recycle.Bin/3.png", "lost+found/4.png"]
    write_images(tmp_path / "in", ["1.png", *others])
    report = cropfeed.build("sr", tmp_path / "in", tmp_path / "out", scale=2, dry_run=True)
    assert (report.first_examples, report.passed_over) == ([["1.png"]], {"hidden": 4})


def write_records(path):
    features = {
        "shape": tf.train.Feature(int64_list=tf.train.Int64List(value=[3, 8, 8])),
        "data": tf.train.Feature(bytes_list=tf.train.BytesList(value=[noise(path.name, (8, 8)).tobytes()])),
    }
    path.parent.mkdir(exist_ok=True)
    with tf.io.TFRecordWriter(str(path)) as writer:
        writer.write(tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString())


@pytest.mark.parametrize(
    ("pattern", "words", "splits"),
    [
        ("{}-00000-of-00001.tfrecord", ("train", "test"), ("test", "train")),
        ("div2k-{}.tfrecord-00000-of-00001", ("train", "validation"), ("train", "val")),
        ("bsd_{}.tfrecords", ("Train", "val"), ("train", "val")),
        ("{}.tfrecord", ("constraint", "contest"), ("train",)),
    ],
)
def test_record_files_name_their_splits(tmp_path, pattern, words, splits):
    for word in words:
        write_records(tmp_path / "in" / pattern.format(word))
    assert tuple(cropfeed.build("sr", tmp_path / "in", tmp_path / "out", scale=2, dry_run=True).splits) == splits


@pytest.mark.parametrize("pattern", ["DIV2K_{}_HR/1.png", "BSDS/images/{}/1.png", "{}_0001.png"])
def test_evaluation_images_never_join_train_unasked(tmp_path, pattern):
    write_images(tmp_path / "in", [pattern.format(word) for word in ("train", "valid")])

    def splits(**options):
        return cropfeed.build("sr", tmp_path / "in", tmp_path / "out", scale=2, dry_run=True, **options).splits

    with pytest.raises(cropfeed.Error, match="all would become train"):
        splits()
    assert splits(target=pattern.format("{split}")) == {"train": 1, "val": 1}
    assert splits(split="train") == {"train": 2}


def test_classes_that_are_called_train_or_test_are_no_splits(tmp_path):
    write_images(tmp_path / "in", ["bullet_train/1.png", "test_tube/1.png"])
    assert cropfeed.build("sr", tmp_path / "in", tmp_path / "out", scale=2, dry_run=True).splits == {"train": 2}


def test_a_newline_in_a_name_forges_no_line(tmp_path, capsys):
    source, out, forged = tmp_path / "in", tmp_path / "out\nFORGED", "x\nFORGED"
    write_images(source, [f"{forged}/a.png", f"{forged}/b.png"])
    (source / forged / "b.png").write_bytes((source / forged / "a.png").read_bytes())
    (source / f"{forged}.png").write_bytes(b"not an image")
    errors = []
    for options in ({}, {"target": "{id}.bmp"}):
        with pytest.raises(cropfeed.Error) as caught:
            cropfeed.build("sr", source, out, scale=2, **options)
        errors.append(str(caught.value))
    for options in (["--dry-run"], ["--skip-bad"]):
        command("build", "sr", source, out, "--scale=2", *options)
    for name in ("inspect", "verify", "audit"):
        command(name, out)
    shown = "\n".join([*capsys.readouterr(), *errors])
    assert "x\\nFORGED" in shown
    assert "\nFORGED" not in shown


def test_the_report_counts_further_pages_and_composited_alpha(tmp_path, capsys):
    import PIL.Image

    write_images(tmp_path / "in", ["plain.png"])
    pages = [PIL.Image.fromarray(noise(str(number), (8, 8))[..., 0]) for number in range(20)]
    pages[0].save(tmp_path / "in/stack.tif", save_all=True, append_images=pages[1:])
    for name, alpha in (("faint", 100), ("opaque", 255)):
        rgba = np.dstack([noise(name, (8, 8)), np.full((8, 8), alpha, np.uint8)])
        PIL.Image.fromarray(rgba).save(tmp_path / f"in/{name}.png")
    command("build", "sr", tmp_path / "in", tmp_path / "out", "--scale=2")
    printed = capsys.readouterr().out
    assert "several frames or pages in 1 example" in printed
    assert "alpha of 1 example" in printed
    rerun = cropfeed.build("sr", tmp_path / "in", tmp_path / "out", scale=2, skip_bad=True)
    assert (rerun.shards_written, rerun.several_frames, rerun.composited) == (0, 1, 1)


def test_a_bad_file_in_a_pipeline_of_one_s_own_is_one_message(tmp_path):
    write_images(tmp_path / "in", ["good.png", "flipped.png"])
    content = (tmp_path / "in/flipped.png").read_bytes()
    (tmp_path / "in/flipped.png").write_bytes(content[:100] + b"x" + content[101:])
    (tmp_path / "in/empty.png").touch()
    result = run_python(ROOT / "examples/own_pipeline.py", tmp_path / "in", tmp_path / "out")
    assert result.returncode == 1
    assert [line.split(": ")[0] for line in result.stderr.splitlines()[:3]] == [
        "BadExamples",
        "  empty.png",
        "  flipped.png",
    ]
    assert len(result.stderr.splitlines()) == 4, result.stderr
