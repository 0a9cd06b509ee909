"""The statistics of the joint test.

Each is a sum over simulations of one feature of the truth. To add one, compute the
feature for all candidates alike and pass its sums to `Tally.add`. Weights say how
likely a fault is to show there first; they affect power, never the error rate.
"""

from itertools import combinations

import numpy as np
from scipy.special import ndtr

from skcalib._core.blocks import row_blocks
from skcalib._core.ranks import rank_scores, span_means
from skcalib._core.typing import Array
from skcalib.diagnostics._covariates import Covariates
from skcalib.diagnostics._data_battery import against_data, against_own_moments
from skcalib.diagnostics._evidence import Tally, Weights, Witness
from skcalib.diagnostics._pool import Features, Pool
from skcalib.diagnostics._scores import principal_axes, spread_score, squared_radius

ALL = np.array([-1])


def run_battery(
    tally: Tally,
    pool: Pool,
    features: Features,
    covariates: Covariates,
    names: list[str],
) -> None:
    """Add every statistic but the learned one; ``names`` has one for each column."""
    _marginals(tally, pool, features, names)
    # Even a thinned chain repeats a few draws, which these would take for a fault.
    if not pool.repeats:
        _neighbours(tally, pool, features, names)
    if pool.values.shape[2] > 1:
        _conditionals(tally, features, names)
        _pairs(tally, features, names)
        _copula_waves(tally, features)
    against_own_moments(tally, features)
    against_data(tally, features, covariates)


def _sums(tally: Tally, feature: Array) -> Array:
    return tally.engine.sums(lambda rows: feature[rows])


def _witness(words: str, names: list[str], feature: Array) -> Witness:
    return lambda js: (words.format(names[js[0]]), feature[..., js[0]])


def _product_witness(
    words: str, names: list[str], left: Array, right: Array
) -> Witness:
    return lambda js: (
        words.format(*(names[j] for j in js)),
        left[..., js[0]] * right[..., js[1]],
    )


def _marginals(tally: Tally, pool: Pool, features: Features, names: list[str]) -> None:
    n_params, m = pool.values.shape[2], pool.n_candidates
    each = np.arange(n_params)
    low, high = pool.low[:, :m], pool.high[:, :m]
    table = rank_scores(pool.n_members)
    ranks = tally.engine.sums(lambda rows: span_means(table, low[rows], high[rows]))
    itself = _witness("", names, pool.low)
    own, extra = ranks[:, :, :n_params], ranks[:, :, n_params:]
    tally.add("location", own[..., 0], each, Weights(3, total=1, signed=1), itself)
    tally.add("spread", own[..., 1], each, Weights(2, total=0.5, signed=3), itself)
    tally.add("shape", own[..., 2:4], each, Weights(1.5, total=0.3, signed=1), itself)
    tally.add("shape", own[..., 2:], each, Weights(0.3, cell=0.5, signed=0.3), itself)
    others = np.arange(n_params, len(names))
    tally.add("quantity", extra[..., :4], others, Weights(3, cell=0.5), itself)

    # A missed mode or tail leaves a few truths very far out.
    far = np.clip(np.abs(features.natural) - 3, 0, 3) * 4
    tally.add("shape", _sums(tally, far), each, Weights(0.3, signed=0.2), itself)
    # Modes, categories and bounds stay put on the prior's scale, not on that of ranks.
    level = _prior_level(pool.values[:, :m])
    waves = np.pi * np.arange(1, 9, dtype=np.float32)
    on_prior = tally.engine.sums(lambda rows: np.cos(level[rows, ..., None] * waves))
    tally.add("shape", on_prior, each, Weights(0.5, cell=0.2, signed=0.2), itself)


def _neighbours(tally: Tally, pool: Pool, features: Features, names: list[str]) -> None:
    """Test whether the truth has as many close neighbours as a draw has."""
    n_params, m = pool.values.shape[2], pool.n_candidates
    each = np.arange(n_params)
    low, high = pool.low[:, :m], pool.high[:, :m]
    gaps = _witness("the gap between draws along {}", names, features.spacing)
    tally.add(
        "shape", _sums(tally, features.spacing), each, Weights(0.5, signed=0.5), gaps
    )
    # A tie's length is the draws' probability of that very value.
    if np.mean(high[:, :, :n_params] - low[:, :, :n_params] > 2) > 0.05:
        chance = np.log(np.maximum(high - low, 1))[..., :n_params]
        common = _witness("the draws' probability of its value", names, chance)
        tally.add("shape", _sums(tally, chance), each, Weights(1.5, signed=0.5), common)
    sparsity = features.sparsity
    tally.add(
        "density",
        _sums(tally, np.dstack([sparsity, spread_score(sparsity)]))[:, :, None],
        ALL,
        Weights(1.5),
        lambda js: ("the distance to the nearest draws", sparsity.sum(axis=2)),
    )


