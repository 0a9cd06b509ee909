"""Repair correlations by matching the covariance of the draws to that of the errors.

The errors' covariance is shrunk, in coordinates that whiten the draws, towards the
structure that predicts held-out rows best: none, a share of the sample's, a few
spikes, or a few pairs.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from skcalib._core.limits import tick
from skcalib._core.typing import Array
from skcalib._core.weights import effective_size
from skcalib.calibration._acceptance import (
    N_FOLDS,
    estimate,
    failed_fits,
    usable_widths,
)

_SHARES = (0.0, 0.1, 0.2, 0.35, 0.5, 0.7, 0.85, 0.95, 0.99, 0.9999)
_RIDGE = 1e-7  # Of each variance: an exact constraint stays one, and has an inverse.
# Mixing must predict better than none by this deviance and these standard errors.
_MARGIN, _EVIDENCE = 3.0, 1.3


class _Target(NamedTuple):
    """Covariances ``r @ diag(v) @ r.T``, r = root @ axes, for each v of ``values``."""

    root: Array
    inverse: Array  # Of r.
    log_det: float  # Of root @ root.T.
    values: Array
    own_sds: bool  # Only its correlations are meant.
    axes: Array | None = None

    def covariance(self, values: Array) -> Array:
        """Return the covariance of one row of ``values``."""
        root = self.root if self.axes is None else self.root @ self.axes
        return (root * values) @ root.T

    def losses(self, errors: Array, ridge: Array) -> Array:
        """Return minus twice the normal log densities, up to a constant."""
        squares = (errors @ self.inverse.T) ** 2 + self.inverse**2 @ ridge
        log_dets = np.log(self.values).sum(axis=1) + self.log_det
        return squares @ (1 / self.values).T + log_dets


def fit_mixing(
    residuals: Array,
    errors: Array,
    weight: Array,
    fold: Array,
    scales: Array,
    *,
    triangular: bool,
) -> Array | None:
    """Return matrices of all rows and then less each fold, or None if none pays.

    ``residuals`` are the draws less their means, and ``errors`` the truths less the
    corrected means. ``scales`` (1 + N_FOLDS, n_params) are the marginal fits.
    """
    variances = np.mean(residuals**2, axis=1)
    widths = usable_widths(np.sqrt(variances), errors)
    stretched = residuals * (scales[0] / widths)[:, None]
    weight = weight * ~failed_fits(errors / widths, stretched).any(axis=1)
    if not weight.any() or effective_size(weight) < 2 * N_FOLDS:
        return None
    weight = weight / weight.sum()
    free = np.flatnonzero(weight @ variances > 1e-24)
    if len(free) < 2:
        return None
    matrices = scales[..., None] * np.eye(scales.shape[1])
    scales, variances = scales[:, free], variances[:, free]
    # One factor for a whole row, since one for each parameter would turn its ridges.
    gain = 1 / np.sqrt(np.maximum(np.mean(variances / (weight @ variances), 1), 0.5))
    scaled = residuals[..., free] * (gain * np.sqrt(weight))[:, None, None]
    scaled = scaled.reshape(-1, len(free))
    claimed = scaled.T @ scaled / residuals.shape[1]
    sd = np.sqrt(np.diag(claimed))
    claimed = claimed / sd / sd[:, None] + _RIDGE * np.eye(len(free))
    errors = errors[:, free] * gain[:, None] / sd
    ridge = _RIDGE * scales[0] ** 2
    root, inverse = _powers(claimed, 0.5, -0.5)
    plain = _Target(
        root, inverse, np.linalg.slogdet(claimed)[1], np.ones((1, len(sd))), True
    )

    def targets(k: int) -> Iterator[_Target]:
        tick()
        w = weight * (fold != k) / max(weight @ (fold != k), 1e-300)
        found = (errors.T * w) @ errors + np.diag(ridge)
        return _targets(found, effective_size(w), plain, scales[1 + k])

    by_fold = [list(targets(k)) for k in range(N_FOLDS)]
    losses = np.empty((len(weight), sum(len(c.values) for c in by_fold[0])))
    for k, candidates in enumerate(by_fold):
        rows = fold == k
        losses[rows] = np.hstack([c.losses(errors[rows], ridge) for c in candidates])
    best = int(np.argmin(weight @ losses))
    if (
        not estimate(losses[:, [best]] - losses[:, :2], weight)
        .is_below(-_MARGIN / effective_size(weight), _EVIDENCE)
        .all()
    ):
        return None

    for k, tried in enumerate([targets(-1), *by_fold]):
        each = ((c, v) for c in tried for v in c.values)
        target, values = next(islice(each, best, None))
        wanted = target.covariance(values)
        if target.own_sds:
            factor = scales[k] / np.sqrt(np.diag(wanted))
            wanted *= factor * factor[:, None]
        matrix = _transport(claimed, plain, wanted, scales[k], triangular)
        matrices[k][np.ix_(free, free)] = matrix * sd[:, None] / sd
    return matrices


def _targets(
    found: Array, n_rows: float, plain: _Target, scales: Array
) -> Iterator[_Target]:
    """Yield two covariances with the draws' own correlations, and then the others."""
    sds = np.sqrt(np.diag(found))
    fitted = _scaled(plain, scales)
    size = np.vdot(fitted.inverse @ found, fitted.inverse) / len(found)
    yield fitted._replace(values=size * fitted.values)
    yield _scaled(plain, sds)
    # Scales of their own suit most faults, but turn a ridge that lies across the axes.
    for base in (_scaled(plain, sds), plain._replace(own_sds=False)):
        whitened = base.inverse @ found @ base.inverse.T
        for axes, spectra in _structures(whitened, n_rows):
            turned = base._replace(axes=axes, inverse=axes.T @ base.inverse)
            yield turned._replace(values=np.array(spectra))


