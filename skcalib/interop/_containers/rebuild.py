"""Copy a container of draws, with new values for some of its variables."""

from collections.abc import Callable, Collection, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from skcalib._core.typing import Array
from skcalib.interop._containers.datasets import (
    as_dataset,
    is_data_array,
    is_tree,
    is_xarray,
)
from skcalib.interop._containers.fits import holds_fits
from skcalib.interop._containers.kinds import (
    is_list,
    is_mcmc,
    is_named_tuple,
    is_records,
)
from skcalib.interop._containers.labels import label_key, rows_by_label
from skcalib.interop._containers.libraries import variable_names
from skcalib.interop._containers.tables import (
    SIM_NAMES,
    Table,
    as_table,
    collected,
    draw_sources,
    is_frame,
    is_series,
    is_table,
    series_like,
    table_in,
    with_columns,
)
from skcalib.interop._containers.variables import UNNAMED, group_columns, select_names

# The groups that ArviZ computes from the posterior.
_DERIVED_GROUPS = (
    "log_likelihood",
    "log_prior",
    "posterior_predictive",
    "predictions",
    "unconstrained_posterior",
)


@dataclass
class Rebuilder:
    """Passes each wanted array through ``change(name, values)``, in a fixed order.

    Everything else is shared with the original, which is never written to.
    """

    wanted: Collection[str] | None
    change: Callable[[str, Any], Array]
    mean: Callable[[Array], Array]  # Fills a column's cell in Stan's row of means.
    # Whether a DataFrame stays one, which is slow; else it becomes a `Table`.
    native: bool = True
    # What was left as it is, other than a sampler's bookkeeping.
    kept: dict[str, None] = field(default_factory=dict)
    # By the frame's id. A lazy one may give its rows in another order each time.
    frames: dict[int, tuple[Any, Table]] = field(default_factory=dict)

    def rebuild(self, held: Any, owner: str | None = None) -> Any:
        """Return the copy; all values in ``held`` are those of any ``owner``."""
        if is_mcmc(held):
            held = held.get_samples()
        if is_data_array(held):
            if owner is None and is_xarray(held):
                self._select(variable_names(held))
            return held.copy(data=self.change(owner or UNNAMED, held.values))
        if is_xarray(held) and type(held) is not dict:
            return self._tree(held) if is_tree(held) else self._dataset(held)
        if isinstance(held, Mapping):
            return self._mapping(held)
        if is_named_tuple(held) and owner is None and self.wanted is not None:
            return type(held)(**self._mapping(held._asdict()))
        if is_records(held):
            return self._records(held)
        if is_table(held):
            return self._table(held, owner)
        if is_list(held) and not all(map(np.isscalar, held)):
            items = [None if x is None else self.rebuild(x, owner) for x in held]
            if isinstance(held, np.ndarray):
                return np.fromiter(items, object, len(items))
            return tuple(items) if isinstance(held, tuple) else items
        values = self.change(owner or UNNAMED, held)
        if is_frame(held):
            return type(held)(values, index=held.index, columns=held.columns)
        return series_like(held, values) if is_series(held) else values

    def _select(self, keys: Collection[Any]) -> list[Any]:
        """Return the keys of the wanted variables, and note the others."""
        keys = list(keys)
        groups = group_columns([str(key) for key in keys])
        ordinary = select_names(groups, None)
        wanted = ordinary if self.wanted is None else self.wanted
        # PyMC keeps sigma on its free scale as sigma_log__.
        stems = tuple(f"{name}_" for name in wanted)
        for name in groups:
            is_variable = name in ordinary or name.startswith(stems)
            if is_variable and name not in (*wanted, UNNAMED):
                self.kept[name] = None
        found = sorted(j for name in groups if name in wanted for j in groups[name][0])
        return [keys[j] for j in found]

    def _mapping(self, held: Mapping[Any, Any]) -> Any:
        new = copy(held) if isinstance(held, dict) else dict(held)
        if holds_fits(held, self.wanted):
            new.update({key: self.rebuild(fit) for key, fit in held.items()})
            return new
        if (table := table_in(held)) is not None:
            columns = self._columns(table)
            new.update({k: columns[str(k)] for k in held if str(k) in columns})
            return new
        label = label_key(held)
        for key in self._select([key for key in held if key != label]):
            new[key] = self.rebuild(held[key], str(key))
        return new

    def _records(self, held: Any) -> Any:
        fields = self._mapping({name: held[name] for name in held.dtype.names})
        dtype = [(k, v.dtype, v.shape[held.ndim :]) for k, v in fields.items()]
        new = np.empty(held.shape, dtype)
        for name, values in fields.items():
            new[name] = values
        return new.view(type(held))

    def _dataset(self, held: Any) -> Any:
        dataset = as_dataset(held, "")
        arrays = {
            key: dataset.variables[key] for key in self._select(dataset.data_vars)
        }
        new = dataset.assign(
            {k: v.copy(data=self.change(str(k), v.values)) for k, v in arrays.items()}
        )
        if dataset is held:
            return new
        node = held.copy()
        node.dataset = new
        return node

    def _tree(self, held: Any) -> Any:
        posterior = self._dataset(as_dataset(held, "posterior"))
        self.kept.update({group: None for group in _DERIVED_GROUPS if group in held})
        if not hasattr(type(held), "children"):
            return type(held)(attrs=held.attrs, **{**held, "posterior": posterior})
        tree = held.copy()
        tree["posterior"].dataset = posterior
        return tree

    def _table(self, held: Any, owner: str | None) -> Any:
        if id(held) not in self.frames:
            frame = collected(held)
            self.frames[id(held)] = frame, as_table(frame)
        frame, table = self.frames[id(held)]
        if owner is None:
            new = self._columns(table)
        else:
            new = {k: self.change(owner, v) for k, v in table.variables(None).items()}
        if not self.native:
            return replace(table, columns=table.columns | new)
        result = with_columns(frame, new)
        return result if frame is held else result.lazy()

    def _columns(self, table: Table) -> dict[str, Array]:
        columns = table.variables(self.wanted)
        names = self._select(columns)
        if levels := [name for name in names if name not in table.columns]:
            raise ValueError(
                f"The parameters {levels} are in the table's index, which cannot take "
                "new values. Make them columns with reset_index."
            )
        sources, means = np.empty(len(table), dtype=int), []
        for rows in _rows_of_fits(table):
            found = draw_sources(table.take(rows), self.wanted)
            sources[rows] = np.where(found < 0, -1, rows[found])
            if found.min(initial=0) < 0 <= found.max():
                means.append((rows[found < 0], rows[found >= 0]))
        draws = np.unique(sources[sources >= 0])
        if not len(draws):
            raise ValueError("The table holds no draws.")
        # Each draw is changed once; its repeats and Stan's row of means follow it.
        spread = np.searchsorted(draws, sources)
        new = {name: self.change(name, columns[name][draws])[spread] for name in names}
        for name in names if means else ():
            new[name] = new[name].astype(np.result_type(new[name], np.float32))
            for row, others in means:
                new[name][row] = self.mean(new[name][others])
        return new


def _rows_of_fits(table: Table) -> list[Array]:
    for name in SIM_NAMES:
        if (labels := table.label(name)) is not None and len(labels):
            return [np.array(rows) for rows in rows_by_label(labels.tolist()).values()]
    return [np.arange(len(table))]
