from itertools import combinations, pairwise

import cv2
import numpy as np
import pytest
from videos import pan, photo, read_video, write_video

from cropfeed.transforms.image import widen
from cropfeed.transforms.video.scene_cuts import frame_thumbnail, is_cut

SCENES = ("astronaut", "coffee", "chelsea", "rocket", "camera", "brick", "grass", "gravel", "coins")
each_scene = pytest.mark.parametrize("name", SCENES)


def cut_between(before, after):
    return is_cut(frame_thumbnail(before), frame_thumbnail(after))


def view(name, zoom=1.0, degrees=0):
    image = cv2.resize(photo(name), (400, 300), interpolation=cv2.INTER_AREA)
    return cv2.warpAffine(image, cv2.getRotationMatrix2D((200, 150), degrees, zoom), (400, 300))[60:240, 40:360]


def in_colours_of(image, model):
    """`image` with exactly the histograms of `model`."""
    result = np.empty((image[..., 0].size, 3), np.uint8)
    for channel in range(3):
        result[np.argsort(image[..., channel], axis=None), channel] = np.sort(model[..., channel], axis=None)
    return result.reshape(image.shape)


def letterboxed(image):
    return np.pad(image, ((33, 33), (0, 0), (0, 0)))


@pytest.mark.parametrize(
    "disguise",
    [
        lambda first, second: (first, second),
        lambda first, second: (first, in_colours_of(second, first)),
        lambda first, second: (first // 8, second // 8),
        lambda first, second: (letterboxed(first), letterboxed(in_colours_of(second, first))),
        lambda first, second: (widen(first), widen(second)),
    ],
    ids=["plain", "same colours", "dark", "letterboxed", "16 bits"],
)
def test_every_cut_is_found(disguise):
    assert [pair for pair in combinations(SCENES, 2) if not cut_between(*disguise(*map(view, pair)))] == []


@each_scene
@pytest.mark.parametrize("step", [1, 33, 65])
def test_a_pan_is_no_cut(name, step):
    assert not any(cut_between(*pair) for pair in pairwise(pan(name, 4, step, size=(180, 320))))


@each_scene
@pytest.mark.parametrize(("zoom", "degrees"), [(1.03, 0), (1.1, 0), (1, 3), (1, -2)])
def test_a_zoom_or_turn_is_no_cut(name, zoom, degrees):
    assert not cut_between(view(name), view(name, zoom, degrees))
    assert not cut_between(view(name, zoom, degrees), view(name))


@each_scene
def test_noise_is_no_cut(name):
    rng = np.random.default_rng(0)
    assert not cut_between(*(rng.normal(view(name), 20).clip(0, 255).astype(np.uint8) for _ in range(2)))


@each_scene
def test_a_moving_object_is_no_cut(name):
    before, after = view(name).copy(), view(name).copy()
    before[40:140, 60:160] = after[50:150, 100:200] = photo("astronaut")[50:150, 170:270]
    assert not cut_between(before, after)


def test_plain_frames_differ_only_by_their_brightness():
    black, dark, grey = (np.full((1, 1, 1), level, np.uint8) for level in (0, 3, 30))
    assert not cut_between(black, dark)
    assert cut_between(black, grey)
    assert cut_between(black, view("coffee") // 4)


def test_a_spliced_file_of_fast_pans(tmp_path):
    frames = [frame for name in SCENES for frame in pan(name, 5, step=16)]
    assert read_video(write_video(tmp_path / "a.mp4", frames, options={"crf": "28"}))[1] == list(range(4, 44, 5))
