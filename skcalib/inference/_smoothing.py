"""Turn a few accepted parameters into any number of draws."""

from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

from skcalib._core.limits import Limit
from skcalib._core.settings import check_option
from skcalib._core.typing import Array

_POINTS = Limit(25_000, "accepted points", 'Accept fewer, or pass smoothing="auto".')


def check_smoothing(smoothing: Any, n_points: int) -> str:
    """Return a valid way to smooth that many points."""
    if smoothing == "sbibm":  # Its bandwidth needs the distance of every pair.
        _POINTS.check(n_points, 'smoothing="sbibm"')
    return check_option(smoothing, "smoothing", ["auto", "sbibm", "none"])


def smooth_draws(
    points: Array,
    n_draws: int,
    rng: np.random.Generator,
    *,
    smoothing: str,
    bounds: Array,
    weight: Array | None = None,
    discrete: Array | bool = False,
) -> Array:
    """Draw from a kernel density estimate on weighted points (n_points, n_params).

    ``"auto"`` shrinks the points towards their mean by as much as its kernel spreads
    them (Liu and West, 2001), so the covariance is kept, and reflects at ``bounds``.
    It only resamples the columns marked as ``discrete``.
    """
    n_points, n_params = points.shape
    draws = points[rng.choice(n_points, n_draws, p=weight)]
    if smoothing == "none" or n_points == 1:
        return draws
    if smoothing == "sbibm":
        return draws + sbibm_bandwidth(points) * rng.standard_normal(draws.shape)
    weight = np.full(n_points, 1 / n_points) if weight is None else weight
    mean = points[0] + weight @ (points - points[0])  # Exact in a constant column.
    # Half of Scott's factor, which is meant for one Gaussian and merges modes.
    width = np.sum(weight**2) ** (1 / (n_params + 4)) / 2
    root = np.linalg.qr(np.sqrt(weight)[:, None] * (points - mean), mode="r")
    noise = rng.standard_normal((n_draws, len(root))) @ root
    moved = mean + np.sqrt(1 - width**2) * (draws - mean) + width * noise
    low, high = bounds.T
    inside = np.clip(moved, low, high)
    return np.where(discrete, draws, np.clip(2 * inside - moved, low, high))


def mostly_repeats(theta: Array) -> Array:
    """Tell which columns are discrete, by a rule that is free of units."""
    n_distinct = 1 + np.count_nonzero(np.diff(np.sort(theta, axis=0), axis=0), axis=0)
    return n_distinct <= len(theta) / 2


def sbibm_bandwidth(points: Array) -> float:
    """Return the one bandwidth for all coordinates of Lueckmann et al. (2021).

    It maximises a 20-fold cross-validated log likelihood, on a grid that zooms in.
    """
    n_points, n_params = points.shape
    if not np.ptp(points, axis=0).any():
        return 0.0
    n_folds = min(20, n_points)
    sizes = [len(part) for part in np.array_split(points, n_folds)]
    fold = np.repeat(np.arange(n_folds), sizes)
    squares = cdist(points, points, "sqeuclidean")
    squares[fold[:, None] == fold] = np.inf

    def likelihood(width: float) -> float:
        each = logsumexp(-squares / (2 * width**2), axis=1) - n_params * np.log(width)
        return each.sum() / n_folds

    grid, previous = np.linspace(0.1, 0.5, 10) * points.std(), -np.inf
    for _ in range(5):
        scores = np.array([likelihood(width) for width in grid])
        best, second = np.argsort(-scores)[:2]
        bandwidth = grid[best]
        if abs(scores[best] - previous) <= 1e-3:
            break
        previous = scores[best]
        if best == 0:
            grid = np.linspace(1 / 9, 1, 5) * np.ptp(grid) / 10
        else:
            grid = np.linspace(grid[min(best, second)], grid[max(best, second)], 10)
    return float(bandwidth)
