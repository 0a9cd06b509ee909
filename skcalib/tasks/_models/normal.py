"""The normal distribution cut to an interval, accurate far into its tails."""

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from skcalib._core.typing import Array


def truncated_normal(
    level: Array, mean: Array, sd: Array | float, limit: float
) -> tuple[Array, Array]:
    """Map uniform levels to N(mean, sd**2) on [-limit, limit]; also give its log mass.

    ``scipy.stats.truncnorm`` does not expose the mass.
    """
    # By symmetry the interval can lie in the lower tail, where log_ndtr is precise.
    sign, centre = np.where(mean < 0, -1, 1), np.abs(mean)
    log_high = log_ndtr((limit - centre) / sd)
    share = -np.expm1(log_ndtr((-limit - centre) / sd) - log_high)
    above = np.where(mean < 0, level, 1 - level)
    quantile = centre + sd * ndtri_exp(log_high + np.log1p(-above * share))
    return sign * np.clip(quantile, -limit, limit), log_high + np.log(share)
