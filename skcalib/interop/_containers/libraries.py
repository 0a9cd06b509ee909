"""Read the variables in arrays, dicts, tables and xarray objects, by duck typing."""

from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from itertools import product
from math import prod
from typing import Any

import numpy as np

from skcalib._core.typing import Array
from skcalib.interop._containers.variables import (
    UNNAMED,
    Elements,
    Variables,
    group_columns,
    to_floats,
)

# Dimensions and columns that number the draws, slowest first.
DRAW_DIMS = ("chain", "walker", "draw", "step", "sample", "__sample__")
CHAIN_COUNTERS = ("chain", "chain__", ".chain")
_DRAW_COUNTERS = ("draw", "draw__", ".draw", ".iteration")
_COUNTERS = CHAIN_COUNTERS + _DRAW_COUNTERS


def is_from(value: Any, *libraries: str) -> bool:
    """Tell whether a value's class, or a base of it, is from one of the libraries."""
    kind: Any = type(value)
    return not _libraries(kind).isdisjoint(libraries)


@lru_cache(maxsize=64)
def _libraries(kind: type) -> frozenset[str]:
    return frozenset(base.__module__.partition(".")[0] for base in kind.__mro__)


def is_xarray(value: Any) -> bool:
    """Tell whether a value is an InferenceData, or xarray objects with labels."""
    if type(value) is dict and value:
        return all(
            is_from(array, "xarray") and any(dim in array.dims for dim in DRAW_DIMS)
            for array in value.values()
        )
    if not is_from(value, "xarray", "arviz"):
        return False
    is_array = hasattr(value, "dtype")
    return not (is_array and value.dims == tuple(f"dim_{j}" for j in range(value.ndim)))


def is_mcmc(value: Any) -> bool:
    """Tell whether a value is NumPyro's ``MCMC``."""
    return is_from(value, "numpyro") and hasattr(value, "get_extra_fields")


def is_table(value: Any) -> bool:
    """Tell whether a value is a DataFrame whose columns have names."""
    return any(isinstance(column, str) for column in getattr(value, "columns", ()))


def read_variables(
    container: Any,
    axes: tuple[str, ...],
    wanted: Collection[str] | None = None,
    *,
    sim_dim: str | None = None,
) -> Variables:
    """Return variables with the axes ([sim], [draw], element), chain after chain.

    ``axes`` names the axes of arrays and of a dict's values. xarray objects and
    tables label their own, and use it only to learn whether there are draws.
    """
    if is_mcmc(container):
        container, axes = container.get_samples(), ("draw",)
    if is_xarray(container):
        return _read_xarray(container, "draw" in axes, wanted, sim_dim)
    if is_table(container):
        return _read_table(container, axes, wanted)
    if getattr(getattr(container, "dtype", None), "names", None):
        container = {name: container[name] for name in container.dtype.names}
    if not axes and is_from(container, "pandas") and container.ndim == 1:
        return read_variables(container.to_frame().T, axes, wanted)
    if not isinstance(container, Mapping):
        return {UNNAMED: _arrange(container, axes, "The array")}
    values = {str(name): value for name, value in container.items()}
    return _read_columns(values, axes, wanted)


def _select(held: Iterable[str], wanted: Collection[str] | None) -> list[str]:
    held = list(held)
    if wanted is None:
        return [n for n in held if not n.endswith("__")]
    missing = [name for name in wanted if name not in held]
    if missing:
        shared = [name for name in wanted if name in held]
        fix = f"pass parameter_names={shared}" if shared else "rename them"
        raise ValueError(
            f"Parameters are matched by name, and {missing} cannot be found among "
            f"{held}. Add what is missing or, if it is no parameter, {fix}."
        )
    return list(wanted)


