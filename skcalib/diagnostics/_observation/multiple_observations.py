"""Test several observations together against the simulations."""

import numpy as np
from scipy import sparse

from skcalib._core.ranks import normal_scores, quantile_levels
from skcalib._core.resampling import pvalues
from skcalib._core.settings import check_n_resamples
from skcalib._core.typing import Array


def joint_pvalue(
    scores: Array, deviations: Array, m: int, alpha: float, rng: np.random.Generator
) -> tuple[float, Array]:
    """Test by permutation that the last ``m`` rows are exchangeable with the rest.

    Also return which features are shifted, at family-wise level ``alpha``.
    """
    n = len(scores)
    subsets = [np.arange(n - m, n)]
    subsets += [
        rng.choice(n, m, replace=False) for _ in range(check_n_resamples("auto", alpha))
    ]
    selection = sparse.csr_array(
        (np.ones(len(subsets) * m), np.ravel(subsets), m * np.arange(len(subsets) + 1)),
        shape=(len(subsets), n),
    )
    shift = np.abs(_standardise(selection @ normal_scores(deviations)))
    statistics = [
        selection @ quantile_levels(-scores) ** -2.0,  # A few far outliers.
        np.abs(selection @ normal_scores(scores)),  # Too spread out, or too alike.
        shift.max(axis=1),
        np.linalg.norm(shift, axis=1),
    ]
    largest = _standardise(np.column_stack(statistics)).max(axis=1)
    shifted = pvalues(shift[0], shift.max(axis=1, keepdims=True)) <= alpha
    return float(pvalues(largest[0], largest)), shifted


def _standardise(columns: Array) -> Array:
    return (columns - columns.mean(axis=0)) / np.maximum(columns.std(axis=0), 1e-6)
