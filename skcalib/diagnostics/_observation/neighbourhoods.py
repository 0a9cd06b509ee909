"""Learn which simulations are like an observation, as far as a fault is concerned.

In many dimensions no simulation is near an observation. But a fault usually depends
on few features of the data, and only those need to be near. A forest that predicts
the truths' positions from the data finds them (Athey, Tibshirani and Wager, 2019).
"""

import numpy as np

from skcalib._core.blocks import row_blocks
from skcalib._core.limits import tick
from skcalib._core.parallel import in_turn
from skcalib._core.typing import Array

_N_TREES = 30
_MAX_TREE_ROWS = 2000
_MAX_COLUMNS = 12
_MAX_TARGETS = 6
_N_BINS = 8
# A simulation that few trees put beside the observation may lie across a boundary.
_MIN_AGREEMENT = 0.3


class Quantiles:
    """Maps columns to levels in (0, 1), so that their units do not matter."""

    def __init__(self, reference: Array) -> None:
        self._ordered = np.sort(reference[:: 1 + len(reference) // 2000].T)

    def __call__(self, rows: Array) -> Array:
        levels = np.empty(rows.shape, dtype=np.float32)
        for j, ordered in enumerate(self._ordered):
            low, high = (ordered.searchsorted(rows[:, j], s) for s in ("left", "right"))
            levels[:, j] = (low + high + 1) / (2 * len(ordered) + 2)
        return levels


class Neighbourhoods:
    """A forest grown on the ``train`` rows of ``context``, which holds `Quantiles`."""

    def __init__(
        self, context: Array, train: Array, residuals: Array, seed: int
    ) -> None:
        from sklearn.ensemble import RandomForestRegressor

        self.columns, targets = _screen(context[train], residuals)
        n_rows = min(len(train), _MAX_TREE_ROWS)
        # Leaves hold more simulations, and a smaller share of them, as there are more.
        share = 0.6 * len(train) ** (-1 / 3)
        forest = RandomForestRegressor(
            _N_TREES,
            min_samples_leaf=max(3, round(0.63 * share * n_rows)),
            max_samples=n_rows,
            random_state=seed,
        )
        context = np.ascontiguousarray(context[:, self.columns])
        with in_turn():
            self._trees = forest.fit(context[train], targets).estimators_
        self._leaves = self._apply(context)

    def weights(self, point: Array) -> Array:
        """Return each simulation's weight, 0 to 1, for a context (1, n_columns)."""
        shared = np.mean(self._leaves == self._apply(point[:, self.columns]), axis=1)
        return np.maximum(shared / max(shared.max(), 1e-9) - _MIN_AGREEMENT, 0) / (
            1 - _MIN_AGREEMENT
        )

    @in_turn()
    def _apply(self, context: Array) -> Array:
        return np.column_stack([t.apply(context) for t in self._trees]).astype(np.int16)


def local_means(residuals: Array, weight: Array) -> tuple[Array, Array]:
    """Return weighted means of features of unit variance, and their z-scores."""
    if not weight.any():
        return np.zeros(residuals.shape[1]), np.zeros(residuals.shape[1])
    total = weight @ residuals
    return total / weight.sum(), total / np.linalg.norm(weight)


def discriminant(residuals: Array, weight: Array) -> Array:
    """Return the direction that tells truths from draws among the weighted rows.

    A fault that is everywhere is learned best from all rows. Borrowing from them does
    no harm to the p-value, since only nearby rows are tested.
    """
    direction = np.zeros(residuals.shape[1])
    for rows in (weight, np.ones(len(weight))):
        mean, z = local_means(residuals, rows)
        # Each mean counts by its odds of being more than noise; most are only noise.
        direction += mean / (1 + 2 * len(z) * np.exp(-(z**2) / 2))
    return direction


def _screen(context: Array, residuals: Array) -> tuple[Array, Array]:
    """Keep the columns and the residuals that vary most with each other."""
    centred = residuals - residuals.mean(axis=0)
    by_column, by_target = np.empty(context.shape[1]), np.zeros(residuals.shape[1])
    size = max(len(context), residuals.shape[1]) * _N_BINS
    for part in row_blocks(context.shape[1], size, max_size=2**21):
        tick()
        bins = (context[:, part].T * _N_BINS).astype(np.int8)
        inside = (bins[:, None] == np.arange(_N_BINS)[:, None]).astype(np.float32)
        sums, counts = inside @ centred, inside.sum(axis=2, keepdims=True)
        between = np.sum(sums**2 / np.maximum(counts, 1), axis=1)
        between -= np.sum(counts > 0, axis=1) - 1
        by_column[part] = between.max(axis=1)
        by_target = np.maximum(by_target, between.max(axis=0))
    columns = np.argsort(-by_column, kind="stable")[:_MAX_COLUMNS]
    targets = np.argsort(-by_target, kind="stable")[:_MAX_TARGETS]
    return np.sort(columns), residuals[:, targets] * np.sqrt(by_target[targets])
