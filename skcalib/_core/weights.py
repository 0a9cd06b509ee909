"""Importance weights, and ways to tame them.

Functions take logarithms that are known up to a constant; ``-inf`` is a weight of 0.

References
----------
Ionides (2008), Truncated importance sampling.
Zhang and Stephens (2009), A new and efficient estimation method for the generalized
Pareto distribution.
Vehtari, Simpson, Gelman, Yao and Gabry (2024), Pareto smoothed importance sampling.
"""

from math import ceil, log10, sqrt
from typing import Any

import numpy as np
from scipy.special import boxcox, softmax

from skcalib._core.typing import Array

_MIN_TAIL = 5


def raw_weights(log_weight: Array) -> Array:
    """Return the weights scaled to a mean of 1 along the last axis."""
    return softmax(log_weight, axis=-1) * log_weight.shape[-1]


def effective_size(weight: Array) -> Any:
    """Return Kish's effective sample size along the last axis."""
    return weight.sum(axis=-1) ** 2 / np.sum(weight**2, axis=-1)


def clipped_weights(log_weight: Array, clip: float) -> Array:
    """Lower the largest share ``clip`` of the weights to the quantile below them."""
    cap = np.quantile(log_weight[np.isfinite(log_weight)], 1 - clip)
    return raw_weights(np.minimum(log_weight, cap))


def truncated_weights(log_weight: Array) -> Array:
    """Cap the weights at their mean times the square root of their number."""
    weight = np.minimum(raw_weights(log_weight), sqrt(len(log_weight)))
    return weight / weight.mean()


def smoothed_weights(log_weight: Array) -> Array:
    """Replace the largest weights by the quantiles of a Pareto tail fitted to them."""
    weight = raw_weights(log_weight)
    tail, threshold = _tail(weight)
    k, scale = _fit_pareto(weight[tail] - threshold)
    if np.isfinite(k):
        above = 1 - (np.arange(len(tail)) + 0.5) / len(tail)
        quantiles = threshold + scale * boxcox(1 / above, k)
        weight[tail] = np.minimum(quantiles, weight.max())
    return weight / weight.mean()


def pareto_k(log_weight: Array) -> float:
    """Return the shape of the weights' tail.

    Above `pareto_k_threshold`, their averages are unreliable. It is NaN for equal
    weights and for too few to fit a tail (20 or fewer), and infinite when a handful of
    weights leave all the others at zero.
    """
    weight = raw_weights(log_weight)
    tail, threshold = _tail(weight)
    if len(tail) < _MIN_TAIL and threshold == 0 and len(weight) > 20:
        return np.inf
    return _fit_pareto(weight[tail] - threshold)[0]


def pareto_k_threshold(n_weights: int) -> float:
    """Return the largest Pareto k that 2 or more weights can bear (Vehtari et al.)."""
    return min(1 - 1 / log10(n_weights), 0.7)


def tempering_power(log_weight: Array, size: Array | float) -> Array:
    """Return the largest power up to 1 at which weights keep an effective ``size``.

    Rows of ``log_weight`` (..., n) are treated separately; the result is (..., 1).
    """
    low = np.zeros((*log_weight.shape[:-1], 1))
    high = np.ones_like(low)
    whole = effective_size(raw_weights(log_weight)) >= size
    if np.all(whole):
        return high
    for _ in range(20):
        middle = (low + high) / 2
        enough = (effective_size(raw_weights(middle * log_weight)) >= size)[..., None]
        low, high = np.where(enough, middle, low), np.where(enough, high, middle)
    return np.where(whole[..., None], 1.0, (low + high) / 2)


def _tail(weight: Array) -> tuple[Array, float]:
    """Return the positions of the largest weights, ascending, and the next weight."""
    n_tail = min(ceil(min(len(weight) / 5, 3 * sqrt(len(weight)))), len(weight) - 1)
    order = np.argsort(weight, kind="stable")[len(weight) - n_tail - 1 :]
    threshold = weight[order[0]]
    # Differences at the level of rounding are ties, not a tail.
    return order[weight[order] > threshold * (1 + 1e-9) + 1e-100], threshold


def _fit_pareto(excess: Array) -> tuple[float, float]:
    """Return the shape and scale of a generalised Pareto law for sorted excesses."""
    n = len(excess)
    if n < _MIN_TAIL:
        return np.nan, np.nan
    n_grid = 30 + int(sqrt(n))
    steps = 1 - np.sqrt(n_grid / (np.arange(n_grid) + 0.5))
    rates = 1 / excess[-1] + steps / (3 * excess[int(n / 4 + 0.5) - 1])
    shapes = np.log1p(-rates[:, None] * excess).mean(axis=1)
    rate = rates @ softmax(n * (np.log(-rates / shapes) - shapes - 1))
    k = np.log1p(-rate * excess).mean()
    # Ten imaginary observations at 0.5 steady the estimate from a short tail.
    return float((n * k + 5) / (n + 10)), float(-k / rate)


def resample_systematically(weight: Array, n: int, offset: float) -> Array:
    """Return ``n`` ascending indices, for an ``offset`` that is uniform on (0, 1)."""
    edges = np.cumsum(weight)
    return np.searchsorted(edges / edges[-1], (np.arange(n) + offset) / n)
