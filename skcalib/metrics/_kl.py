"""The Kullback-Leibler divergence, from densities or from nearest neighbours."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from skcalib._core.blocks import row_blocks
from skcalib._core.limits import Limit, progress_bar
from skcalib._core.settings import check_count, check_option
from skcalib._core.typing import Array
from skcalib.metrics._inputs import check_samples
from skcalib.metrics._ratios import log_constant, log_ratios

_PARAMETERS = Limit(
    2000, "parameters", "Neighbours tell little there; pass log_prob and log_posterior."
)


def kl_divergence(
    draws: Any,
    reference: Any,
    *,
    log_prob: Callable[[Array], Any] | None = None,
    log_posterior: Callable[[Array], Any] | None = None,
    direction: str = "forward",
    n_neighbors: int = 3,
) -> float:
    """Estimate the Kullback-Leibler divergence of an approximation, in nats.

    With both densities it is a Monte Carlo mean. Neither need be normalised, since
    bridge sampling finds the ratio of their constants. Without them it comes from
    distances to nearest neighbours, which is biased beyond about five parameters and
    understates a divergence of more than a few nats.

    Parameters
    ----------
    draws : array-like of shape (n_draws, n_params)
        Draws from the approximation q.
    reference : array-like of shape (n_reference, n_params)
        Draws from the exact posterior p.
    log_prob, log_posterior : callable, default=None
        The log densities of q and of p: each takes (n, n_params) and returns (n,).
        Named parameters come in the order of ``reference``.
    direction : {"forward", "reverse"}, default="forward"
        ``"forward"`` is KL(p || q), which punishes missing mass. ``"reverse"`` is
        KL(q || p), which variational inference minimises.
    n_neighbors : int, default=3
        Which neighbour's distance is used. More give less noise and more bias.

    Returns
    -------
    divergence : float
        Near 0, on either side, for exact draws. It is infinite if a density is 0 at a
        draw that the mean runs over.

    References
    ----------
    Meng and Wong (1996). Simulating ratios of normalizing constants via a simple
    identity: a theoretical exploration.

    Wang, Kulkarni and Verdú (2009). Divergence estimation for multidimensional
    densities via k-nearest-neighbor distances.
    """
    forward = check_option(direction, "direction", ["forward", "reverse"]) == "forward"
    k = check_count(n_neighbors, "n_neighbors")
    if log_prob is None and log_posterior is None:
        draws, reference = check_samples(draws, reference, min_draws=k + 1)
        _PARAMETERS.check(draws.shape[1], "kl_divergence by nearest neighbours")
        draws, reference = _whiten(draws, reference)
        first, second = (reference, draws) if forward else (draws, reference)
        return _by_neighbours(first, second, k)
    at_reference, at_draws = log_ratios(draws, reference, log_prob, log_posterior)
    first, second = (at_reference, at_draws) if forward else (at_draws, at_reference)
    if np.isinf(first).any() or np.isinf(second).all():
        return np.inf
    return float(first.mean() - log_constant(first, -second))


def _whiten(draws: Array, reference: Array) -> tuple[Array, Array]:
    """Map both samples linearly, which keeps the divergence, to a round pooled one.

    Directions in which neither varies are dropped.
    """
    pooled = np.vstack([draws, reference])
    pooled = pooled[:, np.ptp(pooled, axis=0) > 0]
    pooled = (pooled - pooled.mean(axis=0)) / pooled.std(axis=0)
    _, spread, axes = np.linalg.svd(pooled, full_matrices=False)
    kept = spread > 1e-6 * spread.max(initial=0)
    # Row by row, so that equal rows stay equal to the last bit.
    white = np.einsum("ij,kj->ik", pooled, axes[kept] / spread[kept, None])
    return white[: len(draws)], white[len(draws) :]


def _by_neighbours(first: Array, second: Array, k: int) -> float:
    """Estimate the divergence whose mean runs over ``first``."""
    n_params = first.shape[1]
    if not n_params:
        return 0.0
    for sample in (first, second):
        counts = np.unique(sample, axis=0, return_counts=True)[1]
        if counts.max() > k or len(counts) < 0.9 * len(sample):
            raise ValueError(
                "Nearest neighbours need draws that do not repeat; one sample has "
                f"{len(counts)} distinct rows in {len(sample)}. Thin it, pass log_prob "
                "and log_posterior, or use c2st."
            )
    trees, blocks = (KDTree(first), KDTree(second)), row_blocks(len(first), 2**9)
    with progress_bar("Finding neighbours", len(blocks), unit="block") as bar:
        found = [[t.query(first[b], k + 1)[0] for t in trees] for b in bar.over(blocks)]
    within, nearest = np.concatenate(found, axis=1)
    own = within[:, k]
    # A row that both samples hold is not its own neighbour in either.
    shared = nearest[:, 0] == 0
    other = np.where(shared, nearest[:, k], nearest[:, k - 1])
    sizes = (len(second) - shared) / (len(first) - 1)
    return float(np.mean(n_params * np.log(other / own) + np.log(sizes)))
