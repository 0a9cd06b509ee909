"""A valid p-value for the classifier two-sample test.

Cross-validated predictions are dependent, since every fold trains the others, and a
test that pools them raises too many false alarms. Here each fold is scored by a
classifier that saw only the folds before it. Given those, a permutation test of the
fold is exact, so the folds' p-values are independent and can be combined exactly.
"""

import numpy as np
from scipy.special import ndtr
from scipy.stats import rankdata

from skcalib._core.blocks import row_blocks
from skcalib._core.stages import (
    Stage,
    combine_stages,
    random_sums,
    randomized_z,
    stage_z,
)
from skcalib._core.typing import Array
from skcalib.metrics._c2st.folds import Table


def sequential_pvalue(
    table: Table,
    stages: list[tuple[Array, Array]],
    n_resamples: int,
    rng: np.random.Generator,
) -> float:
    """Combine the tests of (rows, scores) of the second fold, the third and so on."""
    z = np.zeros(len(stages))
    informative = False
    for k, (rows, scores) in enumerate(stages):
        if len(rows) and np.ptp(scores) > 0:
            test = _paired_z if table.n_members else _two_sample_z
            z[k] = test(table, rows, scores, n_resamples, rng)
            informative = True
    if not informative:
        return 1.0
    return float(ndtr(-combine_stages(z)))


def _two_sample_z(
    table: Table, rows: Array, scores: Array, n_resamples: int, rng: np.random.Generator
) -> float:
    """Compare the samples' mean ranks."""
    label = table.label[rows]
    if label.all() or not label.any():
        return 0.0
    # Splitting a group that spans both samples errs on the safe side.
    units, unit = np.unique(2 * table.group[rows] + label, return_inverse=True)
    if len(units) < len(rows):
        terms = _group_terms(scores, unit, units % 2)
        # Centring has taken about one group's worth of variance from the terms.
        observed = terms.sum() * np.sqrt(1 - 1 / len(terms))
        null = random_sums(np.column_stack([terms, -terms]), n_resamples, rng)
        return randomized_z(observed, null, rng)
    ranks = rankdata(scores) / len(scores)
    sums = [
        rng.permuted(np.tile(label, (block.stop - block.start, 1)), axis=1) @ ranks
        for block in row_blocks(n_resamples, len(label))
    ]
    return randomized_z(label @ ranks, np.concatenate(sums), rng)


def _group_terms(scores: Array, unit: Array, side: Array) -> Array:
    """Split the difference of mean ranks into one term for each group.

    Groups of unlike sizes are not exchangeable, but their terms are near symmetric.
    """
    size = np.bincount(unit)
    # Each group counts once in the ranking, or a large one would move its own rank.
    value = np.unique(scores, return_inverse=True)[1]
    mass = np.bincount(value, 1 / size[unit]) / len(size)
    ranks = np.bincount(unit, (np.cumsum(mass) - mass / 2)[value]) / size
    share = size / np.bincount(side, size)[side]
    effective_size = 1 / np.bincount(side, share**2)
    centre = np.average(ranks, weights=share * effective_size[side])
    return (2 * side - 1) * share * (ranks - centre)


def _paired_z(
    table: Table, rows: Array, scores: Array, n_resamples: int, rng: np.random.Generator
) -> float:
    """Compare the truths' ranks with those of a random member of each simulation."""
    ranks = rankdata(scores).reshape(-1, table.n_members) / len(scores)
    groups, unit = np.unique(table.group[rows[:: table.n_members]], return_inverse=True)
    if len(groups) < len(unit):
        # No member can play the truth here. Against one draw, a simulation's term is
        # close to symmetric, so flip the signs of whole groups.
        total = np.bincount(unit, ranks[:, 0] - ranks[:, 1])
        ranks = np.column_stack([total, -total])
    return stage_z(Stage(ranks, np.zeros(len(ranks), int)), n_resamples, rng)
