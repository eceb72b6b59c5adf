"""Gaussian and Poisson noise as pure functions of a seed.

The random bits are a keyed hash of each value's position, so many values are made at once. Without fastmath, the
Gaussian noise is the same on every processor.
"""

import math
from functools import partial
from typing import Any

import numpy as np
from numba import carray, types
from numba.core import cgutils
from numba.extending import intrinsic

from cropfeed.transforms.compiling import kernel
from cropfeed.transforms.degrade.native import FLOAT32, INT32, INT64, Vector, pointer_to

SIGNATURE = types.void(types.float32[::1], types.float32, types.int64, types.int64)
"""Both kernels take values, which they change in place, a parameter, a seed and the address of any tables."""

_F, _W, _index = np.float32, np.uint32, np.uint64
_LANES = 64
"""These are several of the processor's vectors, whose long chains of instructions then overlap."""
_LEVELS = 256
_CHUNK = 1024
_ROOT_HALF_BITS = 0x3F3504F3
_ANGLE_STREAM = 0x9E3779B9 - 2**32
_kernel = partial(kernel, error_model="numpy")


def _scrambled(words: Vector) -> Vector:
    """Chris Wellons' lowbias32 permutation."""
    words = (words ^ words.shifted_unsigned(16)) * 0x7FEB352D
    words = (words ^ words.shifted_unsigned(15)) * (0x846CA68B - 2**32)
    return words ^ words.shifted_unsigned(16)


def _random_words(builder: Any, seed: Any, position: Any, lanes: int, stream: int = 0) -> Vector:
    """Emits 32 random bits for each of some positions, from the given one on."""
    start, low, high = (
        Vector.spread(builder, builder.trunc(one, INT32), lanes)
        for one in (position, seed, builder.ashr(seed, INT64(31)))
    )
    positions = start + Vector(builder, start.value.type(list(range(lanes))))
    return _scrambled(_scrambled(positions ^ low) + high + stream)


