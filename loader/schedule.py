"""Decides what each sample shows: its example, box and orientation.

What stands at a position of a pass is a pure function of the settings, the pass and the position, so any step can be
made without those before it.
"""

import hashlib
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cropfeed.loader.crop_kernel import HFLIP, TRANSPOSE, VFLIP
from cropfeed.loader.mixture import Mixture
from cropfeed.loader.settings import LoaderSettings
from cropfeed.loader.windows import WindowIndex, common_size
from cropfeed.records.index import key_hash
from cropfeed.transforms.random import derive, permuted

_WEIGHT_UNITS = 1 << 30
_BLOCK = 16
"""The datasets' turns are drawn anew after this many positions, so that no pattern ties a dataset to a host."""


@dataclass(frozen=True)
class Samples:
    """The samples of consecutive steps. Each array has an entry for each sample."""

    datasets: np.ndarray
    examples: np.ndarray
    """The example of a window is its middle frame."""
    rows: np.ndarray
    """The rows of the index, in the shape (samples, frames)."""
    boxes: np.ndarray
    """The top, left, height and width in the stored target, before any flip."""
    flips: np.ndarray
    seeds: np.ndarray

    def served_size(self, sample: int) -> tuple[int, int]:
        height, width = self.boxes[sample, 2:].tolist()
        return (width, height) if self.flips[sample] & TRANSPOSE else (height, width)

    def boxes_with_margins(self, margins: np.ndarray, part: slice = slice(None)) -> np.ndarray:
        """Returns the boxes grown on every side, as far as their images go."""
        boxes, rows = self.boxes[part], self.rows[part, 0]
        limits = np.stack([rows["target/height"], rows["target/width"]], axis=1)
        corners = np.maximum(boxes[:, :2] - margins[:, None], 0)
        return np.hstack([corners, np.minimum(boxes[:, :2] + boxes[:, 2:] + margins[:, None], limits) - corners])


def _orientations(augment: tuple[str, ...]) -> list[int]:
    """Lists every orientation that the augmentations can combine to, once each."""
    if "rot90" not in augment:
        return [
            flips for flips in range(4) if not flips & ~(HFLIP * ("hflip" in augment) | VFLIP * ("vflip" in augment))
        ]
    if "hflip" in augment or "vflip" in augment:
        return list(range(8))
    return [0, HFLIP | TRANSPOSE, HFLIP | VFLIP, VFLIP | TRANSPOSE]


class Schedule:
    def __init__(self, mixture: Mixture, settings: LoaderSettings) -> None:
        self._mixture, self._settings = mixture, settings
        turns = any("rot90" in augment for augment in settings.augment)
        self._orientations = [np.array(_orientations(augment)) for augment in settings.augment]
        self._indexes = [WindowIndex(split, settings, number) for number, split in enumerate(mixture.splits)]
        self.left_out = [message for index in self._indexes for message in index.left_out]
        """Says which images and whole clips are never served."""
        self._sizes = [index.count for index in self._indexes]
        self.size = settings.crop or common_size(mixture.splits, turns, settings.batch_size, settings.scale)
        """The size of every served target, or None if it varies."""
        self.epoch_size = sum(self._sizes)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that the order of an epoch depends on, apart from the options."""
        found = hashlib.sha256(repr(self._mixture.weights).encode())
        for split, index in zip(self._mixture.splits, self._indexes, strict=True):
            found.update(split.index.key_text.data)
            found.update(index.runs.tobytes())
        return found.hexdigest()[:16]

    def first_sample(self) -> Samples:
        """Returns the start of the whole stream, which even a host without steps can look at."""
        return self.samples(np.zeros(1, np.int64), np.zeros(1, np.int64))

    def samples(self, pass_numbers: np.ndarray, positions: np.ndarray) -> Samples:
        settings, scale = self._settings, self._settings.scale
        key = derive(settings.seed & (1 << 63) - 1, settings.seed >> 63, pass_numbers)
        order, weights = derive(key, 0), self._mixture.weights
        if settings.training and len(weights) > 1:
            datasets, examples = _weighted_examples_at(positions, order, self._sizes, weights, settings.shuffle)
        else:
            datasets, examples = examples_at(positions, order if settings.shuffle else None, self._sizes)
        words = derive(derive(key, 1, positions)[:, None], np.arange(5))
        windows = np.empty((len(positions), settings.frames), np.int64)
        flips = np.empty(len(positions), np.int64)
        for number, (index, choices) in enumerate(zip(self._indexes, self._orientations, strict=True)):
            ours = datasets == number
            windows[ours] = index.windows(examples[ours])
            flips[ours] = choices[words[ours, 2] % len(choices)]
            if "reverse" in settings.augment[number]:
                windows[ours] = np.where(words[ours, 4:] % 2, windows[ours, ::-1], windows[ours])
        examples, rows = windows[:, settings.frames // 2], self._mixture.rows(datasets, windows)
        whole = np.hstack([rows["target/height"][:, :1], rows["target/width"][:, :1]]).astype(np.int64) // scale * scale
        sizes = np.where(flips[:, None] & TRANSPOSE, settings.crop[::-1], settings.crop) if settings.crop else whole
        # Corners lie on the input's grid, or the two crops would be a fraction of a pixel apart.
        room = (whole - sizes) // scale
        corners = (words[:, :2] % (room + 1) if settings.training else room // 2) * scale
        seeds = words[:, 3]
        if settings.degrade and not settings.training:
            seeds = derive(key, 2, [key_hash(name, 7) for name in self._mixture.keys_of(datasets, examples)])
        return Samples(datasets, examples, rows, np.hstack([corners, sizes]), flips, seeds)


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


def _weighted_examples_at(
    positions: np.ndarray, key: np.ndarray, sizes: list[int], weights: list[float], shuffle: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Shares the positions by weight. Each dataset goes through all its examples before it repeats one."""
    datasets, draws = _share_by_weight(positions, derive(key, 0), sum(sizes), weights)
    cycles, examples = np.divmod(draws, np.array(sizes)[datasets])
    return datasets, _shuffled(datasets, examples, cycles, key, sizes) if shuffle else examples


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
