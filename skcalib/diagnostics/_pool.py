"""A pool of each simulation's members, and what the battery measures on them.

Every feature here treats the members of a pool alike. That is what makes the test
exact, so none may ever single out position 0, the truth.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from skcalib._core.blocks import row_blocks
from skcalib._core.ranks import rank_scores, rank_spans, span_means
from skcalib._core.typing import Array
from skcalib._core.validation import check_magnitude
from skcalib.diagnostics._members import Members
from skcalib.diagnostics._quantities import Quantities, evaluate
from skcalib.diagnostics._sharpness import draw_moments
from skcalib.diagnostics._uniformity import N_CANDIDATES

LOG_DENSITY = "log density"


@dataclass
class Pool:
    """The truth and some draws of each simulation; the first few are candidates."""

    # (n_sims, pool_size, n_params)
    values: Array
    # (n_sims, pool_size, n_columns): rank spans of parameters, then of quantities.
    low: Array
    high: Array
    n_members: int
    # Whether draws repeat one another, as those of a chain or a resample do.
    repeats: bool

    def with_values(self, values: Array, *, repeats: bool) -> "Pool":
        n_sims, size, _ = values.shape
        low, high = np.empty((2, *values.shape), np.float32)
        for rows in row_blocks(n_sims, values[0].size):
            columns = np.ascontiguousarray(values[rows].swapaxes(1, 2))
            picks = np.broadcast_to(np.arange(size), (len(columns), size))
            low[rows], high[rows] = rank_spans(columns, picks)
        return Pool(values, low, high, size, self.repeats or repeats)

    def subset(self, rows: Array) -> "Pool":
        spans = self.low[rows], self.high[rows]
        return Pool(self.values[rows], *spans, self.n_members, self.repeats)

    @property
    def n_candidates(self) -> int:
        # Fewer cost about 3% of each z-score, which many simulations can spare.
        n_sims, size, _ = self.values.shape
        return min(N_CANDIDATES, size, max(2**17 // n_sims, 12))


def gather(
    members: Members,
    quantities: Quantities,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> tuple[Pool, Array, Array]:
    """Return the pool, its indices among the members, and the sd of all draws."""
    size = int(np.clip(2**22 // members.theta.size, N_CANDIDATES, 128))
    if members.probability is not None:
        size = min(size, max(members.n_members, N_CANDIDATES))
    picks = members.candidates(size, rng)
    check_magnitude(members.theta)
    values, low, high, sd = members.map_blocks(
        partial(_gather_block, quantities), picks, n_jobs=n_jobs
    )
    check_magnitude(values)
    repeats = members.thinning.step > 1 or _are_resampled(members)
    return Pool(values, low, high, members.n_members, repeats), picks, sd


def _are_resampled(members: Members) -> bool:
    """Note draws that tie with each other, unlike the truth; tell if that is harmless.

    Resampling a large sample does this, and so does rounding for storage.
    """
    some = members.subset(slice(None, None, 1 + members.given.size // 2**17))
    ordered = np.sort(some.values()[..., 1:])
    n_draws = ordered.shape[2]
    equal = np.pad(ordered[..., 1:] == ordered[..., :-1], [(0, 0), (0, 0), (1, 1)])
    expected = members.n_sims * np.mean(equal[..., 1:] | equal[..., :-1], axis=(0, 2))
    n_distinct = []
    for j in np.flatnonzero(expected > 5):
        tied = np.any(members.given[..., j] == members.theta[:, None, j], axis=1)
        if tied.sum() < expected[j] / 10:
            runs = np.diff(np.flatnonzero(~equal[:, j, :-1]), append=ordered[:, j].size)
            n_distinct.append(len(ordered) * n_draws**2 / np.sum(runs**2))
    if not n_distinct:
        return False
    harmless = bool(min(n_distinct) >= min(50, 0.4 * n_draws))
    members.notes.append(
        f"Draws repeat one another but not the truth: {n_draws} are worth about "
        f"{min(n_distinct):.0f} distinct values, as after resampling or rounding. "
        + (
            "The statistics of near neighbours were left out."
            if harmless
            else "That alone can fail the test."
        )
    )
    return harmless


def _gather_block(
    quantities: Quantities, block: Members, picks: Array
) -> tuple[Array, ...]:
    values = block.values()
    columns = [values]
    if quantities:
        columns.append(evaluate(quantities, values, block))
    if block.log_prob is not None:
        columns.append(block.log_prob[:, None])
    low, high = zip(*(block.spans(part, picks) for part in columns), strict=True)
    picked = np.take_along_axis(values, picks[:, None], axis=2).swapaxes(1, 2)
    return picked, np.dstack(low), np.dstack(high), draw_moments(block, values)[1]


@dataclass
class Features:
    """Unit-free features of the candidates, (n_sims, n_candidates, ...)."""

    # Standard normal if exact: by rank, and on the natural scale where that is normal.
    normal: Array
    position: Array
    # The part of `position` that the other parameters do not predict linearly.
    residual: Array
    # Likewise with their squares; None if there are too many parameters.
    bent_residual: Array | None
    natural: Array
    # Log distance to neighbours along each parameter, and jointly at two scales.
    spacing: Array
    sparsity: Array
    # (n_params,): whether `position` is on the natural scale.
    is_normal: Array
    # (n_sims or 1, n_params, n_params), and (n_sims, n_params) twice.
    correlation: Array
    mean: Array
    sd: Array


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
    own = np.broadcast_to(precision, (n_sims, n_params, n_params))
    bent = 2 <= n_params <= min(size // 6, 12)
    return Features(
        normal=normal[:, :m].copy(),
        position=position[:, :m].copy(),
        residual=position[:, :m] @ (precision / scale),
        bent_residual=np.vstack([_bent(natural[b], m) for b in blocks])
        if bent
        else None,
        natural=natural[:, :m].copy(),
        spacing=np.vstack([_spacing(natural[b], m) for b in blocks]),
        sparsity=np.vstack([_sparsity(natural[b], own[b], m) for b in blocks]),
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
    for rows in row_blocks(n_sims, size * n_params):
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


def _bent(natural: Array, m: int) -> Array:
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
    padded = np.pad(ordered, [(0, 0), (0, 0), (k, k)], constant_values=np.inf)
    # The k-th nearest neighbour closes the tightest window of k + 1 values.
    reach = np.full_like(ordered, np.inf)
    for start in range(k + 1):
        left, right = (padded[..., s : s + size] for s in (start, start + k))
        farther = np.maximum(np.abs(ordered - left), np.abs(right - ordered))
        np.minimum(reach, farther, out=reach)
    np.put_along_axis(columns, order, reach, axis=2)
    return _within_row(np.log(columns[..., :m] + 1e-3).swapaxes(1, 2))


def _sparsity(natural: Array, precision: Array, m: int) -> Array:
    """Return the mean log distance to the nearest 3 and 12 members."""
    weighted = natural @ precision
    lengths = np.vecdot(weighted, natural)
    both = lengths[:, :m, None] + lengths[:, None]
    squares = both - 2 * weighted[:, :m] @ natural.swapaxes(1, 2)
    # Equal members are at distance 0, however the product was rounded.
    squares[squares < 1e-4 * both] = 0
    logs = np.log(np.sort(squares)[..., 1:13] + 1e-4)
    return _within_row(np.dstack([logs[..., :3].mean(axis=2), logs.mean(axis=2)]))


def _within_row(feature: Array) -> Array:
    centred = feature - feature.mean(axis=1, keepdims=True)
    return centred / np.sqrt(np.mean(centred**2, axis=1, keepdims=True) + 0.01)
