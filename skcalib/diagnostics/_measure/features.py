"""Features of each candidate's position within its simulation's pooled sample.

Every feature here is symmetric in the members of a pool. That is what makes the test
exact, so none may ever single out position 0, the truth.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skcalib._core.blocks import row_blocks
from skcalib._core.ranks import rank_scores, span_means
from skcalib._core.typing import Array
from skcalib.diagnostics._measure.pool import Pool


@dataclass
class Features:
    """Unit-free features of the candidates, (n_sims, n_candidates, ...)."""

    # Standard normal if exact: by rank, and on the natural scale where that is normal.
    normal: Array
    position: Array
    # The part of `position` that the other parameters do not predict linearly.
    residual: Array
    # Likewise with their squares; None if there are too many parameters.
    quadratic_residual: Array | None
    natural: Array
    # Log distance to neighbours along each parameter, and jointly at two scales.
    spacing: Array
    knn_distance: Array
    # (n_params,): whether `position` is on the natural scale.
    is_normal: Array
    # (n_sims or 1, n_params, n_params), and (n_sims, n_params) twice.
    correlation: Array
    mean: Array
    sd: Array

    @cached_property
    def principal(self) -> Array:
        """`position` on the axes of the mean correlation, the longest first."""
        variances, vectors = np.linalg.eigh(self.correlation.mean(axis=0))
        scaled = vectors / np.sqrt(np.abs(variances) + 1e-4)
        return times(self.position, np.ascontiguousarray(scaled[:, ::-1]))


def measure(pool: Pool) -> Features:
    """Compute the features of a pool."""
    n_sims, size, n_params = pool.values.shape
    m = pool.n_candidates
    natural = standardise(pool.values)[0]
    mean, sd = robust_moments(pool.values)
    table = rank_scores(pool.n_members)[:, 0]
    normal = np.empty_like(natural)
    for rows in row_blocks(n_sims, size * n_params):
        spans = pool.low[rows, :, :n_params], pool.high[rows, :, :n_params]
        normal[rows] = span_means(table, *spans)

    # Ranks blur a thin ridge, so keep the natural scale where it is nearly normal.
    agreement = np.einsum("ikj,ikj->j", natural, normal) / (n_sims * size)
    is_normal = agreement > 0.975 - 0.5 / size
    position = np.where(is_normal, natural, normal)
    correlation = _correlation(position)
    precision = np.linalg.inv(correlation + 1e-4 * np.eye(n_params)).astype(np.float32)
    scale = np.sqrt(np.diagonal(precision, axis1=1, axis2=2))[:, None]
    blocks = row_blocks(n_sims, size * max(m, 2 * n_params))
    weighted = times(natural, precision)
    given = weighted[:, :m] if is_normal.all() else times(position[:, :m], precision)
    quadratic = 2 <= n_params <= min(size // 6, 12)
    return Features(
        normal=np.ascontiguousarray(normal[:, :m]),
        position=np.ascontiguousarray(position[:, :m]),
        residual=given / scale,
        quadratic_residual=np.vstack(
            [_quadratic_residual(natural[b], m) for b in blocks]
        )
        if quadratic
        else None,
        natural=np.ascontiguousarray(natural[:, :m]),
        spacing=np.vstack([_spacing(natural[b], m) for b in blocks]),
        knn_distance=np.vstack(
            [_knn_distance(natural[b], weighted[b], m) for b in blocks]
        ),
        is_normal=is_normal,
        correlation=correlation.astype(np.float32),
        mean=mean,
        sd=sd,
    )


def standardise(values: Array) -> tuple[Array, Array, Array]:
    """Scale each simulation's values to mean 0 and sd 1; return them, mean and sd."""
    n_sims, size, n_params = values.shape
    scaled = np.empty(values.shape, np.float32)
    mean, sd = np.empty((2, n_sims, n_params))
    for rows in row_blocks(n_sims, size * n_params):
        # Measuring from a member first leaves a constant exactly at zero.
        origin = values[rows].min(axis=1).astype(np.float64)
        errors = values[rows] - origin[:, None]
        centre = np.full(size, 1 / size) @ errors
        errors -= centre[:, None]
        mean[rows] = origin + centre
        sd[rows] = np.sqrt(np.einsum("ikj,ikj->ij", errors, errors) / size)
        scaled[rows] = errors / np.where(sd[rows] > 0, sd[rows], 1)[:, None]
    return scaled, mean, sd


def robust_moments(values: Array) -> tuple[Array, Array]:
    """Return each simulation's mean and sd, which one far truth does not sway."""
    n_sims, size, n_params = values.shape
    moments = np.empty((2, n_sims, n_params))
    for rows in row_blocks(n_sims, size * n_params):
        ordered = np.sort(values[rows].swapaxes(1, 2).copy())
        inner = ordered[..., 1:-1] if size > 8 else ordered
        moments[:, rows] = standardise(inner.swapaxes(1, 2))[1:]
    return moments[0], moments[1]


