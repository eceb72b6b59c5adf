"""What each step of a host shows: examples, boxes and orientations. A pure function of the options and the step."""

import hashlib
from dataclasses import dataclass

import numpy as np

from cropfeed.errors import Error
from cropfeed.loader.crop_kernel import HFLIP, TRANSPOSE, VFLIP
from cropfeed.loader.mixture import Mixture
from cropfeed.loader.options import LoaderOptions
from cropfeed.loader.sampler import examples_at, weighted_examples_at
from cropfeed.loader.windows import WindowIndex, common_size
from cropfeed.records.index import key_bytes
from cropfeed.transforms.random import derive


@dataclass(frozen=True)
class Samples:
    """One entry per sample, for consecutive steps."""

    datasets: np.ndarray
    examples: np.ndarray
    """Of a window, the middle one."""
    rows: np.ndarray
    """From the index: (samples, frames)."""
    boxes: np.ndarray
    """Top, left, height and width in the stored target, before any flip."""
    flips: np.ndarray
    seeds: np.ndarray

    def served_size(self, sample: int) -> tuple[int, int]:
        height, width = self.boxes[sample, 2:].tolist()
        return (width, height) if self.flips[sample] & TRANSPOSE else (height, width)


def orientations(augment: tuple[str, ...]) -> list[int]:
    """Every orientation that the augmentations can combine to, once each."""
    if "rot90" not in augment:
        return [
            flips for flips in range(4) if not flips & ~(HFLIP * ("hflip" in augment) | VFLIP * ("vflip" in augment))
        ]
    if "hflip" in augment or "vflip" in augment:
        return list(range(8))
    return [0, HFLIP | TRANSPOSE, HFLIP | VFLIP, VFLIP | TRANSPOSE]


class Schedule:
    def __init__(self, catalog: Mixture, options: LoaderOptions) -> None:
        self._catalog, self._options = catalog, options
        turns = ["rot90" in augment for augment in options.augment]
        self._orientations = [np.array(orientations(augment)) for augment in options.augment]
        least = options.crop or (options.scale, options.scale)
        self._fittings = [
            WindowIndex(split, least, turn, small, options.frames, options.ends == "mirror", options.training)
            for split, turn, small in zip(catalog.splits, turns, options.small, strict=True)
        ]
        self.left_out = [message for fitting in self._fittings for message in fitting.left_out]
        """Says which images and whole clips are never served."""
        self._sizes = [fitting.count for fitting in self._fittings]
        self.epoch_size = sum(self._sizes)
        self.size = options.crop or common_size(catalog.splits, any(turns), options.batch_size, options.scale)
        """Of every served target, unless it varies."""
        self._end = self._end_of_stream()
        self.steps = None if self._end is None else self._steps_before(self._end)
        """None if endless."""
        self.has_short_batch = self._end is not None and self._end % options.batch_size > 0

    def _end_of_stream(self) -> int | None:
        options = self._options
        if options.epochs is None:
            return None
        total, hosts = self.epoch_size * options.epochs, options.shard[1]
        # A host that ran out of batches before the others would hang them.
        is_shared = options.training and hosts > 1
        unit = options.batch_size * (hosts if is_shared else 1) if is_shared or options.drop_remainder else 1
        if total < unit:
            raise Error(
                f"{total:,} samples do not fill one batch of batch_size={options.batch_size} on {hosts} host(s). "
                "Use a smaller batch_size" + (", or more epochs." if options.training else ".")
            )
        return total // unit * unit

    def _steps_before(self, end: int) -> int:
        index, hosts = self._options.shard
        return len(range(index, -(-end // self._options.batch_size), hosts))

    def first_sample(self) -> Samples:
        """Of the one-host stream, which even a host without steps can look at."""
        return self._samples_at(0, np.zeros(1, np.int64))

    def samples(self, pass_number: int, first_step: int, steps: int) -> Samples:
        options = self._options
        index, hosts = options.shard
        batches = np.arange(first_step, first_step + steps) * hosts + index
        positions = (batches[:, None] * options.batch_size + np.arange(options.batch_size)).ravel()
        return self._samples_at(pass_number, positions if self._end is None else positions[positions < self._end])

    def _samples_at(self, pass_number: int, positions: np.ndarray) -> Samples:
        options, scale = self._options, self._options.scale
        key = derive(options.seed & (1 << 63) - 1, options.seed >> 63, pass_number)
        if options.training and len(weights := self._catalog.weights) > 1:
            datasets, examples = weighted_examples_at(positions, derive(key, 0), self._sizes, weights, options.shuffle)
        else:
            datasets, examples = examples_at(positions, derive(key, 0) if options.shuffle else None, self._sizes)
        words = derive(derive(key, 1, positions)[:, None], np.arange(5))
        windows = np.empty((len(positions), options.frames), np.int64)
        flips = np.empty(len(positions), np.int64)
        for number, (fitting, choices) in enumerate(zip(self._fittings, self._orientations, strict=True)):
            ours = datasets == number
            windows[ours] = fitting.windows(examples[ours])
            flips[ours] = choices[words[ours, 2] % len(choices)]
            if "reverse" in options.augment[number]:
                windows[ours] = np.where(words[ours, 4:] % 2, windows[ours, ::-1], windows[ours])
        examples, rows = windows[:, options.frames // 2], self._catalog.rows(datasets, windows)
        whole = np.hstack([rows["target/height"][:, :1], rows["target/width"][:, :1]]).astype(np.int64) // scale * scale
        sizes = np.where(flips[:, None] & TRANSPOSE, options.crop[::-1], options.crop) if options.crop else whole
        # Corners lie on the input's grid, or the two crops would be a fraction of a pixel apart.
        room = (whole - sizes) // scale
        corners = (words[:, :2] % (room + 1) if options.training else room // 2) * scale
        seeds = words[:, 3]
        if options.degrade and not options.training:
            seeds = derive(key, 2, [_number_for(name) for name in self._catalog.keys_of(datasets, examples)])
        return Samples(datasets, examples, rows, np.hstack([corners, sizes]), flips, seeds)


def _number_for(key: str) -> int:
    return int.from_bytes(hashlib.blake2b(key_bytes(key), digest_size=7).digest())
