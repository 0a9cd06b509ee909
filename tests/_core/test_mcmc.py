import numpy as np
import pytest
from scipy import stats

from skcalib._core.mcmc import metropolis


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

    # Each chain's mean is as good as that of some hundred independent draws.
    assert np.std((chains.draws.mean(axis=2) - mean) / sd) < 0.12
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


def test_a_chain_stranded_outside_the_support_gives_no_draws_there():
    def log_density(z):
        return np.where(np.abs(z[..., 0]) < 1, 0, -np.inf)

    start, rng = np.array([[[0.0], [0.5], [1e6]]]), np.random.default_rng(0)
    chains = metropolis(log_density, start, n_warmup=50, n_steps=5, rng=rng)
    assert np.abs(chains.draws).max() < 1


def test_a_data_set_without_support_raises():
    def log_density(z):
        return np.array([[0.0], [-np.inf]]) - z[..., 0] ** 2

    rng = np.random.default_rng(0)
    with pytest.raises(RuntimeError, match="data set 1"):
        metropolis(log_density, np.zeros((2, 4, 1)), n_warmup=50, n_steps=5, rng=rng)
