"""Looks at each example of one shard, and reduces it to a fingerprint and a few measurements."""

from itertools import chain
from typing import NamedTuple

import numpy as np

from cropfeed.pipelines.audit.findings import AuditedSplit
from cropfeed.pipelines.audit.pairs import Pairs, compare_inputs
from cropfeed.pipelines.build.recipes import recipe_named
from cropfeed.records.reader import SplitReader
from cropfeed.transforms.compare import duplicates
from cropfeed.transforms.compare.flatness import is_blank, is_mask
from cropfeed.transforms.compare.thumbnails import as_picture, unstacked
from cropfeed.transforms.image import Image
from cropfeed.transforms.threads import Threads

IDENTITY = [
    ("number", np.int64),
    ("clip", np.uint64),
    ("by_input", bool),
    ("checksum", np.uint64),
    ("input_checksum", np.uint64),
]
"""An example's number in the job, and what tells it from its copies.

The frames of one clip are meant to be alike, and a still image is a clip of its own. Where the target is a mask, the
input is the picture that is fingerprinted. The first checksum is of that picture.
The second is 0 unless the user gave the input.
"""
CANDIDATE = np.dtype([*IDENTITY, ("print", duplicates.FINGERPRINT)])


class Examined(NamedTuple):
    candidates: np.ndarray
    """The examples that could be copies: those whose picture is not blank."""
    blank_targets: list[int]
    """The numbers of examples."""
    pairs: list[Pairs]
    brightness: np.ndarray


def _inputs(stored: SplitReader, row: int) -> list[Image]:
    """The inputs that may show the target's moment. Of frames, only the middle one does."""
    inputs = unstacked(stored.view(row, "input"), stored.manifest.stacked_inputs)
    return [*map(as_picture, inputs if stored.manifest.recipe == "paired" else [inputs[len(inputs) // 2]])]


def middle_input(stored: SplitReader, row: int) -> Image:
    """Of stacked inputs, the middle one, unless that is a mask and another is not."""
    inputs = _inputs(stored, row)
    return min([inputs[len(inputs) // 2], *inputs], key=is_mask)


def main_picture(stored: SplitReader, row: int) -> Image:
    """The target as grey or RGB. Where there is none, the audit takes the input in its place."""
    return as_picture(stored.view(row, "target")) if stored.manifest.has_target else middle_input(stored, row)


def examine(split: AuditedSplit, shard: range, cores: int | None) -> Examined:
    stored = split.open()
    (source,) = (source for source in stored.manifest.sources if split.name in source.splits)
    recipe = recipe_named(stored.manifest.recipe)
    # An input that the build computed from the target cannot be wrong.
    has_input = recipe.has_given_input(source) and stored.manifest.has_target

    def examine_rows(rows: list[int]) -> Examined:
        thumbnails, brightness, identities, shows_something, blank_targets, comparisons = [], [], [], [], [], []
        for row in rows:
            number, target = split.first_number + row, main_picture(stored, row)
            inputs = _inputs(stored, row) if has_input else []
            target_is_blank = is_blank(target)
            if target_is_blank:
                blank_targets.append(number)
            if inputs and split.against is None:
                comparisons.append(compare_inputs(inputs, target, stored.manifest.scale))
            small = duplicates.thumbnail(target)
            brightness.append(small.mean())
            # Different photographs often have the same mask.
            by_input = bool(inputs) and is_mask(target) and not all(map(is_mask, inputs))
            picture = middle_input(stored, row) if by_input else target
            thumbnails.append(duplicates.thumbnail(picture) if by_input else small)
            shows_something.append(not (is_blank(picture) if by_input else target_is_blank))
            own_input = inputs[0] if inputs else None if stored.manifest.has_target else target
            checksums = (
                duplicates.checksum(picture, thumbnails[-1]),
                0 if own_input is None else duplicates.checksum(own_input),
            )
            clip = stored.index.rows["clip"][row] if recipe.has_frames else row
            identities.append((number, clip, by_input, *checksums))
        candidates = np.empty(len(rows), CANDIDATE)
        candidates[[name for name, _ in IDENTITY]] = np.array(identities, IDENTITY)
        prints = candidates["print"] = duplicates.fingerprints(thumbnails)
        pairs = [Pairs(source.splits[0], candidates["number"].copy(), np.array(comparisons))] if comparisons else []
        return Examined(
            candidates[duplicates.has_pattern(prints) & shows_something], blank_targets, pairs, np.array(brightness)
        )

    heights, widths = stored.target_sides(stored.index.rows[shard.start : shard.stop])
    largest = int((heights.astype(np.int64) * widths).max())
    threads = Threads.for_images(len(shard), 2 * largest, cores, waits=stored.storage.is_remote)
    candidates, blanks, pairs, brightness = zip(*threads.map_chunks(examine_rows, shard), strict=True)
    return Examined(np.concatenate(candidates), list(chain(*blanks)), list(chain(*pairs)), np.concatenate(brightness))
