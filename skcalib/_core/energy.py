"""The energy score of Gneiting and Raftery (2007), unbiased in the number of draws."""

import numpy as np
from scipy.spatial.distance import cdist

from skcalib._core.blocks import row_blocks
from skcalib._core.notes import warn
from skcalib._core.random import make_rng
from skcalib._core.settings import check_option
from skcalib._core.typing import Array

_TILE = 128
_AUTO_MAX_DRAWS = 10_000
_EXACT_MAX_DRAWS = 100_000
_FLOAT32_MIN_DRAWS = 300
_MIN_ROWS_FOR_SCALE = 10  # The mean of 1 / sd is then 15% too high, and at 2 infinite.


def energy_scores(
    draws: Array,
    theta: Array,
    *,
    beta: float = 1.0,
    scale: Array | float = 1.0,
    method: str = "auto",
) -> Array:
    """Return each row's score (lower is better), with parameters over ``scale``.

    ``"exact"`` uses all pairs of draws, ``"linear"`` those within random blocks, and
    ``"auto"`` the first up to 10,000 draws. Both are unbiased.
    """
    n_sims, n_draws, n_params = draws.shape
    linear = _is_linear(method, n_draws, n_params == 1 and beta == 1)
    # A fixed shuffle makes the blocks fair for draws in any order.
    order = make_rng(0, "energy blocks").permutation(n_draws) if linear else None
    scores = np.empty(n_sims)
    row_size = n_draws * max(n_params, min(n_draws, _TILE))
    for rows in row_blocks(n_sims, row_size, max_size=2**16):
        errors = (draws[rows] - theta[rows, None].astype(np.float64)) / scale
        to_truth = np.mean(_squares(errors) ** (beta / 2), axis=1)
        if order is None:
            between = _mean_pair_distance(errors, beta)
        else:
            between = np.array([_within_blocks(row[order], beta) for row in errors])
        scores[rows] = to_truth - between / 2
    return scores


def _is_linear(method: str, n_draws: int, by_sorting: bool) -> bool:
    check_option(method, "method", ["auto", "exact", "linear"])
    if by_sorting or n_draws < 2 * _TILE:
        return False
    if method == "exact" and n_draws > _EXACT_MAX_DRAWS:
        raise ValueError(
            f'method="exact" visits every pair of draws and is limited to '
            f'{_EXACT_MAX_DRAWS:,} draws; got {n_draws:,}. Use method="linear".'
        )
    return method == "linear" or (method == "auto" and n_draws > _AUTO_MAX_DRAWS)


def _within_blocks(points: Array, beta: float) -> float:
    # Every draw takes part, or an outlier would count in one term of the score only.
    blocks = np.array_split(points, len(points) // _TILE)
    means = [_mean_pair_distance(block[None], beta)[0] for block in blocks]
    return float(np.average(means, weights=[len(block) for block in blocks]))


def _squares(points: Array) -> Array:
    return np.einsum("...j,...j->...", points, points)


def _mean_pair_distance(points: Array, beta: float) -> Array:
    """Average the distance to the power beta over each row's distinct pairs."""
    n_rows, n_draws, n_params = points.shape
    if n_draws == 1:
        return np.zeros(n_rows)
    n_pairs = n_draws * (n_draws - 1) / 2
    if n_params == 1 and beta == 1:
        times_above = 2 * np.arange(n_draws) - n_draws + 1
        return np.sort(points[..., 0], axis=1) @ times_above / n_pairs
    if beta < 1:  # Small powers magnify the rounding of a product near distance 0.
        return np.array([_sum_by_differences(row, beta) for row in points]) / n_pairs
    # The product is accurate near the origin; a median centre ignores outliers.
    first = np.sort(points[:, :: max(1, n_draws // 15)], axis=1)
    points = points - first[:, first.shape[1] // 2, None]
    single = n_draws >= _FLOAT32_MIN_DRAWS and beta == 1 and _fits_float32(points)
    return _sum_by_products(points, beta, np.float32 if single else float) / n_pairs


def _fits_float32(points: Array) -> bool:
    """Tell from a sample of pairs whether rounding stays below a part in 100,000.

    It does not with many ties, with tight clusters far apart or with far outliers.
    """
    squares = _squares(points)
    if not 1e-20 < squares.max() < 1e20:
        return False
    half = points.shape[1] // 2
    distance = np.sqrt(_squares(points[:, :half] - points[:, : -half - 1 : -1]))
    rounding = 1e-7 * (squares[:, :half] + squares[:, : -half - 1 : -1]) + 1e-300
    error = rounding / (2 * distance + np.sqrt(rounding))
    return bool(error.mean() < 1e-6 * np.median(distance))


def _sum_by_products(points: Array, beta: float, dtype: type) -> Array:
    """Sum over pairs, with squared distances from matrix products that fit a cache."""
    n_rows, n_draws, n_params = points.shape
    left: Array = np.ones((n_rows, n_draws, n_params + 2), dtype)
    right: Array = np.ones((n_rows, n_params + 2, n_draws), dtype)
    left[..., :-2], right[:, :-2] = -2 * points, points.swapaxes(1, 2)
    left[..., -2] = right[:, -1] = _squares(points)
    ones: Array = np.ones(_TILE, dtype)
    buffer: Array = np.empty(n_rows * min(_TILE, n_draws) * n_draws, dtype)
    total = np.zeros(n_rows)
    for start in range(0, n_draws, _TILE):
        height, width = min(_TILE, n_draws - start), n_draws - start
        flat = buffer[: n_rows * height * width].reshape(n_rows, -1)
        tile = flat.reshape(n_rows, height, width)
        np.matmul(left[:, start : start + height], right[:, :, start:], out=tile)
        flat[:, :: width + 1] = 0  # Each draw against itself.
        np.abs(flat, out=flat)
        flat **= beta / 2
        sums = (ones[:height] @ tile).astype(np.float64)
        total += sums.sum(axis=1) - sums[:, :height].sum(axis=1) / 2
    return total


def _sum_by_differences(points: Array, beta: float) -> float:
    total = 0.0
    for start in range(0, len(points), _TILE):
        tile = cdist(points[start : start + _TILE], points[start:]) ** beta
        total += tile.sum() - tile[:, : len(tile)].sum() / 2
    return total


def truth_scale(theta: Array) -> Array:
    """Return each parameter's standard deviation, or 1 where it is constant."""
    return np.where(np.ptp(theta, axis=0) > 0, theta.std(axis=0, dtype=np.float64), 1.0)


def few_rows_message(n_rows: int, remedy: str) -> str | None:
    """Say, if it is so, that rows are too few to give a score its scale."""
    if n_rows >= _MIN_ROWS_FOR_SCALE:
        return None
    return (
        f"The score is in units of the spread of y, which {n_rows} row(s) cannot "
        "tell, so it would depend on the size of the fold. Score at least "
        f"{_MIN_ROWS_FOR_SCALE} rows at once, or use {remedy}."
    )


def standard_score(draws: Array, theta: Array, weight: Array | None = None) -> float:
    """Return the ``score`` of every estimator of draws; greater is better.

    The scale comes from the truths alone, so that no candidate can game it.
    """
    if message := few_rows_message(len(theta), "EnergyScorer(scale=y.std(axis=0))"):
        warn(message, stacklevel=3)
    scores = energy_scores(draws, theta, scale=truth_scale(theta))
    return -float(np.average(scores, weights=weight))
