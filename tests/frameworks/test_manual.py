"""Runs the PyTorch code that the manual shows."""

import pytest
from making import code_blocks, write_images

import cropfeed


@pytest.mark.parametrize("page", ["README.md", "docs/pytorch.md"])
def test_the_code_on_a_page_runs(tmp_path, monkeypatch, page):
    monkeypatch.chdir(tmp_path)
    write_images(tmp_path / "photos", {"train/a.png": (200, 200), "val/b.png": (8, 8)})
    cropfeed.build("sr", "photos", "data/x4", scale=4)
    names = {}
    for block in code_blocks(page, "python"):
        if "torch" in block:
            exec(block, names)
    assert next(iter(names["train"]))[1].shape[:2] == (1, 3)
