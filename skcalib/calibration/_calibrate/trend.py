"""How the error of a sampler changes with the distance from the observation.

This is a heteroscedastic regression adjustment, with terms chosen by forward selection.
Every term is 0 at the observation, so the intercepts describe the sampler there.
"""

from typing import NamedTuple

import numpy as np

from skcalib._core.typing import Array
from skcalib._core.weights import effective_size

# The squared t statistic that a term needs, before allowing for the number tried.
# A false trend in the width costs more than a false one in the bias.
_BIAS_EVIDENCE, _WIDTH_EVIDENCE, _OWN_WIDTH_EVIDENCE = 4.0, 6.0, 2.0
_BUMP_COST = 3.0  # A bump rests on the few nearest rows, so it needs more.
_N_PASSES = 3
_REACH = 3.0  # The drift, in median residuals, at which a row counts half.
_WILD = 6  # Times the median, beyond which an error counts no more.
_MAX_LOG_STRETCH = 3.0


class Terms(NamedTuple):
    """Candidate regressors, and the evidence that each parameter asks of each."""

    values: Array  # (n_sims, n_terms)
    costs: Array  # (n_params, n_terms)


class Trend(NamedTuple):
    """The sampler's error at the observation, and how each row's differs from it."""

    bias: Array  # (n_params,)
    scale: Array  # (n_params,): the sd of the errors, over the sampler's own.
    drift: Array  # (n_sims, n_params): the row's bias, less the observation's.
    stretch: Array  # (n_sims, n_params): the row's scale, over the observation's.
    inflation: Array  # (n_params,): the variance of bias, over that of a plain mean.


def linear_terms(offsets: Array) -> Terms:
    """Return a line in each parameter's own offset (n_sims, n_params)."""
    return Terms(offsets, np.where(np.eye(offsets.shape[1]), 0, np.inf))


def curved_terms(offsets: Array, log_widths: Array, data: Array) -> Terms:
    """Return curves in posterior means, log sds and data, each less the observation's.

    A parameter's own terms are likely to matter. All others are searched, so they pay
    the risk inflation criterion (Foster and George, 1994).
    """
    n_params = offsets.shape[1]
    features = np.hstack([offsets, data])
    spread = np.quantile(np.abs(features), 0.68, axis=0)
    spread = np.where(spread > 0, spread, np.maximum(features.std(axis=0), 1e-100))
    u = features / spread
    bump = np.exp(-2 * u**2)
    # The means carry the sampler's error, so the data give a truer distance.
    radii = [part.sum(axis=1) for part in np.hsplit(u**2, [n_params])]
    values = np.column_stack([log_widths, u, u**2, 1 - bump, u * bump, *radii])
    own = np.eye(n_params, u.shape[1])
    search = 2 * np.log(n_params * values.shape[1])
    plain, local = np.where(own, 0, search), np.where(own, _BUMP_COST, search)
    radial = np.full((n_params, len(radii)), 2 * np.log(n_params))
    costs = np.hstack([plain[:, :n_params], plain, plain, local, local, radial])
    return Terms(values, costs)


def fit_trend(terms: Terms, errors: Array, widths: Array, weight: Array) -> Trend:
    """Regress each parameter's errors, and their size, on the terms.

    ``errors`` (n_sims, n_params) are the truths less the posterior means, and
    ``widths`` the posterior sds, both in units of the sd at the observation.
    """
    fits = [
        _fit_parameter(terms.values, costs, error, width, weight)
        for costs, error, width in zip(terms.costs, errors.T, widths.T, strict=True)
    ]
    return Trend(*(np.stack(part, axis=-1) for part in zip(*fits, strict=True)))


def _fit_parameter(
    terms: Array, costs: Array, error: Array, width: Array, weight: Array
) -> tuple[float, float, Array, Array, float]:
    """Alternate least squares for the bias with Fisher scoring for the log width."""

    def quantile(values: Array, level: float) -> Array:
        return np.quantile(values, level, weights=weight, method="inverted_cdf")

    log_stretch, doubt = np.zeros(len(error)), np.ones(len(error))
    # Whether to believe the sampler's widths, or a large drift, is always asked.
    width_costs = np.append([_OWN_WIDTH_EVIDENCE] * 2, costs + _WIDTH_EVIDENCE)
    for _ in range(_N_PASSES):
        unit = width * np.exp(log_stretch)
        # A few collapsed fits must not take all the weight.
        precision = weight / doubt / np.maximum(unit, quantile(unit, 0.25)) ** 2
        bias, drift, inflation = forward_selection(
            terms, error, precision, costs + _BIAS_EVIDENCE
        )
        size = np.abs(error - bias - drift) / unit + 1e-12
        size = np.minimum(size, _WILD * quantile(size, 0.5))
        # A curve misses by more where it is large. Such rows must neither bend it at
        # the observation, nor lend their misfit to the width there.
        doubt = 1 + (drift / (_REACH * quantile(size, 0.5) * unit)) ** 2
        width_terms = np.column_stack([np.log(width), np.log(doubt), terms])
        response = log_stretch + size / np.average(size, weights=weight)
        fitted = forward_selection(width_terms, response, weight, width_costs)[1]
        fitted = np.clip(fitted, -_MAX_LOG_STRETCH, _MAX_LOG_STRETCH)
        size, log_stretch = size * np.exp(log_stretch - fitted), fitted
    scale = np.average(size**2, weights=weight) ** 0.5
    return bias, scale, drift, np.exp(log_stretch), inflation


def forward_selection(
    terms: Array, y: Array, weight: Array, thresholds: Array
) -> tuple[float, Array, float]:
    """Add terms to a weighted mean while one's likelihood ratio passes its threshold.

    Return the fit where all terms are 0, each row's fit less that, and the factor by
    which the chosen terms raise the variance of the first.
    """
    # The point where all terms are 0 comes along as a last row with no weight.
    share, y = np.append(weight / weight.sum(), 0), np.append(y, 0)
    x = np.vstack([terms, np.zeros(terms.shape[1])])
    least = 1e-8 * (share @ x**2) + 1e-200  # Below this, a term repeats others.
    x, fitted, inflation = x - share @ x, np.full(len(y), share @ y), 1.0
    size = effective_size(weight)
    for degrees in np.arange(size - 2, max(size / 2, 2), -1):
        variance = share @ x**2
        variance[variance <= least] = np.inf
        covariance = (share * (y - fitted)) @ x
        explained = covariance**2 / variance
        leverage = x[-1] ** 2 / variance
        # A false term costs in proportion to how far it extrapolates, so it must be
        # rarer in the same proportion.
        costs = thresholds + 2 * np.log1p(leverage)
        k = np.argmax(explained / costs)
        needed = -np.expm1(-costs[k] / degrees) * (share @ (y - fitted) ** 2)
        if explained[k] <= needed:
            break
        fitted += covariance[k] / variance[k] * x[:, k]
        inflation += leverage[k]
        x -= np.outer(x[:, k], (share * x[:, k]) @ x / variance[k])
    return fitted[-1], fitted[:-1] - fitted[-1], inflation
