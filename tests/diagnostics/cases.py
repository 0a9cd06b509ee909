"""Exact and faulty posteriors for the validators' tests."""

import numpy as np
from scipy.stats import norm


def exact(law, rng, n_sims=60, n_draws=19, n_params=2):
    """Return draws, theta and data; the parameters are strongly correlated."""
    data = rng.normal(size=(n_sims, 1, n_params))
    shape = (n_sims, n_draws + 1, n_params)
    z = 0.4 * rng.normal(size=shape) + rng.normal(size=(*shape[:2], 1))
    members = {
        "normal": lambda: data + z,
        "skewed": lambda: np.exp(data + z),
        "coins": lambda: z > data,
        "bimodal": lambda: np.where(z > data, 2, -2) + 0.3 * rng.normal(size=shape),
    }[law]()
    return members[:, 1:], members[:, 0], data[:, 0]


def from_proposal(rng, n_sims=60, n_draws=19, shift=0.0):
    """The prior is N(0, 1), but the truths come from N(1, 1.5**2)."""
    theta = rng.normal(1, 1.5, size=(n_sims, 1))
    data = theta + rng.normal(size=theta.shape)
    noise = shift + rng.normal(size=(n_sims, n_draws, 1))
    draws = data[:, None] / 2 + np.sqrt(0.5) * noise
    members = np.hstack([theta, draws[..., 0]])
    return draws, theta, data, norm.logpdf(members, 1, 1.5) - norm.logpdf(members)


def log_densities(draws, theta, mean, sd):
    return {
        "log_prob": norm.logpdf(draws, mean[:, None], sd).sum(axis=2),
        "log_prob_true": norm.logpdf(theta, mean, sd).sum(axis=1),
    }
