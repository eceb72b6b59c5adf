"""What `cropfeed build` and `cropfeed inspect` print."""

import shlex

import pytest
from making import command, run_cropfeed, write_images

import cropfeed


def test_help_for_a_recipe_shows_only_its_options():
    sr, video = (run_cropfeed("build", recipe, "--help").stdout for recipe in ("sr", "video"))
    assert ("--scale" in sr, "--encoding" in sr, "--every" in sr, "--input" in sr) == (True, True, False, False)
    assert "--every" in video


def test_an_option_at_its_default_suits_every_recipe(tmp_path):
    write_images(tmp_path / "in", ["a.png"])
    assert cropfeed.build("sr", tmp_path / "in", tmp_path / "out", scale=2, warp=False).examples == 1
    with pytest.raises(cropfeed.Error, match="The recipe sr takes no warp"):
        cropfeed.build("sr", tmp_path / "in", tmp_path / "out", scale=2, warp=True)


def test_each_bad_example_is_printed_once_and_options_as_flags(tmp_path):
    write_images(tmp_path / "in", ["a.png"])
    (tmp_path / "in/empty.png").touch()
    result = run_cropfeed("build", "sr", tmp_path / "in", tmp_path / "out", "--scale=2")
    assert (result.returncode, result.stderr.count("empty.png"), "add --skip-bad to" in result.stderr) == (1, 1, True)


def test_a_doubled_target_is_one_bad_example_however_many_inputs_it_has(tmp_path):
    write_images(tmp_path / "in", ["hr/a.png", "hr/a.bmp", "lr/a_1.png", "lr/a_2.png", "lr/a_3.png"])
    templates = {"input": "lr/{id}_{n}.png", "target": "hr/{id}.*"}
    assert cropfeed.build("paired", tmp_path / "in", tmp_path / "out", **templates, dry_run=True).bad_count == 1


def test_the_options_that_inspect_shows_can_be_pasted(tmp_path, capsys):
    write_images(tmp_path / "my in", [f"{role} s/{name}.png" for role in ("lr", "hr") for name in "abc"])
    (tmp_path / "drop these.txt").write_text("b\n")
    options = {"input": "lr s/{id}.png", "target": "hr s/{id}.png", "exclude": tmp_path / "drop these.txt"}
    cropfeed.build("paired", tmp_path / "my in", tmp_path / "out", **options, grey=True)
    command("inspect", tmp_path / "out")
    shown = next(line for line in capsys.readouterr().out.splitlines() if "--input" in line)
    pasted = shlex.split(shown[shown.index("--") :])
    assert command("build", "paired", tmp_path / "my in", tmp_path / "again", *pasted) == 0
    assert (tmp_path / "again/manifest.json").read_bytes() == (tmp_path / "out/manifest.json").read_bytes()
