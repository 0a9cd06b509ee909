"""Simulations whose exact posterior is known, shared by the tests."""

import numpy as np


def gaussian(seed, n_sims=200, n_draws=50, n_params=2, *, shift=0.0, scale=1.0):
    """Return draws, theta and data for theta ~ N(0, I), data ~ N(theta, I).

    The draws are exact, but for a ``shift`` in posterior sds and a ``scale``.
    """
    rng = np.random.default_rng(seed)
    theta = rng.normal(size=(n_sims, n_params))
    data = theta + rng.normal(size=theta.shape)
    noise = rng.normal(size=(n_sims, n_draws, n_params))
    return data[:, None] / 2 + np.sqrt(0.5) * (shift + scale * noise), theta, data


def autoregressive(rng, shape, coefficient):
    """Return standard normal AR(1) chains that run along axis 1."""
    chains = rng.normal(size=shape)
    for t in range(1, shape[1]):
        chains[:, t] *= np.sqrt(1 - coefficient**2)
        chains[:, t] += coefficient * chains[:, t - 1]
    return chains
