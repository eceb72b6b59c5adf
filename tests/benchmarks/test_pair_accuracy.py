"""The benchmark of the pair checks, on faults planted in the photographs that scikit-image ships."""

from itertools import product

import numpy as np
import pytest
from making import save
from planting import DEGRADATIONS
from skimage import data

from benchmarks.auditing import pairs
from benchmarks.settings import Settings


@pytest.fixture(scope="module")
def photos():
    return [data.astronaut(), data.coffee(), data.chelsea(), data.rocket(), data.immunohistochemistry()]


def test_planted_faults_are_found_and_good_pairs_pass(photos):
    rng = np.random.default_rng(0)
    outcomes = [
        pairs.try_faults(photos[number % 5], photos[(number + 1) % 5], scale, degradation, rng)
        for number, (degradation, scale, _) in enumerate(product(DEGRADATIONS, pairs.SCALES, range(2)))
    ]
    assert not any(outcome["flagged"] for outcome in outcomes)
    for fault in pairs.FAULTS:
        assert np.mean([outcome[fault] for outcome in outcomes]) >= 0.95, fault


def test_the_benchmark_prints_its_table(photos, tmp_path, capsys):
    for number, photo in enumerate(photos[:2]):
        save(tmp_path / f"{number}.png", photo[:200, 100:300])
    pairs.run(Settings(tmp_path, tmp_path, rounds=1, seconds=1))
    assert f"| all | {2 * len(DEGRADATIONS)} |" in capsys.readouterr().out