def _prior_level(values: Array) -> Array:
    """Return each value's mid-rank among a sample of all simulations' candidates."""
    level = np.empty(values.shape, np.float32)
    for j in range(values.shape[2]):
        ordered = np.sort(values[:: max(1, len(values) // 256), :, j], axis=None)
        knots, counts = np.unique(
            ordered[:: max(1, len(ordered) // 64)], return_counts=True
        )
        middle = (counts.cumsum() - counts / 2) / counts.sum()
        level[..., j] = np.interp(values[..., j], knots, middle)
    return level


def _conditionals(tally: Tally, features: Features, names: list[str]) -> None:
    each = np.arange(features.position.shape[2])
    residual, bent = features.residual, features.bent_residual
    given = _witness("{} given the other parameters", names, residual)
    tally.add("location", _sums(tally, residual), each, Weights(3, total=0.5), given)
    squares = _sums(tally, spread_score(residual))
    tally.add("joint spread", squares, each, Weights(1, signed=0.5), given)
    radius, axes = squared_radius(features), principal_axes(features)
    distance: Witness = lambda js: ("the distance from the centre", radius[..., 0])  # noqa: E731
    tally.add("joint spread", _sums(tally, radius), ALL, Weights(2), distance)
    along: Witness = lambda js: ("the longest principal axis", axes[..., 0])  # noqa: E731
    tally.add("location", _sums(tally, axes)[:, :, None], ALL, Weights(0.5), along)
    squares = _sums(tally, spread_score(axes))[:, :, None]
    tally.add("joint spread", squares, ALL, Weights(0.7), distance)
    # Normal marginals with joint outliers, as in a multivariate t, show here.
    squares = _sums(tally, spread_score(radius))
    tally.add("density", squares, ALL, Weights(0.4), distance)
    if bent is not None:
        both = _sums(tally, np.stack([bent, spread_score(bent)], axis=3))
        given = _witness("{} given the others and their squares", names, bent)
        tally.add("curvature", both, each, Weights(0.8), given)


def _pairs(tally: Tally, features: Features, names: list[str]) -> None:
    normal, position = features.normal, features.position
    n_params = normal.shape[2]
    residual, squares = np.clip(features.residual, -4, 4), spread_score(normal)
    upper = np.triu(np.ones((n_params, n_params), bool), 1)

    def add(
        aspect: str,
        left: Array,
        right: Array,
        chosen: Array,
        weights: Weights,
        words: str,
    ) -> None:
        witness = _product_witness(words, names, left, right)
        chunks = (
            tally.engine.products(left[..., rows], right)[:, :, chosen[rows]]
            for rows in row_blocks(n_params, n_params, max_size=2**12)
        )
        tally.add(aspect, chunks, np.argwhere(chosen), weights, witness)

    words = "the product of the errors of {} and {}"
    add("correlation", residual, residual, upper, Weights(2, total=1, signed=1), words)
    if n_params > 4:
        # In a series of states, weak correlations of neighbours add up.
        adjacent = np.argwhere(np.eye(n_params, k=1))
        sums = _sums(tally, residual[..., :-1] * residual[..., 1:])
        witness = _product_witness(words, names, residual, residual)
        tally.add("correlation", sums, adjacent, Weights(signed=1), witness)
    if n_params > 64:
        return
    add("correlation", position, position, upper, Weights(0.5, signed=0.5), words)
    words = "the squared error of {} times the error of {}"
    add(
        "curvature",
        squares,
        residual,
        upper | upper.T,
        Weights(1, total=0.3, signed=0.2),
        words,
    )
    words = "the product of the squared errors of {} and {}"
    add("curvature", squares, squares, upper, Weights(0.6, signed=0.3), words)
    first, second = np.nonzero(upper)
    if len(features.correlation) > 1:
        # Correlations that change sign between simulations, and are too weak in all.
        own = features.correlation[:, None, first, second]
        sums = tally.engine.sums(
            lambda rows: (
                own[rows] * residual[rows][..., first] * residual[rows][..., second]
            )
        )
        tally.add("correlation", sums, np.argwhere(upper), Weights(0.5, signed=0.5))
    if 3 <= n_params <= 12:
        triples = np.array(list(combinations(range(n_params), 3)))
        i, j, k = triples.T
        sums = tally.engine.sums(
            lambda rows: (
                normal[rows][..., i] * normal[rows][..., j] * normal[rows][..., k]
            )
        )
        tally.add(
            "curvature",
            sums,
            triples,
            Weights(0.2),
            lambda js: ("the product of their errors", normal[..., js].prod(axis=2)),
        )


def _copula_waves(tally: Tally, features: Features) -> None:
    """Test products of two parameters' waves in rank, which see a grid of modes."""
    n_params = features.normal.shape[2]
    if n_params > 10:
        return
    frequencies = np.pi * np.array([1, 2, 2, 3, 4, 4, 6, 6], np.float32)
    phases = np.pi * np.array([0, 0, 0.5, 0, 0, 0.5, 0, 0.5], np.float32)
    level = ndtr(features.normal)[..., None]
    first, second = np.triu_indices(n_params, 1)
    sums = []
    for rows in tally.engine.groups:
        waves = np.cos(level[rows] * frequencies - phases).transpose(1, 2, 3, 0)
        sums.append(waves[:, first] @ waves[:, second].swapaxes(2, 3))

    def witness(js: list[int]) -> tuple[str, Array]:
        left, right = (np.cos(level[:, :, j] * frequencies - phases) for j in js)
        pattern = left[:, 0].T @ right[:, 0] - left[:, 1].T @ right[:, 1]
        i, j = np.unravel_index(np.argmax(np.abs(pattern)), pattern.shape)
        return "a checkered pattern in their ranks", left[..., i] * right[..., j]

    pairs = np.column_stack([first, second])
    tally.add("curvature", np.stack(sums), pairs, Weights(0.5, cell=0.2), witness)
