"""Read data sets, which may be labelled, ragged, hold text or have gaps.

They come out as arrays that keep their dtype. Text needs an array of objects, a gap is
NaN, and a time is a number of seconds. Data sets of unequal shapes are a 1-D array of
arrays.
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date, timedelta
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from skcalib._core.typing import Array
from skcalib._core.validation import as_floats
from skcalib.interop._containers.datasets import (
    as_dataset,
    draw_dims,
    is_data_array,
    is_tree,
    is_xarray,
)
from skcalib.interop._containers.kinds import (
    as_dicts,
    is_from,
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
from skcalib.interop._containers.structure import Part, Structure, arrange
from skcalib.interop._containers.tables import (
    SIM_NAMES,
    Table,
    as_table,
    is_frame,
    is_label,
    is_series,
    is_table,
)

# Parts, each with values that have a first axis of data sets.
Pieces = list[tuple[Part, Array]]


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


def is_ragged(data: Array) -> bool:
    """Tell whether an array holds data sets of unequal shapes."""
    return (
        data.dtype == object
        and data.ndim == 1
        and len(data) > 0
        and isinstance(data[0], np.ndarray)
    )


def stack_data(rows: Sequence[Array]) -> Array:
    """Stack data sets, into a 1-D array of objects if their shapes differ."""
    if len({np.shape(row) for row in rows}) != 1:
        return np.fromiter(map(np.asarray, rows), object, len(rows))
    stacked = np.array(rows)
    if stacked.dtype.kind in "OU":
        return np.stack([np.asarray(row, object) for row in rows])
    return stacked


def _is_mixed(values: Any) -> bool:
    return isinstance(values, str) or np.asarray(values).dtype == object


def numbers_in(values: Array) -> Array:
    """Return the numbers of an array, with 0 in place of any text."""
    if values.dtype != object:
        return values
    flat = [0.0 if isinstance(value, str) else value for value in values.flat]
    return np.array(flat, dtype=float).reshape(values.shape)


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


def read_data_set(data: Any, name: str = "data") -> tuple[Array, Structure | None]:
    """Return one data set as a new array, and its structure if it has labels."""
    # The commonest outputs of a simulator are read in a few microseconds.
    if _is_plain(data):
        return np.array(data), None
    if type(data) is dict and data and all(map(_is_plain, data.values())):
        arrays = [np.asarray(value) for value in data.values()]
        shapes = tuple([array.shape for array in arrays])
        return np.concatenate(arrays, axis=None), _dict_structure(tuple(data), shapes)
    pieces = list(_pieces(data, "", name))
    values, structure = _assemble(pieces, 1, name)
    parts = structure.parts
    is_even = len({part.shape for part in parts}) == 1
    if is_list(data) and is_even and parts[0].name and len(parts) == len(data):
        # Labelled items of one shape keep it, as arrays would.
        values = values.reshape(1, len(parts), *parts[0].shape)
        structure = structure._replace(shape=values.shape[1:])
    has_labels = any(part.name or part.dims or any(part.labels) for part in parts)
    return values[0, ...].copy(), structure if has_labels and is_labelled(
        data
    ) else None


def _is_plain(value: Any) -> bool:
    if type(value) is np.ndarray:
        return value.dtype.kind in "biufc"
    return isinstance(value, float | int | np.number)


@lru_cache(maxsize=8)
def _dict_structure(keys: tuple[Any, ...], shapes: tuple[Any, ...]) -> Structure:
    pairs = zip(keys, shapes, strict=True)
    parts = tuple(Part(str(key), shape, (None,) * len(shape)) for key, shape in pairs)
    return Structure((sum(map(prod, shapes)),), parts)


def without_sim_label(data: Any) -> Any:
    """Return one data set, less any key or column that names its simulation."""
    if is_table(data):
        table = as_table(data)
        if item_labels([table], None) is None:
            return table
        columns, levels = (_without_sim(part) for part in (table.columns, table.levels))
        return Table(columns, levels, table.index)
    is_row = isinstance(data, Mapping) or (is_series(data) and is_from(data, "pandas"))
    if is_row and not is_xarray(data) and item_labels([dict(data)], None):
        return _without_sim(data)
    return data


def _without_sim(values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key not in SIM_NAMES}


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
        return DataSets(_as_values(data, name))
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
    values = _side_by_side(columns, name)
    part = Part("", values.shape[1:], (_column_labels(data, columns),))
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
        return DataSets(*_assemble(pieces, n_rows, name))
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
        values, structure = _assemble(pieces, 1, name)
        rows.append((values[0], structure))
    return join_data(rows, name)


def _nested(key: str, values: Array, structure: Structure | None) -> Pieces:
    """Return the pieces of data sets (n, ...) that lie under a key of a dict."""
    if structure is None:
        return [(Part(key, values.shape[1:], (None,) * (values.ndim - 1)), values)]
    ends = np.cumsum([prod(part.shape) for part in structure.parts])
    blocks = np.split(values.reshape(len(values), ends[-1]), ends[:-1], axis=1)
    return [
        (part._replace(name=_child(key, part.name) if part.name else key), block)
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
        part = _array_part(str(key), array, array.dims[len(dims) :])
        pieces.append(
            (part, _as_values(array.values, name).reshape(n_rows, *part.shape))
        )
    return DataSets(*_assemble(pieces, n_rows, name), dim_labels(dataset, "", dim))


def _child(parent: str, key: Any) -> str:
    return f"{parent}[{key}]" if parent else str(key)


def _pieces(data: Any, key: str, name: str) -> Iterator[tuple[Part, Array]]:
    """Yield the arrays in one data set, at any depth."""
    if is_xarray(data) and not is_data_array(data) and type(data) is not dict:
        data = (
            as_dataset(data, "observed_data") if is_tree(data) else as_dataset(data, "")
        )
        data = dict(data.data_vars)
    if is_records(data):
        data = {field: data[field] for field in data.dtype.names}
    if isinstance(data, Mapping):
        for child, value in data.items():
            yield from _pieces(value, _child(key, child), name)
    elif is_list(data) and (is_labelled(data) or _are_unequal(data)):
        for j, value in enumerate(data):
            yield from _pieces(value, f"{key or 'data'}[{j}]", name)
    elif is_data_array(data) and is_xarray(data):
        yield _array_part(key, data, data.dims), _as_values(data.values, name)[None]
    elif is_frame(data) or is_series(data):
        table = as_table(data)
        values = _side_by_side(table.columns, name)
        rows = _index_labels(table)
        if is_series(data):
            yield Part(key, values.shape[:1], (rows,)), values.T
        else:
            columns = _column_labels(data, table.columns)
            yield Part(key, values.shape, (rows, columns)), values[None]
    else:
        values = _as_values(data, name)
        yield Part(key, values.shape, (None,) * values.ndim), values[None]


def _are_unequal(items: Any) -> bool:
    if all(map(np.isscalar, items)):
        return False
    if any(is_list(item) and _are_unequal(item) for item in items):
        return True
    return len({np.shape(item) for item in items}) > 1


def _assemble(pieces: Pieces, n_rows: int, name: str) -> tuple[Array, Structure]:
    """Lay named parts end to end; a single unnamed one keeps its shape."""
    if not pieces:
        raise ValueError(f"{name} holds no values.")
    parts = tuple(part for part, _ in pieces)
    if len(parts) == 1 and not parts[0].name:
        return pieces[0][1], Structure(parts[0].shape, parts)
    values = np.hstack([v.reshape(n_rows, prod(part.shape)) for part, v in pieces])
    return values, Structure(values.shape[1:], parts)


def _array_part(key: str, array: Any, dims: tuple[Any, ...]) -> Part:
    labels = [
        _axis_labels(array[d].values) if d in array.indexes else None for d in dims
    ]
    shape = tuple(array.sizes[dim] for dim in dims)
    return Part(key, shape, tuple(labels), tuple(map(str, dims)))


def _column_labels(frame: Any, columns: Mapping[str, Any]) -> tuple[Any, ...]:
    is_numbered = is_from(frame, "pandas") and frame.columns.dtype.kind in "iu"
    return tuple(map(int, columns)) if is_numbered else tuple(columns)


def _index_labels(table: Table) -> tuple[Any, ...] | None:
    """Return the labels of the rows of one data set, unless they only count them."""
    levels: list[Any] = list(table.levels.values()) or [table.index]
    if levels[0] is None:
        return None
    # value_counts sorts by count, and leaves out what did not occur.
    if len(levels) > 1 or {*table.columns} <= {"count", "proportion"}:
        rows = zip(*levels, strict=True)
        return _axis_labels(np.array([",".join(map(str, row)) for row in rows]))
    labels = _axis_labels(levels[0])
    return labels if table.levels or (labels and isinstance(labels[0], str)) else None


def _axis_labels(values: Array) -> tuple[Any, ...] | None:
    if values.dtype.kind in "mM":
        values = _seconds(values)
    labels = tuple(values.tolist() if values.dtype.kind in "iuf" else map(str, values))
    return labels if len({*labels}) == len(labels) else None


def _side_by_side(columns: Mapping[str, Array], name: str) -> Array:
    if not columns:
        raise ValueError(f"{name} has no columns.")
    return np.column_stack(
        [_as_values(v, f"{name}[{k!r}]") for k, v in columns.items()]
    )


def _as_values(values: Any, name: str) -> Array:
    """Return an array of numbers, or of objects if there is text among them."""
    if (
        hasattr(type(values), "detach")
        or _is_masked(values)
        or is_from(values, "scipy")
    ):
        return as_floats(values, name)
    array = np.asarray(values)
    if array.dtype.kind in "biufc":
        return array
    if array.dtype.kind in "mM":
        return _seconds(array)
    if array.dtype.kind == "V":
        return as_floats(values, name)
    array = np.asarray(
        values, dtype=object
    )  # NumPy would write a list's numbers as text.
    items = [_as_item(value, name) for value in array.flat]
    has_text = any(isinstance(item, str) for item in items)
    return np.array(items, dtype=object if has_text else float).reshape(array.shape)


def _is_masked(values: Any) -> bool:
    """Tell whether NumPy would drop a mask, or trip over a tensor, in a list."""
    if isinstance(values, list | tuple):
        return any(not np.isscalar(value) and _is_masked(value) for value in values)
    return isinstance(values, np.ma.MaskedArray) or hasattr(type(values), "detach")


def _as_item(value: Any, name: str) -> Any:
    if isinstance(value, str | bytes):
        return (
            value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        )
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return np.nan
    if isinstance(value, date | timedelta):
        kind: Any = np.timedelta64 if isinstance(value, timedelta) else np.datetime64
        return float(_seconds(np.asarray(kind(value))))
    try:
        return float(value)
    except (TypeError, ValueError) as error:
        raise UnreadableData(
            f"{name} must be numbers or text, or an array, table, dict or tuple of "
            f"them ({error}). Build any other object from those inside the sampler."
        ) from None


class UnreadableData(TypeError, ValueError):
    """Data hold an object that is neither a number nor text."""


def _seconds(times: Array) -> Array:
    times = times - np.datetime64(0, "s") if times.dtype.kind == "M" else times
    return times / np.timedelta64(1, "s")
