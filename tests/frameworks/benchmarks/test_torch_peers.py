"""The benchmark's loaders of NCHW batches do the job that they are timed on."""

from itertools import islice

import numpy as np
import pytest
from making import save

import cropfeed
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
