"""Tell the simulations apart in one table or xarray object that holds them all."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from skcalib.interop._containers.libraries import (
    DRAW_DIMS,
    as_dataset,
    column_of,
    is_from,
    is_table,
    is_xarray,
)

_SIM_DIMS = ("sim", "simulation", "sims", "simulations")


def find_sim_dim(
    container: Any,
    group: str,
    sim_dim: str | None,
    wanted: Collection[str] | None,
    n_sims: int | None = None,
) -> str | None:
    """Return the dimension that runs over simulations.

    None, for a truth, means that its simulations are the draws of a prior.
    """
    dataset = as_dataset(container, group)
    for dim in (sim_dim,) if sim_dim else _SIM_DIMS:
        if dim in dataset.dims:
            return dim
    if group == "prior" and any(dim in dataset.dims for dim in DRAW_DIMS):
        return None
    arrays = [a for name, a in dataset.data_vars.items() if name in (wanted or [name])]
    candidates = [
        dim
        for dim, size in dataset.sizes.items()
        if dim not in DRAW_DIMS
        and size == (n_sims or size)
        and all(dim in array.dims for array in arrays)
    ]
    if len(candidates) == 1 and sim_dim is None:
        return candidates[0]
    raise ValueError(
        f"Cannot tell which of the dimensions {dict(dataset.sizes)} runs over the "
        "simulations. Name it with sim_dim=, or pass a list with one object for each "
        "simulation."
    )


def sim_order(draws: Any, truth: Any, sim_dim: str | None) -> Any:
    """Return the index that puts the simulations of the draws in the truth's order.

    It is a slice if they are in that order. A truth without labels goes by position,
    and then the numbered simulations of a table count upwards.
    """
    held = _labels(draws, sim_dim, "posterior")
    if held is None:
        return slice(None)
    if is_table(draws):
        held = list(dict.fromkeys(held))
    wanted = _labels(truth, sim_dim, "prior") or _labels(truth, None, "prior")
    if wanted is None:
        # Text such as "run10" does not sort as it is meant to, so it keeps its order.
        is_text = any(isinstance(label, str) for label in held)
        wanted = sorted(held) if is_table(draws) and not is_text else held
        _check_index(truth, wanted, sim_dim)
    return _order_like(held, wanted)


def _labels(container: Any, sim_dim: str | None, group: str) -> list[Any] | None:
    """Return the label of each row's simulation, or None if there are no labels."""
    for dim in (sim_dim,) if sim_dim else _SIM_DIMS:
        if is_xarray(container):
            labels = as_dataset(container, group).indexes.get(dim)
        elif isinstance(container, Mapping):
            found = [column_of(values, dim) for values in container.values()]
            labels = container.get(dim, found[0])
        elif isinstance(container, list | tuple) and hasattr(container[0], "keys"):
            labels = [row[dim] for row in container] if dim in container[0] else None
        else:
            labels = column_of(container, dim)
        if labels is not None:
            return np.ravel(labels).tolist()
    return None


def _order_like(held: list[Any], wanted: list[Any]) -> Any:
    if held == wanted:
        return slice(None)
    where = {label: row for row, label in enumerate(held)}
    if len(held) != len(wanted) or {*wanted} != {*where} or len(where) < len(held):
        odd = sorted(map(str, {*wanted} ^ {*where}))[:5]
        raise ValueError(
            "The draws and the truth must label the same simulations, once each; "
            f"only one of them has {odd}."
        )
    return [where[label] for label in wanted]


def _check_index(truth: Any, order: list[Any], sim_dim: str | None) -> None:
    """Refuse a truth whose bare index and whose order pair it with different fits."""
    index = list(truth.index) if is_from(truth, "pandas") else order
    if index != order and {*index} == {*order}:
        raise ValueError(
            "The truth's index holds the labels of the simulations, in another order. "
            f"To match by label, pass truth.rename_axis({sim_dim or 'sim'!r}); to "
            "match by position, truth.reset_index(drop=True)."
        )


def drop_labels(table: Any, sim_dim: str | None, wanted: Collection[str] | None) -> Any:
    """Return a table without the column that tells its simulations apart."""
    dims = {sim_dim} if sim_dim else {*_SIM_DIMS}
    return table[[c for c in table.columns if c not in dims or c in (wanted or ())]]


def split_table(table: Any, sim_dim: str | None) -> list[Any]:
    """Split a table with a row for each draw into fits, in the order that they come."""
    labels = _labels(table, sim_dim, "posterior")
    if labels is None:
        raise ValueError(
            "A single DataFrame of draws needs a column or an index level that tells "
            f"the simulations apart; got the columns {list(table.columns)}. Name it "
            "with sim_dim=, or pass a list with one DataFrame for each simulation."
        )
    rows: dict[Any, list[int]] = {}
    for row, label in enumerate(labels):
        rows.setdefault(label, []).append(row)
    table = drop_labels(table, sim_dim, None)
    return [table.iloc[positions] for positions in rows.values()]
