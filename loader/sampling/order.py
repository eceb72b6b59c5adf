"""The order of a pass: which dataset, and which of its examples, stands at each position."""

import math

import numpy as np

from cropfeed.transforms.random import derive, permuted

_WEIGHT_UNITS = 1 << 30
_BLOCK = 16
"""The datasets' turns are drawn anew after this many positions, so that no pattern ties a dataset to a host."""


def examples_at(positions: np.ndarray, key: np.ndarray | None, sizes: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the dataset and the example at each position. Without a `key` nothing is shuffled."""
    epochs, places = np.divmod(positions, sum(sizes))
    if key is not None:
        places = permuted(places, sum(sizes), derive(key, 0, epochs))
    if len(sizes) == 1:
        return np.zeros_like(positions), places
    firsts = np.cumsum([0, *sizes[:-1]])
    datasets = np.searchsorted(firsts, places, side="right") - 1
    examples = places - firsts[datasets]
    return datasets, examples if key is None else _shuffled(datasets, examples, epochs, key, sizes)


def weighted_examples_at(
    positions: np.ndarray, key: np.ndarray, sizes: list[int], weights: list[float], shuffle: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Shares the positions by weight. Each dataset goes through all its examples before it repeats one.

    Returns the dataset, the example, and how many such cycles the dataset has finished.
    """
    datasets, draws = _share_by_weight(positions, derive(key, 0), sum(sizes), weights)
    cycles, examples = np.divmod(draws, np.array(sizes)[datasets])
    return datasets, _shuffled(datasets, examples, cycles, key, sizes) if shuffle else examples, cycles


def _shuffled(
    datasets: np.ndarray, examples: np.ndarray, cycles: np.ndarray, key: np.ndarray, sizes: list[int]
) -> np.ndarray:
    """Gives each cycle through a dataset an order of its own."""
    shuffled = np.empty_like(examples)
    for dataset, size in enumerate(sizes):
        ours = datasets == dataset
        shuffled[ours] = permuted(examples[ours], size, derive(key[ours], 1 + dataset, cycles[ours]))
    return shuffled


def _share_by_weight(
    positions: np.ndarray, key: np.ndarray, epoch_size: int, weights: list[float]
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each position's dataset, and how many earlier positions that dataset has had.

    This is systematic sampling. Each dataset in turn takes its share of the positions that are left in each block,
    evenly spaced. Shares are rounded from a random start, so that even a tiny one is right on average.
    """
    units = [math.ceil(weight / sum(weights) * _WEIGHT_UNITS) for weight in weights]
    # No block crosses the end of an epoch, so that every epoch has the right shares.
    place = positions % epoch_size % _BLOCK
    blocks = start = positions - place
    length = np.minimum(_BLOCK, epoch_size - start % epoch_size)
    datasets, draws = np.full_like(positions, -1), np.empty_like(positions)
    for dataset, weight in enumerate(units):
        total = sum(units[dataset:])
        rounding = derive(key, 0, dataset) % total
        # This is (count * weight + rounding) // total, without overflow.
        first, end = (
            count // total * weight + (count % total * weight + rounding) // total for count in (start, start + length)
        )
        share, divisor = end - first, np.maximum(length, 1)
        earlier, remainder = np.divmod(place * share + derive(key, 1, dataset, blocks) % divisor, divisor)
        ours = (datasets < 0) & (remainder + share >= length)
        datasets[ours], draws[ours] = dataset, (first + earlier)[ours]
        # From here on, only the positions that this dataset left are counted.
        start, length, place = start - first, length - share, place - earlier
    return datasets, draws
