"""An epidemic among a million people, seen through ten samples of 1,000."""

import numpy as np
from scipy import stats
from scipy.special import gammaln

from skcalib._core.typing import Array
from skcalib.tasks._models.derivative import complex_step
from skcalib.tasks._models.ode import solve
from skcalib.tasks._task import Task

_POPULATION, _N_TESTED = 1e6, 1000
_MEDIANS, _SDS = np.array([0.4, 0.125]), np.array([0.5, 0.2])


def sir() -> Task:
    """Return the task of inferring the contact and recovery rates."""
    priors = map(stats.lognorm, _SDS, (0, 0), _MEDIANS)
    return Task(
        dict(zip(["beta", "gamma"], priors, strict=True)),
        _simulate,
        _log_likelihood,
        name="sir",
        vectorized=True,
        grad_log_posterior=_gradient,
        data_shape=(10,),
    )


def _log_infected(theta: Array) -> Array:
    """Return the log share of infected people on days 0, 17, ..., 153."""
    with np.errstate(divide="ignore", invalid="ignore"):
        log_beta = np.log(theta[:, 0])
        susceptible = log_beta + np.log1p(-1 / _POPULATION)
        infected = log_beta - np.log(_POPULATION)
        zero, n_steps = np.zeros(len(theta)), 6 + 8 * theta[:, 0]
        path = solve(
            susceptible, infected, zero, theta[:, 1], interval=17, n_steps=n_steps
        )
        return path[1] - log_beta[:, None]


def _simulate(theta: Array, rng: np.random.Generator) -> Array:
    share = np.exp(np.minimum(_log_infected(theta), 0))
    solved = np.isfinite(share).all(axis=1, keepdims=True)
    return np.where(solved, rng.binomial(_N_TESTED, np.where(solved, share, 0)), np.nan)


def _log_likelihood(theta: Array, x: Array) -> Array:
    if np.any((x < 0) | (x > _N_TESTED) | (x != np.round(x))):
        raise ValueError(f"x must hold counts from 0 to {_N_TESTED}; got {x}.")
    log_share, rest = _log_infected(theta), _N_TESTED - x
    ways = np.sum(gammaln(_N_TESTED + 1) - gammaln(x + 1) - gammaln(rest + 1))
    with np.errstate(all="ignore"):
        values = ways + log_share @ x + np.log1p(-np.exp(log_share)) @ rest
    return np.where(np.isfinite(values), values, -np.inf)


def _gradient(theta: Array, x: Array) -> Array:
    prior = -(1 + np.log(theta / _MEDIANS) / _SDS**2) / theta
    return prior + complex_step(lambda theta: _log_likelihood(theta, x), theta)
