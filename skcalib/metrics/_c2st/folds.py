"""Lay out the rows of a classifier test so that nothing leaks between its folds."""

from typing import Any, NamedTuple

import numpy as np

from skcalib._core.draws.repeats import has_copies, value_ids
from skcalib._core.draws.thinning import find_thinning
from skcalib._core.draws.two_samples import find_dependence, label_ids
from skcalib._core.settings import check_option
from skcalib._core.typing import Array

N_FOLDS = 5
_STRETCH = 10  # Autocorrelation times.
_MAX_CANDIDATES = 8
_MIN_CONTEXT = 4
_TARGET_ROWS = 8000


class Table(NamedTuple):
    """Labelled rows, each with a ``position`` in [0, 1) that decides its fold.

    Rows of one ``group`` share a position. Positions wrap around, and rows closer than
    ``gap`` to a fold do not train for it. Only ``thinned`` rows enter a p-value.
    ``n_members`` is 0 for two samples; for simulations, each has that many consecutive
    rows, the truth first.
    """

    features: Array
    label: Array
    weight: Array
    group: Array
    position: Array
    gap: Array
    thinned: Array
    n_members: int = 0

    @property
    def fold(self) -> Array:
        """Each row's fold."""
        return (self.position * N_FOLDS).astype(int)

    def training_rows(self, fold: int) -> Array:
        """Mark the rows from which a fold's classifier may learn."""
        from_middle = np.abs((self.position - (fold + 0.5) / N_FOLDS + 0.5) % 1 - 0.5)
        return (from_middle >= 0.5 / N_FOLDS + self.gap - 1e-12) & (self.fold != fold)


def two_sample_table(
    draws: Array, reference: Array, groups: Any, rng: np.random.Generator
) -> Table:
    """Stack the draws (label True) above the reference."""
    group, time, memory, thinned = find_dependence(draws, reference, groups)
    label = np.arange(len(group)) < len(draws)
    position = np.empty(group.max() + 1)
    # Spread the groups of each sample, and the shared ones, evenly over the folds.
    size = np.bincount(group)
    kind = np.sign(np.bincount(group, label)) + 2 * np.sign(np.bincount(group, ~label))
    for members in (np.flatnonzero(kind == value) for value in (1, 2, 3)):
        position[members] = _spread(size[members], rng)
    # Each fold takes several stretches of a long chain, in case its rows also drift.
    n_cycles = np.maximum(np.floor(1 / (N_FOLDS * _STRETCH * memory)), 1)
    time, memory = time * n_cycles % 1, memory * n_cycles
    chained = np.flatnonzero(~np.isnan(time))
    in_chains, first = np.unique(group[chained], return_index=True)
    position[in_chains] = time[chained[first]]
    gap = np.minimum(np.nan_to_num(memory), 0.1)
    features, weight = np.vstack([draws, reference]), np.ones(len(group))
    return Table(features, label, weight, group, position[group], gap, thinned)


def _spread(sizes: Array, rng: np.random.Generator) -> Array:
    """Place groups in random order on [0, 1), each taking room by its size."""
    order = rng.permutation(len(sizes))
    position = np.empty(len(sizes))
    position[order] = (np.cumsum(sizes[order]) - sizes[order] / 2) / sizes.sum()
    return position


def paired_table(
    draws: Array,
    theta: Array,
    data: Array | None,
    weight: Array | None,
    groups: Any,
    rng: np.random.Generator,
) -> Table:
    """Give each simulation a row for its truth (label True) and for a few draws.

    A row holds the value, the data, and the value's place among the other draws.
    """
    n_sims = len(draws)
    data = np.empty((n_sims, 0)) if data is None else data.reshape(n_sims, -1)
    if isinstance(groups, str):
        check_option(groups, "groups", ["auto"])
        group = value_ids(np.hstack([theta, data, draws[:, :8].reshape(n_sims, -1)]))
    else:
        group = np.arange(n_sims) if groups is None else label_ids(groups, n_sims)
    candidates, context = _split_draws(draws, theta, rng)
    members = np.concatenate([theta[:, None], candidates], axis=1, dtype=np.float64)
    n_members = members.shape[1]
    parts = [members, np.repeat(data[:, None], n_members, axis=1)]
    if context is not None:
        centred = members - context.mean(axis=1, keepdims=True, dtype=np.float64)
        spread = context.std(axis=1, keepdims=True, dtype=np.float64)
        spread += 1e-3 * spread.mean(axis=0)
        varies = np.ptp(context, axis=1).any(axis=0)
        parts.append(centred[..., varies] / spread[..., varies])
    weight = np.ones(n_sims) if weight is None else weight / weight.max()
    position = _spread(np.bincount(group), rng)[group]
    n_rows = n_sims * n_members
    # A weighted sum misses what a narrow proposal never reached, and takes that for a
    # fault. Rejection sampling keeps only as many simulations as the weights can bear.
    from_prior = rng.random(n_sims) < weight if weight.min() < 1 else weight > 0
    return Table(
        np.concatenate(parts, axis=2).reshape(n_rows, -1),
        np.arange(n_rows) % n_members == 0,
        np.repeat(weight, n_members),
        np.repeat(group, n_members),
        np.repeat(position, n_members),
        np.zeros(n_rows),
        np.repeat(from_prior, n_members),
        n_members,
    )


def _split_draws(
    draws: Array, theta: Array, rng: np.random.Generator
) -> tuple[Array, Array | None]:
    """Return the draws that the classifier sees, and others to describe the posterior.

    A draw must be no closer to those others than the truth is. If that cannot be
    arranged there are no others, and one draw: that is exact under any dependence.
    """
    n_sims, n_draws, _ = draws.shape
    step = find_thinning(draws, "auto").step.max() if n_draws > _MIN_CONTEXT else 1
    kept = draws[:, :: 1 if step == 1 else 2 * step]
    sims = np.arange(n_sims)[:, None]
    if kept.shape[1] <= _MIN_CONTEXT or has_copies(kept, theta):
        return draws[sims, rng.integers(n_draws, size=(n_sims, 1))], None
    n_kept = kept.shape[1]
    n_candidates = int(
        np.clip(min(_TARGET_ROWS // n_sims, n_kept // 5), 1, _MAX_CANDIDATES)
    )
    order = rng.permuted(np.broadcast_to(np.arange(n_kept), (n_sims, n_kept)), axis=1)
    chosen = kept[sims, order[:, : n_candidates + 200]]
    return chosen[:, :n_candidates], chosen[:, n_candidates:]
