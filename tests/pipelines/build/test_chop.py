"""A target that is too large is chopped only where the pixels agree."""

import cv2
import numpy as np
import pytest
from making import save
from planting import DEGRADATIONS, degrade
from skimage import data

import cropfeed
from cropfeed.transforms.compare.placement import Placement

PHOTO = data.astronaut()
TEMPLATES = {"input": "low/{id}.png", "target": "high/{id}.png"}


def resized(image, side):
    return cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA)


def part(corner, side, scale, photo=PHOTO):
    return resized(photo[corner[0] :, corner[1] :][: side * scale, : side * scale], side)


@pytest.fixture
def build(tmp_path):
    def build(images, recipe="paired", **options):
        for name, image in images.items():
            save(tmp_path / "source" / name, image)
        cropfeed.build(recipe, tmp_path / "source", tmp_path / "out", **options)
        return cropfeed.open(tmp_path / "out")

    return build


@pytest.fixture
def build_pair(build):
    def build_pair(input, target, **options):
        return build({"low/1.png": input, "high/1.png": target}, **TEMPLATES, **options)["low/1.png"]["target"]

    return build_pair


@pytest.fixture
def refusals(build, tmp_path):
    """Takes pairs by name, and gives the line of the error for each."""

    def refusals(pairs, **options):
        images = {
            f"{role}/{name}.png": pair[role == "high"] for name, pair in pairs.items() for role in ("low", "high")
        }
        with pytest.raises(cropfeed.BadExamples) as caught:
            build(images, **TEMPLATES, **options)
        assert not list(tmp_path.glob("out/[!.]*"))
        lines = str(caught.value).splitlines()
        return {name: "".join(line for line in lines if f"low/{name}.png" in line) for name in pairs}

    return refusals


@pytest.mark.parametrize("chop", [None, "centre"])
def test_the_centre_is_neither_advised_nor_published_for_another_view(refusals, chop):
    inputs = {
        "shows the top left of the target": part((0, 0), 252, 2),
        "shows the target from row 8 and column 1": part((8, 1), 252, 2),
        "shows the whole target at another scale": resized(PHOTO, 252),
        "confirm no chop": resized(data.coffee(), 252),
        "Did you mean scale=4": resized(PHOTO, 128),
    }
    lines = refusals({number: (input, PHOTO) for number, input in enumerate(inputs.values())}, scale=2, chop=chop)
    for advice, line in zip(inputs, lines.values(), strict=True):
        assert advice in line
        assert "chop='centre'" not in line


def test_a_dry_run_names_the_sizes_and_claims_nothing(tmp_path):
    save(tmp_path / "source/low/1.png", part((0, 0), 252, 2))
    save(tmp_path / "source/high/1.png", PHOTO)
    report = cropfeed.build("paired", tmp_path / "source", tmp_path / "out", scale=2, dry_run=True, **TEMPLATES)
    assert "252x252 and high/1.png is 512x512, but scale is 2" in str(report)
    assert "chop=" not in str(report)


def test_a_hazy_input_without_its_border_is_advised_and_built(build_pair):
    hazy = degrade(PHOTO[10:-10, 10:-10], 1, "haze", np.random.default_rng(0))
    with pytest.raises(cropfeed.BadExamples, match="shows the centre of the target, which chop='centre' keeps"):
        build_pair(hazy, PHOTO)
    np.testing.assert_array_equal(build_pair(hazy, PHOTO, chop="centre"), PHOTO[10:-10, 10:-10])


def test_the_top_left_can_be_kept(build_pair):
    np.testing.assert_array_equal(build_pair(part((0, 0), 252, 2), PHOTO, scale=2, chop="top-left"), PHOTO[:504, :504])


@pytest.mark.parametrize(("scale", "sides"), [(2, [511]), (4, [510, 511])])
def test_an_input_made_from_the_whole_target_is_refused(refusals, scale, sides):
    pairs = {side: (resized(PHOTO[:side, :side], side // scale), PHOTO[:side, :side]) for side in sides}
    assert all("shows the whole target" in line for line in refusals(pairs, scale=scale).values())


def test_an_input_made_from_the_centre_needs_that_chop(build, refusals):
    cases = {"even": (510, 1), "rounded_down": (511, 1), "rounded_up": (511, 2)}
    pairs = {name: (part((start, start), 127, 4), PHOTO[:side, :side]) for name, (side, start) in cases.items()}
    assert all("chop='centre'" in line for line in refusals(pairs, scale=4).values())
    built = build({}, **TEMPLATES, scale=4, chop="centre")
    for name, (_, start) in cases.items():
        np.testing.assert_array_equal(built[f"low/{name}.png"]["target"], PHOTO[start:, start:][:508, :508])


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_sound_inputs_pass_the_default_chop(scale):
    rng, side = np.random.default_rng(0), 300 // scale
    target = PHOTO[: 299 + scale, : 299 + scale]
    inputs = [degrade(target[:300, :300], scale, name, rng) for name in DEGRADATIONS]
    inputs += [target[:300:scale, :300:scale], resized(data.coffee(), side), np.zeros((side, side, 3), np.uint8)]
    assert not any(Placement([input], target, scale).is_shifted_by_spare_pixels() for input in inputs)


def test_a_pair_with_no_spare_pixels_is_not_measured(build_pair, monkeypatch):
    monkeypatch.setattr("cropfeed.transforms.compare.placement.compare", None)
    np.testing.assert_array_equal(build_pair(resized(PHOTO, 256), PHOTO, scale=2), PHOTO)


def test_triplets_go_by_the_middle_frame(build):
    corners = {"prev": (4, 4), "frame": (0, 0), "nxt": (8, 8)}
    images = {f"1_{role}.png": part(corner, 252, 2) for role, corner in corners.items()}
    with pytest.raises(cropfeed.BadExamples, match="top left"):
        build(images | {"1_res.png": PHOTO}, "triplets", chop="centre")


def test_frames_are_checked(build):
    images = {"low/a/1.png": part((0, 0), 252, 2), "high/a/1.png": PHOTO}
    with pytest.raises(cropfeed.BadExamples, match="top left"):
        build(images, "video", input="low/{c}/{t:d}.png", target="high/{c}/{t:d}.png", scale=2, chop="centre")


def test_a_mask_does_not_stop_a_right_chop(build):
    mask = np.zeros((252, 252, 3), np.uint8)
    mask[50:120, 90:200] = 255
    images = {"low/1.png": part((4, 4), 252, 2), "mask/1.png": mask, "high/1.png": PHOTO}
    built = build(images, input=["low/{id}.png", "mask/{id}.png"], target="high/{id}.png", scale=2, chop="centre")
    np.testing.assert_array_equal(built["mask/1.png"]["target"], PHOTO[4:-4, 4:-4])
