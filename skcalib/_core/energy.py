"""The energy score of Gneiting and Raftery (2007), unbiased in the number of draws."""

import numpy as np

from skcalib._core.blocks import row_blocks
from skcalib._core.typing import Array

_TILE = 128


def energy_scores(
    draws: Array, theta: Array, *, beta: float = 1.0, scale: Array | float = 1.0
) -> Array:
    """Return each row's score (lower is better), with parameters over ``scale``."""
    n_sims, n_draws, _ = draws.shape
    scores = np.empty(n_sims)
    for rows in row_blocks(n_sims, n_draws * min(n_draws, _TILE), max_size=2**16):
        errors = (draws[rows] - theta[rows, None].astype(np.float64)) / scale
        to_truth = np.mean(np.linalg.norm(errors, axis=2) ** beta, axis=1)
        scores[rows] = to_truth - _mean_pair_distance(errors, beta) / 2
    return scores


def _mean_pair_distance(points: Array, beta: float) -> Array:
    """Average the distance to the power beta over each row's distinct pairs."""
    n_rows, n_draws, n_params = points.shape
    if n_draws == 1:
        return np.zeros(n_rows)
    n_pairs = n_draws * (n_draws - 1) / 2
    if n_params == 1 and beta == 1:
        times_above = 2 * np.arange(n_draws) - n_draws + 1
        return np.sort(points[..., 0], axis=1) @ times_above / n_pairs
    # One matrix product gives squared distances; centring keeps it accurate.
    points = points - points.mean(axis=1, keepdims=True)
    squares = np.sum(points**2, axis=2, keepdims=True)
    ones = np.ones_like(squares)
    left = np.concatenate([-2 * points, squares, ones], axis=2)
    right = np.concatenate([points, ones, squares], axis=2).swapaxes(1, 2).copy()
    total = np.zeros(n_rows)
    for start in range(0, n_draws, _TILE):
        tile = left[:, start : start + _TILE] @ right[:, :, start:]
        width = tile.shape[1]
        tile[:, np.arange(width), np.arange(width)] = 0
        np.abs(tile, out=tile)
        tile **= beta / 2
        total += tile.sum(axis=(1, 2)) - tile[:, :, :width].sum(axis=(1, 2)) / 2
    return total / n_pairs


def truth_scale(theta: Array) -> Array:
    """Return each parameter's standard deviation, or 1 where it is constant."""
    return np.where(np.ptp(theta, axis=0) > 0, theta.std(axis=0, dtype=np.float64), 1.0)


def standard_score(draws: Array, theta: Array, weight: Array | None = None) -> float:
    """Return the ``score`` of every estimator of draws; greater is better.

    The scale comes from the truths alone, so that no candidate can game it.
    """
    scores = energy_scores(draws, theta, scale=truth_scale(theta))
    return -float(np.average(scores, weights=weight))
