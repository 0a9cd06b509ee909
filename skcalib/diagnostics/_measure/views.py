"""Views of a draw: scores along which it can lie far out, learned from all simulations.

The learning is unsupervised. It pools the members of every simulation and is never told
which are truths, so each view treats all members of a simulation alike.
"""

from math import ceil
from typing import NamedTuple

import numpy as np

from skcalib._core.blocks import row_blocks
from skcalib._core.ranks import rank_spans
from skcalib._core.typing import Array
from skcalib.diagnostics._measure.features import times
from skcalib.diagnostics._measure.pool import Pool

_MAX_SAMPLE, _MAX_PURSUED_PARAMETERS, _N_STEPS = 2**15, 64, 12
# Random directions come near every direction only among a few parameters.
_N_RANDOM, _MAX_RANDOM_PARAMETERS = 48, 8
_MAX_GAPS = 4
# The sd of a standard normal law that is winsorised at 5% on each side.
_WINSORISED_SD = 0.912


class Views(NamedTuple):
    """Where the candidates lie within their simulations."""

    # (n_sims, n_candidates, n_params), in units of each simulation's robust sds.
    errors: Array
    # (n_directions, n_params), scaled so that projections have an sd near 1.
    directions: Array
    # (n_directions,): how likely each is to show a fault.
    weights: Array
    # (n_sims, n_candidates): the Mahalanobis distance from the simulation's centre.
    radius: Array
    # (n_sims, n_candidates, k): the depth in a gap along each of the first directions.
    gaps: Array


def learn_views(pool: Pool, rng: np.random.Generator) -> Views:
    """Find the directions in which the members are least normal, and add plain ones."""
    n_sims, size, n_params = pool.values.shape
    m = pool.n_candidates
    sample = robust_errors(pool.values[:: ceil(n_sims * size / _MAX_SAMPLE)])
    sample = sample.reshape(-1, n_params)
    whitening = _whitening(_drawn_in(sample))
    sets = [(np.eye(n_params), 1.0)]
    if n_params > 1:
        sets.append((whitening @ whitening, 0.5))  # Each parameter given the others.
    if 1 < n_params <= _MAX_PURSUED_PARAMETERS:
        sets.insert(0, (pursue(sample @ whitening) @ whitening, 3.0))
    if 1 < n_params <= _MAX_RANDOM_PARAMETERS:
        sets.append((rng.normal(size=(_N_RANDOM, n_params)) @ whitening, 2.0))
    directions = np.vstack([vectors for vectors, _ in sets], dtype=np.float32)
    directions /= np.linalg.norm(np.linalg.solve(whitening, directions.T), axis=0)[
        :, None
    ]
    weights = np.concatenate([np.full(len(v), share / len(v)) for v, share in sets])

    # Draws that repeat one another fill a gap as no truth can.
    n_gaps = 0 if pool.repeats else min(len(sets[0][0]), _MAX_GAPS)
    errors = np.empty((n_sims, m, n_params), np.float32)
    gaps = np.empty((n_sims, m, n_gaps), np.float32)
    for rows in row_blocks(n_sims, size * max(n_params, n_gaps)):
        block = robust_errors(pool.values[rows])
        errors[rows] = block[:, :m]
        if n_gaps:
            gaps[rows] = gap_depths(block @ directions[:n_gaps].T, m)
    radius = np.linalg.norm(times(errors, whitening), axis=2)
    return Views(errors, directions, weights / weights.sum(), radius, gaps)


def robust_errors(values: Array) -> Array:
    """Standardise each simulation by winsorised moments, which resist wild draws."""
    columns = values.swapaxes(1, 2).astype(np.float64, order="C")
    ordered, k = np.sort(columns), values.shape[1] // 20
    # Measuring from a member first leaves a constant exactly at zero.
    origin = ordered[..., k, None].copy()
    ordered -= origin
    inner = np.clip(ordered, 0, ordered[..., -1 - k, None])
    sd = inner.std(axis=2, keepdims=True) / (_WINSORISED_SD if k else 1)
    sd = np.where(sd > 0, sd, ordered.std(axis=2, keepdims=True))
    columns -= origin + inner.mean(axis=2, keepdims=True)
    errors = np.clip(columns / np.where(sd > 0, sd, 1), -1e6, 1e6)
    return errors.swapaxes(1, 2).astype(np.float32, order="C")


def gap_depths(projections: Array, m: int) -> Array:
    """Return how far the first m members are from the bulk, on their nearer side.

    It is the lesser of the distances to the k-th member below and the k-th above, so
    it is large between modes and small in an outer tail.
    """
    n_sims, size, _ = projections.shape
    # A matrix product can round equal members differently; they are still a tie.
    columns = np.ascontiguousarray(projections.swapaxes(1, 2)).round(4)
    spans = rank_spans(columns, np.broadcast_to(np.arange(m), (n_sims, m)))
    low, high = (end.swapaxes(1, 2).astype(np.intp) for end in spans)
    ordered, k = np.sort(columns), max(1, size // 20)
    # Members tied with a candidate count half on each side.
    below = np.take_along_axis(ordered, np.maximum((low + high) // 2 - k, 0), axis=2)
    above = np.minimum((low + high - 1) // 2 + k, size - 1)
    above = np.take_along_axis(ordered, above, axis=2)
    own = columns[..., :m]
    return np.minimum(own - below, above - own).swapaxes(1, 2)


def pursue(points: Array) -> Array:
    """Return the two most skewed directions, and the two of the least normal kurtosis.

    These are FastICA's fixed-point steps (Hyvarinen, 1999). Their number is fixed, as
    they never converge along normal directions.
    """
    points = _drawn_in(points)
    points -= points.mean(axis=0)
    whitening = _whitening(points)
    points = points @ whitening
    found = []
    for is_kurtosis in (False, True):
        directions = np.eye(points.shape[1], dtype=np.float32)
        for _ in range(_N_STEPS):
            along = directions @ points.T
            powers = along * along * along if is_kurtosis else along * along
            pull = powers @ points / len(points) - 3 * is_kurtosis * directions
            cumulants = np.vecdot(pull, directions)
            left, _, right = np.linalg.svd(pull)
            directions = left @ right
        found.append(directions[np.argsort(-np.abs(cumulants))[:2]])
    return np.vstack(found) @ whitening


def _drawn_in(points: Array) -> Array:
    """Pull far points towards the origin, so that a few do not rule a moment."""
    limit = np.float32(np.sqrt(points.shape[1]) + 3)
    return points * (limit / np.maximum(np.linalg.norm(points, axis=1), limit))[:, None]


def _whitening(points: Array) -> Array:
    """Return the symmetric inverse root of the points' second moments."""
    points = points.astype(np.float64)
    variances, vectors = np.linalg.eigh(points.T @ points / len(points))
    return (vectors / np.sqrt(np.abs(variances) + 1e-4) @ vectors.T).astype(np.float32)
