"""The options that docs/recipes.md gives for public datasets, on tiny trees with those datasets' names and traps."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from making import ROOT, command, noise, save, write_images

import cropfeed

DOCUMENTED = dict(re.findall(r"^\| (.+?) \| `(--.+)` \|$", (ROOT / "docs/recipes.md").read_text(), re.MULTILINE))
BLUR = "RealBlur-J_ECC_IMCORR_centroid_itensity_ref/scene"

# The inputs and the target of example n, then files that must not be taken.
PAIRED = {
    "DIV2K": (
        ["DIV2K_train_LR_bicubic/X4/{n:04}x4.png", "DIV2K_train_HR/{n:04}.png"],
        ["DIV2K_train_LR_bicubic/X2/{n:04}x2.png"],
    ),
    "Flickr2K": (["Flickr2K_LR_bicubic/X4/{n:06}x4.png", "Flickr2K_HR/{n:06}.png"], []),
    "Set5, benchmark": (["LR_bicubic/X4/{word}x4.png", "HR/{word}.png"], ["LR_bicubic/X3/{word}x3.png"]),
    "Set5, mod 12": (["LRbicx4/{word}.png", "GTmod12/{word}.png"], ["original/{word}.png"]),
    "Set5, SRF": (
        ["image_SRF_4/img_{n:03}_SRF_4_LR.png", "image_SRF_4/img_{n:03}_SRF_4_HR.png"],
        ["image_SRF_4/img_{n:03}_SRF_4_bicubic.png"],
    ),
    "RealSR V3": (
        ["Canon/Train/4/Canon_{n:03}_LR4.png", "Canon/Train/4/Canon_{n:03}_HR.png"],
        ["Canon/Train/2/Canon_{n:03}_HR.png"],
    ),
    "Rain100, train": (["rain-{n}.png", "norain-{n}.png"], ["rainstreak-{n}.png"]),
    "Rain100, test": (["rainy/rain-{n:03}.png", "norain-{n:03}.png"], []),
    "Rain100L, later release": (["rain/X2/norain-{n}x2.png", "norain/norain-{n}.png"], []),
    "Rain1400": (["rainy_image/{n}_{k}.jpg", "ground_truth/{n}.jpg"], []),
    "RESIDE ITS": (["hazy/{n}_{k}_0.90179.png", "clear/{n}.png"], ["trans/{n}_1.png"]),
    "RESIDE OTS": (["hazy/{n:04}_0.8_0.{k}.jpg", "clear/{n:04}.jpg"], []),
    "RESIDE SOTS outdoor": (["outdoor/hazy/{n:04}_{k}_0.2.jpg", "outdoor/clear/{n:04}.png"], []),
    "RESIDE SOTS indoor": (["indoor/hazy/{n}_{k}.png", "indoor/clear/{n}.png"], []),
    "GoPro": (
        ["train/GOPR{n:04}_07_00/blur/000047.png", "train/GOPR{n:04}_07_00/sharp/000047.png"],
        ["train/GOPR{n:04}_07_00/blur_gamma/000047.png"],
    ),
    "RealBlur-J": (
        [BLUR + "{n}/blur/blur_7.png", BLUR + "{n}/gt/gt_7.png"],
        [BLUR + "{n}/blur/blur_8.png", BLUR + "{n}/gt/gt_8.png", "RealBlur-R_x/scene{n}/gt/gt_7.png"],
    ),
    "SIDD Medium": (
        ["Data/0001_001_S6_L/0001_NOISY_SRGB_{n:03}.PNG", "Data/0001_001_S6_L/0001_GT_SRGB_{n:03}.PNG"],
        [],
    ),
    "PolyU": (
        ["CroppedImages/Canon5D2_5_chair_{n}_real.JPG", "CroppedImages/Canon5D2_5_chair_{n}_mean.JPG"],
        ["OriginalImages/Canon5D2_5_chair_{n}_Real.JPG"],
    ),
    "LOL": (["our485/low/{n}.png", "our485/high/{n}.png"], ["eval15/low/{n}.png"]),
    "DPDD": (
        ["train_l/source/1P0A{n:04}_L.png", "train_r/source/1P0A{n:04}_R.png", "train_c/target/1P0A{next:04}.png"],
        [],
    ),
    "REDS": (["train_sharp_bicubic/X4/{n:03}/00000000.png", "train_sharp/{n:03}/00000000.png"], []),
    "Vid4": (["BIx4/{word}/00000000.png", "GT/{word}/00000000.png"], ["BDx4/{word}/00000000.png"]),
}
SIDE_BY_SIDE = {"Rain800": "training/{n}.jpg", "pix2pix facades": "train/{n}.jpg"}
UNPAIRED = {
    "Vimeo-90K": ("sequences/00001/{n:04}/im{k}.png", "sequences/00002/{n:04}/im1.png"),
    "CLIC 2020": ("train/{word}.png", "valid/{word}.png"),
    "ImageNet": ("n01440764/n01440764_{n}.JPEG", "{n}.JPEG"),
}


def expand(patterns):
    """The numbers sort differently as text, and one word begins another."""
    fields = [
        {"n": n, "next": n + 1, "word": word} for n, word in {1: "bird", 2: "birdx", 10: "b", 100: "head"}.items()
    ]
    return list(dict.fromkeys(tuple(one.format(**own, k=k) for one in patterns) for own in fields for k in (1, 14)))


def build(recipe, name, *more):
    return command("build", recipe, "in", "out", *shlex.split(DOCUMENTED[name]), *more)


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_every_documented_dataset_is_tested():
    assert set(DOCUMENTED) == {*PAIRED, *SIDE_BY_SIDE, *UNPAIRED}


@pytest.mark.parametrize("name", PAIRED)
def test_pairs(name, capsys):
    patterns, decoys = PAIRED[name]
    examples, scale = expand(patterns), 4 if "--scale 4" in DOCUMENTED[name] else 1
    border = 10 if "indoor" in name else 0
    target_size = (3 * scale + 2 * border + scale - 1, 5 * scale + 2 * border)
    images = write_images(Path("in"), {files[-1]: target_size for files in examples})
    images |= write_images(
        Path("in"), {path: (3, 5) for files in examples + expand(decoys) for path in files if path not in images}
    )
    Path("RealBlur_J_train_list.txt").write_text("\n".join(f"{files[-1]} {files[0]} " for files in examples))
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
    Path("sep_trainlist.txt").write_text("".join(f"00001/{n:04} 7 (256,448,3)\r\n" for n in (1, 2, 10, 100)))
    assert build("sr", name, "--scale=2") == 0
    assert cropfeed.open("out").keys == sorted(wanted)
