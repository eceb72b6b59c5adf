"""Crops of resized images, against Pillow and against `shrink` on the whole image."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cropfeed.transforms.bicubic import shrink
from cropfeed.transforms.resample import MATLAB_SHRINK, PILLOW_BICUBIC, PILLOW_LANCZOS, resample, source_boxes

sides = st.tuples(st.integers(1, 50), st.integers(1, 50))
depths = st.sampled_from([np.uint8, np.uint16])


def random_image(size, channels, dtype, seed):
    """Half of the values are black or white, so that the filters overshoot."""
    white = np.iinfo(dtype).max
    return (
        np.random.default_rng(seed)
        .integers(-white // 2, white * 3 // 2, (*size, channels))
        .clip(0, white)
        .astype(dtype)
    )


def by_pillow(image, size, how):
    """Across and then down, as in the papers' Pillow. Version 13 changes the order for images that are very tall."""
    return np.asarray(Image.fromarray(image).resize((size[1], len(image)), how).resize(size[::-1], how))


def assert_any_crop_is_right(image, whole, method, data):
    corner = [data.draw(st.integers(0, side - 1)) for side in whole.shape[:2]]
    size = [data.draw(st.integers(1, side - start)) for side, start in zip(whole.shape, corner, strict=False)]
    box, old, new = np.array([corner + size]), np.array([image.shape[:2]]), np.array([whole.shape[:2]])
    ((top, left, height, width),) = needed = source_boxes(box, old, new, method)
    # It is a copy, so the kernel finds nothing of the image outside the box.
    source, out = image[top : top + height, left : left + width].copy(), np.empty((*size, image.shape[2]), image.dtype)
    places = np.array([[source.ctypes.data, source[0].nbytes, out.ctypes.data]])
    resample(places, np.hstack([needed, box, old, new]), image.shape[2], image.itemsize, method)
    np.testing.assert_array_equal(out, whole[corner[0] :, corner[1] :][: size[0], : size[1]])


@given(sides, st.integers(2, 6), st.integers(1, 5), depths, st.integers(0, 99), st.data())
def test_a_shrunk_crop_is_that_of_a_build(size, scale, channels, dtype, seed, data):
    image = random_image((size[0] * scale, size[1] * scale), channels, dtype, seed)
    assert_any_crop_is_right(image, shrink(image, scale), MATLAB_SHRINK, data)


@given(sides, sides, st.sampled_from([PILLOW_BICUBIC, PILLOW_LANCZOS]), st.integers(0, 99), st.data())
def test_a_resized_crop_is_pillows(size, new_size, method, seed, data):
    image, how = random_image(size, 3, np.uint8, seed), Image.BICUBIC if method == PILLOW_BICUBIC else Image.LANCZOS
    assert_any_crop_is_right(image, by_pillow(image, new_size, how), method, data)


@given(sides, sides, st.data())
def test_sixteen_bits_are_resized_as_pillow_does(size, new_size, data):
    # Pillow clips only the upper byte of a value that is too large, so these stay clear of white.
    image = random_image(size, 1, np.uint16, 0) // 2
    whole = by_pillow(image[..., 0], new_size, Image.LANCZOS)
    assert_any_crop_is_right(image, whole[..., None], PILLOW_LANCZOS, data)
