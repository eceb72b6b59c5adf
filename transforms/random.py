"""Random numbers that are pure functions of a key and a number, so that any can be computed without the others."""

import numpy as np
from numpy.typing import ArrayLike

from cropfeed.transforms.compiling import kernel

_U = np.uint64
_ROUNDS = 8
_FEWEST_HALF_BITS = 3  # a Feistel network on fewer bits is far from uniform


@kernel()
def _split_mix(key: np.int64, number: np.int64) -> np.int64:
    z = _U(key) + (_U(number) + _U(1)) * _U(0x9E3779B97F4A7C15)
    z = (z ^ (z >> _U(30))) * _U(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> _U(27))) * _U(0x94D049BB133111EB)
    return np.int64((z ^ (z >> _U(31))) >> _U(1))


@kernel("(int64[::1], int64[::1])")
def _mix_into(keys: np.ndarray, numbers: np.ndarray) -> None:
    for i in range(len(keys)):
        keys[i] = _split_mix(keys[i], numbers[i])


def derive(key: ArrayLike, *path: ArrayLike) -> np.ndarray:
    """Returns 63 random bits for each key and sequence of numbers. The arguments broadcast."""
    shape = np.broadcast(key, *path).shape
    keys = np.full(shape, key, np.int64)
    for numbers in path:
        _mix_into(keys.reshape(-1), np.full(shape, numbers, np.int64).reshape(-1))
    return keys


def uniform(key: ArrayLike, *path: ArrayLike) -> np.ndarray:
    """Like `derive`, but it returns floats in [0, 1)."""
    return (derive(key, *path) >> 10) / 2**53


@kernel("(int64[::1], int64, int64[::1])")
def permuted(numbers: np.ndarray, count: int, keys: np.ndarray) -> np.ndarray:
    """Returns where each number goes in its key's permutation of range(count).

    It is a Feistel network on the next power of four, repeated until the number lands inside the range.
    """
    half = _FEWEST_HALF_BITS
    while 1 << 2 * half < count:
        half += 1
    mask = (1 << half) - 1
    results = np.empty(len(numbers), np.int64)
    for i in range(len(numbers)):
        number = numbers[i]
        while True:
            left, right = number >> half, number & mask
            for turn in range(_ROUNDS):
                left, right = right, (left + (_split_mix(keys[i], right * _ROUNDS + turn) >> 31)) & mask
            number = left << half | right
            if number < count:
                break
        results[i] = number
    return results