@intrinsic
def _bits(_context: Any, _seed: Any, _position: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.extract_element(_random_words(builder, arguments[0], arguments[1], 1).value, INT32(0))

    return types.uint32(types.int64, types.int64), generate


def _polynomial(z: Vector, *coefficients: float) -> Vector:
    total = z.like(coefficients[0])
    for coefficient in coefficients[1:]:
        total = total.call("fma", z, coefficient)
    return total


def _minus_two_log(x: Vector) -> Vector:
    """Computes -2 log(x) by the series of atanh."""
    words = x.cast("bitcast") - _ROOT_HALF_BITS
    mantissa = ((words & 0x7FFFFF) + _ROOT_HALF_BITS).cast("bitcast")
    s = (mantissa - 1.0) / (mantissa + 1.0)
    series = _polynomial(s * s, -0.5916, -4 / 5, -4 / 3, -4.0)
    return (words >> 23).cast("sitofp").call("fma", -2 * math.log(2), s * series)


@intrinsic
def _add_normal_pairs(_context: Any, _numbers: Any, _sigma: Any) -> Any:
    """Adds noise to the values at two addresses, by the Box-Muller transform. Tails reach 6.7 deviations."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        first, second, seed, position = cgutils.unpack_tuple(builder, arguments[0])
        chance = _random_words(builder, seed, position, _LANES).cast("uitofp").call("fma", 2**-32, 2**-33)
        radius = Vector.spread(builder, arguments[1], _LANES) * _minus_two_log(chance).call("sqrt")
        # Half the angle lies within a quarter turn of zero, where short series are accurate enough.
        half = _random_words(builder, seed, position, _LANES, _ANGLE_STREAM).cast("sitofp") * (math.pi * 2**-32)
        z = half * half
        twice_sine = half * _polynomial(z, 5.39e-6, -2 / 5040, 2 / 120, -2 / 6, 2.0)
        cosine = _polynomial(z, -2.705e-7, 1 / 40320, -1 / 720, 1 / 24, -1 / 2, 1.0)
        for address, side in ((first, (cosine + cosine).call("fma", cosine, -1.0)), (second, twice_sine * cosine)):
            radius.call("fma", side, Vector.load(builder, address, FLOAT32, _LANES)).store(address)

    return types.void(types.UniTuple(types.int64, 4), types.float32), generate


@_kernel()
def add_gaussian(values: Any, sigma: Any, seed: int, _tables: int) -> None:
    """Each pair of normal numbers goes to a value in the first half and to one in the second."""
    half, start = len(values) // 2, np.int64(values.ctypes.data)
    if sigma == 0:
        return
    whole = half - half % _LANES
    rest = np.zeros((2, _LANES), _F)
    for i in range(half - whole):
        rest[0, i], rest[1, i] = values[whole + i], values[half + whole + i]
    for position in range(0, whole + 1, _LANES):
        first = start + 4 * position if position < whole else np.int64(rest.ctypes.data)
        _add_normal_pairs((first, first + 4 * (half if position < whole else _LANES), seed, position), sigma)
    for i in range(half - whole):
        values[whole + i], values[half + whole + i] = rest[0, i], rest[1, i]
    if len(values) % 2:
        values[-1] += rest[0, half - whole]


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


@_kernel(_nrt=False)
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
def alias_tables(peak: Any, size: int) -> Any:
    """Returns a table for each whole level, or none if they would cost more than they save on `size` values."""
    per_level = np.float64(peak) / 255
    first, end = _likely_counts(255 * per_level)
    width = end - first
    tables = np.empty((_LEVELS * (_pays(width, size) and end < 60_000), width), np.int64)
    if len(tables):
        shares, reciprocals = np.empty(width), np.empty(end + 1)
        for count in range(1, end + 1):
            reciprocals[count] = 1 / count
        for level in range(_LEVELS):
            _fill_alias_table(level * per_level, tables[level], shares, reciprocals)
    return tables


@_kernel()
def _pays(width: int, size: int) -> bool:
    return _LEVELS * width < 8 * size


@intrinsic
def _choose_slots(_context: Any, _numbers: Any) -> Any:
    """For the integer part of some values, writes a random slot of its table and a chance. The remainders stay."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        values_at, slots_at, chances_at, width, seed, position = cgutils.unpack_tuple(builder, arguments[0])
        values, widths = Vector.load(builder, values_at, FLOAT32, _LANES), builder.trunc(width, INT32)
        levels, widths = (
            values.call("maxnum", 0.0).call("minnum", 255.0).cast("fptosi"),
            Vector.spread(builder, widths, _LANES),
        )
        (values - levels.cast("sitofp")).store(values_at)
        # The slot and the chance are the high and the low word of a product, and a width has under 16 bits.
        words = _random_words(builder, seed, position, _LANES)
        high = words.shifted_unsigned(16) * widths + ((words & 0xFFFF) * widths).shifted_unsigned(16)
        (levels * widths + high.shifted_unsigned(16)).store(slots_at)
        (words * widths).store(chances_at)

    return types.void(types.UniTuple(types.int64, 6)), generate


@_kernel(_nrt=False)
def _draw_whole_levels(chunk: Any, tables: Any, seed: int, start: int, work: Any, entries: Any, counts: Any) -> None:
    """Draws the count for the integer part of each value, and leaves the remainder in `chunk`."""
    slots, chances, flat = work[0], work[1], tables.reshape(-1)
    for at in range(0, _CHUNK, _LANES):
        addresses = (
            np.int64(chunk[at:].ctypes.data),
            np.int64(slots[at:].ctypes.data),
            np.int64(chances[at:].ctypes.data),
        )
        _choose_slots((*addresses, tables.shape[1], seed, start + at))
    for i in range(_index(_CHUNK)):
        entries[i] = flat[slots[i]]
    for i in range(_index(_CHUNK)):
        entry = _index(entries[i])
        counts[i] = np.int32(_W(entry) >> _W(16) if chances[i] < _W(entry >> _index(32)) else _W(entry) & _W(0xFFFF))


@_kernel()
def apply_poisson(values: Any, peak: Any, seed: int, ready: int) -> None:
    """Replaces each value x, on 0..255, by poisson(peak * x / 255) * 255 / peak.

    Whole levels have only 256 means, which get a table each. A sum of Poisson counts is a Poisson count, so the count
    for the remainder of a value is drawn directly and added. The result is exact for any float.
    `ready` is the address of this peak's `alias_tables`, or 0.
    """
    size, per_level = len(values), np.float64(peak) / 255
    first, end = _likely_counts(255 * per_level)
    if ready and _pays(end - first, size):
        tables = carray(pointer_to(ready), (_LEVELS, end - first), np.int64)
    else:
        tables = alias_tables(peak, size)
    chunk, counts, unused, unit = np.zeros(_CHUNK, _F), np.zeros(_CHUNK, _F), size, _F(1 / per_level)
    work, entries = np.empty((2, _CHUNK), _W), np.empty(_CHUNK, np.int64)
    for start in range(0, size, _CHUNK):
        count, first_value = _index(min(_CHUNK, size - start)), _index(start)
        for i in range(count):
            chunk[i], counts[i] = values[first_value + i], 0
        if len(tables):
            _draw_whole_levels(chunk, tables, seed, start, work, entries, counts)
        has_rest = False
        for i in range(count):
            has_rest |= chunk[i] > 0
        for i in range(count if has_rest else _index(0)):
            if chunk[i] > 0:
                more, unused = _poisson(min(chunk[i] * per_level, 1e12), seed, unused)
                counts[i] += more
        for i in range(count):
            values[first_value + i] = counts[i] * unit
