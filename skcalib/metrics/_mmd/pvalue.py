"""The permutation test of the maximum mean discrepancy."""

from typing import Any, NamedTuple

import numpy as np

from skcalib._core.draws.two_samples import MIN_UNITS, check_n_groups, find_dependence
from skcalib._core.limits import progress_bar
from skcalib._core.random import make_rng
from skcalib._core.resampling import pvalues
from skcalib._core.settings import check_alpha, check_n_resamples
from skcalib._core.typing import Array, RandomState
from skcalib.metrics._inputs import check_samples
from skcalib.metrics._mmd.distance import gaussian_kernel, kernel_unit
from skcalib.metrics._pairs import check_pairwise_size, tiles

_MAX_DRAWS = 25_000
_MAX_WEIGHTS = 21_000_000


class MMDResult(NamedTuple):
    """The result of `mmd_test`.

    Attributes
    ----------
    statistic : float
        The unbiased squared discrepancy, with the test's pooled scale and bandwidth.
    pvalue : float
        The p-value of the hypothesis that both samples have one law; never 0.
    passed : bool
        Whether the p-value is above ``alpha``.
    null : ndarray of shape (n_resamples,)
        The statistic of each resample.
    """

    statistic: float
    pvalue: float
    passed: bool
    null: Array

    def __repr__(self) -> str:
        return (
            f"MMDResult(statistic={self.statistic:.4g}, pvalue={self.pvalue:.4g}, "
            f"passed={self.passed})"
        )


@progress_bar("MMD test")
def mmd_test(
    draws: Any,
    reference: Any,
    *,
    bandwidth: float | str = "median",
    standardize: bool = True,
    groups: Any = "auto",
    alpha: float = 0.05,
    n_resamples: int | str = "auto",
    random_state: RandomState = None,
) -> MMDResult:
    """Test whether two samples have one law, by permuting their rows.

    Unlike `mmd`, it takes the scale and the bandwidth from both samples together,
    which makes it exact for independent rows. Autocorrelated rows are thinned. Rows
    that belong together, such as copies, are resampled together by a wild bootstrap.
    Both of those are approximate.

    Parameters
    ----------
    draws : array-like of shape (n_draws, n_params)
        At most 25,000 draws from the approximation.
    reference : array-like of shape (n_reference, n_params)
        At most 25,000 draws from the exact posterior.
    bandwidth : "median" or float, default="median"
        The bandwidth of the Gaussian kernel; by default, the median distance.
    standardize : bool, default=True
        Whether to divide each column by its standard deviation, so that the verdict
        does not depend on units. The default differs from that of `mmd`.
    groups : "auto", None, array-like or pair of array-like, default="auto"
        Rows that depend on each other; see `c2st`.
    alpha : float, default=0.05
        The significance level.
    n_resamples : int or "auto", default="auto"
        ``"auto"`` is 999, or more for a small ``alpha``. Too few to reach ``alpha``
        is an error.
    random_state : int, Generator or None, default=None
        Seeds the resamples.

    Returns
    -------
    result : MMDResult
        Has ``statistic``, ``pvalue``, ``passed`` and ``null``.
    """
    alpha = check_alpha(alpha)
    n_resamples = check_n_resamples(n_resamples, alpha)
    draws, reference = check_samples(draws, reference)
    n_most = max(len(draws), len(reference))
    check_pairwise_size(n_most, "mmd_test", _MAX_DRAWS, n_params=draws.shape[1])
    rng = make_rng(random_state, "mmd_test")
    group, _, _, kept = find_dependence(draws, reference, groups)
    label = (np.arange(len(kept)) < len(draws))[kept]
    points, group = np.vstack([draws, reference])[kept], group[kept]
    if groups is not None and not isinstance(groups, str):
        check_n_groups(group, label, MIN_UNITS)
    points /= kernel_unit(points, bandwidth, standardize, 1000, rng)
    # Splitting a group that spans both samples errs on the safe side.
    units, unit = np.unique(2 * group + label, return_inverse=True)

    statistic, change = 0.0, []
    batch = _MAX_WEIGHTS // len(points)
    for done in range(0, n_resamples, batch):
        size = min(batch, n_resamples - done)
        weights = (
            _permuted_weights(label, size, rng)
            if len(units) == len(unit)
            else _wild_weights(label, unit, size, rng)
        )
        forms, row_sums = _quadratic_forms(points, weights)
        values = _unbiased(forms, row_sums, weights, label)
        statistic = float(values[0])
        if len(units) < len(unit):  # The bootstrap mimics the biased estimate.
            values = forms
        change.append(values[1:] - values[0])
    excess = np.concatenate(change)
    slack = 1e-4 * excess.std() + 1e-6 / len(points)
    pvalue = float(pvalues(np.array(0.0), np.r_[0, excess], slack))
    return MMDResult(statistic, pvalue, pvalue > alpha, statistic + excess)


def _observed_weights(label: Array, n_resamples: int) -> Array:
    """Return copies of the weights whose sum over rows is a difference of means."""
    weight = np.where(label, 1 / label.sum(), -1 / np.sum(~label))
    return np.tile(weight.astype(np.float32), (n_resamples + 1, 1))


def _permuted_weights(label: Array, size: int, rng: np.random.Generator) -> Array:
    weights = _observed_weights(label, size)
    rng.permuted(weights[1:], axis=1, out=weights[1:])
    return weights


def _wild_weights(
    label: Array, unit: Array, size: int, rng: np.random.Generator
) -> Array:
    """Flip the signs of whole groups, then centre each sample's weights again."""
    weights = _observed_weights(label, size)
    weights[1:] *= (2 * rng.integers(2, size=(size, unit.max() + 1), dtype="i1") - 1)[
        :, unit
    ]
    n_first = label.sum()
    for side in (slice(n_first), slice(n_first, None)):
        part = weights[1:, side]
        part -= part.mean(axis=1, keepdims=True)
        # Centring takes one group's worth of variance away.
        share = np.bincount(unit[side]) / len(unit[side])
        part /= np.sqrt(np.maximum(1 - share @ share, 0.5))
    return weights


def _quadratic_forms(points: Array, weights: Array) -> tuple[Array, Array]:
    """Return w'Kw for each row w of weights, and K's row sums; K is the kernel - 1."""
    forms, row_sums = np.zeros(len(weights)), np.zeros(len(points))
    for rows, columns in tiles(len(points)):
        tile = gaussian_kernel(points[rows], points[columns])
        tile -= 1  # This changes no estimate, and makes the diagonal 0.
        row_sums[rows] += tile.sum(axis=1)
        if rows != columns:
            row_sums[columns] += tile.sum(axis=0)
            tile *= 2
        product = weights[:, rows] @ tile.astype(np.float32)
        forms += np.einsum("bi,bi->b", product, weights[:, columns], dtype=float)
    return forms, row_sums


def _unbiased(forms: Array, row_sums: Array, weights: Array, label: Array) -> Array:
    """Turn quadratic forms into the estimate that pairs no row with itself."""
    m, n = int(label.sum()), int(np.sum(~label))
    total = row_sums.sum()
    first = np.array([row_sums @ (row > 0) for row in weights])
    second = total - first
    # forms = (first - across) / m**2 + (second - across) / n**2 - 2 across / (m n)
    across = (first / m**2 + second / n**2 - forms) / (1 / m + 1 / n) ** 2
    within = (first - across) / (m**2 * (m - 1)) + (second - across) / (n**2 * (n - 1))
    return forms + within
