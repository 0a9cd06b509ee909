"""The directions in which a field varies most within simulations."""

from functools import partial
from math import ceil

import numpy as np
from sklearn.utils.extmath import randomized_svd

from skcalib._core.fields.simulations import FieldSimulations
from skcalib._core.fields.units import Units, clear_masked, mean_square, standardise
from skcalib._core.random import draw_seed
from skcalib._core.typing import Array

N_COMPONENTS = 8
_PILOT_SIZE = 2**23


def principal_components(
    sims: FieldSimulations, units: Units, candidates: Array, rng: np.random.Generator
) -> Array:
    """Return (k, n_pixels) from the ``candidates`` of evenly spaced simulations.

    The truths are among them, so a direction that only the errors have can show. In an
    order that does not tell which they are, they leave the test exact.
    """
    n_rows = max(1, _PILOT_SIZE // (candidates.shape[1] * sims.grid.size))
    shuffled = rng.permuted(candidates, axis=1)
    rows = sims.map(
        partial(_deviations, units=units),
        "Finding components",
        shuffled.__getitem__,
        every=ceil(sims.n_sims / n_rows),
    )
    pilot = np.concatenate(list(rows))
    count = min(N_COMPONENTS, *pilot.shape)
    return randomized_svd(pilot, count, n_iter=3, random_state=draw_seed(rng))[2]


def _deviations(row: int, members: Array, picks: Array, *, units: Units) -> Array:
    masked = clear_masked(members, row)
    deviations, _, active = standardise(members[picks], masked, units)
    size = mean_square(deviations, active) ** 0.5
    return deviations.reshape(len(picks), -1) / (size or 1)
