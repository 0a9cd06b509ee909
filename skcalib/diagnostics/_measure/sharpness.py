"""How much a posterior has learned, which calibration alone does not show."""

import numpy as np

from skcalib._core.blocks import row_blocks
from skcalib._core.energy import energy_scores, truth_scale
from skcalib._core.typing import Array
from skcalib.diagnostics._prepare.members import Members, side_by_side

_ENERGY_DRAWS = 64
# More points than this only blacken a plot.
_MAX_ESTIMATES = 500


def draw_moments(block: Members, values: Array) -> tuple[Array, Array]:
    """Return the mean of all draws minus the truth, and their sd."""
    if block.source is not None:
        values = side_by_side(block.theta, block.given.swapaxes(1, 2))
    errors = np.subtract(values[..., 1:], values[..., :1], dtype=np.float64)
    mean = errors.mean(axis=-1)
    errors -= mean[..., None]
    return mean, np.sqrt(np.vecdot(errors, errors) / max(errors.shape[-1] - 1, 1))


def estimates(members: Members) -> Array:
    """Return the truth, median and 90% interval of the first fits, (n, n_params, 4)."""
    draws, theta = members.given[:_MAX_ESTIMATES], members.theta[:_MAX_ESTIMATES]
    places = np.round(np.array([0.5, 0.05, 0.95]) * (draws.shape[1] - 1)).astype(int)
    quantiles = [
        np.sort(np.ascontiguousarray(draws[rows].mT))[..., places]
        for rows in row_blocks(len(draws), draws[0].size)
    ]
    return np.dstack([theta, np.vstack(quantiles)])


def prior_variance(theta: Array, weight: Array | None) -> Array:
    """Estimate each parameter's prior variance from the truths."""
    theta = theta.astype(np.float64) - theta[0]
    deviations = theta - np.average(theta, axis=0, weights=weight)
    return np.average(deviations**2, axis=0, weights=weight)


def contraction(sd: Array, variance: Array) -> Array:
    """Return one minus posterior over prior variance; 0 for a constant parameter."""
    return 1 - np.divide(sd**2, variance, out=np.ones_like(sd), where=variance > 0)


def z_scores(error: Array, sd: Array) -> Array:
    """Return errors in posterior sds; a point mass on the truth gives 0."""
    with np.errstate(divide="ignore"):
        return np.divide(error, sd, out=np.zeros_like(sd), where=error != 0)


def energy_beside_prior(
    members: Members, rng: np.random.Generator
) -> tuple[float, float]:
    """Return the mean energy score of some of the draws, and that of the prior."""
    theta, n_draws = members.theta, members.given.shape[1]
    scale = truth_scale(theta)
    # Chains are sampled evenly; other draws at random, as they may be sorted.
    some = rng.permutation(n_draws)[:_ENERGY_DRAWS]
    if members.thinning.usual_step > 1:
        some = np.arange(n_draws)[:: max(1, n_draws // _ENERGY_DRAWS)]
    scores = [
        energy_scores(members.given[rows][:, some], theta[rows], scale=scale)
        for rows in row_blocks(len(theta), len(some) * theta.shape[1])
    ]
    weight = np.ones(len(theta)) if members.weight is None else members.weight
    # The prior's score is half the mean distance between two truths.
    order = rng.permutation(len(theta))
    points, shuffled = theta[order] / scale, weight[order]
    total = mass = 0.0
    for lag in range(1, min(len(theta), 17)):
        pairs = shuffled * np.roll(shuffled, lag)
        total += pairs @ np.linalg.norm(points - np.roll(points, lag, axis=0), axis=1)
        mass += pairs.sum()
    energy = np.average(np.concatenate(scores), weights=weight)
    return float(energy), float(total / (2 * mass)) if mass else np.nan
