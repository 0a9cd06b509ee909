"""The default weights of ``calibrate``.

Any weight of the form prior / proposal times v(data) leaves the posterior of each data
set as it is, and only changes which data sets count (Bon, Warne, Nott and Drovandi,
2022, Theorem 1). The default chooses v to keep the weights even, and then to favour
the data sets that are like the observation.
"""

import numpy as np
from scipy.special import logsumexp

from skcalib._core.typing import Array
from skcalib._core.weights import (
    effective_size,
    raw_weights,
)
from skcalib.calibration._calibrate.proposals import Normal

# The shares of the effective size that are left after all localising, and after
# centring alone.
_KEPT, _KEPT_BY_CENTRING = 0.4, 0.75


def stabilized(log_ratio: Array) -> Array:
    """Return the log of each truth's share of its row's importance weights.

    ``log_ratio`` is (n_sims, n_members), the truth first. Dividing by the row's total
    is the v that gives the largest effective size, if the draws are near the posterior.
    """
    log_weight = np.where(np.isfinite(log_ratio), -log_ratio, -np.inf)
    total = logsumexp(log_weight, axis=1)
    return log_weight[:, 0] - np.where(np.isfinite(total), total, 0)


def pooling(centres: Array, regions: list[Normal], sizes: list[int]) -> Array:
    """Return the log v that spreads all rounds' posteriors as the last one's are."""
    densities = np.array([region.log_density(centres) for region in regions])
    return densities[-1] - logsumexp(densities, axis=0, b=np.array(sizes)[:, None])


def localized(log_weight: Array, offsets: Array, drift: Array) -> Array:
    """Favour the rows whose bias is like the observation's, at a limited cost.

    ``offsets`` (n_sims, d) are their posterior means less the observation's, and
    ``drift`` is the same for their bias, in standard deviations.
    """
    floor = _KEPT * float(effective_size(raw_weights(log_weight)))
    kernels = -np.outer(0.7 ** np.arange(30), np.sum(drift**2, axis=1))
    affordable = effective_size(raw_weights(log_weight + kernels)) >= 1.1 * floor
    log_weight = log_weight + kernels[np.argmax(affordable)] * affordable.any()
    floor = max(
        floor, _KEPT_BY_CENTRING * effective_size(raw_weights(log_weight)).item()
    )
    return log_weight + _centring(log_weight, offsets, floor)


def _centring(log_weight: Array, offsets: Array, floor: float) -> Array:
    """Return the log v that brings the weighted mean of ``offsets`` to 0.

    A shared map then suits the observation even if the bias changes linearly around
    it. This is entropy balancing (Hainmueller, 2012), stopped before the effective
    size falls below ``floor``.
    """
    share = raw_weights(log_weight) / len(log_weight)
    spread = np.sqrt(share @ offsets**2)
    offsets = offsets / np.where(spread > 0, spread, 1)
    tilt, ridge = np.zeros(len(offsets)), 0.01 * np.eye(offsets.shape[1])
    for _ in range(20):
        mean = share @ offsets
        covariance = (share * offsets.T) @ offsets - np.outer(mean, mean) + ridge
        direction = np.linalg.solve(covariance, mean)
        # Short steps of Newton's method, so that the floor is met closely.
        step = offsets @ direction / max(1, 8 * np.sqrt(abs(mean @ direction)))
        share = raw_weights(log_weight + tilt - step) / len(log_weight)
        if effective_size(share) < floor:
            break
        tilt -= step
    return tilt
