"""Ten means seen through Gaussian noise, under a Gaussian or a uniform prior."""

import numpy as np
from scipy import stats

from skcalib._core.typing import Array
from skcalib.tasks._models.normal import truncated_normal
from skcalib.tasks._task import Task

_NAMES = [f"theta_{j}" for j in range(1, 11)]
_VARIANCE = 0.1  # Of the noise, and of the Gaussian prior.
_SD = np.sqrt(_VARIANCE)


def gaussian_linear() -> Task:
    """Return the task whose posterior is N(x / 2, 0.05 I)."""
    return Task(
        dict.fromkeys(_NAMES, stats.norm(0, _SD)),
        _simulate,
        _log_likelihood,
        name="gaussian_linear",
        vectorized=True,
        grad_log_posterior=_gaussian_gradient,
        reference=_gaussian_reference,
        data_shape=(10,),
    )


def gaussian_linear_uniform() -> Task:
    """Return the task whose posterior is N(x, 0.1 I) cut to the prior's box."""
    return Task(
        dict.fromkeys(_NAMES, stats.uniform(-1, 2)),
        _simulate,
        _log_likelihood,
        name="gaussian_linear_uniform",
        vectorized=True,
        grad_log_posterior=_uniform_gradient,
        reference=_uniform_reference,
        data_shape=(10,),
    )


def _simulate(theta: Array, rng: np.random.Generator) -> Array:
    return rng.normal(theta, _SD)


def _log_likelihood(theta: Array, x: Array) -> Array:
    return stats.norm.logpdf(x, theta, _SD).sum(axis=1)


def _gaussian_gradient(theta: Array, x: Array) -> Array:
    return (x - 2 * theta) / _VARIANCE


def _uniform_gradient(theta: Array, x: Array) -> Array:
    return (x - theta) / _VARIANCE


def _gaussian_reference(x: Array, n_draws: int, rng: np.random.Generator) -> Array:
    return rng.normal(x / 2, _SD / np.sqrt(2), (n_draws, len(x)))


def _uniform_reference(x: Array, n_draws: int, rng: np.random.Generator) -> Array:
    return truncated_normal(rng.random((n_draws, len(x))), x, _SD, 1)[0]
