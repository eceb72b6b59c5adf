"""Settles, before the first batch, which examples and windows can be served, and whether they can share a batch."""

from functools import cached_property

import numpy as np

from cropfeed.errors import Error
from cropfeed.loader.settings import LoaderSettings
from cropfeed.messages import option
from cropfeed.records.reader import SplitReader
from cropfeed.transforms.random import derive


def _described(split: SplitReader, example: int) -> str:
    height, width = split.target_sides(split.index.rows[example])
    return f"{split.index.key(example)} is {width} wide and {height} high"


class WindowIndex:
    """The windows of a split that are large enough; an image is a window of one frame.

    It keeps only the runs of rows in which they lie, so it is small whatever the split's size.
    """

    def __init__(self, split: SplitReader, settings: LoaderSettings, dataset: int) -> None:
        self._split, self._settings = split, settings
        self._where = f"{split.name} of {split.storage.root}"
        self.left_out: list[str] = []
        """Says which images and whole clips are in no window."""
        self._firsts, self.lengths = self._runs_that_fit(settings.small[dataset], "rot90" in settings.augment[dataset])
        self._frames = settings.frames // (2 if settings.mirrors_window else 1)
        self._counts = self._starts(self.lengths, settings.intervals[0])
        self._windows_before = np.cumsum(self._counts) - self._counts
        self.count = int(self._counts.sum())
        self.runs = np.stack([self._firsts, self._counts]).astype("<i8")
        """The first example of each run, and its number of windows."""
        if not self._counts.all():
            self._report_short_runs(settings.small[dataset])

    def _runs_that_fit(self, small: str, turns: bool) -> tuple[np.ndarray, np.ndarray]:
        split, settings = self._split, self._settings
        crop = (small != "pad" and settings.largest_crop) or (settings.scale,) * 2
        height, width = (max(crop),) * 2 if turns else crop
        factor = max(settings.rescale, default=1)

        def fit(rows: np.ndarray) -> np.ndarray:
            heights, widths = split.target_sides(rows)
            return (heights * factor >= height) & (widths * factor >= width)

        firsts, lengths = split.runs(lambda earlier, later: fit(earlier) == fit(later))
        fits = fit(split.index.rows[firsts])
        if not fits.all():
            shown = f"crop={crop[0] if crop[0] == crop[1] else crop}"
            shown += ", which input_crop needs," * bool(settings.input_crop)
            problem = (
                f"{shown} is larger than {lengths[~fits].sum():,} of the {len(split):,} images in {self._where}"
                f"{f' at rescale={factor:g}' * (factor != 1)}: {_described(split, firsts[~fits][0])}."
            )
            if small != "skip" or not fits.any():
                raise Error(
                    f"{problem} Use a crop of at most {int(split.shortest_side() * factor)}"
                    + ', or leave those images out with small="skip"' * bool(fits.any())
                    + ', or mirror them with small="pad"' * (crop == settings.largest_crop)
                    + "."
                )
            self.left_out.append(problem)
        return firsts[fits], lengths[fits]

    def _starts(self, lengths: np.ndarray, intervals: int | np.ndarray) -> np.ndarray:
        """Counts the windows in runs of these lengths."""
        if not self._frames:
            return np.ones_like(lengths)
        reach = 0 if self._settings.mirrors_ends else self._frames - 1
        return np.maximum(lengths - reach * intervals, 0)

    def _report_short_runs(self, small: str) -> None:
        index, counts, where, interval = self._split.index, self._counts, self._where, self._settings.intervals[0]
        frames = f"frames={self._frames}" + f" at interval={interval}" * (interval > 1)
        if not self.count:
            raise Error(
                f"{frames} is more than any clip in {where} has between its ends, "
                f"gaps and cuts: at most {self.lengths.max()}. Lower it. If the frames' numbers go in steps of N, "
                f"build with {option('every')} set to N."
            )
        # Short scenes are normal in training, but a score that leaves them out is the score of another test set.
        if small != "skip" and not self._settings.training:
            shortest = self.lengths.argmin()
            raise Error(
                f'{frames} with ends="drop" would leave out {np.sum(counts == 0):,} clip(s) or scene(s) in '
                f"{where}: the one that begins with {index.key(self._firsts[shortest])} has "
                f'{self.lengths[shortest]} frame(s). Lower frames, use ends="mirror", or leave them out with '
                'small="skip".'
            )
        clips = index.rows["clip"][self._firsts]
        if (lost := ~np.isin(clips, clips[counts > 0])).any():
            self.left_out.append(
                f"{frames} is too long for {len(np.unique(clips[lost])):,} whole clip(s) in {where}, "
                f"such as that of {index.key(self._firsts[lost][0])}."
            )

    @cached_property
    def areas(self) -> np.ndarray:
        """For each window, the number of pixels in a frame of it and of every window before it."""
        examples = (self._firsts - self._windows_before).repeat(self._counts) + np.arange(self.count)
        heights, widths = self._split.target_sides(self._split.index.rows)
        return (heights[examples].astype(np.int64) * widths[examples]).cumsum()

    def by_area(self, places: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Spreads the places evenly over all the pixels, from a random offset, and returns the windows they fall in."""
        pixels = ((places + offsets) / self.count * self.areas[-1]).astype(np.int64)
        return self.areas[:-1].searchsorted(pixels, side="right")

    def windows(self, places: np.ndarray, words: np.ndarray) -> np.ndarray:
        """Returns the numbers of the examples in these windows, in the shape (places, frames).

        If there are several intervals to draw from, `words` has a column with a random number for each place.
        """
        runs = np.searchsorted(self._windows_before, places, side="right") - 1
        lengths, starts = self.lengths[runs, None], (places - self._windows_before[runs])[:, None]
        if not self._frames:
            return self._firsts[runs, None] + np.arange(lengths[0, 0])
        intervals = np.array(self._settings.intervals)
        if len(intervals) > 1:
            # The intervals are sorted, so those that fit come first.
            intervals = intervals[words % np.count_nonzero(self._starts(lengths, intervals), axis=1, keepdims=True)]
            # A longer window has fewer starts. Each is equally likely, since each gets equally many of these numbers.
            fewer = self._starts(lengths, intervals)
            starts = (starts * fewer + derive(words, 0) % fewer) // self._counts[runs, None]
        middle = self._frames // 2 if self._settings.mirrors_ends else 0
        within = starts + (np.arange(self._frames) - middle) * intervals
        # The clip is mirrored about its end frame, so that frame is not repeated.
        period = np.maximum(2 * lengths - 2, 1)
        return self._firsts[runs, None] + np.minimum(within % period, -within % period)


def common_length(indexes: list[WindowIndex], batch_size: int) -> int:
    """Returns the length of the whole clips if they all have the same, which they must to share a batch, or else 0."""
    lengths = np.concatenate([index.lengths for index in indexes])
    shortest, longest = int(lengths.min()), int(lengths.max())
    if shortest < longest and batch_size > 1:
        raise Error(
            f"Whole clips cannot fill batch_size={batch_size}: they have {shortest} to {longest} frames. "
            "Give frames a number, or use batch_size=1."
        )
    return shortest if shortest == longest else 0


def common_size(splits: list[SplitReader], turns: bool, batch_size: int, scale: int) -> tuple[int, int] | None:
    """Returns the size of the whole images if they all have the same, which they must in order to share a batch."""
    height, width = map(int, splits[0].target_sides(splits[0].index.rows[0]))
    problem = f"{_described(splits[0], 0)}, and rot90 turns some" if turns and height != width else None
    for split in splits:
        heights, widths = split.target_sides(split.index.rows)
        differs = (heights != height) | (widths != width)
        if not problem and differs.any():
            problem = f"{_described(splits[0], 0)}, but {_described(split, int(differs.argmax()))}"
    if problem and batch_size > 1:
        raise Error(f"Whole images cannot fill batch_size={batch_size}: {problem}. Set a crop, or use batch_size=1.")
    return None if problem else (height // scale * scale, width // scale * scale)
