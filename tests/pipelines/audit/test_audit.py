"""The audit, on datasets with planted faults."""

import html
import json
import os
import re
import shutil
import subprocess

import cv2
import numpy as np
import pytest
from making import command, noise, run_cropfeed, save, write_images
from skimage import data

import cropfeed
from cropfeed.transforms.image import widen

TEMPLATES = {"input": "in/{id}.png", "target": "gt/{id}.png"}
MARKUP = "<script>document.title='ran'<\"&.png"


def photo(name, size=(192, 160)):
    image = cv2.resize(getattr(data, name)(), size, interpolation=cv2.INTER_AREA)
    return image if image.ndim == 3 else np.dstack([image] * 3)


def recompressed(image):
    return cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 60])[1], cv2.IMREAD_COLOR)


def built(folder, recipe, images, **options):
    for name, image in images.items():
        save(folder / "source" / name, image)
    cropfeed.build(recipe, folder / "source", folder / "out", **options)
    return folder / "out"


def outline(result):
    return [(finding["kind"], finding["keys"], finding["exclude"]) for finding in result["findings"]]


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    targets = {
        "train/cat.png": photo("chelsea"),
        "train/[red]cat.png": recompressed(photo("chelsea", (100, 120))),
        f"train/{MARKUP}": widen(photo("chelsea", (150, 125))),
        "train/cup.png": recompressed(photo("coffee", (128, 96))),
        "val/cup.png": photo("coffee"),
        "train/shifted.png": photo("astronaut"),
        "train/swapped.png": photo("camera"),
        "train/black.png": np.zeros((64, 64, 3), np.uint8),
        "train/black2.png": np.zeros((64, 64, 3), np.uint8),
        "train/sound.png": photo("coins"),
    }
    inputs = targets | {"train/shifted.png": np.roll(photo("astronaut"), 3, 1), "train/swapped.png": photo("gravel")}
    roles = {"/in/": inputs, "/gt/": targets}
    images = {name.replace("/", role, 1): image for role, some in roles.items() for name, image in some.items()}
    return built(tmp_path_factory.mktemp("faulty"), "paired", images, **TEMPLATES)


@pytest.fixture(scope="module")
def result(faulty):
    return cropfeed.audit(faulty)


