"""An Ornstein-Uhlenbeck process, fitted as if it had reached its limiting law."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import stats

from skcalib._core.typing import Array
from skcalib.tasks._models.approximate import approximate_task
from skcalib.tasks._task import Task

N_COPIES = 100
MU_SD = 10.0
D_MEAN = 10.0
_RATE = 2.0
_TRUE_D = 10.0


class Law(NamedTuple):
    """The normal law with mean ``slope * mu + offset`` and variance ``spread * D``."""

    slope: float
    offset: float
    spread: float


def law_at(time: float, start: float) -> Law:
    """Return the law of the process at a given time."""
    memory = np.exp(-_RATE * time)
    return Law(1 - memory, start * memory, (1 - memory**2) / _RATE)


_TRUE, _LIMIT = law_at(1, 10), law_at(np.inf, 10)


def ou(*, n_draws: int = 1000, infer_diffusion: bool = True) -> Task:
    """Return the task; with ``infer_diffusion=False``, D is known and mu is alone."""
    prior = {"mu": stats.norm(0, MU_SD), "D": stats.expon(scale=D_MEAN)}
    n_params = 2 if infer_diffusion else 1
    return approximate_task(
        "ou",
        dict(list(prior.items())[:n_params]),
        _simulate,
        partial(_posterior, _LIMIT, infer_diffusion),
        [1.0, _TRUE_D][:n_params],
        n_draws,
        log_likelihood=_log_likelihood,
        reference=partial(_reference, infer_diffusion),
    )


def _mean_and_sd(theta: Array) -> tuple[Array, Array]:
    diffusion = theta[:, 1:] if theta.shape[1] == 2 else _TRUE_D
    return _TRUE.slope * theta[:, :1] + _TRUE.offset, np.sqrt(_TRUE.spread * diffusion)


def _simulate(theta: Array, rng: np.random.Generator) -> Array:
    mean, sd = _mean_and_sd(theta)
    return mean + sd * rng.standard_normal((len(theta), N_COPIES))


def _log_likelihood(theta: Array, x: Array) -> Array:
    return stats.norm.logpdf(x, *_mean_and_sd(theta)).sum(axis=1)


def _reference(
    infer_diffusion: bool, x: Array, n_draws: int, rng: np.random.Generator
) -> Array:
    return _posterior(_TRUE, infer_diffusion, x[None], n_draws, rng)[0]


def _posterior(
    law: Law, infer_diffusion: bool, data: Array, n_draws: int, rng: np.random.Generator
) -> Array:
    """Draw D from its marginal, and then mu from its normal conditional."""
    centre = data.mean(axis=1, keepdims=True) - law.offset
    diffusion = np.full((len(data), n_draws), _TRUE_D)
    if infer_diffusion:
        scatter = N_COPIES * data.var(axis=1, keepdims=True) / (2 * law.spread)
        mode = diffusion_mode(scatter, (N_COPIES - 3) / 2)
        grid = mode * np.exp(np.linspace(-0.8, 1.0, 181))
        total = (law.slope * MU_SD) ** 2 + law.spread * grid / N_COPIES
        log_density = -(N_COPIES - 3) / 2 * np.log(grid) - scatter / grid
        log_density -= grid / D_MEAN + (np.log(total) + centre**2 / total) / 2
        density = np.exp(log_density - log_density.max(axis=1, keepdims=True))
        cdf = density.cumsum(axis=1) - density / 2
        levels = rng.random(diffusion.shape) * cdf[:, -1:]
        diffusion = np.array(list(map(np.interp, levels, cdf, grid)))
    information = N_COPIES / (law.spread * diffusion)
    variance = 1 / (MU_SD**-2 + information * law.slope**2)
    mu = variance * information * law.slope * centre
    mu += np.sqrt(variance) * rng.standard_normal(mu.shape)
    return np.stack([mu, diffusion], axis=2) if infer_diffusion else mu[..., None]


def diffusion_mode(scatter: Array, power: float) -> Array:
    """Return the D that maximises ``-power log(D) - scatter / D - D / D_MEAN``."""
    if np.any(scatter <= 0):
        raise ValueError("The data are constant, so the posterior of D is improper.")
    return 2 * scatter / (power + np.sqrt(power**2 + 4 * scatter / D_MEAN))
