"""docs/papers.md through PyTorch's loaders, and the resizing of Real-ESRGAN against PyTorch's own."""

import numpy as np
import pytest
import torch
from making import save
from oracle import same
from paper_recipes import blind
from paper_recipes.page import ENTRIES, Reader
from skimage import data

import cropfeed
import cropfeed.torch

MODES = {"adaptive": "area", "bilinear": "bilinear", "bicubic": "bicubic"}
PHOTO = data.astronaut()[100:220, 150:270]


def interpolated(image, method, **size):
    planes = torch.from_numpy(image.astype(np.float32)).permute(2, 0, 1)[None]
    return torch.nn.functional.interpolate(planes, mode=MODES[method], **size)[0].permute(1, 2, 0).numpy()


@pytest.mark.parametrize("method", MODES)
@pytest.mark.parametrize("factor", [0.153, 0.37, 0.999, 1, 1.437])
def test_the_plain_resize_is_pytorch_s(method, factor):
    side = int(120 * factor)
    for ours, theirs in (
        (blind.torch_resize(PHOTO, side, method), interpolated(PHOTO, method, size=side)),
        (blind.torch_resize(PHOTO, side, method, factor), interpolated(PHOTO, method, scale_factor=factor)),
    ):
        np.testing.assert_allclose(ours, theirs, atol=0.01)


@pytest.mark.parametrize("method", MODES)
def test_cropfeed_s_resize_is_pytorch_s(tmp_path, method):
    """Further in than the edge, which cropfeed mirrors and PyTorch repeats."""
    save(tmp_path / "in/a.png", PHOTO)
    cropfeed.build("sr", tmp_path / "in", tmp_path / "out", scale=4)
    low, _ = cropfeed.open(tmp_path / "out").eval_batches(degrade=cropfeed.Resize(method=method))[0]
    np.testing.assert_allclose(low[0] * 255, interpolated(PHOTO, method, size=30), atol=0.01)


def test_every_call_gives_numpy_s_batches_and_resumes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = Reader()
    for name in ENTRIES:
        call = page[name]
        make = cropfeed.torch.train_loader if call.is_training else cropfeed.torch.eval_loader
        options = call.options | ({"epochs": None} if call.is_training else {})
        loader, resumed, batches = make(call.path, **options), make(call.path, **options), call.batches(layout="NCHW")
        loop = iter(loader)
        assert same(next(loop), batches[0]), name
        resumed.load_state_dict(loader.state_dict())
        assert same(next(iter(resumed)), batches[1]), name
