"""Turn counts of ranks into the values that their Displays draw."""

import numpy as np
from scipy.stats import binom

from skcalib._core.ranks import ecdf_band, ecdf_difference, rank_edges
from skcalib._core.settings import check_count
from skcalib._core.typing import Array
from skcalib.plot import ECDFDifferenceDisplay, RankHistogramDisplay


def ecdf_display(
    counts: Array, names: list[str], alpha: float, seed: int, choice: str | None
) -> ECDFDifferenceDisplay:
    """Return the ECDF differences at up to 100 levels, with a simultaneous band."""
    n_members, n_sims = len(counts), int(counts[:, 0].sum())
    ends = rank_edges(n_members, 100)[1:]
    levels = ends / n_members
    band = ecdf_band(n_sims, levels, alpha, np.random.default_rng(seed))
    return ECDFDifferenceDisplay(
        levels,
        ecdf_difference(counts)[ends - 1],
        np.column_stack(band),
        names=names,
        title=_title(choice),
    )


def histogram_display(
    counts: Array,
    names: list[str],
    alpha: float,
    n_bins: int | None,
    choice: str | None,
) -> RankHistogramDisplay:
    """Return rank histograms, with a band that holds all bins of one at once."""
    n_members, n_sims = len(counts), int(counts[:, 0].sum())
    n_bins = min(max(n_sims // 20, 4), 20) if n_bins is None else n_bins
    edges = rank_edges(n_members, check_count(n_bins, "n_bins"))
    shares = np.diff(edges) / n_members
    band = binom.interval(1 - alpha / len(shares), n_sims, shares)
    binned = np.add.reduceat(counts, edges[:-1])
    return RankHistogramDisplay(
        edges,
        binned,
        n_sims * shares,
        np.column_stack(band),
        names=names,
        title=_title(choice),
    )


def _title(choice: str | None) -> str | None:
    return (
        choice
        and f"{choice}.\nEach band is for one panel; the worst of many may leave it."
    )
