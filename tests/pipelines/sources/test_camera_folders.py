"""Folders as cameras and converters leave them, with several formats of one picture."""

import re

import numpy as np
import PIL.Image
import pillow_heif
import pytest
from making import noise
from raw_files import dng

import cropfeed


@pytest.fixture
def photos(tmp_path):
    (source := tmp_path / "in").mkdir()
    picture = PIL.Image.fromarray(noise("picture", (24, 32)))
    for name in ("IMG_1.JPG", "IMG_2.JPG", "scan.png", "scan.bmp", "scan.png.avif", "alone.tga"):
        picture.save(source / name)
    pillow_heif.from_pillow(picture).save(source / "IMG_1.HEIC", enc_params={"preset": "ultrafast"})
    (source / "IMG_2.DNG").write_bytes(dng(np.full((24, 32), 4000, np.uint16)))
    return source


def test_a_second_format_of_a_picture_never_becomes_a_second_example(photos, tmp_path):
    report = cropfeed.build("sr", photos, tmp_path / "out", scale=2, skip_bad=True)
    assert cropfeed.open(tmp_path / "out").keys == ["IMG_1.JPG", "IMG_2.JPG", "alone.tga", "scan.bmp", "scan.png"]
    bad = dict(report.bad)
    assert list(bad) == ["IMG_1.HEIC", "IMG_2.DNG", "scan.png.avif"]
    for_jpeg, for_heic = re.findall(r"target='(.*?)'", bad["IMG_1.HEIC"])
    for target, keys in ((for_jpeg, ["IMG_1.JPG", "IMG_2.JPG"]), (for_heic, ["IMG_1.HEIC"])):
        cropfeed.build("sr", photos, tmp_path / target[-4:].strip("."), scale=2, target=target, encoding="source")
        data = cropfeed.open(tmp_path / target[-4:].strip("."))
        assert data.keys == keys
        np.testing.assert_array_equal(data[0]["target"], cropfeed.read_image(photos / keys[0]))


def test_a_raw_input_pairs_with_the_jpeg_beside_it(photos, tmp_path):
    (photos / "IMG_1.JPG").unlink()
    cropfeed.build("paired", photos, tmp_path / "out", input="{id}.dng", target="{id}.jpg", scale=2, channels="keep")
    (example,) = cropfeed.open(tmp_path / "out")
    np.testing.assert_array_equal(example["input"], cropfeed.read_image(photos / "IMG_2.DNG", channels="keep"))
    assert (example["input"].shape, example["target"].shape) == ((12, 16, 4), (24, 32, 3))
