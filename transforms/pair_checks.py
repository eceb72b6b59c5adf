"""Finds what is wrong with one example: a blank image, a shifted input, or an input of another scene."""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cropfeed.results import FindingKind
from cropfeed.transforms.compare.alignment import SceneMatch, TileMatch, match_scenes, measure_shift
from cropfeed.transforms.compare.flatness import is_blank, rows_between_bars
from cropfeed.transforms.compare.thumbnails import edges
from cropfeed.transforms.image import Image

# The quick check reads this many input pixels, and the thorough check of a doubtful pair reads more.
_QUICK_PIXELS = 7_000
_THOROUGH_PIXELS = 200_000

# Resizing spreads the edge of a bar by this many input pixels.
_BAR_FRINGE = 2

# A shift of more than this many target pixels is a fault.
TOLERANCE = 0.7

# If the thumbnails match only weakly, their shift is followed up to this many target pixels.
_NEAR = 10

# These are in standard deviations: for a shift, and for a match of tiles with and without matching thumbnails.
_SURE_SHIFT = 3.3
_LIKELY_TILES = 4.0
_SURE_TILES = 12.0

# One strong corner can match another by chance, but not this many tiles at once.
_SURE_SUPPORT = 8


class Problem(NamedTuple):
    kind: FindingKind
    detail: str
    shift: tuple[float, float] | None = None
    """How far the input's content lies below and right of the target's, in target pixels."""


BLANK_TARGET = Problem("blank", "The target is blank.")
BLANK_INPUT = Problem("blank", "The input is blank.")


class Outcome(IntEnum):
    UNKNOWN = 0
    """The images have too little detail to compare."""
    MATCHED = 1
    """The images show one scene, and no shift is surely beyond the tolerance."""
    SHIFTED = 2
    TURNED = 3
    DIFFERENT = 4
    BLANK_INPUT = 5


class Comparison(NamedTuple):
    outcome: Outcome
    shift: tuple[float, float] = (math.nan, math.nan)
    """As in `Problem`. It is NaN where no shift could be measured."""

    @property
    def is_in_place(self) -> bool:
        """Whether the pixels show that the pair is aligned, which is more than showing no fault."""
        return self.outcome == Outcome.MATCHED and math.hypot(*self.shift) <= TOLERANCE

    @property
    def problem(self) -> Problem | None:
        match self.outcome:
            case Outcome.SHIFTED:
                # Adding zero turns -0.0 into 0.0.
                down, right = (round(float(part), 1) + 0.0 for part in self.shift)
                return Problem("misaligned", f"The input lies {in_words(self.shift)} the target.", (down, right))
            case Outcome.TURNED:
                return Problem("mismatched", "The input is flipped or turned against the target.")
            case Outcome.DIFFERENT:
                return Problem("mismatched", "The input and the target show different scenes.")
            case Outcome.BLANK_INPUT:
                return BLANK_INPUT
        return None


def in_words(shift: tuple[float, float]) -> str:
    """Describes a shift for a message.

    >>> in_words((0.01, -2))
    '2.0 pixels left of'
    """
    down, right = (round(float(part), 1) for part in shift)
    parts = ((down, "below" if down > 0 else "above"), (right, "right of" if right > 0 else "left of"))
    return " and ".join(f"{abs(length)} pixels {side}" for length, side in parts if length)


def check_example(input: Image | None, target: Image, scale: int) -> list[Problem]:
    """Returns the problems of an example whose target is `scale` times its input. It reports only those it is sure of.

    Threads may call this at once.

    >>> scene = np.random.default_rng(0).integers(0, 256, (96, 96, 3), np.uint8)
    >>> check_example(scene[:-3], scene[3:], 1)[0].detail
    'The input lies 3.0 pixels below the target.'
    """
    if is_blank(target):
        return [BLANK_TARGET]
    problem = None if input is None else compare(input, target, scale).problem
    return [problem] if problem else []


def compare(input: Image, target: Image, scale: int) -> Comparison:
    """Compares the brightness of an input with that of a target that is `scale` times as large."""
    input, target = _inside_bars(input, target, scale)
    quick = measure_shift(input, target, scale, np.zeros(2, np.int64), _QUICK_PIXELS)
    if quick and quick.significance > _SURE_TILES and _is_surely_small(quick):
        return _comparison(Outcome.MATCHED, quick.shift)
    return _compare_thoroughly(input, target, scale)


