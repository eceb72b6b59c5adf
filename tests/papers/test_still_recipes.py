"""The recipes for still images, other than Real-ESRGAN, against plain versions."""

from pathlib import Path

import numpy as np
import pytest
import rawpy
from paper_recipes.plain import (
    assert_alike,
    assert_corners,
    assert_equally_likely,
    assert_levels,
    assert_orientations,
    assert_shares,
    crop,
    jpeg,
    matlab_shrink,
    read,
)
from PIL import Image
from scipy import stats

PAIR = ("input", "target")
# The first step of each of Restormer's stages, its crop and its batch size.
STAGES = [(0, 128, 8), (92_000, 160, 5), (156_000, 192, 4), (204_000, 256, 2), (240_000, 320, 1), (276_000, 384, 1)]
EDGES_OF_STAGES = [
    (step, side, size)
    for (first, side, size), end in zip(STAGES, [stage[0] for stage in STAGES[1:]] + [300_000], strict=True)
    for step in (first, end - 1)
]


@pytest.mark.parametrize(("name", "scale", "batch_size"), [("swinir", 4, 4), ("edsr", 2, 16)])
def test_classical_super_resolution(page, name, scale, batch_size):
    call, images = page[name], {path.name: read(path) for path in Path("DIV2K_train_HR").iterdir()}
    small = {key: matlab_shrink(image, scale) for key, image in images.items()}
    assert len(call.step(0, *PAIR)) == batch_size
    for sample in call.samples(16, *PAIR):
        assert_levels(sample["target"], crop(images[sample["key"]], sample["info"]))
        assert_levels(sample["input"], crop(small[sample["key"]], sample["info"], scale))
    draws = call.draws(8000)
    assert_shares(draws["key"], {key: image.size for key, image in images.items()})
    assert_corners(draws["box"][draws["key"] == "0001.png"], (204, 216), 48 * scale, scale)
    assert_orientations(draws)


def test_hat_s_call_at_three_times(page):
    """The page says how to get it from the same dataset."""
    low, high, keys, info = page["edsr"].batches(scale=3, input_crop=64, outputs=(*PAIR, "key", "info"))[0]
    for number, key in enumerate(keys):
        image, place = read(f"DIV2K_train_HR/{key}"), {name: info[name][number] for name in ("box", "flips")}
        assert_levels(high[number], crop(image, place))
        assert_levels(low[number], crop(matlab_shrink(image, 3), place, 3))


def padded_crop(path, info):
    image = read(path)
    missing = [(0, max(side - extent, 0)) for side, extent in zip(info["box"][2:], image.shape, strict=False)]
    return crop(np.pad(image, [*missing, (0, 0)], "symmetric"), info)


def test_restormer_s_stages_padding_and_mixup(page):
    call, mixed = page["restormer"], 0
    for step, side, size in EDGES_OF_STAGES:
        samples = call.step(step, *PAIR)
        assert (len(samples), samples[0]["target"].shape) == (size, (side, side, 3))
        for sample in samples:
            weight, partner = sample["info"]["mixup_weight"], samples[sample["info"]["mixup_partner"]]
            mixed += weight < 1 and partner is not sample
            for role in PAIR:
                one, other = (
                    padded_crop(f"Datasets/train/SIDD/{role}_crops/{Path(each['key']).name}", each["info"])
                    for each in (sample, partner)
                )
                assert_levels(sample[role], float(weight) * one + (1 - float(weight)) * other)
    assert mixed


def test_restormer_mixes_half_of_the_batches_with_one_weight_and_one_permutation(page):
    batches = zip(range(2000), page["restormer"].batches(outputs="info"), strict=False)
    infos = [info for _, info in batches]
    weights, partners, flips = (
        np.array([info[name] for info in infos]) for name in ("mixup_weight", "mixup_partner", "flips")
    )
    assert (weights == weights[:, :1]).all() and (np.sort(partners) == range(8)).all()
    is_mixed = weights[:, 0] < 1
    assert_equally_likely(is_mixed, (False, True))
    assert_alike(weights[is_mixed, 0], stats.beta(1.2, 1.2).cdf)
    assert weights[is_mixed, 0].var() == pytest.approx(stats.beta(1.2, 1.2).var(), rel=0.09)
    assert_equally_likely(partners[is_mixed, 0], range(8))
    assert_orientations({"flips": flips.reshape(-1, 3)})


