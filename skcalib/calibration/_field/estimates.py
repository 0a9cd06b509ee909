"""Estimate a factor for each band or pixel, as finely as cross-validation supports.

Each estimate is a ratio of two sums, and is shrunk to no change by the non-negative
garrote (Breiman, 1995), so that what is already right stays as it is. A *spread* is
the logarithm of a ratio of variances; anything else is a regression coefficient.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy.ndimage import uniform_filter

from skcalib._core.fields.bands import merge_small
from skcalib._core.fields.errors import Ratio
from skcalib._core.typing import Array

_BAND_THRESHOLD = 2.0
_MAP_THRESHOLDS = (1.5, 3.0)  # For a change that is everywhere, and for a local one.
# Beyond a factor of 100 on the sd, it is rounding and leakage that would be amplified.
_MAX_SPREAD = np.log(1e4)


def by_band(
    top: Array, bottom: Array, fold: Array, counts: Array, *, is_spread: bool
) -> Array | None:
    """Return estimates without each fold, then from all rows; None if none helps.

    ``top`` and ``bottom`` are (n_rows, n_channels, n_bands), weighted so that every
    wave counts alike. Neighbouring bands are merged until they hold enough waves.
    """
    held = [fold == k for k in range(fold.max() + 1)]

    def candidates() -> Iterator[Array]:
        for least in 4 ** np.arange(np.emath.logn(4, counts.sum()) + 1):
            groups = merge_small(counts, least)
            merge = np.equal.outer(groups, np.unique(groups))
            estimates = []
            for rows in [*(~rows for rows in held), slice(None)]:
                ratio = Ratio.of(top[rows] @ merge, bottom[rows] @ merge)
                value, error, _ = ratio.log() if is_spread else ratio
                estimates.append(
                    _garrote(value, error * _BAND_THRESHOLD, is_spread)[:, groups]
                )
            yield np.array(estimates)

    sums = (
        np.array([part[rows].sum(axis=0) for rows in held]) for part in (top, bottom)
    )
    return _best(candidates(), *sums, is_spread=is_spread)


def by_pixel(top: Array, bottom: Array, *, is_spread: bool) -> Array | None:
    """Do the same for each fold's maps (n_folds, *planes), smoothed at every width."""
    n_folds, longest = len(top), max(top.shape[2:])

    def ratio(above: Array, below: Array) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.log(above / below) if is_spread else above / below

    def candidates() -> Iterator[Array]:
        for width in [1, *(2**k + 1 for k in range(1, longest.bit_length() + 1))]:
            above, below = _smooth(top, width), _smooth(bottom, width)
            sums = above.sum(axis=0), below.sum(axis=0)
            values = np.stack([*ratio(sums[0] - above, sums[1] - below), ratio(*sums)])
            values[~np.isfinite(values) | (sums[1] < 1e-6 * sums[1].max())] = 0
            # The jackknife's few degrees of freedom are pooled with the neighbours'.
            variance = (n_folds - 1) * values[:-1].var(axis=0)
            pooled = _smooth(np.stack([variance, variance > 0]), 4 * width + 1)
            error = np.sqrt(np.maximum(pooled[0], 0) / np.maximum(pooled[1], 1e-6))
            errors = np.stack([*[error * (1 - 1 / n_folds) ** -0.5] * n_folds, error])
            for threshold in _MAP_THRESHOLDS:
                yield _garrote(values, errors * threshold, is_spread)

    return _best(candidates(), top, bottom, is_spread=is_spread)


def _smooth(maps: Array, width: int) -> Array:
    """Average over a triangular kernel, in a time that does not grow with its width."""
    sizes = [1, 1, *(min(width, 2 * n + 1) for n in maps.shape[2:])]
    return uniform_filter(uniform_filter(maps, sizes), sizes)


def _garrote(value: Array, threshold: Array, is_spread: bool) -> Array:
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        shrunk = np.where(np.abs(value) > threshold, value - threshold**2 / value, 0)
    shrunk[~np.isfinite(shrunk)] = 0
    return np.clip(shrunk, -_MAX_SPREAD, _MAX_SPREAD) if is_spread else shrunk


def _best(
    candidates: Iterable[Array], top: Array, bottom: Array, *, is_spread: bool
) -> Array | None:
    """Return the candidate whose normal log likelihood gains most out of fold."""
    best, most = None, 0.0
    for candidate in candidates:
        value = candidate[:-1]
        if is_spread:
            gains = -top * np.expm1(-value) - bottom * value
        else:
            gains = value * (2 * top - value * bottom)
        if (gain := gains.sum(dtype=np.float64)) > most and candidate[-1].any():
            best, most = candidate.astype(np.float32), gain
    return best
