"""The test that ranks are uniform, and the maximum over columns."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from skcalib._core.blocks import row_blocks
from skcalib._core.limits import Limit, progress_bar
from skcalib._core.ranks import rank_edges, rank_scores
from skcalib._core.resampling import N_SUMS, Resampler, pvalues
from skcalib._core.typing import Array

# Each takes up to 400 bytes, for the ranks of its candidates.
RANKED = Limit(
    50_000_000,
    "values of y (simulations times parameters)",
    "Test some parameters at a time, or pass a field to diagnose.",
)

# Squared z-scores pay for their multiplicity: location, spread, skewness, tails, ECDF.
_PENALTIES = np.array([0, 0, 2, 2] + [4] * 15, dtype=np.float32)


class MaxTest(NamedTuple):
    """Each column's statistic and own p-value, and the p-value of their maximum."""

    statistics: Array
    pvalues: Array
    pvalue: float


def uniformity_statistics(
    ranks: Array,
    constant: Array,
    n_members: int,
    n_resamples: int,
    rng: np.random.Generator,
) -> Iterator[Array]:
    """Yield (n_resamples + 1, some columns) departures of ranks from uniform.

    Smooth scores have the most power against bias and a wrong width; the ECDF, at up
    to 15 points, catches what they miss.
    """
    steps = np.arange(n_members)[:, None] < rank_edges(n_members, 16)[1:-1]
    table = np.hstack([rank_scores(n_members)[:, :4], steps], dtype=np.float32)
    engine = Resampler(len(ranks), ranks.shape[1], n_resamples, rng)

    def statistics(some: slice) -> Array:
        sums = engine.sums(lambda rows: table.take(ranks[rows, :, some], axis=0))
        # With the terms before the columns, their maximum is ten times as fast.
        squares = engine.z_scores(sums.mT) ** 2 - _PENALTIES[: table.shape[1], None]
        return np.where(constant[some], -10, squares.max(axis=1))

    return map(statistics, column_blocks(len(constant), n_resamples))


def column_blocks(n_columns: int, n_resamples: int) -> list[slice]:
    """Split the columns, so that the resampled sums of a block take a few MB."""
    return row_blocks(n_columns, max(n_resamples, N_SUMS), max_size=2**15)


def max_test(blocks: Iterable[Array], n_columns: int) -> MaxTest:
    """Test each column of the blocks (n_resamples + 1, k), and their maximum."""
    observed, each, largest = [], [], np.array(-np.inf, np.float32)
    with progress_bar("Resampling", n_columns, unit="column") as bar:
        for statistics in blocks:
            observed.append(statistics[0].copy())
            each.append(pvalues(statistics[0], statistics))
            largest = np.maximum(largest, statistics.max(axis=1))
            bar.update(statistics.shape[1])
    pvalue = float(pvalues(largest[0], largest))
    return MaxTest(np.concatenate(observed), np.concatenate(each), pvalue)