def _scaled(target: _Target, scales: Array) -> _Target:
    return target._replace(
        root=scales[:, None] * target.root,
        inverse=target.inverse / scales,
        log_det=target.log_det + 2 * np.log(scales).sum(),
    )


def _structures(found: Array, n_rows: float) -> Iterator[tuple[Array, list[Array]]]:
    """Yield eigenvectors, with the spectra that shrink a covariance along them."""
    values, axes = np.linalg.eigh(found)
    values, size = np.maximum(values, 1e-12), len(found)
    linear = [share * values + (1 - share) * values.mean() for share in _SHARES]
    # Eigenvalues within the Marchenko-Pastur law are noise around one value.
    ratio = size / n_rows
    edges = np.maximum(1 + np.array([-1, 1]) * np.sqrt(ratio), 0) ** 2 * [0.9, 1.1]
    middle = np.median(values) / (1 - ratio / 3) if ratio < 1 else values.mean()
    bulk = (values >= edges[0] * middle) & (values <= edges[1] * middle)
    spiked = np.where(bulk, values @ bulk / max(1, bulk.sum()), values)
    yield axes, [*linear, spiked]

    sds = np.sqrt(np.diag(found))
    correlation = found / sds / sds[:, None]
    threshold = 2 * np.log(size) / n_rows
    sparse = correlation * np.maximum(
        1 - (threshold / (correlation**2 + 1e-30)) ** 2, 0
    )
    np.fill_diagonal(sparse, 1)
    # Among many parameters few have a partner, and the rest are their own axes.
    linked = np.flatnonzero(np.count_nonzero(sparse, axis=1) > 1)
    block, mean = np.ix_(linked, linked), values.mean()
    values, axes = np.full(size, mean), np.eye(size)
    values[linked], axes[block] = np.linalg.eigh(sparse[block] * mean)
    yield axes, [np.maximum(values, floor * values.mean()) for floor in (0.05, 0.3)]


def _transport(
    start: Array, roots: _Target, end: Array, scales: Array, triangular: bool
) -> Array:
    """Return a matrix that turns ``start``, with symmetric ``roots``, into ``end``."""
    if triangular:
        return np.tril(
            np.linalg.cholesky(end) @ np.linalg.inv(np.linalg.cholesky(start))
        )
    # The optimal transport, after the scales, moves the draws least.
    root, inverse = roots.root, roots.inverse
    (middle,) = _powers(root @ (end / scales / scales[:, None]) @ root, 0.5)
    return scales[:, None] * (inverse @ middle @ inverse)


def _powers(matrix: Array, *exponents: float) -> list[Array]:
    values, axes = np.linalg.eigh(matrix)
    return [(axes * np.maximum(values, 1e-300) ** e) @ axes.T for e in exponents]
