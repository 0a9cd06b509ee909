"""Estimate a factor for each band or pixel, as finely as cross-validation supports.

Each estimate is a ratio of two sums, and is no change at all where the evidence is
weak, so that what is already right stays as it is. A *spread* is the logarithm of a
ratio of variances; anything else is a regression coefficient.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy.ndimage import uniform_filter

from skcalib._core.typing import Array

# Of a segment, in deviance. The larger ones serve waves that are not independent.
_PENALTIES = np.array([12, 24, 48, 192, 768])
_MAP_THRESHOLDS = (1.5, 3.0)  # For a change that is everywhere, and for a local one.
_LEAST_CHANGE = 0.02  # Of a map: 1% of the sd in a scale, or 2% of it in a shift.
# Beyond a factor of 100 on the sd, it is rounding and leakage that would be amplified.
_MAX_SPREAD = np.log(1e4)


def by_band(top: Array, bottom: Array, *, is_spread: bool) -> Array | None:
    """Return estimates without each fold, then from all rows; None if none helps.

    ``top`` and ``bottom`` are each fold's sums (n_folds, n_channels, n_bands), weighted
    so that `_gain` is a deviance. Runs of bands share an estimate.
    """
    above, below = (
        np.stack([*(v.sum(axis=0) - v), v.sum(axis=0)]) for v in (top, bottom)
    )
    candidates = (_segment(above, below, penalty, is_spread) for penalty in _PENALTIES)
    return _best(candidates, top, bottom, is_spread=is_spread)


def _segment(top: Array, bottom: Array, penalty: float, is_spread: bool) -> Array:
    """Fit a step function along the last axis (Jackson et al., 2005).

    A run that is left as it is costs half the penalty of one that gets an estimate.
    """
    shape, n_bands = top.shape, top.shape[-1]
    above, below = (
        np.pad(v.reshape(-1, n_bands).cumsum(axis=1), [(0, 0), (1, 0)])
        for v in (top, bottom)
    )
    rows = np.arange(len(above))
    best, levels, starts = np.zeros((3, *above.shape))
    for stop in range(1, n_bands + 1):
        sums = above[:, [stop]] - above[:, :stop], below[:, [stop]] - below[:, :stop]
        value = _ratio(*sums, is_spread)
        gain = _gain(value, *sums, is_spread) - penalty / 2
        totals = best[:, :stop] + np.maximum(gain, 0) - penalty / 2
        starts[:, stop] = start = totals.argmax(axis=1)
        best[:, stop] = totals[rows, start]
        levels[:, stop] = np.where(gain > 0, value, 0)[rows, start]
    found = np.zeros((len(rows), n_bands))
    for row in rows:
        stop = n_bands
        while stop:
            first = int(starts[row, stop])
            found[row, first:stop], stop = levels[row, stop], first
    return found.reshape(shape)


def by_pixel(top: Array, bottom: Array, *, is_spread: bool) -> Array | None:
    """Do the same for each fold's maps (n_folds, *planes), smoothed at every width."""
    n_folds, longest = len(top), max(top.shape[2:])

    def candidates() -> Iterator[Array]:
        for width in [1, *(2**k + 1 for k in range(1, longest.bit_length() + 1))]:
            above, below = _smooth(top, width), _smooth(bottom, width)
            sums = above.sum(axis=0), below.sum(axis=0)
            values = np.stack(
                [
                    *_ratio(sums[0] - above, sums[1] - below, is_spread),
                    _ratio(*sums, is_spread),
                ]
            )
            values[:, sums[1] < 1e-6 * sums[1].max()] = 0  # Under a mask.
            # The jackknife's few degrees of freedom are pooled with the neighbours'.
            variance = (n_folds - 1) * values[:-1].var(axis=0)
            pooled = _smooth(np.stack([variance, variance > 0]), 4 * width + 1)
            error = np.sqrt(np.maximum(pooled[0], 0) / np.maximum(pooled[1], 1e-6))
            errors = np.stack([*[error * (1 - 1 / n_folds) ** -0.5] * n_folds, error])
            for threshold in _MAP_THRESHOLDS:
                shrunk = _shrunk(values, errors * threshold)
                if np.abs(shrunk[-1]).max() > _LEAST_CHANGE:
                    yield shrunk

    return _best(candidates(), top, bottom, is_spread=is_spread)


def _smooth(maps: Array, width: int) -> Array:
    """Average over a triangular kernel, in a time that does not grow with its width."""
    sizes = [1, 1, *(min(width, 2 * n + 1) for n in maps.shape[2:])]
    return uniform_filter(uniform_filter(maps, sizes), sizes)


def relative_to_median(top: Array, bottom: Array) -> Array:
    """Scale each fold's ``bottom`` so that the median ratio of each channel is 1."""
    above, below = _smooth(np.stack([top.sum(axis=0), bottom.sum(axis=0)]), 5)
    scaled = bottom.copy()
    for channel in range(len(below)):
        if (is_active := bottom[:, channel].sum(axis=0) > 0).any():
            ratios = _ratio(above[channel][is_active], below[channel][is_active], True)
            scaled[:, channel] *= np.exp(np.median(ratios))
    return scaled


def _ratio(top: Array, bottom: Array, is_spread: bool) -> Array:
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        value = np.log(top / bottom) if is_spread else top / bottom
    value[~np.isfinite(value)] = 0
    return np.clip(value, -_MAX_SPREAD, _MAX_SPREAD) if is_spread else value


def _gain(value: Array, top: Array, bottom: Array, is_spread: bool) -> Array:
    """Return twice the normal log likelihood that a change by ``value`` gains."""
    if is_spread:
        return -top * np.expm1(-value) - bottom * value
    return value * (2 * top - value * bottom)


def _shrunk(value: Array, threshold: Array) -> Array:
    """Drop values below a threshold, and keep those twice it (Gao and Bruce, 1997)."""
    size = np.abs(value)
    return np.sign(value) * np.clip(2 * (size - threshold), 0, size)


def _best(
    candidates: Iterable[Array], top: Array, bottom: Array, *, is_spread: bool
) -> Array | None:
    """Return the candidate whose normal log likelihood gains most out of fold."""
    best, most = None, 0.0
    for candidate in candidates:
        gain = _gain(candidate[:-1], top, bottom, is_spread).sum(dtype=np.float64)
        if gain > most and candidate[-1].any():
            best, most = candidate.astype(np.float32), gain
    return best
