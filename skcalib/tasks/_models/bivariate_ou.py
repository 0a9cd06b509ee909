"""Two dependent Ornstein-Uhlenbeck processes, fitted by mean-field inference."""

from functools import partial

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy import stats
from scipy.special import expit, log_expit, softmax

from skcalib._core.settings import check_option
from skcalib._core.typing import Array
from skcalib.tasks._models.approximate import approximate_task
from skcalib.tasks._models.ou import D_MEAN, MU_SD, N_COPIES, diffusion_mode, law_at
from skcalib.tasks._task import Task

_LAW = law_at(1, 5)
_NODES, _MASSES = hermegauss(15)
_MASSES = _MASSES / _MASSES.sum()


def bivariate_ou(*, n_draws: int = 2000, noise: str = "correlated") -> Task:
    """Return the task.

    The second coordinate is ``rho X`` plus independent noise. With ``"correlated"``
    the two have equal variances; with ``"mixed"`` it is ``rho X + (1 - rho) Y``.
    """
    check_option(noise, "noise", ["correlated", "mixed"])
    prior = {
        "mu": stats.norm(0, MU_SD),
        "D": stats.expon(scale=D_MEAN),
        "rho": stats.uniform(0, 1),
    }
    return approximate_task(
        "bivariate_ou",
        prior,
        partial(_simulate, noise),
        partial(_variational_draws, noise),
        [1.0, 10.0, 0.5],
        n_draws,
        log_likelihood=partial(_log_likelihood, noise),
        reference=partial(_reference, noise),
    )


def _share(noise: str, rho: Array) -> Array:
    """Return the second coordinate's variance given the first, over the first's."""
    return np.maximum(
        (1 - rho) * (1 + rho if noise == "correlated" else 1 - rho), 1e-30
    )


def _simulate(noise: str, theta: Array, rng: np.random.Generator) -> Array:
    mu, diffusion, rho = theta.T[..., None]
    first, other = rng.standard_normal((2, len(theta), N_COPIES))
    pairs = np.stack([first, rho * first + np.sqrt(_share(noise, rho)) * other])
    values = _LAW.slope * mu + _LAW.offset + np.sqrt(_LAW.spread * diffusion) * pairs
    return np.moveaxis(values, 0, 2)


def _log_likelihood(noise: str, theta: Array, x: Array) -> Array:
    mu, diffusion, rho = theta.T[..., None]
    first, second = x.T[:, None] - _LAW.slope * mu - _LAW.offset
    sd = np.sqrt(_LAW.spread * diffusion)
    terms = stats.norm.logpdf(second, rho * first, sd * np.sqrt(_share(noise, rho)))
    return np.sum(terms + stats.norm.logpdf(first, 0, sd), axis=1)


def _coefficients(noise: str, data: Array, logit: Array) -> tuple[Array, ...]:
    """Return the terms of the log posterior at ``logit`` (n_sets, k) of rho.

    On the scale (mu, log D, logit rho) it is the log prior of mu plus
    ``rest - (a mu^2 - 2 b mu + c) / 2D - (n - 1) log D - D / D_MEAN``.
    """
    rho = expit(logit)
    share = _share(noise, rho)
    x, z = np.moveaxis(data - _LAW.offset, 2, 0)
    sum_x, sum_z, xx, xz, zz = np.sum([x, z, x * x, x * z, z * z], axis=2)[..., None]
    a = _LAW.slope**2 * N_COPIES * (1 + (1 - rho) ** 2 / share)
    b = _LAW.slope * (sum_x + (1 - rho) * (sum_z - rho * sum_x) / share)
    c = xx + (zz - 2 * rho * xz + rho**2 * xx) / share
    rest = log_expit(logit) + log_expit(-logit) - N_COPIES / 2 * np.log(share)
    return a / _LAW.spread, b / _LAW.spread, c / _LAW.spread, rest


def mean_field(noise: str, data: Array) -> tuple[Array, Array]:
    """Maximise the evidence lower bound by coordinate ascent.

    Returns the means and sds (n_sets, 3) of independent normal laws of mu, log D and
    logit rho. Expectations over rho are by Gauss-Hermite quadrature.
    """
    ones = np.ones((len(data), 1))
    logit, logit_sd, log_d_var = 0 * ones, 0.3 * ones, ones / N_COPIES
    inverse_d = _LAW.spread / np.maximum(data.var(axis=(1, 2))[:, None], 1e-300)
    for _ in range(300):
        a, b, c, rest = _coefficients(noise, data, logit + logit_sd * _NODES)
        mu_var = 1 / (MU_SD**-2 + inverse_d * (a @ _MASSES)[:, None])
        mu = mu_var * inverse_d * (b @ _MASSES)[:, None]

        squares = (a * (mu**2 + mu_var) - 2 * b * mu + c) / 2
        scatter = (squares @ _MASSES)[:, None]
        # The mean of D solves the mode's equation, with the scatter inflated.
        mean_d = diffusion_mode(scatter * np.exp(log_d_var), N_COPIES - 1)
        inverse_d = np.exp(log_d_var) / mean_d
        log_d = np.log(mean_d) - log_d_var / 2
        log_d_var = 1 / (scatter * inverse_d + mean_d / D_MEAN)

        # Stein's identities give the expected slope and curvature from values alone.
        values = (rest - inverse_d * squares) * _MASSES
        slope = (values @ _NODES)[:, None] / logit_sd
        curvature = (values @ (1 - _NODES**2))[:, None] / logit_sd**2
        precision = (np.maximum(curvature, 0.1) + logit_sd**-2) / 2
        step = np.clip(slope / precision, -0.5, 0.5)
        change = np.abs(step) + np.abs(precision**-0.5 - logit_sd)
        logit, logit_sd = logit + step, precision**-0.5
        if change.max() < 1e-6:
            break
    variances = np.hstack([mu_var, log_d_var, logit_sd**2])
    return np.hstack([mu, log_d, logit]), np.sqrt(variances)


def _variational_draws(
    noise: str, data: Array, n_draws: int, rng: np.random.Generator
) -> Array:
    mean, sd = mean_field(noise, data)
    z = mean[:, None] + sd[:, None] * rng.standard_normal((len(data), n_draws, 3))
    return np.stack([z[..., 0], np.exp(z[..., 1]), expit(z[..., 2])], axis=2)


def _reference(noise: str, x: Array, n_draws: int, rng: np.random.Generator) -> Array:
    """Integrate mu out, and draw the others from a grid, evenly within its cells."""
    mean, sd = (values[0] for values in mean_field(noise, x[None]))
    steps, width = np.linspace(-16, 16, 321, retstep=True)
    log_d = mean[1] + sd[1] * steps[:, None]
    a, b, c, rest = _coefficients(noise, x[None], mean[2] + sd[2] * steps[None])
    d = np.exp(log_d)
    precision = a / d + MU_SD**-2
    log_density = rest - c / (2 * d) - (N_COPIES - 1) * log_d - d / D_MEAN
    log_density += ((b / d) ** 2 / precision - np.log(precision)) / 2
    cells = rng.choice(log_density.size, n_draws, p=softmax(log_density).ravel())
    where = steps[np.array(np.unravel_index(cells, log_density.shape))]
    where += width * rng.uniform(-0.5, 0.5, where.shape)
    log_d, logit = mean[1:, None] + sd[1:, None] * where
    a, b, _, _ = (term[0] for term in _coefficients(noise, x[None], logit[None]))
    d = np.exp(log_d)
    variance = 1 / (a / d + MU_SD**-2)
    mu = rng.normal(variance * b / d, np.sqrt(variance))
    return np.column_stack([mu, d, expit(logit)])
