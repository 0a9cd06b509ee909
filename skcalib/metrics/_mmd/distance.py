"""The maximum mean discrepancy with a Gaussian kernel."""

from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from skcalib._core.energy import truth_scale
from skcalib._core.limits import progress_bar
from skcalib._core.random import make_rng
from skcalib._core.settings import check_number, check_option
from skcalib._core.typing import Array
from skcalib.metrics._inputs import check_samples
from skcalib.metrics._pairs import (
    check_pairwise_size,
    mean_over_pairs,
    median_pair_distance,
    tiles,
)


@progress_bar("MMD")
def mmd(
    draws: Any,
    reference: Any,
    *,
    bandwidth: float | str = "median",
    standardize: bool = False,
) -> float:
    """Compute the unbiased estimate of the squared maximum mean discrepancy.

    The kernel is ``exp(-|a - b|**2 / (2 * bandwidth**2))``. No draw is paired with
    itself, so the value may be negative. The defaults are those of Lueckmann et al.
    (2021). A median bandwidth is blind to structure much finer than the whole
    posterior, such as the shape of each of two modes; `c2st` is not.

    Parameters
    ----------
    draws : array-like of shape (n_draws, n_params)
        At most 100,000 draws from the approximation.
    reference : array-like of shape (n_reference, n_params)
        At most 100,000 draws from the exact posterior.
    bandwidth : "median" or float, default="median"
        ``"median"`` is the median distance within the reference, or within a fixed
        10,000 of its rows.
    standardize : bool, default=False
        Whether to divide each parameter by its standard deviation in the reference.
        The default differs from that of `mmd_test`, which standardises.

    Returns
    -------
    mmd_squared : float
        0 on average for independent draws from one law, and at most 2.

    See Also
    --------
    mmd_test : Its permutation test.

    References
    ----------
    Gretton, Borgwardt, Rasch, Schölkopf and Smola (2012). A kernel two-sample test.

    Examples
    --------
    >>> round(mmd([0.0, 1.0], [0.0, 1.0]), 3)
    -0.393
    """
    draws, reference = check_samples(draws, reference)
    n_most = max(len(draws), len(reference))
    check_pairwise_size(n_most, "mmd", n_params=draws.shape[1])
    unit = kernel_unit(reference, bandwidth, standardize, 10_000, make_rng(0, "mmd"))
    draws, reference = draws / unit, reference / unit
    across = sum(
        gaussian_kernel(draws[rows], reference[columns]).sum()
        for rows, columns in tiles(len(draws), len(reference))
    ) / (len(draws) * len(reference))
    return float(mean_within(draws) + mean_within(reference) - 2 * across)


def kernel_unit(
    points: Array,
    bandwidth: float | str,
    standardize: bool,
    max_draws: int,
    rng: np.random.Generator,
) -> Array:
    """Return what to divide each column by, for a kernel of bandwidth 1."""
    scale = truth_scale(points) if standardize else np.ones(points.shape[1])
    if not isinstance(bandwidth, str):
        return scale * check_number(bandwidth, "bandwidth", 0)
    check_option(bandwidth, "bandwidth", ["median"])
    return scale * (median_pair_distance(points / scale, max_draws, rng) or 1.0)


def gaussian_kernel(first: Array, second: Array) -> Array:
    """Return the kernel of bandwidth 1 between all rows of two samples."""
    tile = cdist(first, second, "sqeuclidean")
    np.minimum(tile, 120, out=tile)  # Results that underflow are many times slower.
    tile *= -0.5
    return np.exp(tile, out=tile)


def mean_within(points: Array) -> float:
    if len(points) == 1:
        return 1.0
    return mean_over_pairs(
        lambda rows, columns: gaussian_kernel(points[rows], points[columns]),
        len(points),
    )
