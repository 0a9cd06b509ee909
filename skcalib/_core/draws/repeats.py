"""Draws that repeat one another: copies made by a sampler, or atoms of the law."""

from hashlib import blake2b

import numpy as np

from skcalib._core.blocks import row_blocks
from skcalib._core.draws.chains import some_fits
from skcalib._core.typing import Array

# Fits that are typically worth fewer values have collapsed, which is a fault.
_MIN_DISTINCT = 5
# The share of a fit's draws whose excess weight `drop_copies` may ignore.
_IGNORED_SHARE = 0.01


def has_copies(draws: Array, theta: Array) -> bool:
    """Tell whether whole draws repeat one another far more often than the truth.

    Those of a discrete posterior tie with the truth as often as with each other.
    """
    rows = slice(None, None, 1 + draws.size // 2**17)
    keys, truth = _keys(draws[rows]), _keys(theta.astype(draws.dtype))
    atoms = _atoms(truth)
    expected = len(draws) * np.mean(_counts(keys, atoms)[0] > 1)
    if expected <= 8:
        return False
    free = np.flatnonzero(~np.isin(truth, atoms))
    n_tied = sum(
        np.all(draws[i] == theta[i].astype(draws.dtype), axis=1).any() for i in free
    )
    return bool(n_tied < expected / 10)


def can_drop_copies(draws: Array, theta: Array) -> bool:
    """Tell whether draws were resampled, and neither rounded nor collapsed."""
    if not has_copies(draws, theta):
        return False
    some = some_fits(draws, 2**17)
    counts = _counts(_keys(some), _atoms(_keys(theta.astype(draws.dtype))))[0]
    n_distinct = np.median(np.sum(1 / counts, axis=1))
    return n_distinct >= _MIN_DISTINCT and not all(map(_is_grid, some.T))


def drop_copies(
    draws: Array, theta: Array, kept: Array, rng: np.random.Generator
) -> Array:
    """Narrow a mask (n_fits, n_draws) to draws that are distinct and independent.

    A value's count stands for its weight, so keeping each value once would test the
    proposal of an importance sampler. Rejection sampling by count undoes both.
    """
    atoms, result = _atoms(_keys(theta.astype(draws.dtype))), np.empty_like(kept)
    for rows in row_blocks(len(draws), draws[0].size):
        mask, keys = kept[rows], _keys(draws[rows])
        keys[~mask] = np.arange(np.sum(~mask))  # Distinct, so that they count once.
        counts, is_first = _counts(keys, atoms)
        ordered = -np.sort(-counts * is_first, axis=1)
        excess = ordered.cumsum(axis=1) - ordered * np.arange(1, keys.shape[1] + 1)
        allowed = _IGNORED_SHARE * mask.sum(axis=1, keepdims=True)
        # The lowest bound on the counts that leaves out no more than is allowed.
        bound = np.min(ordered, 1, initial=keys.shape[1], where=excess <= allowed)
        accepted = rng.random(keys.shape) * bound[:, None] < counts
        result[rows] = mask & is_first & accepted
    return result


def may_be_resampled(draws: Array, theta: Array) -> bool:
    """Tell whether discrete draws tie a little more with each other than with truths.

    Resampling n draws from n adds 1 / n to the chance of a tie. So does a slight
    overconfidence, and nothing in the draws tells the two apart.
    """
    rows, n_draws = slice(None, None, 1 + draws.size // 2**19), draws.shape[1]
    if n_draws < 20 or not np.any(
        draws[rows, :, 0] == theta[rows, :1].astype(draws.dtype)
    ):
        return False
    keys = _keys(draws[rows])
    with_truth = np.mean(
        keys == _keys(theta[rows].astype(draws.dtype))[:, None], axis=1
    )
    counts = _counts(keys, np.empty(0, np.uint64))[0]
    excess = np.mean(counts - 1, axis=1) / (n_draws - 1) - with_truth
    stderr = excess.std() / np.sqrt(len(excess))
    return bool(with_truth.any() and 2 * stderr < excess.mean() < 3 / n_draws)


def tied_worth(draws: Array, theta: Array) -> float | None:
    """Return how many distinct values the draws of the most tied parameter are worth.

    Only ties that the truths do not share count, as after rounding. None if no ties do.
    """
    ordered = np.sort(draws[:: 1 + draws.size // 2**17].swapaxes(1, 2))
    n_draws = ordered.shape[2]
    equal = np.pad(ordered[..., 1:] == ordered[..., :-1], [(0, 0), (0, 0), (1, 1)])
    expected = len(draws) * np.mean(equal[..., 1:] | equal[..., :-1], axis=(0, 2))
    worth = []
    for j in np.flatnonzero(expected > 5):
        tied = np.any(draws[..., j] == theta[:, None, j].astype(draws.dtype), axis=1)
        if tied.sum() < expected[j] / 10:
            runs = np.diff(np.flatnonzero(~equal[:, j, :-1]), append=ordered[:, j].size)
            worth.append(np.mean(n_draws**2 / _row_sums(runs, n_draws)))
    return min(worth, default=None)


def _row_sums(runs: Array, n_draws: int) -> Array:
    """Sum the squared lengths of runs within each fit."""
    return np.bincount((runs.cumsum() - 1) // n_draws, runs**2)


def frozen_fits(draws: Array) -> Array:
    """Flag the fits that never move in a parameter that is continuous in most."""
    ordered = np.sort(some_fits(draws, 2**15).swapaxes(1, 2))
    n_distinct = 1 + np.count_nonzero(np.diff(ordered), axis=2)
    moves = np.median(n_distinct, axis=0) >= _MIN_DISTINCT
    same = moves & np.all(draws[:, :: max(1, draws.shape[1] // 4)] == draws[:, :1], 1)
    frozen = np.zeros(len(draws), bool)
    for j in np.flatnonzero(same.any(axis=0)):
        rows = np.flatnonzero(same[:, j])
        rows = rows[np.ptp(draws[rows, :, j], axis=1) == 0]
        # A value that other fits take too is an atom, on which a fit may be certain.
        others = np.delete(draws[:, :16, j], rows, axis=0)
        frozen[rows[~np.isin(draws[rows, 0, j], others)]] = True
    return frozen


def _keys(values: Array) -> Array:
    """Hash the last axis, so that equal vectors have equal keys."""
    bits = (values.astype(np.float64) + 0.0).view(np.uint64)  # Adding 0 mends -0.
    bits = bits + np.arange(1, values.shape[-1] + 1, dtype=np.uint64)
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # From SplitMix64.
        bits = (bits ^ (bits >> 31)) * np.uint64(multiplier)
    return np.sum(bits ^ (bits >> 31), axis=-1)


def _atoms(truth: Array) -> Array:
    keys, counts = np.unique(truth, return_counts=True)
    return keys[counts > 1]


def _counts(keys: Array, atoms: Array) -> tuple[Array, Array]:
    """Count each key within its row and mark one of each; atoms are all distinct."""
    order = np.argsort(keys)
    ordered = np.take_along_axis(keys, order, axis=1)
    starts = np.isin(ordered, atoms)
    starts[:, 0] = True
    starts[:, 1:] |= ordered[:, 1:] != ordered[:, :-1]
    run = starts.cumsum().reshape(keys.shape) - 1
    counts, is_first = np.empty_like(run), np.empty_like(starts)
    np.put_along_axis(counts, order, np.bincount(run.ravel())[run], axis=1)
    np.put_along_axis(is_first, order, starts, axis=1)
    return counts, is_first


def _is_grid(values: Array) -> bool:
    gaps = np.diff(np.unique(values))
    # Among very many float32 values, neighbours are one unit of rounding apart.
    coarse = gaps.size and gaps.min() > 1e-6 * np.abs(values).max()
    return not gaps.size or bool(coarse and np.median(gaps) < 1.01 * gaps.min())


def value_ids(rows: Array) -> Array:
    """Return ids from 0 for the distinct rows, in an order free of their units."""
    if len(np.unique(rows[:, 0])) == len(rows):
        return np.arange(len(rows))
    _, first, ids = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[ids]


def copy_groups(first: Array, second: Array) -> Array:
    """Group the equal rows of two samples, but not where the law itself has atoms.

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


def first_copies(draws: Array) -> Array:
    """Return for each fit (n_fits, n_draws, n_params) the first with the same draws.

    Fits that never move are equal by their nature, and count as distinct.
    """
    ends = draws[:, [0, -1]].reshape(len(draws), -1).sum(axis=1)
    _, group, counts = np.unique(ends, return_inverse=True, return_counts=True)
    first, seen = np.arange(len(draws)), dict[bytes, int]()
    for i in np.flatnonzero(counts[group] > 1).tolist():
        if np.any(draws[i] != draws[i, 0]):
            first[i] = seen.setdefault(blake2b(draws[i].tobytes()).digest(), i)
    return first
