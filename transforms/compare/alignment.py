"""Measures where an input lies against its target.

`match_scenes` compares thumbnails, to tell whether the two show one scene and roughly where. `measure_shift` then
compares the most detailed tiles, to find the shift to a fraction of a pixel. There each spatial frequency counts by
how well the two pictures agree in it (the Hannan-Thomson weighting), so the degradation need not be known.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cropfeed.transforms.compare.thumbnails import Plane, band_pass, brightness, cross_correlate, normalise_contrast
from cropfeed.transforms.image import Image, chop

_THUMBNAIL_SIDE = 128
_SMALLEST_SIDE = 16

# A correlation above this is accepted without trying smaller thumbnails.
_CLEAR = 0.7

# The longest shift, as a share of each side.
_REACH = 0.3

# Detail below this many levels of 255 may come from rounding alone.
_FAINT = 0.5

# These thresholds are in units of `chance`. The more positions are tried, the higher the best one is by luck.
_SURE_ANYWHERE = 5.5
_SURE_TURNED = 5.0
_SURE_IN_PLACE = 3.2

_FEATURELESS = 0.005
_LEAST_STRUCTURE = 0.1
_LEAST_INPUT_STRUCTURE = 1.15
_MOST_CHANCE = 0.1

_SMALLEST_TILE = 12
_TAPER = 5
_NEIGHBOURS = 5

# Even the best frequency holds some aliasing, so the weight of each is bounded.
_MISFIT_FLOOR = 0.02

# The share of the coarsest detail's gain from which a frequency counts in full.
_STRONG_GAIN = 0.7

# A real signal's spectrum holds each value twice, and the taper correlates neighbouring frequencies.
_REDUNDANCY = 3.0


class SceneMatch(NamedTuple):
    shift: NDArray[np.float64]
    """(dy, dx) in target pixels, where the detail matches best."""
    pixel: float
    """The side of a thumbnail's pixel, in target pixels."""
    correlation: float
    """The correlation of the detail at `shift`."""
    correlation_in_place: float
    correlation_turned: float
    """The best correlation in place of the flipped or turned input."""
    chance: float
    """The standard deviation of the correlation between unrelated pictures with such detail."""
    structure: float
    """The share of the target that has detail."""
    input_structure: float
    """How many times stronger the input's coarse detail is than its noise alone would make it."""

    @property
    def is_found(self) -> bool:
        return self.correlation > _SURE_ANYWHERE * self.chance

    @property
    def is_found_in_place(self) -> bool:
        return self.correlation_in_place > _SURE_IN_PLACE * self.chance

    @property
    def is_turned(self) -> bool:
        """Whether a flip or turn matches best. A nearly symmetric picture also matches without one, but less well."""
        unturned = max(self.correlation, 1.25 * self.correlation_in_place)
        return self.correlation_turned > max(unturned, _SURE_TURNED * self.chance)

    @property
    def is_featureless(self) -> bool:
        return self.structure < _FEATURELESS

    @property
    def is_input_noise(self) -> bool:
        return self.input_structure < _LEAST_INPUT_STRUCTURE

    @property
    def is_conclusive(self) -> bool:
        """Whether the pictures have so much detail that a failure to match shows that they differ."""
        return self.structure > _LEAST_STRUCTURE and self.chance < _MOST_CHANCE and not self.is_input_noise


