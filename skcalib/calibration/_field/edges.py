"""Tell along which axes a field is periodic, from how its opposite edges agree."""

from functools import partial
from math import ceil

import numpy as np

from skcalib._core.fields.errors import Errors
from skcalib._core.fields.simulations import FieldSimulations
from skcalib._core.fields.units import Units, clear_masked, standardise
from skcalib._core.typing import Array

_MAX_ROWS = 200
_LEAST_CORRELATION = 0.05  # With less between neighbours, either basis serves.
_LARGEST_JUMP = 2  # The mean squared step across the seam, over that beside it.


def periodic_axes(sims: FieldSimulations, units: Units) -> list[bool]:
    """Flag the axes along which errors and draws, if correlated at all, wrap around."""
    function = partial(_edge_sums, units=units)
    rows = sims.map(function, "Reading edges", every=ceil(sims.n_sims / _MAX_ROWS))
    sums = np.sum(list(rows), axis=0)
    square, beside, across = np.moveaxis(sums, 2, 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        near, far = 1 - beside / square, 1 - across / square
        wraps = (far / near > 0.5) & (across < _LARGEST_JUMP * beside)
    tells = np.abs(near) > _LEAST_CORRELATION
    return (tells.any(axis=1) & np.all(wraps | ~tells, axis=1)).tolist()


def _edge_sums(row: int, members: Array, *, units: Units) -> Array:
    """Return (n_axes, 2, 3): of errors and draws, squares and the two kinds of step."""
    standard = standardise(members, clear_masked(members, row), units)
    errors = Errors.of(standard, np.arange(1, len(members)))
    sums = np.zeros((members.ndim - 2, 2, 3))
    for axis, length in enumerate(members.shape[2:]):
        if length < 4:
            continue
        for k, values in enumerate((errors.error[None], errors.deviations)):
            first, second, before, last = (
                values.take(i, axis + 2) for i in (0, 1, -2, -1)
            )
            beside = ((first - second) ** 2 + (last - before) ** 2) / 2
            parts = first**2 + last**2, beside, (first - last) ** 2
            sums[axis, k] = [part.sum() * errors.weight for part in parts]
    return sums
