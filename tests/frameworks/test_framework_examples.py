"""The examples that need no TensorFlow, and `to_float` in JAX."""

import math
import re
import runpy
import sys

import jax
import numpy as np
import pytest
import torch
from making import ROOT
from oracle import TO_FLOAT_CASES, assert_converts_like_the_loader, same

import cropfeed


def torch_weights(path):
    saved = torch.load(path)
    return [value.numpy() for value in saved.get("state_dict", saved.get("model")).values()]


@pytest.mark.parametrize(
    ("name", "recipe", "file", "weights_of"),
    [
        ("torch_super_resolution", {"recipe": "sr", "scale": 2}, "pt", torch_weights),
        ("lightning_super_resolution", {"recipe": "sr", "scale": 2}, "ckpt", torch_weights),
        ("jax_denoising", {"recipe": "denoise", "min_size": 32}, "npz", lambda path: dict(np.load(path))),
    ],
)
def test_an_example_resumes_exactly(photos, tmp_path, monkeypatch, capsys, name, recipe, file, weights_of):
    cropfeed.build(source=photos, out=tmp_path / "data", val_fraction=0.3, **recipe)
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    monkeypatch.chdir(tmp_path)

    def weights(run, steps):
        monkeypatch.setattr("sys.argv", [name, "data", f"{run}.{file}", str(steps)])
        runpy.run_module(name, run_name="__main__")
        assert math.isfinite(float(re.search(r"PSNR (\S+) dB", capsys.readouterr().out)[1]))
        return weights_of(f"{run}.{file}")

    stopped, resumed, unbroken = weights("a", 2), weights("a", 5), weights("b", 5)
    assert not same(stopped, resumed)
    assert same(resumed, unbroken)


@pytest.mark.parametrize(("stored", "options"), TO_FLOAT_CASES)
def test_to_float_in_jax_gives_what_the_loader_would(x2, stored, options):
    convert = jax.jit(lambda images: cropfeed.to_float(images, **options))
    assert_converts_like_the_loader(cropfeed.open(x2), stored, options, lambda images: np.asarray(convert(images)))
