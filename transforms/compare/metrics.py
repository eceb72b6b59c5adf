"""PSNR and SSIM, by the protocol of the papers on image restoration."""

import math
from collections.abc import Callable
from statistics import fmean
from typing import Any

import numpy as np

from cropfeed import checks
from cropfeed.errors import Error
from cropfeed.messages import option
from cropfeed.transforms.compiling import kernel
from cropfeed.transforms.image import Image
from cropfeed.transforms.tensors import as_integers, channels_last

_LUMA = np.array([65.481, 128.553, 24.966]) / 255
"""With 16 added, this is the Y of MATLAB's `rgb2ycbcr`."""
_WINDOW = 11
_BELL = np.exp(-((np.arange(_WINDOW) - _WINDOW // 2) ** 2) / (2 * 1.5**2))
_TAPS = tuple((_BELL / _BELL.sum()).tolist())
_C1, _C2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2

_Metric = Callable[[Image, Image, np.ndarray, np.ndarray, float], float]


def psnr(a: Any, b: Any, y: bool = False, shave: int = 0, *, value_range: tuple[float, float] = (0, 1)) -> float:
    """Returns the peak signal-to-noise ratio of two images in dB, or the mean over two batches.

    It takes arrays and tensors, as HW, HWC or CHW. uint8 and uint16 span their type's range. Floats span `value_range`,
    and are first clipped and rounded as saving them would do: to 8 bits, or to 16 beside a uint16 image.
    `y` scores only MATLAB's luma, and `shave` leaves out a border of so many pixels. Equal images give infinity.

    >>> round(psnr(np.zeros((4, 4), np.uint8), np.full((4, 4), 0.2)), 2)
    13.98
    """
    errors = _measure(_mean_square_error, a, b, y, shave, value_range, 1)
    return fmean(10 * math.log10(255**2 / error) if error else math.inf for error in errors)


def ssim(a: Any, b: Any, y: bool = False, shave: int = 0, *, value_range: tuple[float, float] = (0, 1)) -> float:
    """Returns the structural similarity of two images, or the mean over two batches. The options are those of `psnr`.

    It is the mean over the channels, and over every place where the 11×11 Gaussian window of σ 1.5 fits the image.
    """
    return fmean(_measure(_mean_similarity, a, b, y, shave, value_range, _WINDOW))


def _measure(
    metric: _Metric, a: Any, b: Any, y: bool, shave: int, value_range: tuple[float, float], least_side: int
) -> list[float]:
    """Returns the metric of each pair of images, as the mean over its planes."""
    a, b, shave = channels_last(a), channels_last(b), checks.whole_number(option("shave"), shave)
    if a.shape != b.shape or a.ndim < 3 or not a.size:
        raise Error(f"Only images of one shape can be scored, and these have {a.shape} and {b.shape}.")
    height, width, channels = a.shape[-3:]
    if min(height, width) - 2 * shave < least_side:
        raise Error(
            f"An image of {width}×{height} is too small to score with {option('shave', shave)}, "
            f"since {least_side}×{least_side} pixels must remain."
        )
    if checks.flag("y", y) and channels not in (1, 3):
        raise Error(f"{option('y', True)} needs RGB or grey images, and these have {channels} channels. Leave it out.")
    planes, offset = ([_LUMA], 16.0) if y and channels == 3 else (np.eye(channels), 0.0)
    depth = np.uint16 if np.uint16 in (a.dtype, b.dtype) else np.uint8
    found = []
    for index in np.ndindex(a.shape[:-3]):
        try:
            pair = [as_integers(images[index], value_range, depth) for images in (a, b)]
        except Error as error:
            raise Error(f"These images cannot be scored: {error.text}.") from None
        first, second = (np.array(image[shave : height - shave, shave : width - shave], order="C") for image in pair)
        gains = [255 / np.iinfo(image.dtype).max for image in pair]
        found.append(fmean(metric(first, second, plane * gains[0], plane * gains[1], offset) for plane in planes))
    return found


@kernel()
def _mix_row(row: np.ndarray, weights: np.ndarray, offset: float, values: np.ndarray) -> None:
    if len(weights) == 3:  # With a constant stride, the loop is vectorised.
        samples, red, green, blue = row.reshape(-1), weights[0], weights[1], weights[2]
        for x in range(len(values)):
            values[x] = offset + red * samples[3 * x] + green * samples[3 * x + 1] + blue * samples[3 * x + 2]
        return
    values[:] = offset
    for channel in range(len(weights)):
        weight = weights[channel]
        if weight != 0:
            for x in range(len(values)):
                values[x] += weight * row[x, channel]


@kernel(fastmath={"reassoc"})
def _mean_square_error(a: Image, b: Image, a_weights: np.ndarray, b_weights: np.ndarray, offset: float) -> float:
    height, width, _ = a.shape
    first, second, total = np.empty(width), np.empty(width), 0.0
    for row in range(height):
        _mix_row(a[row], a_weights, offset, first)
        _mix_row(b[row], b_weights, offset, second)
        for x in range(width):
            total += (first[x] - second[x]) ** 2
    return total / (height * width)


@kernel(fastmath={"reassoc", "contract"}, error_model="numpy")
def _mean_similarity(a: Image, b: Image, a_weights: np.ndarray, b_weights: np.ndarray, offset: float) -> float:
    """Keeps only the last rows of the four blurred moments, so that they stay in the processor's cache."""
    height, width, _ = a.shape
    places = width - _WINDOW + 1
    moments, blurred, means = np.empty((4, width)), np.empty((4, _WINDOW, places)), np.empty((4, places))
    taps, total = np.empty(_WINDOW), 0.0
    for row in range(height):
        _mix_row(a[row], a_weights, offset, moments[0])
        _mix_row(b[row], b_weights, offset, moments[1])
        for x in range(width):
            moments[2, x] = moments[0, x] ** 2 + moments[1, x] ** 2
            moments[3, x] = moments[0, x] * moments[1, x]
        for moment in range(4):
            values, across = moments[moment], blurred[moment, row % _WINDOW]
            for x in range(places):
                value = 0.0
                for tap in range(_WINDOW):
                    value += _TAPS[tap] * values[np.uint64(x + tap)]
                across[x] = value
        if row < _WINDOW - 1:
            continue
        for tap in range(_WINDOW):
            taps[(row + 1 + tap) % _WINDOW] = _TAPS[tap]
        for moment in range(4):
            mean, rows = means[moment], blurred[moment]
            for x in range(places):
                value = 0.0
                for tap in range(_WINDOW):
                    value += taps[tap] * rows[tap, x]
                mean[x] = value
        for x in range(places):
            product, squares = means[0, x] * means[1, x], means[0, x] ** 2 + means[1, x] ** 2
            covariance, variances = means[3, x] - product, means[2, x] - squares
            total += (2 * product + _C1) * (2 * covariance + _C2) / ((squares + _C1) * (variances + _C2))
    return total / (places * (height - _WINDOW + 1))
