"""Tests of the mean of values that are positive and may have a long upper tail."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, ndtr, softmax

from skcalib._core.notes import warn
from skcalib._core.typing import Array
from skcalib._core.weights import effective_size, pareto_k

MIN_EFFECTIVE = 50
# The unseen value that a test of a low mean allows for, in units of the largest seen.
_UNSEEN = 3.0


class MeanTest(NamedTuple):
    """A mean that should be 1, its standard error, the p-value and any caveat."""

    mean: float
    stderr: float
    pvalue: float
    caveat: str = ""


def pvalue_above(values: Array, limit: float) -> float:
    """Test that non-negative values have a mean of at most ``limit``."""
    return _positive_sum(limit - np.append(values, 0))


def _positive_sum(terms: Array) -> float:
    """Return the chance that the terms, weighted at random, have a sum of at least 0.

    With exponential weights, and one more value at the worst end of the range, this is
    the p-value of Gaffke (2005). Unlike a t-test's, it respects skewness. The tail of
    the sum comes from a saddlepoint approximation.
    """
    if terms.min() >= 0:
        return 1.0
    terms = terms / np.abs(terms).max()
    high, low = max(terms.max(), 1e-30), min(terms.min(), -1e-30)
    terms[terms.argmax()], terms[terms.argmin()] = high, low
    ends = (1 - 1e-12) / low, (1 - 1e-12) / high
    tilt = brentq(lambda t: np.sum(terms / (1 - t * terms)), *ends, maxiter=500)
    root = np.sign(tilt) * np.sqrt(max(2 * np.sum(np.log1p(-tilt * terms)), 0))
    if abs(root) < 1e-3:
        return 0.5
    wald = tilt * np.linalg.norm(terms / (1 - tilt * terms))
    return max(float(ndtr(-root - np.log(wald / root) / root)), 1e-300)


def unit_mean_test(log_weight: Array, remedy: str) -> MeanTest:
    """Test that importance weights have a mean of 1.

    A few weights can hold most of the mean and be missing from the sample. So when the
    effective size is small, a low mean is no evidence.
    """
    weight = np.exp(np.clip(log_weight, -300, 300))
    effective = effective_size(softmax(log_weight)) if log_weight.max() > -np.inf else 0
    pvalue, caveat = pvalue_above(weight, 1), ""
    if effective >= MIN_EFFECTIVE:
        unseen = _UNSEEN * weight.max() * _tail_factor(log_weight)
        pvalue = min(pvalue, _positive_sum(np.append(weight, unseen) - 1))
    else:
        caveat = (
            f"The weights leave fewer than {MIN_EFFECTIVE} effective rows, so only a "
            f"value above 1 could be detected. {remedy}"
        )
        warn(caveat, stacklevel=3)
    stderr = weight.std(ddof=1) / np.sqrt(len(weight))
    return MeanTest(float(weight.mean()), float(stderr), min(2 * pvalue, 1.0), caveat)


def _tail_factor(log_weight: Array) -> float:
    """Return how much of the mean lies beyond the largest weight, in units of that.

    For a Pareto tail of shape k it is k / (1 - k); lighter tails are given 1.
    """
    k = np.clip(np.nan_to_num(pareto_k(log_weight)), 0.5, 0.9)
    return float(k / (1 - k))


def bridge_test(at_marginal: Array, at_data: Array) -> MeanTest:
    """Test a ratio's normalisation from its logs at marginal data and at theta's own.

    The ratio gives each pooled row a chance to be one of theta's, and those chances
    must add up to their number (Bennett, 1976). Every term is bounded, so long tails
    do no harm.
    """
    n, m = len(at_data), len(at_marginal)
    logits = np.clip(np.concatenate([at_data, at_marginal]), -300, 300) + np.log(n / m)
    shift = brentq(lambda c: expit(logits - c).sum() - n, -400, 400)

    def moments(chance: Array) -> tuple[float, float]:
        """Return the slope of the sum in the shift, and its variance."""
        slope = max(chance @ (1 - chance), 1e-300)
        within = n * chance[:n].var(ddof=1) + m * chance[n:].var(ddof=1)
        # The sample misses rare large terms, which the ratio itself foresees.
        return slope, max(within, slope - slope**2 * (1 / n + 1 / m), 1e-12 * n)

    chance = expit(logits)
    (overlap, variance), excess = moments(chance), abs(chance.sum() - n)
    # Where the samples barely overlap, one rare term moves the sum by up to 1.
    z = max(excess - 0.5 * (overlap < MIN_EFFECTIVE), 0) / np.sqrt(variance)
    slope, variance = moments(expit(logits - shift))
    mean = float(np.exp(shift))
    caveat = (
        "The two samples barely overlap, so a pass says little. Add marginal rows."
        if slope < 5
        else ""
    )
    stderr = float(mean * np.sqrt(variance) / max(slope, 1e-6))
    return MeanTest(mean, stderr, max(float(2 * ndtr(-z)), 1e-300), caveat)
