"""A quick correction by moments, which steers the proposals and weights of a run.

A fit by the score, shrunk or not, is too unsteady for that with twenty simulations.
Everything here is on the unconstrained scale.
"""

from typing import NamedTuple

import numpy as np

from skcalib._core.typing import Array
from skcalib._core.weights import effective_size
from skcalib.calibration._score.sample import moments


class Trend(NamedTuple):
    """Each parameter's error as a line in the offset of its posterior mean."""

    intercept: Array
    slope: Array
    residuals: Array  # (n_sims, n_params)
    spread: Array  # Of the residuals.


def fit_trend(offsets: Array, errors: Array, weight: Array) -> Trend:
    """Regress errors on offsets, both (n_sims, n_params); a doubtful slope is 0."""
    low, middle, high = np.quantile(errors, [0.16, 0.5, 0.84], axis=0)
    reach = np.where(high > low, 2.5 * (high - low), np.inf)
    errors = np.clip(errors, middle - reach, middle + reach)  # A few fits may be wild.
    share = weight / weight.sum()
    x, y = offsets - share @ offsets, errors - share @ errors
    slope = _ratio(share @ (x * y), share @ x**2)
    explained = slope**2 * (share @ x**2)
    noise = (share @ y**2 - explained) / max(effective_size(weight) - 2, 1e-9)
    slope *= np.maximum(1 - 4 * _ratio(noise, explained), 0) * (len(errors) > 4)
    residuals = y - slope * x
    intercept = share @ errors - slope * (share @ offsets)
    return Trend(intercept, slope, residuals, np.sqrt(share @ residuals**2))


def fit_drift(offsets: Array, errors: Array, weight: Array, sd: Array) -> Array:
    """Return how far each row's bias is from that at offset 0, by a parabola.

    The unit is at most the posterior's ``sd`` there: where an approximation breaks
    down, its large errors would otherwise hide their own trend.
    """
    line = fit_trend(offsets, errors, weight)
    centred = offsets - np.average(offsets, axis=0, weights=weight)
    along = _ratio(weight @ (centred * offsets**2), weight @ centred**2)
    bend = offsets**2 - along * offsets
    curve = fit_trend(bend, line.residuals, weight)
    unit = np.where(sd > 0, np.minimum(curve.spread, sd), curve.spread)
    return _ratio(line.slope * offsets + curve.slope * bend, unit)


def widening(draws: Array, residuals: Array) -> Array:
    """Return a matrix that gives centred draws about the residuals' covariance."""
    n_sims, n_draws, n_params = draws.shape
    mean, sd = moments(draws)
    standard = _ratio(draws - mean[:, None], sd[:, None]).reshape(-1, n_params)
    now = standard.T @ standard / (n_sims * n_draws)
    wanted_sd = np.sqrt(np.sum(residuals**2, axis=0) / max(n_sims - 2, 1))
    scaled = _ratio(residuals, wanted_sd)
    # Few rows say little of many correlations, so the draws' own count as more rows.
    wanted = (scaled.T @ scaled + 2 * n_params * now) / (n_sims + 2 * n_params)
    for correlation in (now, wanted):
        np.fill_diagonal(correlation, 1 + 1e-6)
    mixing = np.linalg.cholesky(wanted) @ np.linalg.inv(np.linalg.cholesky(now))
    typical_sd = np.median(sd, axis=0)
    usable = (typical_sd > 0) & (wanted_sd > 0)
    matrix = _ratio(wanted_sd[:, None] * mixing, typical_sd)
    return np.where(np.outer(usable, usable), matrix, np.eye(n_params))


def _ratio(numerator: Array, denominator: Array) -> Array:
    return numerator / np.where(denominator > 0, denominator, np.inf)