def _arrange(values: Any, axes: tuple[str, ...], name: str) -> tuple[Array, Elements]:
    try:
        array = to_floats(values, name)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}") from None
    # Axes named after "param" count from the end, since it may stand for several.
    split = axes.index("param") if "param" in axes else len(axes)
    where = {a: j if j < split else j - len(axes) for j, a in enumerate(axes)}
    source = [where[axis] for axis in ("sim", "chain", "draw") if axis in where]
    if array.ndim < len(source):
        fix = (
            "as_draws takes another layout as axes=, and a list with a fit for each "
            "simulation."
            if "draw" in axes
            else "The truth needs one row for each simulation."
        )
        raise ValueError(
            f"{name} must have the axes {axes}; got shape {array.shape}. {fix}"
        )
    if source != list(range(len(source))):
        array = np.moveaxis(array, source, range(len(source)))
    leading, shape = array.shape[: len(source)], array.shape[len(source) :]
    if "chain" in axes:
        leading = (*leading[:-2], prod(leading[-2:]))
    return array.reshape(*leading, prod(shape)), Elements(shape)


def _read_columns(
    columns: Mapping[str, Any], axes: tuple[str, ...], wanted: Collection[str] | None
) -> Variables:
    """Read whole variables, and those that are spread over keys like ``beta[1]``."""
    keys = list(columns)
    groups = group_columns(keys)
    variables: Variables = {}
    for name in _select(groups, wanted):
        positions, elements = groups[name]
        parts = [_arrange(columns[keys[j]], axes, repr(keys[j])) for j in positions]
        if elements.labels == ((),):
            variables[name] = parts[0]
        elif all(values.shape[-1] == 1 for values, _ in parts):
            variables[name] = np.concatenate([v for v, _ in parts], axis=-1), elements
        else:
            raise ValueError(
                f"{keys[positions[0]]!r} names one element, so it must hold one number "
                f"for each of the axes {axes}; got a further {parts[0][1]}."
            )
    return variables


def _read_table(
    table: Any, axes: tuple[str, ...], wanted: Collection[str] | None
) -> Variables:
    names = [str(column) for column in table.columns]
    if len(set(names)) < len(names):
        raise ValueError(f"A table's columns must have distinct names; got {names}.")
    columns = {str(column): np.asarray(table[column]) for column in table.columns}
    rows = _table_order(table) if "draw" in axes else slice(None) if axes else 0
    columns = {
        name: values[rows]
        for name, values in columns.items()
        if name not in _COUNTERS or name in (wanted or ())
    }
    return _read_columns(columns, ("draw",) if axes else (), wanted)


def draw_order(container: Any) -> Any:
    """Return the index that sorts one fit by its counters; a slice if it is sorted."""
    if is_table(container):
        return _table_order(container)
    if is_xarray(container):
        dataset = as_dataset(container, "posterior")
        if "sample" in dataset.dims and {"chain", "draw"} <= {*dataset.coords}:
            counters = [dataset[name].values for name in ("chain", "draw")]
            return _sort([c for c in counters if c.ndim], [])
    return slice(None)


def _table_order(table: Any) -> Any:
    chains, draws = (
        [values for name in names if (values := column_of(table, name)) is not None]
        for names in (CHAIN_COUNTERS, _DRAW_COUNTERS)
    )
    return _sort(chains + draws, chains)


def _sort(counters: list[Array], fallback: list[Array]) -> Any:
    if not counters:
        return slice(None)
    order = np.lexsort(counters[::-1])
    if np.all([c[order[1:]] == c[order[:-1]] for c in counters], axis=0).any():
        # Numbers that repeat are those of unlabelled chains, which would interleave.
        order = np.lexsort(fallback[::-1]) if fallback else np.sort(order)
    return order if np.any(np.diff(order) < 0) else slice(None)


def column_of(table: Any, name: str) -> Array | None:
    """Return a column or an index level of a DataFrame or a Series, if it has it."""
    if name in getattr(table, "columns", ()):
        return np.asarray(table[name])
    if name in getattr(getattr(table, "index", None), "names", ()):
        return np.asarray(table.index.get_level_values(name))
    return None


