"""Posteriors and measures for the tests of the calibrators."""

import numpy as np

from skcalib._core.energy import standard_score


def distorted(seed, n_sims, n_draws, *, matrix, shift=0.0, root=None):
    """Return draws and truths for which ``matrix`` and ``shift`` are the correction.

    The exact posterior is normal with the covariance ``root @ root.T``.
    """
    rng, n_params = np.random.default_rng(seed), len(matrix)
    noise = rng.normal(size=(n_sims, n_draws + 1, n_params))
    noise = noise if root is None else noise @ root.T
    centre = 2 * rng.normal(size=(n_sims, 1, n_params))
    draws = centre - shift + noise[:, 1:] @ np.linalg.inv(matrix).T
    return draws, centre[:, 0] + noise[:, 0]


def coverage(draws, theta, level=0.9, weight=None):
    """Return each parameter's coverage, which is ``level`` for exact draws."""
    tails = [(1 - level) / 2, (1 + level) / 2]
    low, high = np.quantile(draws, tails, axis=1, method="weibull")
    return np.average((low <= theta) & (theta <= high), axis=0, weights=weight)


def gain(corrected, draws, theta):
    """Return the share by which the energy score improves."""
    return 1 - standard_score(corrected, theta) / standard_score(draws, theta)


def within_correlation(draws):
    """Return the correlations of draws about their own rows' means."""
    residuals = draws - draws.mean(axis=1, keepdims=True)
    return np.corrcoef(residuals.reshape(-1, draws.shape[2]).T)
