"""Probabilistic regressors of the parameters on the data, as posteriors."""

from typing import Any

import numpy as np
from scipy.stats import norm
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags

from skcalib._core.random import draw_seed
from skcalib._core.typing import Array
from skcalib.interop import draws_from, gaussian_from, is_gaussian


def is_regressor(sampler: Any) -> bool:
    """Tell whether a sampler is a scikit-learn estimator, which has to be fitted."""
    return hasattr(sampler, "fit") and hasattr(sampler, "get_params")


def fit_regressors(
    regressor: Any, data: Array, theta: Array, rng: np.random.Generator
) -> list[Any]:
    """Fit a clone for each parameter, or one for all if it has several outputs."""
    if isinstance(regressor, FrozenEstimator):
        return [regressor]
    together = theta.shape[1] > 1 and get_tags(regressor).target_tags.multi_output
    # Left as None, these would read NumPy's global generator.
    unseeded = [
        key
        for key, value in regressor.get_params().items()
        if key.rpartition("__")[2] == "random_state" and value is None
    ]
    return [
        clone(regressor)
        .set_params(**{key: draw_seed(rng) for key in unseeded})
        .fit(data, target)
        for target in ([theta] if together else theta.T)
    ]


def sample_regressors(
    regressors: list[Any], data: Array, n_draws: int, rngs: list[np.random.Generator]
) -> Array:
    """Return (n_sims, n_draws, n_params), each row by its own generator."""
    if is_gaussian(regressors[0]):
        mean, std = _moments(regressors, data)
        noise = [rng.standard_normal((n_draws, mean.shape[2])) for rng in rngs]
        return mean + std * np.array(noise)
    fits = [
        [draws_from(r, row[None], n_draws=n_draws, rng=rng)[0][0] for r in regressors]
        for row, rng in zip(data, rngs, strict=True)
    ]
    return np.array([np.hstack(fit) for fit in fits])


def regressors_log_prob(regressors: list[Any], data: Array, theta: Array) -> Array:
    """Return the log density (n_sims, m) at theta (n_sims, m, n_params)."""
    mean, std = _moments(regressors, data)
    if theta.shape[2] != mean.shape[2]:
        raise ValueError(
            f"theta must have {mean.shape[2]} parameter(s) along its last axis; got "
            f"{theta.shape[2]}."
        )
    return norm.logpdf(theta, mean, std).sum(axis=2)


def _moments(regressors: list[Any], data: Array) -> Array:
    """Return the means and the sds, each (n_sims, 1, n_params)."""
    parts = [gaussian_from(regressor, data) for regressor in regressors]
    return np.concatenate(parts, axis=2)[:, :, None]
