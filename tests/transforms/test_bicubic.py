"""The bicubic kernels against MATLAB's algorithm in plain NumPy, and against published benchmark inputs."""

from fractions import Fraction
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cropfeed.transforms.bicubic import resize, shrink
from cropfeed.transforms.image import chop, widen

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the published images are absent")
quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def cubic(x):
    x = abs(x)
    if x <= 1:
        return (3 * x**3 - 5 * x**2 + 2) / 2
    return (-(x**3) + 5 * x**2 - 8 * x + 4) / 2 if x <= 2 else 0


def matrix(size, new_size):
    """MATLAB's `contributions`, which counts from 1, in fractions."""
    scale = Fraction(new_size, size)
    narrowing = min(scale, Fraction(1))
    mirrored = [*range(size), *reversed(range(size))]
    weights = np.zeros((new_size, size), object)
    for row in range(new_size):
        centre = (row + 1) / scale + (1 - 1 / scale) / 2
        for tap in range(int(centre - 2 / narrowing) - 1, int(centre + 2 / narrowing) + 2):
            weights[row, mirrored[(tap - 1) % (2 * size)]] += cubic((centre - tap) * narrowing)
    return weights / weights.sum(axis=1, keepdims=True)


def imresize(image, height, width):
    sizes = (height, width)
    for axis in sorted((0, 1), key=lambda axis: Fraction(sizes[axis], image.shape[axis])):
        weights = matrix(image.shape[axis], sizes[axis])
        if image.dtype == np.float32:
            mixed = np.tensordot(weights.astype(float), image, (1, axis))
        else:
            unit = int(np.lcm.reduce(np.array([weight.denominator for weight in weights.flat], object)))
            sums = np.tensordot(np.frompyfunc(int, 1, 1)(weights * unit), image.astype(object), (1, axis))
            mixed = ((2 * sums + unit) // (2 * unit)).clip(0, np.iinfo(image.dtype).max)
        image = np.moveaxis(mixed, 0, axis).astype(image.dtype)
    return image


def noise(seed, shape, dtype):
    """Any values, black and white (which overshoot), or two neighbouring values (which tie)."""
    rng, top = np.random.default_rng(seed), np.iinfo(dtype).max
    choices = [np.arange(top + 1), [0, top], [top - 2, top - 1]][seed % 3]
    return rng.choice(choices, shape).astype(dtype)


integer_types = st.sampled_from([np.uint8, np.uint16])


@quick
@given(st.integers(0, 999), st.integers(1, 9), st.integers(1, 5), st.integers(1, 12), st.integers(1, 5), integer_types)
def test_shrink_is_exact(seed, scale, height, width, channels, dtype):
    image = chop(noise(seed, (height * scale + scale - 1, width * scale + scale // 2, channels), dtype), scale)
    image.flags.writeable = False
    result = shrink(image, scale)
    np.testing.assert_array_equal(result, imresize(image, height, width), strict=True)
    assert result.flags.carray


@pytest.mark.parametrize("scale", [2, 4, 6, 10])
def test_a_tie_rounds_up(scale):
    stripes = np.tile(np.array([100, 101], np.uint8)[:, None, None], (5 * scale, scale, 1))
    assert (shrink(stripes, scale)[2:-2] == 101).all()


@pytest.mark.parametrize(
    "view", [np.flipud, np.fliplr, np.rot90, lambda x: x[::2, :, ::-1], lambda x: np.broadcast_to(x[0], x.shape)]
)
def test_any_view_gives_what_its_copy_gives(view):
    image = view(noise(0, (16, 12, 3), np.uint8))
    np.testing.assert_array_equal(shrink(image, 2), shrink(image.copy(), 2))
    np.testing.assert_array_equal(resize(image, 5, 19), resize(image.copy(), 5, 19))


@quick
@given(st.integers(0, 999), st.tuples(*[st.integers(1, 14)] * 4), st.integers(1, 4))
def test_resize_of_floats_neither_rounds_nor_clips(seed, sizes, channels):
    image = np.random.default_rng(seed).normal(0, 300, (*sizes[:2], channels)).astype(np.float32)
    np.testing.assert_allclose(resize(image, *sizes[2:]), imresize(image, *sizes[2:]), atol=1e-3, strict=True)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("size", [(26, 34), (52, 17), (13, 17), (7, 29), (31, 5), (1, 1)])
def test_resize_of_integers_rounds_and_clips_each_pass(dtype, size):
    image = noise(0, (13, 17, 3), dtype)
    np.testing.assert_array_equal(resize(image, *size), imresize(image, *size), strict=True)


def test_wrong_arguments_are_refused_before_a_kernel_runs():
    with pytest.raises(ValueError, match="chop"):
        shrink(np.zeros((5, 4, 3), np.uint8), 2)
    with pytest.raises(TypeError, match="float32"):
        shrink(np.zeros((4, 4, 3), np.float32), 2)
    with pytest.raises(ValueError, match="0x4"):
        resize(np.zeros((4, 4, 3), np.uint8), 4, 0)


def test_chop_is_a_view_and_widen_fills_the_range():
    image = np.full((10, 7, 3), 255, np.uint8)
    assert chop(image, 4).shape == (8, 4, 3)
    assert np.shares_memory(chop(image, 4), image)
    np.testing.assert_array_equal(widen(widen(image)), np.full(image.shape, 65535, np.uint16), strict=True)


@needs_data
@pytest.mark.parametrize(
    ("targets", "inputs", "scale"),
    [*(("set5/HR", f"set5/LR_bicubic/X{scale}", scale) for scale in (2, 3, 4)), ("vid4/hr", "vid4/lr_x4", 4)],
)
def test_published_inputs_are_equal_in_every_value(targets, inputs, scale):
    pairs = list(zip(sorted((DATA / targets).glob("*.png")), sorted((DATA / inputs).glob("*.png")), strict=True))
    assert pairs
    for pair in pairs:
        target, published = (np.asarray(PIL.Image.open(path).convert("RGB")) for path in pair)
        np.testing.assert_array_equal(shrink(chop(target, scale), scale), published)
