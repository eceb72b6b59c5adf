"""The values of examples as outputs, and datasets of inputs alone."""

import numpy as np
import pytest
from oracle import cut, same

import cropfeed


def test_values_follow_their_examples_through_a_mixture(rain):
    outputs = ("key", "iso", "ratio", "camera", "task")
    keys, *values, tasks = cropfeed.open([rain, rain]).batches(crop=8, batch_size=12, outputs=outputs)[0]
    numbers = np.array([int(key.removesuffix(".png")[-1]) for key in keys])
    assert same(values, (100 << numbers, np.float32(numbers + 0.5), np.array(["é" * (n + 1) for n in numbers])))
    assert sorted(tasks) == [0] * 6 + [1] * 6
    with pytest.raises(cropfeed.Error, match="Did you mean 'ratio'"):
        cropfeed.open(rain).batches(crop=8, batch_size=2, outputs="ration")


def test_a_dataset_of_inputs_alone_serves_them(photos, tmp_path):
    cropfeed.build("paired", photos, tmp_path, no_target=True, scale=2)
    data = cropfeed.open(tmp_path)
    assert same(list(data.eval_batches(dtype="uint8")), [example["input"][None] for example in data])
    options = {"input_crop": 44, "batch_size": 7, "small": "pad", "dtype": "uint8", "outputs": ("input", "key", "info")}
    images, keys, info = batch = data.batches(**options, augment="rot90")[0]
    for image, key, box, flips in zip(images, keys, info["box"], info["flips"], strict=True):
        np.testing.assert_array_equal(
            image, cut(np.pad(data[key]["input"], [(0, 4), (0, 4), (0, 0)], "symmetric"), box, flips, 2)
        )
    assert same(data.batches(**options, augment="rot90", transform=lambda sample, rng: None)[0], batch)
    for wrong, message in (
        ({"outputs": "target"}, "stores no 'target'"),
        ({"degrade": cropfeed.Clip()}, "inputs alone"),
    ):
        with pytest.raises(cropfeed.Error, match=message):
            data.eval_batches(**wrong)
