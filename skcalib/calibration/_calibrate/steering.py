"""Point the simulations of ``calibrate`` at the observation.

Any weight of the form prior / proposal times v(data) leaves the posterior of each data
set as it is, and only changes which data sets count (Bon, Warne, Nott and Drovandi,
2022, Theorem 1). The default chooses v to keep the weights even, and to favour the
posteriors that are about as wide as the observation's.
"""

from math import ceil
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import logsumexp

from skcalib._core.typing import Array
from skcalib._core.weights import effective_size, raw_weights
from skcalib.calibration._calibrate.proposals import Proposal
from skcalib.calibration._calibrate.trend import (
    Terms,
    Trend,
    curved_terms,
    fit_trend,
    linear_terms,
)
from skcalib.calibration._score.sample import moments

if TYPE_CHECKING:
    from skcalib.calibration._calibrate.rounds import Rounds

_MIN_EFFECTIVE = 20
_BANDWIDTH = 0.8  # Of the kernel on the log of a posterior's sd over the observation's.
# The sds of the kernel that picks the rows like the observation. A drift of half a bias
# would cancel the gain of removing it, so that one is narrow.
_NEAR, _NEAR_DRIFT = 1 / 2, 1 / 6
_MAX_MEMBERS = 200  # More draws would hardly improve a row's total weight.
_MAX_DATA = 200  # Larger data sets are thinned evenly.
_RIDGE = (
    0.1  # An eigenvalue of the correlations; a pair has it at a correlation of 0.9.
)


def stabilized(log_ratio: Array) -> Array:
    """Return the log of each truth's share of its row's importance weights.

    ``log_ratio`` is (n_sims, n_members), the truth first. Dividing by the row's total
    is the v that gives the largest effective size, if the draws are near the posterior.
    """
    log_weight = np.where(np.isfinite(log_ratio), -log_ratio, -np.inf)
    total = logsumexp(log_weight, axis=1)
    return log_weight[:, 0] - np.where(np.isfinite(total), total, 0)


def ridge_whitening(z: Array) -> tuple[Array, Array]:
    """Return a matrix that widens the ridges of z (n_draws, d), and its inverse.

    Both are the identity if there is no ridge.
    """
    (n_draws, d), sd = z.shape, z.std(axis=0)
    varies = np.ptp(z, axis=0) > 0
    sd = np.where(varies, sd, 1)
    scores = (z - z.mean(axis=0)) / sd
    values, vectors = np.linalg.eigh(scores.T @ scores / n_draws + np.diag(~varies))
    # Independent draws have eigenvalues down to this (Marchenko and Pastur, 1967).
    by_chance = max(1 - (d / n_draws) ** 0.5, 0) ** 2
    is_thin = values.clip(0) < _RIDGE * by_chance
    width, thin = np.sqrt(values[is_thin].clip(1e-12)), vectors[:, is_thin]
    forward, inverse = (
        np.eye(d) + (thin * (factor - 1)) @ thin.T * sd / sd[:, None]
        for factor in (1 / width, width)
    )
    return forward, inverse


