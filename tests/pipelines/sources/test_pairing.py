import unicodedata
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from making import command, write_images

import cropfeed
from cropfeed.records.templates import Template

LOW_HIGH = {"input": "low/{id}.*", "target": "high/{id}.*"}


@pytest.fixture
def build(tmp_path):
    def build(files, recipe="paired", **options):
        write_images(tmp_path / "in", files)
        return cropfeed.build(recipe, tmp_path / "in", tmp_path / "out", **options)

    return build


@pytest.mark.parametrize(
    ("template", "path", "values"),
    [
        ("{id}.png", "a.b.PNG", {"id": "a.b"}),
        ("{id}.png", "x/a.png", None),
        ("{id}.png", "a.png.bak", None),
        ("{id:path}.*", "x/y/a.jpeg", {"id": "x/y/a"}),
        ("rain-{id:d}.png", "norain-1.png", None),
        ("{id:d}.png", "000.png", {"id": "0"}),
        ("{id:d}.png", "٣.png", None),
        ("HR/{id}.png", "hr/a.png", None),
        ("[a]+({id}).png", "[a]+(1).png", {"id": "1"}),
        ("{{x}}{id}.png", "{x}1.png", {"id": "1"}),
        ("{id:d}/{id:d}.png", "01/1.png", {"id": "1"}),
        ("{id}/{id}.png", "a/b.png", None),
        ("./v1.2/{id}", "v1.2/a.png", {"id": "a.png"}),
    ],
)
def test_templates(template, path, values):
    assert Template.parse(template).match(path) == values


@settings(max_examples=15)
@given(inputs=st.sets(st.integers(0, 120), min_size=1, max_size=8), targets=st.sets(st.integers(0, 120), max_size=8))
def test_files_pair_by_name_whatever_is_missing(tmp_path_factory, inputs, targets):
    folder, targets = tmp_path_factory.mktemp("random"), targets | {min(inputs)}
    images = write_images(folder / "in", [f"{n}x2.png" for n in inputs] + [f"{n:03}.png" for n in targets])
    options = {"input": "{id:d}x2.png", "target": "{id:d}.png", "skip_bad": True}
    report = cropfeed.build("paired", folder / "in", folder / "out", **options)
    orphans = [f"{n}x2.png" for n in inputs - targets] + [f"{n:03}.png" for n in targets - inputs]
    assert [bad.key for bad in report.bad] == sorted(orphans)
    data = cropfeed.open(folder / "out")
    assert len(data) == len(inputs & targets)
    for n in inputs & targets:
        np.testing.assert_array_equal(data[f"{n}x2.png"]["target"], images[f"{n:03}.png"])


def test_a_file_belongs_to_the_template_with_more_literal_text(build):
    assert build(["1.png", "1_n.png"], input="{id}_n.*", target="{id}.png").first_examples == [["1_n.png", "1.png"]]


def test_accents_pair_however_they_are_spelled(build):
    names = ["low/" + unicodedata.normalize("NFD", "é.png"), "high/é.png"]
    assert build(names, **LOW_HIGH).first_examples == [names]


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        (["low/1.png", "high/1.png", "high/1.jpg"], LOW_HIGH, "high/1.jpg: has the same place as high/1.png"),
        (["l1.png", "l01.png", "h1.png"], {"input": "l{n:d}.*", "target": "h{n:d}.*"}, "l01.png: has the same place"),
        (["l1.png", "h1_a.png", "h1_b.png"], {"input": "l{n}.*", "target": "h{n}_{v}.*"}, "has the same place"),
        (["l/1_2_3.png", "l/1_2.png", "h/1.png"], {"input": "l/{n}_{v}.*", "target": "h/{n}.*"}, "n = 1_2 or 1;"),
        (["axb.png", "ay.png", "yb.png"], {"input": "a{n}.*", "target": "{n}b.*"}, "axb.png: fits .* equally well"),
        (["LQ/1.png", "high/1.png"], LOW_HIGH, r"Nothing .* fits low/\{id\}.\*(.|\n)*  LQ/1.png"),
        (["a.png"], {"input": "l/{a}.*", "target": "h/{b}.*"}, "share no field"),
        (["a.png"], {"input": "l/{a}.*", "target": "h/{a:d}.*"}, r"mix \{a\} and \{a:d\}"),
        (["a.png"], {"input": "{a}.*", "target": "{a}.*"}, "same files twice"),
        (["a.png"], {"input": "{a:04d}.*", "target": "x{a}.*"}, r"the field \{a:04d\}"),
        (["a.png"], {"input": "/l/{a}.*", "target": "{a}.*"}, "relative to SOURCE"),
        (["a.png"], {"target": "{a}.*"}, "needs input and target"),
        ({"low/1.png": (8, 8), "high/1.png": (33, 32)}, LOW_HIGH, "8x8 and high/1.png is 32x33.*mean scale=4"),
        ({"low/1.png": (8, 8), "high/1.png": (8, 8)}, LOW_HIGH | {"scale": 4}, "Did you mean scale=1"),
        ({"low/1.png": (8, 8), "high/1.png": (4, 4)}, LOW_HIGH | {"scale": 2}, "swapped"),
        ({"low/1.png": (8, 8), "high/1.png": (18, 20)}, LOW_HIGH | {"scale": 2}, "chop='centre'"),
        ({"low/1.png": (8, 8), "high/1.png": (11, 12)}, LOW_HIGH | {"chop": "centre"}, "is 12x11, but scale is 1"),
        ({"low/1.png": (8, 12), "high/1.png": (12, 8)}, LOW_HIGH, "is 12x8 and high/1.png is 8x12"),
        (["train/low/1.png", "train/high/1.png", "low/2.png", "high/2.png"], LOW_HIGH, "beside them, such as low/2"),
        (["train/low/1.png", "val/high/1.png"], LOW_HIGH, "2 bad example"),
    ],
)
def test_faults_are_named_and_nothing_is_published(build, tmp_path, files, options, message):
    with pytest.raises(cropfeed.Error, match=message):
        build(files, **options)
    assert not list(tmp_path.glob("out/[!.]*"))


