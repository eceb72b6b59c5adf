"""The layouts of public datasets, on tiny trees with those datasets' names and traps."""

import re
import shlex
import shutil
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from making import ROOT, command, noise, save, write_images

import cropfeed
from cropfeed.messages import command_arguments
from cropfeed.pipelines.options import LayoutName
from cropfeed.pipelines.sources.layouts import LAYOUTS

BLUR = "RealBlur-J_ECC_IMCORR_centroid_itensity_ref/scene"

# The inputs and the target of example n, then files that must not be taken. A number marks a layout's further forms.
PAIRED = {
    "div2k": (
        ["DIV2K_train_LR_bicubic/X4/{n:04}x4.png", "DIV2K_train_HR/{n:04}.png"],
        ["DIV2K_train_LR_bicubic/X2/{n:04}x2.png"],
    ),
    "flickr2k": (["Flickr2K_LR_bicubic/X4/{n:06}x4.png", "Flickr2K_HR/{n:06}.png"], []),
    "set5": (["LR_bicubic/X4/{word}x4.png", "HR/{word}.png"], ["LR_bicubic/X3/{word}x3.png"]),
    "set5-mod12": (["LRbicx4/{word}.png", "GTmod12/{word}.png"], ["original/{word}.png"]),
    "set5-srf": (
        ["image_SRF_4/img_{n:03}_SRF_4_LR.png", "image_SRF_4/img_{n:03}_SRF_4_HR.png"],
        ["image_SRF_4/img_{n:03}_SRF_4_bicubic.png"],
    ),
    "realsr": (
        ["Canon/Train/4/Canon_{n:03}_LR4.png", "Canon/Train/4/Canon_{n:03}_HR.png"],
        ["Canon/Train/2/Canon_{n:03}_HR.png"],
    ),
    "rain100": (["rain-{n}.png", "norain-{n}.png"], ["rainstreak-{n}.png"]),
    "rain100-test": (["rainy/rain-{n:03}.png", "norain-{n:03}.png"], []),
    "rain100-later 2": (["rain/X2/norain-{n}x2.png", "norain/norain-{n}.png"], []),
    "rain1400": (["rainy_image/{n}_{k}.jpg", "ground_truth/{n}.jpg"], []),
    "reside-its": (["hazy/{n}_{k}_0.90179.png", "clear/{n}.png"], ["trans/{n}_1.png"]),
    "reside-ots": (["hazy/{n:04}_0.8_0.{k}.jpg", "clear/{n:04}.jpg"], []),
    "sots-outdoor 2": (["outdoor/hazy/{n:04}_{k}_0.2.jpg", "outdoor/clear/{n:04}.png"], []),
    "sots-indoor 2": (["indoor/hazy/{n}_{k}.png", "indoor/clear/{n}.png"], []),
    "gopro": (
        ["train/GOPR{n:04}_07_00/blur/000047.png", "train/GOPR{n:04}_07_00/sharp/000047.png"],
        ["train/GOPR{n:04}_07_00/blur_gamma/000047.png"],
    ),
    "realblur-j": (
        [BLUR + "{n}/blur/blur_7.png", BLUR + "{n}/gt/gt_7.png"],
        [BLUR + "{n}/blur/blur_8.png", BLUR + "{n}/gt/gt_8.png", "RealBlur-R_x/scene{n}/gt/gt_7.png"],
    ),
    "sidd": (
        ["Data/0001_001_S6_L/0001_NOISY_SRGB_{n:03}.PNG", "Data/0001_001_S6_L/0001_GT_SRGB_{n:03}.PNG"],
        [],
    ),
    "polyu": (
        ["CroppedImages/Canon5D2_5_chair_{n}_real.JPG", "CroppedImages/Canon5D2_5_chair_{n}_mean.JPG"],
        ["OriginalImages/Canon5D2_5_chair_{n}_Real.JPG"],
    ),
    "lol": (["our485/low/{n}.png", "our485/high/{n}.png"], ["eval15/low/{n}.png"]),
    "dpdd": (
        ["train_l/source/1P0A{n:04}_L.png", "train_r/source/1P0A{n:04}_R.png", "train_c/target/1P0A{next:04}.png"],
        [],
    ),
    "reds": (["train_sharp_bicubic/X4/{n:03}/00000000.png", "train_sharp/{n:03}/00000000.png"], []),
    "vid4": (["BIx4/{word}/00000000.png", "GT/{word}/00000000.png"], ["BDx4/{word}/00000000.png"]),
    "rain100-later": (["rain/norain-{n}x2.png", "norain/norain-{n}.png"], []),
    "rain100-later 3": (["rain/norain-{n}.png", "norain/norain-{n}.png"], []),
    "sots-outdoor": (["outdoor/hazy/{n:04}_{k}_0.2.jpg", "outdoor/gt/{n:04}.png"], ["indoor/gt/{n}.png"]),
    "sots-indoor": (["indoor/hazy/{n}_{k}.png", "indoor/gt/{n}.png"], []),
    "lol-test": (["eval15/low/{n}.png", "eval15/high/{n}.png"], ["our485/low/{n}.png"]),
    "reds 2": (["train/train_sharp_bicubic/X4/{n:03}/00000000.png", "train/train_sharp/{n:03}/00000000.png"], []),
}
PAIRED["realblur-j-test"] = PAIRED["realblur-j"]
SIDE_BY_SIDE = {"rain800": "training/{n}.jpg", "facades": "train/{n}.jpg"}
UNPAIRED = {
    "vimeo90k": ("sequences/00001/{n:04}/im{k}.png", "sequences/00002/{n:04}/im1.png"),
    "clic": ("train/{word}.png", "valid/{word}.png"),
    "imagenet": ("n01440764/n01440764_{n}.JPEG", "{n}.JPEG"),
}
UNPAIRED["vimeo90k-test"] = UNPAIRED["vimeo90k"]


