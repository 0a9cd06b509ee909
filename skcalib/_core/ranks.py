"""Ranks within a simulation, and what is computed from them."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy.special import ndtri
from scipy.stats import binom, rankdata

from skcalib._core.blocks import row_blocks
from skcalib._core.typing import Array

N_RANK_SCORES = 10


def rank_spans(
    members: Array, picks: Array, probability: Array | None = None
) -> tuple[Array, Array]:
    """Count the members below each picked one, and those not above it.

    ``members`` is (n_sims, n_columns, n_members) and ``picks`` (n_sims, n_picks); both
    results are (n_sims, n_picks, n_columns). With ``probability`` (n_sims, n_members)
    a member counts for n_members times its probability, so that a uniform point in the
    span of a member picked with that probability is uniform on (0, n_members).
    """
    n_members = members.shape[2]
    values = np.take_along_axis(members, picks[:, None], axis=2)
    ordered = np.sort(members)
    low = _count_preceding(ordered, values, np.less)
    high = low + 1
    tied = np.any(ordered[..., 1:] == ordered[..., :-1], axis=2)
    if tied.any():
        high[tied] = _count_preceding(ordered[tied], values[tied], np.less_equal)
    if probability is not None:
        mass = np.take_along_axis(probability[:, None], np.argsort(members), axis=2)
        below = n_members * np.pad(mass.cumsum(axis=2), [(0, 0), (0, 0), (1, 0)])
        low, high = (np.take_along_axis(below, end, axis=2) for end in (low, high))
    return low.swapaxes(1, 2).astype(np.float32), high.swapaxes(1, 2).astype(np.float32)


def _count_preceding(ordered: Array, values: Array, precedes: np.ufunc) -> Array:
    """Search all sorted rows at once; `numpy.searchsorted` takes one at a time."""
    size = ordered.shape[-1]
    flat = ordered.ravel()
    start = np.arange(0, flat.size, size).reshape(*ordered.shape[:-1], 1)
    position = np.broadcast_to(start, values.shape).copy()
    while size > 1:
        half = size // 2
        position += half * precedes(flat.take(position + half), values)
        size -= half
    return position - start + precedes(flat.take(position), values)


def random_ranks(
    low: Array, high: Array, n_members: int, rng: np.random.Generator
) -> Array:
    """Return integer ranks in 0..n_members - 1, breaking ties at random."""
    ranks = np.empty(low.shape, np.int32)
    for rows in row_blocks(len(low), low[:1].size):
        # Counting ties on one side would reject exact discrete posteriors.
        points = low[rows] + rng.random(low[rows].shape) * (high[rows] - low[rows])
        ranks[rows] = np.minimum(points, n_members - 1)
    return ranks


def covered_share(low: Array, high: Array, start: Array, stop: Array) -> Array:
    """Return the share of each span that lies between ``start`` and ``stop``.

    Its mean is exactly the nominal coverage for any number of draws, which that of an
    interval between sample quantiles is not.
    """
    width = np.maximum(high - low, 1e-6)
    return np.clip((stop - low) / width, 0, 1) - np.clip((start - low) / width, 0, 1)


@lru_cache(maxsize=8)
def rank_scores(n_members: int) -> Array:
    """Return orthonormal functions of the rank, (n_members, N_RANK_SCORES).

    The first four are polynomials in the normal score, and respond to location,
    spread, skewness and tails; the rest are cosines, for finer detail (Neyman, 1937).
    Columns that so few ranks cannot support are zero.
    """
    level = (np.arange(n_members) + 0.5) / n_members
    powers = ndtri(level)[:, None] ** np.arange(5)
    cosines = np.cos(np.pi * level[:, None] * np.arange(5, N_RANK_SCORES + 1))
    basis, factor = np.linalg.qr(np.hstack([powers, cosines])[:, :n_members])
    scores = np.zeros((n_members, N_RANK_SCORES), dtype=np.float32)
    signed = basis * np.sign(np.diag(factor)) * np.sqrt(n_members)
    scores[:, : basis.shape[1] - 1] = signed[:, 1:]
    scores.flags.writeable = False
    return scores


def span_means(table: Array, low: Array, high: Array) -> Array:
    """Average a table's rows over each span of ranks; ties then add no noise."""
    first = np.minimum(low.astype(np.intp), len(table) - 1)
    means = table.take(first, axis=0)
    tied = np.flatnonzero(high > (first + 1).astype(high.dtype))
    if tied.size:
        start = first.take(tied)
        stop = np.minimum(np.ceil(high.take(tied)).astype(np.intp), len(table))
        sums = np.insert(table.cumsum(axis=0), 0, 0, axis=0)
        count = (stop - start).astype(table.dtype).reshape(-1, *[1] * (table.ndim - 1))
        means.reshape(-1, *table.shape[1:])[tied] = (sums[stop] - sums[start]) / count
    return means


