"""Each marginal's quantile function, continued past its draws, and maps of its levels.

A level is held as its normal score, called a position. The k-th of L draws is at the
position of k / (L + 1), the chance that the truth lies below it if the draws are exact.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.special import ndtr, ndtri

from skcalib._core.bounds import to_constrained, to_unconstrained
from skcalib._core.random import make_rng
from skcalib._core.typing import Array
from skcalib._core.weights import effective_size
from skcalib.calibration._acceptance import estimate, failed_fits
from skcalib.calibration._score.sample import moments
from skcalib.calibration._support import Support


def draw_positions(n_draws: int) -> Array:
    """Return the positions of sorted draws."""
    return ndtri(np.arange(1, n_draws + 1) / (n_draws + 1))


class Marginals(NamedTuple):
    """Quantile functions that join the draws, and go on like a normal's past them."""

    support: Support
    fallback: Array  # The sd of a row whose draws are all equal.

    def _slopes(self, draws: Array) -> Array:
        sd = moments(self.support.unconstrain(draws))[1]
        return np.where(sd > 0, sd, self.fallback)

    def locate(self, draws: Array, theta: Array, uniform: Array) -> Array:
        """Return three (n_sims, n_params) positions of the truths.

        At the first, the quantile is the truth. The second differs only in breaking
        ties at random, and the third uses the rank alone; exact draws make it normal.
        """
        n_draws, knots = draws.shape[1], draw_positions(draws.shape[1])
        columns = np.array(draws.swapaxes(1, 2), dtype=np.float64, order="C")
        is_below, is_above = columns < theta[..., None], columns > theta[..., None]
        below, not_above = is_below.sum(axis=2), n_draws - is_above.sum(axis=2)
        level = (below + uniform * (not_above - below + 1)) / (n_draws + 1)
        by_rank = ndtri(np.clip(level, 1e-12, 1 - 1e-12))

        left = np.where(is_below, columns, -np.inf).max(axis=2)
        right = np.where(is_above, columns, np.inf).min(axis=2)
        first, last = (
            knots.take(below, mode="clip"),
            knots[np.maximum(not_above - 1, 0)],
        )
        nearest = np.where(below == 0, right, left)
        with np.errstate(invalid="ignore"):  # In rows to which a case does not apply.
            between = last + (first - last) * (theta - left) / (right - left)
            z, z_nearest = to_unconstrained(
                np.array([theta, nearest]), self.support.limits
            )
            past = np.where(below == 0, first, last) + (z - z_nearest) / self._slopes(
                draws
            )
        position = np.where((below == 0) | (below == n_draws), past, between)
        tied = not_above > below
        exact = np.where(tied, np.clip(by_rank, first, last), position)
        return np.array([exact, np.where(tied, by_rank, position), by_rank])

    def quantiles(self, ordered: Array, positions: Array) -> Array:
        """Evaluate sorted draws' quantile functions at (n_positions, n_params)."""
        n_draws, knots = ordered.shape[1], draw_positions(ordered.shape[1])
        index = np.interp(positions, knots, np.arange(n_draws))
        low, parameter = index.astype(np.intp), np.arange(ordered.shape[2])
        left = ordered[:, low, parameter].astype(np.float64)
        right = ordered[:, np.minimum(low + 1, n_draws - 1), parameter]
        values = left + (index - low) * (right - left)
        excess = positions - np.clip(positions, knots[0], knots[-1])
        tail = np.flatnonzero(excess.any(axis=1))
        ends, excess, limits = values[:, tail], excess[tail], self.support.limits
        with np.errstate(over="ignore", invalid="ignore"):
            z = to_unconstrained(ends, limits) + excess * self._slopes(ordered)[:, None]
            past = to_constrained(np.where(np.isinf(excess), excess, z), limits)
        outward = np.where(excess > 0, np.maximum(past, ends), np.minimum(past, ends))
        values[:, tail] = np.where(excess == 0, ends, outward)
        return values

    def move(self, draws: Array, level_map: "LevelMap") -> Array:
        """Return each draw at the quantile to which the map takes its own level."""
        positions = level_map.evaluate(draw_positions(draws.shape[1]))
        # Ties broken by place would make the parameters depend on each other.
        shuffle = np.argsort(make_rng(0, "ties").random((1, *draws.shape[1:])), axis=1)
        order = np.argsort(np.take_along_axis(draws, shuffle, 1), 1, kind="stable")
        order = np.take_along_axis(shuffle, order, axis=1)
        ordered = np.take_along_axis(draws, order, axis=1)
        values = self.quantiles(ordered, positions)
        # Only a draw that was on a bound may end on one.
        unmoved = (values == ordered[:, :1]) | (values == ordered[:, -1:])
        values = np.where(unmoved, values, self.support.snap(values, draws.dtype))
        np.put_along_axis(ordered, order, values, axis=1)
        return np.where(self.support.known, draws, ordered)


class LevelMap(NamedTuple):
    """Increasing, piecewise linear maps of positions, one for each parameter."""

    knots: Array  # (n_knots,)
    values: Array  # (n_knots, n_params)

    def evaluate(self, positions: Array) -> Array:
        """Return (n_positions, n_params) images; the ends keep the mean slope."""
        knots, values = self
        # As a change, so that the identity is exact.
        changes = values - knots[:, None]
        inner = np.column_stack([np.interp(positions, knots, c) for c in changes.T])
        excess = positions - np.clip(positions, knots[0], knots[-1])
        slope = (changes[-1] - changes[0]) / (knots[-1] - knots[0])
        return positions[:, None] + inner + excess[:, None] * slope

    def part(self, fraction: Array | float) -> "LevelMap":
        """Return the maps that go a fraction of the way from the identity."""
        changes = self.values - self.knots[:, None]
        return self._replace(values=self.values - (1 - fraction) * changes)


