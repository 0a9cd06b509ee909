"""Read the true parameters, which set the names and the order of everything else."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from skcalib._core.notes import warn
from skcalib._core.typing import Array
from skcalib._core.validation import as_floats, check_names, given_names
from skcalib.interop._containers.datasets import as_dataset, is_data_array, is_xarray
from skcalib.interop._containers.kinds import as_dicts, is_list
from skcalib.interop._containers.labels import (
    Labels,
    dim_labels,
    find_sim_dim,
    label_key,
    row_labels,
    sim_names,
)
from skcalib.interop._containers.libraries import (
    is_labelled,
    read_variables,
    simplified,
    variable_names,
)
from skcalib.interop._containers.tables import Table, is_series
from skcalib.interop._containers.variables import (
    LOG_WEIGHTS,
    UNNAMED,
    Layout,
    Variables,
    group_columns,
    layout_of,
)


class Truth(NamedTuple):
    """Parameters (n_sims, n_params), their layout, and the labels of their rows."""

    theta: Array
    layout: Layout
    labels: Labels | None


def read_truth(
    truth: Any,
    parameter_names: Any = None,
    sim_dim: str | None = None,
    *,
    like: Layout | None = None,
) -> Truth:
    """Read the named parameters, or those of the layout ``like``, or else all."""
    names, truth = given_names(None, parameter_names), as_dicts(truth)
    wanted = like.wanted if like else None if names is None else [*group_columns(names)]
    if is_list(truth) and not len(truth):
        raise ValueError("The truth is empty; it needs one row for each simulation.")
    if is_list(truth) and is_labelled(truth):
        labels = row_labels(truth, sim_dim)
        unwanted = {*sim_names(sim_dim)} - {*(wanted or ())} if labels else set()
        items = [_without(simplified(item, ()), unwanted) for item in truth]
        found = read_variables(items[0], (), wanted)
        layout = _with_labels(like or own_layout(items[0], found, names), found)
        rows = [layout.gather(read_variables(t, (), layout.wanted)) for t in items]
        return Truth(np.array([row.ravel() for row in rows]), layout, labels)
    truth, dim = simplified(truth, ("sim",), sim_dim), sim_dim
    if is_xarray(truth):
        dim = find_sim_dim(truth, "prior", sim_dim, wanted)
        labels = dim_labels(truth, "prior", dim)
    else:
        labels = row_labels(truth, sim_dim)
        if isinstance(truth, Mapping):
            truth = _without(truth, {label_key(truth, sim_dim)} - {*(wanted or ())})
    found = read_variables(truth, ("sim",), wanted, sim_dim=dim)
    layout = _with_labels(like or own_layout(truth, found, names), found)
    if isinstance(truth, Table | dict) and not is_xarray(truth):
        for name in {*LOG_WEIGHTS} & {*variable_names(truth)} - {*found}:
            warn(
                f"The truth holds {name!r}, which was not used. If it weights the "
                "simulations, pass its exponential as sample_weight=; if it is a "
                "parameter, list it in parameter_names=.",
                stacklevel=2,
            )
    theta = layout.gather(found, hint="The truth must be (n_sims, ...).")
    if not theta.size:
        raise ValueError(f"The truth is empty; got shape {theta.shape}.")
    return Truth(theta, layout, labels)


def _with_labels(layout: Layout, found: Variables) -> Layout:
    """Make draws follow the labels of a truth that has no name to be matched by."""
    if layout.names is not None or layout.coordinates or len(found) > 1:
        return layout
    return layout.following(Layout.from_variables(found).coordinates_in(found))


def read_parameters(
    values: Any, name: str, names: Sequence[str] | None = None
) -> tuple[Array, list[str] | None]:
    """Return rows of parameters, in the order of any ``names``, and their own names.

    What has no names keeps its shape.
    """
    if not is_labelled(values):
        return as_floats(values, name), None
    try:
        theta, layout, _ = read_truth(values)
        if layout.names is None:
            return theta, None
        if names is not None and (like := layout_of(tuple(names))).names is not None:
            theta = read_truth(values, like=like).theta
    except ValueError as error:
        raise ValueError(f"Cannot read {name}. {error}") from None
    return theta, layout.names


def read_points(
    values: Any, name: str, names: Sequence[str] | None = None
) -> tuple[Array, list[str] | None]:
    """Return what `read_parameters` does, but one point of them as a vector."""
    is_point = is_series(values) or (
        isinstance(values, Mapping)
        and not is_xarray(values)
        and any(np.ndim(v) == 0 for v in values.values())
    )
    if not is_point:
        return read_parameters(values, name, names)
    theta, own = read_parameters([values], name, names)
    return theta[0], own


def _without(container: Any, keys: set[Any]) -> Any:
    if isinstance(container, Table):
        return Table(_without(container.columns, keys), container.levels)
    if (
        isinstance(container, Mapping)
        and not is_xarray(container)
        and keys & {*container}
    ):
        return {key: value for key, value in container.items() if key not in keys}
    return container


def own_layout(
    container: Any, found: Variables, names: list[str] | None = None
) -> Layout:
    """Return the layout of the variables or elements in ``names``, or else of all."""
    if not found:
        raise ValueError("It holds no parameters.")
    names = names or _spelling(container, found)
    if names is None or (UNNAMED not in found and list(found) == names):
        return Layout.from_variables(found)
    if UNNAMED in found:
        check_names(None, names, found[UNNAMED][0].shape[-1])
    expanded = [
        element
        for name in names
        for element in (
            Layout.from_variables({name: found[name]}).names or []
            if name in found and () not in (found[name][1].labels or ())
            else [name]
        )
    ]
    return Layout.from_names(expanded)


def _spelling(container: Any, found: Variables) -> list[str] | None:
    """Return a container's own keys for its variables, to keep their form and order."""
    if isinstance(container, Table):
        container = container.columns
    if is_data_array(container) and UNNAMED not in found:
        container = dict.fromkeys(as_dataset(container, "").data_vars)
    if UNNAMED in found or is_xarray(container) or not isinstance(container, Mapping):
        return None
    keys = [str(key) for key in container]
    groups = group_columns(keys)
    kept = sorted(j for name in found for j in groups[name][0])
    return [keys[j] for j in kept]
