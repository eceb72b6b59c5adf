"""The kernel that rounds a model's results agrees with `as_integers`."""

import numpy as np
import pytest

from cropfeed.loader.evaluation.rounding import round_into
from cropfeed.transforms.tensors import as_integers


@pytest.mark.parametrize("depth", [np.uint8, np.uint16])
def test_values_at_and_beside_every_half_round_alike(depth):
    white = np.iinfo(depth).max
    halves = np.append(np.arange(-3, 2 * white + 3) / (2 * white), [np.inf, -np.inf]).astype(np.float32)
    values = np.dstack([np.nextafter(halves, -1), halves, np.nextafter(halves, 2)]).reshape(2, -1, 3)
    pixels = np.zeros((3, values.shape[1] + 1, 3), depth)
    assert round_into(pixels[1:, 1:], values)
    np.testing.assert_array_equal(pixels, np.pad(as_integers(values, (0, 1), depth), [(1, 0), (1, 0), (0, 0)]))
    values[1, 5, 2] = np.nan
    assert not round_into(pixels[1:, 1:], values)
