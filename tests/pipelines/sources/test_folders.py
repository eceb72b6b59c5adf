"""Pairing by two folders, as in `--input lq --target gt`."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from making import command, noise, write_images

import cropfeed
from cropfeed.pipelines.options import BuildOptions
from cropfeed.pipelines.sources.folders import _examples, folders_as_templates
from cropfeed.storage.base import File


def templates_for(paths, inputs=("lq",), target="gt", has_frames=False, **options):
    files = [File(path, 1, "") for path in paths]
    tree = SimpleNamespace(all_files=lambda: iter(files), address="SOURCE")
    found = folders_as_templates(BuildOptions(input=inputs, target=target, **options), tree, has_frames)
    return [*found.get("input", ()), found["target"]] if found else None


def in_folders(low, high):
    return [f"lq/{stem}.png" for stem in low.split()] + [f"gt/{stem}.jpg" for stem in high.split()]


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        ("1 2 a/1", "1 2 a/1", "lq/{name:path}.* gt/{name:path}.*"),
        ("1 2 3", "1 2", "lq/{name:path}.* gt/{name:path}.*"),
        ("0001x4 0011x4", "0001 0011", "lq/{name:path}x4.* gt/{name:path}.*"),
        ("babyx4 a/birdx4", "baby a/bird", "lq/{name:path}x4.* gt/{name:path}.*"),
        ("1_LR 2_LR", "1_HR 2_HR", "lq/{name:path}_LR.* gt/{name:path}_HR.*"),
        ("rain-001 rain-002", "norain-001 norain-002", "lq/rain-{name}.* gt/norain-{name}.*"),
        ("input1 input2", "target1 target2", "lq/input{name}.* gt/target{name}.*"),
        ("s/blur_7 t/blur_7", "s/gt_7 t/gt_7", "lq/{folder:path}/blur_{name}.* gt/{folder:path}/gt_{name}.*"),
        ("{a}1 {a}2", "1 2", "lq/{{a}}{name}.* gt/{name}.*"),
        ("e\u0301x4 ax4", "\u00e9 a", "lq/{name:path}x4.* gt/{name:path}.*"),
    ],
)
def test_templates(low, high, expected):
    assert templates_for(in_folders(low, high)) == expected.split()


@pytest.mark.parametrize(
    ("low", "high", "likeliest"),
    [
        ("1x4 2x4 3x4", "1 2", "lq/{name:path}x4.*"),
        ("1x4 2x4 3x4 4x4 5x4 copy", "1 2 3 4 5 6", "lq/{id:d}x4.*"),
        ("1x4", "1", "lq/{name:path}x4.*"),
        ("rain-1x2 rain-2x2", "norain-1 norain-2", "lq/rain-{name}x2.*"),
        ("001 002 010", "1 2 10", "lq/{id:d}.*"),
        ("1_1 1_2 2_1 2_2", "1 2", "lq/{id:d}_{rest}.*"),
        ("1_1 1_2 1_3", "1 2 3", "lq/1_{id:d}.*"),
        ("11 12", "1 2", None),
        ("10 20", "1 2", None),
        ("0011 0012", "0021 0022", None),
        ("1.5 2.5", "1 2", "lq/{id:d}.5.*"),
        ("1_a 1_b", "2_a 2_b", None),
        ("cat dog", "bird fish", None),
        ("a/lq1 lq2", "a/1 2", "lq/{folder:path}/lq{name}.*"),
    ],
)
def test_refusals(low, high, likeliest):
    with pytest.raises(cropfeed.Error, match="do not pair one to one") as caught:
        templates_for(in_folders(low, high))
    assert (f"likeliest templates are input={likeliest!r}" if likeliest else "Give templates") in str(caught.value)


IDS = st.one_of(
    st.sampled_from(["{}", "{:04}", "img_{}", "{}_1", "1_{}", "0.{}", "clip/{}"]).flatmap(
        lambda form: st.sets(st.integers(0, 130).map(form.format), min_size=1, max_size=6)
    ),
    st.sets(st.builds("{}_{}".format, st.integers(1, 3), st.integers(1, 3)), min_size=1, max_size=9),
    st.sets(st.sampled_from(["baby", "bird", "butterfly", "head", "woman", "barbara", "baboon"]), min_size=1),
)
MARKS = [("{}", "{}"), ("{}x4", "{}"), ("rain-{}", "norain-{}"), ("{}_LR", "{}_HR"), ("{}", "gt_{}"), ("{}_2", "{}")]


@settings(max_examples=600, derandomize=True, deadline=None)
@given(IDS, st.sampled_from(MARKS), st.data())
def test_missing_and_renamed_files_never_give_a_wrong_pair(ids, marks, data):
    owners = {}
    for one in sorted(ids):
        for folder, mark in zip(("lq", "gt"), marks, strict=True):
            form = data.draw(st.sampled_from(["{}", "{}", "{}", None, "{} (1)", "{} copy", "old_{}"]))
            above, slash, stem = one.rpartition("/")
            if form:
                owners[f"{folder}/{above}{slash}{form.format(mark.format(stem))}.png"] = one
    try:
        templates = templates_for(owners)
    except cropfeed.Error:
        return
    for example in _examples(templates, [File(path, 1, "") for path in owners], False) if templates else ():
        low, high = (file.path for file in example.files)
        # Two files of one name are a pair by definition.
        assert owners[low] == owners[high] or low[2:] == high[2:]


def test_splits_several_inputs_and_frames():
    paths = [f"{split}/{path}" for split in ("train", "val") for path in in_folders("1x4 2x4", "1 2")]
    assert templates_for(paths) == ["lq/{name:path}x4.*", "gt/{name:path}.*"]
    assert templates_for(paths, ["val/lq/"], ".\\val\\gt") == ["val/lq/{name:path}x4.*", "val/gt/{name:path}.*"]
    assert templates_for(paths, split="test") is None
    assert templates_for(paths, (), "gt") == ["gt/{name:path}.*"]
    three = [f"{folder}/{n}{end}.png" for n in (1, 2) for folder, end in (("l", "_L"), ("r", "_R"), ("gt", ""))]
    assert templates_for(three, ["l", "r"]) == ["l/{name:path}_L.*", "r/{name:path}_R.*", "gt/{name:path}.*"]
    frames = in_folders("a/im1x4 a/im2x4 b/im1x4", "a/im1 a/im2 b/im1")
    assert templates_for(frames, has_frames=True) == ["lq/{clip:path}/im{t:d}x4.*", "gt/{clip:path}/im{t:d}.*"]
    videos = ["lq/1.mp4", "lq/2.mp4", "gt/1.mov", "gt/2.mov"]
    assert templates_for(videos, has_frames=True) == ["lq/{name:path}.*", "gt/{name:path}.*"]


def test_wrong_folders():
    paths = in_folders("1 2", "1 2")
    with pytest.raises(cropfeed.Error, match=r"no images in gts/\. Did you mean 'gt/'"):
        templates_for(paths, target="gts")
    with pytest.raises(cropfeed.Error, match="name the same folder"):
        templates_for(paths, target="lq/")
    with pytest.raises(cropfeed.Error, match="not inside SOURCE"):
        templates_for(paths, target="../gt")


def test_a_build_and_its_reruns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_images(Path("in"), in_folders("rain-1 rain-2 rain-10", "norain-1 norain-2 norain-10"))
    report = cropfeed.build("paired", "in", "out", input="lq", target="gt")
    assert report.templates == ["lq/rain-{name}.*", "gt/norain-{name}.*"]
    data = cropfeed.open("out")
    for n in (1, 2, 10):
        np.testing.assert_array_equal(data[f"lq/rain-{n}.png"]["target"], noise(f"gt/norain-{n}.jpg", (8, 12)))

    # These are the folders as a shell completes them.
    write_images(Path("in"), in_folders("rain-3", "norain-3"))
    assert cropfeed.build("paired", "in", "out", input="in/lq/", target=tmp_path / "in/gt").added == 1

    Path("in/gt/norain-2.jpg").unlink()
    with pytest.raises(cropfeed.Error, match=r"input='lq/rain-\{name}\.\*'.* make 3 example"):
        cropfeed.build("paired", "in", "out", input="lq", target="gt", skip_bad=True)
    low, high = report.templates
    assert cropfeed.build("paired", "in", "out", input=low, target=high, skip_bad=True).removed == 1


def test_the_command_prints_the_templates(tmp_path, capsys):
    write_images(tmp_path / "in", in_folders("1x4 2x4", "1 2"))
    assert command("build", "paired", tmp_path / "in", tmp_path / "out", "--input=lq", "--target=gt", "--dry-run") == 0
    assert "The templates are lq/{name:path}x4.* and gt/{name:path}.*." in capsys.readouterr().out


def test_frames_in_two_folders(tmp_path):
    write_images(tmp_path / "in", in_folders("a/09 a/10 a/11", "a/09 a/10 a/11"))
    cropfeed.build("video", tmp_path / "in", tmp_path / "out", input="lq", target="gt")
    ((low, _),) = cropfeed.open(tmp_path / "out").eval_batches(stack="time", ends="drop", dtype="uint8")
    np.testing.assert_array_equal(low[0], [noise(f"lq/a/{t:02}.png", (8, 12)) for t in (9, 10, 11)])
