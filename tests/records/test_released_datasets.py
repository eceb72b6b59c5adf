"""Datasets that a released cropfeed built must open, whole, in every later one. Never rebuild those in `released/`."""

from pathlib import Path

import numpy as np
import pytest

import cropfeed

RELEASED = Path(__file__).parents[1] / "released"


def picture(number, height=50, width=4):
    """What the datasets were built from: frames 0 to 2 of one clip, the last in 16 bits, as `{number}.png`."""
    y, x, channel = np.ogrid[:height, :width, :3]
    values = y * 4 + x * 9 + channel * 31 + number * y * x
    return (values * 101).astype(np.uint16) if number == 2 else values.astype(np.uint8)


SIZES = {"version-2/tiles": (514, 74)}
"""These pictures are larger, so that their tiles are packed and lie in two columns and two bands."""


@pytest.mark.filterwarnings("ignore:.*format version 1")
@pytest.mark.parametrize("path", sorted(RELEASED.glob("*/*")), ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_released_dataset_opens_whole(path):
    from cropfeed.transforms.bicubic import shrink

    assert cropfeed.verify(path) == []
    data = cropfeed.open(path)
    assert (data.keys, data.scale) == (["0.png", "1.png", "2.png"], 2)
    for number, (_, (target,)) in enumerate(data.eval_batches(dtype="uint16")):
        wanted = picture(number, *SIZES.get(f"{path.parent.name}/{path.name}", ()))
        np.testing.assert_array_equal(data[number]["target"], wanted, strict=True)
        np.testing.assert_array_equal(data[number]["input"], shrink(wanted, 2), strict=True)
        np.testing.assert_array_equal(target, wanted * np.uint16(1 if number == 2 else 257))


def test_every_encoding_and_video_is_kept():
    assert {path.name for path in (RELEASED / "version-1").iterdir()} == {"raw", "tiles", "source", "video"}
    assert {path.name for path in (RELEASED / "version-2").iterdir()} == {"tiles", "video", "old-and-new-tiles"}


def test_both_splits_of_a_dataset_with_old_and_new_tiles_open():
    for split in ("train", "val"):
        data = cropfeed.open(RELEASED / "version-2/old-and-new-tiles", split=split)
        for number in range(3):
            np.testing.assert_array_equal(data[number]["target"], picture(number), strict=True)
