import numpy as np
import pytest
from making import write_images
from oracle import EVERYTHING, cut, same

import cropfeed
from cropfeed import GaussianNoise, PoissonNoise, Subsample


@pytest.fixture(scope="module")
def clean(photos, tmp_path_factory):
    out = tmp_path_factory.mktemp("clean")
    cropfeed.build("denoise", photos, out, min_size=32)
    return cropfeed.open(out)


def test_a_function_gets_the_augmented_target_on_0_to_255(x2):
    def invert(image, rng):
        assert (image.dtype, image.shape, type(rng)) == (np.float32, (8, 8, 3), np.random.Generator)
        return 255 - image[..., 0]

    low, high = cropfeed.open(x2).batches(crop=8, batch_size=20, degrade=invert, dtype="uint8")[0]
    np.testing.assert_array_equal(low, 255 - high[..., :1])


def test_steps_compose_in_order_and_repeat_exactly(x2):
    def jitter(image, rng):
        return image + rng.integers(1000)

    options = {"crop": 8, "batch_size": 6, "value_range": (0, 255), "degrade": [Subsample(), jitter]}
    low, high = batch = cropfeed.open(x2).batches(**options)[3]
    offsets = (low - high[:, ::2, ::2]).reshape(6, -1)
    assert (offsets == offsets[:, :1]).all()
    assert len(set(offsets[:, 0])) == 6
    assert same(next(iter(cropfeed.open(x2).batches(**options, start_step=3))), batch)


def test_float_outputs_are_not_clipped_and_integer_ones_are(clean):
    options = {"crop": 32, "batch_size": 4, "degrade": GaussianNoise(50), "outputs": "input"}
    floats = clean.batches(**options, value_range=(0, 255))[0]
    assert floats.min() < -20 and floats.max() > 275
    np.testing.assert_array_equal(clean.batches(**options, dtype="uint8")[0], np.rint(floats).clip(0, 255))


def test_noise_does_not_depend_on_the_batch_or_layout_it_is_in(clean):
    options = {"crop": 30, "degrade": [PoissonNoise((1, 50)), GaussianNoise((0, 9))], "outputs": "input"}
    large = clean.batches(**options, batch_size=120)[0]
    np.testing.assert_array_equal(
        clean.batches(**options, batch_size=1, layout="NCHW")[77][0], large[77].transpose(2, 0, 1)
    )


def test_in_evaluation_noise_is_fixed_by_seed_and_key(photos, clean, tmp_path):
    def by_key(data, **options):
        return {key[0]: noisy for key, noisy in data.eval_batches(outputs=("key", "input"), **options)}

    cropfeed.build("denoise", photos / "[36].png", tmp_path, min_size=32)
    assert same(by_key(clean)["6.png"], by_key(cropfeed.open(tmp_path))["6.png"])
    assert not same(by_key(clean)["6.png"], by_key(clean, seed=1)["6.png"])
    assert [info["parameters"]["sigma"] for info in clean.eval_batches(outputs="info")] == [25] * 7


def test_a_dataset_without_inputs_takes_a_scale(clean):
    batch = clean.batches(crop=12, batch_size=30, scale=3, degrade=Subsample(), dtype="uint8", outputs=EVERYTHING)[0]
    for low, key, box in zip(batch["input"], batch["key"], batch["info"]["box"], strict=True):
        np.testing.assert_array_equal(low, cut(clean[key]["target"], box, (0, 0, 0))[::3, ::3])
    for low, high in clean.eval_batches(scale=4, degrade=Subsample()):
        assert high.shape[1:3] == (4 * low.shape[1], 4 * low.shape[2])


def test_no_degradation(x2, clean):
    options = {"crop": 8, "batch_size": 3}
    assert same(cropfeed.open(x2).batches(**options, degrade=())[0], cropfeed.open(x2).batches(**options)[0])
    assert same(*clean.batches(**options, degrade=())[0])


def test_a_step_may_happen_to_only_some_images(clean):
    step = GaussianNoise(10, probability=0.25)
    noisy, target, info = clean.batches(crop=4, batch_size=2000, degrade=step, outputs=("input", "target", "info"))[0]
    changed = (noisy != target).any(axis=(1, 2, 3))
    assert changed.tolist() == (info["parameters"]["sigma"] > 0).tolist()
    assert 420 < changed.sum() < 580


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"degrade": "noise"}, "degrade cannot be 'noise'"),
        ({"degrade": GaussianNoise}, "Call it, as in GaussianNoise"),
        ({"degrade": lambda image, rng: None}, r"returned the shape \(\)"),
        ({"outputs": ("input", "input2")}, "stores no 'input2'.*degrade"),
    ],
)
def test_mistakes_are_named_before_the_first_batch(x2, options, message):
    with pytest.raises(cropfeed.Error, match=message):
        cropfeed.open(x2).batches(crop=8, batch_size=2, **options)


def test_more_mistakes(clean, tmp_path):
    with pytest.raises(cropfeed.Error, match=r"GaussianNoise: sigma cannot be \(5, 1\)"):
        GaussianNoise((5, 1))
    with pytest.raises(cropfeed.Error, match="PoissonNoise: peak cannot be 0"):
        PoissonNoise(0)
    with pytest.raises(cropfeed.Error, match="no step of degrade shrinks"):
        clean.batches(crop=8, batch_size=2, scale=2)
    with pytest.raises(cropfeed.Error, match="Keep it the same"):
        clean.batches(crop=32, batch_size=9, degrade=lambda image, rng: image[: rng.integers(1, 32)])[0]
    write_images(tmp_path / "in", ["a.png"])
    cropfeed.build("compress", tmp_path / "in", tmp_path / "out", min_size=8)
    with pytest.raises(cropfeed.Error, match="compress dataset stores no 'input'"):
        cropfeed.open(tmp_path / "out").batches(crop=8, batch_size=2, outputs=("input", "target"))
