"""Correct stored draws a block at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from skcalib._core.blocks import map_in_waves, row_blocks
from skcalib._core.fields.grid import Grid
from skcalib._core.fields.store import BLOCK_SIZE, Store
from skcalib._core.fields.support import FieldBounds
from skcalib._core.fields.units import Units, not_finite, varies
from skcalib._core.limits import progress_bar
from skcalib._core.typing import Array
from skcalib.calibration._field.correction import FieldCorrection

# A posterior of more values is read twice, in parts: for its mean, then to correct it.
_WHOLE_SIZE = 4 * BLOCK_SIZE


class Extent(NamedTuple):
    """What the correction needs of all the draws of one posterior."""

    n_draws: int
    n_missing: Array
    total: Array
    ends: Array  # (2, *planes)

    def join(self, other: "Extent") -> "Extent":
        """Return the extent of the draws of both."""
        ends = (
            np.minimum(self.ends[0], other.ends[0]),
            np.maximum(self.ends[1], other.ends[1]),
        )
        sums = self.n_missing + other.n_missing, self.total + other.total
        return Extent(self.n_draws + other.n_draws, *sums, np.stack(ends))


@dataclass(frozen=True, eq=False)
class Corrector:
    """Corrects draws (n, *planes) in the user's units; it is sent to the workers."""

    correction: FieldCorrection
    units: Units
    bounds: FieldBounds | None

    def extent(self, draws: Array, row: int) -> Extent:
        """Check and summarise some draws of a posterior."""
        if np.isinf(draws).any():
            raise not_finite("X", row)
        free = self._free(draws, row)
        with np.errstate(invalid="ignore"):
            total = free.sum(axis=0, dtype=np.float64)
        ends = np.stack([free.min(axis=0), free.max(axis=0)])
        return Extent(
            len(draws), np.count_nonzero(np.isnan(draws), axis=0), total, ends
        )

    def _free(self, draws: Array, row: int) -> Array:
        return draws if self.bounds is None else self.bounds.to_free(draws, row)

    def correct(self, draws: Array, row: int, extent: Extent | None = None) -> Array:
        """Return new draws; pixels that are masked, constant or on a bound stay."""
        n_draws, n_missing, total, ends = extent or self.extent(draws, row)
        if np.any(n_missing % n_draws) or n_missing.all():
            raise not_finite("X", row)
        corrected = np.array(draws)
        if self.correction.is_identity:
            return corrected
        centre, scale, tolerance = self.units
        known = np.isfinite(total)
        active = varies(np.where(known, ends, 0), tolerance) & np.isfinite(scale)
        mean = np.where(known, total / n_draws, centre)
        offset = ((mean - centre) / scale).astype(np.float32)
        move = self.correction.shift + self.correction.amplify(offset)
        unit = np.where(active, scale, 1).astype(draws.dtype)
        for part in row_blocks(len(draws), active.size):
            free = self._free(draws[part], row)
            given = np.where(active, (free - mean.astype(draws.dtype)) / unit, 0)
            given = given.astype(np.float32, copy=False)
            # Adding the change keeps the digits that single precision would lose.
            moved = free + (self.correction.rescale(given) - given + move) * unit
            moved = moved if self.bounds is None else self.bounds.from_free(moved)
            np.copyto(corrected[part], moved, where=active)
        return corrected

    def block(
        self, first: int, draws: Array, extent: Extent | None
    ) -> tuple[Array, Array]:
        """Correct (n_rows, n, *planes); also give the least value before and after."""
        corrected = np.stack(
            [self.correct(each, first + i, extent) for i, each in enumerate(draws)]
        )
        return corrected, np.array(
            [np.fmin.reduce(v, axis=None) for v in (draws, corrected)]
        )


def correct_store(
    corrector: Corrector, store: Store, grid: Grid, out: Any, n_jobs: int | None
) -> bool:
    """Write corrected draws to ``out``; tell whether only they have negative values."""
    places = [(rows, slice(None)) for rows in store.blocks(store.n_draws * grid.size)]
    parts = [slice(None)]
    if store.n_draws * grid.size > _WHOLE_SIZE:
        length, size = store.n_draws // store.n_chains, store.n_chains * grid.size
        parts = row_blocks(length, size, max_size=BLOCK_SIZE)
        places = [(rows, part) for rows, _ in places for part in parts]

    def tasks() -> Iterator[tuple[int, Array, Extent | None]]:
        extent = None
        for rows, part in places:
            if len(parts) > 1 and part == parts[0]:
                each = (grid.split(store.read(rows, some))[0] for some in parts)
                extent = reduce(
                    Extent.join, (corrector.extent(d, rows.start) for d in each)
                )
            yield rows.start, grid.split(store.read(rows, part)), extent

    least = np.full(2, np.inf)
    results = map_in_waves(corrector.block, tasks(), n_jobs)
    with progress_bar("Correcting", len(places), unit="block") as bar:
        for place, (values, own) in zip(places, bar.over(results), strict=True):
            store.write(out, *place, grid.join(values))
            least = np.minimum(least, own)
    return bool(least[1] < 0 <= least[0])
