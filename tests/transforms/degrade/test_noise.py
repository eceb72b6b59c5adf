"""The noise against SciPy's distributions."""

import numpy as np
import pytest
from making import save
from scipy import stats

import cropfeed
from cropfeed.transforms.degrade.noise_kernels import add_gaussian, apply_poisson

SEEDS = np.random.default_rng(0).integers(0, 2**63, 64)


def each_row(kernel, images, parameter):
    for row, seed in zip(images, SEEDS, strict=False):
        kernel(row, np.float32(parameter), seed, 0)


def poisson_counts(value, peak, shape):
    images = np.full(shape, value, np.float32)
    each_row(apply_poisson, images, peak)
    counts = images.astype(np.float64) * np.float32(peak) / 255
    np.testing.assert_allclose(counts, np.rint(counts), atol=0.01)
    return np.rint(counts).ravel()


def assert_fits(values, distribution, edges):
    """Chi-squared over the bins, and each bin alone, which is what shows a wrong tail."""
    edges = np.concatenate([[-np.inf], edges, [np.inf]])
    found, chances = np.histogram(values, edges)[0], np.diff(distribution.cdf(edges))
    assert stats.binom.cdf(found, len(values), chances).min() > 1e-6
    assert stats.binom.sf(found - 1, len(values), chances).min() > 1e-6
    wanted = chances * len(values)
    if (large := wanted > 10).sum() > 1:
        assert stats.chi2.sf(((found - wanted)[large] ** 2 / wanted[large]).sum(), large.sum()) > 1e-5


def test_gaussian_noise_is_normal_out_to_five_deviations():
    images = np.zeros((64, 400_001), np.float32)
    each_row(add_gaussian, images, 3)
    values = images.ravel() / 3
    assert_fits(values, stats.norm, np.linspace(-5.2, 5.2, 105))
    assert 5 < np.abs(values).max() < 6.8
    assert images[:, -1].all()


@pytest.mark.parametrize("peak", [0.001, 0.1, 1, 9, 30, 50, 1000, 10_000])
@pytest.mark.parametrize("value", [1, 100, 255, 77.4, 300])
@pytest.mark.parametrize("shape", [(8, 400_000), (64, 250)], ids=["tables", "direct"])
def test_poisson_noise_is_poisson_tails_included(peak, value, shape):
    distribution = stats.poisson(np.float32(peak) * np.float64(np.float32(value)) / 255)
    tails = np.logspace(-7, -1, 13)
    edges = np.unique(distribution.ppf([*tails, *np.linspace(0.1, 0.9, 33), *1 - tails])) + 0.5
    assert_fits(poisson_counts(value, peak, shape), distribution, edges)


def test_the_direct_poisson_sampler_has_the_right_tails():
    for mean in (3, 12, 200_000_000 / 255):
        distribution = stats.poisson(mean)
        edges = np.unique(distribution.ppf(stats.norm.cdf(np.linspace(-4.8, 4.8, 49)))) + 0.5
        images = np.full((8, 400_000), 0.5, np.float32)
        each_row(apply_poisson, images, mean * 510)
        assert_fits(np.rint(images.ravel().astype(np.float64) * mean * 2), distribution, edges)


def test_black_and_negative_values_get_no_photons():
    assert not poisson_counts(0, 50, (2, 100_000)).any()
    assert not poisson_counts(-5, 50, (2, 100_000)).any()


@pytest.fixture(scope="module")
def flat(tmp_path_factory):
    source, out = tmp_path_factory.mktemp("flat"), tmp_path_factory.mktemp("out")
    for name in "ab":
        save(source / f"{name}.png", np.full((128, 128, 3), 120, np.uint8))
    cropfeed.build("denoise", source, out, min_size=128)
    return cropfeed.open(out)


@pytest.mark.parametrize("step", [cropfeed.GaussianNoise(25), cropfeed.PoissonNoise(30)], ids=repr)
def test_noise_is_uncorrelated_in_every_direction(flat, step):
    def noise(**options):
        batches = flat.batches(crop=128, batch_size=4, degrade=step, outputs=("input", "input2"), **options)
        return np.array([batches[number] for number in range(3)], np.float64) - 120 / 255

    # Degradation, copy, image, row, column, channel.
    field = noise()
    pairs = [
        (field.take(range(lag, size), axis), field.take(range(size - lag), axis))
        for axis, size in enumerate(field.shape)
        for lag in {1, 2, size // 2} & set(range(1, size))
    ]
    pairs += [(field, noise(seed=1)), (field, noise(start_pass=1)), (field, noise(shard=(1, 1000)))]
    for first, second in pairs:
        for power in (1, 2):
            correlation = np.corrcoef(first.ravel() ** power, second.ravel() ** power)[0, 1]
            assert abs(correlation) < 4.5 / np.sqrt(first.size)
    # All lags at once, within one image.
    one = field[0, 0, 0].ravel() / field.std()
    autocorrelation = np.fft.irfft(np.abs(np.fft.rfft(one)) ** 2)[1:] / len(one)
    assert np.abs(autocorrelation).max() < 6 / np.sqrt(len(one))


def test_each_image_and_each_copy_draws_its_own_parameter(flat):
    outputs = ("input", "input2", "info")
    first, second, info = flat.batches(crop=64, batch_size=300, outputs=outputs, value_range=(0, 255))[0]
    sigmas = info["parameters"]["sigma"], info["parameters2"]["sigma"]
    for images, sigma in zip((first, second), sigmas, strict=True):
        assert stats.kstest(sigma, stats.uniform(0, 50).cdf).pvalue > 0.001
        np.testing.assert_allclose(images.std(axis=(1, 2, 3)), sigma, rtol=0.04)
    assert abs(np.corrcoef(*sigmas)[0, 1]) < 0.2
