"""Find the rows of two samples that are not independent: copies and chains."""

import warnings
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata

from skcalib._core.draws.autocorrelation import autocovariance, integrated_time
from skcalib._core.settings import check_option
from skcalib._core.typing import Array

_MAX_WALKERS = 1024
_MAX_COLUMNS = 50
MIN_UNITS = 10


class Dependence(NamedTuple):
    """How the stacked rows of two samples depend on each other.

    Rows of one ``group`` belong together. ``time`` is a row's place in its chain, from
    0 to 1, and ``memory`` the autocorrelation time on that scale; both are NaN outside
    a chain. The ``thinned`` rows are independent, but for their groups.
    """

    group: Array
    time: Array
    memory: Array
    thinned: Array


def find_dependence(first: Array, second: Array, groups: Any) -> Dependence:
    """Describe the rows of ``first`` stacked above those of ``second``."""
    n_rows = len(first) + len(second)
    time, memory = np.full((2, n_rows), np.nan)
    thinned = np.ones(n_rows, dtype=bool)
    if not isinstance(groups, str):
        group = _given_groups(groups, len(first), len(second))
        return Dependence(group, time, memory, thinned)
    check_option(groups, "groups", ["auto"])
    group = _copy_groups(first, second)
    for sample, start in ((first, 0), (second, len(first))):
        order, tau = _as_chain(sample)
        rows, size = start + order, len(sample)
        worth = min(size / tau, len(np.unique(group[rows])))
        if size >= 2 * MIN_UNITS and worth <= MIN_UNITS and np.ptp(group[rows]):
            warnings.warn(
                f"The {size} rows of the {'second' if start else 'first'} sample are "
                f"so autocorrelated or repeated that they are worth about {worth:.0f} "
                "independent draws, so the comparison says little. Sample for longer, "
                "or shuffle the rows if they are independent and only sorted.",
                stacklevel=2,
            )
        if tau == 1:
            continue
        time[rows], memory[rows] = (np.arange(size) + 0.5) / size, tau / size
        # One autocorrelation time leaves a correlation of 0.14, and two leave 0.02.
        step = min(ceil(2 * tau), size // 2)
        thinned[rows] = np.arange(size) % step == step // 2
    return Dependence(group, time, memory, thinned)


def check_n_groups(group: Array, label: Array, minimum: int) -> None:
    """Raise unless each sample holds enough of the user's groups."""
    n_groups = min(len(np.unique(group[label == side])) for side in (False, True))
    if n_groups < minimum:
        raise ValueError(
            f"Each sample needs at least {minimum} groups; got {n_groups}. A group "
            'counts as one independent draw. For MCMC chains, use groups="auto".'
        )


def value_ids(rows: Array) -> Array:
    """Return ids from 0 for the distinct rows, in an order free of their units."""
    if len(np.unique(rows[:, 0])) == len(rows):
        return np.arange(len(rows))
    _, first, ids = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[ids]


def label_ids(labels: Any, n_rows: int) -> Array:
    """Return ids from 0 for a user's group labels."""
    labels = np.asarray(labels)
    if labels.shape != (n_rows,):
        raise ValueError(
            f"groups must hold one label for each of the {n_rows} rows; got shape "
            f"{labels.shape}."
        )
    if np.any(labels != labels):
        raise ValueError("groups contains NaN. Give every row a label.")
    return np.unique(labels, return_inverse=True)[1]


def _given_groups(groups: Any, n_first: int, n_second: int) -> Array:
    if groups is None:
        return np.arange(n_first + n_second)
    if not isinstance(groups, tuple | list) or len(groups) != 2:
        if np.shape(groups) != (n_first + n_second,):
            raise ValueError(
                'groups must be "auto", None, a pair (labels of the draws, labels of '
                f"the reference), or {n_first} + {n_second} labels in that order; got "
                f"shape {np.shape(groups)}."
            )
        return label_ids(groups, n_first + n_second)
    first, second = groups
    if first is None and second is None:
        return np.arange(n_first + n_second)
    if first is None:
        return np.r_[np.arange(n_first), n_first + label_ids(second, n_second)]
    ids = label_ids(first, n_first)
    if second is None:
        return np.r_[ids, ids.max() + 1 + np.arange(n_second)]
    label_ids(second, n_second)
    return label_ids(np.concatenate([first, second]), n_first + n_second)


def _copy_groups(first: Array, second: Array) -> Array:
    """Group equal rows, but not where the law itself has atoms.

    Frequencies are all that tells two discrete laws apart, so their ties must be free
    to fall in different folds.
    """
    ids = value_ids(np.vstack([first, second]))
    n_values = ids.max() + 1
    counts = np.array(
        [np.bincount(part, minlength=n_values) for part in np.split(ids, [len(first)])]
    )
    if np.array_equal(*counts):  # A sample against itself.
        return ids
    repeats = counts * (counts > 1)
    also_in_other = np.sum(repeats * (counts[::-1] > 0), axis=1)
    if repeats.any(axis=1).all() and np.any(2 * also_in_other > repeats.sum(axis=1)):
        return np.arange(len(ids))
    share = repeats / counts.sum(axis=1, keepdims=True)
    # Resampling by weights makes a smooth tail of counts, and an atom stands out of it.
    usual = np.array([[np.quantile(row[row > 0], 0.9)] for row in counts])
    atom = np.any((share > 0.2) | ((share > 0.05) & (counts > 20 * usual)), axis=0)
    ids = np.where(atom[ids], n_values + np.arange(len(ids)), ids)
    return np.unique(ids, return_inverse=True)[1]


def _as_chain(sample: Array) -> tuple[Array, float]:
    """Return the rows in order of time, and their autocorrelation time (1 if none)."""
    size = len(sample)
    order = np.arange(size)
    sample = sample[:, np.ptp(sample, axis=0) > 0]
    if size < 20 or not sample.size or _is_sorted(sample):
        return order, 1.0
    sample = sample[:, :: ceil(sample.shape[1] / _MAX_COLUMNS)]
    ranks = rankdata(sample, axis=0).T / (size + 1) - 0.5
    # A chain can be slow in its spread while its centre mixes well.
    series = np.vstack([ranks, np.abs(ranks)])
    series = series[np.ptp(series, axis=1) > 1e-12]
    correlation = _autocorrelation(series)
    noise = 1 / np.sqrt(size)
    # A flattened ensemble sampler takes one step of every walker in turn.
    lags = correlation[:, 1 : min(_MAX_WALKERS, size // 2) + 1].mean(axis=0)
    n_walkers = 1 + int(np.argmax(lags > 0.7 * lags.max()))
    # Its peak stands out of the lags before it, unlike those of rows that drift.
    peak = lags[n_walkers - 1] - max(lags[: max(n_walkers - 1, 1)].mean(), 0)
    if n_walkers > 1 and peak > 5 * noise * np.sqrt(2 / len(series)):
        order = np.argsort(order % n_walkers, kind="stable")
        correlation = _autocorrelation(series[:, order])
    lag = max(8, size // 25)
    near, far = correlation[:, 1], correlation[:, 3 * lag // 4 : lag + 1].mean(axis=1)
    # Rows arranged by mode or by distance drift slowly, yet neighbours are no closer
    # than rows a few steps apart, as they are in a chain.
    arranged = far > np.maximum(0.6 * near - 3 * noise, 2 * noise)
    arranged &= 1 - near > 0.7 * (1 - correlation[:, 4])
    dependent = (near > 3 * noise) & ~arranged
    jointly = near[~arranged].sum() > 2.5 * noise * np.sqrt(np.sum(~arranged))
    if arranged.any():  # A drifting spread makes the other series noisier.
        jointly, noise = False, 1.5 * noise
    if not (jointly or np.any(near[dependent] > 3.5 * noise)):
        return order, 1.0
    chosen = dependent if dependent.any() else ~arranged
    return order, max(1.0, float(integrated_time(correlation[chosen]).max()))


def _autocorrelation(series: Array) -> Array:
    covariance = autocovariance(series)
    return covariance / covariance[:, :1]


def _is_sorted(sample: Array) -> bool:
    steps = np.diff(sample, axis=0)
    monotone = np.all(steps >= 0, axis=0) | np.all(steps <= 0, axis=0)
    # A chain that jumps once or twice can be monotone by chance.
    return bool(np.any(monotone & (np.count_nonzero(steps, axis=0) > 8)))
