"""A neuron's spikes as a logistic regression on the recent stimulus."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import linalg, optimize, stats
from scipy.special import expit

from skcalib._core.typing import Array
from skcalib.tasks._reference.mixture import Mixture
from skcalib.tasks._reference.rejection import accept, adapt
from skcalib.tasks._task import Task

_N_TIMES, _N_LAGS = 100, 9


def _design() -> Array:
    # The benchmark fixed the stimulus by this seed, in single precision.
    stimulus = np.random.RandomState(42).standard_normal(_N_TIMES).astype(np.float32)
    lagged = linalg.toeplitz(stimulus, np.zeros(_N_LAGS))
    return np.column_stack([np.ones(_N_TIMES), lagged])


def _precision() -> Array:
    """Return the prior's precision, which penalises a rough filter."""
    diagonal = np.diag(1 + np.sqrt(np.arange(_N_LAGS) / _N_LAGS))
    difference = diagonal - 2 * np.eye(_N_LAGS, k=-1) + np.eye(_N_LAGS, k=-2)
    return linalg.block_diag(0.5, difference.T @ difference)


_DESIGN, _PRECISION = _design(), _precision()


def bernoulli_glm() -> Task:
    """Return the task whose data are the ten sufficient statistics."""
    return _task("bernoulli_glm", _simulate_summaries, _check_summaries, 1 + _N_LAGS)


def bernoulli_glm_raw() -> Task:
    """Return the task whose data are the 100 spikes themselves."""
    return _task("bernoulli_glm_raw", _simulate_spikes, _summarise, _N_TIMES)


def _task(name: str, simulator: Callable, summarise: Callable, size: int) -> Task:
    return Task(
        stats.multivariate_normal(cov=np.linalg.inv(_PRECISION)),
        simulator,
        partial(_log_likelihood, summarise=summarise),
        name=name,
        vectorized=True,
        grad_log_posterior=partial(_gradient, summarise=summarise),
        reference=partial(_reference, summarise=summarise),
        parameter_names=["offset", *(f"filter_{j + 1}" for j in range(_N_LAGS))],
        data_shape=(size,),
    )


def _simulate_spikes(theta: Array, rng: np.random.Generator) -> Array:
    chance = expit(theta @ _DESIGN.T)
    return np.heaviside(chance - rng.random(chance.shape), 0)


def _simulate_summaries(theta: Array, rng: np.random.Generator) -> Array:
    return _simulate_spikes(theta, rng) @ _DESIGN


def _summarise(x: Array) -> Array:
    if not np.isin(x, (0, 1)).all():
        raise ValueError("x must hold only 0 and 1 for task 'bernoulli_glm_raw'.")
    return x @ _DESIGN


def _check_summaries(x: Array) -> Array:
    if not 0 <= x[0] <= _N_TIMES:
        raise ValueError(
            f"x[0] is the number of spikes, from 0 to {_N_TIMES}; got {x[0]:g}."
        )
    return x


def _log_likelihood(theta: Array, x: Array, summarise: Callable) -> Array:
    return theta @ summarise(x) - np.logaddexp(0, theta @ _DESIGN.T).sum(axis=1)


def _gradient(theta: Array, x: Array, summarise: Callable) -> Array:
    return summarise(x) - expit(theta @ _DESIGN.T) @ _DESIGN - theta @ _PRECISION


def _reference(
    x: Array, n_draws: int, rng: np.random.Generator, summarise: Callable
) -> Array:
    """Start from the Laplace approximation: a log-concave posterior has one mode."""

    def log_density(theta: Array) -> Array:
        penalty = np.sum(theta @ _PRECISION * theta, axis=1) / 2
        return _log_likelihood(theta, x, summarise) - penalty

    def curvature(theta: Array) -> Array:
        chance = expit(_DESIGN @ theta)
        return _DESIGN.T * (chance * (1 - chance)) @ _DESIGN + _PRECISION

    mode = optimize.minimize(
        lambda theta: -log_density(theta[None])[0],
        np.zeros(len(_PRECISION)),
        jac=lambda theta: -_gradient(theta, x, summarise),
        hess=curvature,
        method="trust-exact",
    ).x
    root = np.linalg.cholesky(np.linalg.inv(curvature(mode)))
    proposal = adapt(
        log_density, Mixture(np.ones(1), mode[None], root[None]), 3000, rng
    )
    return accept(log_density, proposal, n_draws, rng).draws
