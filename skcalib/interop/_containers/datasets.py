"""Read the variables in the objects of xarray and ArviZ."""

from collections.abc import Collection
from itertools import product
from math import prod
from typing import Any

import numpy as np

from skcalib._core.extras import import_extra
from skcalib._core.typing import Array
from skcalib.interop._containers.coordinates import Coordinates, take_coordinates
from skcalib.interop._containers.kinds import is_from
from skcalib.interop._containers.tables import SIM_NAMES
from skcalib.interop._containers.variables import (
    UNNAMED,
    Elements,
    Variables,
    group_columns,
    select_names,
    to_floats,
)

_STEP_DIMS = ("draw", "__sample__", "sample", "step")
_CHAIN_DIMS = ("chain", "walker")


def is_data_array(value: Any) -> bool:
    """Tell whether a value is a DataArray."""
    return is_from(value, "xarray") and hasattr(type(value), "to_unstacked_dataset")


def is_xarray(value: Any) -> bool:
    """Tell whether a value is an InferenceData, or xarray objects with labels."""
    if type(value) is dict and value:
        return all(map(is_data_array, value.values())) and (
            all(
                draw_dims(array) or {*SIM_NAMES} & {*array.dims}
                for array in value.values()
            )
        )
    if not is_data_array(value):
        return is_from(value, "xarray", "arviz") and hasattr(type(value), "keys")
    return bool(value.coords) or value.dims != tuple(
        f"dim_{j}" for j in range(value.ndim)
    )


def draw_dims(dataset: Any, *, of_prior: bool = False) -> list[str]:
    """Return the dimensions that number draws, slowest first; others are a model's."""
    steps = _STEP_DIMS[:-1] if of_prior else _STEP_DIMS
    arrays = [dataset] if is_data_array(dataset) else dataset.data_vars.values()
    step = [dim for dim in steps if dim in dataset.dims][:1]
    if "chain" in dataset.dims:
        return ["chain", *step]
    drawn = [array for array in arrays if step and step[0] in array.dims]
    if not of_prior and drawn and all("walker" in array.dims for array in drawn):
        return ["walker", *step]
    return step


def n_chains_of(dataset: Any) -> int:
    """Return the number of chains or walkers."""
    if "chain" not in dataset.dims and "chain" in dataset.coords:
        return len(np.unique(dataset["chain"]))
    return prod(dataset.sizes[dim] for dim in draw_dims(dataset) if dim in _CHAIN_DIMS)


def is_tree(container: Any) -> bool:
    """Tell whether an xarray object holds groups."""
    kind = type(container)
    if hasattr(kind, "children"):
        return bool(container.children)
    return kind is not dict and not hasattr(kind, "dims")


def as_dataset(container: Any, group: str, *, split: bool = True) -> Any:
    """Return the Dataset in an xarray object; ``group`` picks one from a tree."""
    if type(container) is dict:
        from xarray import Dataset

        return Dataset(container)
    if is_data_array(container):
        return _split_data_array(container) if split else container
    if is_tree(container):
        if group not in container:
            raise ValueError(
                f"Expected a {group!r} group; got {list(container)}. Pass the group "
                "that you mean, such as idata.posterior or idata.prior."
            )
        return as_dataset(container[group], group)
    return container.to_dataset() if hasattr(type(container), "children") else container


def with_axes(array: Any, axes: tuple[str, ...], sim_dim: str | None = None) -> Any:
    """Name by their positions the dimensions of a DataArray that names none itself."""
    leading = axes[: axes.index("param")] if "param" in axes else axes
    known = {*SIM_NAMES, sim_dim} & {*array.dims}
    if draw_dims(array, of_prior="draw" not in axes) or len(leading) > array.ndim:
        return array
    names = dict(zip(array.dims, leading, strict=False))
    if "param" in axes:  # Axes named after it count from the end.
        names |= dict(zip(array.dims[::-1], axes[: len(leading) : -1], strict=False))
    if any(names.get(dim) != "sim" for dim in known):
        return array
    return array.rename({dim: new for dim, new in names.items() if dim not in known})


def _split_data_array(array: Any) -> Any:
    """Find the variables in a DataArray: stacked, along a dimension, or just one."""
    for dim in array.dims:
        if "variable" in getattr(array.indexes.get(dim), "names", ())[:1]:
            stacked = len(array.indexes[dim].names) > 1
            return _unstack(array, dim) if stacked else array.to_dataset(dim)
    for dim in array.dims[::-1]:
        lists_names = array.name is None or str(dim).startswith(
            ("param", "var", "label")
        )
        is_text = all(isinstance(label, str) for label in array[dim].values)
        numbers_rows = str(dim).startswith("sim") or dim in draw_dims(array)
        if lists_names and is_text and not numbers_rows:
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


