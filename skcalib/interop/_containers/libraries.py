"""Read the variables in arrays, dicts, tables and xarray objects."""

from collections.abc import Collection, Mapping
from math import prod
from typing import Any

import numpy as np
from scipy.sparse import issparse

from skcalib._core.typing import Array
from skcalib.interop._containers.datasets import (
    as_dataset,
    draw_dims,
    draw_orders,
    elements_of,
    is_data_array,
    is_xarray,
    read_xarray,
    with_axes,
)
from skcalib.interop._containers.kinds import is_list, is_mcmc, is_records
from skcalib.interop._containers.labels import label_key, shared_labels, sim_names
from skcalib.interop._containers.tables import (
    DRAW_COUNTERS,
    SIM_NAMES,
    Table,
    as_table,
    draw_rows,
    is_frame,
    is_series,
    is_table,
    table_in,
)
from skcalib.interop._containers.variables import (
    UNNAMED,
    Elements,
    Layout,
    Variables,
    group_columns,
    select_names,
    to_floats,
)


def is_labelled(value: Any) -> bool:
    """Tell whether a value, or any item of a list, is more than an array."""
    if is_list(value):
        return (
            len(value) > 0
            and not np.isscalar(value[0])
            and any(map(is_labelled, value))
        )
    if isinstance(value, np.ndarray | np.void):
        return is_records(value)
    return (
        (isinstance(value, Mapping) and not issparse(value))
        or is_frame(value)
        or is_series(value)
        or is_xarray(value)
        or is_mcmc(value)
    )


def simplified(
    container: Any, axes: tuple[str, ...], sim_dim: str | None = None
) -> Any:
    """Return a container as one of the few kinds that are read, which is slow once."""
    if type(container) is np.ndarray and container.dtype.kind != "V":
        return container
    if is_table(container):
        return as_table(container)
    if is_records(container):
        container = {name: container[name] for name in container.dtype.names}
    if isinstance(container, dict) and (table := table_in(container)) is not None:
        # Arrays of (sim, draw, ...) name each simulation once, if at all.
        is_long = label_key(container, sim_dim) is None and any(
            table.label(name) is not None for name in sim_names(sim_dim)
        )
        if axes in (("draw",), ("draw", "param")) or (is_long and "draw" in axes):
            return table
    if is_data_array(container) and is_xarray(container):
        return with_axes(container, axes, sim_dim)
    if is_series(container) and "draw" not in axes:
        table = as_table(container)
        if axes:
            return container if UNNAMED in table.columns else table
        labels = [*table.levels.values(), table.index][0]
        if labels is not None and any(isinstance(label, str) for label in labels):
            (values,) = table.columns.values()
            return Table(
                {str(k): np.array([v]) for k, v in zip(labels, values, strict=True)}
            )
    return container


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
    container = simplified(container, axes, sim_dim)
    if is_xarray(container):
        return read_xarray(container, "draw" in axes, wanted, sim_dim)
    if isinstance(container, Table):
        if not axes and not len(container):
            raise ValueError("A table has no rows.")
        rows = (
            draw_rows(container, wanted)
            if "draw" in axes
            else slice(None)
            if axes
            else 0
        )
        columns = {k: v[rows] for k, v in container.variables(wanted, sim_dim).items()}
        return _read_columns(columns, ("draw",) if axes else (), wanted)
    if is_list(container) and axes and is_labelled(container):
        return _read_items(container, axes, wanted)
    if not isinstance(container, Mapping):
        return {UNNAMED: _arrange(container, axes, "The array")}
    if axes:
        shared_labels(container, sim_dim)
    values = {str(name): value for name, value in container.items()}
    return _read_columns(values, axes, wanted)


def _read_items(
    items: Any, axes: tuple[str, ...], wanted: Collection[str] | None
) -> Variables:
    """Read a list of labelled chains or draws, each matched to the first by name."""
    if axes[0] == "draw" and is_frame(items[0]):
        axes = ("chain", *axes)
    if axes[0] == "param" or (axes[0] == "draw" and "chain" in axes):
        raise ValueError(
            f"A list of labelled items must run over chains or draws; got axes={axes}."
        )
    inner = () if axes[0] == "draw" else axes[1:]
    each = [read_variables(item, inner, wanted) for item in items]
    if any(found.keys() != each[0].keys() for found in each):
        names = {tuple(found) for found in each}
        raise ValueError(
            f"Every item must hold the same names; got {sorted(names)[:2]}."
        )
    variables: Variables = {}
    for name, (_, elements) in each[0].items():
        layout = Layout({name: elements}, [name])
        parts = [layout.gather({name: found[name]}) for found in each]
        variables[name] = np.vstack(parts), elements
    return variables


