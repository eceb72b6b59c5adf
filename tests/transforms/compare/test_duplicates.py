"""Fingerprints, and the search among them."""

import cv2
import numpy as np
import pytest
from planting import spoiled_copy
from skimage import data

from cropfeed.transforms.compare import duplicates
from cropfeed.transforms.compare.duplicates import TABLES, find_groups, join_groups, partition
from cropfeed.transforms.image import widen

PHOTOGRAPHS = ("astronaut", "brick", "camera", "chelsea", "coffee", "coins", "grass", "gravel", "moon", "rocket")


def prints_of(images):
    return duplicates.fingerprints([duplicates.thumbnail(np.atleast_3d(image)) for image in images])


def random_prints(count):
    """Of one tone, so that only their patterns tell them apart."""
    prints = np.ones(count, duplicates.FINGERPRINT)
    prints["pattern"] = np.random.default_rng(0).integers(-127, 128, prints["pattern"].shape)
    return prints


@pytest.fixture
def comparisons(monkeypatch):
    counts, are_alike = [], duplicates.are_alike

    def counting(first, second):
        counts.append(len(first))
        return are_alike(first, second)

    monkeypatch.setattr(duplicates, "are_alike", counting)
    return counts


def test_spoiled_copies_are_grouped_with_their_originals_and_with_nothing_else():
    rng = np.random.default_rng(0)
    images = [getattr(data, name)() for name in PHOTOGRAPHS]
    images = [part for image in images for half in np.array_split(image, 2) for part in np.array_split(half, 2, 1)]
    files = [np.frombuffer(spoiled_copy(image, rng), np.uint8) for image in images * 3]
    groups = find_groups(prints_of(images + [cv2.imdecode(file, cv2.IMREAD_UNCHANGED) for file in files]))
    assert groups.tolist() == list(range(len(images))) * 4


def test_depth_colour_and_great_size_do_not_matter():
    image = data.astronaut()
    others = [widen(image), cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.resize(image, (1500, 2100))]
    assert duplicates.are_alike(prints_of([image] * 3), prints_of(others)).all()


def test_a_flat_image_has_no_pattern():
    images = [np.full((1, 1, 3), 9, np.uint8), np.zeros((700, 3, 1), np.uint16), data.moon()]
    assert duplicates.has_pattern(prints_of(images)).tolist() == [False, False, True]


def test_a_thousand_copies_take_a_thousand_comparisons(comparisons):
    assert not find_groups(random_prints(1).repeat(1000)).any()
    assert sum(comparisons) == 999


def test_unlike_pictures_are_not_all_compared(comparisons):
    assert find_groups(random_prints(10_000)).tolist() == list(range(10_000))
    assert sum(comparisons) < 2 * TABLES * 10_000


def test_parts_together_find_what_one_search_finds():
    prints = np.tile(random_prints(200), 2)
    groups = np.arange(400)
    for part, positions in partition(prints, 50):
        assert len(positions) < 400
        groups = join_groups(groups, positions, positions[find_groups(prints[positions], part, 50)])
    assert groups.tolist() == list(range(200)) * 2


def test_a_long_chain_of_links_is_one_group():
    order = np.random.default_rng(0).permutation(5000)
    assert not join_groups(np.arange(5000), order[1:], order[:-1]).any()