def fit_level_map(
    positions: Array, by_rank: Array, weight: Array, n_draws: int
) -> LevelMap:
    """Return maps that make the truths' positions normal, as far as they are not.

    Each parameter's map is shrunk towards the one that all share, and that towards the
    identity, by the Anderson-Darling statistic: the squared size of a change over
    what noise alone would give. Fits that failed outright are left out.
    """
    n_rows, n_params = effective_size(weight / weight.sum()), positions.shape[1]
    reach = -ndtri(min(2 / (n_rows + 1), 0.3))
    knots = np.linspace(-reach, reach, 1 + 2 * int(np.ceil(reach * n_rows**0.2 / 1.2)))
    # A truth on a bound is infinitely far out; the nearest finite place must do.
    finite = np.vstack([np.where(np.isfinite(positions), positions, by_rank), by_rank])
    positions = np.clip(positions, finite.min(axis=0), finite.max(axis=0))
    weights = weight[:, None] * ~_failed(positions, n_draws)
    weights /= weights.sum(axis=0)
    found = np.column_stack(
        [
            _quantiles(knots, *pair, n_rows)
            for pair in zip(positions.T, weights.T, strict=True)
        ]
    )

    # False alarms cost more when the rows are few, and come with every parameter.
    noise = 1.3 + (70 + 45 * np.log(n_params)) / n_rows
    levels = ndtr(by_rank.T)
    sizes = np.array(
        [anderson_darling(*pair) for pair in zip(levels, weights.T, strict=True)]
    )
    own = 1 - (noise / np.maximum(sizes, noise)) ** 3
    changes = found - knots[:, None]
    if n_params < 3:
        return LevelMap(knots, knots[:, None] + own * changes)
    # What most parameters share has the evidence of all, and a fraction of the noise.
    shared = np.median(changes, axis=1, keepdims=True)
    precision = n_rows * np.exp(-(knots**2)) / (2 * np.pi * ndtr(knots) * ndtr(-knots))
    precision *= np.exp(-(knots**2) / 2) / np.exp(-(knots**2) / 2).sum()
    alone, apart = precision @ changes**2, precision @ (changes - shared) ** 2
    follows = _share_a_fault(by_rank, weight) & (apart < alone) & (apart < 3 * noise)
    departs = 1 - (noise / np.maximum(apart, noise)) ** 3
    changes = np.where(follows, shared + departs * (changes - shared), own * changes)
    return LevelMap(knots, np.maximum.accumulate(knots[:, None] + changes))


def _share_a_fault(by_rank: Array, weight: Array) -> bool:
    """Tell whether the ranks lean one way in mean, spread, skew or tails.

    Rows are independent where parameters are not, so each row counts once.
    """
    terms = legvander(2 * ndtr(by_rank) - 1, 4)[..., 1:].mean(axis=1)
    value, error = estimate(terms, weight / weight.sum())
    return bool(np.any(np.abs(value) > 2.7 * error))


def _failed(positions: Array, n_draws: int) -> Array:
    width = np.quantile(np.abs(positions - np.median(positions, axis=0)), 0.68, axis=0)
    ends = draw_positions(n_draws)[-1] * width
    return failed_fits(positions, ends[None, None])


def _quantiles(knots: Array, positions: Array, weight: Array, n_rows: float) -> Array:
    """Return the weighted quantiles of positions at the levels of the knots."""
    order = np.argsort(positions)
    order = order[weight[order] > 0]
    shares = np.cumsum(weight[order]) - weight[order] / 2
    levels = (shares * n_rows + 0.5) / (n_rows + 1)
    return np.interp(knots, ndtri(levels), positions[order])


def anderson_darling(levels: Array, weight: Array) -> float:
    """Return the weighted statistic against uniformity; its null mean is 1."""
    order = np.argsort(levels)
    levels, weight = levels[order], weight[order]
    shares = np.cumsum(weight) - weight / 2
    logs = shares * np.log(levels) + (1 - shares) * np.log1p(-levels)
    return float(-effective_size(weight) * (1 + 2 * weight @ logs))


def conformal_positions(ordered: Array, weight: Array, level: float) -> Array:
    """Return (2, n_params) positions that a new truth passes rarely enough.

    ``ordered`` holds each parameter's sorted positions, and ``weight`` their weights.
    The new row's weight is unknown, and is taken to be the largest seen.
    """
    ends = []
    for side in (1, -1):
        shares = np.cumsum(weight[::side], axis=0) / (1 + weight.max())
        # The end is the k-th position if the k - 1 before it and a new row could all
        # lie outside, and still weigh no more than a tail.
        outside = shares + (weight.max() - weight[::side]) / (1 + weight.max())
        k = np.sum(outside <= (1 - level) / 2 + 1e-9, axis=0)
        padded = np.insert(ordered[::side], 0, -side * np.inf, axis=0)
        ends.append(padded[k, np.arange(len(k))])
    return np.array(ends)