@pytest.fixture(scope="module")
def page(faulty, tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "audit.html"
    assert command("audit", faulty, "--html", path) == 0
    return path


def test_each_planted_fault_is_one_finding(result):
    copies = [f"train/in/{MARKUP}", "train/in/[red]cat.png"]
    alone = {"swapped": "mismatched", "shifted": "misaligned", "black": "blank", "black2": "blank"}
    assert outline(result) == [
        ("leak", ["train/in/cup.png", "val/in/cup.png"], ["train/in/cup.png"]),
        ("duplicate", ["train/in/cat.png", *copies], copies),
        *((kind, [f"train/in/{name}.png"], [f"train/in/{name}.png"]) for name, kind in alone.items()),
    ]
    (shift,) = (finding["shift"] for finding in result["findings"] if "shift" in finding)
    assert np.abs(shift).round().tolist() == [0, 3]


def test_the_summary_and_histograms_count_every_example(result):
    assert result["summary"] == {
        "examples": 10,
        "splits": {"train": 9, "val": 1},
        "against": [],
        "counts": {"leak": 1, "duplicate": 1, "mismatched": 1, "misaligned": 1, "blank": 2},
        "to_exclude": 7,
    }
    assert result["histograms"]["shorter_side"] == {"edges": [64, 96, 128, 192], "counts": [2, 3, 5]}
    brightness = result["histograms"]["brightness"]["counts"]
    assert (brightness[0], sum(brightness)) == (2, 10)


@pytest.mark.parametrize("encoding", ["tiles", "source"])
def test_encoding_shards_and_parts_change_nothing(faulty, result, tmp_path, monkeypatch, encoding):
    monkeypatch.setattr("cropfeed.pipelines.audit.job.FINGERPRINTS_PER_PART", 20)
    cropfeed.build("paired", faulty.parent / "source", tmp_path, encoding=encoding, shard_size=0.2, **TEMPLATES)
    assert cropfeed.audit(tmp_path) == result


def test_a_dataset_in_a_bucket(faulty, result, s3):
    assert cropfeed.audit(s3.upload(faulty, "out")) == result


def test_a_build_that_excludes_the_findings_is_sound(faulty, tmp_path, capsys):
    assert command("audit", faulty, "--json", "--strict") == 1
    (tmp_path / "audit.json").write_text(capsys.readouterr().out)
    cropfeed.build("paired", faulty.parent / "source", tmp_path / "out", exclude=tmp_path / "audit.json", **TEMPLATES)
    assert command("audit", tmp_path / "out", "--strict") == 0
    assert "3 example(s); found nothing" in capsys.readouterr().out


def test_against_reports_only_what_concerns_out(tmp_path):
    names = {"train/a.png": "chelsea", "train/b.png": "coffee", "test/c.png": "camera"}
    out = built(tmp_path / "ours", "sr", {key: photo(name) for key, name in names.items()}, scale=2)
    names = {"1.png": "chelsea", "2.png": "camera", "3.png": "coins", "4.png": "coins"}
    theirs = {key: photo(name, (90, 90)) for key, name in names.items()} | {"5.png": np.zeros((40, 40, 3), np.uint8)}
    other = built(tmp_path / "theirs", "sr", theirs, scale=3, grey=True)
    result = cropfeed.audit(out, against=[other, other])
    assert outline(result) == [
        ("leak", ["test/c.png", "2.png"], []),
        ("leak", ["train/a.png", "1.png"], ["train/a.png"]),
    ]
    assert [place["against"] for place in result["findings"][0]["places"]] == [None, str(other)]


def test_a_thousand_copies_are_one_finding_with_few_thumbnails(tmp_path, capsys):
    out = built(tmp_path, "sr", dict.fromkeys((f"{n}.png" for n in range(1000)), photo("camera", (32, 32))), scale=2)
    command("audit", out, "--json", "--html", tmp_path / "page.html")
    ((kind, keys, exclude),) = outline(json.loads(capsys.readouterr().out))
    assert (kind, len(keys), len(exclude)) == ("duplicate", 1000, 999)
    assert (tmp_path / "page.html").read_text().count("<img") == 6


def test_inputs_of_one_target_are_not_duplicates_but_those_of_its_copy_are(tmp_path):
    images = dict.fromkeys(["gt/a.png", "in/a_1.png", "in/a_2.png", "gt/b.png", "in/b_1.png"], photo("camera"))
    images["in/a_2.png"] = photo("camera") // 2
    out = built(tmp_path, "paired", images, input="in/{id}_{n}.png", target="gt/{id}.png")
    assert outline(cropfeed.audit(out)) == [("duplicate", ["in/a_1.png", "in/b_1.png"], ["in/b_1.png"])]


def test_rows_of_a_table_may_share_a_target_but_a_copied_pair_is_a_duplicate(tmp_path):
    (tmp_path / "pairs.csv").write_text("input,target\n1.png,gt.png\n2.png,gt.png\n3.png,copy.png\n")
    images = dict.fromkeys(["gt.png", "copy.png"], photo("camera"))
    images |= {"1.png": photo("camera") // 2, "2.png": photo("camera") // 3, "3.png": photo("camera") // 2}
    out = built(tmp_path, "paired", images, pairs=tmp_path / "pairs.csv")
    assert outline(cropfeed.audit(out)) == [("duplicate", ["1.png", "3.png"], ["3.png"])]


@pytest.mark.parametrize("options", [{}, {"input": "in/{clip}/{t:d}.png", "target": "gt/{clip}/{t:d}.png"}])
def test_frames_of_a_clip_are_not_duplicates_but_a_copied_clip_is(tmp_path, options):
    clips = {"a": photo("camera"), "b": photo("camera"), "c": photo("coins")}
    roles = ("in", "gt") if options else ("in",)
    images = {f"{role}/{clip}/{t}.png": image for role in roles for clip, image in clips.items() for t in (0, 1)}
    ((kind, _, exclude),) = outline(cropfeed.audit(built(tmp_path, "video", images, **options)))
    assert (kind, exclude) == ("duplicate", ["in/b/0.png", "in/b/1.png"])


def test_only_the_middle_of_stacked_inputs_must_fit(tmp_path):
    images = {f"1_{role}.png": noise(role, (80, 96)) for role in ("prev", "nxt")}
    images |= {"1_frame.png": photo("camera", (96, 80)), "1_res.png": photo("camera")}
    assert outline(cropfeed.audit(built(tmp_path, "triplets", images))) == []


def test_a_dataset_of_only_blank_images(tmp_path):
    out = built(tmp_path, "denoise", dict.fromkeys(["a.png", "b.png"], np.full((256, 256, 3), 255, np.uint8)))
    assert outline(cropfeed.audit(out)) == [("blank", [key], [key]) for key in ("a.png", "b.png")]


def test_mistakes_are_named(faulty, tmp_path):
    with pytest.raises(cropfeed.Error, match="is OUT itself"):
        cropfeed.audit(faulty, against=faulty)
    with pytest.raises(cropfeed.Error, match="nowhere does not exist"):
        cropfeed.audit(faulty, against=[tmp_path / "nowhere"])
    with pytest.raises(cropfeed.Error, match="Cannot write --html"):
        command("audit", faulty, "--html", tmp_path / "nowhere" / "page.html")


def test_a_missing_shard_is_named(tmp_path):
    write_images(tmp_path / "source", ["a.png"])
    (shard,) = built(tmp_path, "sr", {}, scale=2).glob("*.tfrecord")
    shard.unlink()
    with pytest.raises(cropfeed.Error, match=f"{shard.name} is missing"):
        cropfeed.audit(tmp_path / "out")


def test_the_terminal_shows_names_as_text(faulty):
    finished = run_cropfeed("audit", faulty)
    assert (finished.returncode, finished.stderr) == (0, "")
    assert "train/in/[red]cat.png" in finished.stdout


def test_the_page_stands_alone(page):
    text = page.read_text()
    assert "<script" not in text
    assert html.escape(MARKUP) in text
    addresses = re.findall(r'(?:src|href)="([^"]*)', text)
    assert addresses and all(address.startswith(("data:image/jpeg;", "#")) for address in addresses)


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_a_browser_shows_names_as_text(page, tmp_path):
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom" + " --no-sandbox" * (os.geteuid() == 0)
    arguments = ["chromium", *flags.split(), f"--user-data-dir={tmp_path}", page.as_uri()]
    document = subprocess.run(arguments, capture_output=True, text=True, timeout=60, check=True).stdout
    assert f"<figcaption>train/in/{html.escape(MARKUP, quote=False)}<br>" in document
    assert "<title>Audit of " in document
    assert document.count("<figure>") == 13