def expand(patterns):
    """The numbers sort differently as text, and one word begins another."""
    fields = [
        {"n": n, "next": n + 1, "word": word} for n, word in {1: "bird", 2: "birdx", 10: "b", 100: "head"}.items()
    ]
    return list(dict.fromkeys(tuple(one.format(**own, k=k) for one in patterns) for own in fields for k in (1, 14)))


def build(recipe, name, *more):
    return command("build", recipe, "in", "out", "--layout", name.split()[0], *more)


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_every_form_of_every_layout_is_tested():
    assert list(LAYOUTS) == list(get_args(LayoutName))
    forms = {f"{name} {n}" if n > 1 else name for name in LAYOUTS for n, _ in enumerate(LAYOUTS[name].forms, 1)}
    assert forms == {*PAIRED, *SIDE_BY_SIDE, *UNPAIRED}


def test_the_manual_has_the_table_of_layouts():
    def spelled(form):
        return shlex.join(word for name, value in form.items() for word in command_arguments(name, value))

    rows = [
        f"| `{name}` | {layout.title} | {', or '.join(f'`{spelled(form)}`' for form in layout.at_scale())} |"
        for name, layout in LAYOUTS.items()
    ]
    assert re.findall(r"(?m)^\| `.*", (ROOT / "docs/public-datasets.md").read_text()) == rows, "\n".join(rows)


