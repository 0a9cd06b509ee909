"""Correlation and covariance matrices, by their canonical partial correlations.

These vary freely between -1 and 1 (Lewandowski, Kurowicka and Joe, 2009). A matrix is
flattened row by row.
"""

from math import isqrt

import numpy as np

from skcalib._core.constraints.kind import TOLERANCE, Kind, limits, ratio, tail_sums
from skcalib._core.typing import Array


def cholesky(matrices: Array) -> Array:
    """Factor (n, k, k); a pivot that is not positive gives a column of zeros."""
    root = np.zeros_like(matrices)
    for j in range(matrices.shape[1]):
        rest = matrices[:, j:, j] - np.vecdot(root[:, j:, :j], root[:, j, None, :j])
        root[:, j:, j] = ratio(rest, np.sqrt(rest[:, :1].clip(0)))
    return root


def _diagonal(matrices: Array) -> Array:
    return matrices.diagonal(axis1=1, axis2=2)


class CorrelationCholesky(Kind):
    """The lower Cholesky factor of a correlation matrix."""

    name = "corr_cholesky"
    rule = "be lower triangular, with a positive diagonal and rows of length 1"

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.order = isqrt(size)
        self.below = np.tri(self.order, k=-1, dtype=bool)
        self.eye = np.eye(self.order)

    @property
    def places(self) -> Array:
        return np.flatnonzero(self.below)

    @property
    def box(self) -> Array:
        box = limits(self.size, -1, 1)
        box[self.eye.ravel() == 1, 0] = 0
        return box

    @property
    def free_box(self) -> Array:
        return limits(len(self.places), -1, 1)

    def _square(self, values: Array) -> Array:
        return values.reshape(-1, self.order, self.order)

    def _root(self, values: Array) -> Array:
        return np.tril(self._square(values))

    def _partial(self, values: Array) -> Array:
        root = self._root(values)
        return ratio(root, np.sqrt(tail_sums(root**2)))[:, self.below]

    def _from_partial(self, partial: Array) -> Array:
        root = np.tile(self.eye, (len(partial), 1, 1))
        root[:, self.below] = partial
        left = np.cumprod((1 - root) * (1 + root), axis=2)
        root[..., 1:] *= np.sqrt(left[..., :-1])
        return root

    def to_free(self, values: Array) -> Array:
        return self._partial(values)

    def from_free(self, free: Array, given: Array | None = None) -> Array:
        return self._from_partial(free).reshape(-1, self.size)

    def holds(self, values: Array) -> Array:
        root = self._square(values)
        misses = np.hstack([root[:, self.below.T], np.linalg.norm(root, axis=2) - 1])
        is_positive = np.all(_diagonal(root) >= 0, axis=1)
        return is_positive & np.all(np.abs(misses) <= TOLERANCE, axis=1)

    def is_interior(self, values: Array, eps: float) -> Array:
        return np.all(_diagonal(self._square(values)) > 0, axis=1)

    def log_jacobian(self, values: Array) -> Array:
        left = tail_sums(self._root(values) ** 2)[:, self.below]
        return np.log(left).sum(axis=1) / 2


class Correlation(CorrelationCholesky):
    """A correlation matrix."""

    name = "correlation"
    rule = "be symmetric and positive definite, with a diagonal of 1"

    def _standard(self, values: Array) -> Array:
        return self._square(values)

    def _root(self, values: Array) -> Array:
        return cholesky(self._standard(values))

    def _is_definite(self, values: Array, margin: float) -> Array:
        root = cholesky(self._standard(values) - margin * self.eye)
        return np.all(_diagonal(root) > 0, axis=1)

    def from_free(self, free: Array, given: Array | None = None) -> Array:
        root = self._from_partial(free)
        lower = np.tril(root @ root.mT, -1).clip(-1, 1)
        return (lower + lower.mT + self.eye).reshape(-1, self.size)

    def holds(self, values: Array) -> Array:
        matrix = self._standard(values)
        misses = np.hstack([(matrix - matrix.mT)[:, self.below], _diagonal(matrix) - 1])
        is_close = np.all(np.abs(misses) <= TOLERANCE, axis=1)
        return is_close & self._is_definite(values, -TOLERANCE)

    def is_interior(self, values: Array, eps: float) -> Array:
        # With this margin, a factorisation in the same precision succeeds.
        return self._is_definite(values, 2 * self.order * eps)

    def log_jacobian(self, values: Array) -> Array:
        logs = np.log(_diagonal(self._root(values)))[:, :-1]
        return super().log_jacobian(values) + logs @ np.arange(self.order - 1, 0, -1)


class Covariance(Correlation):
    """A covariance matrix, as standard deviations and correlations: free of units."""

    name, rule = "covariance", "be symmetric and positive definite"

    @property
    def places(self) -> Array:
        return np.r_[np.flatnonzero(self.eye), np.flatnonzero(self.below)]

    @property
    def box(self) -> Array:
        box = limits(self.size)
        box[self.eye.ravel() == 1, 0] = 0
        return box

    @property
    def free_box(self) -> Array:
        return np.vstack([limits(self.order, 0), limits(self.below.sum(), -1, 1)])

    def _sd(self, values: Array) -> Array:
        return np.sqrt(_diagonal(self._square(values)).clip(0))

    def _standard(self, values: Array) -> Array:
        sd, matrix = self._sd(values), self._square(values)
        units = sd[:, :, None] * sd[:, None]
        # A variance of zero is allowed, if its covariances are zero too.
        return np.where(
            units > 0, ratio(matrix, units), np.where(matrix == 0, self.eye, -2)
        )

    def to_free(self, values: Array) -> Array:
        return np.hstack([self._sd(values), self._partial(values)])

    def from_free(self, free: Array, given: Array | None = None) -> Array:
        sd, partial = np.hsplit(free, [self.order])
        units = sd[:, :, None] * sd[:, None]
        return super().from_free(partial) * units.reshape(-1, self.size)

    def is_interior(self, values: Array, eps: float) -> Array:
        return super().is_interior(values, eps) & np.all(self._sd(values) > 0, axis=1)

    def log_jacobian(self, values: Array) -> Array:
        logs = np.log(self._sd(values)).sum(axis=1)
        return super().log_jacobian(values) + self.order * (logs + np.log(2))