def test_templates_apply_inside_split_folders(build):
    files = [f"{split}/{role}/1.png" for split in ("Train", "validation", "test") for role in ("low", "high")]
    report = build([*files, "cover.png", "notes.txt", ".hidden/1.png", "__MACOSX/._1.png"], **LOW_HIGH)
    assert report.splits == {"train": 1, "val": 1, "test": 1}
    assert report.passed_over == {"fit no template": 1, "hidden": 2, "not images": 1}


def test_a_split_field_names_splits(build):
    files = [f"D_{split}_{role}/1.png" for split in ("train", "valid") for role in "LH"]
    assert build(files, input="D_{split}_L/{id}.png", target="D_{split}_H/{id}.png").splits == {"train": 1, "val": 1}


def test_validation_takes_whole_targets_and_stays_put_when_files_come(build, tmp_path):
    def targets_in(split):
        return Counter(key.split("_")[1] for key in cropfeed.open(tmp_path / "out", split).keys)

    def files(numbers):
        return {name: (2, 2) for n in numbers for name in (f"in_{n}_1.png", f"in_{n}_2.png", f"{n}.png")}

    options = {"input": "in_{id:d}_{k:d}.png", "target": "{id:d}.png", "val_fraction": 0.3}
    build(files(range(200)), **options)
    before = targets_in("val")
    assert 40 < len(before) < 80
    assert set(before.values()) == {2}
    assert not set(before) & set(targets_in("train"))
    build(files(range(200, 220)), **options)
    assert {name for name in targets_in("val") if int(name) < 200} == set(before)


def test_inputs_of_8_and_16_bits_stack_in_16(tmp_path):
    images = write_images(tmp_path / "in", ["a1.png", "t1.png"]) | write_images(tmp_path / "in", ["b1.png"], np.uint16)
    cropfeed.build("paired", tmp_path / "in", tmp_path / "out", input=["a{n}.*", "b{n}.*"], target="t{n}.*")
    wanted = np.dstack([images["a1.png"].astype(np.uint16) * 257, images["b1.png"]])
    np.testing.assert_array_equal(cropfeed.open(tmp_path / "out")[0]["input"], wanted, strict=True)


def test_a_dry_run_shows_counts_pairs_faults_and_size_and_writes_nothing(tmp_path, capsys):
    write_images(tmp_path / "in", dict.fromkeys(["low/1.png", "high/1.png", "low/2.png"], (100, 100)))
    arguments = ["build", "paired", tmp_path / "in", tmp_path / "out", "--input=low/{id}.*", "--target=high/{id}.*"]
    assert command(*arguments, "--dry-run") == 1
    shown = capsys.readouterr().out
    for part in ("1 examples (train 1), 60 kB", "low/1.png -> high/1.png", "low/2.png: has no partner"):
        assert part in shown
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("pattern", "keys"),
    [
        ("a/*.png", ["1.png"]),
        ("a/**/*.png", ["1.png", "b/2.png", "b/c/3.png"]),
        ("*/b/?.*", ["a/b/2.png", "a/b/4.jpg"]),
        ("[x]", ["5.png"]),
        ("[x]/*", ["5.png"]),
        ("[x]/5.png", ["5.png"]),
    ],
)
def test_a_glob_s_root_is_its_fixed_prefix(tmp_path, pattern, keys):
    write_images(tmp_path / "in", ["a/1.png", "a/b/2.png", "a/b/c/3.png", "a/b/4.jpg", "[x]/5.png", "x/6.png"])
    cropfeed.build("sr", tmp_path / "in" / pattern, tmp_path / "out", scale=2)
    assert cropfeed.open(tmp_path / "out").keys == keys