@pytest.mark.parametrize("name", PAIRED)
def test_pairs(name, capsys):
    patterns, decoys = PAIRED[name]
    examples, scale = expand(patterns), LAYOUTS[name.split()[0]].at_scale()[0].get("scale", 1)
    border = 10 if "indoor" in name else 0
    target_size = (3 * scale + 2 * border + scale - 1, 5 * scale + 2 * border)
    images = write_images(Path("in"), {files[-1]: target_size for files in examples})
    images |= write_images(
        Path("in"), {path: (3, 5) for files in examples + expand(decoys) for path in files if path not in images}
    )
    listed = f"RealBlur_J_{'test' if 'test' in name else 'train'}_list.txt"
    Path(listed).write_text("\n".join(f"{files[-1]} {files[0]} " for files in examples))
    Path("pairs.csv").write_text("input,input2,target\n" + "".join(",".join(files) + "\n" for files in examples))

    assert build("paired", name) == 0
    data = cropfeed.open("out")
    assert len(data) == len(examples)
    for *inputs, target in examples:
        example = data[inputs[len(inputs) // 2]]
        np.testing.assert_array_equal(example["input"], np.dstack([images[path] for path in inputs]))
        np.testing.assert_array_equal(example["target"], images[target][border:, border:][: 3 * scale, : 5 * scale])

    # One example loses its target, and another its inputs.
    for path in {examples[0][-1], *(files[0] for files in examples if files[-1] == examples[-1][-1])}:
        Path("in", path).unlink()
    Path("out").rename("before")
    with pytest.raises(cropfeed.BadExamples) as caught:
        build("paired", name)
    # A slow build names its first bad examples while it still runs.
    shown = capsys.readouterr().err + str(caught.value)
    assert examples[0][-2] in shown or examples[0][-1] in shown
    assert examples[-1][-1] in shown or examples[-1][0] in shown
    assert [path.name for path in Path("out").iterdir()] == [".cropfeed"]


@pytest.mark.parametrize("name", SIDE_BY_SIDE)
def test_side_by_side(name, capsys):
    images = write_images(Path("in"), {path: (4, 10) for (path,) in expand([SIDE_BY_SIDE[name]])})
    assert build("paired", name) == 0
    data = cropfeed.open("out")
    for path, image in images.items():
        np.testing.assert_array_equal(np.hstack([data[path]["target"], data[path]["input"]]), image)
    save(Path("in", SIDE_BY_SIDE[name].format(n=5)), noise("odd", (4, 9)))
    with pytest.raises(cropfeed.Error, match="1 bad example") as caught:
        build("paired", name)
    assert "5.jpg: is 9x4; an odd width" in capsys.readouterr().err + str(caught.value)


@pytest.mark.parametrize("name", UNPAIRED)
def test_targets_alone(name):
    wanted, decoys = ([path for (path,) in expand([pattern])] for pattern in UNPAIRED[name])
    write_images(Path("in"), wanted + decoys)
    Path(f"sep_{'test' if 'test' in name else 'train'}list.txt").write_text(
        "".join(f"00001/{n:04} 7 (256,448,3)\r\n" for n in (1, 2, 10, 100))
    )
    assert build("sr", name, "--scale=2") == 0
    assert cropfeed.open("out").keys == sorted(wanted)


def write_layout(name, folder="in"):
    examples = expand(PAIRED[name][0])
    write_images(Path(folder), {path: (4, 4) for files in examples for path in files})
    return examples


@pytest.mark.parametrize("name", [name for name in PAIRED if name != "dpdd"])
def test_a_build_without_templates_names_the_layout(name):
    write_layout(name)
    with pytest.raises(cropfeed.Error, match=f"fits a known dataset: give .*layout='{name.split()[0]}'"):
        cropfeed.build("paired", "in", "out")


def test_no_layout_is_named_for_other_folders():
    write_images(Path("in"), ["train/1.jpg", "train/a.png", "lq/1.png", "hazy/1_1_0.9.png"])
    with pytest.raises(cropfeed.Error, match="needs input and target") as caught:
        cropfeed.build("paired", "in", "out")
    assert "layout" not in str(caught.value)


def test_div2k_at_another_scale_and_for_its_targets():
    sizes = {"DIV2K_{}_HR/{}.png": (6, 6), "DIV2K_{}_LR_bicubic/X2/{}x2.png": (3, 3)}
    parts = [("train", "0001"), ("valid", "0801")]
    write_images(Path("in"), {path.format(*part): size for path, size in sizes.items() for part in parts})
    with pytest.raises(cropfeed.Error, match="give layout='div2k' with scale=2"):
        cropfeed.build("sr", "in", "out", scale=2)
    with pytest.raises(cropfeed.Error, match=r"(?s)Nothing in .*layout='div2k' stands for input='DIV2K_\{split}_LR"):
        cropfeed.build("paired", "in", "out", layout="div2k")
    report = cropfeed.build("paired", "in", "out", layout="div2k", scale=2, target=None)
    assert (report.splits, report.scale) == ({"train": 1, "val": 1}, 2)
    assert report.templates == ["DIV2K_{split}_LR_bicubic/X2/{id}x2.png", "DIV2K_{split}_HR/{id}.png"]
    cropfeed.build("sr", "in", "sr", layout="div2k", scale=3)
    assert cropfeed.open("sr", "val").keys == ["DIV2K_valid_HR/0801.png"]


def test_a_dataset_may_lie_in_one_folder_of_source():
    examples = write_layout("rain100-later", "in/rain_data_train_{Light}")
    assert cropfeed.build("paired", "in", "out", layout="rain100-later").examples == len(examples)
    shutil.copytree("in/rain_data_train_{Light}", "in/rain_data_train_Heavy")
    with pytest.raises(cropfeed.Error, match="Give one as SOURCE"):
        cropfeed.build("paired", "in", "both", layout="rain100-later")


@pytest.mark.parametrize(
    ("recipe", "options", "message"),
    [
        ("paired", {"layout": "div2k", "input": "lq"}, "cannot go with input"),
        ("paired", {"layout": "div2k", "split": "train"}, "finds the splits itself"),
        ("paired", {"layout": "lol", "split": "test"}, "Give layout='lol-test'"),
        ("paired", {"layout": "div2"}, "Did you mean 'div2k'"),
        ("denoise", {"layout": "rain800"}, "is for the recipe paired"),
    ],
)
def test_refusals(recipe, options, message):
    write_images(Path("in"), ["a.png"])
    with pytest.raises(cropfeed.Error, match=message):
        cropfeed.build(recipe, "in", "out", **options)


FOLDERS = {
    "div2k": ("DIV2K_train_LR_bicubic/X4", "DIV2K_train_HR", True),
    "flickr2k": ("Flickr2K_LR_bicubic/X4", "Flickr2K_HR", True),
    "set5": ("LR_bicubic/X4", "HR", True),
    "set5-mod12": ("LRbicx4", "GTmod12", True),
    "rain100-test": ("rainy", ".", True),
    "rain100-later": ("rain", "norain", True),
    "rain100-later 2": ("rain/X2", "norain", True),
    "lol": ("our485/low", "our485/high", True),
    "reds": ("train_sharp_bicubic/X4", "train_sharp", True),
    "vid4": ("BIx4", "GT", True),
    "rain1400": ("rainy_image", "ground_truth", False),
    "reside-its": ("hazy", "clear", False),
    "reside-ots": ("hazy", "clear", False),
    "sots-outdoor": ("outdoor/hazy", "outdoor/gt", False),
    "sots-indoor": ("indoor/hazy", "indoor/gt", False),
}
"""The two folders, and whether they pair by themselves."""


@pytest.mark.parametrize("name", FOLDERS)
def test_two_folders_give_the_right_pairs_or_the_right_templates(name):
    (low, high, is_paired), examples = FOLDERS[name], write_layout(name)
    options = {"input": low, "target": high}
    if not is_paired:
        with pytest.raises(cropfeed.Error, match="likeliest") as caught:
            cropfeed.build("paired", "in", "out", **options)
        options = dict(re.findall(r"(input|target)='(.*?)'", str(caught.value)))
    cropfeed.build("paired", "in", "out", **options)
    data = cropfeed.open("out")
    assert data.keys == sorted(low for low, _ in examples)
    for low, high in examples:
        np.testing.assert_array_equal(data[low]["target"], noise(high, (4, 4)))


def test_the_folders_of_dpdd_are_refused():
    write_layout("dpdd")
    with pytest.raises(cropfeed.Error, match="do not pair one to one"):
        cropfeed.build("paired", "in", "out", input=["train_l/source", "train_r/source"], target="train_c/target")
