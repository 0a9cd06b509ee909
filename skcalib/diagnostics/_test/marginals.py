"""Statistics of the marginals, and of the distance to the nearest draws."""

from functools import partial

import numpy as np

from skcalib._core.blocks import row_blocks
from skcalib._core.ranks import rank_scores, span_means
from skcalib._core.typing import Array
from skcalib.diagnostics._measure.features import Features, spread_score
from skcalib.diagnostics._measure.pool import Pool
from skcalib.diagnostics._test.aspects import Aspect
from skcalib.diagnostics._test.evidence import ALL, Tally, Weights, column_witness


def add_marginals(
    tally: Tally, pool: Pool, features: Features, names: list[str]
) -> None:
    """Test the location, spread and shape of each parameter and quantity."""
    n_params, m = pool.values.shape[2], pool.n_candidates
    each = np.arange(n_params)
    low, high = pool.low[:, :m], pool.high[:, :m]
    table = rank_scores(pool.n_members)
    ranks = tally.engine.sums(lambda rows: span_means(table, low[rows], high[rows]))
    itself = column_witness("", names, pool.low)
    own, extra = ranks[:, :, :n_params], ranks[:, :, n_params:]
    tally.add(Aspect.LOCATION, own[..., 0], each, Weights(3, total=1, signed=1), itself)
    tally.add(Aspect.SPREAD, own[..., 1], each, Weights(2, total=0.5, signed=3), itself)
    tally.add(
        Aspect.SHAPE, own[..., 2:4], each, Weights(1.5, total=0.3, signed=1), itself
    )
    tally.add(
        Aspect.SHAPE, own[..., 2:], each, Weights(0.3, cell=0.5, signed=0.3), itself
    )
    others = np.arange(n_params, len(names))
    tally.add(Aspect.QUANTITY, extra[..., :4], others, Weights(3, cell=0.5), itself)

    # A missed mode or tail leaves a few truths very far out.
    far = np.clip(np.abs(features.natural) - 3, 0, 3) * 4
    tally.add(Aspect.SHAPE, tally.sums(far), each, Weights(0.3, signed=0.2), itself)
    # Modes, categories and bounds stay put on the prior's scale, not on that of ranks.
    level = _prior_level(pool.values[:, :m])
    cosines = np.pi * np.arange(1, 9, dtype=np.float32)
    on_prior = np.stack(
        [tally.engine.sums(partial(_cosine, level, c)) for c in cosines], axis=3
    )
    tally.add(Aspect.SHAPE, on_prior, each, Weights(0.5, cell=0.2, signed=0.2), itself)


def add_neighbours(
    tally: Tally, pool: Pool, features: Features, names: list[str]
) -> None:
    """Test whether the truth has as many close neighbours as a draw has."""
    n_params, m = pool.values.shape[2], pool.n_candidates
    each = np.arange(n_params)
    low, high = pool.low[:, :m], pool.high[:, :m]
    gaps = column_witness("the gap between draws along {}", names, features.spacing)
    tally.add(
        Aspect.SHAPE, tally.sums(features.spacing), each, Weights(0.5, signed=0.5), gaps
    )
    # A tie's length is the draws' probability of that very value.
    if np.mean(high[:, :, :n_params] - low[:, :, :n_params] > 2) > 0.05:
        chance = np.log(np.maximum(high - low, 1))[..., :n_params]
        common = column_witness("the draws' probability of its value", names, chance)
        tally.add(
            Aspect.SHAPE, tally.sums(chance), each, Weights(1.5, signed=0.5), common
        )
    knn_distance = features.knn_distance
    tally.add(
        Aspect.DENSITY,
        tally.sums(np.dstack([knn_distance, spread_score(knn_distance)]))[:, :, None],
        ALL,
        Weights(1.5),
        lambda js: ("the distance to the nearest draws", knn_distance.sum(axis=2)),
    )


def _cosine(level: Array, frequency: float, rows: slice) -> Array:
    return np.cos(level[rows] * frequency)


def _prior_level(values: Array) -> Array:
    """Return each value's mid-rank among a sample of all simulations' candidates."""
    n_sims, m, n_params = values.shape
    level = np.empty((n_params, n_sims * m), np.float32)
    for some in row_blocks(n_params, n_sims * m):
        columns = np.ascontiguousarray(values[..., some].transpose(2, 0, 1))
        for column, found in zip(columns, level[some], strict=True):
            ordered = np.sort(column[:: max(1, n_sims // 256)], axis=None)
            knots, counts = np.unique(
                ordered[:: max(1, len(ordered) // 64)], return_counts=True
            )
            middle = (counts.cumsum() - counts / 2) / counts.sum()
            order = np.argsort(column, axis=None)  # interp is slow on unsorted values.
            found[order] = np.interp(column.take(order), knots, middle)
    return np.ascontiguousarray(level.T).reshape(values.shape)
