import numpy as np
import pytest
from scipy import signal, stats

from skcalib._core.mcmc import effective_size, metropolis, rhat


def test_each_data_set_gets_its_own_posterior_whatever_the_units():
    rng = np.random.default_rng(0)
    sd = np.array([[1, 1, 1], [1e-3, 1, 30], [0.01, 0.01, 0.01]])[:, None]
    mean = rng.normal(size=(3, 1, 3))
    precision = np.linalg.inv(0.1 * np.eye(3) + 0.9)

    def log_density(z):
        standard = (z - mean) / sd
        return -np.sum(standard @ precision * standard, axis=-1) / 2

    start = rng.normal(size=(3, 16, 3))
    chains = metropolis(log_density, start, n_warmup=800, n_steps=500, rng=rng)

    assert rhat(chains.draws).max() < 1.03
    assert effective_size(chains.draws).min() > 1500
    for draws in (chains.draws.reshape(3, -1, 3) - mean) / sd:
        np.testing.assert_allclose(draws.mean(axis=0), 0, atol=0.1)
        np.testing.assert_allclose(np.cov(draws.T), 0.1 * np.eye(3) + 0.9, atol=0.13)


def test_a_skewed_target_is_exact_and_nan_is_never_entered():
    rng = np.random.default_rng(0)
    calls = []

    def log_density(z):
        calls.append(1)
        with np.errstate(invalid="ignore"):
            return (np.log(z) - z)[..., 0]

    start = rng.normal(1, 1, (400, 8, 1))
    chains = metropolis(log_density, start, n_warmup=100, n_steps=10, thin=3, rng=rng)

    assert (
        stats.kstest(chains.draws[:, :, -1].ravel(), stats.gamma(2).cdf).pvalue > 1e-4
    )
    assert len(calls) == 131


def test_a_data_set_without_support_raises():
    def log_density(z):
        return np.array([[0.0], [-np.inf]]) - z[..., 0] ** 2

    rng = np.random.default_rng(0)
    with pytest.raises(RuntimeError, match="data set 1"):
        metropolis(log_density, np.zeros((2, 4, 1)), n_warmup=50, n_steps=5, rng=rng)


def autoregressive(coefficient, shape):
    noise = np.random.default_rng(0).normal(size=shape)
    return signal.lfilter([1], [1, -coefficient], noise, axis=-2)


@pytest.mark.parametrize("coefficient", [0, 0.5, 0.9])
def test_effective_size_of_an_autoregression(coefficient):
    size = effective_size(autoregressive(coefficient, (2, 8, 4000, 1)))
    expected = 32_000 * (1 - coefficient) / (1 + coefficient)
    np.testing.assert_allclose(size, np.full((2, 1), expected), rtol=0.25)


def test_rhat_sees_location_scale_and_frozen_chains():
    draws = autoregressive(0, (4, 1000, 4))
    draws[0, :, 1] += 2
    draws[0, :, 2] *= 5
    draws[:, :, 3] = 1

    values = rhat(draws)

    assert values[0] < 1.01
    assert np.all(values[1:] > 1.1)
    assert effective_size(draws)[3] < 10


@pytest.mark.peers
def test_diagnostics_agree_with_arviz():
    import arviz

    draws = autoregressive(0.8, (4, 1000, 1)) + np.arange(4)[:, None, None] / 10
    np.testing.assert_allclose(rhat(draws), arviz.rhat(draws[..., 0]), rtol=1e-6)
    np.testing.assert_allclose(
        effective_size(draws), arviz.ess(draws[..., 0]), rtol=0.03
    )