def as_dataset(container: Any, group: str) -> Any:
    """Return the Dataset in an xarray object; ``group`` picks one from a tree."""
    if type(container) is dict:
        from xarray import Dataset

        return Dataset(container)
    if hasattr(container, "dtype"):
        return _split_data_array(container)
    if hasattr(container, "children") and not container.children:
        return container.to_dataset()
    if hasattr(container, "children") or not hasattr(container, "data_vars"):
        if group not in container:
            raise ValueError(
                f"Expected a {group!r} group; got {list(container)}. Pass the group "
                "that you mean, such as idata.posterior or idata.prior."
            )
        return as_dataset(container[group], group)
    return container


def _split_data_array(array: Any) -> Any:
    """Find the variables in a DataArray: stacked, along a dimension, or just one."""
    for dim in array.dims:
        if "variable" in getattr(array.indexes.get(dim), "names", ())[:1]:
            stacked = len(array.indexes[dim].names) > 1
            return _unstack(array, dim) if stacked else array.to_dataset(dim)
    for dim in array.dims:
        labels = array[dim].values
        lists_names = array.name is None or str(dim).startswith(("param", "var"))
        is_text = all(isinstance(label, str) for label in labels)
        if lists_names and is_text and not str(dim).startswith("sim"):
            return array.to_dataset(dim)
    return array.to_dataset(name=UNNAMED if array.name is None else array.name)


def _unstack(array: Any, dim: str) -> Any:
    """Undo ``to_stacked_array``, which fills the indices that a scalar lacks by NaN."""
    index = array.indexes[dim]
    names = []
    for name, *labels in index:
        kept = [f"{x:g}" if isinstance(x, float) else str(x) for x in labels if x == x]
        names.append(f"{name}[{','.join(kept)}]" if kept else name)
    array = array.drop_vars([dim, *index.names])
    return array.assign_coords({dim: names}).to_dataset(dim)


def _read_xarray(
    container: Any, has_draws: bool, wanted: Collection[str] | None, sim_dim: str | None
) -> Variables:
    dataset = as_dataset(container, "posterior" if has_draws else "prior")
    draw_dims = [d for d in DRAW_DIMS if d in dataset.dims and d != sim_dim]
    if has_draws and not draw_dims:
        raise ValueError(
            "The draws need a dimension called 'draw' or 'sample'; got "
            f"{list(dataset.dims)}. Rename it, as with .rename(iteration='draw')."
        )
    if draw_dims == ["sample"] and has_draws:
        dataset = dataset.isel(sample=draw_order(dataset))  # ArviZ may shuffle them.
    groups = [dims for dims in ([sim_dim] if sim_dim else [], draw_dims) if dims]
    leading = [dim for dims in groups for dim in dims]
    shape = [prod(dataset.sizes[dim] for dim in dims) for dims in groups]
    if not has_draws and sim_dim and draw_dims:
        shape = [prod(shape)]
    arrays = {str(name): array for name, array in dataset.data_vars.items()}
    if UNNAMED in arrays:
        wanted = None
    columns = group_columns(list(arrays))
    variables: Variables = {}
    for name in _select(columns, wanted):
        positions, elements = columns[name]
        parts = [list(arrays.values())[j] for j in positions]
        if not {*leading} <= {*parts[0].dims}:
            raise ValueError(
                f"{name!r} must have the dimensions {leading}; got {parts[0].dims}."
            )
        parts = [part.transpose(*leading, ...) for part in parts]
        if elements.labels == ((),):
            elements = _xarray_elements(parts[0], len(leading))
        values = [to_floats(part.values, repr(name)) for part in parts]
        variables[name] = np.stack(values, axis=-1).reshape(*shape, -1), elements
    return variables


def _xarray_elements(array: Any, n_leading: int) -> Elements:
    dims, shape = array.dims[n_leading:], array.shape[n_leading:]
    coords = [[str(label) for label in array[dim].values] for dim in dims]
    if all(labels == [str(j) for j in range(len(labels))] for labels in coords):
        return Elements(shape, None, dims)
    return Elements(shape, tuple(product(*coords)), dims)
