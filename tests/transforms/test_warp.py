from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from making import noise
from videos import pan, photo

from cropfeed.transforms.image import widen
from cropfeed.transforms.warp import warp_onto


def gain(neighbour, middle):
    warped = warp_onto(neighbour, middle)
    assert (warped.shape, warped.dtype, warped.flags.c_contiguous) == (neighbour.shape, neighbour.dtype, True)
    return np.abs(neighbour - middle.astype(float)).mean() / np.abs(warped - middle.astype(float)).mean()


@pytest.mark.parametrize("name", ["astronaut", "coffee", "chelsea"])
@pytest.mark.parametrize("step", [1, 3, 8])
@pytest.mark.parametrize("kind", [np.asarray, widen, lambda image: image[..., 1:2]], ids=["rgb", "16 bits", "grey"])
def test_a_pan_is_undone(name, step, kind):
    before, middle, after = map(kind, pan(name, 3, step, size=(144, 176)))
    assert min(gain(before, middle), gain(after, middle)) >= 4


def test_a_still_frame_is_unchanged():
    np.testing.assert_array_equal(warp_onto(photo("chelsea"), photo("chelsea")), photo("chelsea"))


@pytest.mark.parametrize("size", [(1, 1), (2, 7), (11, 11), (15, 400), (400, 15), (31, 33), (1, 3000), (3000, 8)])
def test_tiny_and_thin_frames_keep_their_shape(size):
    assert warp_onto(noise("a", size), noise("b", size)).shape == (*size, 3)


def test_a_strip_too_long_for_opencv_is_warped_in_pieces():
    strip = np.tile(photo("gravel")[:32], (1, 65, 1))
    assert gain(strip[:, 2:], strip[:, :-2]) >= 4


def test_threads_change_nothing():
    frames, threads = pan("coffee", 2, 5, size=(270, 360)), cv2.getNumThreads()
    expected = warp_onto(*frames)
    try:
        for count in (1, 3, 8):
            cv2.setNumThreads(count)
            with ThreadPoolExecutor(3) as pool:
                for warped in pool.map(lambda _: warp_onto(*frames), range(3)):
                    np.testing.assert_array_equal(warped, expected)
    finally:
        cv2.setNumThreads(threads)


def test_sizes_must_agree():
    with pytest.raises(ValueError, match="Cannot warp"):
        warp_onto(noise("a", (8, 8)), noise("a", (8, 9)))
