import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from making import noise
from skimage.color import rgb2ycbcr
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import cropfeed

SIDES = st.tuples(st.integers(17, 50), st.integers(17, 50))


def spoiled(image, amount, seed):
    top = np.iinfo(image.dtype).max
    return np.clip(image + np.random.default_rng(seed).normal(0, amount * top, image.shape), 0, top).astype(image.dtype)


@given(
    size=SIDES,
    dtype=st.sampled_from([np.uint8, np.uint16]),
    channels=st.sampled_from([1, 3, 4]),
    y=st.booleans(),
    shave=st.integers(0, 3),
    amount=st.floats(0.01, 1),
    contrast=st.sampled_from([1, 64]),
)
def test_both_scores_agree_with_scikit_image(size, dtype, channels, y, shave, amount, contrast):
    a = np.tile(noise("a", size, dtype), 2)[..., :channels] // contrast
    b, y = spoiled(a, amount / contrast, 0), y and channels != 4
    theirs = [rgb2ycbcr(one)[..., :1] if y and channels == 3 else one * (255 / np.iinfo(dtype).max) for one in (a, b)]
    theirs = [one[shave : size[0] - shave, shave : size[1] - shave] for one in theirs]
    papers = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False, "channel_axis": 2}
    assert cropfeed.ssim(a, b, y, shave) == pytest.approx(
        structural_similarity(*theirs, data_range=255, **papers), abs=1e-9
    )
    assert cropfeed.psnr(a, b, y, shave) == pytest.approx(peak_signal_noise_ratio(*theirs, data_range=255), abs=1e-9)


@pytest.mark.parametrize("metric", [cropfeed.psnr, cropfeed.ssim])
def test_every_form_of_an_image_gives_the_same_score(metric):
    a = noise("a", (20, 30))
    b = spoiled(a, 0.1, 0)
    wanted, floats = metric(a, b, True, 2), (b + np.random.default_rng(0).uniform(-0.49, 0.49, b.shape)) / 255
    floats[b == 255] = 7
    assert metric(a, floats, True, 2) == wanted
    assert metric(a / 127.5 - 1, 2 * floats - 1, True, 2, value_range=(-1, 1)) == wanted
    assert metric(a.transpose(2, 0, 1), floats, True, 2) == wanted
    assert metric(a.astype(np.uint16) * 257, b, True, 2) == pytest.approx(wanted)
    assert metric(np.stack([a, a]), np.stack([b, b // 2]), True, 2) == (wanted + metric(a, b // 2, True, 2)) / 2
    assert metric(a[..., 0], b[..., 0]) == metric(a[..., :1], b[..., :1], y=True)


def test_floats_beside_16_bits_keep_16_bits():
    deep = noise("a", (12, 12), np.uint16)
    assert (cropfeed.psnr(deep, deep / 65535), cropfeed.ssim(deep, deep / 65535)) == (math.inf, pytest.approx(1))


@pytest.mark.parametrize(
    ("b", "options", "message"),
    [
        (np.zeros((12, 13, 3)), {}, "one shape"),
        (np.zeros((12, 12, 3), int), {}, "int64"),
        (np.full((12, 12, 3), np.nan), {}, "NaN"),
        (np.zeros((12, 12, 3)), {"shave": 1}, "too small.*shave=1"),
        (np.zeros((12, 12, 3)), {"shave": -1}, "shave cannot be -1"),
    ],
)
def test_what_cannot_be_scored_is_refused(b, options, message):
    with pytest.raises(cropfeed.Error, match=message):
        cropfeed.ssim(np.zeros((12, 12, 3)), b, **options)
