"""Targets as pixels and their coordinates."""

import numpy as np
import pytest
from oracle import converted, cut, same

import cropfeed

OUTPUTS = ("target", "coord", "cell", "key", "info")


@pytest.mark.parametrize("size", [{"input_crop": (6, 8), "scale": (1, 4), "degrade": ()}, {"crop": (6, 8)}])
def test_the_points_are_distinct_pixels_of_the_flipped_crop_at_their_coordinates(clean, size):
    data, options = cropfeed.open(clean), {"batch_size": 40, "augment": ("hflip", "rot90"), "points": 48, **size}
    targets, coords, cells, keys, info = batch = data.batches(**options, outputs=OUTPUTS, layout="NCHW")[0]
    for target, coord, cell, key, box, flips in zip(
        targets, coords, cells, keys, info["box"], info["flips"], strict=True
    ):
        crop = converted(cut(data[key]["target"], box, flips))
        np.testing.assert_allclose(cell, np.tile(2 / np.array(crop.shape[:2]), (48, 1)), rtol=1e-6)
        places = (coord + 1) / cell - 0.5
        np.testing.assert_allclose(places, places.round(), atol=1e-4)
        rows, columns = places.round().astype(int).T
        assert len({*zip(rows, columns, strict=True)}) == 48
        np.testing.assert_array_equal(target, crop[rows, columns])
    assert same(data.batches(**options, outputs=OUTPUTS, layout="NCHW", transform=lambda sample, rng: None)[0], batch)


def test_every_pixel_is_equally_likely_at_every_place(x2):
    coords = cropfeed.open(x2).batches(crop=(2, 4), points=3, batch_size=8000, outputs="coord")[0]
    for place in range(3):
        _, counts = np.unique(coords[:, place], axis=0, return_counts=True)
        np.testing.assert_allclose(counts, [1000] * 8, rtol=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scale": (1.5, 4), "points": 37}, "points=37 is more than the 36 pixels of the smallest target"),
        ({"points": 4, "mixup": 1}, "without mixup"),
        ({"outputs": "coord"}, "'coord' belongs to points"),
    ],
)
def test_wrong_points_are_named(x2, options, message):
    with pytest.raises(cropfeed.Error, match=message):
        cropfeed.open(x2).batches(input_crop=4, batch_size=2, **options)
