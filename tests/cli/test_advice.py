"""What the command advises a user to do next."""

import textwrap

import pytest
from making import command, write_images

import cropfeed
from cropfeed.cli import loading
from cropfeed.messages import for_command


@pytest.mark.parametrize("names", [["a.png"], ["val/a.png", "test/b.png"]])
def test_inputs_alone_get_a_call_that_saves_the_results(tmp_path, monkeypatch, capsys, names):
    monkeypatch.chdir(tmp_path)
    write_images(tmp_path / "in", dict.fromkeys(names, (4, 6)))
    command("build", "paired", "in", "out", "--no-target", "--scale=2")
    calls = textwrap.dedent(capsys.readouterr().out.partition("results with:")[2])
    exec(calls, {"model": lambda batch: batch.repeat(2, axis=1).repeat(2, axis=2)})
    shapes = [cropfeed.read_image(path).shape for path in (tmp_path / "results").rglob("*.png")]
    assert shapes == [(8, 12, 3)] * len(names)


def test_paired_without_options_names_the_options_for_two_folders(tmp_path):
    write_images(tmp_path / "in", ["lq/a.png", "gt/a.png"])
    with pytest.raises(cropfeed.Error) as raised:
        command("build", "paired", tmp_path / "in", tmp_path / "out")
    assert "--input lq --target gt" in for_command(raised.value.text)


@pytest.mark.parametrize(
    ("options", "advice"),
    [([], "as fast as memory"), (["--scale=2"], "as fast as memory"), (["--scale=4"], "resized")],
)
def test_bench_names_the_work_that_the_loader_does(x2, monkeypatch, capsys, options, advice):
    # The processor is then the limit, however busy this machine is.
    monkeypatch.setattr(loading, "_BUSY", 0)
    command("bench", x2, "--seconds=0", "--crop=8", *options)
    assert advice in capsys.readouterr().out


def test_bench_does_not_call_decoding_a_copy():
    assert "Decoding the tiles" in loading._advice("processor", "tiles", 0, degrades=False, resizes=False)
