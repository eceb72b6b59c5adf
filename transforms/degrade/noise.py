"""The Gaussian and Poisson noise steps, and their kernels, which are pure functions of a seed and release the GIL.

Nothing is clipped, since clipping would bias the noise near black and white. The random bits are a keyed hash of each
value's position, so the loops vectorise. Without fastmath, the Gaussian noise is the same on every processor.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numba import float32
from numba.extending import intrinsic

from cropfeed.transforms.compiling import kernel
from cropfeed.transforms.degrade.base import Degradation, Parameter, Parameters, StepContext
from cropfeed.transforms.random import uniform

_F, _W, _index = np.float32, np.uint32, np.uint64
_LEVELS = 256
_CHUNK = 1024
_ROOT_HALF_BITS = 0x3F3504F3
_kernel = partial(kernel, error_model="numpy")


@dataclass(frozen=True, repr=False)
class _Noise(Degradation):
    grey: float = field(default=False, kw_only=True)
    """The probability that all channels get the same noise. True counts as 1."""
    is_pointwise = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_number("grey", 0, 1, ranges=False)

    def draw(self, keys: np.ndarray) -> Parameters:
        return {"grey": uniform(keys, 0) < self.grey} if self.grey else {}

    @abstractmethod
    def _add(self, rows: np.ndarray, parameters: Parameters, seeds: np.ndarray) -> None:
        """Adds noise in place to the images, each of which is flattened to one row."""

    def apply(self, images: np.ndarray, parameters: Parameters, context: StepContext) -> np.ndarray:
        if not self.grey:
            self._add(images.reshape(len(images), -1), parameters, context.seeds)
            return images
        for number, image in enumerate(images):
            own = slice(number, number + 1)
            own_parameters = {name: values[own] for name, values in parameters.items()}
            if own_parameters["grey"][0] and image.shape[2] == 3:
                levels = _grey_levels(image.reshape(-1))
                noisy = levels.copy()
                self._add(noisy[None], own_parameters, context.seeds[own])
                _add_to_colours(image.reshape(-1), noisy - levels)
            else:
                self._add(image.reshape(1, -1), own_parameters, context.seeds[own])
        return images


@dataclass(frozen=True, repr=False)
class GaussianNoise(_Noise):
    """Adds normal noise of deviation `sigma`, on the 0..255 scale."""

    sigma: Parameter

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_number("sigma", 0)

    def draw(self, keys: np.ndarray) -> Parameters:
        return {"sigma": self.uniform(self.sigma, keys, 1)} | super().draw(keys)

    def _add(self, rows: np.ndarray, parameters: Parameters, seeds: np.ndarray) -> None:
        add_gaussian(rows, parameters["sigma"], seeds)


@dataclass(frozen=True, repr=False)
class PoissonNoise(_Noise):
    """Returns `poisson(peak * x) / peak` for x in 0..1: `peak` is the mean count of photons at white.

    The change that this makes is multiplied by `strength`.
    """

    peak: Parameter
    strength: Parameter = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_number("peak", 1e-6, 1e9)
        self.check_number("strength", 0)

    def draw(self, keys: np.ndarray) -> Parameters:
        strength = {} if self.strength == 1 else {"strength": self.uniform(self.strength, keys, 2)}
        return {"peak": self.uniform(self.peak, keys, 1)} | strength | super().draw(keys)

    def _add(self, rows: np.ndarray, parameters: Parameters, seeds: np.ndarray) -> None:
        clean = rows.copy() if "strength" in parameters else None
        apply_poisson(rows, parameters["peak"], seeds)
        if clean is not None:
            rows -= clean
            rows *= parameters["strength"][:, None]
            rows += clean


@_kernel(forceinline=True)
def _scramble(word: Any) -> Any:
    """Chris Wellons' lowbias32 permutation."""
    word = _W(_W(word ^ word >> _W(16)) * _W(0x7FEB352D))
    word = _W(_W(word ^ word >> _W(15)) * _W(0x846CA68B))
    return _W(word ^ word >> _W(16))


@_kernel(forceinline=True)
def _bits(seed: Any, position: Any, stream: int = 0) -> Any:
    return _scramble(_W(_scramble(_W(_W(position) ^ _W(seed))) + _W((seed >> 31) + stream)))


@intrinsic
def _fma(_context: Any, _a: Any, _b: Any, _c: Any) -> Any:
    """a * b + c with one rounding, on every processor; fastmath would fuse on some and not on others."""
    return float32(float32, float32, float32), lambda _context, builder, _signature, arguments: builder.fma(*arguments)


