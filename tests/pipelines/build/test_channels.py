"""`channels="keep"`, from the files to batches, previews, audits and scores."""

import json
import zlib

import cv2
import numpy as np
import PIL.Image
import pytest
from making import command

import cropfeed

PAIRS = {"input": "lq/{id}.*", "target": "gt/{id}.*", "channels": "keep"}


def bands(name, channels, size=(72, 96), dtype=np.uint8):
    """A smooth picture that its name decides, with another brightness in each channel."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    plane = cv2.resize(rng.random((18, 24)), size[::-1], interpolation=cv2.INTER_LINEAR)
    return (plane[..., None] * np.linspace(0.5, 1, channels) * np.iinfo(dtype).max).astype(dtype)


def save(stem, image):
    stem.parent.mkdir(parents=True, exist_ok=True)
    if image.shape[2] > 4 or image.itemsize == 2:
        np.save(f"{stem}.npy", image)
    else:
        PIL.Image.fromarray(image.squeeze()).save(f"{stem}.png")
    return image


@pytest.fixture(scope="module", params=[2, 4, 5, 31])
def built(request, tmp_path_factory):
    """Three sound pairs, a copy of the first, and an input of another scene. The pair b has 16 bits."""
    folder, images = tmp_path_factory.mktemp("channels"), {}
    for name, scenes in {"a": "aa", "b": "bb", "c": "cc", "copy": "aa", "wrong": "xy"}.items():
        given, wanted = (bands(one, request.param, dtype=np.uint16 if name == "b" else np.uint8) for one in scenes)
        images[name] = save(folder / "in/lq" / name, given // 2), save(folder / "in/gt" / name, wanted)
    for encoding in ("raw", "tiles", "source"):
        report = cropfeed.build("paired", folder / "in", folder / encoding, encoding=encoding, **PAIRS)
        assert report.channels == {"input": request.param, "target": request.param}
    return folder, images


def test_every_encoding_stores_the_files_values_and_gives_the_same_batches(built):
    folder, images = built
    batches = []
    for encoding in ("raw", "tiles", "source"):
        data = cropfeed.open(folder / encoding)
        for example, (given, wanted) in zip(data, images.values(), strict=True):
            np.testing.assert_array_equal(example["input"], given, strict=True)
            np.testing.assert_array_equal(example["target"], wanted, strict=True)
        batches.append(data.batches(crop=40, batch_size=10)[0])
    np.testing.assert_array_equal(batches[0], batches[1])
    np.testing.assert_array_equal(batches[0], batches[2])


def test_the_audit_finds_the_copy_and_the_wrong_pair(built, tmp_path, capsys):
    command("audit", built[0] / "raw", "--json", "--html", tmp_path / "page.html")
    found = [(one["kind"], one["exclude"][0][:-4]) for one in json.loads(capsys.readouterr().out)["findings"]]
    assert found == [("duplicate", "lq/copy"), ("mismatched", "lq/wrong")]
    assert (tmp_path / "page.html").read_text().count("<img") == 4


def test_the_preview_shows_the_picture_and_a_few_further_channels(built, tmp_path):
    folder, images = built
    command("preview", folder / "raw", "--out", tmp_path / "batch.png", "--crop", "64", "--batch-size", "1")
    pictures = {2: 2, 4: 2, 5: 3, 31: 1}[images["a"][0].shape[2]]
    assert PIL.Image.open(tmp_path / "batch.png").width == 2 * pictures * 130 + 20


def test_saved_results_score_as_they_were_evaluated(built, tmp_path, capsys):
    scores = cropfeed.evaluate(lambda given: given * 1.9, built[0] / "raw", save=tmp_path)
    command("score", tmp_path, built[0] / "raw", "--json", "--html", tmp_path / "page.html")
    assert json.loads(capsys.readouterr().out)["psnr"] == pytest.approx(scores.psnr)
    assert scores.by_key[cropfeed.open(built[0] / "raw").keys[0]].psnr > 25


@pytest.mark.parametrize("encoding", ["raw", "source"])
def test_each_template_has_its_own_channels(tmp_path, encoding):
    picture, mask = save(tmp_path / "in/lq/a", bands("a", 3)), save(tmp_path / "in/mask/a", bands("m", 1) // 128 * 255)
    # The target has a row too many, so that the build looks for the input within it.
    target = save(tmp_path / "in/gt/a", np.pad(bands("a", 5, (144, 192)), [(0, 1), (0, 0), (0, 0)], "edge"))
    options = PAIRS | {"input": ["lq/{id}.png", "mask/{id}.png"], "scale": 2, "encoding": encoding}
    cropfeed.build("paired", tmp_path / "in", tmp_path / "out", **options)
    (example,) = cropfeed.open(tmp_path / "out")
    np.testing.assert_array_equal(example["input"], np.dstack([picture, mask]))
    np.testing.assert_array_equal(example["target"], target[:-1])
    assert cropfeed.audit(tmp_path / "out")["findings"] == []


def test_an_input_that_is_computed_has_the_target_s_channels(tmp_path):
    image = save(tmp_path / "in/a", bands("a", 5))
    cropfeed.build("sr", tmp_path / "in", tmp_path / "kept", scale=2, channels="keep")
    save(tmp_path / "rgb/a", image[..., 2:])
    cropfeed.build("sr", tmp_path / "rgb", tmp_path / "plain", scale=2)
    kept, plain = (cropfeed.open(tmp_path / name)[0]["input"] for name in ("kept", "plain"))
    np.testing.assert_array_equal(kept[..., 2:], plain)


def test_files_that_differ_from_most_of_their_template_are_bad(tmp_path):
    def write(**pairs):
        for name, (given, wanted) in pairs.items():
            save(tmp_path / "in/lq" / name, bands(name, given))
            save(tmp_path / "in/gt" / name, bands(name, wanted))

    def build(**options):
        return cropfeed.build("paired", tmp_path / "in", tmp_path / "out", **PAIRS, **options)

    write(a=(3, 3), b=(4, 3), c=(4, 1), d=(4, 3))
    with pytest.raises(cropfeed.BadExamples) as refusal:
        build()
    first, second = refusal.value.report.bad
    assert (first.key, second.key) == ("lq/a.png", "lq/c.png")
    assert first.reason.startswith("its input has 3 channel(s), and most files that fit lq/{id}.* have 4;")
    assert second.reason.startswith("its target has 1 channel(s), and most files that fit gt/{id}.* have 3;")
    assert (build(dry_run=True).examples, build(skip_bad=True).shards_reused) == (2, 1)
    assert cropfeed.open(tmp_path / "out").keys == ["lq/b.png", "lq/d.png"]
    write(b=(3, 3), c=(3, 3), d=(3, 3))
    with pytest.raises(cropfeed.Error, match=r"channels \{'input': 4, 'target': 3\} \(now \{'input': 3"):
        build()
    assert build(overwrite=True).examples == 4
