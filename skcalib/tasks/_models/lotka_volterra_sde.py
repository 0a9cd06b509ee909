"""A stochastic predator-prey model, fitted with an extended Kalman filter."""

from functools import partial

import numpy as np
from scipy import stats

from skcalib._core.blocks import row_blocks
from skcalib._core.bounds import log_jacobian, to_constrained, to_unconstrained
from skcalib._core.settings import check_option
from skcalib._core.typing import Array
from skcalib.tasks._models.approximate import approximate_task, independence_metropolis
from skcalib.tasks._task import Task

_N_TIMES = 30
_INTERVAL = 0.2
_TAU_SCALE = 0.05
_BOUNDS = np.array([(0.1, 4)] * 4 + [(0.01, 0.25)] * 2 + [(0, np.inf)])


def lotka_volterra_sde(*, n_draws: int = 1000, noise: str = "proportional") -> Task:
    """Return the task; ``noise`` is ``"proportional"`` to the state or ``"additive"``.

    The last parameter, tau, is the filter's observation noise. The simulator has none.
    """
    additive = check_option(noise, "noise", ["proportional", "additive"]) == "additive"
    names = ["beta1", "beta2", "beta3", "beta4", "sigma1", "sigma2"]
    prior = {
        name: stats.uniform(low, high - low)
        for name, (low, high) in zip(names, _BOUNDS[:-1], strict=True)
    }
    return approximate_task(
        "lotka_volterra_sde",
        prior | {"tau": stats.halfnorm(scale=_TAU_SCALE)},
        partial(_simulate, additive),
        partial(_filter_draws, additive),
        [1.5, 1.0, 3.0, 1.0, 0.1, 0.1, 0.0],
        n_draws,
    )


def _simulate(additive: bool, theta: Array, rng: np.random.Generator) -> Array:
    """Take Euler-Maruyama steps of 0.001, with the drift acting on the logarithm."""
    n_steps = 200
    h = _INTERVAL / n_steps
    b1, b2, b3, b4 = theta.T[:4]
    sigma = theta.T[4:6]
    growth, coupling = h * np.array([b1, -b3]), h * np.array([-b2, b4])
    state = np.ones((2, len(theta)))
    path = np.empty((len(theta), _N_TIMES, 2))
    for time in range(_N_TIMES):
        shocks = np.sqrt(h) * sigma * rng.standard_normal((n_steps, *state.shape))
        if additive:
            # Reflected at zero, since a negative population explodes.
            for shock in shocks:
                state = np.abs(state * np.exp(growth + coupling * state[::-1]) + shock)
        else:
            for shock in shocks + growth - h * sigma**2 / 2:
                state *= np.exp(shock + coupling * state[::-1])
        path[:, time] = state.T
    return path


def filter_log_likelihood(additive: bool, theta: Array, data: Array) -> Array:
    """Return the filter's value (n_sets, k) at ``theta`` (n_sets, k, 7).

    It leaves out a constant, and is NaN where a predicted covariance is not positive
    definite. The 2 x 2 algebra is written out, which is many times faster.
    """
    n_steps = 4
    h = _INTERVAL / n_steps
    b1, b2, b3, b4 = (h * theta[..., j] for j in range(4))
    q1, q2, r = h * theta[..., 4] ** 2, h * theta[..., 5] ** 2, theta[..., 6] ** 2
    x = y = np.ones_like(r)
    pxx, pxy, pyy = 0.01 * x, 0 * x, 0.01 * x
    total = np.zeros_like(r)
    for seen_x, seen_y in data.transpose(1, 2, 0)[..., None]:
        for _ in range(n_steps):
            jxx, jxy, jyx, jyy = b1 - b2 * y, -b2 * x, b4 * y, b4 * x - b3
            pxx, pxy, pyy = (
                pxx + 2 * (jxx * pxx + jxy * pxy) + (q1 if additive else q1 * x * x),
                pxy + (jxx + jyy) * pxy + jxy * pyy + jyx * pxx,
                pyy + 2 * (jyx * pxy + jyy * pyy) + (q2 if additive else q2 * y * y),
            )
            x, y = x + jxx * x, y + jyy * y
        sxx, syy = pxx + r, pyy + r
        det = np.where(sxx > 0, sxx * syy - pxy**2, np.nan)
        ex, ey = seen_x - x, seen_y - y
        u, v = (syy * ex - pxy * ey) / det, (sxx * ey - pxy * ex) / det
        total -= (np.log(det) + ex * u + ey * v) / 2
        # Both species are seen, so the gain is I - r S^-1.
        x, y, shrink = seen_x - r * u, seen_y - r * v, r * r / det
        pxx, pxy, pyy = r - shrink * syy, shrink * pxy, r - shrink * sxx
    return total


def _filter_draws(
    additive: bool, data: Array, n_draws: int, rng: np.random.Generator
) -> Array:
    def log_density(z: Array) -> Array:
        theta = to_constrained(z, _BOUNDS)
        total = log_jacobian(z, _BOUNDS) - (theta[..., 6] / _TAU_SCALE) ** 2 / 2
        for rows in row_blocks(*total.shape, max_size=2**12):
            total[rows] += filter_log_likelihood(additive, theta[rows], data[rows])
        return total

    z = independence_metropolis(
        log_density,
        to_unconstrained(_first_guess(data), _BOUNDS),
        0.5,
        rng,
        n_stages=16,
        n_particles=400,
        n_draws=n_draws,
        thin=4,
    )
    return to_constrained(z, _BOUNDS)


def _first_guess(data: Array) -> Array:
    """Regress each species' growth rate on the size of the other."""
    growth = np.diff(np.log(np.maximum(data, 1e-300)), axis=1) / _INTERVAL
    other = (data[:, 1:, ::-1] + data[:, :-1, ::-1]) / 2
    centred = other - other.mean(axis=1, keepdims=True)
    slope = np.sum(centred * growth, axis=1) / (np.sum(centred**2, axis=1) + 1e-12)
    level = growth.mean(axis=1) - slope * other.mean(axis=1)
    beta = np.column_stack([level[:, 0], -slope[:, 0], -level[:, 1], slope[:, 1]])
    noise = np.tile([0.15, 0.15, _TAU_SCALE], (len(data), 1))
    return np.hstack([np.clip(beta, 0.2, 3.8), noise])
