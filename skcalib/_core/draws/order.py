"""Tell independent draws that were put in some order from a chain."""

from itertools import pairwise

import numpy as np

from skcalib._core.draws.chains import Correlogram, correlogram, standardised
from skcalib._core.typing import Array

_MAX_WALKERS = 1024
_MAX_MEMBERS = 64
_MIN_FITS = 20  # Fewer cannot show what their orders have in common.


def is_sorted(draws: Array) -> bool:
    """Tell whether fits (n_fits, n_draws, n_params) are ordered by a parameter."""
    steps = np.diff(draws, axis=1)
    rises, falls = (np.count_nonzero(s * steps > 0, axis=(0, 1)) for s in (1, -1))
    # A chain that jumps once or twice can be monotone by chance.
    enough = rises + falls > max(8, len(draws) / 2)
    return bool(np.any((np.minimum(rises, falls) == 0) & enough))


def shares_trend(series: Array, found: float, rate: float) -> bool:
    """Tell whether one trend in all fits explains the autocorrelation ``found``.

    Draws ordered by density or by distance have one.
    """
    if len(series) < _MIN_FITS:
        return False
    rest = standardised(series - series.mean(axis=0))
    return correlogram(rest).strongest(rate) <= found / 4


def is_ensemble(series: Array, rate: float) -> bool:
    """Tell whether the fits are those of an ensemble's members, joined end to end.

    Each member's draws are independent, and the members change at the same places in
    every fit. A chain has no such places: it forgets at one pace throughout.
    """
    n_fits, _, n_draws = series.shape
    flat = series.reshape(-1, n_draws)
    flat = flat[flat.any(axis=1)]
    edges = _change_points(flat) if n_fits >= _MIN_FITS else []
    if not 3 <= len(edges) <= _MAX_MEMBERS + 1:
        return False
    middles = [(start + stop) // 2 for start, stop in pairwise(edges)]
    width = max(1, int(np.median(np.diff(edges))) // 8)
    within, across = (_carry_over(flat, at, width) for at in (middles, edges[1:-1]))
    if across.mean() + 3 * across.std() / np.sqrt(len(flat)) > within.mean() / 2:
        return False
    lagged = np.zeros(series.shape[:2])
    for part in map(standardised, np.split(series, edges[1:-1], axis=2)):
        # Shuffled values have products of neighbours that sum to -1 on average.
        lagged += np.vecdot(part[..., 1:], part[..., :-1]) + part.any(axis=2)
    # The median, so that a few stuck fits do not speak for the rest.
    left = np.abs(np.median(lagged, axis=0)).max() / n_draws
    noise = 1.25 * np.sqrt(2 * np.log(series.shape[1] / rate) / (n_fits * n_draws))
    return bool(left < noise + 0.01)


def _carry_over(series: Array, places: list[int], width: int) -> Array:
    """Multiply each series' levels just before and after some places, and average."""
    before = [series[:, max(t - width, 0) : t].mean(axis=1) for t in places]
    after = [series[:, t : t + width].mean(axis=1) for t in places]
    return np.mean(np.multiply(before, after), axis=0)


def _change_points(series: Array) -> list[int]:
    """Split series (n_series, n_draws) where all their means change; with both ends.

    This is binary segmentation by the pooled CUSUM statistic, whose mean is at most 1
    for independent values of variance 1.
    """
    sums = np.pad(series.cumsum(axis=1), [(0, 0), (1, 0)])
    # Several series of a fit may be nearly the same one.
    limit = 1 + 10 * np.sqrt(2 / len(series))
    edges, todo = [0, series.shape[1]], [(0, series.shape[1])]
    while todo and len(edges) <= _MAX_MEMBERS + 1:
        start, stop = todo.pop()
        size = stop - start
        left = np.arange(2, size - 1, dtype=np.float32)
        if not left.size:
            continue
        bridge = sums[:, start + 2 : stop - 1] - sums[:, [start]]
        bridge -= (sums[:, [stop]] - sums[:, [start]]) * (left / size)
        gain = np.mean(bridge**2, axis=0) * size / (left * (size - left))
        if gain.max() > limit:
            edges.append(cut := start + 2 + int(gain.argmax()))
            todo += [(start, cut), (cut, stop)]
    return sorted(edges)


def count_walkers(found: Correlogram) -> int:
    """Count the walkers of one flattened sample, which take a step each in turn."""
    used = found.correlation[:, 0] > 0
    if not used.any():
        return 1
    lags = found.correlation[used, 1 : _MAX_WALKERS + 1].mean(axis=0)
    n_walkers = 1 + int(np.argmax(lags > 0.7 * lags.max()))
    # Its peak stands out of the lags before it, unlike those of rows that drift.
    peak = lags[n_walkers - 1] - max(lags[: max(n_walkers - 1, 1)].mean(), 0)
    noise = found.stderr[0, n_walkers] * np.sqrt(2 / used.sum())
    return n_walkers if peak > 5 * noise else 1


def drifts(found: Correlogram) -> Array:
    """Flag the series of one sample whose rows are arranged by mode or by distance.

    They drift slowly, yet neighbours are no closer than rows a few steps apart, as
    they are in a chain.
    """
    correlation, noise = found.correlation, found.stderr[:, 1]
    lag = max(8, 2 * correlation.shape[1] // 25)
    near, far = correlation[:, 1], correlation[:, 3 * lag // 4 : lag + 1].mean(axis=1)
    slow = far > np.maximum(0.6 * near - 3 * noise, 2 * noise)
    return slow & (1 - near > 0.7 * (1 - correlation[:, 4]))
