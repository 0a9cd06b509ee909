"""The simulated data beside a field: summaries at several scales, and whole images."""

from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from skcalib._core.fields.bands import Bands
from skcalib._core.fields.grid import Grid
from skcalib._core.fields.store import Store
from skcalib._core.fields.windows import Windows
from skcalib._core.result import CheckResult
from skcalib._core.typing import Array, RandomState
from skcalib.diagnostics._measure.covariates import join, reduce_data
from skcalib.diagnostics._observation.misspecification import MisspecificationTest
from skcalib.diagnostics._prepare.named import named_data
from skcalib.interop import DataForm, _fields

_MAX_LISTED = 64  # Data sets of no more numbers are their own summaries.
_N_CELLS, _N_SUMMARIES, _N_DIRECTIONS = 64, 48, 8


class FieldData:
    """Data of any kind. Large arrays are read in blocks, as the draws are."""

    def __init__(self, data: Any, fields: _fields.PairedFields) -> None:
        n_sims, field = fields.truth.n_rows, fields.grid
        found = fields.beside(data, "data")
        self._sets = None
        if found is None or found[1].size <= _MAX_LISTED:
            self._sets = fields.source.data(data, n_sims)
            form, values = DataForm.learn(self._sets)
            values = values if values.ndim > 1 else values[:, None]
            store = Store.by_position(values, "data", sims=True, draws=False)
            found = found or (store, Grid(store.shape, name="data"))
            reduced = reduce_data(values, form.columns, n_sims)
        self.store, grid = found
        if len(grid.shape) == len(field.shape):
            grid = replace(grid, channel_axis=field.channel_axis)
        self.grid = grid
        # Waves of one index correspond if both grids cover one region.
        self.is_image = len(grid.spatial) == len(field.spatial)
        self._blocks = self.store.blocks(4 * grid.size)
        self._learn_units()
        if self._sets is None:
            self._bands = Bands(grid.spatial, per_octave=1)
            self._windows = Windows(grid.spatial, max(1, _N_CELLS // grid.n_channels))
            rows = [self._summarise(self.images(rows)) for rows in self._blocks]
            self._table, self._names = np.concatenate(rows), self._summary_names()
            reduced = reduce_data(self._table, self._names, n_sims)
        features, summaries, directions = reduced[:3]
        parts = [features.first(_N_SUMMARIES), directions.first(_N_DIRECTIONS)]
        self.covariates = join(*parts, *[summaries] * (self._sets is not None))

    def _planes(self, store: Store, rows: slice) -> Array:
        values = self.grid.split(store.read(rows)[:, 0]).astype(np.float64)
        if (infinite := np.isinf(values).reshape(len(values), -1).any(axis=1)).any():
            raise ValueError(
                f"{store.name} contains infinity in data set "
                f"{rows.start + np.argmax(infinite)} (counting from 0). A gap is NaN."
            )
        return values

    def _learn_units(self) -> None:
        total, count, spread = np.zeros((3, *self.grid.planes))
        for rows in self._blocks:
            values = self._planes(self.store, rows)
            total += np.nansum(values, axis=0)
            count += np.sum(~np.isnan(values), axis=0)
        self._centre = total / np.maximum(count, 1)
        for rows in self._blocks:
            spread += np.nansum(
                np.abs(self._planes(self.store, rows) - self._centre), axis=0
            )
        spread /= np.maximum(count, 1)
        self._scale = np.where(spread > 1e-12 * np.abs(self._centre), spread, np.inf)

    def images(self, rows: slice, store: Store | None = None) -> Array:
        """Return standardised data (n_rows, *planes), with 0 in the gaps."""
        values = (self._planes(store or self.store, rows) - self._centre) / self._scale
        return np.clip(np.nan_to_num(values), -1e6, 1e6).astype(np.float32)

    def as_given(self, rows: slice) -> list[Any]:
        """Return copies of some data sets, for a user's function."""
        if self._sets is None:
            return list(self.store.read(rows)[:, 0].astype(np.float64))
        found = []
        for row in range(rows.start, rows.stop):
            values = copy(self._sets.values[row])
            is_whole = getattr(values, "dtype", np.dtype(object)).kind in "biu"
            values = values.astype(np.float64) if is_whole else values
            found.append(named_data(values, self._sets.structure_of(row)))
        return found

    def _summarise(self, images: Array) -> Array:
        power = self._bands.sums(self._bands.waves(images) ** 2) / self._bands.counts
        means = self._windows.sums(images) / self._windows.sizes
        table = np.concatenate([np.log(power + 1e-9), means], axis=2)
        return table.swapaxes(1, 2).reshape(len(images), -1)

    def _summary_names(self) -> list[str]:
        grid, channels = self.grid, range(self.grid.n_channels)
        return [
            f"the power of {grid.channel_name(c)} at "
            + self._bands.words(b, b, grid.unit)
            for b in range(len(self._bands))
            for c in channels
        ] + [
            f"the mean of {grid.box_name((c, *box))}"
            for box in self._windows.boxes
            for c in channels
        ]

    def compare(
        self, observed: Any, alpha: float, random_state: RandomState
    ) -> CheckResult:
        """Test whether an observation is like the simulated data, by summaries."""
        check = MisspecificationTest(alpha=alpha, random_state=random_state)
        if self._sets is not None:
            return check.fit(self._sets).test(observed)
        store = _fields.read_like(observed, self.grid, "observed", sims=False)
        row = self._summarise(self.images(slice(0, 1), store))[0]
        columns = {name: k for k, name in enumerate(self._names)}
        check.fit({name: self._table[:, k] for name, k in columns.items()})
        return check.test({name: row[k] for name, k in columns.items()})
