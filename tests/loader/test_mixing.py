"""Several datasets as one: their splits, defaults and weights. And what may be left out of a dataset."""

import warnings
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from making import write_images
from oracle import EVERYTHING, assert_batch_is_right

import cropfeed

BOTH_ORDERS = pytest.mark.parametrize("order", [1, -1])


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Datasets by name. Each key holds its dataset's name."""
    root = tmp_path_factory.mktemp("mixing")

    def build(name, recipe, sizes, **options):
        write_images(root / "in" / name, sizes)
        cropfeed.build(recipe, root / "in" / name, root / name, **options)

    build("held", "sr", ["train/held.png", "val/held.png"], scale=2)
    build("few", "sr", [f"few{n}.png" for n in range(5)], scale=2)
    build("many", "sr", [f"many{n}.png" for n in range(40)], scale=2)
    build(
        "paired",
        "paired",
        {"l-paired.png": (4, 6), "h-paired.png": (8, 12)},
        input="l-{n}.png",
        target="h-{n}.png",
        scale=2,
    )
    for recipe in ("denoise", "compress"):
        build(recipe, recipe, {f"{recipe}-{side}.png": (side, side) for side in (8, 16)}, min_size=8)
    build("clips", "video", [f"{clip}/{n}.png" for clip, frames in (("long", 6), ("short", 4)) for n in range(frames)])
    build("gap", "video", [f"clip/{n}.png" for n in (0, 1, 2, 3, 4, 8, 9)])
    return {path.name: path for path in root.iterdir()}


def keys_of(batches):
    return [key for batch in batches for key in batch]


@BOTH_ORDERS
def test_training_images_are_never_scored_with_held_out_ones(built, order):
    paths = [built["held"], built["few"]][::order]
    for mixed in (paths, dict.fromkeys(paths, 1)):
        with pytest.raises(cropfeed.Error, match=r"few has only a train split.*val of .*held.*split='test'"):
            cropfeed.open(mixed).eval_batches()
    assert len(cropfeed.open(paths, "train").eval_batches()) == 6


def test_test_sets_that_were_built_without_splits_are_evaluated(built):
    data = cropfeed.open([built["few"], built["paired"]])
    assert keys_of(data.eval_batches(outputs="key")) == data.keys


@BOTH_ORDERS
def test_each_dataset_keeps_its_own_augmentation(built, order):
    data = cropfeed.open([built["few"], built["paired"]][::order])

    def orientations(**options):
        batch = data.batches(crop=4, batch_size=600, outputs=EVERYTHING, **options)[0]
        assert_batch_is_right(batch, data, 2)
        is_sr = np.char.startswith(batch["key"], "few")
        return [len(np.unique(batch["info"]["flips"][ours], axis=0)) for ours in (is_sr, ~is_sr)]

    assert orientations() == [8, 1]
    assert orientations(augment="hflip") == [2, 2]


@BOTH_ORDERS
def test_defaults_that_cannot_share_a_batch_are_an_error(built, order):
    data, options = cropfeed.open([built["denoise"], built["compress"]][::order]), {"crop": 8, "batch_size": 4}
    with pytest.raises(cropfeed.Error, match="different defaults for outputs"):
        data.batches(**options)
    with pytest.raises(cropfeed.Error, match="different defaults for degrade"):
        data.batches(**options, outputs=("input", "target"))
    assert data.batches(**options, outputs="info")[0]["parameters"] == {}
    noisy, clean = data.batches(**options, degrade=cropfeed.GaussianNoise(9))[0]
    assert (noisy != clean).any(axis=(1, 2, 3)).all()
    assert data.steps_per_epoch(1) == 4


@BOTH_ORDERS
def test_each_dataset_keeps_its_own_rule_for_small_images(built, order):
    data = cropfeed.open([built["denoise"], built["compress"]][::order])
    with pytest.raises(cropfeed.Error, match=r"denoise-8\.png is 8 wide"):
        data.batches(crop=16, batch_size=1, outputs="target")


