"""Tells whether two consecutive frames show different scenes.

Colours do not decide it, since two scenes may share them and a pan changes every pixel. Two frames show one scene if
some shift, with a zoom or a turn, aligns the detail of one with the detail of the other.
"""

from collections.abc import Iterator

import numpy as np

from cropfeed.transforms.compare.thumbnails import Plane, band_pass, cross_correlate, normalise_contrast
from cropfeed.transforms.image import Image

_WIDTH, _HEIGHT = 80, 48
_SAMPLES_PER_SIDE = 4

# These are in levels of 255.
_UNCHANGED = 1.0  # a mean change that is too small to count
_FADE = 8.0  # the largest step in brightness of a fade
_FLASH = 48.0  # a jump in brightness that is always a cut
_FAINT = 1.0  # detail that is too faint to count in full
_BAR_RANGE = 4.0  # the range of values in a plain bar

# The longest shift as a share of the frame, then the zooms and the degrees of turn that are tried with it.
_REACH = 0.4
_MOTIONS = ((1.06, 0), (1, 3), (1.12, 0), (1.2, 0))

# Different scenes correlate at about 0.1, and a pan by a fifth of the width at about 0.7.
_SAME_SCENE = 0.4


def frame_thumbnail(frame: Image, white: int | None = None) -> Plane:
    """Shrinks an RGB or grey frame to a plane on 0..255 for `is_cut`, at a cost that does not grow with its size.

    `white` is the highest value, where that is not the highest of the type.
    """
    import cv2

    samples = cv2.resize(frame, (_WIDTH * _SAMPLES_PER_SIDE, _HEIGHT * _SAMPLES_PER_SIDE))
    small = cv2.resize(samples, (_WIDTH, _HEIGHT), interpolation=cv2.INTER_AREA).astype(np.float32)
    return (small.mean(axis=2) if small.ndim == 3 else small) * np.float32(255 / (white or np.iinfo(frame.dtype).max))


def is_cut(before: Plane, after: Plane) -> bool:
    """Whether a cut lies between two consecutive frames.

    >>> black, white = (frame_thumbnail(np.full((9, 16, 3), level, np.uint8)) for level in (0, 255))
    >>> is_cut(black, black), is_cut(black, white)
    (False, True)
    """
    before, after = _without_bars(before, after)
    change = after - before
    brightening = change.mean()
    if abs(brightening) > _FLASH:
        return True
    if np.abs(change - brightening).mean() < _UNCHANGED and abs(brightening) < _FADE:
        return False
    return not any(correlation > _SAME_SCENE for correlation in _correlations(before, after))


def _without_bars(before: Plane, after: Plane) -> tuple[Plane, Plane]:
    """Trims plain borders that both frames have, since their edges would match across any cut."""
    highest, lowest = np.maximum(before, after), np.minimum(before, after)
    spans = []
    for axis in (1, 0):
        is_picture = highest.max(axis) - lowest.min(axis) > _BAR_RANGE
        # One more line is trimmed, since it may be part bar and part picture.
        start, stop = is_picture.argmax() + 1, len(is_picture) - is_picture[::-1].argmax() - 1
        spans.append(slice(start, stop) if stop - start >= len(is_picture) // 4 else slice(None))
    return before[*spans], after[*spans]


def _correlations(before: Plane, after: Plane) -> Iterator[float]:
    """Yields how well the detail matches for more and more kinds of motion. Most pairs need only the first."""
    first, second = _detail(before), _detail(after)
    yield float((first * second).sum()) / _energy(first, second)
    yield _best_correlation(first, second)
    for zoom, degrees in _MOTIONS:
        yield _best_correlation(_detail(_moved(before, zoom, degrees)), second)
        yield _best_correlation(first, _detail(_moved(after, zoom, degrees)))


def _detail(thumbnail: Plane) -> Plane:
    return normalise_contrast(band_pass(thumbnail, 0.7, 1.5), 2, _FAINT**2)


def _moved(thumbnail: Plane, zoom: float, degrees: float) -> Plane:
    import cv2

    height, width = thumbnail.shape
    matrix = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), degrees, zoom)
    return np.asarray(cv2.warpAffine(thumbnail, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE), np.float32)


def _best_correlation(first: Plane, second: Plane) -> float:
    """Returns the highest correlation over all shifts. Detail that a shift leaves unmatched counts against it."""
    return float(cross_correlate(second, first, _REACH).max()) / _energy(first, second)


def _energy(first: Plane, second: Plane) -> float:
    return float(np.sqrt((first * first).sum() * (second * second).sum() + 1))