def column_quantiles(values: Array, levels: Sequence[float]) -> Array:
    """Return ``np.quantile(values, levels, axis=-2)``, by a sort, which is faster."""
    ordered = values.mT.copy()
    ordered.sort()
    places = np.multiply(levels, ordered.shape[-1] - 1)
    below, above = (
        ordered[..., rounded(places).astype(np.intp)] for rounded in (np.floor, np.ceil)
    )
    return np.moveaxis(below + (above - below) * (places % 1), -1, 0)


def quantile_levels(values: Array, axis: int = 0) -> Array:
    """Return mid-ranks along an axis, scaled to lie inside (0, 1)."""
    return (rankdata(values, axis=axis) - 0.5) / values.shape[axis]


def normal_scores(values: Array, axis: int = 0) -> Array:
    """Replace values by the normal quantiles of their mid-ranks along an axis."""
    return ndtri(quantile_levels(values, axis))


def rank_counts(ranks: Array, n_members: int, weight: Array | None = None) -> Array:
    """Count how often each rank occurs in each column, (n_members, n_columns)."""
    return np.column_stack([np.bincount(r, weight, n_members) for r in ranks.T])


def ecdf_difference(counts: Array) -> Array:
    """Return the ECDF minus the uniform one at each rank, from `rank_counts`."""
    n_members, total = len(counts), counts.sum(axis=0)
    # Whole numbers until the last step, so that equal counts give exactly zero.
    expected = np.arange(1, n_members + 1)[:, None] * total
    return (counts.cumsum(axis=0) * n_members - expected) / (total * n_members)


def rank_edges(n_members: int, n_bins: int) -> Array:
    """Return whole-number edges of at most ``n_bins`` nearly equal bins of ranks."""
    n_bins = min(n_bins, n_members)
    return np.arange(n_bins + 1) * n_members // n_bins


def ecdf_band(
    n_sims: int, levels: Array, alpha: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return limits that a uniform ECDF difference keeps at all ``levels`` at once.

    ``levels`` rise to 1. Pointwise binomial limits are widened until 1 - alpha of
    simulated curves stay inside (Sailynoja, Burkner and Vehtari, 2022).
    """
    n_curves = max(2000, int(20 / alpha))
    shares = np.diff(levels, prepend=0)
    counts = rng.multinomial(n_sims, shares, size=n_curves).cumsum(axis=1)
    tails = np.minimum(
        binom.cdf(counts, n_sims, levels), binom.sf(counts - 1, n_sims, levels)
    )
    tail = np.quantile(tails.min(axis=1), alpha, method="lower") * (1 - 1e-9)
    lower, upper = binom.ppf(tail, n_sims, levels), binom.isf(tail, n_sims, levels)
    return lower / n_sims - levels, upper / n_sims - levels


def wilson_interval(share: Array, n: float, alpha: float) -> Array:
    """Return Wilson's (1927) interval for proportions, with its ends on a last axis."""
    z2 = ndtri(alpha / 2) ** 2
    centre = (share + z2 / (2 * n)) / (1 + z2 / n)
    variance = np.maximum(share * (1 - share), 0) / n + z2 / (4 * n**2)
    half = np.sqrt(z2 * variance) / (1 + z2 / n)
    return np.clip(np.stack([centre - half, centre + half], axis=-1), 0, 1)
