"""Visit the pairs of a sample in tiles, so that memory stays small."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.utils import gen_batches

from skcalib._core.limits import Limit, tick
from skcalib._core.typing import Array

_TILE = 512
_DRAWS = Limit(100_000, "draws a sample", "It visits every pair; pass a random subset.")
_TERMS = Limit(10**12, "terms (draws squared times parameters)", _DRAWS.advice)


def check_pairwise_size(
    n_draws: int, name: str, most: int = _DRAWS.most, *, n_params: int = 1
) -> None:
    """Refuse a sample whose pairs would take too long."""
    _DRAWS._replace(most=most).check(n_draws, name)
    _TERMS.check(n_draws**2 * n_params, name)


def tiles(n_rows: int, n_columns: int | None = None) -> Iterator[tuple[slice, slice]]:
    """Cover a matrix or, without ``n_columns``, the upper half of a square one."""
    for rows in gen_batches(n_rows, _TILE):
        for columns in gen_batches(n_columns or n_rows, _TILE):
            if n_columns or columns.start >= rows.start:
                tick()
                yield rows, columns


def mean_over_pairs(kernel: Callable[[slice, slice], Array], n_draws: int) -> float:
    """Average a symmetric ``kernel(rows, columns)`` over pairs of distinct draws."""
    total = 0.0
    for rows, columns in tiles(n_draws):
        tile = kernel(rows, columns)
        if rows == columns:
            np.fill_diagonal(tile, 0)
        total += tile.sum() * (1 if rows == columns else 2)
    return float(total / (n_draws * (n_draws - 1)))


def median_pair_distance(
    points: Array, max_draws: int, rng: np.random.Generator
) -> float:
    """Return the median distance between rows, among at most ``max_draws`` of them.

    If most rows coincide it is the median of the other distances, and if all do, 0.
    """
    if len(points) > max_draws:
        points = rng.choice(points, max_draws, replace=False)
    unit = np.ptp(points, axis=0).max()
    if unit == 0:
        return 0.0
    points = (points - points[0]) / unit
    # Single precision holds the distances of 10,000 rows in 200 MB.
    distances = np.empty(len(points) * (len(points) - 1) // 2, np.float32)
    filled = 0
    for rows, columns in tiles(len(points)):
        tile = cdist(points[rows], points[columns])
        tile = tile[np.triu_indices_from(tile, 1)] if rows == columns else tile.ravel()
        distances[filled : filled + len(tile)] = tile
        filled += len(tile)
    n_zeros = filled - np.count_nonzero(distances)
    skipped = n_zeros if 2 * n_zeros >= filled else 0
    upper = (skipped + filled) // 2
    distances.partition(upper)
    lower = distances[upper] if (filled - skipped) % 2 else distances[:upper].max()
    return float(unit * (float(lower) + float(distances[upper])) / 2)
