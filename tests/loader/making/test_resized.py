"""Other scales than the stored one, rescaled targets, and padding."""

from collections import Counter
from itertools import islice

import numpy as np
import pytest
from oracle import EVERYTHING, assert_batch_is_right, cut, oriented, same
from PIL import Image

import cropfeed
from cropfeed.transforms.bicubic import shrink

BYTES = {"dtype": "uint8", "outputs": EVERYTHING}
TURNS = ("hflip", "vflip", "rot90")


def pair_at(target, scale):
    target = target[: len(target) // scale * scale, : target.shape[1] // scale * scale]
    return {"input": shrink(target, scale), "target": target}


def padded(image, height, width):
    return np.pad(image, [(0, max(height - len(image), 0)), (0, max(width - image.shape[1], 0)), (0, 0)], "symmetric")


def samples_in(batches, steps=6):
    for batch in islice(batches, steps):
        for number, key in enumerate(batch["key"]):
            info = {name: values[number] for name, values in batch["info"].items() if name != "parameters"}
            yield {name: batch[name][number] for name in ("input", "target")} | info | {"key": key}


def test_another_scale_gives_the_batches_of_a_build_at_that_scale(clean, photos, tmp_path):
    cropfeed.build("sr", photos, tmp_path, scale=3)
    options = {"crop": (36, 30), "batch_size": 5, "augment": TURNS, "outputs": EVERYTHING}
    ours, built = cropfeed.open(clean), cropfeed.open(tmp_path)
    assert same(list(ours.batches(**options, epochs=3, scale=3, degrade=())), list(built.batches(**options, epochs=3)))
    assert same(list(ours.eval_batches(scale=3, degrade=())), list(built.eval_batches()))


@pytest.mark.parametrize("scale", [1, 3, 4])
def test_an_sr_build_serves_any_scale(x2, scale):
    data = cropfeed.open(x2)
    examples = {key: pair_at(data[key]["target"], scale) for key in data.keys}
    for batch in data.batches(input_crop=9, scale=scale, batch_size=4, epochs=2, **BYTES):
        assert batch["target"].shape[1:] == (9 * scale, 9 * scale, 3)
        assert_batch_is_right(batch, examples, scale, dtype="uint8")


def test_a_range_of_scales_resizes_each_crop_alone_as_pillow_does(x2):
    data = cropfeed.open(x2)
    scales = []
    for sample in samples_in(data.batches(scale=(1, 4), input_crop=(8, 10), augment=TURNS, batch_size=1, **BYTES), 60):
        assert sample["target"].shape[:2] == (round(8 * sample["scale"]), round(10 * sample["scale"]))
        crop = cut(data[sample["key"]]["target"], sample["box"], (0, 0, 0))
        small = Image.fromarray(crop).resize((8, 10) if sample["flips"][2] else (10, 8), Image.BICUBIC)
        np.testing.assert_array_equal(sample["target"], oriented(crop, sample["flips"]))
        np.testing.assert_array_equal(sample["input"], oriented(np.asarray(small), sample["flips"]))
        scales.append(sample["scale"])
    assert 1 <= min(scales) < 1.3 and 3.7 < max(scales) < 4 and len(set(scales)) == 60


def test_a_transform_makes_targets_of_several_sizes_stackable(x2):
    def corners(sample, rng):
        sample["target"] = sample["target"][[0, -1], [0, -1]]

    data, options = cropfeed.open(x2), {"scale": (1, 4), "input_crop": 8, "dtype": "uint8"}
    inputs, targets = data.batches(**options, batch_size=6, transform=corners)[0]
    for number, (small, large) in enumerate(islice(data.batches(**options, batch_size=1), 6)):
        assert same((inputs[number], targets[number]), (small[0], large[0, [0, -1], [0, -1]]))


@pytest.mark.parametrize("small", ["error", "pad"])
def test_rescale_crops_the_whole_image_as_pillow_resizes_it(x2, small):
    data, seen = cropfeed.open(x2), set()
    for sample in samples_in(data.batches(crop=24, batch_size=14, rescale=(1, 0.75, 0.5), small=small, **BYTES)):
        stored, factor = data[sample["key"]]["target"], sample["rescale"]
        size = int(stored.shape[1] * factor), int(len(stored) * factor)
        whole = pair_at(np.asarray(Image.fromarray(stored).resize(size, Image.LANCZOS)), 2)
        for role, scale in (("input", 2), ("target", 1)):
            image = padded(whole[role], 24 // scale, 24 // scale)
            np.testing.assert_array_equal(sample[role], cut(image, sample["box"], sample["flips"], scale))
        seen.add((factor, min(size) < 24))
    assert seen == {(1, False), (0.75, False), (0.5, False)} | ({(0.5, True)} if small == "pad" else set())


@pytest.mark.parametrize(("sample", "share"), [("uniform", 1 / 2), ("area", 1 / 5)])
def test_the_factors_are_equally_likely_or_as_their_areas(x2, sample, share):
    info = cropfeed.open(x2).batches(crop=8, batch_size=4000, rescale=(1, 0.5), sample=sample, outputs="info")[0]
    assert Counter(info["rescale"])[0.5] / 4000 == pytest.approx(share, abs=0.025)


def test_a_degradation_sees_the_neighbours_of_a_rescaled_and_padded_crop(clean):
    import cv2

    data, kernel = cropfeed.open(clean), np.outer(*[cv2.getGaussianKernel(7, 1)] * 2)
    options = {"crop": 32, "rescale": 0.75, "small": "pad", "value_range": (0, 255), "outputs": EVERYTHING}
    for sample in samples_in(data.batches(**options, batch_size=7, degrade=cropfeed.Blur(1, size=7)), 2):
        stored = data[sample["key"]]["target"]
        whole = Image.fromarray(stored).resize((int(stored.shape[1] * 0.75), int(len(stored) * 0.75)), Image.LANCZOS)
        blurred = cv2.filter2D(padded(np.float32(whole), 32, 32), -1, kernel, borderType=cv2.BORDER_REFLECT)
        np.testing.assert_allclose(sample["input"], cut(blurred, sample["box"], sample["flips"]), atol=0.01)


@pytest.mark.parametrize("crop", [(44, 60), (100, 190)])
def test_small_images_are_mirrored_at_the_bottom_and_right(x2, crop):
    data = cropfeed.open(x2)
    batches = data.batches(crop=crop, batch_size=7, small="pad", augment=TURNS, **BYTES)
    for sample in [*samples_in(batches, 3), *samples_in(data.eval_batches(crop=crop, small="pad", **BYTES))]:
        for role, scale in (("input", 2), ("target", 1)):
            image = padded(data[sample["key"]][role], *sample["box"][2:] // scale)
            np.testing.assert_array_equal(sample[role], cut(image, sample["box"], sample["flips"], scale))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scale": 2, "crop": 8}, "scale=2 needs an input that is made from the target, but .* has inputs of its own"),
        ({"rescale": 0.5, "crop": 8}, r"rescale=\(0.5,\) needs an input that is made from the target"),
        ({"rescale": 0.5, "crop": None}, "needs a crop"),
        ({"rescale": (1, 0), "crop": 8}, r"In rescale=\(1, 0\), an entry cannot be 0"),
        ({"rescale": 0.5, "crop": 12, "outputs": "target"}, "larger than 3 of the 3 .* at rescale=0.5.* at most 10"),
        ({"scale": (1, 4), "crop": 8}, "give input_crop in place of crop"),
        ({"scale": (4, 1), "input_crop": 4}, r"scale cannot be \(4, 1\)"),
        ({"scale": (1, 4), "input_crop": 4}, "the targets differ in size, so they cannot fill batch_size=2"),
        ({"scale": (1, 4), "input_crop": 6, "outputs": "key"}, "crop=24, which input_crop needs, is larger than 3"),
        ({"scale": (1, 4), "input_crop": 4, "degrade": cropfeed.Clip()}, "takes no degradation"),
        ({"crop": 8, "input_crop": 8}, "crop and input_crop both say"),
        ({"crop": 24}, 'mirror them with small="pad"'),
    ],
)
def test_what_cannot_be_resized_is_refused(rain, options, message):
    with pytest.raises(cropfeed.Error, match=message):
        cropfeed.open(rain).batches(batch_size=2, **options)
