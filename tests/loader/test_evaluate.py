import json
import math

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from making import SHARED_DATA, command, needs_shared_data, write_images
from oracle import same
from scipy import ndimage

import cropfeed
from cropfeed.transforms.bicubic import resize


def enlarge(images):
    return images.repeat(2, 1).repeat(2, 2)


@needs_shared_data
@pytest.mark.parametrize(("scale", "psnr", "ssim"), [(2, 33.66, 0.9299), (3, 30.39, 0.8682), (4, 28.42, 0.8104)])
def test_bicubic_scores_on_set5_as_published(tmp_path, scale, psnr, ssim):
    def bicubic(images):
        return resize(images[0], images.shape[1] * scale, images.shape[2] * scale)[None]

    cropfeed.build("sr", SHARED_DATA / "set5/HR", tmp_path, scale=scale)
    scores = cropfeed.evaluate(bicubic, tmp_path, y=True, shave=scale)
    assert (scores.psnr, scores.ssim) == (pytest.approx(psnr, abs=0.03), pytest.approx(ssim, abs=0.002))


def test_the_scores_are_those_of_the_saved_results(x2, tmp_path, capsys):
    data, scores = cropfeed.open(x2), cropfeed.evaluate(enlarge, x2, y=True, shave=2, save=tmp_path)
    assert list(scores.by_key) == data.keys
    for key, score in scores.by_key.items():
        result, target = cropfeed.read_image(tmp_path / key), data[key]["target"]
        assert same(result, enlarge(data[key]["input"][None])[0])
        assert score == (cropfeed.psnr(result, target, True, 2), cropfeed.ssim(result, target, True, 2))
    assert (scores.psnr, scores.ssim) == pytest.approx(np.mean(list(scores.by_key.values()), axis=0))
    assert command("score", tmp_path, x2, "--y", "--shave=2", "--json") == 0
    shown = json.loads(capsys.readouterr().out)
    assert (shown["psnr"], shown["by_key"]["3.png"]["ssim"]) == (scores.psnr, scores.by_key["3.png"].ssim)


@settings(max_examples=15)
@given(tile=st.integers(5, 40), overlap=st.integers(6, 9), stride=st.sampled_from([1, 3, 4]))
def test_tiles_give_the_result_of_the_whole_image(x2, tile, overlap, stride):
    largest = []

    def strided(images):
        assert images.shape[1] % stride == images.shape[2] % stride == 0
        largest.append(max(images.shape[1:3]))
        coarse = images[:, ::stride, ::stride].repeat(stride, 1).repeat(stride, 2)
        return enlarge(ndimage.correlate(images + coarse, np.full((1, 5, 7, 1), 1 / 70), mode="constant"))

    tiled = cropfeed.evaluate(strided, x2, tile=tile, overlap=overlap, pad_to=stride)
    assert max(largest) < tile + 2 * overlap + 3 * stride
    assert tiled == cropfeed.evaluate(strided, x2, pad_to=stride)


def test_a_keras_model_runs_for_inference_whole_and_in_tiles(x2):
    keras.utils.set_random_seed(0)
    layers = [
        keras.layers.Conv2D(4, 3, padding="same"),
        keras.layers.Dropout(0.9),
        keras.layers.Conv2DTranspose(3, 2, 2),
    ]
    model = keras.Sequential([keras.Input((None, None, 3)), *layers])
    whole, tiled = cropfeed.evaluate(model, x2), cropfeed.evaluate(model, x2, tile=24, overlap=1)
    assert whole == cropfeed.evaluate(lambda images: model(images).numpy(), x2)
    assert (tiled.psnr, tiled.ssim) == pytest.approx((whole.psnr, whole.ssim), abs=1e-5)


def test_datasets_that_store_no_input(tmp_path):
    write_images(tmp_path / "in", {"a.png": (40, 40)}, np.uint16)
    for recipe in ("compress", "denoise"):
        cropfeed.build(recipe, tmp_path / "in", tmp_path / recipe, min_size=8)
    assert cropfeed.evaluate(np.copy, tmp_path / "compress", save=tmp_path / "saved").psnr == math.inf
    assert same(cropfeed.read_image(tmp_path / "saved/a.png"), cropfeed.read_image(tmp_path / "in/a.png"))
    for degrade, sigma in ((None, 25), (cropfeed.GaussianNoise(5), 5)):
        found = cropfeed.evaluate(np.copy, tmp_path / "denoise", degrade=degrade).psnr
        assert found == pytest.approx(20 * math.log10(255 / sigma), abs=0.7)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (np.copy, r"returned float32 of the shape \(1, 24, 32, 3\).*\(1, 48, 64, 3\)"),
        (lambda images: (enlarge(images), 0), "returned a tuple"),
        (lambda images: enlarge(images).astype(np.uint8), "returned uint8"),
        (lambda images: enlarge(images) * np.nan, "result for 0.png holds NaN"),
        ("model.pt", "A str is no model"),
    ],
)
def test_a_wrong_model_is_named(x2, model, message):
    with pytest.raises(cropfeed.Error, match=message):
        cropfeed.evaluate(model, x2)


def test_datasets_with_one_key_are_not_scored_together(x2):
    with pytest.raises(cropfeed.Error, match="Evaluate them apart"):
        cropfeed.evaluate(enlarge, [x2, x2])


def test_another_scale_scores_as_a_build_at_that_scale(tmp_path):
    write_images(tmp_path / "in", {"a.png": (24, 32)})
    for scale in (2, 4):
        cropfeed.build("sr", tmp_path / "in", tmp_path / str(scale), scale=scale)
    assert cropfeed.evaluate(enlarge, tmp_path / "4", scale=2) == cropfeed.evaluate(enlarge, tmp_path / "2")
