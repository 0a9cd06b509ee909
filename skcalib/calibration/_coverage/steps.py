"""Apply maps of levels to the rows that they were not fitted on."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from skcalib._core.typing import Array
from skcalib.calibration._acceptance import Step, Trial
from skcalib.calibration._coverage.quantiles import LevelMap, Marginals, draw_positions
from skcalib.calibration._support import Support

FRACTIONS = {"half of the map": 0.5, "its other half": 1.0}


def level_steps(maps: list[LevelMap], trial: Trial, fallback: Array) -> Iterator[Step]:
    """Yield growing parts of the maps, of which the first is the fit to all rows."""
    active = ~trial.support.known
    # A trial's draws are continuous and unconstrained already.
    plain = Support(*(field[active] for field in trial.support))._replace(
        bounds=np.tile([-np.inf, np.inf], (active.sum(), 1)), whole=~active[active]
    )
    marginals = Marginals(plain, fallback[active])
    positions = draw_positions(trial.draws.shape[1])

    def move(fraction: float, level_map: LevelMap, draws: Array, rows: Array) -> Array:
        order = np.argsort(draws, axis=1)
        moved = level_map.part(fraction).evaluate(positions)[:, active]
        values = marginals.quantiles(np.take_along_axis(draws, order, axis=1), moved)
        np.put_along_axis(draws, order, values, axis=1)
        return draws

    changes = np.any(maps[0].values != maps[0].knots[:, None], axis=0)[active]
    for name, fraction in FRACTIONS.items() if changes.any() else ():
        yield Step(
            name, trial.corrected(maps, partial(move, fraction)), changes, proven=True
        )
