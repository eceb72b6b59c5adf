"""Compares thumbnails of an input and its target, to tell whether they show one scene and roughly where."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cropfeed.transforms.compare.thumbnails import Plane, brightness
from cropfeed.transforms.image import Image, chop

_THUMBNAIL_SIDE = 128
_SMALLEST_SIDE = 16

# A likeness that needs no second look.
_CLEAR = 0.7

# The longest shift, as a share of each side.
_REACH = 0.3

# In levels of 255: detail of a target that rounding alone may have made.
_FAINT = 0.5

# In standard deviations of chance. The more places are tried, the higher one of them comes out by luck.
_SURE_ANYWHERE = 5.5
_SURE_TURNED = 5.0
_SURE_IN_PLACE = 3.2

_BARE_STRUCTURE = 0.005
_LEAST_STRUCTURE = 0.1
_LEAST_INPUT_STRUCTURE = 1.15
_MOST_CHANCE = 0.1


class SceneMatch(NamedTuple):
    shift: NDArray[np.float64]
    """(dy, dx) in target pixels, where the detail matches best."""
    pixel: float
    """The side of a thumbnail's pixel, in target pixels."""
    likeness: float
    """The correlation of the detail at `shift`."""
    likeness_in_place: float
    likeness_turned: float
    """The best correlation in place of the flipped or turned input."""
    chance: float
    """The standard deviation of the correlation between unrelated pictures with such detail."""
    structure: float
    """The share of the target that has detail."""
    input_structure: float
    """How many times stronger the input's coarse detail is than its noise alone would make it."""

    @property
    def is_found(self) -> bool:
        return self.likeness > _SURE_ANYWHERE * self.chance

    @property
    def is_found_in_place(self) -> bool:
        return self.likeness_in_place > _SURE_IN_PLACE * self.chance

    @property
    def is_turned(self) -> bool:
        """A symmetric picture also matches as it is, but less well."""
        return self.likeness_turned > max(self.likeness, 1.25 * self.likeness_in_place, _SURE_TURNED * self.chance)

    @property
    def is_bare(self) -> bool:
        return self.structure < _BARE_STRUCTURE

    @property
    def is_drowned(self) -> bool:
        return self.input_structure < _LEAST_INPUT_STRUCTURE

    @property
    def is_telling(self) -> bool:
        """Whether there is enough to see for a failure to match to mean anything."""
        return self.structure > _LEAST_STRUCTURE and self.chance < _MOST_CHANCE and not self.is_drowned


def match_scenes(input: Image, target: Image) -> SceneMatch | None:
    """None if the pictures are too small to compare."""
    height, width, _ = input.shape
    if min(height, width) < _SMALLEST_SIDE:
        return None
    factor = max(1, min(round(math.sqrt(height * width) / _THUMBNAIL_SIDE), min(height, width) // _SMALLEST_SIDE))
    pixel = factor * len(target) // height
    thumbnails = _shrunk(input, factor), _shrunk(target, pixel)
    fine = _compare(*thumbnails, pixel)
    further = min(3, min(thumbnails[0].shape) // _SMALLEST_SIDE)
    if further < 2 or fine.likeness > _CLEAR or fine.is_turned:
        return fine
    # Smaller thumbnails see through more noise and blur.
    coarse = _compare(_shrunk(thumbnails[0], further), _shrunk(thumbnails[1], further), pixel * further)
    is_clearer = (coarse.is_found or coarse.is_turned) and max(
        coarse.likeness, coarse.likeness_turned
    ) > 1.25 * fine.likeness
    return coarse if is_clearer or (fine.is_drowned and not fine.is_found) else fine


def _shrunk(image: Image, factor: int) -> Plane:
    return brightness(chop(np.atleast_3d(image), factor), image.shape[0] // factor, image.shape[1] // factor)


def _compare(small_input: Plane, small_target: Plane, pixel: int) -> SceneMatch:
    import cv2

    rows, columns = small_input.shape
    input_detail, target_detail = _detail(small_input), _detail(small_target)
    moved = _even_out(input_detail, _FAINT * min(1, float(small_input.std() / (small_target.std() + 1e-3))))
    fixed = _even_out(target_detail, _FAINT)

    down, across = round(rows * _REACH), round(columns * _REACH)
    padded = cv2.copyMakeBorder(moved, down, down, across, across, cv2.BORDER_CONSTANT)
    surface = cv2.matchTemplate(padded, fixed, cv2.TM_CCORR)
    y, x = divmod(int(surface.argmax()), surface.shape[1])
    shift = np.array([_summit(surface[:, x], y) - down, _summit(surface[y], x) - across])
    turned = [moved[::-1], moved[:, ::-1], moved[::-1, ::-1]]
    if rows == columns:
        turned += [view.T for view in (moved, *turned)]
    return SceneMatch(
        shift * pixel,
        pixel,
        float(surface[y, x]),
        float(surface[down, across]),
        max(float((view * fixed).sum()) for view in turned),
        _chance(moved, fixed),
        float((np.abs(_without_lines(target_detail)) > _FAINT).mean()),
        _above_noise(small_input),
    )


def _detail(plane: Plane) -> Plane:
    import cv2

    return np.subtract(cv2.GaussianBlur(plane, (0, 0), 0.8), cv2.GaussianBlur(plane, (0, 0), 1.8))


def _even_out(detail: Plane, faint: float) -> Plane:
    """Gives every part of the picture one vote, whatever haze or darkness did to its contrast, and the whole norm 1."""
    import cv2

    contrast = np.sqrt(cv2.GaussianBlur(detail * detail, (0, 0), 2.5) + faint**2 + 1e-6)
    even = _without_lines(np.divide(detail, contrast))
    return np.divide(even, np.sqrt((even * even).sum() + 1e-3))


def _without_lines(detail: Plane) -> Plane:
    """Lines that run right across, such as a horizon or the edge of a bar, match between any two scenes."""
    detail = detail - detail.mean(axis=0)
    return np.subtract(detail, detail.mean(axis=1, keepdims=True))


def _chance(first: Plane, second: Plane) -> float:
    products = np.abs(np.fft.rfft2(first) * np.fft.rfft2(second))
    return float(np.sqrt((products**2).mean() / first.size))


def _above_noise(plane: Plane) -> float:
    import cv2

    # For white noise, this kernel's response has 6 times its deviation, and that of `_detail` 0.26 times.
    kernel = np.array([1.0, -2, 1])
    noise = np.abs(cv2.sepFilter2D(plane, -1, kernel, kernel)).mean() / 6
    return float(np.abs(_detail(plane)).mean() / (0.26 * noise + 1e-3))


def _summit(values: NDArray[np.generic], index: int) -> float:
    """Gives the top of the parabola through a highest value and its neighbours."""
    if not 0 < index < len(values) - 1:
        return index
    before, top, after = values[index - 1 : index + 2].tolist()
    return float(index + (after - before) / (2 * (2 * top - before - after) + 1e-12))