@_kernel(forceinline=True)
def _minus_two_log(x: Any) -> Any:
    """Computes -2 log(x) by the series of atanh. The library's logarithm would stop the loop from vectorising."""
    word = np.int32(_F(x).view(np.int32) - np.int32(_ROOT_HALF_BITS))
    mantissa = np.int32((word & np.int32(0x7FFFFF)) + np.int32(_ROOT_HALF_BITS)).view(_F)
    s = (mantissa - _F(1)) / (mantissa + _F(1))
    z = s * s
    series = _fma(_fma(_fma(-0.5916, z, -4 / 5), z, -4 / 3), z, -4)
    return _fma(_F(np.int32(word >> 23)), -2 * math.log(2), s * series)


@_kernel(forceinline=True)
def _normal_pair(seed: Any, position: Any, sigma: Any) -> tuple[Any, Any, Any]:
    """Returns a radius and a point on the unit circle, by the Box-Muller transform. Tails reach 6.7 deviations."""
    radius = sigma * np.sqrt(_minus_two_log(_fma(_F(_bits(seed, position)), 2**-32, 2**-33)))
    # Half the angle lies within a quarter turn of zero, where short series are accurate enough.
    half = _F(np.int32(_bits(seed, position, 0x9E3779B9))) * _F(math.pi * 2**-32)
    z = half * half
    twice_sine = half * _fma(_fma(_fma(_fma(5.39e-6, z, -2 / 5040), z, 2 / 120), z, -2 / 6), z, 2)
    cosine = _fma(_fma(_fma(_fma(_fma(-2.705e-7, z, 1 / 40320), z, -1 / 720), z, 1 / 24), z, -1 / 2), z, 1)
    return radius, _fma(cosine + cosine, cosine, -1), twice_sine * cosine


@_kernel("(float32[:, ::1], float32[::1], int64[::1])")
def add_gaussian(images: np.ndarray, sigmas: np.ndarray, seeds: np.ndarray) -> None:
    """Adds noise to each row of `images`, in place."""
    half = _index(images.shape[1] // 2)
    for number in range(len(images)):
        values, sigma, seed = images[number], sigmas[number], seeds[number]
        if sigma == 0:
            continue
        for i in range(half):
            radius, across, down = _normal_pair(seed, i, sigma)
            values[i], values[half + i] = _fma(radius, across, values[i]), _fma(radius, down, values[half + i])
        if len(values) % 2:
            radius, across, _ = _normal_pair(seed, half, sigma)
            values[-1] += radius * across


@_kernel()
def _poisson(mean: float, seed: Any, position: int) -> tuple[float, int]:
    """Returns one count and the next unused position. It uses inversion for small means, else Hörmann's PTRS."""
    if mean < 10:
        chance = (_bits(seed, position) + 0.5) * 2**-32
        count = 0.0
        if chance > 1 - mean:
            term = math.exp(-mean)
            while chance > term and count < 100:
                chance, count = chance - term, count + 1
                term *= mean / count
        return count, position + 1
    b = 0.931 + 2.53 * math.sqrt(mean)
    a = -0.059 + 0.02483 * b
    while True:
        u, v = (_bits(seed, position) + 0.5) * 2**-32 - 0.5, (_bits(seed, position + 1) + 0.5) * 2**-32
        position += 2
        edge = 0.5 - abs(u)
        count = np.floor((2 * a / edge + b) * u + mean + 0.43)
        if edge >= 0.07 and v <= 0.9277 - 3.6224 / (b - 2):
            return count, position
        if count >= 0 and (edge >= 0.013 or v <= edge):
            hat = v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (edge * edge) + b)
            if math.log(hat) <= count * math.log(mean) - mean - math.lgamma(count + 1):
                return count, position


@_kernel()
def _likely_counts(mean: float) -> tuple[int, int]:
    """Returns the start and the end of the range of counts that are likelier than 2**-32."""
    reach = 6.3 * math.sqrt(mean)
    return max(0, int(mean - reach)), int(mean + reach) + 9


