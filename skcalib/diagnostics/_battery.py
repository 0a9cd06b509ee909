"""The statistics of the joint test.

Each is a sum over simulations of one feature of the truth. To add one, compute the
feature for all candidates alike and pass its sums to `Tally.add`. Weights say how
likely a fault is to show there first; they affect power, never the error rate.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy.special import ndtr

from skcalib._core.blocks import row_blocks
from skcalib._core.ranks import rank_scores, span_means
from skcalib._core.typing import Array
from skcalib.diagnostics._covariates import Covariates, curves
from skcalib.diagnostics._evidence import Tally, Weights, Witness
from skcalib.diagnostics._pool import Features, Pool

ALL = np.array([-1])
# Largest numbers of z-scores in one family; the least promising covariates go first.
_MAX_LINEAR, _MAX_CURVED = 300_000, 12_000


def spread_score(position: Array) -> Array:
    """Return the standardised square, tempered so that no outlier rules a sum."""
    return (np.minimum(position**2, 12) - 1) / np.float32(np.sqrt(2))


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
    _own_moments(tally, features)
    _data(tally, features, covariates)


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


def _radius(features: Features) -> Array:
    """Return the standardised squared Mahalanobis distance, (n_sims, m, 1)."""
    n_params = features.position.shape[2]
    scale = np.mean(features.position * features.residual, axis=(0, 1))
    squares = (features.position * features.residual) @ (1 / np.maximum(scale, 0.01))
    return np.clip(
        (squares[..., None] - n_params) / np.float32(np.sqrt(2 * n_params)), -8, 8
    )


def _axes(features: Features) -> Array:
    """Project on the principal axes of the mean correlation, the longest first."""
    variances, vectors = np.linalg.eigh(features.correlation.mean(axis=0))
    return features.position @ (vectors / np.sqrt(np.abs(variances) + 1e-4))[:, ::-1]


def _conditionals(tally: Tally, features: Features, names: list[str]) -> None:
    each = np.arange(features.position.shape[2])
    residual, bent = features.residual, features.bent_residual
    given = _witness("{} given the other parameters", names, residual)
    tally.add("location", _sums(tally, residual), each, Weights(3, total=0.5), given)
    squares = _sums(tally, spread_score(residual))
    tally.add("joint spread", squares, each, Weights(1, signed=0.5), given)
    radius, axes = _radius(features), _axes(features)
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


def _own_moments(tally: Tally, features: Features) -> None:
    """Test each parameter's error against its own posterior mean and sd."""
    n_params = features.normal.shape[2]
    basis = np.dstack([curves(features.mean, 6), curves(features.sd, 2)[..., :-2]])
    for aspect, response in (
        ("data location", features.normal),
        ("data spread", spread_score(features.normal)),
    ):
        sums = np.stack(
            [
                (
                    response[rows].transpose(2, 1, 0) @ basis[rows].swapaxes(0, 1)
                ).swapaxes(0, 1)
                for rows in tally.engine.groups
            ]
        )
        tally.add(aspect, sums, np.arange(n_params), Weights(0.6, signed=0.5))
        if aspect == "data location":
            # A wrong prior, or too much shrinkage, shows in the first wave.
            tally.add(aspect, sums[..., 0], np.arange(n_params), Weights(1, signed=1))


def responses(features: Features) -> dict[str, tuple[Array, Array]]:
    """Return errors that might depend on the data, and the parameters they concern."""
    n_params = features.normal.shape[2]
    each = np.arange(n_params)
    # A wrong weight of a mode or category shows more on the natural scale.
    odd = np.flatnonzero(~features.is_normal)[:16]
    location = [
        np.clip(features.residual, -4, 4),
        np.clip(features.natural[..., odd], -3, 3),
    ]
    spread = [spread_score(features.normal)]
    if n_params > 1:
        common = features.position.mean(axis=2, keepdims=True) * n_params**0.5
        location = [common, _axes(features)[..., :1], *location]
        spread = [_radius(features), *spread]
    pooled = [-1] * (n_params > 1)
    return {
        "data location": (np.dstack(location), np.array([*2 * pooled, *each, *odd])),
        "data spread": (np.dstack(spread), np.array([*pooled, *each])),
    }


def _cross(tally: Tally, terms: Array, response: Array) -> Iterator[Array]:
    """Yield sums with a cell for each source and response; terms is (n_sims, s, t)."""
    n_sims, n_sources, n_terms = terms.shape
    n_responses = response.shape[2]
    if not terms.size:
        return
    for rows in row_blocks(n_sources, n_terms * n_responses, max_size=2**11):
        sums = tally.engine.products(terms[:, rows].reshape(n_sims, -1), response)
        shape = sums.shape[:2]
        yield (
            sums.reshape(*shape, -1, n_terms, n_responses)
            .swapaxes(3, 4)
            .reshape(*shape, -1, n_terms)
        )


def _data(tally: Tally, features: Features, covariates: Covariates) -> None:
    def add(
        aspect: str, terms: Array, response: Array, owners: Array, weights: Weights
    ) -> None:
        every = np.tile(owners.reshape(len(owners), -1), (terms.shape[1], 1))
        tally.add(aspect, _cross(tally, terms, response), every, weights)

    linear = covariates.linear.values[..., None]
    waves = curves(covariates.curved.values[:, :64], 10)
    for aspect, (response, owners) in responses(features).items():
        share = 1 if aspect == "data location" else 0.7
        n_responses = response.shape[2]
        limit = _MAX_LINEAR if aspect == "data location" else _MAX_LINEAR // 10
        add(
            aspect,
            linear[:, : limit // n_responses],
            response,
            owners,
            Weights(3 * share),
        )
        orthogonal = covariates.orthogonal[:, None]
        add(
            aspect, orthogonal, response, owners, Weights(cell=share, total=1.5 * share)
        )
        # With many parameters only the pooled responses meet the curves.
        kept = slice(None) if n_responses <= 70 else owners < 0
        response, owners = response[..., kept], owners[kept]
        n_sources = _MAX_CURVED // 2 // (waves.shape[2] * len(owners))
        weights = Weights(single=share, head=0.5 * share, cell=0.7 * share)
        add(aspect, waves[:, :n_sources], response, owners, weights)
        products = covariates.products.values[:, None]
        add(aspect, products, response, owners, Weights(0.6 * share, cell=0.2 * share))

    normal = features.normal
    n_params = normal.shape[2]
    if n_params <= 12:
        first, second = np.triu_indices(n_params)
        # A parameter paired with itself stands for its skewness.
        form = np.where(
            first == second, (normal**2 - 3)[..., first] / 2.5, normal[..., first]
        )
        sources = covariates.linear.first(_MAX_CURVED // 4 // len(first)).values[
            ..., None
        ]
        owners = np.column_stack([first, second])
        add("data form", sources, form * normal[..., second], owners, Weights(0.8))
