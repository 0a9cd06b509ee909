"""Put every pixel in units of its posterior spread, and find those that never vary.

Everything here treats a simulation's truth and draws alike, so tests stay exact.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from skcalib._core.fields.simulations import FieldSimulations
from skcalib._core.typing import Array

# Relative differences that rounding explains: a few operations in single precision,
# and the solution of a linear system in double.
_ROUNDING = {4: 1e-6, 8: 1e-12}
# A lone normal error is this many times its median once in 10^10 simulations.
_FAR = 10
# Single precision leaves noise of 1e-14 of the mean power in every wave.
_EMPTY = 1e-11


class Units(NamedTuple):
    """Maps (*planes) that all simulations share."""

    centre: Array  # The mean over simulations.
    scale: Array  # The mean absolute deviation within one; infinite for a constant.
    tolerance: Array  # Members that differ by less are equal.


class Survey(NamedTuple):
    """What a first pass finds."""

    units: Units
    distance: Array  # (n_sims,): the median pixel's error over its draws' spread.

    @property
    def far(self) -> Array:
        """Flag the fits whose errors dwarf those of the others, as failed fits' do."""
        known = self.distance[~np.isnan(self.distance)]
        return self.distance > _FAR * max(np.median(known) if known.size else 0, 1)


class Standard(NamedTuple):
    """One simulation in `Units`, as float32."""

    deviations: Array  # (n_members, *planes), from their mean; 0 where not active.
    mean: Array  # From the centre; 0 where masked.
    active: Array  # Where the members differ.


def clear_masked(members: Array, row: int) -> Array:
    """Set to 0 the pixels that are NaN in all members, and return where they are."""
    finite = np.isfinite(members)
    if finite.all():
        return ~finite[0]
    masked = np.asarray(np.isnan(members).all(axis=0))
    if masked.all() or not np.all(finite | masked):
        raise not_finite("X or y", row)
    members[:, masked] = 0
    return masked


def not_finite(name: str, row: int) -> ValueError:
    """Return the error for NaN that is no mask, or for infinity."""
    return ValueError(
        f"{name} contains NaN or infinity in simulation {row} (counting from 0). To "
        "mask a pixel, make it NaN in every draw and in the truth. Redo a failed "
        "simulation, or drop it from every array together."
    )


def varies(members: Array, tolerance: Array | float = 0) -> Array:
    """Tell where the members differ by more than rounding."""
    low, high = members.min(axis=0), members.max(axis=0)
    rounding = _ROUNDING[members.itemsize] * np.maximum(high, -low)
    return high - low > np.maximum(rounding, tolerance)


def standardise(members: Array, masked: Array, units: Units) -> Standard:
    """Return members, cleared where ``masked``, in the common units."""
    active = varies(members, units.tolerance) & np.isfinite(units.scale)
    mean = members.mean(axis=0, dtype=np.float64)
    deviations = members - mean.astype(members.dtype)
    deviations /= np.where(active, units.scale, np.inf).astype(members.dtype)
    deviations = deviations.astype(np.float32, copy=False)
    deviations -= deviations.mean(axis=0, dtype=np.float64).astype(np.float32)
    offset = np.where(masked, 0, (mean - units.centre) / units.scale)
    return Standard(deviations, offset.astype(np.float32), active)


def mean_square(deviations: Array, active: Array) -> float:
    """Return the mean square of members over the pixels in which they differ."""
    flat = deviations.reshape(len(deviations), -1)
    total = np.vecdot(flat, flat).sum(dtype=np.float64)
    return float(total / len(flat) / max(np.count_nonzero(active), 1))


def rounding_floor(deviations: Array, active: Array, units: Units) -> float:
    """Return the power below which an orthonormal coefficient holds only rounding."""
    noise = (
        np.mean(np.square(units.tolerance / units.scale), where=active)
        if active.any()
        else 0
    )
    return _EMPTY * mean_square(deviations, active) + float(noise) / 4


def whitened(values: Array, floor: Array | float = 0) -> tuple[Array, Array]:
    """Scale values in place to a mean square of 1 over axis 0; return the factor too.

    Those with no more than ``floor`` become 0, since draws and truths that came by
    different routes are rounded differently.
    """
    power = np.einsum("i...,i...->...", values, values) / len(values)
    factor = 1 / np.sqrt(np.where(power > floor, power, np.inf))
    values *= factor
    return values, factor


def survey(sims: FieldSimulations, sources: Array | None = None) -> Survey:
    """Check every simulation, and learn the units from the members in ``sources``."""
    totals, distances = np.zeros((7, *sims.grid.planes)), []
    chosen = None if sources is None else partial(_rows_of, sources)
    for maps, distance in sims.map(_survey_row, "Reading", chosen):
        totals += maps
        distances.append(distance)
    mean, n_present, spread, n_active, log_size, n_nonzero, n_true = totals
    rounding = _ROUNDING[max(4, np.dtype(sims.precision).itemsize)]
    tolerance = rounding * np.exp(log_size / np.maximum(n_nonzero, 1)) * (n_nonzero > 0)
    scale = spread / np.maximum(n_active, 1)
    # Draws of a pixel that is exactly 0 may hold what is left of a subtraction.
    is_zero = (n_true == 0) & (scale < rounding * scale.max())
    scale[is_zero | (n_active == 0)] = np.inf
    centre = mean / np.maximum(n_present, 1)
    return Survey(Units(centre, scale, tolerance), np.array(distances))


def _rows_of(values: Array, rows: slice) -> Array:
    return values[rows]


def _survey_row(row: int, members: Array, source: Array | None) -> tuple[Array, float]:
    masked = clear_masked(members, row)
    distance = _distance(members.reshape(len(members), -1))
    is_true = members[0] != 0
    members = members if source is None else members[source]
    active, mean = varies(members), members.mean(axis=0, dtype=np.float64)
    members -= mean.astype(members.dtype)
    spread = np.abs(members, out=members).mean(axis=0, dtype=np.float64)
    size = np.abs(mean) + spread
    log_size = np.log(np.where(size > 0, size, 1))
    maps = [mean, ~masked, spread * active, active, log_size, size > 0, is_true]
    return np.stack(maps), distance


def _distance(members: Array) -> float:
    active = np.flatnonzero(varies(members))
    if not active.size or len(members) < 4:
        return np.nan
    some = members[:, active[:: 1 + active.size // 512]].astype(np.float64)
    errors = np.abs(some - some[1:].mean(axis=0))
    with np.errstate(divide="ignore"):
        return float(np.median(errors[0] / errors[1:].mean(axis=0)))
