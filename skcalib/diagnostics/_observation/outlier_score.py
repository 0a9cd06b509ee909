"""Score how far rows lie from a reference sample, whatever the features' units."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from skcalib._core.blocks import row_blocks
from skcalib._core.limits import tick
from skcalib._core.ranks import normal_scores
from skcalib._core.typing import Array

_N_NEIGHBOURS = 3
_PAIRED_FEATURES = 2048
_RIDGES = (1e-7, 0.1)
# The deviation given to a value where the reference has no spread to measure it by.
_UNSEEN = 8.0
_FAR = 1e6


class Outlyingness(NamedTuple):
    """Scores (n,), and each feature's deviation alone and from its partner, (n, p)."""

    score: Array
    alone: Array
    paired: Array


class Marginals:
    """Puts each column on a normal scale that does not end at the reference's range.

    ``own`` holds the values of the reference rows, which are all treated alike.
    """

    def __init__(self, reference: Array) -> None:
        self._median = np.median(reference, axis=0)
        centred = reference - self._median
        # Rounding error in a constant is not spread.
        usual = np.quantile(np.abs(centred), 0.9, axis=0, method="lower")
        still = usual <= 1e-15 * np.abs(self._median)
        self._rounding = np.where(still, 2e-7 * np.abs(self._median), 0)
        centred = self.centre(reference)
        self._ordered = np.sort(centred, axis=0)
        self._ordered_scores = normal_scores(self._ordered)
        self.own = self._extend(centred, normal_scores(centred))

    def new(self, rows: Array) -> Array:
        """Transform rows that are not in the reference."""
        centred = self.centre(rows)
        columns = zip(centred.T, self._ordered.T, self._ordered_scores.T, strict=True)
        inside = np.column_stack([np.interp(*column) for column in columns])
        return self._extend(centred, inside)

    def centre(self, rows: Array) -> Array:
        """Subtract the reference's medians."""
        centred = rows - self._median
        return np.where(np.abs(centred) <= self._rounding, 0, centred)

    def _extend(self, centred: Array, scores: Array) -> Array:
        """Continue normal scores into each tail by a power law fitted to that tail.

        Ranks cannot tell 4 sd from 40, and plain z-scores would let one heavy-tailed
        feature hide all the others.
        """
        n = len(self._ordered)
        outer, inner = max(1, n // 100), max(n // 8, min(n // 4, 8))
        z_outer, z_inner = -ndtri((np.array([outer, inner]) + 0.5) / n)
        for sign in (1, -1):
            tail = sign * self._ordered[::-sign]
            edge, shoulder = tail[outer], tail[inner]
            with np.errstate(all="ignore"):
                # Light tails get the benefit of the doubt that few rows leave.
                growth = np.log(edge / shoulder) - 1.2 / np.sqrt(inner)
                growth = np.where(shoulder > 0, growth, 0)
                power = 1 / np.maximum(growth / np.log(z_outer / z_inner), 1)
                start = np.maximum(sign * self._ordered_scores[::-sign][outer], 1)
                # Data piled on a bound say nothing of that side's scale.
                reach = np.where(edge > 0, edge, np.nan)
                far = np.minimum(start * (sign * centred / reach) ** power, _FAR)
            far = np.where(edge > 0, far, _UNSEEN)
            scores = np.where(sign * centred > edge, sign * far, scores)
        return scores


class OutlierScore:
    """The largest of several distances from a reference sample, (n_rows, n_features).

    The distances see an extreme feature, a broken pair of features, a broken linear
    relation and a hole. `own` scores each reference row as if it were left out, and
    treats all rows alike, which is all that a conformal p-value needs.
    """

    def __init__(self, reference: Array) -> None:
        self._marginals = Marginals(reference)
        centred, alone = self._marginals.centre(reference), self._marginals.own
        bounded = np.clip(alone, -4, 4)
        self.partner, self._slope = _partners(bounded)
        residual = np.abs(self._residual(alone))
        self._residual_scale = (
            np.maximum(np.quantile(residual, 0.9, axis=0), 0.03) / 1.6
        )
        self._linear = _Ellipsoid(centred)
        self._normal = _Ellipsoid(alone)
        self._points = [self._linear.standardise(centred), alone]
        self._own = self._distances(centred, alone, own=True)
        self._typical, high = np.quantile(self._own.score, [0.5, 0.9], axis=0)
        self._unit = np.maximum(high - self._typical, 0.1)

    def own(self) -> Outlyingness:
        """Score the reference rows."""
        return self._combine(self._own)

    def new(self, rows: Array) -> Outlyingness:
        """Score rows that are not in the reference."""
        centred, alone = self._marginals.centre(rows), self._marginals.new(rows)
        return self._combine(self._distances(centred, alone, own=False))

    def _residual(self, alone: Array) -> Array:
        return alone - self._slope * alone[:, self.partner]

    def _distances(self, centred: Array, alone: Array, *, own: bool) -> Outlyingness:
        paired = self._residual(alone) / self._residual_scale
        points = [self._linear.standardise(centred), alone]
        distances = [
            np.abs(alone).max(axis=1),
            np.abs(paired).max(axis=1),
            *self._linear.distances(centred, own=own),
            self._normal.distances(alone, own=own)[-1],
            *map(_neighbour_distance, points, self._points, [own, own]),
        ]
        return Outlyingness(np.log(np.column_stack(distances) + 0.01), alone, paired)

    def _combine(self, parts: Outlyingness) -> Outlyingness:
        scaled = (parts.score - self._typical) / self._unit
        # The mean breaks ties in favour of a row that several distances agree on.
        return parts._replace(score=0.75 * scaled.max(axis=1) + scaled.mean(axis=1) / 4)


class _Ellipsoid:
    """Mahalanobis distances with a ridge, for any number of features."""

    def __init__(self, rows: Array) -> None:
        self._mean = rows.mean(axis=0)
        span = np.where(np.ptp(rows, axis=0) > 0, np.ptp(rows, axis=0), np.inf)
        spread = (rows / span).std(axis=0)  # Squares of raw values can overflow.
        self._scale = span * np.where(spread > 0, spread, 1)
        self._n = len(rows)
        _, singular, self._axes = np.linalg.svd(
            self.standardise(rows), full_matrices=False
        )
        self._variance = singular**2 / self._n

    def standardise(self, rows: Array) -> Array:
        return np.clip((rows - self._mean) / self._scale, -_FAR, _FAR)

    def distances(self, rows: Array, *, own: bool) -> list[Array]:
        standard = self.standardise(rows)
        along = standard @ self._axes.T
        across = np.sum((standard - along @ self._axes) ** 2, axis=1)
        result = []
        for ridge in _RIDGES:
            square = along**2 @ (1 / (self._variance + ridge)) + across / ridge
            if own:  # Leave the row out, by the Sherman-Morrison formula.
                square /= np.maximum(1 - square / (self._n - 1), 1e-12)
            result.append(np.sqrt(square))
        return result


def _partners(scores: Array) -> tuple[Array, Array]:
    """Return each feature's most correlated other, and its slope on that one."""
    norm = np.maximum(np.linalg.norm(scores, axis=0), 1e-9)
    unit = scores / norm
    partner, slope = np.empty(len(norm), dtype=int), np.empty(len(norm))
    # All pairs would cost the square of the features, so wide data go by stretches.
    for part in row_blocks(len(norm), 1, max_size=_PAIRED_FEATURES):
        tick()
        correlation = unit[:, part].T @ unit[:, part]
        np.fill_diagonal(correlation, 0)
        best = np.abs(correlation).round(9).argmax(axis=1)
        partner[part] = part.start + best
        slope[part] = correlation[np.arange(len(best)), best]
    return partner, slope * norm / norm[partner]


def _neighbour_distance(rows: Array, reference: Array, own: bool) -> Array:
    """Return the root-mean-square distance to the nearest few reference rows."""
    result, lengths = np.empty(len(rows)), np.sum(reference**2, axis=1)
    k = min(_N_NEIGHBOURS, len(reference) - 1)
    for block in row_blocks(len(rows), len(reference)):
        tick()
        nearest = np.partition(lengths - 2 * rows[block] @ reference.T, k, axis=1)
        nearest = np.sort(nearest[:, : k + 1], axis=1)[:, int(own) : k + own]
        result[block] = nearest.mean(axis=1) + np.sum(rows[block] ** 2, axis=1)
    return np.sqrt(np.where(result > 1e-10, result, 0))
