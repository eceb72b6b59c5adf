"""Runs the PyTorch code that the manual and the command show."""

import textwrap

import pytest
from making import code_blocks, command, write_images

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


@pytest.mark.parametrize("installed", [["torch"], []])
def test_a_build_ends_with_the_calls_for_what_is_installed(tmp_path, monkeypatch, capsys, installed):
    monkeypatch.setattr("cropfeed.cli.build.find_spec", installed.__contains__)
    write_images(tmp_path / "in", {"train/a.png": (50, 40), "val/b.png": (8, 8)})
    assert command("build", "sr", tmp_path / "in", tmp_path / "{out}", "--scale=2") == 0
    exec(textwrap.dedent(capsys.readouterr().out.partition("Load it with:")[2]), names := {})
    assert next(iter(names["train"]))[1].shape[1:] == ((3, 40, 40) if installed else (40, 40, 3))
    assert len(names["val"]) == 1
