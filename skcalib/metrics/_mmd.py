"""The maximum mean discrepancy with a Gaussian kernel, and its scorer."""

from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from skcalib._core.energy import truth_scale
from skcalib._core.random import make_rng
from skcalib._core.settings import check_number, check_option
from skcalib._core.typing import Array, RandomState
from skcalib._core.validation import check_draws, check_sample_weight
from skcalib.metrics._inputs import check_samples, map_rows
from skcalib.metrics._pairs import (
    check_pairwise_size,
    mean_over_pairs,
    median_pair_distance,
    tiles,
)
from skcalib.metrics._two_sample import TwoSampleScorer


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
    check_pairwise_size(max(len(draws), len(reference)), "mmd")
    unit = kernel_unit(reference, bandwidth, standardize, 10_000, make_rng(0, "mmd"))
    draws, reference = draws / unit, reference / unit
    across = sum(
        gaussian_kernel(draws[rows], reference[columns]).sum()
        for rows, columns in tiles(len(draws), len(reference))
    ) / (len(draws) * len(reference))
    return float(_mean_within(draws) + _mean_within(reference) - 2 * across)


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


def _mean_within(points: Array) -> float:
    if len(points) == 1:
        return 1.0
    return mean_over_pairs(
        lambda rows, columns: gaussian_kernel(points[rows], points[columns]),
        len(points),
    )


def _kernel_scores(draws: Array, theta: Array, *, unit: Array) -> Array:
    """Return the squared discrepancy between each row's draws and its truth."""
    errors = (draws - theta[:, None].astype(np.float64)) / unit
    to_truth = np.exp(-0.5 * np.sum(errors**2, axis=2)).mean(axis=1)
    return np.array([_mean_within(row) for row in errors]) - 2 * to_truth + 1


class MMDScorer(TwoSampleScorer):
    """Score draws by minus the squared maximum mean discrepancy.

    ``fit(reference).score(draws)`` compares two samples, and is near 0 if they have
    one law. ``score(X, y)``, which ``scoring=`` uses, compares each simulation's draws
    with its truth. That is the kernel score, which is strictly proper: on average it
    is the discrepancy from the exact posterior, plus a constant that is the same for
    every candidate. The scale and bandwidth come from the reference or from ``y``.

    Parameters
    ----------
    bandwidth : "median" or float, default="median"
        See `skcalib.metrics.mmd`.
    standardize : bool, default=True
        Whether to divide each parameter by its standard deviation, so that the score
        does not depend on units.
    n_draws : int, default=200
        Draws for each row, from an estimator that does not fix their number.
    n_jobs : int, default=None
        The number of parallel jobs over simulations.
    random_state : int, Generator or None, default=0
        Seeds those draws.

    Attributes
    ----------
    reference_ : array-like of shape (n_reference, n_params) or None
        The reference sample; None after a `fit` on simulations.
    n_features_in_ : int
        The length of the second axis of the ``X`` given to `fit`.
    """

    def __init__(
        self,
        *,
        bandwidth: float | str = "median",
        standardize: bool = True,
        n_draws: int = 200,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self.bandwidth = bandwidth
        self.standardize = standardize
        self.n_draws = n_draws
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _on_samples(self, draws: Any, reference: Any) -> float:
        return mmd(
            draws, reference, bandwidth=self.bandwidth, standardize=self.standardize
        )

    def _on_simulations(self, X: Any, y: Any, data: Any, sample_weight: Any) -> float:
        draws, theta = check_draws(X, y)
        weight = check_sample_weight(sample_weight, len(theta))
        check_pairwise_size(draws.shape[1], "MMDScorer", 10_000)
        truths, rng = theta.astype(np.float64), make_rng(0, "mmd")
        unit = kernel_unit(truths, self.bandwidth, self.standardize, 2000, rng)
        scores = map_rows(_kernel_scores, draws, theta, self.n_jobs, unit=unit)
        return float(np.average(scores, weights=weight))
