"""The two-step MAPK cascade, a jump process fitted with an extended Kalman filter.

The network is that of Dhananjaneyulu et al. (2012), Noise propagation in two-step
series MAPK cascade. In each of four steps a substrate binds an enzyme, and the complex
either falls apart or releases a product. The four rates of release are unknown. Those
of falling apart are fixed, since the likelihood hardly depends on them.
"""

from functools import partial

import numpy as np
from scipy import stats
from scipy.special import expit, logit

from skcalib._core.blocks import row_blocks
from skcalib._core.bounds import log_jacobian
from skcalib._core.settings import check_option
from skcalib._core.typing import Array
from skcalib.tasks._models.approximate import approximate_task, independence_metropolis
from skcalib.tasks._task import Task

_SPECIES = ["X", "E", "XE", "Xa", "P1", "XaP1", "Y", "XaY", "Ya", "P2", "YaP2"]
_START = np.array([757.0, 94, 0, 0, 32, 0, 567, 0, 0, 32, 0])
_SUBSTRATE, _ENZYME, _COMPLEX, _PRODUCT, _SEEN = (
    np.array([_SPECIES.index(name) for name in names.split()])
    for names in ("X Xa Y Ya", "E P1 Xa P2", "XE XaP1 XaY YaP2", "Xa X Ya Y", "Xa Ya")
)
_BINDING = np.array([[1e-3], [1e-3], [1e-4], [1e-3]])
_UNBINDING = _BINDING / [[120], [22], [110], [22]]
_TRUTH = [0.18, 0.3, 0.2, 0.3]
_BOUNDS = np.array([(0.0, 1.0)] * 4)
_INTERVAL = 4

_UNIT = np.eye(len(_SPECIES))
_BIND = _UNIT[:, _COMPLEX] - _UNIT[:, _SUBSTRATE] - _UNIT[:, _ENZYME]
_RELEASE = _UNIT[:, _PRODUCT] + _UNIT[:, _ENZYME] - _UNIT[:, _COMPLEX]
_CHANGE = np.hstack([_BIND, -_BIND, _RELEASE])  # (species, reactions)


def mapk(*, n_draws: int = 1000, noise: str = "none", species: str = "active") -> Task:
    """Return the task.

    With ``noise="none"`` the active X and Y are counted exactly at times 4, 8, ...,
    200. With ``"gaussian"`` they have noise of sd 1, and time 0 is included.
    ``species="all"`` counts all eleven exactly from time 0, and has no sampler.
    """
    prior = {name: stats.uniform(0, 1) for name in ("k3", "k6", "k9", "k12")}
    noisy = check_option(noise, "noise", ["none", "gaussian"]) == "gaussian"
    if check_option(species, "species", ["active", "all"]) == "all":
        return Task(prior, gillespie, name="mapk", vectorized=True)
    return approximate_task(
        "mapk",
        prior,
        partial(_simulate, noisy),
        partial(_filter_draws, noisy),
        _TRUTH,
        n_draws,
    )


def _propensities(counts: Array, rates: Array) -> Array:
    """Return (12, n) from counts (11, n) and the rates of release (4, n)."""
    binding = _BINDING * counts[_SUBSTRATE] * counts[_ENZYME]
    bound = counts[_COMPLEX]
    return np.concatenate(
        [binding, _UNBINDING * bound, rates * bound], dtype=counts.dtype
    )


def gillespie(theta: Array, rng: np.random.Generator) -> Array:
    """Return every count (n, 51, 11) at times 0, 4, ..., 200, by the direct method."""
    if not np.all((theta >= 0) & (theta <= 1)):
        raise ValueError("The rates of the MAPK cascade must lie between 0 and 1.")
    n_paths, rates = len(theta), theta.T.copy()
    times = np.append(np.arange(0, 201, _INTERVAL), np.inf)
    paths = np.empty((n_paths, len(times) - 1, len(_SPECIES)))
    counts = np.tile(_START[:, None], n_paths)
    clock, n_seen = np.zeros(n_paths), np.zeros(n_paths, dtype=int)
    while np.any(n_seen < paths.shape[1]):
        cumulative = _propensities(counts, rates).cumsum(axis=0)
        clock += rng.standard_exponential(n_paths) / cumulative[-1]
        while (due := np.flatnonzero(clock > times[n_seen])).size:
            paths[due, n_seen[due]] = counts[:, due].T
            n_seen[due] += 1
        reaction = np.sum(cumulative <= rng.random(n_paths) * cumulative[-1], axis=0)
        counts += _CHANGE[:, reaction]
    return paths


