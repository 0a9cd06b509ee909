"""A location seen through noise that is broad or narrow with equal probability."""

import numpy as np
from scipy import stats
from scipy.special import logsumexp, softmax

from skcalib._core.typing import Array
from skcalib.tasks._models.normal import truncated_normal
from skcalib.tasks._task import Task

_LIMIT = 10
_SDS = np.array([1.0, 0.1])


def gaussian_mixture() -> Task:
    """Return the task whose posterior is a spike on a slab, cut to the prior's box."""
    return Task(
        dict.fromkeys(["theta_1", "theta_2"], stats.uniform(-_LIMIT, 2 * _LIMIT)),
        _simulate,
        _log_likelihood,
        name="gaussian_mixture",
        vectorized=True,
        grad_log_posterior=_gradient,
        reference=_reference,
        data_shape=(2,),
    )


def _simulate(theta: Array, rng: np.random.Generator) -> Array:
    # One component for each simulation, shared by its two coordinates.
    return rng.normal(theta, rng.choice(_SDS, (len(theta), 1)))


def _log_components(theta: Array, x: Array) -> Array:
    squares = np.sum((x - theta) ** 2, axis=1, keepdims=True)
    return -squares / (2 * _SDS**2) - np.log(4 * np.pi * _SDS**2)


def _log_likelihood(theta: Array, x: Array) -> Array:
    return logsumexp(_log_components(theta, x), axis=1)


def _gradient(theta: Array, x: Array) -> Array:
    precision = softmax(_log_components(theta, x), axis=1) @ _SDS**-2
    return precision[:, None] * (x - theta)


def _reference(x: Array, n_draws: int, rng: np.random.Generator) -> Array:
    level = rng.random((n_draws, 1, 2))
    draws, log_mass = truncated_normal(level, x, _SDS[:, None], _LIMIT)
    # The box cuts more from one component than from the other.
    component = rng.choice(2, n_draws, p=softmax(log_mass.sum(axis=1)))
    return draws[np.arange(n_draws), component]
