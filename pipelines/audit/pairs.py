"""Judges each pair by what is usual among the pairs of its source.

One pair cannot show whether its input is the wrong file or a depth map, nor whether its shift is a slip or the way in
which all inputs were made. So the workers only measure, and the pairs are judged here.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cropfeed.pipelines.audit.findings import NumberedFinding
from cropfeed.records.manifest import Manifest
from cropfeed.transforms.compare.flatness import is_blank, is_mask
from cropfeed.transforms.image import Image
from cropfeed.transforms.pair_checks import (
    BLANK_INPUT,
    BLANK_TARGET,
    TOLERANCE,
    Comparison,
    Outcome,
    Problem,
    compare,
    compare_edges,
    in_words,
)

_COMPARISON = np.dtype([("outcome", np.uint8), ("shift", np.float32, 2)])
_MEASURED = np.dtype(
    [("brightness", _COMPARISON), ("edges", _COMPARISON), ("input_is_mask", bool), ("target_is_mask", bool)]
)
"""What is known of one input and its target. Edges are compared only where brightness shows a fault."""

_ONE_SCENE = (Outcome.MATCHED, Outcome.SHIFTED)
_MISMATCHES = (Outcome.TURNED, Outcome.DIFFERENT)

# If this share of the pairs have only their edges in common, the input is another kind of image than the target.
_OTHER_KIND_SHARE = 0.25
# If a smaller share of the pairs match, a failure to match says nothing about a single pair.
_LEAST_MATCHING_SHARE = 1 / 3
# In input pixels: a stacked input that is usually further away is another view, which need not match.
_NEAR = 3
# Shifts vary by nature up to this many times their median deviation, if there are enough of them to tell.
_USUAL_DEVIATIONS = 4
_FEWEST_FOR_DEVIATION = 8
# Subsampled inputs may be one of several kinds in a dataset.
_SUBSAMPLED_SHARE = 0.1
# In input pixels: how far aliasing moves the measured shift of a subsampled input, and how far the edges of a mask or
# a depth map may stray from those of its picture.
_ALIASING = 0.6
_LOOSE_EDGES = 3


class Pairs(NamedTuple):
    source: str
    """The name of its first split."""
    numbers: np.ndarray
    measured: np.ndarray
    """A row for each example, and a column for each of its inputs."""


def compare_inputs(inputs: list[Image], target: Image, scale: int) -> np.ndarray:
    """Gives one row of `Pairs.measured`."""
    row, target_is_blank = [], is_blank(target)
    for image in inputs:
        found = Comparison(Outcome.UNKNOWN) if target_is_blank else compare(image, target, scale)
        by_edges = compare_edges(image, target, scale) if found.outcome in (Outcome.SHIFTED, *_MISMATCHES) else found
        row.append((found, by_edges, is_mask(image), is_mask(target)))
    return np.array(row, _MEASURED)


def judge_pairs(pairs: list[Pairs], blank_targets: list[int], manifest: Manifest) -> list[NumberedFinding]:
    by_source = defaultdict(list)
    for some in pairs:
        by_source[some.source].append(some)
    findings: list[NumberedFinding] = []
    blank = set(blank_targets)
    for parts in by_source.values():
        numbers = np.concatenate([some.numbers for some in parts])
        measured = np.concatenate([some.measured for some in parts])[np.argsort(numbers)]
        numbers.sort()
        findings += _judge_source(numbers, measured, manifest.scale)
        if _mostly(measured["target_is_mask"][:, 0] & ~measured["input_is_mask"].all(axis=1)):
            # An empty mask is a good target, where the other targets are masks too.
            is_empty = np.isin(numbers, blank_targets)
            if _mostly(measured["target_is_mask"][~is_empty, 0]):
                blank -= set(numbers[is_empty].tolist())
    problem = BLANK_TARGET if manifest.has_target else BLANK_INPUT
    return findings + [NumberedFinding(problem, [number], [number]) for number in blank]


def _mostly(flags: np.ndarray) -> bool:
    return bool(2 * flags.sum() > len(flags))


def _judge_source(numbers: np.ndarray, measured: np.ndarray, scale: int) -> Iterator[NumberedFinding]:
    measured = measured[:, _inputs_to_judge(measured, scale)]
    is_other_kind = _is_other_kind(measured[:, 0], scale)
    found = measured["edges" if is_other_kind else "brightness"]
    outcomes = found["outcome"].max(axis=1)
    is_mismatched, is_matched = np.isin(outcomes, _MISMATCHES), np.isin(outcomes, _ONE_SCENE)
    is_faulty = (outcomes == Outcome.BLANK_INPUT) & (not (is_other_kind and _are_masks(measured[:, 0])))
    if not is_other_kind and is_matched.sum() >= _LEAST_MATCHING_SHARE * (is_matched | is_mismatched).sum():
        is_faulty |= is_mismatched
    elif is_mismatched.any():
        detail = (
            f"In {is_mismatched.sum():,} of {len(numbers):,} pairs, the input and the target do not seem to show one "
            "scene. That can be right for masks and depth maps, so none is left out. Check how they are paired."
        )
        yield NumberedFinding(Problem("mismatched", detail), numbers[is_mismatched].tolist(), [])
    for number, outcome in zip(numbers[is_faulty].tolist(), outcomes[is_faulty].tolist(), strict=True):
        yield from _alone(number, Comparison(Outcome(outcome)))
    yield from _judge_shifts(numbers[is_matched], found[is_matched], scale, is_other_kind)


def _alone(number: int, found: Comparison) -> Iterator[NumberedFinding]:
    if found.problem:
        yield NumberedFinding(found.problem, [number], [number])


def _are_masks(column: np.ndarray) -> bool:
    """Whether the inputs are masks, judging by those that are not blank."""
    return _mostly(column["input_is_mask"][column["brightness"]["outcome"] != Outcome.BLANK_INPUT])


def _is_other_kind(column: np.ndarray, scale: int) -> bool:
    """Whether an input's brightness is no guide to the target's, as when one of them is a mask or a depth map."""
    column = column[~np.isin(column["brightness"]["outcome"], (Outcome.UNKNOWN, Outcome.BLANK_INPUT))]
    brightness, edges = column["brightness"], column["edges"]
    disagree = np.isin(brightness["outcome"], _MISMATCHES) | (_length(brightness["shift"] - edges["shift"]) > scale)
    by_edges_only = disagree & np.isin(edges["outcome"], _ONE_SCENE)
    has_one_mask = column["input_is_mask"] != column["target_is_mask"]
    return _mostly(has_one_mask) or bool(by_edges_only.sum() > max(1, _OTHER_KIND_SHARE * len(column)))


def _inputs_to_judge(measured: np.ndarray, scale: int) -> list[int]:
    """Of stacked inputs, those that usually show the target's view. If that is true of a middle one, only it."""
    count, found = measured.shape[1], measured["brightness"]
    columns = sorted(range(count), key=lambda column: abs(2 * column + 1 - count))
    pictures = [
        column
        for column in columns
        if not (_are_masks(measured[:, column]) or _is_other_kind(measured[:, column], scale))
    ]
    columns = pictures or [column for column in columns if not _are_masks(measured[:, column])] or columns
    matches = np.isin(found["outcome"], _ONE_SCENE).sum(axis=0)
    near = (_length(found["shift"]) <= _NEAR * scale).sum(axis=0)
    best = max(columns, key=lambda column: (near[column], matches[column]))
    views = [column for column in pictures if near[best] and near[column] >= 0.75 * near[best]]
    if count % 2 and count // 2 in views and len(views) != 2:
        return [count // 2]
    return views or [best]


def _length(shifts: np.ndarray) -> np.ndarray:
    return np.hypot(shifts[..., 0], shifts[..., 1])


def _judge_shifts(numbers: np.ndarray, found: np.ndarray, scale: int, by_edges: bool) -> Iterator[NumberedFinding]:
    is_measured = ~np.isnan(found["shift"]).any(axis=(1, 2))
    numbers, found = numbers[is_measured], found[is_measured]
    # A target is aligned with one of its views, or lies midway between them, as with a dual-pixel sensor.
    ways = [found["shift"].mean(axis=1), *found["shift"].swapaxes(0, 1)]
    ways = [shifts for shifts in ways if _mostly(_length(shifts) <= TOLERANCE)] or ways[:1]
    shifts = ways[0]
    is_shifted = (found["outcome"] == Outcome.SHIFTED).any(axis=1) & (_length(np.array(ways)) > TOLERANCE).all(axis=0)
    if not is_shifted.any():
        return
    is_usual = is_shifted & (_is_usual(shifts, scale) | (by_edges & (_length(shifts) <= _LOOSE_EDGES * scale)))
    if is_usual.any():
        yield NumberedFinding(_usual_shift(shifts[is_usual], len(numbers)), numbers[is_usual].tolist(), [])
    is_odd = is_shifted & ~is_usual
    for number, (down, right) in zip(numbers[is_odd].tolist(), shifts[is_odd].tolist(), strict=True):
        yield from _alone(number, Comparison(Outcome.SHIFTED, (down, right)))


def _is_usual(shifts: np.ndarray, scale: int) -> np.ndarray:
    """Which shifts are a property of the data: like most others, or like those of `target[::scale, ::scale]`."""
    deviations = _length(shifts - np.median(shifts, axis=0))
    natural = _USUAL_DEVIATIONS * np.median(deviations) if len(shifts) >= _FEWEST_FOR_DEVIATION else 0
    like_most = deviations <= max(TOLERANCE, natural)
    is_usual = like_most & (len(shifts) > 1 and _mostly(like_most))
    from_subsampling = _length(shifts - (scale - 1) / 2)
    if scale > 1 and (from_subsampling < TOLERANCE / 2).sum() > max(1, _SUBSAMPLED_SHARE * len(shifts)):
        is_usual |= from_subsampling <= _ALIASING * scale
    return is_usual


def _usual_shift(shifts: np.ndarray, pairs: int) -> Problem:
    down, right = (round(part, 1) + 0.0 for part in np.median(shifts, axis=0).tolist())
    is_one_shift = math.hypot(down, right) > TOLERANCE / 2 and _mostly(_length(shifts - (down, right)) <= TOLERANCE)
    where = f"about {in_words((down, right))}" if is_one_shift else f"up to {_length(shifts).max():.1f} pixels from"
    detail = (
        f"In {len(shifts):,} of {pairs:,} measured pairs, the input lies {where} the target. That is usual in this "
        "dataset, so none is left out. If it is not intended, check how the inputs were made."
    )
    return Problem("misaligned", detail, (down, right))
