"""Quantile functions that are known at a few levels.

They are linear in the normal score of the level, so a normal law is reproduced exactly.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from skcalib._core.typing import Array
from skcalib._core.validation import as_floats


def check_levels(levels: Any, name: str = "levels") -> Array:
    """Return probabilities (n_levels,) that lie strictly between 0 and 1."""
    values = np.atleast_1d(as_floats(levels, name)).astype(np.float64)
    if values.ndim != 1 or not values.size or not np.all((values > 0) & (values < 1)):
        raise ValueError(
            f"{name} must be probabilities strictly between 0 and 1, such as [0.05, "
            f"0.5, 0.95]; got {levels!r}."
        )
    return values


class QuantileFunctions(NamedTuple):
    """One function for each row and parameter."""

    knots: Array  # (n_knots,): increasing normal scores.
    values: Array  # (n_rows, n_knots, n_params), not decreasing along the knots.

    @classmethod
    def through(cls, levels: Any, quantiles: Array) -> Self:
        """Join quantiles (n_rows, n_levels, n_params).

        Those that cross are sorted, which can only bring them nearer to the true ones
        (Chernozhukov, Fernández-Val and Galichon, 2010).
        """
        levels = check_levels(levels)
        if len(np.unique(levels)) != len(levels) or len(levels) < 2:
            raise ValueError(
                f"A distribution needs at least 2 levels, all distinct; got {levels}."
            )
        return cls(ndtri(np.sort(levels)), np.sort(quantiles, axis=1).astype(float))

    def evaluate(self, scores: Array) -> Array:
        """Return the quantiles at normal scores (n_rows or 1, m, n_params)."""
        knots, values = self
        index = np.interp(scores, knots, np.arange(len(knots)))
        low = np.minimum(index.astype(np.intp), len(knots) - 2)
        left, right = (np.take_along_axis(values, low + k, axis=1) for k in (0, 1))
        excess = scores - np.clip(scores, knots[0], knots[-1])
        slope = np.where(excess < 0, *self._tail_slopes())
        return left + (index - low) * (right - left) + excess * slope

    def locate(self, points: Array) -> Array:
        """Return the normal scores of points (n_rows, n_params); no knots may tie."""
        (knots, values), points = self, points[:, None]
        low = np.clip(np.sum(values <= points, 1, keepdims=True) - 1, 0, len(knots) - 2)
        left, right = (np.take_along_axis(values, low + k, axis=1) for k in (0, 1))
        inside = np.clip(points, left, right)
        scores = knots[low] + np.diff(knots)[low] * (inside - left) / (right - left)
        slope = np.where(points < inside, *self._tail_slopes())
        return (scores + (points - inside) / slope)[:, 0]

    def _tail_slopes(self) -> list[Array]:
        """Continue the outermost unit of normal score: one gap alone is too noisy."""
        knots, values = self
        first = min(np.searchsorted(knots, knots[0] + 1), len(knots) - 1)
        last = max(np.searchsorted(knots, knots[-1] - 1, side="right") - 1, 0)
        return [
            (values[:, [j]] - values[:, [i]]) / (knots[j] - knots[i])
            for i, j in [(0, first), (last, -1)]
        ]
