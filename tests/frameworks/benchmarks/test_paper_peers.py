"""The DataLoaders that the suite `papers` times serve what cropfeed serves."""

import contextlib
from itertools import islice

import numpy as np
import pytest
from making import write_images
from paper_recipes.page import ENTRIES, Reader

from benchmarks.papers import suite, turn


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("papers")
    # The peer of evaluation takes only clips of one size.
    sizes = {"BIx4": (8, 12), "GT": (32, 48)}
    write_images(folder / "Vid4", {f"{role}/a/{t}.png": size for role, size in sizes.items() for t in range(5)})
    with contextlib.chdir(folder):
        yield Reader()


def test_every_recipe_is_timed():
    assert set(ENTRIES) - set(suite.RECIPES) == {"drunet_test"}


@pytest.mark.parametrize("name", suite.RECIPES)
def test_a_peer_s_batches_have_the_same_shapes_and_spread(page, name):
    def outputs(start):
        batches = [batch if isinstance(batch, tuple) else (batch,) for batch in islice(start(name), steps)]
        # The last output of these two is a label, which each gives in its own form.
        return [np.concatenate(part) for part in list(zip(*batches, strict=True))[: 2 if has_label else None]]

    page[name]
    steps, has_label = 1 if "basicvsr" in name else 12, name in ("fbcnn", "promptir")
    for ours, theirs in zip(outputs(turn.through_torch), outputs(turn.through_peer), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert ours.mean() == pytest.approx(theirs.mean(), abs=0.08)
        assert ours.std() == pytest.approx(theirs.std(), abs=0.08)


def test_a_ring_of_buffers_changes_no_batch(page):
    page["compressai"]
    plain, ring = (islice(turn.through_peer("compressai", has_ring), 40) for has_ring in (False, True))
    assert all(np.array_equal(one, other) for (one,), (other,) in zip(plain, ring, strict=True))
