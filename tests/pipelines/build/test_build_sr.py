import json

import numpy as np
import pytest
from making import SHARED_DATA, needs_shared_data, published_bytes, run_cropfeed, run_python, write_images
from PIL import Image

import cropfeed


@needs_shared_data
@pytest.mark.parametrize("scale", [2, 3, 4])
def test_inputs_equal_the_published_set5(tmp_path, scale):
    cropfeed.build("sr", SHARED_DATA / "set5/HR", tmp_path, scale=scale)
    data = cropfeed.open(tmp_path)
    assert len(data) == 5
    for key in data.keys:
        published = Image.open(SHARED_DATA / f"set5/LR_bicubic/X{scale}" / key.replace(".", f"x{scale}."))
        np.testing.assert_array_equal(data[key]["input"], published, strict=True)


def test_targets_are_chopped_at_the_bottom_and_right(tmp_path):
    images = write_images(tmp_path / "in", {"deep/er/a.PNG": (11, 14), "b.png": (9, 9)})
    report = cropfeed.build("sr", tmp_path / "in", tmp_path / "out", scale=3)
    assert (report.splits, report.folders) == ({"train": 2}, {".": 1, "deep/er": 1})
    example = cropfeed.open(tmp_path / "out")["deep/er/a.PNG"]
    np.testing.assert_array_equal(example["target"], images["deep/er/a.PNG"][:9, :12])
    assert example["input"].shape == (3, 4, 3)


def test_the_bytes_do_not_depend_on_the_number_of_threads(photos, x2, tmp_path):
    cropfeed.build("sr", photos, tmp_path, scale=2, beam_args=["--runner=DirectRunner", "--direct_num_workers=5"])
    assert published_bytes(tmp_path) == published_bytes(x2)


def test_the_summary_ends_with_python_that_loads_the_result(tmp_path):
    write_images(tmp_path / "in", {"train/a.png": (50, 40), "val/b.png": (8, 8)})
    built = run_cropfeed("build", "sr", "in", 'my "data"', "--scale", "3", cwd=tmp_path)
    assert (built.returncode, built.stderr) == (0, "")
    lines = "\n".join(line.strip() for line in built.stdout.partition("Load it with:")[2].splitlines())
    loaded = run_python("-c", lines + "\nprint(next(iter(train))[1].shape, len(val))", cwd=tmp_path)
    assert loaded.stdout == "(16, 39, 39, 3) 1\n", loaded.stderr


def test_inspect(x2):
    described = json.loads(run_cropfeed("inspect", x2, "--json").stdout)
    assert (described["recipe"], described["scale"], described["splits"]["train"]["examples"]) == ("sr", 2, 7)
    assert described["splits"]["train"]["width"] == {"min": 42, "median": 50, "max": 90}
    assert "42 to 90" in run_cropfeed("inspect", x2).stdout


@pytest.mark.parametrize(
    ("recipe", "source", "options", "message"),
    [
        ("sr", "missing", {"scale": 2}, "missing' does not exist. Give a folder"),
        ("sr", "empty", {"scale": 2}, "empty has no files. Give a folder with PNG"),
        ("sr", "texts", {"scale": 2}, "no images, only files such as notes.txt"),
        ("sr", "in", {}, "needs scale"),
        ("sr", "in", {"scale": 0}, "scale cannot be 0"),
        ("sr", "in", {"scale": 2.5}, "scale cannot be 2.5"),
        ("sr", "in", {"scale": 2, "encoding": "zip"}, "encoding cannot be 'zip'. Choose from: auto, raw"),
        ("sr", "in", {"scale": 2, "shard_size": 0}, "shard_size cannot be 0"),
        ("sr", "in", {"scale": 2, "split": "a-b"}, "split cannot be 'a-b'"),
        ("sr", "in", {"scale": 2, "val_fraction": 5}, "val_fraction cannot be 5"),
        ("sr", "in", {"scale": 2, "min_size": 5}, "sr takes no min_size.*denoise, compress"),
        ("sr", "in", {"scael": 2}, "Did you mean 'scale'"),
        ("superres", "in", {}, "RECIPE cannot be 'superres'. Choose from: sr"),
    ],
)
def test_a_wrong_request_is_named_and_writes_nothing(tmp_path, recipe, source, options, message):
    write_images(tmp_path / "in", ["a.png"])
    for folder in ("empty", "texts"):
        (tmp_path / folder).mkdir()
    (tmp_path / "texts/notes.txt").touch()
    with pytest.raises(cropfeed.Error, match=message):
        cropfeed.build(recipe, tmp_path / source, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_the_command_gives_one_message_for_an_undecodable_file(tmp_path):
    write_images(tmp_path / "in", ["good.png"])
    (tmp_path / "in/[red]\x1b[2J.png").write_text("not an image")
    result = run_cropfeed("build", "sr", tmp_path / "in", tmp_path / "out", "--scale", "2")
    assert result.returncode == 1
    assert r"[red]\x1b[2J.png: " in result.stderr
    assert "--skip-bad" in result.stderr
    assert "Traceback" not in result.stderr
    with pytest.raises(cropfeed.Error, match="has not finished"):
        cropfeed.open(tmp_path / "out")


def test_a_second_source_is_explained_as_two_folders_or_an_unquoted_glob(photos, tmp_path):
    result = run_cropfeed("build", "sr", *sorted(photos.iterdir()), tmp_path, "--scale", "2")
    assert result.returncode == 1
    assert "put it in quotes" in result.stderr and "--input lq --target gt" in result.stderr
