"""A model whose posterior is N(x / 2, I / 2), shared by the algorithms' tests."""

import numpy as np
from scipy import stats

PRIOR = [stats.norm(), stats.norm()]
OBSERVED = np.array([1.5, -1.0])


def simulator(theta, rng):
    return theta + rng.normal(size=theta.shape)


def simulations(n, seed=0):
    rng = np.random.default_rng(seed)
    theta = rng.normal(size=(n, 2))
    return simulator(theta, rng), theta


def assert_near_posterior(draws, tolerance):
    """The prior would be off by 0.75 in the first mean, and by 0.29 in each sd."""
    np.testing.assert_allclose(draws.mean(axis=0), OBSERVED / 2, atol=tolerance)
    np.testing.assert_allclose(draws.std(axis=0), 0.5**0.5, atol=0.6 * tolerance)
