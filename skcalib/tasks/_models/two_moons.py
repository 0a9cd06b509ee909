"""A noisy half circle, shifted by parameters whose sum has an unknown sign."""

import numpy as np
from scipy import stats

from skcalib._core.typing import Array
from skcalib.tasks._task import Task

_RADIUS, _SD, _OFFSET = 0.1, 0.01, 0.25


def two_moons() -> Task:
    """Return the task whose posterior is two thin crescents."""
    return Task(
        _prior(),
        _simulate,
        _log_likelihood,
        name="two_moons",
        vectorized=True,
        grad_log_posterior=_gradient,
        reference=_reference,
        data_shape=(2,),
    )


def _prior() -> dict[str, object]:
    return dict.fromkeys(["theta_1", "theta_2"], stats.uniform(-1, 2))


def _shift(theta: Array) -> Array:
    first, second = theta.T / np.sqrt(2)
    return np.column_stack([_OFFSET - np.abs(first + second), second - first])


def _noise(n: int, rng: np.random.Generator) -> Array:
    angle, radius = rng.uniform(-np.pi / 2, np.pi / 2, n), rng.normal(_RADIUS, _SD, n)
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])


def _simulate(theta: Array, rng: np.random.Generator) -> Array:
    return _shift(theta) + _noise(len(theta), rng)


def _log_likelihood(theta: Array, x: Array) -> Array:
    u, v = (x - _shift(theta)).T
    radius = np.where(u > 0, np.hypot(u, v), 1)
    density = stats.norm.logpdf(radius, _RADIUS, _SD) - np.log(np.pi * radius)
    return np.where(u > 0, density, -np.inf)


def _gradient(theta: Array, x: Array) -> Array:
    u, v = (x - _shift(theta)).T
    radius = np.hypot(u, v)
    slope = ((_RADIUS - radius) / _SD**2 - 1 / radius) / (radius * np.sqrt(2))
    u = u * np.sign(theta.sum(axis=1))
    return np.column_stack([slope * (u + v), slope * (u - v)])


def _reference(x: Array, n_draws: int, rng: np.random.Generator) -> Array:
    """Draw the noise, solve for theta, and keep the solutions inside the prior."""
    kept, n_kept, size = [], 0, 2 * n_draws + 100
    for _ in range(60):
        shift = x - _noise(size, rng)
        total, gap = _OFFSET - shift[:, 0], shift[:, 1]
        possible = (total >= 0) & (total + np.abs(gap) <= np.sqrt(2))
        total, gap = total[possible], gap[possible]
        total *= rng.choice([-1, 1], len(total))
        kept.append(np.column_stack([total - gap, total + gap]) / np.sqrt(2))
        n_kept += len(total)
        if n_kept >= n_draws:
            return np.concatenate(kept)[:n_draws]
        size = min(2 * size, 2**18)
    # At the rim of what the model can give, nearly every solution is outside the prior.
    task = Task(_prior(), _simulate, _log_likelihood, vectorized=True)
    return task.reference_posterior(x, n_draws=n_draws, random_state=rng)