def test_restormer_on_dual_pixels(page):
    call = page["dual_pixel"]
    for step, side, size in EDGES_OF_STAGES:
        samples = call.step(step, *PAIR)
        assert (len(samples), samples[0]["input"].shape) == (size, (side, side, 6))
        for sample in samples:
            left, right, target = (
                crop(read(f"Datasets/train/DPDD/{role}_crops/{Path(sample['key']).name}"), sample["info"])
                for role in ("inputL", "inputR", "target")
            )
            assert_levels(sample["input"], np.dstack([left, right]), white=65535, within=0.01)
            assert_levels(sample["target"], target, white=65535, within=0.01)
    draws = call.draws(4000, schedule=None, crop=384)
    assert_corners(draws["box"], (388, 392), 384)
    assert_orientations(draws)


def test_nafnet(page):
    call = page["nafnet"]
    samples = call.step(0, *PAIR)
    assert len(samples) == 8
    for sample in samples:
        for role, folder in zip(PAIR, ("blur_crops", "sharp_crops"), strict=True):
            image = read(f"datasets/GoPro/unpacked/{folder}/{Path(sample['key']).name}")
            assert_levels(sample[role], crop(image, sample["info"]))
    draws = call.draws(4000)
    assert len(set(draws["key"])) == 2
    assert_corners(draws["box"], (260, 264), 256)
    assert_orientations(draws)


def test_liif(page):
    call, names, places = page["liif"], ("input", "coord", "cell", "target"), []
    assert len(call.step(0, *names)) == 16
    for sample in call.samples(32, *names):
        image, info = read(f"DIV2K_train_HR/{sample['key']}"), sample["info"]
        top, left, side, _ = info["box"]
        shrunk = Image.fromarray(image[top : top + side, left : left + side]).resize((48, 48), Image.BICUBIC)
        wanted = crop(np.asarray(shrunk), {"box": np.array([0, 0, 48, 48]), "flips": info["flips"]})
        assert_levels((sample["input"] + 1) / 2, wanted)
        # Coordinates are those of pixel centres, with the crop's edges at -1 and 1.
        centres = np.linspace(-1, 1, 2 * side + 1)[1::2]
        rows, columns = np.abs(sample["coord"].T[..., None] - centres).argmin(axis=-1)
        np.testing.assert_allclose(sample["coord"], np.c_[centres[rows], centres[columns]], atol=1e-6)
        assert len(set(zip(rows, columns, strict=True))) == 2304
        assert_levels((sample["target"] + 1) / 2, crop(image, info)[rows, columns])
        np.testing.assert_allclose(sample["cell"], np.full((2304, 2), 2 / side), rtol=1e-6)
        places += list((rows * side + columns + 0.5)[:100] / side**2)
    assert_alike(places, stats.uniform.cdf)
    draws = call.draws(8000)
    assert_shares(draws["box"][:, 2], {side: 1 if side in (48, 192) else 2 for side in range(48, 193)})
    assert_equally_likely(draws["key"], ("0001.png", "0002.png", "0003.png"))
    top, _, side, _ = draws["box"][draws["key"] == "0003.png"].T
    assert_alike((top + 0.5) / (300 - side + 1), stats.uniform.cdf)
    assert_orientations(draws)


def test_drunet_in_training(page):
    call = page["drunet"]
    samples, noise = call.step(0, "input", "noise_map", "target"), []
    assert len(samples) == 64
    for sample in samples:
        clean, sigma = crop(read(f"clean/{sample['key']}"), sample["info"]), sample["info"]["parameters"]["sigma"]
        assert_levels(sample["target"], clean)
        assert_levels(sample["noise_map"], np.full((128, 128, 1), sigma))
        noise.append((sample["input"] * 255.0 - clean) / sigma)
        assert noise[-1].std() == pytest.approx(1, abs=0.02)
    assert_alike(np.ravel(noise)[::7], stats.norm.cdf)
    # Neither the channels nor the samples share their noise.
    planes = np.array(noise[:8]).transpose(0, 3, 1, 2).reshape(24, -1)
    assert np.abs(np.corrcoef(planes) - np.eye(24)).max() < 0.04
    draws = call.draws(8000)
    assert_alike(draws["parameters"]["sigma"], stats.uniform(0, 50).cdf)
    assert_corners(draws["box"][draws["key"] == "c.png"], (131, 136), 128)
    assert_orientations(draws)


def test_drunet_s_test_noise(page):
    for step, name in enumerate(["a.png", "b.png", "c.png"]):
        (sample,), clean = page["drunet_test"].step(step, "input", "noise_map", "target"), read(f"clean/{name}")
        assert_levels(sample["input"], clean + np.random.RandomState(0).normal(0, 25, clean.shape))
        assert_levels(sample["noise_map"], np.full((*clean.shape[:2], 1), 25))
        assert_levels(sample["target"], clean)


