"""How many planted faults the checks of a pair find, how many sound pairs they flag, and what they cost."""

import math
import time
from collections import defaultdict
from itertools import product
from statistics import mean

import cv2
import numpy as np

from benchmarks.corpus import find_folders, list_images
from benchmarks.settings import Settings
from benchmarks.tables import print_table
from cropfeed.transforms.pair_checks import check_example
from tests.helpers.planting import DEGRADATIONS, FLIPS, cut, degrade, disguise, draw_shift

SCALES = (1, 2, 3, 4)
PHOTOS_PER_ROUND = 8
SMALLEST_SIDE = 160
FAULTS = ("shifted", "swapped", "flipped")


def run(settings: Settings) -> None:
    folder = find_folders(settings.corpus).get("photos", settings.corpus)
    paths = list_images(folder)
    paths = paths[:: max(1, len(paths) // (PHOTOS_PER_ROUND * settings.rounds))]
    photos = [
        photo
        for path in paths
        if min((photo := cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)).shape[:2]) >= SMALLEST_SIDE
    ]
    if len(photos) < 2:
        raise SystemExit(f"{folder} needs two photographs of at least {SMALLEST_SIDE} pixels a side")
    rng = np.random.default_rng(0)
    groups = defaultdict(list)
    for number, degradation in product(range(len(photos)), DEGRADATIONS):
        scale = SCALES[(number + list(DEGRADATIONS).index(degradation)) % len(SCALES)]
        other = photos[(number + len(photos) // 2) % len(photos)]
        outcome = try_faults(photos[number], other, scale, degradation, rng)
        for group in (degradation, f"×{scale}", "all"):
            groups[group].append(outcome)
    names = [*DEGRADATIONS, *(f"×{scale}" for scale in SCALES), "all"]
    print_table(
        f"Planted faults: {len(photos)} photographs of {folder.name}/",
        [_row(name, groups[name]) for name in names if groups[name]],
        ["A shift counts as found if its value is right to within a pixel. Times are processor time."],
    )


def try_faults(photo, other, scale, degradation, rng):
    """Checks a sound pair and one with each fault. Gives what was found, and the milliseconds for the first two."""
    target, shift = cut(photo, scale), draw_shift(rng)
    input = degrade(target, scale, degradation, rng)
    sound, sound_ms = _timed(input, target, scale)
    shifted, shifted_ms = _timed(degrade(cut(photo, scale, shift), scale, degradation, rng), target, scale)
    swapped = check_example(input, disguise(other, target), scale)
    flipped = check_example(FLIPS[rng.integers(len(FLIPS))](input), target, scale)
    return {
        "flagged": bool(sound),
        "shifted": any(found.kind == "misaligned" and math.dist(found.shift, shift) < 1 for found in shifted),
        "swapped": any(found.kind == "mismatched" for found in swapped),
        "flipped": any(found.kind == "mismatched" for found in flipped),
        "sound ms": sound_ms,
        "shifted ms": shifted_ms,
    }


def _timed(input, target, scale):
    start = time.process_time()
    problems = check_example(input, target, scale)
    return problems, (time.process_time() - start) * 1e3


def _row(name, outcomes):
    means = {key: mean(outcome[key] for outcome in outcomes) for key in outcomes[0]}
    return {
        "pairs": name,
        "of each kind": str(len(outcomes)),
        **{f"{fault}, found": f"{means[fault]:.1%}" for fault in FAULTS},
        "sound, flagged": f"{means['flagged']:.1%}",
        "ms a sound pair": f"{means['sound ms']:.2f}",
        "ms a shifted pair": f"{means['shifted ms']:.2f}",
    }
