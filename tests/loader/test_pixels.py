import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from making import save, write_images
from oracle import EVERYTHING, assert_batch_is_right, converted, cut

import cropfeed

AUGMENTS = st.lists(st.sampled_from(["hflip", "vflip", "rot90"]), unique=True)
CROPS = st.tuples(st.integers(1, 20), st.integers(1, 20)).map(lambda sides: (2 * sides[0], 2 * sides[1]))


@given(crop=CROPS | st.just(32), augment=AUGMENTS, seed=st.integers(0, 2**64 - 1), step=st.integers(0, 10**9))
def test_crops_equal_plain_slices(x2, crop, augment, seed, step):
    data = cropfeed.open(x2)
    batch = data.batches(crop=crop, batch_size=9, augment=augment, seed=seed, outputs=EVERYTHING)[step]
    assert_batch_is_right(batch, data, 2)


@pytest.fixture(scope="module")
def both_depths(tmp_path_factory):
    source, out = tmp_path_factory.mktemp("depths"), tmp_path_factory.mktemp("out")
    images = write_images(source, {"8.png": (40, 44)}) | write_images(source, {"16.png": (42, 40)}, np.uint16)
    cropfeed.build("sr", source, out, scale=2)
    data = cropfeed.open(out)
    for key, image in images.items():
        np.testing.assert_array_equal(data[key]["target"], image, strict=True)
    return data


@pytest.mark.parametrize(
    ("dtype", "value_range", "layout"),
    [
        ("float32", None, "NHWC"),
        ("float32", (0, 255), "NHWC"),
        ("float32", (-0.5, 0.5), "NCHW"),
        ("float16", (-1, 1), "NHWC"),
        ("bfloat16", None, "NHWC"),
        ("uint8", None, "NHWC"),
        ("uint16", None, "NCHW"),
    ],
)
def test_types_ranges_and_layouts_from_8_and_16_bits(both_depths, dtype, value_range, layout):
    conversion = {"dtype": dtype, "value_range": value_range, "layout": layout}
    for crop in (2, 14, 32, (18, 38)):
        batch = both_depths.batches(crop=crop, batch_size=24, outputs=EVERYTHING, **conversion)[0]
        assert_batch_is_right(batch, both_depths, 2, **conversion)


def test_every_16_bit_value_converts_like_a_true_division(tmp_path):
    ramp = np.arange(65536, dtype=np.uint16).reshape(256, 256, 1).repeat(3, axis=2)
    save(tmp_path / "in/ramp.png", ramp)
    cropfeed.build("sr", tmp_path / "in", tmp_path / "out", scale=1)
    (target,) = cropfeed.open(tmp_path / "out").eval_batches(outputs="target")
    np.testing.assert_array_equal(target[0], ramp.astype(np.float32) / np.float32(65535))


def test_grey_datasets_have_one_channel(photos, tmp_path):
    cropfeed.build("sr", photos, tmp_path, scale=2, grey=True)
    data = cropfeed.open(tmp_path)
    batch = data.batches(crop=36, batch_size=16, outputs=EVERYTHING)[0]
    assert batch["target"].shape == (16, 36, 36, 1)
    assert_batch_is_right(batch, data, 2)


def test_input_and_target_line_up_in_all_eight_orientations(x2):
    """Without trusting the box: shrinking the served target gives the served input, away from the crop's edge."""
    from cropfeed.transforms.bicubic import shrink

    batch = cropfeed.open(x2).batches(crop=32, batch_size=128, dtype="uint8", outputs=EVERYTHING)[0]
    assert len({tuple(flips) for flips in batch["info"]["flips"]}) == 8
    for low, high, flips in zip(batch["input"], batch["target"], batch["info"]["flips"], strict=True):
        # A transposed image has its two passes rounded and clipped in the other order.
        again = shrink(high.swapaxes(0, 1).copy(), 2).swapaxes(0, 1) if flips[2] else shrink(high, 2)
        np.testing.assert_array_equal(again[2:-2, 2:-2], low[2:-2, 2:-2])


@pytest.mark.parametrize(
    ("augment", "ways"),
    [
        ((), [lambda image: image]),
        (("hflip",), [lambda image: image, np.fliplr]),
        ("vflip", [lambda image: image, np.flipud]),
        (("rot90",), [lambda image, turns=turns: np.rot90(image, turns) for turns in range(4)]),
    ],
)
def test_each_augmentation_does_only_what_it_says(x2, augment, ways):
    data = cropfeed.open(x2)
    batch = data.batches(crop=8, batch_size=64, augment=augment, dtype="uint8", outputs=EVERYTHING)[0]
    seen = set()
    for target, key, box in zip(batch["target"], batch["key"], batch["info"]["box"], strict=True):
        plain = cut(data[key]["target"], box, (0, 0, 0))
        (way,) = (number for number, way in enumerate(ways) if np.array_equal(way(plain), target))
        seen.add(way)
    assert len(seen) == len(ways)


def test_every_position_is_reached_about_equally_often(x2):
    data = cropfeed.open(x2)
    keys, info = data.batches(crop=40, batch_size=70_000, outputs=("key", "info"))[0]
    for key in data.keys:
        height, width, _ = data[key]["target"].shape
        corners, counts = np.unique(info["box"][keys == key, :2], axis=0, return_counts=True)
        assert corners.tolist() == [[*c] for c in itertools.product(range(0, height - 39, 2), range(0, width - 39, 2))]
        assert np.abs(counts - counts.mean()).max() < 5 * np.sqrt(counts.mean())


def test_evaluation_gives_whole_images_once_in_key_order(x2):
    data = cropfeed.open(x2)
    batches = data.eval_batches(outputs=("key", "input", "target"))
    for _ in range(2):
        served = list(batches)
        assert [key[0] for key, _, _ in served] == data.keys == sorted(data.keys)
        for key, low, high in served:
            np.testing.assert_array_equal(low[0], converted(data[key[0]]["input"]))
            np.testing.assert_array_equal(high[0], converted(data[key[0]]["target"]))


def test_evaluation_crops_the_centre(x2):
    data = cropfeed.open(x2)
    batch = data.eval_batches(crop=20, batch_size=7, outputs=EVERYTHING)[0]
    assert batch["info"]["box"][0].tolist() == [14, 22, 20, 20]
    assert not batch["info"]["flips"].any()
    assert_batch_is_right(batch, data, 2)


def test_whole_images_can_be_turned_one_at_a_time(x2):
    data = cropfeed.open(x2)
    for batch in data.batches(crop=None, batch_size=1, epochs=3, augment=("rot90", "hflip"), outputs=EVERYTHING):
        assert_batch_is_right(batch, data, 2)