def test_fbcnn(page):
    call = page["fbcnn"]
    samples = call.step(0, *PAIR, "info")
    assert len(samples) == 64
    for sample in samples:
        image, info = read(f"DF2K_HR/{sample['key']}"), sample["info"]
        top, left = info["parameters"]["grid_offset"].astype(int)
        around = {"box": info["box"] + (0, 0, 16, 16), "flips": info["flips"]}
        patch = crop(np.pad(image, ((8, 8), (8, 8), (0, 0)), "symmetric"), around)[8 - top :, 8 - left :][:104, :104]
        assert_levels(sample["target"], patch[top : top + 96, left : left + 96])
        assert_levels(sample["input"], jpeg(patch, info["parameters"]["quality"])[top : top + 96, left : left + 96])
    draws = call.draws(20_000)
    qualities = {quality: 0.25 / 89 + 0.75 / 6 * (quality in range(10, 70, 10)) for quality in range(8, 97)}
    assert_shares(draws["parameters"]["quality"], qualities)
    offsets = {(top, left): 0.5 / 81 + 0.5 * (top == left == 0) for top in range(9) for left in range(9)}
    assert_shares(draws["parameters"]["grid_offset"], offsets)
    assert_equally_likely(draws["box"][:, 1] % 4, range(4))
    assert_orientations(draws)


def test_see_in_the_dark(page):
    call = page["sid"]
    ratios = {f"short/00001_00_{seconds}s.ARW": ratio for seconds, ratio in ((0.1, 100), (0.04, 250), (0.033, 300))}
    with rawpy.imread("Sony/long/00001_00_10s.ARW") as raw:
        target = raw.postprocess(use_camera_wb=True, no_auto_bright=True, output_bps=16)
    for step in range(3):
        (sample,) = call.step(step, *PAIR)
        with rawpy.imread(f"Sony/{sample['key']}") as raw:
            light = (raw.raw_image_visible - 512.0).clip(0) / (16383 - 512)
        packed = np.dstack([light[row::2, column::2] for row, column in ((0, 0), (0, 1), (1, 1), (1, 0))])
        amplified = np.minimum(packed * ratios[sample["key"]], 1)
        assert_levels(sample["input"], crop(amplified, sample["info"], 2) * 255, within=0.6)
        assert_levels(sample["target"], crop(target, sample["info"]), white=65535, within=0.02)
    draws = call.draws(4000, transform=None)
    assert_equally_likely(draws["key"], ratios)
    assert_corners(draws["box"], (1028, 1032), 1024, step=2)
    assert_orientations(draws)


def test_promptir(page):
    call, rng, noise = page["promptir"], np.random.default_rng(0), {}
    samples = call.samples(160, *PAIR, "task")
    assert len(call.step(0, *PAIR, "task")) == 8 and {sample["task"] for sample in samples} == set(range(5))
    for sample in samples:
        task, key, info = sample["task"], sample["key"], sample["info"]
        if task < 3:
            clean = crop(read(f"clean/{key}"), info)
            theirs = np.clip(rng.normal(clean, (15, 25, 50)[task]), 0, 255).astype(np.uint8)
            assert_levels(sample["input"], ours := np.rint(sample["input"] * 255).clip(0, 255))
            noise.setdefault(task, []).append([ours - clean, theirs - clean.astype(float)])
        else:
            folder, target = ("Derain", "gt/norain-0.png") if task == 3 else ("Dehaze", f"original/{key[16:20]}.jpg")
            clean = crop(read(f"{folder}/{target}"), info)
            assert_levels(sample["input"], crop(read(f"{folder}/{key}"), info))
        assert_levels(sample["target"], clean)
    for pairs in noise.values():
        ours, theirs = np.swapaxes(pairs, 0, 1)
        assert ours.std() == pytest.approx(theirs.std(), rel=0.01)
        # Rounding in place of truncating would add half a level.
        assert ours.mean() == pytest.approx(theirs.mean(), abs=0.3)
    draws = call.draws(8000, "task")
    assert_shares(draws["task"], {0: 3 * 3, 1: 3 * 3, 2: 3 * 3, 3: 120 * 1, 4: 6})
    assert_corners(draws["box"][draws["task"] == 3], (133, 140), 128)
    assert_orientations(draws)


def test_compressai_on_images(page):
    call = page["compressai"]
    samples = call.step(0, "target")
    assert len(samples) == 16
    for sample in samples:
        assert_levels(sample["target"], crop(read(f"clean/{sample['key']}"), sample["info"]))
    draws = call.draws(4000)
    assert_equally_likely(draws["key"], ("a.png", "b.png"))
    assert_corners(draws["box"][draws["key"] == "a.png"], (264, 260), 256)
    assert_orientations(draws, False, False, False)
