"""Datasets in which `val_fraction` moved no example, or every one."""

import pickle

import pytest
from making import command, write_images

import cropfeed

NAMES = ["a.png", "b.png", "c.png", "d.png"]
NONE, ALL = 0.1, 0.95


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("empty-splits")
    write_images(root / "in", dict.fromkeys(NAMES, (16, 16)))
    assert cropfeed.build("sr", root / "in", root / "none", scale=1, val_fraction=NONE).splits == {"train": 4}
    assert cropfeed.build("sr", root / "in", root / "all", scale=1, val_fraction=ALL).splits == {"val": 4}
    cropfeed.build("sr", root / "in", root / "plain", scale=1)
    return root


def keys_of(batches):
    return [key for batch in batches for key in batch]


@pytest.mark.parametrize(
    "evaluate",
    [
        lambda root: cropfeed.open(root / "none").eval_batches(),
        lambda root: cropfeed.open([root / "plain", root / "none"]).eval_batches(),
        lambda root: cropfeed.eval_dataset(root / "none"),
        lambda root: cropfeed.evaluate(lambda batch: batch, root / "none"),
        lambda root: command("score", root / "in", root / "none"),
    ],
    ids=["eval_batches", "mixture", "eval_dataset", "evaluate", "score"],
)
def test_evaluation_does_not_take_the_training_images_for_the_missing_val(root, evaluate):
    with pytest.raises(cropfeed.Error, match=r"none was built with val_fraction=0.1, but no example went to val"):
        evaluate(root)


def test_train_is_evaluated_if_it_is_named_or_nothing_was_to_be_held_out(root):
    for batches in (
        cropfeed.open(root / "none", split="train").eval_batches(outputs="key"),
        cropfeed.open(root / "none").eval_batches(split="train", outputs="key"),
        cropfeed.open(root / "plain").eval_batches(outputs="key"),
    ):
        assert keys_of(batches) == keys_of(pickle.loads(pickle.dumps(batches))) == NAMES
    assert list(cropfeed.evaluate(lambda batch: batch, root / "none", split="train").by_key) == NAMES
    assert sorted(cropfeed.open(root / "none").batches(crop=4, batch_size=4, outputs="key")[0]) == NAMES


def test_training_is_not_advised_to_take_the_held_out_images(root):
    data = cropfeed.open(root / "all")
    with pytest.raises(cropfeed.Error, match=r"no example was left in train. Build it again"):
        data.batches(crop=4, batch_size=1)
    assert keys_of(data.eval_batches(outputs="key")) == NAMES


@pytest.mark.parametrize(
    ("remedy", "held_out"),
    [({"val_fraction": 0.3, "overwrite": True}, ["a.png"]), ({"split": "val"}, ["other.png"])],
)
def test_the_remedies_work(root, tmp_path, remedy, held_out):
    cropfeed.copy(root / "none", tmp_path / "out")
    write_images(tmp_path / "more", ["other.png"])
    cropfeed.build("sr", tmp_path / "more" if "split" in remedy else root / "in", tmp_path / "out", scale=1, **remedy)
    assert keys_of(cropfeed.open(tmp_path / "out").eval_batches(outputs="key")) == held_out


@pytest.mark.parametrize(
    ("out", "options", "said"),
    [
        ("none", [f"--val-fraction={NONE}"], ["With --val-fraction 0.1, no example went to val"]),
        ("all", [f"--val-fraction={ALL}"], ["With --val-fraction 0.95, no example is left in train"]),
        ("new", [f"--val-fraction={NONE}", "--dry-run"], ["With --val-fraction 0.1, no example went to val"]),
        ("new", ["--val-fraction=0.3", "--dry-run"], []),
        ("plain", [], []),
    ],
)
def test_the_command_says_that_a_split_is_empty(root, capsys, out, options, said):
    assert command("build", "sr", root / "in", root / out, "--scale=1", *options) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [line.partition(". ")[0] for line in lines if "no example" in line] == said


def test_a_build_from_python_logs_that_a_split_is_empty(root, caplog):
    cropfeed.build("sr", root / "in", root / "none", scale=1, val_fraction=NONE)
    assert "With val_fraction=0.1, no example went to val" in caplog.text
