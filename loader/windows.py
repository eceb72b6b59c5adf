"""Settles, before the first batch, which examples and windows can be served, and whether they can share a batch."""

import numpy as np

from cropfeed.errors import Error
from cropfeed.loader.settings import LoaderSettings
from cropfeed.messages import option
from cropfeed.records.reader import SplitReader


def _described(split: SplitReader, example: int) -> str:
    row = split.index.rows[example]
    return f"{split.index.key(example)} is {row['target/width']} wide and {row['target/height']} high"


class WindowIndex:
    """The windows of a split that are large enough; an image is a window of one frame.

    It keeps only the runs of rows in which they lie, so it is small whatever the split's size.
    """

    def __init__(self, split: SplitReader, settings: LoaderSettings, dataset: int) -> None:
        crop, frames, mirrors = settings.crop or (settings.scale,) * 2, settings.frames, settings.mirrors_ends
        small = settings.small[dataset]
        self.left_out: list[str] = []
        """Says which images and whole clips are in no window."""
        height, width = (max(crop),) * 2 if "rot90" in settings.augment[dataset] else crop
        where = f"{split.name} of {split.storage.root}"

        def fit(rows: np.ndarray) -> np.ndarray:
            return (rows["target/height"] >= height) & (rows["target/width"] >= width)

        firsts, lengths = split.runs(lambda earlier, later: fit(earlier) == fit(later))
        fits = fit(split.index.rows[firsts])
        if not fits.all():
            shown = crop[0] if crop[0] == crop[1] else crop
            problem = (
                f"crop={shown} is larger than {lengths[~fits].sum():,} of the {len(split):,} images in {where}: "
                f"{_described(split, firsts[~fits][0])}."
            )
            if small == "error" or not fits.any():
                raise Error(
                    f"{problem} Use a crop of at most {split.shortest_side()}"
                    + (', or leave those images out with small="skip".' if fits.any() else ".")
                )
            self.left_out.append(problem)
        self._firsts, self._lengths = firsts[fits], lengths[fits]
        self._offsets = np.arange(frames) - (frames // 2 if mirrors else 0)
        counts = self._lengths if mirrors else np.maximum(self._lengths - frames + 1, 0)
        self._windows_before = np.cumsum(counts) - counts
        self.count = int(counts.sum())
        self.runs = np.stack([self._firsts, counts]).astype("<i8")
        """The first example of each run, and its number of windows."""
        if not self.count:
            raise Error(
                f"frames={frames} is more than any clip in {where} has between its ends, "
                f"gaps and cuts: at most {self._lengths.max()}. Lower it. If the frames' numbers go in steps of N, "
                f"build with {option('every')} set to N."
            )
        if counts.all():
            return
        # Short scenes are normal in training, but a score that leaves them out is the score of another test set.
        if small == "error" and not settings.training:
            shortest = self._lengths.argmin()
            raise Error(
                f'frames={frames} with ends="drop" would leave out {np.sum(counts == 0):,} clip(s) or scene(s) in '
                f"{where}: the one that begins with {split.index.key(self._firsts[shortest])} has "
                f'{self._lengths[shortest]} frame(s). Lower frames, use ends="mirror", or leave them out with '
                'small="skip".'
            )
        clips = split.index.rows["clip"][self._firsts]
        if (lost := ~np.isin(clips, clips[counts > 0])).any():
            self.left_out.append(
                f"frames={frames} is too long for {len(np.unique(clips[lost])):,} whole clip(s) in {where}, "
                f"such as that of {split.index.key(self._firsts[lost][0])}."
            )

    def windows(self, places: np.ndarray) -> np.ndarray:
        """Returns the numbers of the examples in these windows, in the shape (places, frames)."""
        runs = np.searchsorted(self._windows_before, places, side="right") - 1
        within = (places - self._windows_before[runs])[:, None] + self._offsets
        # The clip is mirrored about its end frame, so that frame is not repeated.
        period = np.maximum(2 * self._lengths[runs, None] - 2, 1)
        return self._firsts[runs, None] + np.minimum(within % period, -within % period)


def common_size(splits: list[SplitReader], turns: bool, batch_size: int, scale: int) -> tuple[int, int] | None:
    """Returns the size of the whole images if they all have the same, which they must in order to share a batch."""
    first = splits[0].index.rows[0]
    height, width = int(first["target/height"]), int(first["target/width"])
    problem = f"{_described(splits[0], 0)}, and rot90 turns some" if turns and height != width else None
    for split in splits:
        differs = (split.index.rows["target/height"] != height) | (split.index.rows["target/width"] != width)
        if not problem and differs.any():
            problem = f"{_described(splits[0], 0)}, but {_described(split, int(differs.argmax()))}"
    if problem and batch_size > 1:
        raise Error(f"Whole images cannot fill batch_size={batch_size}: {problem}. Set a crop, or use batch_size=1.")
    return None if problem else (height // scale * scale, width // scale * scale)
