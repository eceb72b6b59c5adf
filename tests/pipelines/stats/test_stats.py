import json
import os
import shutil
import sys

import numpy as np
import pytest
from making import noise, run_cropfeed, run_python, save
from oracle import EVERYTHING, cut

import cropfeed

SIZES = {
    "train/a.png": (20, 200),
    "train/b.png": (180, 30),
    "train/c.png": (8, 8),
    "train/d.png": (64, 50),
    "val/e.png": (20, 20),
}


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    """Images of unequal size and brightness, in 8 and 16 bits."""
    folder = tmp_path_factory.mktemp("stats")
    for number, (name, size) in enumerate(SIZES.items()):
        save(
            folder / "in" / name,
            noise(name, size, np.uint16 if number % 2 else np.uint8) // np.uint8([1 + number, 2, 7]),
        )
    cropfeed.build("sr", folder / "in", folder / "out", scale=2, shard_size=0.02)
    return folder / "out", cropfeed.stats(folder / "out")


def test_the_figures_equal_numpy_s_and_leave_this_process_its_keras(measured):
    out, figures = measured
    for role in ("input", "target"):
        images = [example[role] for example in cropfeed.open(out)]
        pixels = np.concatenate([image.reshape(-1, 3) / np.iinfo(image.dtype).max for image in images])
        np.testing.assert_allclose(figures[role]["mean"], pixels.mean(axis=0), rtol=0, atol=1e-12)
        np.testing.assert_allclose(figures[role]["std"], pixels.std(axis=0), rtol=0, atol=1e-12)
        levels = np.concatenate([image.reshape(-1, 3) >> 8 * (image.itemsize - 1) for image in images])
        assert figures[role]["histogram"] == [np.bincount(channel, minlength=256).tolist() for channel in levels.T]
    assert (figures["target"]["width"]["min"], figures["target"]["width"]["max"]) == (8, 200)
    assert figures["target"]["height"]["50%"] in (20, 64)
    assert "tensorflow_transform" not in sys.modules
    assert "TF_USE_LEGACY_KERAS" not in os.environ


@pytest.mark.parametrize(("layout", "crop"), [("NHWC", 6), ("NHWC", 16), ("NCHW", 16)])
def test_normalize_uses_the_training_figures_in_every_split(measured, layout, crop):
    out, figures = measured
    for split in ("train", "val"):
        data = cropfeed.open(out, split)
        batch = data.batches(crop=crop, batch_size=9, small="skip", normalize=True, layout=layout, outputs=EVERYTHING)[
            0
        ]
        for number, key in enumerate(batch["key"]):
            for role, scale in (("input", 2), ("target", 1)):
                image = cut(data[key][role], batch["info"]["box"][number], batch["info"]["flips"][number], scale)
                wanted = (image / np.iinfo(image.dtype).max - figures[role]["mean"]) / figures[role]["std"]
                served = batch[role][number] if layout == "NHWC" else batch[role][number].transpose(1, 2, 0)
                np.testing.assert_allclose(served, wanted, atol=2e-6)


def test_the_exported_model_needs_no_tft_and_gives_what_normalize_does(measured, tmp_path):
    out, figures = measured
    program = """
import sys
sys.modules["tensorflow_transform"] = sys.modules["tfx_bsl"] = None
import cropfeed, numpy as np, tensorflow as tf
model, data = tf.saved_model.load(sys.argv[2]), cropfeed.open(sys.argv[1], "train")
for (low, high), normal in zip(data.eval_batches(), data.eval_batches(normalize=True), strict=True):
    np.testing.assert_allclose(model.normalize_input(low), normal[0], atol=1e-5)
    np.testing.assert_allclose(*model.signatures["target"](images=high).values(), normal[1], atol=1e-5)
    print("same")
"""
    result = run_python("-c", program, out, figures["transform_fn"])
    assert result.stdout == "same\n" * 4, result.stderr


def test_another_dataset_and_degraded_inputs_can_borrow_the_figures(measured, x2):
    out, figures = measured
    options = {"crop": 8, "batch_size": 2, "degrade": cropfeed.GaussianNoise(9)}
    plain, normal = (cropfeed.open(x2).batches(**options, normalize=choice)[0] for choice in (False, out))
    np.testing.assert_allclose(
        normal, (np.array(plain) - figures["target"]["mean"]) / figures["target"]["std"], atol=1e-5
    )


def test_statistics_that_a_rebuild_has_outdated_are_never_used(measured, tmp_path):
    source, out = measured[0].parent / "in", shutil.copytree(measured[0], tmp_path / "out")
    stale = (out / "stats/stats.json").read_bytes()
    (tmp_path / "exclude").write_text("val/e.png")
    options = {"scale": 2, "shard_size": 0.02, "exclude": tmp_path / "exclude", "overwrite": True}
    cropfeed.build("sr", source, out, **options)
    assert cropfeed.open(out).eval_batches(normalize=True)
    (tmp_path / "exclude").write_text("train/a.png")
    cropfeed.build("sr", source, out, **options)
    assert not [path for path in (out / "stats").rglob("*") if path.is_file()]
    (out / "stats/stats.json").write_bytes(stale)
    with pytest.raises(cropfeed.Error, match="Run: cropfeed stats"):
        cropfeed.open(out).eval_batches(normalize=True)


def test_mistakes(measured, x2):
    out, _ = measured
    for options, message in [
        ({"dtype": "uint8"}, "needs a float dtype"),
        ({"value_range": (0, 255)}, "takes the place of value_range"),
    ]:
        with pytest.raises(cropfeed.Error, match=message):
            cropfeed.open(out).eval_batches(normalize=True, **options)
    with pytest.raises(cropfeed.Error, match="which of these datasets"):
        cropfeed.open([out, x2], "train").eval_batches(normalize=True)
    with pytest.raises(cropfeed.Error, match=r"^split cannot be 'test'"):
        cropfeed.stats(out, split="test")


def test_the_command_shows_a_flat_grey_dataset(tmp_path):
    save(tmp_path / "in/flat.png", np.full((9, 9, 3), 51, np.uint8))
    cropfeed.build("compress", tmp_path / "in", tmp_path / "out", min_size=1, grey=True, encoding="tiles")
    result = run_cropfeed("stats", tmp_path / "out")
    assert "mean 0.2000  std 0.0000" in result.stdout, result.stderr
    assert json.loads((tmp_path / "out/stats/stats.json").read_text())["target"]["width"]["75%"] == 9
    assert np.abs(cropfeed.open(tmp_path / "out").eval_batches(normalize=True)[0]).max() < 1e-6


def test_every_band_of_inputs_alone_is_measured(tmp_path):
    image = np.random.default_rng(0).integers(0, 256, (40, 50, 31), np.uint8) // np.arange(1, 32, dtype=np.uint8)
    (tmp_path / "in").mkdir()
    np.save(tmp_path / "in/a.npy", image)
    cropfeed.build("paired", tmp_path / "in", tmp_path / "out", no_target=True, channels="keep")
    assert run_cropfeed("stats", tmp_path / "out").stdout.count("mean") == 31
    figures = json.loads((tmp_path / "out/stats/stats.json").read_text())
    assert "target" not in figures
    np.testing.assert_allclose(figures["input"]["std"], (image / 255).std(axis=(0, 1)), rtol=0, atol=1e-12)
