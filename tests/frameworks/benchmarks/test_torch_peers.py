"""The benchmark's loaders of NCHW batches do the job that they are timed on."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from making import save

import cropfeed
from benchmarks.breadth import torch_peers
from benchmarks.loading.contenders import CONTENDERS
from benchmarks.loading.workloads import WORKLOADS, Job


@pytest.mark.parametrize("name", ["cropfeed-torch", "torch-memory", "torch-ring", "torch-lmdb", "grain", "litdata"])
def test_a_loader_yields_aligned_random_crops_in_eight_orientations(name, tmp_path):
    """In the ramp, red grows to the right and green downwards, so a crop shows its place and its orientation."""
    if not CONTENDERS[name].is_installed():
        pytest.skip(f"{name} is not installed")
    rows, columns = np.mgrid[:288, :320] // 4 * 3
    save(tmp_path / "in/a.png", np.dstack([columns, rows, np.full_like(rows, 255)]).astype(np.uint8))
    cropfeed.build("sr", tmp_path / "in", tmp_path / "out", scale=4)
    batches = CONTENDERS[name].start(Job(WORKLOADS["sr"], tmp_path / "in", tmp_path / "out", tmp_path))
    low, high = (
        np.concatenate(part)[:96] * 255 for part in zip(*islice(batches, 96 if "crop" in name else 6), strict=True)
    )
    assert (low.shape, high.shape, high.dtype) == ((96, 3, 48, 48), (96, 3, 192, 192), np.float32)
    assert high[:, 2].min() == pytest.approx(255)
    assert np.abs(low - high[..., ::4, ::4]).max() < 2.5
    assert len(np.unique(high[..., 0, 0], axis=0)) > 8
    assert len(np.unique(np.sign(high[:, :, [0, -1], [-1, 0]] - high[..., :1, 0]), axis=0)) == 8


@pytest.mark.parametrize("function", [torch_peers.from_memory, torch_peers.from_files])
@pytest.mark.parametrize("name", ["sr", "gaussian", "video-channels"])
def test_a_peer_of_the_breadth_suite_yields_the_workload(name, function, tmp_path):
    """Blue is a frame's number, and all else is grey."""
    for number in range(8):
        save(tmp_path / f"{number}_res.png", np.full((256, 260, 3), (128, 128, 100 + number), np.uint8))
    for dtype, layout, white in (("uint8", "NHWC", 255), ("float16", "NCHW", 1)):
        if function is torch_peers.from_files and layout == "NCHW":
            continue
        workload = replace(WORKLOADS[name], crop=48, dtype=dtype, layout=layout, value_range=(0, white))
        batch = [part.numpy() for part in next(function(Job(workload, tmp_path, tmp_path, tmp_path)))]
        assert [(part.shape, part.dtype) for part in batch] == [(shape, dtype) for shape in workload.shapes]
        *inputs, target = (np.moveaxis(part, layout.index("C"), 3).astype(float) * 255 / white for part in batch)
        np.testing.assert_allclose(target[..., 0], 128, atol=0.1)
        if workload.noise:
            assert all(0 < np.std(noisy - target) < 55 for noisy in inputs)
            assert not np.array_equal(*inputs)
        else:
            steps = inputs[0][..., 2::3] - target[:, :1, :1, 2:]
            assert np.abs(steps - (np.arange(workload.frames) - workload.frames // 2)).max() < 0.2
