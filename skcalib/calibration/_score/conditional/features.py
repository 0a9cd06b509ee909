"""What the conditional family sees of a row: its moments and its data, standardised."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from skcalib._core.typing import Array

_LEVELS = np.r_[0, ndtr(np.linspace(-3, 3, 25)), 1]


def learn_pooling(data: Array | None) -> Array | None:
    """Return each data value's centre and scale, if `describe` is to pool them."""
    if data is None or data.ndim < 2 or data.shape[1] < 4:
        return None
    low, median, high = np.quantile(data.astype(np.float64), [0.16, 0.5, 0.84], axis=0)
    scale = np.where(high > low, (high - low) / 2, np.ptp(data, axis=0))
    return np.array([median, np.where(scale > 0, scale, 1)])


def describe(
    mean: Array, sd: Array, data: Array | None, pooling: Array | None
) -> Array:
    """Put side by side each row's means, log sds, data, and moments of the data.

    Those are taken along the first axis of a data set, which often holds repeated
    observations; no small network could learn their variance.
    """
    parts = [mean, _log(sd)]
    if data is not None:
        parts.append(data)
    if data is not None and pooling is not None:
        standard = (data - pooling[0]) / pooling[1]
        parts += [standard.mean(axis=1), _log(standard.std(axis=1))]
    return np.hstack([part.reshape(len(mean), -1) for part in parts])


def _log(sd: Array) -> Array:
    return np.log(np.maximum(sd, 1e-300))


class Features(NamedTuple):
    """Piecewise linear functions of single columns, level past the fitted range."""

    column: Array  # (n_features,)
    knots: Array  # (n_features, n_knots)
    values: Array  # (n_features, n_knots)

    def evaluate(self, table: Array) -> Array:
        """Return a column of ones and then the features of `describe`'s table."""
        features = [
            np.interp(table[:, j], *curve) for j, *curve in zip(*self, strict=True)
        ]
        return np.column_stack([np.ones(len(table)), *features])

    def far_outside(self, table: Array) -> Array:
        """Tell which rows are out of the fitted range by over half of its width."""
        low, high = self.knots[:, 0], self.knots[:, -1]
        distance = np.abs(table[:, self.column] - (low + high) / 2)
        return np.any(distance > high - low, axis=1)


def learn_features(table: Array) -> Features:
    """Standardise each varying column; add its normal scores if they differ much."""
    columns, all_knots, all_values = [], [], []
    for j in np.flatnonzero(np.ptp(table, axis=0) > 0):
        column = np.sort(table[:, j])
        knots = np.quantile(column, _LEVELS)
        low, median, high = np.quantile(column, [0.16, 0.5, 0.84])
        z = (knots - median) / ((high - low) / 2 or column.std())
        # Far tails are drawn in, or a few rows would decide every slope.
        core = np.clip(z, -4, 4)
        ranks = sum(np.searchsorted(column, knots, side) for side in ("left", "right"))
        curves = [
            core + np.arcsinh(z - core),
            ndtri((ranks + 1) / (2 * len(column) + 2)),
        ]
        features = [np.interp(column, knots, curve) for curve in curves]
        n_kept = 1 if np.corrcoef(features)[0, 1] > 0.95 else 2
        for curve, feature in zip(curves[:n_kept], features, strict=False):
            columns.append(j)
            all_knots.append(knots)
            all_values.append((curve - feature.mean()) / feature.std())
    shape = len(columns), len(_LEVELS)
    return Features(
        np.array(columns, dtype=np.int64),
        np.reshape(all_knots, shape),
        np.reshape(all_values, shape),
    )
