"""The plain steps that the recipes share, and the comparisons. Nothing here uses cropfeed.

A test takes from `info` what a sample claims to be, makes that sample from the source files, and compares the values.
It then compares the distribution of the claims with the paper's.
"""

from collections import Counter
from functools import lru_cache

import cv2
import numpy as np
from scipy import stats

# The seeds are fixed. A change of cropfeed's random numbers fails one comparison in this many by chance.
RARE = 1e-4


@lru_cache(200)
def read(path):
    """RGB in the file's own integers."""
    return cv2.imread(str(path), cv2.IMREAD_UNCHANGED)[..., ::-1]


def turn(image, flips):
    hflip, vflip, transposed = flips
    image = np.flip(image, [axis for axis, is_flipped in ((1, hflip), (0, vflip)) if is_flipped])
    return image.transpose(1, 0, 2) if transposed else image


def crop(image, info, scale=1):
    assert not (info["box"] % scale).any()
    top, left, height, width = info["box"] // scale
    assert 0 <= top <= len(image) - height and 0 <= left <= image.shape[1] - width
    return turn(image[top : top + height, left : left + width], info["flips"])


def matlab_shrink(image, scale):
    """imresize on 8 bits: a stretched cubic kernel, mirrored edges, rows first, and rounding after each pass."""
    for _ in range(2):
        size = len(image)
        taps = np.arange(-2 * scale, size + 2 * scale)
        x = np.abs(taps - ((np.arange(size // scale)[:, None] + 0.5) * scale - 0.5)) / scale
        weights = np.where(x <= 1, 1.5 * x**3 - 2.5 * x**2 + 1, (x < 2) * (-0.5 * x**3 + 2.5 * x**2 - 4 * x + 2))
        padded = np.pad(image, ((2 * scale, 2 * scale), (0, 0), (0, 0)), "symmetric")
        shrunk = np.tensordot(weights / weights.sum(axis=1, keepdims=True), padded, 1)
        image = np.floor(shrunk + 0.5 + 1e-9).clip(0, 255).transpose(1, 0, 2)
    return image


def jpeg(image, quality):
    pixels = np.rint(image).clip(0, 255).astype(np.uint8)[..., ::-1]
    return cv2.imdecode(cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, int(quality)])[1], 1)[..., ::-1]


def assert_levels(served, wanted, white=255, within=0.001):
    """`served` is on 0..1, and `wanted` and `within` are in levels."""
    assert (served.dtype, served.shape) == (np.float32, np.shape(wanted))
    error = np.abs(served.astype(float) * white - wanted).max()
    assert error <= within, error


def assert_shares(values, shares):
    """Each value in `shares` occurs, no other does, and their counts fit those relative shares."""
    counts = Counter(tuple(value) if isinstance(value, list) else value for value in np.asarray(values).tolist())
    assert set(counts) == set(shares)
    expected = np.array([*shares.values()]) * len(values) / sum(shares.values())
    assert len(shares) == 1 or stats.chisquare([counts[value] for value in shares], expected).pvalue > RARE


def assert_equally_likely(values, possible):
    assert_shares(values, dict.fromkeys(possible, 1))


def assert_alike(ours, theirs, name=""):
    """`theirs` is a sample or a distribution function."""
    assert stats.kstest(ours, theirs, method="asymp").pvalue > RARE, name


def assert_orientations(draws, hflip=True, vflip=True, transposed=True):
    choices = [[False, True][: 1 + allowed] for allowed in (hflip, vflip, transposed)]
    assert_equally_likely(draws["flips"], [(h, v, t) for h in choices[0] for v in choices[1] for t in choices[2]])


def assert_corners(boxes, size, side, step=1):
    """The crops have this side, and each corner on the input's grid is equally likely."""
    assert (boxes[:, 2:] == side).all()
    for corners, extent in zip(boxes[:, :2].T, size[:2], strict=True):
        assert_equally_likely(corners, range(0, extent - side + 1, step))