def _simulate(noisy: bool, theta: Array, rng: np.random.Generator) -> Array:
    counts = gillespie(theta, rng)[..., _SEEN]
    return counts + rng.standard_normal(counts.shape) if noisy else counts[:, 1:]


def filter_log_likelihood(noisy: bool, theta: Array, data: Array) -> Array:
    """Return the filter's value (n,) for each row of ``theta`` and of ``data``.

    It takes Euler steps of length 1, leaves out a constant, and is NaN where a
    predicted variance is negative. Points lie along the last axis of every array, so
    that each step is a few large matrix products, in the precision of ``theta``.
    """
    n, rates = len(theta), theta.T.copy()
    change, start, binding, unbinding = (
        values.astype(theta.dtype) for values in (_CHANGE, _START, _BINDING, _UNBINDING)
    )
    net_change = np.delete(change, slice(4, 8), axis=1)
    diffusion = (change[:, None] * change).reshape(-1, change.shape[1])
    mean = np.tile(start[:, None] + 0.001, n)
    cov = np.tile(np.diag(np.sqrt(np.maximum(start, 1)) / 2)[..., None], n)
    flux = np.empty_like(cov[:8])  # Each net flux's gradient, times the covariance.
    total = np.zeros(n)
    for time, seen in enumerate(data.transpose(1, 2, 0).astype(theta.dtype)):
        for _ in range(0 if noisy and time == 0 else _INTERVAL):
            propensity, bound = _propensities(mean, rates), cov[_COMPLEX]
            flux[:4] = (binding * mean[_ENZYME])[:, None] * cov[_SUBSTRATE]
            flux[:4] += (binding * mean[_SUBSTRATE])[:, None] * cov[_ENZYME]
            flux[:4] -= unbinding[:, None] * bound
            flux[4:] = rates[:, None] * bound
            drift = (net_change @ flux.reshape(8, -1)).reshape(cov.shape)
            cov += drift
            cov += drift.swapaxes(0, 1)
            cov += (diffusion @ np.abs(propensity)).reshape(cov.shape)
            mean += change @ propensity
        # The two noises are independent, so the species can update in turn.
        for j, value in zip(_SEEN, seen, strict=True):
            sd = np.sqrt(cov[j, j] + (1.0 if noisy else 0.01**2))
            error, gain = (value - mean[j]) / sd, cov[j] / sd
            total -= np.log(sd) + error**2 / 2
            mean += gain * error
            cov -= gain[:, None] * gain
    return total


def _filter_draws(
    noisy: bool, data: Array, n_draws: int, rng: np.random.Generator
) -> Array:
    def log_density(z: Array) -> Array:
        # Single precision is faster, and moves the log likelihood by under 0.01.
        theta = expit(z).reshape(-1, 4).astype(np.float32)
        owner = np.arange(len(theta)) // z.shape[1]
        values = [
            filter_log_likelihood(noisy, theta[rows], data[owner[rows]])
            for rows in row_blocks(len(theta), 1, max_size=512)
        ]
        return np.concatenate(values).reshape(z.shape[:2]) + log_jacobian(z, _BOUNDS)

    # The filter breaks down on most of the prior, so the search starts at low rates.
    z = independence_metropolis(
        log_density,
        np.full((len(data), 4), logit(0.25)),
        0.5,
        rng,
        n_stages=7,
        n_particles=120,
        n_draws=n_draws,
        thin=1,
    )
    return expit(z)
