"""Datasets of test images that have no target."""

import json
import math

import numpy as np
import PIL.Image
import pytest
from making import command, save, write_images

import cropfeed

SIZES = {"a.png": (24, 40), "deep/b.png": (33, 21)}


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    images = write_images(folder / "in", SIZES)
    cropfeed.build("paired", folder / "in", folder / "out", no_target=True, scale=2, split="test", encoding="source")
    return folder, images


def assert_holds(out, images):
    data = cropfeed.open(out)
    assert (data.keys, [list(example) for example in data]) == (list(images), [["input"]] * len(images))
    for key, image in images.items():
        np.testing.assert_array_equal(data[key]["input"], image)


def test_it_stores_each_file_as_an_input_in_every_encoding(alone, tmp_path, capsys):
    folder, images = alone
    assert_holds(folder / "out", images)
    cropfeed.copy(folder / "out", tmp_path)
    assert (folder / "in/a.png").read_bytes() in next(tmp_path.glob("*.tfrecord")).read_bytes()
    for encoding in ("tiles", "raw"):
        cropfeed.convert(tmp_path, encoding=encoding)
        assert_holds(tmp_path, images)
    assert (cropfeed.verify(tmp_path), json.loads((tmp_path / "manifest.json").read_text())["format_version"]) == (
        [],
        2,
    )
    command("inspect", tmp_path)
    assert "--no-target" in capsys.readouterr().out


def test_inputs_are_stacked_by_templates_by_a_table_or_as_triplets(tmp_path):
    images = write_images(tmp_path / "in", [f"1_{part}.png" for part in ("prev", "frame", "nxt", "res")])
    (tmp_path / "in/table.csv").write_text("input,input2,input3\n1_prev.png,1_frame.png,1_nxt.png")
    templates = ["{id}_prev.png", "{id}_frame.png", "{id}_nxt.png"]
    for number, (recipe, options) in enumerate(
        [("triplets", {}), ("paired", {"input": templates}), ("paired", {"pairs": "table.csv"})]
    ):
        cropfeed.build(recipe, tmp_path / "in", tmp_path / str(number), no_target=True, **options)
        assert_holds(tmp_path / str(number), {"1_frame.png": np.dstack(list(images.values())[:3])})
    write_images(tmp_path / "in", {"1_nxt.png": (9, 12)})
    (bad,) = cropfeed.build("triplets", tmp_path / "in", tmp_path / "new", no_target=True, dry_run=True).bad
    assert bad.reason == "1_prev.png is 12x8 but 1_nxt.png is 12x9; inputs must agree"


@pytest.mark.parametrize("options", [{}, {"input": "{clip}/{t:d}.png"}])
def test_frames_are_stored_as_they_are(tmp_path, options):
    images = write_images(tmp_path / "in", [f"walk/{number}.png" for number in range(3)])
    cropfeed.build("video", tmp_path / "in", tmp_path / "out", no_target=True, scale=4, **options)
    assert_holds(tmp_path / "out", images)


def test_evaluate_only_saves_the_results(alone, tmp_path):
    folder, images = alone

    def model(given):
        return given[..., :1].repeat(2, 1).repeat(2, 2)

    scores = cropfeed.evaluate(model, folder / "out", save=tmp_path, tile=16, overlap=2)
    assert (math.isnan(scores.psnr), scores.by_key) == (True, {})
    for key, image in images.items():
        np.testing.assert_array_equal(cropfeed.read_image(tmp_path / key, grey=True), model(image[None])[0])
    with pytest.raises(cropfeed.Error, match=r"inputs alone.*Give save"):
        cropfeed.evaluate(model, folder / "out")
    with pytest.raises(cropfeed.Error, match=r"scale=2 asks for floats of the shape \(1, 48, 80, 3\)"):
        cropfeed.evaluate(lambda given: given, folder / "out", save=tmp_path)
    with pytest.raises(cropfeed.Error, match="no targets to score"):
        command("score", tmp_path, folder / "out")


def test_the_preview_shows_the_inputs(alone, tmp_path):
    command("preview", alone[0] / "out", "--out", tmp_path / "batch.png", "--crop", "32", "--batch-size", "1")
    assert PIL.Image.open(tmp_path / "batch.png").width == 130 + 20


def test_the_audit_finds_blank_inputs_and_those_that_a_training_set_holds(alone, tmp_path, capsys):
    folder, images = alone
    save(tmp_path / "in/seen.png", images["a.png"])
    save(tmp_path / "in/blank.png", np.full((20, 20, 3), 200, np.uint8))
    cropfeed.build("paired", tmp_path / "in", tmp_path / "out", no_target=True)
    command("audit", tmp_path / "out", "--against", folder / "out", "--json", "--html", tmp_path / "page.html")
    leak, blank = json.loads(capsys.readouterr().out)["findings"]
    assert (leak["kind"], sorted(leak["keys"]), blank["detail"]) == (
        "leak",
        ["a.png", "seen.png"],
        "The input is blank.",
    )


def test_a_target_cannot_be_given_or_added(alone):
    folder, _ = alone
    with pytest.raises(cropfeed.Error, match="no_target cannot go with target"):
        cropfeed.build("paired", folder / "in", folder / "new", no_target=True, target="{id}.png")
    with pytest.raises(cropfeed.Error, match=r"channels \{'input': 3\} \(now"):
        cropfeed.build("paired", folder / "in", folder / "out", side_by_side="input-left", scale=2, split="val")