def _correlation(position: Array) -> Array:
    """Shrink each simulation's correlation to the mean one, as far as it is noise."""
    n_sims, size, n_params = position.shape
    diagonal = np.arange(n_params)
    pooled = np.zeros((1, n_params, n_params))
    # A block smaller than the result would spend its time on adding that up.
    for rows in row_blocks(n_sims, size * n_params, max_size=2**18 + 2 * pooled.size):
        flat = position[rows].reshape(-1, n_params).astype(np.float64)
        pooled += flat.T @ flat / (n_sims * size)
    pooled[:, diagonal, diagonal] = np.maximum(pooled[:, diagonal, diagonal], 1)
    if not 2 <= n_params <= size // 4:
        return pooled
    own = position.swapaxes(1, 2) @ position / size
    own[:, diagonal, diagonal] = np.maximum(own[:, diagonal, diagonal], 1)
    upper = np.triu_indices(n_params, 1)
    noise = (1 - np.minimum(pooled[0] ** 2, 0.99)) ** 2 / size
    share = np.max(1 - noise[upper] / (own.var(axis=0)[upper] + 1e-12))
    if share < 0.4:
        return pooled
    share = min(share, size / (size + n_params))
    return share * own + (1 - share) * pooled


def _quadratic_residual(natural: Array, m: int) -> Array:
    """Regress each parameter on the others and their squares, within a simulation."""
    size, n_params = natural.shape[1:]
    terms = np.dstack([natural, natural**2]).astype(np.float64)
    terms -= terms.mean(axis=1, keepdims=True)
    gram = terms.swapaxes(1, 2) @ terms / size + 1e-3 * np.eye(2 * n_params)
    precision = np.linalg.inv(gram)
    # Each 2 x 2 block of the precision leaves a parameter's own square out.
    j, k = np.arange(n_params), np.arange(n_params, 2 * n_params)
    a, b, c = (precision[:, None, p, q] for p, q in [(j, j), (j, k), (k, k)])
    weighted = terms[:, :m] @ precision
    residual = c * weighted[..., :n_params] - b * weighted[..., n_params:]
    return (residual / np.sqrt(c * (a * c - b**2))).astype(np.float32)


def _spacing(natural: Array, m: int) -> Array:
    """Return the log distance to a near neighbour along each parameter."""
    size = natural.shape[1]
    k = max(1, round(np.sqrt(size) / 2))
    columns = np.ascontiguousarray(natural.swapaxes(1, 2))
    order = np.argsort(columns)
    ordered = np.take_along_axis(columns, order, axis=2)
    ends = (-np.inf, np.inf)
    padded = np.pad(ordered, [(0, 0), (0, 0), (k, k)], constant_values=ends)
    # The k-th nearest neighbour closes the tightest window of k + 1 values.
    reach = np.full_like(ordered, np.inf)
    for start in range(k + 1):
        left, right = (padded[..., s : s + size] for s in (start, start + k))
        farther = np.maximum(ordered - left, right - ordered)
        np.minimum(reach, farther, out=reach)
    np.put_along_axis(columns, order, reach, axis=2)
    return _within_row(np.log(columns[..., :m] + 1e-3).swapaxes(1, 2))


def _knn_distance(natural: Array, weighted: Array, m: int) -> Array:
    """Return the mean log distance to the nearest 3 and 12 members.

    ``weighted`` is ``natural`` times the precision matrix.
    """
    lengths = np.vecdot(weighted, natural)
    both = lengths[:, :m, None] + lengths[:, None]
    squares = both - 2 * weighted[:, :m] @ natural.swapaxes(1, 2)
    # Equal members are at distance 0, however the product was rounded.
    squares[squares < 1e-4 * both] = 0
    # Rounding can take the distance between two far members below 0.
    logs = np.log(np.maximum(np.sort(squares)[..., 1:13], 0) + 1e-4)
    return _within_row(np.dstack([logs[..., :3].mean(axis=2), logs.mean(axis=2)]))


def _within_row(feature: Array) -> Array:
    centred = feature - feature.mean(axis=1, keepdims=True)
    return centred / np.sqrt(np.mean(centred**2, axis=1, keepdims=True) + 0.01)


def spread_score(position: Array) -> Array:
    """Return the standardised square, tempered so that no outlier rules a sum."""
    score = np.square(position, dtype=np.result_type(position, np.float32))
    np.minimum(score, 12, out=score)
    score -= 1
    score /= np.float32(np.sqrt(2))
    return score


def squared_radius(features: Features) -> Array:
    """Return the standardised squared Mahalanobis distance, (n_sims, m, 1)."""
    n_params = features.position.shape[2]
    terms = features.position * features.residual
    squares = terms @ (1 / np.maximum(terms.mean(axis=(0, 1)), 0.01))
    return np.clip(
        (squares[..., None] - n_params) / np.float32(np.sqrt(2 * n_params)), -8, 8
    )


def times(values: Array, matrix: Array) -> Array:
    """Return ``values @ matrix``; in one product, if all simulations share it."""
    if matrix.ndim == 3 and len(matrix) > 1:
        return values @ matrix
    flat = values.reshape(-1, values.shape[2]) @ matrix.reshape(matrix.shape[-2:])
    return flat.reshape(*values.shape[:2], -1)