@given(weights=st.tuples(*[st.floats(0.05, 20)] * 3), seed=st.integers(0, 2**32), shuffle=st.booleans())
def test_a_weighted_dataset_shows_all_its_examples_before_it_repeats_one(built, weights, seed, shuffle):
    sizes = {"few": 5, "many": 40, "paired": 1}
    data = cropfeed.open({built[name]: weight for name, weight in zip(sizes, weights, strict=True)})
    keys = keys_of(data.batches(crop=4, batch_size=23, epochs=8, seed=seed, shuffle=shuffle, outputs="key"))
    for (name, size), weight in zip(sizes.items(), weights, strict=True):
        ours = [key for key in keys if name in key]
        laps = [ours[start : start + size] for start in range(0, len(ours), size)]
        assert all(len(set(lap)) == len(lap) for lap in laps)
        for epoch in np.reshape(keys, (8, 46)):
            assert abs(sum(name in key for key in epoch) - 46 * weight / sum(weights)) < 2


@BOTH_ORDERS
def test_a_tiny_weight_gets_its_share_over_many_passes(built, order):
    data = cropfeed.open(dict([(built["few"], 1), (built["many"], 179)][::order]))
    batches = data.batches(crop=4, batch_size=45, epochs=1, outputs="key")
    counts = Counter(key for number in range(400) for key in batches[number, 0] if "few" in key)
    # A pass draws one with a chance of a quarter, so the deviation is 9.
    assert 70 < counts.total() < 130
    assert len(counts) == 5


def test_equal_weights_do_not_tie_a_dataset_to_a_host(built):
    data = cropfeed.open({built["few"]: 1, built["many"]: 1})
    keys = keys_of(data.batches(crop=4, batch_size=1, epochs=40, shard=(0, 2), outputs="key"))
    assert 0.35 < np.mean(["few" in key for key in keys]) < 0.65


@pytest.mark.parametrize("addresses", [["https://me:SECRET@localhost/d", None], {"https://me:SECRET@localhost/d"}])
def test_a_value_that_names_no_dataset_is_not_shown(x2, addresses):
    for load in (cropfeed.open, lambda value: cropfeed.open(x2).eval_batches(normalize=list(value))):
        with pytest.raises(cropfeed.Error, match="of type") as raised:
            load(addresses)
        assert "SECRET" not in str(raised.value)


@pytest.mark.parametrize(
    ("name", "first", "windows"), [("clips", "short/0.png has 4", 2), ("gap", "clip/8.png has 2", 1)]
)
def test_evaluation_leaves_out_a_short_clip_or_scene_only_on_request(built, name, first, windows):
    data = cropfeed.open(built[name])
    with pytest.raises(cropfeed.Error, match=f'frames=5 with ends="drop" would leave out 1 .*{first}.*small="skip"'):
        data.eval_batches(frames=5, ends="drop")
    assert len(data.eval_batches(frames=5, ends="drop", small="skip")) == windows
    assert len(data.eval_batches(frames=5)) == len(data)


def test_evaluation_leaves_out_a_small_image_only_on_request_whatever_the_recipe(built):
    data = cropfeed.open(built["compress"])
    with pytest.raises(cropfeed.Error, match=r'larger than 1 of the 2 .*small="skip"'):
        data.eval_batches(crop=16)
    assert len(data.eval_batches(crop=16, small="skip")) == 1


def test_training_says_which_images_and_whole_clips_it_leaves_out_by_default(built):
    def steps(name, **options):
        return len(cropfeed.open(built[name]).batches(batch_size=1, epochs=1, **options))

    with pytest.warns(UserWarning, match=r"larger than 1 of the 2 .*compress-8\.png") as caught:
        assert steps("compress", crop=16) == 1
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match=r"too long for 1 whole clip.*short/0\.png"):
        assert steps("clips", crop=4, frames=5) == 2
    with warnings.catch_warnings(action="error"):
        assert steps("clips", crop=4, frames=5, small="skip") == 2
        assert steps("gap", crop=4, frames=5) == 1