def variable_names(container: Any) -> list[str]:
    """Return what a simplified fit, or a container of fits, calls its contents."""
    if is_list(container) and is_labelled(container):
        names = (variable_names(simplified(item, ("draw",))) for item in container)
        return list(dict.fromkeys(name for each in names for name in each))
    if is_xarray(container):
        return [str(name) for name in as_dataset(container, "posterior").data_vars]
    if isinstance(container, Table):
        return [*container.columns, *container.levels]
    return [str(key) for key in container] if isinstance(container, Mapping) else []


def moves_draws(container: Any, wanted: Collection[str] | None) -> bool:
    """Tell whether a simplified fit's draws are read in another order than it has."""
    if isinstance(container, Table):
        return not isinstance(draw_rows(container, wanted), slice)
    return is_xarray(container) and bool(
        draw_orders(as_dataset(container, "posterior"))
    )


def numbers_draws(container: Any) -> bool:
    """Tell whether a simplified fit has labels for its draws."""
    if isinstance(container, Table):
        return any(container.label(name) is not None for name in DRAW_COUNTERS)
    if not is_xarray(container):
        return False
    dataset = as_dataset(container, "posterior")
    return any(dim in dataset.coords for dim in draw_dims(dataset)[-1:])


def _own_elements(values: Any, axes: tuple[str, ...], name: str) -> Elements | None:
    """Return the labels that a value of a dict gives to its elements."""
    n_leading = len({*axes} - {"param"})
    if is_data_array(values):
        for j, dim in enumerate(values.dims):
            axis = "sim" if dim in SIM_NAMES else dim
            if axis in axes and axis != "param" and axes[j : j + 1] != (axis,):
                raise ValueError(
                    f"{name} has the dimensions {values.dims}, but the arrays beside "
                    f"it are read as {axes}. Transpose it, or pass a Dataset."
                )
        return elements_of(values, values.dims[n_leading:])
    if is_table(values) and n_leading == 1:
        labels = list(as_table(values).variables(None))
    elif is_series(values) and not n_leading:
        table = simplified(values, ())
        labels = list(table.columns) if isinstance(table, Table) else []
    else:
        return None
    return Elements((len(labels),), tuple((k,) for k in labels)) if labels else None


def _arrange(values: Any, axes: tuple[str, ...], name: str) -> tuple[Array, Elements]:
    if isinstance(values, dict):
        raise ValueError(
            f"{name} holds a dict of {list(values)[:5]}, where an array belongs. Give "
            "each of them a key of its own, beside the other variables."
        )
    elements = None if type(values) is np.ndarray else _own_elements(values, axes, name)
    if elements is not None and is_table(values):
        values = np.column_stack([*as_table(values).variables(None).values()])
    try:
        array = to_floats(values, name)
    except TypeError as error:
        raise ValueError(str(error)) from None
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
    return array.reshape(*leading, prod(shape)), elements or Elements(shape)


def _read_columns(
    columns: Mapping[str, Any], axes: tuple[str, ...], wanted: Collection[str] | None
) -> Variables:
    """Read whole variables, and those that are spread over keys like ``beta[1]``."""
    keys = list(columns)
    groups = group_columns(keys)
    variables: Variables = {}
    for name in select_names(groups, wanted):
        positions, elements = groups[name]
        parts = [_arrange(columns[keys[j]], axes, repr(keys[j])) for j in positions]
        if elements.labels == ((),):
            variables[name] = parts[0]
        elif all(values.shape[-1] == 1 for values, _ in parts):
            if len(shapes := {v.shape[:-1] for v, _ in parts}) > 1:
                raise ValueError(f"The elements of {name!r} differ in shape: {shapes}.")
            variables[name] = np.concatenate([v for v, _ in parts], axis=-1), elements
        else:
            raise ValueError(
                f"{keys[positions[0]]!r} names one element, so it must hold one number "
                f"for each of the axes {axes}; got a further {parts[0][1]}."
            )
    return variables
