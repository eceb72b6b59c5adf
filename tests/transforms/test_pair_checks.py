"""The checks of one example, on faults planted in the photographs that scikit-image ships."""

from concurrent.futures import ThreadPoolExecutor
from itertools import product

import cv2
import numpy as np
import pytest
from making import noise, run_python
from planting import FLIPS, cut, degrade
from skimage import data

from cropfeed.transforms.image import widen
from cropfeed.transforms.pair_checks import check_example


@pytest.fixture(scope="module")
def photos():
    return [data.astronaut(), data.coffee(), data.chelsea(), data.rocket(), data.immunohistochemistry()]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def kinds(input, target, scale=1):
    return [problem.kind for problem in check_example(input, target, scale)]


@pytest.mark.parametrize("scale", [1, 2, 3, 4])
@pytest.mark.parametrize("shift", [(1, 0), (0, -1), (-3, 7), (10, -10), (-60, 45)])
def test_the_shift_is_given_in_target_pixels(photos, rng, scale, shift):
    input = degrade(cut(photos[0], scale, shift, margin=60), scale, "JPEG", rng)
    (problem,) = check_example(input, cut(photos[0], scale, margin=60), scale)
    assert problem.kind == "misaligned"
    assert problem.shift == pytest.approx(shift, abs=0.3)


def test_the_sign_says_where_the_input_lies(photos):
    (problem,) = check_example(np.roll(photos[1], (2, -5), axis=(0, 1)), photos[1], 1)
    assert problem == ("misaligned", "The input lies 2.0 pixels below and 5.0 pixels left of the target.", (2, -5))


def test_a_large_photograph(photos, rng):
    photo = np.vstack([np.hstack([np.rot90(photos[row * 4], turns) for turns in range(4)]) for row in range(2)])
    input = degrade(cut(photo, 2), 2, "noise", rng)
    assert kinds(input, cut(photo, 2), 2) == []
    assert check_example(input, cut(photo, 2, (0, 1)), 2)[0].shift == pytest.approx((0, -1), abs=0.2)


@pytest.mark.parametrize("side", [3, 5, 9])
def test_a_box_blur_is_no_shift(photos, side):
    assert [kinds(cv2.blur(photo, (side, side)), photo) for photo in photos] == [[]] * len(photos)


@pytest.mark.parametrize("turn", [*FLIPS, np.rot90, lambda image: image.swapaxes(0, 1)])
def test_a_turned_input_is_named_as_such(photos, turn):
    assert check_example(turn(photos[0]), photos[0], 1) == [
        ("mismatched", "The input is flipped or turned against the target.", None)
    ]


def test_shared_bars_do_not_make_two_scenes_one(photos):
    input, target = (np.pad(photo[:280, :448], ((40, 40), (0, 0), (0, 0))) for photo in photos[1:3])
    assert kinds(input, target) == ["mismatched"]


@pytest.mark.parametrize("degradation", ["none", "noise", "JPEG", "rain"])
def test_a_bare_sky_tells_nothing(rng, degradation):
    sky = np.broadcast_to(np.linspace(90, 220, 200).astype(np.uint8)[:, None, None], (200, 300, 3))
    assert kinds(degrade(sky, 1, degradation, rng), sky) == []


@pytest.mark.parametrize("colour", [(0, 0, 0), (255, 255, 255), (10, 200, 90)])
def test_flat_and_all_but_flat_images_are_blank(photos, rng, colour):
    flat = np.full_like(photos[0], colour)
    grainy = (flat + rng.integers(-2, 3, flat.shape)).clip(0, 255).astype(np.uint8)
    speckled = flat.copy()
    speckled[:4, :4] = 128
    for image in (flat, widen(flat), flat[..., :1], grainy, speckled):
        assert check_example(None, image, 1) == [("blank", "The target is blank.", None)]
        assert check_example(image, photos[0], 1) == [("blank", "The input is blank.", None)]


def test_dark_pictures_are_not_blank(photos):
    for photo in photos:
        assert kinds(photo // 64, photo) == []
        assert kinds(None, photo // 64) == []
        assert kinds(None, photo.astype(np.uint16)) == []


def unaligned(image):
    view = np.frombuffer(b"\0" + image.tobytes(), image.dtype, offset=1).reshape(image.shape)
    return view[:, :-2]


FORMS = [lambda image: image, widen, lambda image: image[..., 1:2], lambda image: widen(image[..., 1:2])]


@pytest.mark.parametrize(("input_form", "target_form"), list(product(FORMS, FORMS)))
def test_depth_channels_and_memory_layout_do_not_matter(photos, input_form, target_form):
    target = unaligned(target_form(cut(photos[2], 1)))
    assert kinds(unaligned(input_form(cut(photos[2], 1))), target) == []
    (problem,) = check_example(unaligned(input_form(cut(photos[2], 1, (4, 1)))), target, 1)
    assert problem.shift == pytest.approx((4, 1), abs=0.15)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scale", [1, 3])
def test_every_size_is_taken(scale):
    for size in product((1, 2, 5, 11, 12, 13, 16, 17, 33, 35, 500), repeat=2):
        input = noise("input", size)
        target = input.repeat(scale, axis=0).repeat(scale, axis=1)
        assert "misaligned" not in kinds(noise("other", size), target, scale)
        assert kinds(input, target, scale) == []


def test_threads_get_the_same_answers(photos):
    examples = [(cut(photo, 1, (number, 0)), cut(photo, 1), 1) for number, photo in enumerate(photos)] * 4
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(check_example, *zip(*examples, strict=True))) == [check_example(*e) for e in examples]


def test_a_target_alone_needs_no_heavy_import():
    script = (
        "import sys, numpy; from cropfeed.transforms.pair_checks import check_example;"
        "check_example(None, numpy.zeros((9, 9, 3), 'uint8'), 1); print({'cv2', 'numba'} & set(sys.modules))"
    )
    assert run_python("-c", script).stdout == "set()\n"