class Steering:
    """The default weights, the trend and the next centre, from the rounds so far.

    The centre does not depend on the settings of the final fit, so those can change
    without new simulations.
    """

    def __init__(self, rounds: "Rounds") -> None:
        self.rounds, space, sims = rounds, rounds.space, rounds.sims
        # A trend in one parameter alone would move the draws off a ridge.
        self.whiten, self._unwhiten = ridge_whitening(
            space.unconstrain(rounds.observed_draws)[:, space.target]
        )
        means, sds = moments(self._target(sims.draws))
        origin, sd = moments(self._target(rounds.observed_draws[None]))
        errors = self._target(sims.theta, sims.draws) - means
        # Draws may all be equal; a whole number stands for a cell of width 1.
        least = np.where(space.whole[space.target], 0.5, 1e-9 * errors.std(0) + 1e-100)
        self.unit = np.maximum(sd[0], least)
        self.offsets, self.errors = (means - origin) / self.unit, errors / self.unit
        self.widths = np.maximum(sds, least) / self.unit
        self._floor = min(_MIN_EFFECTIVE, rounds.sizes[-1] / 4)

    def log_weight(self) -> Array:
        """Return the default weights."""
        return self._log_weight(self._terms())

    def trend(self, weight: Array) -> Trend:
        """Return how the error changes away from the observation."""
        return fit_trend(self._terms(), self.errors, self.widths, weight)

    def nearness(self, trend: Trend, weight: Array) -> Array:
        """Return weights (n_sims, n_params) on the rows most like the observation.

        Their posterior mean is near its own, and the trend has changed them little.
        """
        spread = np.quantile(np.abs(self.offsets), 0.68, axis=0) + 1e-100
        gaps = (
            self.offsets / spread / _NEAR,
            np.log(trend.stretch) / _NEAR,
            trend.drift / trend.scale / _NEAR_DRIFT,
        )
        distances = np.sum(np.square(gaps), axis=0) / 2
        with np.errstate(divide="ignore"):
            base = np.log(weight)
        return np.column_stack(
            [raw_weights(_tempered(-d, base, self._floor)) for d in distances.T]
        )

    def centre(self) -> Array:
        """Return the draws at the observed data, roughly corrected."""
        terms = linear_terms(self.offsets)  # A few rows cannot extrapolate a curve.
        weight = raw_weights(self._log_weight(terms))
        trend = fit_trend(terms, self.errors, self.widths, weight)
        return self.move(self.rounds.observed_draws, trend.bias, trend.scale)

    def move(self, draws: Array, shift: Array, scale: Array) -> Array:
        """Shift and stretch posteriors (..., n_draws, n_params) about their means."""
        space, z = self.rounds.space, self._target(draws)
        mean = z.mean(axis=-2, keepdims=True)
        z = (z - mean) * scale[..., None, :] + mean + (self.unit * shift)[..., None, :]
        return space.constrain(z @ self._unwhiten, space.target, draws)

    def _target(self, theta: Array, beside: Array | None = None) -> Array:
        space = self.rounds.space
        return space.unconstrain(theta, beside)[..., space.target] @ self.whiten

    def _terms(self) -> Terms:
        row, data = self.rounds.observed, np.empty((len(self.errors), 0))
        if row is not None:
            kept = slice(None, None, ceil(row.size / _MAX_DATA))
            data = self.rounds.sims.data.reshape(len(data), -1)[:, kept].astype(float)
            data = (data - row.ravel()[kept])[:, np.isfinite(data).all(axis=0)]
        return curved_terms(self.offsets, np.log(self.widths), data)

    def _log_weight(self, terms: Terms) -> Array:
        rounds = self.rounds
        if type(rounds.proposals[-1]) is Proposal:
            return np.zeros(len(self.errors))
        kernel = self._log_kernel()
        step = ceil(rounds.sims.draws.shape[1] / _MAX_MEMBERS)
        draws = self._pilot(rounds.sims.draws[:, ::step], terms, raw_weights(kernel))
        log_weight = stabilized(rounds.log_ratio(draws, joint=False))
        return _tempered(log_weight, kernel, self._floor)

    def _pilot(self, draws: Array, terms: Terms, weight: Array) -> Array:
        """Correct each row's draws roughly, by a fit without importance weights."""
        fit = fit_trend(terms, self.errors, self.widths, weight)
        return self.move(draws, fit.bias + fit.drift, fit.scale * fit.stretch)

    def _log_kernel(self) -> Array:
        """Favour the posteriors that are about as wide as the observation's."""
        distance = np.max((np.log(self.widths) / _BANDWIDTH) ** 2, axis=1) / 2
        return _tempered(-distance, np.zeros(len(distance)), self._floor)


def _tempered(log_weight: Array, base: Array, size: float) -> Array:
    """Add to ``base`` the largest power of the weights that leaves an effective size.

    Weights on a handful of rows do more harm than the bias of flatter ones.
    """
    tried = base + np.outer(0.9 ** np.arange(100), log_weight)
    enough = effective_size(raw_weights(tried)) >= size
    return tried[np.argmax(enough) if enough.any() else -1]