def match_scenes(input: Image, target: Image) -> SceneMatch | None:
    """Correlates thumbnails of the two pictures. Returns None if they are too small to compare."""
    height, width, _ = input.shape
    if min(height, width) < _SMALLEST_SIDE:
        return None
    factor = max(1, min(round(math.sqrt(height * width) / _THUMBNAIL_SIDE), min(height, width) // _SMALLEST_SIDE))
    pixel = factor * len(target) // height
    thumbnails = _shrunk(input, factor), _shrunk(target, pixel)
    fine = _match_thumbnails(*thumbnails, pixel)
    further = min(3, min(thumbnails[0].shape) // _SMALLEST_SIDE)
    if further < 2 or fine.correlation > _CLEAR or fine.is_turned:
        return fine
    # Smaller thumbnails are less affected by noise and blur.
    coarse = _match_thumbnails(_shrunk(thumbnails[0], further), _shrunk(thumbnails[1], further), pixel * further)
    best = max(coarse.correlation, coarse.correlation_turned)
    is_clearer = (coarse.is_found or coarse.is_turned) and best > 1.25 * fine.correlation
    return coarse if is_clearer or (fine.is_input_noise and not fine.is_found) else fine


def _shrunk(image: Image, factor: int) -> Plane:
    return brightness(chop(np.atleast_3d(image), factor), image.shape[0] // factor, image.shape[1] // factor)


def _match_thumbnails(small_input: Plane, small_target: Plane, pixel: int) -> SceneMatch:
    input_detail, target_detail = _detail(small_input), _detail(small_target)
    moved = _normalised(input_detail, _FAINT * min(1, float(small_input.std() / (small_target.std() + 1e-3))))
    fixed = _normalised(target_detail, _FAINT)

    surface = cross_correlate(moved, fixed, _REACH)
    down, across = (side // 2 for side in surface.shape)
    y, x = divmod(int(surface.argmax()), surface.shape[1])
    shift = np.array([_peak_position(surface[:, x], y) - down, _peak_position(surface[y], x) - across])
    turned = [moved[::-1], moved[:, ::-1], moved[::-1, ::-1]]
    if moved.shape[0] == moved.shape[1]:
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
    return band_pass(plane, 0.8, 1.8)


def _normalised(detail: Plane, faint: float) -> Plane:
    """Returns the detail at an even contrast, scaled to a norm of 1."""
    even = _without_lines(normalise_contrast(detail, 2.5, faint**2 + 1e-6))
    return np.divide(even, np.sqrt((even * even).sum() + 1e-3))


def _without_lines(detail: Plane) -> Plane:
    """Removes lines that cross the picture, such as a horizon, since they match between any two scenes."""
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


def _peak_position(values: NDArray[np.generic], index: int) -> float:
    """Returns the top of the parabola through a highest value and its neighbours."""
    if not 0 < index < len(values) - 1:
        return index
    before, top, after = values[index - 1 : index + 2].tolist()
    return float(index + (after - before) / (2 * (2 * top - before - after) + 1e-12))


class TileMatch(NamedTuple):
    shift: NDArray[np.float64]
    """(dy, dx) in target pixels."""
    covariance: NDArray[np.float64]
    significance: float
    """The height of the match in standard deviations of what unrelated tiles give."""
    support: float
    """The effective number of tiles that contribute to the match."""


def measure_shift(input: Image, target: Image, scale: int, guess: NDArray[np.int64], pixels: int) -> TileMatch | None:
    """Searches a few input pixels around `guess`, using about `pixels` of the input. Returns None without a match."""
    # The guess is taken out by whole input pixels on one side, and what remains by target pixels on the other.
    input_offset = -(-guess // scale)
    target_offset = input_offset * scale - guess
    first = np.maximum(0, -input_offset)
    last = np.array(input.shape[:2]) - np.maximum(input_offset, np.sign(target_offset))
    room = int((last - first).min())
    if room < _SMALLEST_TILE:
        return None
    side = min(room, 34 if room < 400 else 66)
    corners = _most_detailed_tiles(target, scale, first, last, side)[: max(1, pixels // side**2)]
    found = _match_spectra(
        _spectra(input, corners + input_offset, side, 1), _spectra(target, corners * scale + target_offset, side, scale)
    )
    return found and found._replace(shift=guess + found.shift * scale, covariance=found.covariance * scale**2)


def _most_detailed_tiles(
    target: Image, scale: int, first: NDArray[np.int64], last: NDArray[np.int64], side: int
) -> NDArray[np.int64]:
    """Returns the corners of tiles that cover the input from `first` to `last`, those with edges both ways first."""
    import cv2

    step = max(1, side // 6)
    samples = target[:: step * scale, :: step * scale, target.shape[2] // 2].astype(np.float32)
    inner = samples[:-1, :-1]
    down, across = (
        cv2.blur(cv2.absdiff(inner, neighbours), (5, 5), anchor=(0, 0))
        for neighbours in (samples[1:, :-1], samples[:-1, 1:])
    )
    spans = last - first - side
    counts = -(-spans // (side - _TAPER)) + 1
    tops, lefts = (first[axis] + np.arange(counts[axis]) * spans[axis] // max(1, counts[axis] - 1) for axis in (0, 1))
    detail = np.minimum(down, across)[tops // step][:, lefts // step]
    rows, columns = np.divmod(np.argsort(-detail, axis=None, kind="stable"), len(lefts))
    return np.column_stack((tops[rows], lefts[columns]))


def _spectra(image: Image, corners: NDArray[np.int64], side: int, scale: int) -> NDArray[np.complex64]:
    import cv2

    span = side * scale
    column = np.concatenate([image[top : top + span, left : left + span] for top, left in corners.tolist()])
    # Without the Laplacian, the taper would turn a tile's mean and slope into detail that never moves.
    detail = cv2.Laplacian(brightness(column, len(corners) * side, side), -1).reshape(-1, side, side)
    tiles = detail[:, 1:-1, 1:-1] * _window(side - 2)
    tiles /= np.sqrt(np.einsum("tyx,tyx->t", tiles, tiles) + side**2)[:, None, None] ** 0.5
    return np.array([cv2.dft(tile, flags=cv2.DFT_COMPLEX_OUTPUT) for tile in tiles]).view(np.complex64)[..., 0]


@lru_cache(maxsize=64)
def _window(side: int) -> Plane:
    from_edge = np.minimum(np.arange(side), np.arange(side)[::-1]) + 0.5
    taper = np.sin(np.pi / 2 * np.minimum(from_edge / _TAPER, 1)) ** 2
    return np.outer(taper, taper).astype(np.float32)


@lru_cache(maxsize=64)
def _frequencies(side: int) -> Plane:
    """Returns radians per pixel, down and across, of each value of a flattened spectrum."""
    along = 2 * np.pi * np.fft.fftfreq(side)
    return np.array(np.meshgrid(along, along, indexing="ij"), np.float32).reshape(2, -1)


def _match_spectra(inputs: NDArray[np.complex64], targets: NDArray[np.complex64]) -> TileMatch | None:
    import cv2

    count, side, _ = inputs.shape
    products = inputs * targets.conj()
    cross = products.sum(axis=0)
    weights, chance = _weigh(cross, inputs, targets)
    weighted = (cross * weights).astype(np.complex64)
    surface = cv2.idft(weighted.view(np.float32).reshape(side, side, 2))[..., 0]
    shift = (np.array(divmod(int(surface.argmax()), side), np.float64) + side // 2) % side - side // 2

    frequencies = _frequencies(side)
    strength, phase = np.abs(weighted).ravel(), np.angle(weighted).ravel()
    for _ in range(3):
        misfit = phase + shift.astype(np.float32) @ frequencies
        agreeing, opposing = strength * np.cos(misfit), strength * np.sin(misfit)
        (yy, yx), (_, xx) = ((frequencies * agreeing) @ frequencies.T).tolist()
        if yy <= 0 or yy * xx <= yx**2 * 1.0001:
            return None
        inverse_hessian = np.array([[xx, -yx], [-yx, yy]]) / (yy * xx - yx**2)
        step = inverse_hessian @ (frequencies @ opposing)
        shift -= step.clip(-0.5, 0.5)
        if np.abs(step).max() < 0.05:
            break
    scatter = frequencies * opposing
    covariance = _REDUNDANCY * inverse_hessian @ (scatter @ scatter.T) @ inverse_hessian
    significance = agreeing.sum() / chance
    shifted_weights = weights.ravel() * np.exp(1j * (misfit - phase))
    contributions = np.einsum("tf,f->t", products.reshape(count, -1), shifted_weights).real
    support = float(contributions.sum() ** 2 / (contributions**2).sum())
    # The error that JPEG or rounding causes at one edge is systematic, and averages out only over many tiles.
    return TileMatch(shift, covariance * (1 + 3 / max(support, 1)), float(significance), support)


def _weigh(
    cross: NDArray[np.complex64], inputs: NDArray[np.complex64], targets: NDArray[np.complex64]
) -> tuple[Plane, float]:
    """Returns the weight of each frequency, and the standard deviation of a match of unrelated tiles under them."""
    powers = [(spectra * spectra.conj()).real.sum(axis=0) for spectra in (inputs, targets)]
    smoothed = _smooth(np.dstack((cross.real, cross.imag, *powers)))
    real, imaginary, input_power, target_power = smoothed.transpose(2, 0, 1)
    shared, whole = real**2 + imaginary**2, input_power * target_power + 1e-12
    # This is well above what chance gives. Otherwise the many frequencies that hold only noise would move the peak.
    by_chance = 3 * _REDUNDANCY / (len(inputs) * _NEIGHBOURS**2)
    signal = np.sqrt(np.maximum(shared - by_chance * whole, 0))
    weights = signal / (whole * (1 + _MISFIT_FLOOR) - shared)
    # Defocus and motion reverse the sign of frequencies that they have all but removed, which looks like a shift.
    gain = signal / (target_power + 1e-12)
    weights *= np.minimum(gain / (_STRONG_GAIN * gain[0, 0] + 1e-6), 1) ** 3
    return weights, float(np.sqrt((weights**2 * whole).sum() / len(inputs)))


def _smooth(spectra: NDArray[Any]) -> NDArray[Any]:
    import cv2

    margin = _NEIGHBOURS // 2
    wrapped = cv2.copyMakeBorder(spectra, margin, margin, margin, margin, cv2.BORDER_WRAP)
    return cv2.blur(wrapped, (_NEIGHBOURS, _NEIGHBOURS))[margin:-margin, margin:-margin]
