"""Draws each sample's example, box and orientation.

What stands at a position of a pass is a pure function of the settings, the pass and the position, so any step can be
made without those before it.
"""

import hashlib
import math
from functools import cached_property

import numpy as np

from cropfeed.loader.crop_kernel import BGR, HFLIP, TRANSPOSE, VFLIP
from cropfeed.loader.mixture import Mixture
from cropfeed.loader.sampling.order import examples_at, weighted_examples_at
from cropfeed.loader.sampling.samples import Outline, Samples
from cropfeed.loader.sampling.windows import WindowIndex, common_length, common_size
from cropfeed.loader.settings import LoaderSettings
from cropfeed.records.index import key_hash
from cropfeed.transforms.random import derive, uniform

_TOP, _LEFT, _ORIENTATION, _SEED, _REVERSAL, _INTERVAL, _FACTOR, _SCALE, _BGR = range(9)
"""The numbers of a sample's random draws."""


def _orientations(augment: tuple[str, ...]) -> list[int]:
    """Lists every orientation that the augmentations can combine to, once each."""
    if "rot90" not in augment:
        return [
            flips for flips in range(4) if not flips & ~(HFLIP * ("hflip" in augment) | VFLIP * ("vflip" in augment))
        ]
    if "hflip" in augment or "vflip" in augment:
        return list(range(8))
    return [0, HFLIP | TRANSPOSE, HFLIP | VFLIP, VFLIP | TRANSPOSE]


class SampleStream:
    def __init__(self, mixture: Mixture, settings: LoaderSettings) -> None:
        self._mixture, self._settings = mixture, settings
        self._orientations = [np.array(_orientations(augment)) for augment in settings.augment]
        self._indexes = [WindowIndex(split, settings, number) for number, split in enumerate(mixture.splits)]
        self.left_out = [message for index in self._indexes for message in index.left_out]
        """Says which images and whole clips are never served."""
        self._counts = [index.count for index in self._indexes]
        self.epoch_size = sum(self._counts)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that the order of an epoch depends on, apart from the options."""
        found = hashlib.sha256(repr(self._mixture.weights).encode())
        for split, index in zip(self._mixture.splits, self._indexes, strict=True):
            found.update(split.index.key_text.data)
            found.update(index.runs.tobytes())
        return found.hexdigest()[:16]

    def outline(self, crop: tuple[int, int] | None, batch_size: int) -> Outline:
        settings, zero = self._settings, np.zeros(1, np.int64)
        turns = any("rot90" in augment for augment in settings.augment)
        size = crop or common_size(self._mixture.splits, turns, batch_size, settings.scale)
        frames = settings.frames or common_length(self._indexes, batch_size) * (2 if settings.mirrors_window else 1)
        firsts = [self._draw(zero + number, zero, zero, zero, crop) for number in range(len(self._indexes))]
        return Outline(firsts, None if settings.scale_range else size, frames or None)

    def samples(self, pass_numbers: np.ndarray, positions: np.ndarray, crop: tuple[int, int] | None) -> Samples:
        """If the windows vary in length, it takes one position at a time."""
        settings = self._settings
        key = derive(settings.seed & (1 << 63) - 1, settings.seed >> 63, pass_numbers)
        return self._draw(*self._places(key, positions), key, positions, crop)

    def _places(self, key: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the dataset at each position, and the number of the window there."""
        settings, order, weights = self._settings, derive(key, 0), self._mixture.weights
        if not settings.by_area and not (settings.training and len(weights) > 1):
            return examples_at(positions, order if settings.shuffle else None, self._counts)
        weights = weights or [float(index.areas[-1]) for index in self._indexes]
        datasets, places, cycles = weighted_examples_at(positions, order, self._counts, weights, settings.shuffle)
        for number, index in enumerate(self._indexes) if settings.by_area else ():
            ours = datasets == number
            places[ours] = index.by_area(places[ours], uniform(key[ours], 3, number, cycles[ours]))
        return datasets, places

    def _draw(
        self,
        datasets: np.ndarray,
        places: np.ndarray,
        key: np.ndarray,
        positions: np.ndarray,
        crop: tuple[int, int] | None,
    ) -> Samples:
        settings, scale, keys = self._settings, self._settings.scale, derive(key, 1, positions)
        words = derive(keys[:, None], np.arange(_INTERVAL + (len(settings.intervals) > 1)))
        windows, flips = self._windows_and_flips(datasets, places, words)
        if settings.swaps_colours:
            flips |= derive(keys, _BGR) % 2 * BGR
        rows = self._mixture.rows(datasets, windows)
        sizes = np.stack(self._mixture.target_sides(rows[:, 0]), axis=1).astype(np.int64)
        factors, scales = np.ones(len(keys)), np.full(len(keys), scale)
        sides = np.array([crop, crop[::-1]]).take(flips & TRANSPOSE > 0, axis=0) if crop else sizes // scale * scale
        if settings.scale_range and settings.input_crop:
            low, high = settings.scale_range
            scales = low + (high - low) * uniform(keys, _SCALE)
            given = np.where(flips[:, None] & TRANSPOSE, settings.input_crop[::-1], settings.input_crop)
            sides = np.rint(given * scales[:, None]).astype(np.int64)
        if settings.rescale:
            factors = self._factors(sizes, sides, uniform(keys, _FACTOR))
            sizes = (sizes * factors[:, None]).astype(np.int64)
        extents = np.maximum(sizes // scale * scale if settings.chops else sizes, sides)
        # Corners lie on the input's grid, or the two crops would be a fraction of a pixel apart.
        grid = math.lcm(scale, settings.align)
        room = (extents - sides) // grid
        corners = (words[:, _TOP : _LEFT + 1] % (room + 1) if settings.training else room // 2) * grid
        seeds = words[:, _SEED]
        if (settings.degrades or settings.transform or settings.points) and not settings.training:
            names = self._mixture.keys_of(datasets, windows[:, windows.shape[1] // 2])
            seeds = derive(key, 2, [key_hash(name, 7) for name in names])
        boxes = np.hstack([corners, sides])
        return Samples(datasets, windows, rows, factors, sizes, extents, scales, boxes, flips, seeds)

    def _windows_and_flips(
        self, datasets: np.ndarray, places: np.ndarray, words: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        windows, flips = None, np.empty(len(places), np.int64)
        for number, (index, choices) in enumerate(zip(self._indexes, self._orientations, strict=True)):
            ours = datasets == number
            if not ours.any():
                continue
            found = index.windows(places[ours], words[ours, _INTERVAL:])
            if "reverse" in self._settings.augment[number]:
                found = np.where(words[ours, _REVERSAL, None] % 2, found[:, ::-1], found)
            windows = np.empty((len(places), found.shape[1]), np.int64) if windows is None else windows
            windows[ours], flips[ours] = found, choices[words[ours, _ORIENTATION] % len(choices)]
        assert windows is not None
        return np.hstack([windows, windows[:, ::-1]]) if self._settings.mirrors_window else windows, flips

    def _factors(self, sizes: np.ndarray, sides: np.ndarray, chances: np.ndarray) -> np.ndarray:
        """Draws from the factors at which each image holds its crop. It does at the largest, unless it is padded."""
        settings, factors = self._settings, np.array(self._settings.rescale)
        least = settings.scale if settings.pads else sides[:, None]
        fits = ((sizes[:, None] * factors[:, None]).astype(np.int64) >= least).all(axis=2)
        bounds = (fits * (factors**2 if settings.by_area else 1)).cumsum(axis=1)
        return factors[(bounds > chances[:, None] * bounds[:, -1:]).argmax(axis=1)]
