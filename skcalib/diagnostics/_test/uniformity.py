"""The test that ranks are uniform, and the maximum over columns."""

import numpy as np

from skcalib._core.ranks import rank_edges, rank_scores
from skcalib._core.resampling import Resampler, pvalues
from skcalib._core.typing import Array

# Squared z-scores pay for their multiplicity: location, spread, skewness, tails, ECDF.
_PENALTIES = np.array([0, 0, 2, 2] + [4] * 15, dtype=np.float32)


def uniformity_statistics(
    ranks: Array, n_members: int, n_resamples: int, rng: np.random.Generator
) -> Array:
    """Return (n_resamples + 1, n_columns) departures of candidates' ranks from uniform.

    Smooth scores have the most power against bias and a wrong width; the ECDF, at up
    to 15 points, catches what they miss.
    """
    steps = np.arange(n_members)[:, None] < rank_edges(n_members, 16)[1:-1]
    table = np.hstack([rank_scores(n_members)[:, :4], steps], dtype=np.float32)
    engine = Resampler(len(ranks), ranks.shape[1], n_resamples, rng)
    z = engine.z_scores(engine.sums(lambda rows: table.take(ranks[rows], axis=0)))
    return np.max(z**2 - _PENALTIES[: table.shape[1]], axis=2)


def max_test(statistics: Array) -> tuple[Array, Array]:
    """Return each column's own p-value, and the one of the maximum over columns."""
    largest = statistics.max(axis=1)
    return pvalues(statistics[0], statistics), pvalues(largest[0], largest)