def compare_edges(input: Image, target: Image, scale: int) -> Comparison:
    """Compares where the two have edges, which is all that a mask, a depth map or a negative shares with a picture."""
    found = compare(edges(input, *input.shape[:2]), edges(target, *input.shape[:2]), 1)
    return _comparison(found.outcome, np.multiply(found.shift, scale))


def _comparison(outcome: Outcome, shift: NDArray[np.float64]) -> Comparison:
    return Comparison(outcome, (float(shift[0]), float(shift[1])))


def _inside_bars(input: Image, target: Image, scale: int) -> tuple[Image, Image]:
    """Trims letterbox bars and padding, since their edges would match whatever lies inside them."""
    for _ in ("rows", "columns"):
        start, stop = rows_between_bars(target)
        # Both sides are trimmed equally, so that a flipped input stays the flip of its target.
        bar = max(start, len(target) - stop) // scale + _BAR_FRINGE
        if _BAR_FRINGE < bar < len(input) // 3:
            input, target = input[bar:-bar], target[bar * scale : -bar * scale]
        input, target = input.swapaxes(0, 1), target.swapaxes(0, 1)
    return input, target


def _compare_thoroughly(input: Image, target: Image, scale: int) -> Comparison:
    scene = match_scenes(input, target)
    is_near = scene is not None and np.abs(scene.shift).max() <= _NEAR + scene.pixel
    # A very dark input may look like noise alone and still match its target, so blankness is tested afterwards.
    if not (scene and (scene.is_found_in_place or (scene.is_found and is_near))) and is_blank(input):
        return Comparison(Outcome.BLANK_INPUT)
    if scene is None or scene.is_featureless:
        return Comparison(Outcome.UNKNOWN)
    if scene.is_turned:
        return Comparison(Outcome.TURNED)
    tiles = _refine_shift(input, target, scale, scene.shift if scene.is_found or is_near else np.zeros(2))
    if tiles and _is_credible(tiles, scene):
        if _is_surely_large(tiles) and _is_overruled(tiles, scene):
            return Comparison(Outcome.MATCHED)
        return _comparison(Outcome.SHIFTED if _is_surely_large(tiles) else Outcome.MATCHED, tiles.shift)
    if scene.is_found and scene.correlation_in_place < 0.6 * scene.correlation:
        return _comparison(Outcome.SHIFTED, scene.shift)
    if scene.is_found or scene.is_found_in_place:
        return Comparison(Outcome.MATCHED)
    return Comparison(Outcome.DIFFERENT if scene.is_conclusive else Outcome.UNKNOWN)


def _is_credible(tiles: TileMatch, scene: SceneMatch) -> bool:
    agrees = bool(np.abs(tiles.shift - scene.shift).max() < scene.pixel)
    if tiles.significance > _SURE_TILES and (scene.is_found or agrees or tiles.support > _SURE_SUPPORT):
        return True
    if scene.is_found and agrees:
        return tiles.significance > _LIKELY_TILES
    return tiles.significance > 2 * _LIKELY_TILES and _is_surely_small(tiles)


def _is_overruled(tiles: TileMatch, scene: SceneMatch) -> bool:
    """Tiles may match one end of a long motion blur, while the thumbnails show that its middle is aligned."""
    return scene.is_found and math.dist(tiles.shift, scene.shift) > max(0.3 * scene.pixel, 2 * math.hypot(*scene.shift))


def _refine_shift(input: Image, target: Image, scale: int, shift: NDArray[np.float64]) -> TileMatch | None:
    """Measures again at the measured shift, since a measurement is exact only near its guess."""
    for _ in range(3):
        guess = np.rint(shift).astype(np.int64)
        found = measure_shift(input, target, scale, guess, _THOROUGH_PIXELS)
        if found is None or found.significance < _LIKELY_TILES or np.abs(found.shift - guess).max() < 0.6:
            break
        shift = found.shift
    return found


def _is_surely_small(found: TileMatch) -> bool:
    return math.hypot(*found.shift) + 2 * math.sqrt(found.covariance.trace()) < TOLERANCE


def _is_surely_large(found: TileMatch) -> bool:
    """Uses the error in the direction of the shift, since stripes show a shift across them but not along them."""
    shift, covariance = found.shift, found.covariance + 1e-4 * np.eye(2)
    return math.hypot(*shift) > TOLERANCE and bool(shift @ np.linalg.solve(covariance, shift) > _SURE_SHIFT**2)
