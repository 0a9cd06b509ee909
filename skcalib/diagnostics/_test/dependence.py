"""Statistics of the dependence between parameters."""

from itertools import combinations

import numpy as np
from scipy.special import ndtr

from skcalib._core.blocks import row_blocks
from skcalib._core.typing import Array
from skcalib.diagnostics._measure.features import (
    Features,
    spread_score,
    squared_radius,
)
from skcalib.diagnostics._test.aspects import Aspect
from skcalib.diagnostics._test.evidence import (
    ALL,
    Tally,
    Weights,
    Witness,
    column_witness,
)


def add_dependence(tally: Tally, features: Features, names: list[str]) -> None:
    """Test each parameter given the others, and the parameters in pairs."""
    _conditionals(tally, features, names)
    _pairs(tally, features, names)
    _copula(tally, features)


def _product_witness(
    words: str, names: list[str], left: Array, right: Array
) -> Witness:
    return lambda js: (
        words.format(*(names[j] for j in js)),
        left[..., js[0]] * right[..., js[1]],
    )


def _conditionals(tally: Tally, features: Features, names: list[str]) -> None:
    each = np.arange(features.position.shape[2])
    residual, quadratic = features.residual, features.quadratic_residual
    given = column_witness("{} given the other parameters", names, residual)
    tally.add(Aspect.LOCATION, tally.sums(residual), each, Weights(3, total=0.5), given)
    squares = tally.sums(spread_score(residual))
    tally.add(Aspect.JOINT_SPREAD, squares, each, Weights(1, signed=0.5), given)
    radius, axes = squared_radius(features), features.principal
    distance: Witness = lambda js: ("the distance from the centre", radius[..., 0])  # noqa: E731
    tally.add(Aspect.JOINT_SPREAD, tally.sums(radius), ALL, Weights(2), distance)
    along: Witness = lambda js: ("the longest principal axis", axes[..., 0])  # noqa: E731
    tally.add(Aspect.LOCATION, tally.sums(axes)[:, :, None], ALL, Weights(0.5), along)
    squares = tally.sums(spread_score(axes))[:, :, None]
    tally.add(Aspect.JOINT_SPREAD, squares, ALL, Weights(0.7), distance)
    if quadratic is not None:
        both = tally.sums(np.stack([quadratic, spread_score(quadratic)], axis=3))
        given = column_witness(
            "{} given the others and their squares", names, quadratic
        )
        tally.add(Aspect.CURVATURE, both, each, Weights(0.8), given)


def _pairs(tally: Tally, features: Features, names: list[str]) -> None:
    normal, position = features.normal, features.position
    n_params = normal.shape[2]
    residual, squares = np.clip(features.residual, -4, 4), spread_score(normal)
    upper = np.triu(np.ones((n_params, n_params), bool), 1)

    def add(
        aspect: Aspect,
        left: Array,
        right: Array,
        chosen: Array,
        weights: Weights,
        words: str,
    ) -> None:
        witness = _product_witness(words, names, left, right)
        parts = row_blocks(n_params, 1, max_size=64 if n_params <= 64 else 16)
        tiles = [(a, b) for a in parts for b in parts if chosen[a, b].any()]
        chunks = (
            sums.reshape(*sums.shape[:2], -1)
            if chosen[tile].all()
            else sums[:, :, chosen[tile]]
            for tile, sums in zip(
                tiles, tally.engine.tiled_products(left, right, tiles), strict=True
            )
        )
        pairs = [np.argwhere(chosen[a, b]) + np.r_[a.start, b.start] for a, b in tiles]
        tally.add(aspect, chunks, np.vstack(pairs), weights, witness)

    words = "the product of the errors of {} and {}"
    add(
        Aspect.CORRELATION,
        residual,
        residual,
        upper,
        Weights(2, total=1, signed=1),
        words,
    )
    if n_params > 4:
        # In a series of states, weak correlations of neighbours add up.
        adjacent = np.argwhere(np.eye(n_params, k=1))
        sums = tally.sums(residual[..., :-1] * residual[..., 1:])
        witness = _product_witness(words, names, residual, residual)
        tally.add(Aspect.CORRELATION, sums, adjacent, Weights(signed=1), witness)
    if n_params > 64:
        return
    add(Aspect.CORRELATION, position, position, upper, Weights(0.5, signed=0.5), words)
    words = "the squared error of {} times the error of {}"
    add(
        Aspect.CURVATURE,
        squares,
        residual,
        upper | upper.T,
        Weights(1, total=0.3, signed=0.2),
        words,
    )
    words = "the product of the squared errors of {} and {}"
    add(Aspect.CURVATURE, squares, squares, upper, Weights(0.6, signed=0.3), words)
    first, second = np.nonzero(upper)
    if len(features.correlation) > 1:
        # Correlations that change sign between simulations, and are too weak in all.
        own = features.correlation[:, None, first, second]
        sums = tally.engine.sums(
            lambda rows: (
                own[rows] * residual[rows][..., first] * residual[rows][..., second]
            )
        )
        tally.add(
            Aspect.CORRELATION, sums, np.argwhere(upper), Weights(0.5, signed=0.5)
        )
    if 3 <= n_params <= 12:
        triples = np.array(list(combinations(range(n_params), 3)))
        i, j, k = triples.T
        sums = tally.engine.sums(
            lambda rows: (
                normal[rows][..., i] * normal[rows][..., j] * normal[rows][..., k]
            )
        )
        tally.add(
            Aspect.CURVATURE,
            sums,
            triples,
            Weights(0.2),
            lambda js: ("the product of their errors", normal[..., js].prod(axis=2)),
        )


def _copula(tally: Tally, features: Features) -> None:
    """Test products of two parameters' cosines in rank, which see a grid of modes."""
    n_params = features.normal.shape[2]
    if n_params > 10:
        return
    frequencies = np.pi * np.array([1, 2, 2, 3, 4, 4, 6, 6], np.float32)
    phases = np.pi * np.array([0, 0, 0.5, 0, 0, 0.5, 0, 0.5], np.float32)
    level = ndtr(features.normal)[..., None]
    first, second = np.triu_indices(n_params, 1)
    sums = []
    for rows in tally.engine.groups:
        cosines = np.cos(level[rows] * frequencies - phases).transpose(1, 2, 3, 0)
        sums.append(cosines[:, first] @ cosines[:, second].swapaxes(2, 3))

    def witness(js: list[int]) -> tuple[str, Array]:
        left, right = (np.cos(level[:, :, j] * frequencies - phases) for j in js)
        pattern = left[:, 0].T @ right[:, 0] - left[:, 1].T @ right[:, 1]
        i, j = np.unravel_index(np.argmax(np.abs(pattern)), pattern.shape)
        return "a cosine-basis interaction of their ranks", left[..., i] * right[..., j]

    pairs = np.column_stack([first, second])
    tally.add(Aspect.CURVATURE, np.stack(sums), pairs, Weights(0.5, cell=0.2), witness)
