"""Prey and predators that follow a differential equation, counted with noise."""

from functools import partial

import numpy as np
from scipy import stats

from skcalib._core.typing import Array
from skcalib.interop import as_prior
from skcalib.tasks._models.derivative import complex_step
from skcalib.tasks._models.ode import solve
from skcalib.tasks._reference.general import general_reference
from skcalib.tasks._reference.least_squares import laplace_mixture
from skcalib.tasks._reference.tempering import Particles, Target, resample
from skcalib.tasks._task import Task

_LOG_MEDIANS, _PRIOR_SD = np.array([-0.125, -3, -0.125, -3]), 0.5
_START, _NOISE_SD = (30, 1), 0.1
_LOG_LIMITS = np.log([1e-10, 1e4])


def lotka_volterra() -> Task:
    """Return the task of inferring the four rates, whose posterior is very narrow."""
    return Task(
        _prior(),
        _simulate,
        _log_likelihood,
        name="lotka_volterra",
        vectorized=True,
        grad_log_posterior=_gradient,
        reference=_reference,
        data_shape=(20,),
    )


def _prior() -> dict[str, object]:
    priors = [stats.lognorm(_PRIOR_SD, scale=scale) for scale in np.exp(_LOG_MEDIANS)]
    return dict(zip(["alpha", "beta", "gamma", "delta"], priors, strict=True))


def _log_populations(theta: Array) -> Array:
    """Return the log prey at times 0, 2.1, ..., 18.9, then the log predators."""
    alpha, beta, gamma, delta = theta.T.copy()
    with np.errstate(divide="ignore", invalid="ignore"):
        u, v = np.log(delta * _START[0]), np.log(beta * _START[1])
        # The orbit's energy is about the fastest rate of change along it.
        energy = np.exp(u) - gamma * (u - np.log(gamma))
        energy += np.exp(v) - alpha * (v - np.log(alpha))
        u, v = solve(u, v, alpha, gamma, interval=2.1, n_steps=8 + 1.4 * energy)
        path = np.hstack([u - np.log(delta)[:, None], v - np.log(beta)[:, None]])
    path[~np.isfinite(path).all(axis=1)] = np.nan
    return np.clip(path, *_LOG_LIMITS)


def _simulate(theta: Array, rng: np.random.Generator) -> Array:
    return np.exp(rng.normal(_log_populations(theta), _NOISE_SD))


def _log_data(x: Array) -> Array:
    if np.any(x <= 0):
        raise ValueError(f"x must hold positive populations; got {x.min():g}.")
    return np.log(x)


def _log_likelihood(theta: Array, x: Array) -> Array:
    squares = np.sum((_log_data(x) - _log_populations(theta)) ** 2, axis=1)
    constant = np.sum(np.log(x * _NOISE_SD * np.sqrt(2 * np.pi)))
    return np.where(
        np.isnan(squares), -np.inf, -squares / (2 * _NOISE_SD**2) - constant
    )


def _gradient(theta: Array, x: Array) -> Array:
    prior = -(1 + (np.log(theta) - _LOG_MEDIANS) / _PRIOR_SD**2) / theta
    return prior + complex_step(lambda theta: _log_likelihood(theta, x), theta)


def _reference(x: Array, n_draws: int, rng: np.random.Generator) -> Array:
    """Search by least squares: tempering can lock on to an alias of the period."""
    log_x = _log_data(x)

    def residuals(z: Array) -> Array:
        misfit = np.nan_to_num(log_x - _log_populations(np.exp(z)), nan=1e3)
        return np.hstack([misfit / _NOISE_SD, (z - _LOG_MEDIANS) / _PRIOR_SD])

    def search(target: Target, size: int, rng: np.random.Generator) -> Particles:
        for n_starts in (size // 10, 1500):
            modes = laplace_mixture(residuals, _starts(x, n_starts, rng))
            # At the true rates the sum is chi-squared with 24 degrees of freedom.
            if np.sum(residuals(modes.means[:1]) ** 2) < 100:
                break
        return resample(target, modes, size, rng)

    prior = as_prior(_prior())
    bounds = np.tile([0, np.inf], (4, 1))
    target = Target(prior, partial(_log_likelihood, x=x), bounds)
    return general_reference(target, n_draws, rng, search=search)


def _starts(x: Array, n: int, rng: np.random.Generator) -> Array:
    """Return log rates, of every period, whose orbit passes close to the data.

    An orbit conserves delta X - gamma log X + beta Y - alpha log Y. That fixes the
    ratios of the rates without solving anything, and says nothing of their scale.
    """
    z = rng.normal(_LOG_MEDIANS, 2 * _PRIOR_SD, (200 * n, 4))
    alpha, beta, gamma, delta = np.exp(z.T)
    points = x.reshape(2, -1)
    prey, predators = points[:, np.all(points > 1e-9, axis=0), None]  # Not clipped.
    drift = delta * (prey - _START[0]) - gamma * np.log(prey / _START[0])
    drift += beta * (predators - _START[1]) - alpha * np.log(predators / _START[1])
    slope = (delta * prey - gamma) ** 2 + (beta * predators - alpha) ** 2
    return z[np.argsort(np.sum(drift**2 / slope, axis=0))[:n]]
