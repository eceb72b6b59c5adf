"""Real-ESRGAN and RealBasicVSR against plain versions.

The random choices are compared as distributions. The plain version then applies cropfeed's choices with noise of its
own, and must degrade each sample as much.
"""

from functools import cache

import cv2
import numpy as np
import pytest
from paper_recipes import blind
from paper_recipes.page import part
from paper_recipes.plain import (
    assert_alike,
    assert_corners,
    assert_equally_likely,
    assert_levels,
    assert_orientations,
    assert_shares,
    crop,
    read,
)
from PIL import Image

OUTPUTS = ("input", "target", "target_original")
METHODS = np.array(["area", "bilinear", "bicubic", "matlab", "adaptive"])
CODECS = np.array(["libx264", "libx264", "mpeg4"])


def as_choices(parameters, is_video):
    """`info["parameters"]` of many samples in the plain version's form."""
    choices = {}
    for name, values in parameters.items():
        values = values if is_video else values[:, None]
        kind = name.partition("_")[0]
        values = values if kind in ("kernel", "factor", "sigma", "strength", "quality") else values[:, 0]
        choices[name] = METHODS[values] if kind == "method" else CODECS[values] if kind == "codec" else values
    choices["compresses_last"] = choices["order"] == int(is_video)
    return choices


def kernel_shapes(kernels):
    """Numbers that together tell the kinds, sizes and widths of 21 by 21 kernels apart."""
    y, x = np.mgrid[-10:11, -10:11]
    weights = np.abs(kernels)
    moments = [(weights * each).sum(axis=(-2, -1)) for each in (x * x + y * y, x * x - y * y, x * y, x**4 + y**4)]
    reach = ((weights > 1e-5) * np.abs(x)).max(axis=(-2, -1))
    return np.round([*moments, reach, kernels[..., 10, 10], kernels.clip(None, 0).sum(axis=(-2, -1))], 3)


def kernel_betas(kernels):
    """The betas of the generalised kernels and of the plateaus, which are found by how they fall off along a row."""
    with np.errstate(all="ignore"):
        falls = kernels[:, 10, 10:11].astype(float) / kernels[:, 10, 11:14]
        # For a kernel of that kind, these grow as the distance to the power of 2 beta.
        estimates = [np.log(each[:, 1:] / each[:, :1]) / np.log([4, 9]) for each in (np.log(falls), falls - 1)]
        fitting = [each[(np.ptp(each, axis=1) < 1e-3) & (falls[:, 2] < 1e6), 0].round(2) for each in estimates]
    return fitting[0][fitting[0] != 1], fitting[1]


def assert_choices_are_alike(ours, frames):
    rng = np.random.default_rng(0)
    theirs = [blind.draw_choices(rng, frames) for _ in ours["kernel"]]
    for name in theirs[0]:
        if name.startswith(("codec", "bitrate")) and frames == 1:
            continue
        both = ours[name], np.array([choices[name] for choices in theirs])
        if both[0].dtype.kind in "Ub":
            (labels, ours_as_numbers), (wanted, theirs_as_numbers) = (np.unique(x, return_inverse=True) for x in both)
            assert list(labels) == list(wanted)
            assert_alike(ours_as_numbers, theirs_as_numbers, name)
        elif name.startswith("kernel"):
            for shapes in zip(*(kernel_shapes(each[:, :2]) for each in both), strict=True):
                assert_walks_are_alike(*shapes, name)
            for betas in zip(*(kernel_betas(each[:, 0]) for each in both), strict=True):
                if name != "kernel_3":
                    assert_alike(*betas, f"the beta of {name}")
        else:
            both = [each.astype(np.float32).reshape(len(each), -1) for each in both]
            assert_walks_are_alike(*both, name)
            # A range that is a little too short hardly moves the distribution.
            extremes = (np.percentile(each[each > 0], [0, 100]) for each in both)
            np.testing.assert_allclose(*extremes, atol=0.012 * both[1].max(), err_msg=name)


def assert_walks_are_alike(ours, theirs, name):
    """Compares the first frames, and how far the second and the last have drifted from them."""
    assert_alike(ours[:, 0], theirs[:, 0], name)
    for frame in (1, -1) if ours.shape[1] > 1 else ():
        drifts = (np.abs(each[:, frame] - each[:, 0]).round(3) for each in (ours, theirs))
        assert_alike(*drifts, f"the drift of {name}")


