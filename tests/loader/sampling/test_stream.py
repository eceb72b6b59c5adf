"""Sampling by area, aligned corners, and swapped colours."""

from collections import Counter

import numpy as np
import pytest
from oracle import EVERYTHING

import cropfeed


def areas_of(data):
    return np.array([example["target"][..., 0].size for example in data])


def test_an_epoch_by_area_gives_each_image_its_share_rounded(x2):
    data = cropfeed.open(x2)
    shares = areas_of(data) / areas_of(data).sum() * 7
    epochs = data.batches(crop=8, batch_size=7, epochs=1000, sample="area", outputs="key")
    counts = np.array([[keys.tolist().count(key) for key in data.keys] for keys in epochs])
    assert np.abs(counts - shares).max() < 1
    np.testing.assert_allclose(counts.mean(axis=0), shares, atol=0.05)


def test_a_list_of_datasets_is_shared_by_area_and_weights_still_hold(clean, photos):
    options = {"crop": 44, "batch_size": 4000, "sample": "area", "outputs": ("task", "key"), "small": "skip"}
    areas = dict(zip(cropfeed.open(clean).keys, areas_of(cropfeed.open(clean)), strict=True))
    del areas["2.png"], areas["4.png"]
    for datasets, first in (([clean, clean], 0.5), ({"a": cropfeed.Task(clean, 3), "b": cropfeed.Task(clean)}, 0.75)):
        tasks, keys = cropfeed.open(datasets).batches(**options)[0]
        found = {key: count / 4000 for key, count in Counter(keys[tasks == 0].tolist()).items()}
        assert found == pytest.approx(
            {key: first * area / sum(areas.values()) for key, area in areas.items()}, abs=0.01
        )


@pytest.mark.parametrize(("align", "grid"), [(2, 2), (3, 6), (8, 8)])
def test_corners_take_every_aligned_place(x2, align, grid):
    data = cropfeed.open(x2)
    keys, info = data.batches(crop=16, batch_size=2000, align=align, outputs=("key", "info"))[0]
    tops, lefts = info["box"][keys == "0.png", :2].T
    assert (set(tops), set(lefts)) == (set(range(0, 33, grid)), set(range(0, 49, grid)))
    assert not (data.eval_batches(crop=16, batch_size=7, align=align, outputs="info")[0]["box"][:, :2] % grid).any()


def test_bgr_swaps_red_and_blue_in_all_the_frames_of_half_the_samples(film):
    data, options = cropfeed.open(film), {"crop": 20, "batch_size": 200, "outputs": EVERYTHING, "dtype": "uint8"}
    found, plain = (data.batches(**options, augment=("hflip", "rot90", *more))[0] for more in (["bgr"], []))
    swapped = found["info"]["bgr"]
    assert 80 < swapped.sum() < 120
    for role, order in (("input", [2, 1, 0, 5, 4, 3, 8, 7, 6]), ("target", [2, 1, 0])):
        np.testing.assert_array_equal(
            found[role], np.where(swapped[:, None, None, None], plain[role][..., order], plain[role])
        )
    with pytest.raises(cropfeed.Error, match="without degrade"):
        data.batches(**options, augment="bgr", degrade=cropfeed.Resize())
