"""Small groups of simulations with like data, to which a fault might be confined."""

from typing import NamedTuple

import numpy as np

from skcalib._core.ranks import quantile_levels
from skcalib._core.typing import Array
from skcalib.diagnostics._measure.covariates import Columns, Reduced

_MAX_ENDS, _MAX_PAIRED, _N_CENTRES = 24, 8, 96


class Orderings(NamedTuple):
    """Ways to order the simulations; the first few of each form a subgroup."""

    # (n_sims, n_orderings): the smallest come first.
    keys: Array
    # Each completes "the 20 simulations ...".
    labels: list[str]
    weights: Array


def orderings(
    reduced: Reduced, columns: Columns, limit: int, rng: np.random.Generator
) -> Orderings:
    """Order by outlyingness, from each end of a column, and around random points.

    There are about ``limit`` orderings; the first columns are the most promising.
    """
    n_sims = len(columns.values)
    sets: list[tuple[Array, list[str], float]] = []
    if reduced.directions.labels:
        distance = np.sum(reduced.directions.values**2, axis=1, keepdims=True)
        sets.append((-distance, ["whose data lie farthest from the rest"], 1))
    values, labels = columns.first(min(_MAX_ENDS, limit // 3))
    if labels:
        words = [
            f"in which {x} is {end}" for end in ("lowest", "highest") for x in labels
        ]
        sets.append((np.hstack([values, -values]), words, 1.5))
    n_paired = min(len(labels), _MAX_PAIRED)
    n_centres = min(_N_CENTRES, limit - 2 * len(labels))
    if n_paired > 1 and n_centres > 0:
        pairs = np.sort(rng.random((n_centres, n_paired)).argsort()[:, :2])
        rows = rng.integers(n_sims, size=(n_centres, 1))
        distance = np.sum((values[:, pairs] - values[rows, pairs]) ** 2, axis=2)
        levels = quantile_levels(values[:, :n_paired])[rows, pairs]
        words = [
            f"in which {labels[i]} is near its {a:.0%} quantile and {labels[j]} near "
            f"its {b:.0%} quantile"
            for (i, j), (a, b) in zip(pairs, levels, strict=True)
        ]
        sets.append((distance, words, 1.5))
    if not sets:
        return Orderings(np.empty((n_sims, 0)), [], np.empty(0))
    weights = np.concatenate([np.full(len(w), share / len(w)) for _, w, share in sets])
    return Orderings(
        np.hstack([keys for keys, _, _ in sets]),
        [label for _, words, _ in sets for label in words],
        weights / weights.sum(),
    )