def draw_orders(dataset: Any) -> dict[str, Any]:
    """Return an index for each dimension of draws whose labels are out of order."""
    orders = {}
    for dim in draw_dims(dataset):
        names = [dim] if dim in dataset.coords else []
        if dim.endswith(("sample", "sample__")):  # ArviZ may shuffle what it stacks.
            held = [n for n in ("chain", "draw") if n in dataset.coords]
            names = [n for n in held if dataset[n].dims == (dim,)] or names
        counters = [dataset[name].values for name in names]
        if not counters or counters[-1].dtype.kind not in "iuf":
            continue
        order = np.lexsort(counters[::-1])
        again = np.all([c[order[1:]] == c[order[:-1]] for c in counters], axis=0)
        # Numbers that repeat are those of runs that were joined.
        if np.any(np.diff(order) < 0) and not again.any():
            orders[dim] = order
    return orders


def read_xarray(
    container: Any, has_draws: bool, wanted: Collection[str] | None, sim_dim: str | None
) -> Variables:
    """Return variables with the axes ([sim], [draw], element)."""
    dataset = as_dataset(container, "posterior" if has_draws else "prior")
    dims = [d for d in draw_dims(dataset, of_prior=not has_draws) if d != sim_dim]
    if has_draws and not dims:
        raise ValueError(
            "The draws need a dimension called 'draw' or 'sample'; got "
            f"{list(dataset.dims)}. Rename it, as with .rename(iteration='draw')."
        )
    if has_draws and (orders := draw_orders(dataset)):
        dataset = dataset.isel({d: orders[d] for d in dims if d in orders})
    if sim_dim and not has_draws:
        dims = [dim for dim in dims if dim != "sample"]
    groups = [group for group in ([sim_dim] if sim_dim else [], dims) if group]
    leading = [dim for group in groups for dim in group]
    shape = [prod(dataset.sizes[dim] for dim in group) for group in groups]
    if not has_draws and sim_dim and dims:
        shape = [prod(shape)]
    arrays = {str(name): array for name, array in dataset.data_vars.items()}
    if UNNAMED in arrays:
        wanted = None
    columns = group_columns(list(arrays))
    variables: Variables = {}
    for name in select_names(columns, wanted):
        positions, elements = columns[name]
        parts = [list(arrays.values())[j] for j in positions]
        if not {*leading} <= {*parts[0].dims}:
            raise ValueError(
                f"{name!r} must have the dimensions {leading}; got {parts[0].dims}."
            )
        parts = [part.transpose(*leading, ...) for part in parts]
        if elements.labels == ((),):
            elements = elements_of(parts[0], parts[0].dims[len(leading) :])
        values = [to_floats(part.values, repr(name)) for part in parts]
        variables[name] = np.stack(values, axis=-1).reshape(*shape, -1), elements
    return variables


def to_dataset(draws: Array, names: list[str], coordinates: Coordinates = ()) -> Any:
    """Return draws (n_draws, n_params) as one chain, in ArviZ's conventions.

    A variable takes the dimensions and labels that ``coordinates`` give it.
    """
    variables: dict[str, Any] = {}
    coords: dict[str, Any] = {"chain": [0], "draw": np.arange(len(draws))}
    for name, (columns, elements) in group_columns(names).items():
        labels, own = elements.indices(), take_coordinates(coordinates, columns)
        dims: list[str] = []
        if len({c.label for c in own if c.dims and c.dims == own[0].dims}) == len(
            labels
        ):
            labels, dims = [c.label for c in own], list(own[0].dims)
        axes = [list(dict.fromkeys(axis)) for axis in zip(*labels, strict=False)]
        if sorted(product(*axes)) != sorted(labels):  # Such as a matrix's triangle.
            variables |= {
                names[j]: (("chain", "draw"), draws[None, :, j]) for j in columns
            }
            continue
        dims = dims or [f"{name}_dim_{k}" for k in range(len(axes))]
        for k, axis in enumerate(axes):
            is_whole = all(x.isdecimal() and str(int(x)) == x for x in axis)
            index = [*map(int, axis)] if is_whole else axis
            # Another variable may have other labels, or another order, along it.
            if coords.setdefault(dims[k], index) != index:
                dims[k] = f"{name}_dim_{k}"
                coords[dims[k]] = index
        where = dict(zip(labels, columns, strict=True))
        values = draws[:, [where[label] for label in product(*axes)]]
        shape = 1, len(draws), *map(len, axes)
        variables[name] = ("chain", "draw", *dims), values.reshape(shape)
    xarray = import_extra("xarray", extra="xarray")
    return xarray.Dataset(variables, coords).copy(deep=True)


def elements_of(array: Any, dims: tuple[str, ...]) -> Elements:
    """Describe the elements that lie along some dimensions of a DataArray."""
    shape = tuple(array.sizes[dim] for dim in dims)
    coords = [[str(label) for label in array[dim].values] for dim in dims]
    if all(labels == [str(j) for j in range(len(labels))] for labels in coords):
        return Elements(shape, None, dims)
    return Elements(shape, tuple(product(*coords)), dims)
