"""Looks at each example of one shard, and reduces it to a fingerprint and a few measurements."""

from collections.abc import Callable
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from cropfeed.pipelines.audit.job import AuditedSplit
from cropfeed.pipelines.audit.pairs import Pairs, compare_inputs
from cropfeed.pipelines.build.recipes import recipe_named
from cropfeed.pipelines.example import in_lists
from cropfeed.pipelines.scan import Piece
from cropfeed.pipelines.sources.pairing import Pairing
from cropfeed.records.index import key_bytes
from cropfeed.records.manifest import Provenance, digest
from cropfeed.records.reader import SplitReader
from cropfeed.storage.base import File
from cropfeed.transforms.compare import duplicates
from cropfeed.transforms.compare.flatness import is_blank, is_mask
from cropfeed.transforms.image import Image
from cropfeed.transforms.threads import map_in_order

IDENTITY = [
    ("number", np.int64),
    ("family", np.uint64),
    ("by_input", bool),
    ("checksum", np.uint64),
    ("input_checksum", np.uint64),
]
"""An example's number in the job, and what tells it from its copies.

In one split, examples of one family are meant to be alike. Where the target is a mask, the input is the picture that is
fingerprinted. The first checksum is of that picture; the second is 0 unless the user gave the input.
"""
CANDIDATE = np.dtype([*IDENTITY, ("print", duplicates.FINGERPRINT)])

_PIXELS_PER_TASK = 2_000_000
_MOST_PER_TASK = 64
_THREADS_PER_CORE_WHILE_WAITING = 4


class Examined(NamedTuple):
    candidates: np.ndarray
    """The examples that could be copies: those whose picture is not blank."""
    blank_targets: list[int]
    """The numbers of examples."""
    pairs: list[Pairs]
    brightness: np.ndarray


def _inputs(stored: SplitReader, row: int) -> list[Image]:
    """The inputs that may show the target's moment. Of frames, only the middle one does."""
    image = stored.view(row, "input")
    inputs = np.dsplit(image, image.shape[2] // stored.manifest.channels["target"])
    return inputs if stored.manifest.recipe == "paired" else [inputs[len(inputs) // 2]]


def middle_input(stored: SplitReader, row: int) -> Image:
    """Of stacked inputs, the middle one, unless that is a mask and another is not."""
    inputs = _inputs(stored, row)
    return min([inputs[len(inputs) // 2], *inputs], key=is_mask)


def examine(split: AuditedSplit, piece: Piece, cores: int) -> Examined:
    stored = piece.open()
    (source,) = (source for source in stored.manifest.sources if split.name in source.splits)
    has_input = _has_given_input(stored, source)
    family_of = _family_rule(stored, source)

    def examine_rows(rows: list[int]) -> Examined:
        miniatures, brightness, identities, shows_something, blank_targets, comparisons = [], [], [], [], [], []
        for row in rows:
            number, target = split.first_number + row, stored.view(row, "target")
            inputs = _inputs(stored, row) if has_input else []
            target_is_blank = is_blank(target)
            if target_is_blank:
                blank_targets.append(number)
            if inputs and split.against is None:
                comparisons.append(compare_inputs(inputs, target, stored.manifest.scale))
            small = duplicates.miniature(target)
            brightness.append(small.mean())
            # Different photographs often have the same mask.
            by_input = bool(inputs) and is_mask(target) and not all(map(is_mask, inputs))
            picture = middle_input(stored, row) if by_input else target
            miniatures.append(duplicates.miniature(picture) if by_input else small)
            shows_something.append(not (is_blank(picture) if by_input else target_is_blank))
            checksums = duplicates.checksum(picture, miniatures[-1]), duplicates.checksum(inputs[0]) if inputs else 0
            identities.append((number, family_of(row), by_input, *checksums))
        candidates = np.empty(len(rows), CANDIDATE)
        candidates[[name for name, _ in IDENTITY]] = np.array(identities, IDENTITY)
        prints = candidates["print"] = duplicates.fingerprints(miniatures)
        pairs = [Pairs(source.splits[0], candidates["number"].copy(), np.array(comparisons))] if comparisons else []
        return Examined(
            candidates[duplicates.has_pattern(prints) & shows_something], blank_targets, pairs, np.array(brightness)
        )

    threads = cores * (_THREADS_PER_CORE_WHILE_WAITING if stored.storage.is_remote else 1)
    sizes = stored.index.rows[piece.examples.start : piece.examples.stop]
    largest = int((sizes["target/height"].astype(np.int64) * sizes["target/width"]).max())
    per_task = max(1, min(_PIXELS_PER_TASK // largest, _MOST_PER_TASK, len(piece.examples) // threads))
    tasks = in_lists(piece.examples, per_task)
    candidates, blanks, pairs, brightness = zip(*map_in_order(examine_rows, tasks, threads), strict=True)
    return Examined(np.concatenate(candidates), list(chain(*blanks)), list(chain(*pairs)), np.concatenate(brightness))


def _has_given_input(stored: SplitReader, source: Provenance) -> bool:
    """An input that the build computed from the target cannot be wrong."""
    manifest = stored.manifest
    return "input" in source.pairing if manifest.is_video else recipe_named(manifest.recipe).reads_input


def _family_rule(stored: SplitReader, source: Provenance) -> Callable[[int], int]:
    """From a row to a number that the frames of a clip share, and the inputs that a template gives one target file."""
    is_video, given = stored.manifest.is_video, source.pairing
    if "input" in given and "target" in given and "pairs" not in given:
        pairing = Pairing(tuple(given["input"]), given["target"], whole_source=bool(source.added_as))
        return lambda row: _as_number(key_bytes(_target_name(pairing, stored.index.key(row), is_video)))
    return lambda row: int(stored.index.rows["clip"][row]) if is_video else row


def _target_name(pairing: Pairing, key: str, is_video: bool) -> str:
    """The fields that all of an example's files share; for a frame, without its number."""
    member = pairing.member(File(key, 0, ""))
    if not member:
        # A frame of a video file, whose key is the file's path and a position.
        return key.rpartition("#")[0] or key
    fields: dict[Any, str] = dict(zip([None, *pairing.shared], member.place, strict=True))
    return "\0".join(value for name, value in fields.items() if not (is_video and name == "t"))


def _as_number(name: bytes) -> int:
    return int(digest(name)[:16], 16)
