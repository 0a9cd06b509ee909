"""Prey and predators that follow a differential equation, counted with noise."""

import numpy as np
from scipy import stats

from skcalib._core.typing import Array
from skcalib.tasks._derivative import complex_step
from skcalib.tasks._ode import solve
from skcalib.tasks._task import Task

_LOG_MEDIANS, _PRIOR_SD = np.array([-0.125, -3, -0.125, -3]), 0.5
_START, _NOISE_SD = (30, 1), 0.1
_LOG_LIMITS = np.log([1e-10, 1e4])


def lotka_volterra() -> Task:
    """Return the task of inferring the four rates, whose posterior is very narrow."""
    priors = [stats.lognorm(_PRIOR_SD, scale=scale) for scale in np.exp(_LOG_MEDIANS)]
    return Task(
        dict(zip(["alpha", "beta", "gamma", "delta"], priors, strict=True)),
        _simulate,
        _log_likelihood,
        name="lotka_volterra",
        vectorized=True,
        grad_log_posterior=_gradient,
        data_shape=(20,),
    )


def _log_populations(theta: Array) -> Array:
    """Return the log prey at times 0, 2.1, ..., 18.9, then the log predators."""
    alpha, beta, gamma, delta = theta.T.copy()
    with np.errstate(divide="ignore", invalid="ignore"):
        u, v = np.log(delta * _START[0]), np.log(beta * _START[1])
        u, v = solve(u, v, alpha, gamma, interval=2.1, n_steps=14)
        path = np.hstack([u - np.log(delta)[:, None], v - np.log(beta)[:, None]])
    path[~np.isfinite(path).all(axis=1)] = np.nan
    return np.clip(path, *_LOG_LIMITS)


def _simulate(theta: Array, rng: np.random.Generator) -> Array:
    return np.exp(rng.normal(_log_populations(theta), _NOISE_SD))


def _log_likelihood(theta: Array, x: Array) -> Array:
    if np.any(x <= 0):
        raise ValueError(f"x must hold positive populations; got {x.min():g}.")
    squares = np.sum((np.log(x) - _log_populations(theta)) ** 2, axis=1)
    constant = np.sum(np.log(x * _NOISE_SD * np.sqrt(2 * np.pi)))
    return np.where(
        np.isnan(squares), -np.inf, -squares / (2 * _NOISE_SD**2) - constant
    )


def _gradient(theta: Array, x: Array) -> Array:
    prior = -(1 + (np.log(theta) - _LOG_MEDIANS) / _PRIOR_SD**2) / theta
    return prior + complex_step(lambda theta: _log_likelihood(theta, x), theta)