def damage(low, sharp):
    """How far an input is from its target, and how much fine detail it has in brightness and in colour."""
    low = np.asarray(low, np.float32)
    detail = (low - cv2.blur(low, (3, 3))) @ blind.TO_YCBCR.T
    error = low - cv2.resize(sharp.astype(np.float32), low.shape[:2], interpolation=cv2.INTER_AREA)
    return np.array([error.std(), detail[..., 0].std(), detail[..., 1:].std()])


@cache
def rescaled(key, factor):
    image = Image.open(f"DF2K_HR/{key}")
    width, height = (int(side * factor) for side in image.size)
    return np.asarray(image.resize((width, height), Image.LANCZOS))[: height // 4 * 4, : width // 4 * 4]


def plain_real_esrgan(sample, choices, rng):
    """The input and the sharpened target, cut from a random place in 400 pixels around the sample."""
    info, (top, left) = sample["info"], rng.integers(0, 37, 2)
    # Beyond the image there is nothing to compare with, so this mirrors it as cropfeed does.
    image = np.pad(rescaled(sample["key"], float(info["rescale"])), ((144, 144), (144, 144), (0, 0)), "symmetric")
    around = crop(image, {"box": info["box"] + (0, 0, 288, 288), "flips": info["flips"]})
    sharp = blind.sharpen(around)
    low = blind.degrade_still(sharp[144 - 4 * top :, 144 - 4 * left :][:400, :400], choices, rng)
    return low[top : top + 64, left : left + 64], sharp[144:400, 144:400]


def test_real_esrgan_s_choices(page):
    draws = page["real_esrgan"].draws(8000)
    assert_choices_are_alike(as_choices(draws["parameters"], is_video=False), frames=1)
    assert_shares(draws["key"], {"astronaut.png": 800 * 784, "coffee.png": 1020 * 808})
    assert_shares(draws["rescale"], {factor: factor**2 for factor in (1, 0.75, 0.5, 1 / 3)})
    is_smallest = (draws["key"] == "astronaut.png") & (draws["rescale"] < 0.4)
    assert_corners(draws["box"][is_smallest], (261, 266), 256, step=4)
    assert_orientations(draws, vflip=False, transposed=False)


def test_real_esrgan_s_images(page):
    call, rng, ratios = page["real_esrgan"], np.random.default_rng(0), []
    for step in range(4):
        samples = call.step(step, *OUTPUTS)
        choices = as_choices(call.batches(outputs="info")[step]["parameters"], is_video=False)
        assert len(samples) == 12
        for number, sample in enumerate(samples):
            low, sharp = plain_real_esrgan(sample, part(choices, number), rng)
            original = crop(rescaled(sample["key"], float(sample["info"]["rescale"])), sample["info"])
            assert_levels(sample["target_original"], original)
            # A pixel whose detail is at the threshold may fall on either side of it.
            assert_levels(sample["target"], sharp, within=0.25)
            assert_levels(sample["input"], np.rint(sample["input"] * 255).clip(0, 255))
            ratios.append(damage(sample["input"] * 255, sharp) / damage(low, sharp))
    assert np.median(ratios, axis=0) == pytest.approx(1, abs=0.04)


def test_real_basicvsr_s_choices(page):
    draws = page["real_basicvsr"].draws(1500)
    assert_choices_are_alike(as_choices(draws["parameters"], is_video=True), frames=30)
    windows = [tuple(range(first, first + 15)) for first in range(19)]
    assert_equally_likely(draws["frames"], [window + window[::-1] for window in windows])
    assert_corners(draws["box"], (264, 272), 256, step=4)
    assert_orientations(draws)


def test_real_basicvsr_s_images(page):
    call, rng, ratios = page["real_basicvsr"], np.random.default_rng(0), []
    for step in range(2):
        samples = call.step(step, *OUTPUTS)
        choices = as_choices(call.batches(outputs="info")[step]["parameters"], is_video=True)
        assert len(samples) == 2
        for number, sample in enumerate(samples):
            frames = [crop(read(f"REDS/train_sharp/000/{t:08}.png"), sample["info"]) for t in sample["info"]["frames"]]
            sharp = [blind.sharpen(frame) for frame in frames[:15]]
            sharp += sharp[::-1]
            assert_levels(sample["target_original"], frames)
            assert_levels(sample["target"], sharp, within=0.25)
            both = sample["input"] * 255, blind.degrade_window(sharp, part(choices, number), rng)
            ours, theirs = (np.mean([*map(damage, lows, sharp)], axis=0) for lows in both)
            ratios.append(ours / theirs)
    assert (np.abs(np.array(ratios) - 1) < (0.03, 0.04, 0.15)).all()
