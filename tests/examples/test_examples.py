import math
import re
import runpy
import zipfile

import h5py
import numpy as np
import pytest
from making import ROOT, run_python, save, write_images
from oracle import same

import cropfeed
from examples.scores import held_out


def test_a_pipeline_of_one_s_own(tmp_path):
    write_images(tmp_path / "in", ["detailed.png"])
    save(tmp_path / "in/flat.png", np.full((8, 8, 3), 9, np.uint8))
    assert cropfeed.build("sr", tmp_path / "in", tmp_path / "out", scale=4).examples == 2
    result = run_python(ROOT / "examples/own_pipeline.py", tmp_path / "in", tmp_path / "out")
    assert result.returncode == 0, result.stderr
    assert cropfeed.open(tmp_path / "out").keys == ["detailed.png"]
    assert cropfeed.build("sr", tmp_path / "in", tmp_path / "out", scale=4).examples == 2


@pytest.fixture(scope="module")
def datasets(photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    write_images(folder / "frames", {f"{n}.png": (40, 40) for n in range(4)})
    for split in ("train", "val"):
        write_images(folder / "pairs" / split, {f"{role}-{split}.png": (40, 40) for role in ("rain", "norain")})
    cropfeed.build(
        "paired", folder / "pairs", folder / "deraining", input="{split}/rain-{n}.png", target="{split}/norain-{n}.png"
    )
    cropfeed.build("video", folder / "frames", folder / "video", scale=2)
    cropfeed.build("sr", photos, folder / "super_resolution", scale=2, val_fraction=0.3)
    cropfeed.build("denoise", photos, folder / "denoising", min_size=32, val_fraction=0.3)
    cropfeed.build("compress", photos, folder / "compression", min_size=32, val_fraction=0.3)
    return {path.name: path for path in folder.iterdir()}


def assert_has_a_score(output):
    assert math.isfinite(float(re.search(r"PSNR (\S+) dB", output)[1]))


@pytest.fixture
def run_keras(monkeypatch, capsys):
    """Runs an example in this process, since a new one would spend most of its time on importing TensorFlow."""
    monkeypatch.syspath_prepend(ROOT / "examples")

    def run(task, data, checkpoint, steps):
        options = [f"--steps={steps}", "--save-every=3", "--crop=16", "--batch-size=2"]
        options += [f"--test={data}"] * (task == "video")
        monkeypatch.setattr("sys.argv", ["example", str(data), str(checkpoint), *options])
        runpy.run_module(f"keras_{task}", run_name="__main__")
        assert_has_a_score(capsys.readouterr().out)

    return run


def test_the_examples_do_not_score_training_images(x2, datasets, capsys):
    with pytest.raises(SystemExit):
        held_out(x2)
    assert "no val or test split" in capsys.readouterr().out
    assert held_out(x2, datasets["video"]) == datasets["video"]
    assert held_out(datasets["denoising"]) == datasets["denoising"]


@pytest.mark.parametrize("task", ["super_resolution", "video", "deraining", "compression"])
def test_a_keras_example_trains_and_evaluates(run_keras, datasets, tmp_path, task):
    run_keras(task, datasets[task], tmp_path / "model.keras", 3)


def test_a_keras_run_that_is_stopped_and_resumed_ends_with_the_weights_of_an_unbroken_one(
    run_keras, datasets, tmp_path
):
    def weights(name, steps):
        run_keras("denoising", datasets["denoising"], tmp_path / name, steps)
        with zipfile.ZipFile(tmp_path / name) as archive, h5py.File(archive.open("model.weights.h5")) as file:
            return [np.array(value) for layer in file["layers"].values() for value in layer["vars"].values()]

    stopped, resumed, unbroken = weights("a.keras", 3), weights("a.keras", 9), weights("b.keras", 9)
    assert not same(stopped, resumed)
    assert same(resumed, unbroken)
