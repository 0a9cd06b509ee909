"""Find the rows of two samples that are not independent: copies and chains."""

from math import ceil
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata

from skcalib._core.draws.autocorrelation import integrated_time
from skcalib._core.draws.chains import Correlogram, chain_series, correlogram
from skcalib._core.draws.order import count_walkers, drifts, is_sorted
from skcalib._core.draws.repeats import copy_groups
from skcalib._core.notes import warn
from skcalib._core.settings import check_option
from skcalib._core.typing import Array

_MAX_COLUMNS = 100
# One sample shows a chain less clearly than many fits, and thinning it costs little.
_FALSE_CHAIN_RATE = 0.02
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
    group = copy_groups(first, second)
    for sample, start in ((first, 0), (second, len(first))):
        order, tau = _as_chain(sample)
        rows, size = start + order, len(sample)
        worth = min(size / tau, len(np.unique(group[rows])))
        if size >= 2 * MIN_UNITS and worth <= MIN_UNITS and np.ptp(group[rows]):
            warn(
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


def _as_chain(sample: Array) -> tuple[Array, float]:
    """Return the rows in order of time, and their autocorrelation time (1 if none)."""
    order = np.arange(len(sample))
    sample = sample[:, np.ptp(sample, axis=0) > 0]
    if len(sample) < 20 or not sample.size or is_sorted(sample[None]):
        return order, 1.0
    sample = sample[None, :, :: ceil(sample.shape[1] / _MAX_COLUMNS)]
    # A step between distant modes would drown the noise within them, which is what
    # tells rows that are grouped by mode from a chain. Ranks keep that noise.
    found = correlogram(chain_series(rankdata(sample, axis=1)), robust=False)
    if not drifts(found).any():
        found = correlogram(chain_series(sample), robust=False)
    if (n_walkers := count_walkers(found)) > 1:
        order = np.argsort(order % n_walkers, kind="stable")
        found = correlogram(chain_series(sample[:, order]), robust=False)
    arranged = drifts(found)
    # A drifting spread makes the other series noisier.
    stderr = found.stderr * (1.5 if arranged.any() else 1)
    found = Correlogram(found.correlation, stderr).rows(~arranged)
    first_lag = Correlogram(found.correlation[:, :2], found.stderr[:, :2])
    if not first_lag.strongest(_FALSE_CHAIN_RATE):
        return order, 1.0
    z = found.correlation[:, 1] / found.stderr[:, 1]
    slow = found.correlation[z >= min(3, z.max())]
    return order, max(1.0, float(integrated_time(slow).max()))
