"""Measures a small shift between an input and its target, to a fraction of a pixel, on the tiles richest in detail.

Each spatial frequency counts by how well the two pictures agree in it (the Hannan-Thomson weighting). So whatever
noise, blur, rain or compression has spoilt drops out, and the degradation need not be known.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cropfeed.transforms.compare.thumbnails import Plane, brightness
from cropfeed.transforms.image import Image

_SMALLEST_TILE = 12
_TAPER = 5
_NEIGHBOURS = 5

# Even the best frequency holds some aliasing, so none may outvote the rest.
_MISFIT_FLOOR = 0.02

# The share of the coarsest detail's gain from which a frequency counts in full.
_STRONG_GAIN = 0.7

# A real spectrum holds each value twice, and the taper ties neighbouring frequencies together.
_REDUNDANCY = 3.0


class Measurement(NamedTuple):
    shift: NDArray[np.float64]
    """(dy, dx) in target pixels."""
    covariance: NDArray[np.float64]
    significance: float
    """The height of the match in standard deviations of what unrelated tiles give."""
    support: float
    """How many tiles bear the match out, were they all equally strong."""


def measure_shift(input: Image, target: Image, scale: int, guess: NDArray[np.int64], pixels: int) -> Measurement | None:
    """Looks within a few input pixels of `guess`, at about `pixels` of the input. None if nothing matches."""
    # The guess is taken out by whole input pixels on one side, and what remains by target pixels on the other.
    input_offset = -(-guess // scale)
    target_offset = input_offset * scale - guess
    first = np.maximum(0, -input_offset)
    last = np.array(input.shape[:2]) - np.maximum(input_offset, np.sign(target_offset))
    room = int((last - first).min())
    if room < _SMALLEST_TILE:
        return None
    side = min(room, 34 if room < 400 else 66)
    corners = _richest_tiles(target, scale, first, last, side)[: max(1, pixels // side**2)]
    found = _match(
        _spectra(input, corners + input_offset, side, 1), _spectra(target, corners * scale + target_offset, side, scale)
    )
    return found and found._replace(shift=guess + found.shift * scale, covariance=found.covariance * scale**2)


def _richest_tiles(
    target: Image, scale: int, first: NDArray[np.int64], last: NDArray[np.int64], side: int
) -> NDArray[np.int64]:
    """Gives the corners of tiles that cover the input from `first` to `last`, those with edges both ways first."""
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
    richness = np.minimum(down, across)[tops // step][:, lefts // step]
    rows, columns = np.divmod(np.argsort(-richness, axis=None, kind="stable"), len(lefts))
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
    """Gives radians per pixel, down and across, of each value of a flattened spectrum."""
    along = 2 * np.pi * np.fft.fftfreq(side)
    return np.array(np.meshgrid(along, along, indexing="ij"), np.float32).reshape(2, -1)


def _match(inputs: NDArray[np.complex64], targets: NDArray[np.complex64]) -> Measurement | None:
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
        slack = np.array([[xx, -yx], [-yx, yy]]) / (yy * xx - yx**2)
        step = slack @ (frequencies @ opposing)
        shift -= step.clip(-0.5, 0.5)
        if np.abs(step).max() < 0.05:
            break
    scatter = frequencies * opposing
    covariance = _REDUNDANCY * slack @ (scatter @ scatter.T) @ slack
    significance = agreeing.sum() / chance
    votes = np.einsum("tf,f->t", products.reshape(count, -1), weights.ravel() * np.exp(1j * (misfit - phase))).real
    support = float(votes.sum() ** 2 / (votes**2).sum())
    # What JPEG or rounding does to one edge is no random error, and only many tiles average it out.
    return Measurement(shift, covariance * (1 + 3 / max(support, 1)), float(significance), support)


def _weigh(
    cross: NDArray[np.complex64], inputs: NDArray[np.complex64], targets: NDArray[np.complex64]
) -> tuple[Plane, float]:
    """Gives the weight of each frequency, and the standard deviation of a match of unrelated tiles under them."""
    powers = [(spectra * spectra.conj()).real.sum(axis=0) for spectra in (inputs, targets)]
    real, imaginary, input_power, target_power = _smooth(np.dstack((cross.real, cross.imag, *powers))).transpose(
        2, 0, 1
    )
    shared, whole = real**2 + imaginary**2, input_power * target_power + 1e-12
    # Well above what chance gives, or the many frequencies that hold only noise would pull the peak about.
    lucky = 3 * _REDUNDANCY / (len(inputs) * _NEIGHBOURS**2)
    signal = np.sqrt(np.maximum(shared - lucky * whole, 0))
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
