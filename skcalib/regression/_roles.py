"""Decide which held-out rows teach the widths, and which calibrate the levels."""

from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from skcalib._core.typing import Array
from skcalib._core.weights import effective_size

_N_FOLDS = 5
_MIN_ROWS = 99.5  # To learn anything but one width for all.
_MAX_DESIGN_EFFECT = 1.5
_MIN_FOLD = 10


class Roles(NamedTuple):
    """Positions among the held-out rows, with each learner's ``fold`` and ``weight``.

    If ``is_crossed``, every row does both: the widths of each fold of the learners come
    from the other folds. Otherwise the two sets of rows are apart. A fit without very
    few rows betrays their errors, so widths may then not follow its forecast.
    """

    learners: Array
    fold: Array
    weight: Array
    calibrators: Array
    is_crossed: bool
    trusts_forecast: bool


def assign_roles(
    units: Array, weight: Array, *, is_crossed: bool, n_splits: int
) -> Roles:
    """Let all rows do both, or else the first half of the units teach the second.

    Rows of one unit, such as a group, stay together.
    """
    rows = np.arange(len(units))
    learners = rows if is_crossed else rows[units < np.median(units)]
    distinct, rank = np.unique(units[learners], return_inverse=True)
    fold, weight = rank * _N_FOLDS // max(len(distinct), 1), weight[learners]
    if len(distinct) < _N_FOLDS or effective_size(weight / weight.sum()) < _MIN_ROWS:
        return Roles(rows[:0], fold[:0], weight[:0], rows, is_crossed, False)
    calibrators = rows if is_crossed else np.setdiff1d(rows, learners)
    weight = weight / weight.sum()
    trusts = not is_crossed or effective_size(weight) + 0.5 >= _MIN_FOLD * n_splits
    return Roles(learners, fold, weight, calibrators, is_crossed, trusts)


def thin_groups(
    weight: Array, groups: Array, residuals: Array, rng: np.random.Generator
) -> Array:
    """Leave weight on as many rows of each group as are nearly independent.

    The search for widths counts rows as evidence, and would learn each group's own
    error. m rows are worth m / (1 + (m - 1) rho) independent ones (Kish, 1965).
    """
    sizes = np.abs(residuals - np.median(residuals, axis=0))
    ranks = rankdata(np.hstack([residuals, sizes]), axis=0)
    rho = max(_intraclass_correlation(column, groups) for column in ranks.T)
    order = np.lexsort([rng.random(len(groups)), groups])
    place = np.empty(len(groups))
    place[order] = np.arange(len(groups)) - np.searchsorted(
        groups[order], groups[order]
    )
    # The rest keep a trace, since they too need widths from the other folds.
    return weight * np.where(place * rho <= _MAX_DESIGN_EFFECT - 1, 1, 1e-9)


def _intraclass_correlation(values: Array, groups: Array) -> float:
    values = values - values.mean()
    sizes, sums = np.bincount(groups), np.bincount(groups, values)
    n_pairs, squares = sizes @ (sizes - 1), values @ values
    if not n_pairs or not squares:
        return 0.0
    return (sums @ sums - squares) / n_pairs / (squares / len(values))


def are_complementary(splits: list[tuple[Array, Array]], n_rows: int) -> bool:
    """Tell whether each split trains on most of the rows that it does not test.

    A forward split does not, and its fits are too unlike each other to be mixed.
    """
    return all(len(train) >= 0.9 * (n_rows - len(test)) for train, test in splits)


def split_units(splits: list[tuple[Array, Array]], groups: Array | None) -> Array:
    """Label the held-out rows, so that those which a splitter kept together stay so."""
    rows = np.concatenate([test for _, test in splits])
    split = np.concatenate([np.full(len(t), k) for k, (_, t) in enumerate(splits)])
    labels = rows if groups is None else groups[rows]
    # A row that is tested again keeps the place of its first test.
    _, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
    units = first[inverse]
    by_split = groups is None and len(np.unique(split[units])) >= _N_FOLDS
    return split[units] if by_split else units
