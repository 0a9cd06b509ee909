"""Independent draws by rejection from an adapted proposal, with a measured error.

No envelope of the importance weights is known in advance. Rejection under a level that
a few weights exceed gives independent draws from the target with those peaks cut off,
and the mass cut off, which the weights estimate, bounds the error in total variation.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp
from sklearn.utils import gen_batches

from skcalib._core.typing import Array
from skcalib._core.weights import effective_size, truncated_weights
from skcalib.tasks._reference.mixture import Mixture, fit_mixture

LogDensity = Callable[[Array], Array]

_TOLERANCE = 0.002  # The share of the posterior's mass that may be cut off.
_MIN_DRAWS = 1000  # Fewer could not reveal an error of that size.
_MAX_TRIALS = 300  # For each draw.
_MAX_BATCH = 8192  # Keeps a likelihood's work arrays in the processor's cache.


class ConvergenceError(RuntimeError):
    """A reference sampler could not confirm its draws."""


class Accepted(NamedTuple):
    """The outcome of rejection sampling."""

    draws: Array
    log_envelope: float  # Of the ratio of the target to the proposal.
    log_evidence: float  # The target's log integral.


def adapt(
    log_density: LogDensity, pilot: Mixture, size: int, rng: np.random.Generator
) -> Mixture:
    """Refit a proposal to rounds of ``size`` of its own draws, while it gains.

    This is population Monte Carlo (Cappe et al., 2008, Adaptive importance sampling in
    general mixture classes). The pilot keeps a share, so that no mode is dropped.
    """
    proposal, best, best_efficiency, stalled = pilot, pilot, 0.0, 0
    points, weights = [], []
    for number in range(12):
        z, log_weight = _trial(log_density, proposal, size, rng)
        weight = truncated_weights(log_weight)
        # The acceptance rate if the top ten weights could be ignored, and a fair share
        # of the penalty if they cannot.
        efficiency = 1 / np.mean(np.sort(weight)[-10:])
        stalled = 0 if efficiency > 1.1 * best_efficiency else stalled + 1
        if efficiency > 0.8 * best_efficiency:  # A later fit has seen more points.
            best = proposal
        best_efficiency = max(efficiency, best_efficiency)
        if efficiency > 0.3 or (stalled >= 2 and efficiency > 0.08):
            break
        points.append(z)
        weights.append(weight * effective_size(weight))
        n_components = min(32, len(pilot.weights) * 2**number)
        z, weight = np.concatenate(points[-4:]), np.concatenate(weights[-4:])
        if effective_size(weight) > 5 * z.shape[1]:
            proposal = fit_mixture(z, weight, n_components, rng).blend(pilot, 0.1)
    return best


def accept(
    log_density: LogDensity, proposal: Mixture, n_draws: int, rng: np.random.Generator
) -> Accepted:
    """Raise the envelope until it cuts off next to nothing and ``n_draws`` pass.

    A trial passes every envelope below its weight divided by a uniform number, so only
    the trials with the highest such keys need to be held.
    """
    n_kept = max(n_draws, _MIN_DRAWS)
    z, log_weight, key = (
        np.empty((0, proposal.means.shape[1])),
        np.empty(0),
        np.empty(0),
    )
    n_trials, log_total, size = 0, -np.inf, 2 * n_kept
    while n_trials < _MAX_TRIALS * n_kept:
        new_z, new_log_weight = _trial(log_density, proposal, size, rng)
        n_trials += size
        log_total = np.logaddexp(log_total, logsumexp(new_log_weight))
        key = np.concatenate([key, new_log_weight + rng.exponential(size=size)])
        top = np.argsort(-key)[: n_kept + 1]
        z, key = np.concatenate([z, new_z])[top], key[top]
        log_weight = np.concatenate([log_weight, new_log_weight])[top]
        excess = np.exp(log_weight - log_total) - np.exp(min(key[-1] - log_total, 0))
        if key[-1] > -np.inf and excess[excess > 0].sum() <= _TOLERANCE:
            draws = z[rng.permutation(n_kept)[:n_draws]]
            return Accepted(draws, key[-1], log_total - np.log(n_trials))
        size = min(max(n_trials // 3, n_kept), 20 * n_kept)
    raise ConvergenceError(
        f"the importance weights were still too uneven after {n_trials} trials"
    )


def log_weights(log_density: LogDensity, proposal: Mixture, z: Array) -> Array:
    """Return the log ratio of the target to the proposal at each row of ``z``."""
    batches = (z[rows] for rows in gen_batches(len(z), _MAX_BATCH))
    return np.concatenate([log_density(b) - proposal.log_prob(b) for b in batches])


def _trial(
    log_density: LogDensity, proposal: Mixture, size: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return draws from the proposal and their log importance weights."""
    z = proposal.sample(size, rng)
    log_weight = log_weights(log_density, proposal, z)
    if not np.isfinite(log_weight).any():
        raise ConvergenceError("no proposed point had a positive density")
    return z, log_weight
