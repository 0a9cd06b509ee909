"""Read a container with one data set for each simulation."""

from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from skcalib._core.typing import Array
from skcalib.interop._containers.data.one import (
    Pieces,
    array_part,
    assemble,
    child_name,
    column_labels,
    read_data_set,
    side_by_side,
    without_sim_label,
)
from skcalib.interop._containers.data.structure import Part, Structure, arrange
from skcalib.interop._containers.data.values import (
    as_values,
    is_ragged,
    stack_data,
)
from skcalib.interop._containers.datasets import (
    as_dataset,
    draw_dims,
    is_data_array,
    is_xarray,
)
from skcalib.interop._containers.kinds import (
    as_dicts,
    is_list,
    is_named_tuple,
    is_records,
)
from skcalib.interop._containers.labels import (
    Labels,
    dim_labels,
    find_sim_dim,
    item_labels,
    label_key,
    row_labels,
    rows_by_label,
)
from skcalib.interop._containers.libraries import is_labelled
from skcalib.interop._containers.tables import (
    SIM_NAMES,
    Table,
    as_table,
    is_label,
    is_series,
)


class DataSets(NamedTuple):
    """Values (n_sims, ...), and their labels within and between data sets."""

    values: Array
    structure: Structure | None = None  # That of the first data set.
    labels: Labels | None = None
    structures: list[Structure | None] | None = None  # Of each, if they differ.

    def take(self, order: Any) -> "DataSets":
        """Return the data sets in another order."""
        if isinstance(order, slice):
            return self
        each = self.structures and [self.structures[j] for j in order]
        return DataSets(self.values[order], self.structure, None, each)

    def structure_of(self, row: int) -> Structure | None:
        """Return the structure of one data set."""
        return self.structure if self.structures is None else self.structures[row]

    def like(self, wanted: Structure | None, name: str) -> "DataSets":
        """Return the data sets with their labels in the order of another's."""
        if wanted is None or self.structure is None:
            return self
        if self.structures is None:
            return DataSets(
                *arrange(self.values, self.structure, wanted, name), self.labels
            )
        rows = list(zip(self.values, self.structures, strict=True))
        return join_data(rows, name, wanted)._replace(labels=self.labels)


def _is_mixed(values: Any) -> bool:
    return isinstance(values, str) or np.asarray(values).dtype == object


def join_data(
    rows: Sequence[tuple[Array, Structure | None]],
    name: str,
    wanted: Structure | None = None,
) -> DataSets:
    """Stack data sets, each in the order of the first one's labels."""
    wanted = wanted or next((held for _, held in rows if held is not None), None)
    if wanted is None or all(held == wanted for _, held in rows):
        return DataSets(stack_data([values for values, _ in rows]), wanted)
    arranged = [arrange(np.asarray(v)[None], held, wanted, name) for v, held in rows]
    values = stack_data([np.asarray(v[0], v.dtype) for v, _ in arranged])
    each = [structure for _, structure in arranged]
    shapes = {tuple(part.shape for part in s.parts) for s in each if s is not None}
    first = next((structure for structure in each if structure is not None), None)
    is_regular = len(shapes) < 2 and not is_ragged(values)
    return DataSets(values, first, None, None if is_regular else each)


def read_data_sets(
    data: Any, name: str = "data", n_sims: int | None = None
) -> DataSets:
    """Read a container with one data set in each row."""
    if isinstance(data, DataSets):
        return data
    sets = _read_rows(list(data) if isinstance(data, Iterator) else data, name, n_sims)
    if n_sims is not None and sets.values.shape[:1] != (n_sims,):
        raise ValueError(
            f"{name} must have one row for each of the {n_sims} simulations; got shape "
            f"{sets.values.shape}."
        )
    return sets


def split_data_sets(data: Any, name: str = "X") -> list[Any]:
    """Return each data set on its own, with its labels, for a user's function."""
    sets = read_data_sets(data, name)
    if not sets.values.ndim or not len(sets.values):
        raise ValueError(f"{name} must hold at least one data set, one a row.")
    rows = range(len(sets.values))
    if sets.structure is None:
        return list(sets.values)
    if is_list(data):
        return list(data)
    if hasattr(data, "iloc"):
        return [data.iloc[i] for i in rows]
    if is_xarray(data):
        dataset = as_dataset(data, "prior_predictive", split=False)
        dim = find_sim_dim(dataset, "prior_predictive", None, None, None)
        dims = [dim] if dim else draw_dims(dataset, of_prior=True)
        places = np.ndindex(*(dataset.sizes[d] for d in dims))
        return [
            dataset.isel(dict(zip(dims, at, strict=True)), drop=True) for at in places
        ]
    if isinstance(data, Mapping):
        return [sets.structure.split(values) for values in sets.values]
    names = sets.structure.entry_names()
    return [dict(zip(names, row.ravel(), strict=True)) for row in sets.values]


