"""Simple likelihood, complex posterior: four points from a bivariate normal."""

from functools import cache

import numpy as np
from scipy import stats

from skcalib._core.typing import Array
from skcalib.interop import as_prior
from skcalib.tasks._models.derivative import complex_step
from skcalib.tasks._models.normal import truncated_normal
from skcalib.tasks._reference.general import general_reference
from skcalib.tasks._reference.tempering import Target
from skcalib.tasks._task import Task

_LIMIT = 3
_JITTER = 1e-6  # Added to both variances.
_N_POINTS, _N_DISTRACTORS, _N_COMPONENTS = 4, 92, 20


def slcp() -> Task:
    """Return the task whose posterior has four mirrored modes and sharp edges."""
    return Task(
        _prior(),
        _simulate,
        _log_likelihood,
        name="slcp",
        vectorized=True,
        grad_log_posterior=_gradient,
        reference=_reference,
        data_shape=(2 * _N_POINTS,),
    )


def slcp_distractors() -> Task:
    """Return SLCP with its 8 values shuffled among 92 that are pure noise."""
    return Task(
        _prior(),
        _simulate_distracted,
        _log_likelihood,
        name="slcp_distractors",
        vectorized=True,
        grad_log_posterior=_gradient,
        reference=_reference,
        data_shape=(2 * _N_POINTS + _N_DISTRACTORS,),
    )


def _prior() -> dict[str, object]:
    names = [f"theta_{j}" for j in range(1, 6)]
    return dict.fromkeys(names, stats.uniform(-_LIMIT, 2 * _LIMIT))


def _cholesky(shape: Array) -> tuple[Array, Array, Array]:
    """Return L11, L21 and L22 of the covariance given by the last three parameters."""
    first, second = shape[:, 0] ** 2, shape[:, 1] ** 2
    top = np.sqrt(first**2 + _JITTER)
    cross = np.tanh(shape[:, 2]) * first * second / top
    return top, cross, np.sqrt(second**2 + _JITTER - cross**2)


def _simulate(theta: Array, rng: np.random.Generator) -> Array:
    top, cross, bottom = _cholesky(theta[:, 2:])
    u, v = rng.standard_normal((2, _N_POINTS, len(theta)))
    points = np.stack([theta[:, 0] + top * u, theta[:, 1] + cross * u + bottom * v])
    return points.T.reshape(len(theta), 2 * _N_POINTS)


def _log_likelihood(theta: Array, x: Array) -> Array:
    first, second = _points(x).T[..., None]
    top, cross, bottom = _cholesky(theta[:, 2:])
    u = (first - theta[:, 0]) / top
    v = (second - theta[:, 1] - cross * u) / bottom
    squares = np.sum(u**2 + v**2, axis=0)
    return -squares / 2 - _N_POINTS * np.log(2 * np.pi * top * bottom)


def _gradient(theta: Array, x: Array) -> Array:
    return complex_step(lambda theta: _log_likelihood(theta, x), theta)


def _reference(x: Array, n_draws: int, rng: np.random.Generator) -> Array:
    """Sample one of the four mirror images, in coordinates that have no funnel.

    The spread of the mean follows the unknown variances over orders of magnitude. So
    the first mean is replaced by its level in its law given the covariance, and the
    second is integrated out and drawn last.
    """
    centre = _points(x).mean(axis=0)
    first, second = (_points(x) - centre).T[..., None]

    def complete(rows: Array, level: Array) -> tuple[Array, Array]:
        """Return theta and the log density of rows (level, theta_3, _4, _5)."""
        top, cross, bottom = _cholesky(rows[:, 1:])
        u = first / top
        squares = np.sum(u**2 + ((second - cross * u) / bottom) ** 2, axis=0)
        log_density = -squares / 2 - (_N_POINTS - 1) * np.log(top * bottom)
        root = np.sqrt(_N_POINTS)
        mean_1, mass_1 = truncated_normal(rows[:, 0], centre[0], top / root, _LIMIT)
        expected = centre[1] + cross / top * (mean_1 - centre[0])
        mean_2, mass_2 = truncated_normal(level, expected, bottom / root, _LIMIT)
        theta = np.column_stack([mean_1, mean_2, rows[:, 1:]])
        return theta, log_density + mass_1 + mass_2

    bounds = np.array(
        [[0, 1], [0, _LIMIT], [0, _LIMIT], [-_LIMIT, _LIMIT]], dtype=float
    )
    prior = as_prior(stats.uniform(bounds[:, 0], bounds[:, 1] - bounds[:, 0]))
    target = Target(prior, lambda rows: complete(rows, np.array(0.5))[1], bounds)
    rows = general_reference(target, n_draws, rng, n_particles=1000)
    theta = complete(rows, rng.random(n_draws))[0]
    theta[:, 2:4] *= rng.choice([-1, 1], (n_draws, 2))
    return theta


@cache
def _distractor_law() -> tuple[Array, Array, Array]:
    """Return the locations and scale factors of the noise, and the shuffle."""
    # The benchmark fixed them by this seed and this order of calls.
    legacy, size = np.random.RandomState(42), _N_DISTRACTORS
    locations = 15 * legacy.standard_normal((_N_COMPONENTS, size))
    factors = np.empty((_N_COMPONENTS, size, size))
    for factor in factors:
        lower = np.tril(legacy.standard_normal((size, size)))
        factor[:] = 3 * (lower + np.diag(np.exp(legacy.standard_normal(size))))
    return locations, factors, legacy.permutation(2 * _N_POINTS + size)


def _simulate_distracted(theta: Array, rng: np.random.Generator) -> Array:
    locations, factors, shuffle = _distractor_law()
    n = len(theta)
    points, component = _simulate(theta, rng), rng.integers(_N_COMPONENTS, size=n)
    noise = rng.standard_normal((n, _N_DISTRACTORS))
    noise *= np.sqrt(2 / rng.chisquare(2, (n, 1)))
    for k in np.unique(component):
        rows = component == k
        noise[rows] = locations[k] + noise[rows] @ factors[k].T
    return np.hstack([points, noise])[:, shuffle]


def _points(x: Array) -> Array:
    """Return the (4, 2) points in an observation, with or without distractors."""
    if len(x) > 2 * _N_POINTS:
        x = x[np.argsort(_distractor_law()[2])[: 2 * _N_POINTS]]
    return x.reshape(_N_POINTS, 2)
