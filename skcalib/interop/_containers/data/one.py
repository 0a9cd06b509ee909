"""Read one data set, with its labels at any depth."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from skcalib._core.typing import Array
from skcalib.interop._containers.data.structure import Part, Structure
from skcalib.interop._containers.data.values import (
    as_values,
    seconds,
)
from skcalib.interop._containers.datasets import (
    as_dataset,
    is_data_array,
    is_tree,
    is_xarray,
)
from skcalib.interop._containers.kinds import (
    is_from,
    is_list,
    is_named_tuple,
    is_records,
)
from skcalib.interop._containers.labels import (
    item_labels,
)
from skcalib.interop._containers.libraries import is_labelled
from skcalib.interop._containers.tables import (
    SIM_NAMES,
    Table,
    as_table,
    is_frame,
    is_series,
    is_table,
)

# Parts, each with values that have a first axis of data sets.
Pieces = list[tuple[Part, Array]]


def read_data_set(data: Any, name: str = "data") -> tuple[Array, Structure | None]:
    """Return one data set as a new array, and its structure if it has labels."""
    # The commonest outputs of a simulator are read in a few microseconds.
    if _is_plain(data):
        return np.array(data), None
    if type(data) is dict and data and all(map(_is_plain, data.values())):
        arrays = [np.asarray(value) for value in data.values()]
        shapes = tuple([array.shape for array in arrays])
        return np.concatenate(arrays, axis=None), _dict_structure(tuple(data), shapes)
    is_sequence = is_list(data)
    data = data._asdict() if is_named_tuple(data) else data
    pieces = list(_pieces(data, "", name))
    values, structure = assemble(pieces, 1, name)
    parts = structure.parts
    is_even = len({part.shape for part in parts}) == 1
    if is_sequence and is_even and parts[0].name and len(parts) == len(data):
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


def child_name(parent: str, key: Any) -> str:
    """Name what lies under a key of a nested dict."""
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
            yield from _pieces(value, child_name(key, child), name)
    elif is_list(data) and (is_labelled(data) or _are_unequal(data)):
        for j, value in enumerate(data):
            yield from _pieces(value, f"{key or 'data'}[{j}]", name)
    elif is_data_array(data) and is_xarray(data):
        yield array_part(key, data, data.dims), as_values(data.values, name)[None]
    elif is_frame(data) or is_series(data):
        table = as_table(data)
        values = side_by_side(table.columns, name)
        rows = _index_labels(table)
        if is_series(data):
            yield Part(key, values.shape[:1], (rows,)), values.T
        else:
            columns = column_labels(data, table.columns)
            yield Part(key, values.shape, (rows, columns)), values[None]
    else:
        values = as_values(data, name)
        yield Part(key, values.shape, (None,) * values.ndim), values[None]


def _are_unequal(items: Any) -> bool:
    if all(map(np.isscalar, items)):
        return False
    if any(is_list(item) and _are_unequal(item) for item in items):
        return True
    return len({np.shape(item) for item in items}) > 1


def assemble(pieces: Pieces, n_rows: int, name: str) -> tuple[Array, Structure]:
    """Lay named parts end to end; a single unnamed one keeps its shape."""
    if not pieces:
        raise ValueError(f"{name} holds no values.")
    parts = tuple(part for part, _ in pieces)
    if len(parts) == 1 and not parts[0].name:
        return pieces[0][1], Structure(parts[0].shape, parts)
    values = np.hstack([v.reshape(n_rows, prod(part.shape)) for part, v in pieces])
    return values, Structure(values.shape[1:], parts)


def array_part(key: str, array: Any, dims: tuple[Any, ...]) -> Part:
    """Describe some dimensions of a DataArray."""
    labels = [
        _axis_labels(array[d].values) if d in array.indexes else None for d in dims
    ]
    shape = tuple(array.sizes[dim] for dim in dims)
    return Part(key, shape, tuple(labels), tuple(map(str, dims)))


def column_labels(frame: Any, columns: Mapping[str, Any]) -> tuple[Any, ...]:
    """Return the labels of a table's columns; numbered ones stay numbers."""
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
        values = seconds(values)
    labels = tuple(values.tolist() if values.dtype.kind in "iuf" else map(str, values))
    return labels if len({*labels}) == len(labels) else None


def side_by_side(columns: Mapping[str, Array], name: str) -> Array:
    """Return a table's columns as one array."""
    if not columns:
        raise ValueError(f"{name} has no columns.")
    return np.column_stack([as_values(v, f"{name}[{k!r}]") for k, v in columns.items()])
