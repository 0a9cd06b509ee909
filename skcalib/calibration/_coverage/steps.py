"""Apply maps of levels to the rows that they were not fitted on."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from skcalib._core.blocks import row_blocks
from skcalib._core.random import make_rng
from skcalib._core.typing import Array
from skcalib.calibration._acceptance import Step, Training, Trial
from skcalib.calibration._coverage.quantiles import LevelMap, Marginals

FRACTIONS = {"half of the map": 0.5, "its other half": 1.0}


def level_steps(
    maps: list[LevelMap], marginals: Marginals, training: Training, trial: Trial
) -> Iterator[Step]:
    """Yield growing parts of the maps, of which the first is the fit to all rows."""
    support, rng = trial.support, make_rng(0, "dither")
    active = ~support.known

    def move(fraction: float, level_map: LevelMap, draws: Array, rows: Array) -> Array:
        # Quantiles of the trial's few draws would be far noisier than the user's.
        picked = trial.picked[np.searchsorted(trial.rows, rows), :, None]
        for part in row_blocks(len(rows), training.draws[0].size):
            whole = training.draws[training.kept[rows[part]]]
            moved = marginals.move(whole, level_map.part(fraction))
            moved = np.take_along_axis(moved, picked[part], axis=1)
            draws[part] = support.unconstrain(support.dither(moved, rng))[..., active]
        return draws

    changes = np.any(maps[0].values != maps[0].knots[:, None], axis=0)[active]
    for name, fraction in FRACTIONS.items() if changes.any() else ():
        yield Step(
            name, trial.corrected(maps, partial(move, fraction)), changes, proven=True
        )
