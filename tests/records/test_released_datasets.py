"""Datasets that a released cropfeed built must open, whole, in every later one. Never rebuild those in `released/`."""

from pathlib import Path

import numpy as np
import pytest

import cropfeed

RELEASED = Path(__file__).parents[1] / "released"


def picture(number):
    """What the datasets were built from: frames 0 to 2 of one clip, the last in 16 bits, as `{number}.png`."""
    y, x, channel = np.ogrid[:50, :4, :3]
    values = y * 4 + x * 9 + channel * 31 + number * y * x
    return (values * 101).astype(np.uint16) if number == 2 else values.astype(np.uint8)


@pytest.mark.parametrize("path", sorted(RELEASED.glob("*/*")), ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_released_dataset_opens_whole(path):
    from cropfeed.transforms.bicubic import shrink

    assert cropfeed.verify(path) == []
    data = cropfeed.open(path)
    assert (data.keys, data.scale) == (["0.png", "1.png", "2.png"], 2)
    for number, (_, (target,)) in enumerate(data.eval_batches(dtype="uint16")):
        wanted = picture(number)
        np.testing.assert_array_equal(data[number]["target"], wanted, strict=True)
        np.testing.assert_array_equal(data[number]["input"], shrink(wanted, 2), strict=True)
        np.testing.assert_array_equal(target, wanted * np.uint16(1 if number == 2 else 257))


def test_every_encoding_and_video_is_kept():
    assert {path.name for path in (RELEASED / "version-1").iterdir()} == {"raw", "tiles", "source", "video"}