def _read_rows(data: Any, name: str, n_sims: int | None) -> DataSets:
    if is_xarray(data):
        return _read_xarray(data, name, n_sims)
    if is_records(data):
        data = {key: data[key] for key in data.dtype.names}
    if is_list(data) and not all(value is None or np.isscalar(value) for value in data):
        if all(is_named_tuple(row) and all(map(np.isscalar, row)) for row in data):
            data = as_dicts(list(data))  # The rows of a table.
        labels = item_labels(data, None)
        items = map(without_sim_label, data) if labels else data
        rows = [read_data_set(item, name) for item in items]
        return join_data(rows, name)._replace(labels=labels)
    if not is_labelled(data):
        return DataSets(as_values(data, name))
    labels = row_labels(data)
    if is_series(data):
        (column,) = as_table(data).columns.values()
        return _read_rows(column, name, n_sims)._replace(labels=labels)
    if isinstance(data, Mapping):
        label = label_key(data)
        return _read_dict(
            {k: v for k, v in data.items() if k != label}, name, n_sims
        )._replace(labels=labels)
    table = as_table(data)
    columns = {
        k: v for k, v in table.columns.items() if k not in SIM_NAMES or not is_label(v)
    }
    if n_sims not in (None, len(table)) and labels and labels.name == "sim":
        return _read_long(Table(columns), labels, name)
    if any(
        v.ndim > 1 or is_ragged(v) or isinstance(next(iter(v), 0), list)
        for v in columns.values()
    ):
        return _read_dict(columns, name, n_sims)._replace(labels=labels)
    values = side_by_side(columns, name)
    part = Part("", values.shape[1:], (column_labels(data, columns),))
    return DataSets(values, Structure(part.shape, (part,)), labels)


def _read_long(table: Table, labels: Labels, name: str) -> DataSets:
    """Read a table with several rows for each simulation."""
    rows = rows_by_label(labels.values)
    each = [read_data_set(table.take(part), name) for part in rows.values()]
    return join_data(each, name)._replace(labels=Labels(list(rows)))


def _read_dict(data: Mapping[Any, Any], name: str, n_sims: int | None) -> DataSets:
    found = {str(k): _read_rows(v, f"{name}[{k!r}]", n_sims) for k, v in data.items()}
    lengths = {key: sets.values.shape[:1] for key, sets in found.items()}
    if len({*lengths.values()}) != 1 or () in lengths.values():
        raise ValueError(
            f"Each value of {name} needs one row for each simulation; got the lengths "
            f"{ {key: sum(n) or None for key, n in lengths.items()} }."
        )
    ((n_rows,),) = {*lengths.values()}
    if not any(is_ragged(s.values) or s.structures for s in found.values()):
        pieces = [
            p for k, s in found.items() for p in _nested(k, s.values, s.structure)
        ]
        return DataSets(*assemble(pieces, n_rows, name))
    rows = []
    for i in range(n_rows):
        each = [
            (
                k,
                np.asarray(s.values[i], object if _is_mixed(s.values[i]) else None),
                s.structure_of(i),
            )
            for k, s in found.items()
        ]
        pieces = [p for k, v, held in each for p in _nested(k, v[None], held)]
        values, structure = assemble(pieces, 1, name)
        rows.append((values[0], structure))
    return join_data(rows, name)


def _nested(key: str, values: Array, structure: Structure | None) -> Pieces:
    """Return the pieces of data sets (n, ...) that lie under a key of a dict."""
    if structure is None:
        return [(Part(key, values.shape[1:], (None,) * (values.ndim - 1)), values)]
    ends = np.cumsum([prod(part.shape) for part in structure.parts])
    blocks = np.split(values.reshape(len(values), ends[-1]), ends[:-1], axis=1)
    return [
        (part._replace(name=child_name(key, part.name) if part.name else key), block)
        for part, block in zip(structure.parts, blocks, strict=True)
    ]


def _read_xarray(data: Any, name: str, n_sims: int | None) -> DataSets:
    dataset = as_dataset(data, "prior_predictive", split=False)
    dim = find_sim_dim(dataset, "prior_predictive", None, None, n_sims)
    dims = [dim] if dim else draw_dims(dataset, of_prior=True)
    n_rows = prod(dataset.sizes[d] for d in dims)
    pieces: Pieces = []
    arrays = {"": dataset} if is_data_array(dataset) else dataset.data_vars
    for key, array in arrays.items():
        if not {*dims} <= {*array.dims}:
            continue  # The same in every simulation.
        array = array.transpose(*dims, ...)
        part = array_part(str(key), array, array.dims[len(dims) :])
        pieces.append(
            (part, as_values(array.values, name).reshape(n_rows, *part.shape))
        )
    return DataSets(*assemble(pieces, n_rows, name), dim_labels(dataset, "", dim))