@_kernel()
def _fill_alias_table(mean: float, table: np.ndarray, shares: np.ndarray, reciprocals: np.ndarray) -> None:
    """Fills Walker's alias table. An entry has a threshold in its high 32 bits, then the counts below and above it."""
    width, first = len(table), _likely_counts(mean)[0]
    term, total = 1.0, 0.0
    for slot in range(width):
        shares[slot] = term
        total += term
        term = term * (mean * reciprocals[first + slot + 1]) if term > 1e-30 else 0.0
    for slot in range(width):
        shares[slot] *= width / total
    # The distribution has one peak, so the slots with more than their share are one run.
    donor = 0
    while donor < width - 1 and shares[donor] < 1:
        donor += 1
    end = donor + 1
    while end < width and shares[end] >= 1:
        end += 1
    for slot in range(donor, end):
        table[slot] = (first + slot) * 0x10001
    first_donor, left = donor, shares[donor]
    for turn in range(width - (end - first_donor)):
        slot = turn if turn < first_donor else turn + end - first_donor
        table[slot] = np.int64(shares[slot] * 0xFFFFFFFF) << 32 | (first + slot) << 16 | first + donor
        left -= 1 - shares[slot]
        while left < 1 and donor + 1 < end:
            table[donor] = np.int64(left * 0xFFFFFFFF) << 32 | (first + donor) << 16 | first + donor + 1
            donor += 1
            left += shares[donor] - 1


@_kernel()
def _draw_whole_levels(values: np.ndarray, tables: np.ndarray, seed: Any, start: int, counts: np.ndarray) -> None:
    """Draws the count for the integer part of each value, and leaves the remainder in `values`."""
    size, width, entries = _index(len(values)), _W(tables.shape[1]), tables.reshape(-1)
    slots, chances = np.empty(size, _W), np.empty(size, _W)
    for i in range(size):
        level = np.int32(min(values[i], _F(255)) if values[i] > 0 else _F(0))
        values[i] -= _F(level)
        product = _index(_bits(seed, _index(start) + i)) * _index(width)
        slots[i], chances[i] = _W(level) * width + _W(product >> _index(32)), _W(product)
    # This loop is separate, so that the loop above vectorises.
    for i in range(size):
        entry = _index(entries[slots[i]])
        slots[i] = _W(entry) >> _W(16) if chances[i] < _W(entry >> _index(32)) else _W(entry) & _W(0xFFFF)
    for i in range(size):
        counts[i] = np.int32(slots[i])


@_kernel("(float32[:, ::1], float32[::1], int64[::1])")
def apply_poisson(images: np.ndarray, peaks: np.ndarray, seeds: np.ndarray) -> None:
    """Replaces each value x of each row, on 0..255, by poisson(peak * x / 255) * 255 / peak. A peak of 0 skips a row.

    Whole levels have only 256 means, which get a table each. A sum of Poisson counts is a Poisson count, so the count
    for the remainder of a value is drawn directly and added. The result is exact for any float.
    """
    size = images.shape[1]
    counts = np.empty(_CHUNK, _F)
    for number in range(len(images)):
        if peaks[number] == 0:
            continue
        values, seed, per_level = images[number], seeds[number], np.float64(peaks[number]) / 255
        first, end = _likely_counts(255 * per_level)
        width = end - first
        has_tables = _LEVELS * width < 8 * size and end < 60_000
        tables = np.empty((_LEVELS * has_tables, width), np.int64)
        if has_tables:
            shares, reciprocals = np.empty(width), np.empty(end + 1)
            for count in range(1, end + 1):
                reciprocals[count] = 1 / count
            for level in range(_LEVELS):
                _fill_alias_table(level * per_level, tables[level], shares, reciprocals)
        unused, unit = size, _F(1 / per_level)
        for start in range(0, size, _CHUNK):
            chunk = values[start : start + _CHUNK]
            counts[:] = 0
            if has_tables:
                _draw_whole_levels(chunk, tables, seed, start, counts)
            has_rest = False
            for i in range(_index(len(chunk))):
                has_rest |= chunk[i] > 0
            for i in range(len(chunk) if has_rest else 0):
                if chunk[i] > 0:
                    more, unused = _poisson(min(chunk[i] * per_level, 1e12), seed, unused)
                    counts[i] += more
            for i in range(_index(len(chunk))):
                chunk[i] = counts[i] * unit


@_kernel("(float32[::1],)")
def _grey_levels(colours: np.ndarray) -> np.ndarray:
    """Returns the luma of RGB values, rounded to the whole levels for which Poisson noise has tables."""
    levels = np.empty(len(colours) // 3, _F)
    for i in range(_index(len(levels))):
        at = _index(3) * i
        luma = _F(0.299) * colours[at] + _F(0.587) * colours[at + _index(1)] + _F(0.114) * colours[at + _index(2)]
        levels[i] = np.rint(luma)
    return levels


@_kernel("(float32[::1], float32[::1])")
def _add_to_colours(colours: np.ndarray, changes: np.ndarray) -> None:
    for i in range(_index(len(changes))):
        for channel in range(3):
            colours[_index(3) * i + _index(channel)] += changes[i]
