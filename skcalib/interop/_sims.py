"""Tell the simulations apart in one table or xarray object that holds them all."""

from collections.abc import Collection
from typing import Any

import numpy as np

from skcalib.interop._containers import DRAW_DIMS, as_dataset, is_table, is_xarray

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


def sim_labels(
    container: Any, sim_dim: str | None, group: str = "prior"
) -> list[Any] | None:
    """Return the label of each row's simulation, or None if there are no labels."""
    for dim in (sim_dim,) if sim_dim else _SIM_DIMS:
        if is_xarray(container):
            indexes = as_dataset(container, group).indexes
            if dim in indexes:
                return indexes[dim].tolist()
        elif is_table(container):
            if dim in container.columns:
                return np.asarray(container[dim]).tolist()
            if dim in getattr(getattr(container, "index", None), "names", ()):
                return container.index.get_level_values(dim).tolist()
    return None


def order_like(held: list[Any] | None, wanted: list[Any] | None) -> Any:
    """Return the index that puts labelled simulations in the order of the truth's."""
    if held is None or wanted is None or held == wanted:
        return slice(None)
    where = {label: row for row, label in enumerate(held)}
    if len(held) != len(wanted) or {*wanted} != {*where} or len(where) < len(held):
        odd = sorted(map(str, {*wanted} ^ {*where}))[:5]
        raise ValueError(
            "The draws and the truth must label the same simulations, once each; "
            f"only one of them has {odd}."
        )
    return [where[label] for label in wanted]


def check_index(truth: Any, draws: Any, sim_dim: str | None) -> None:
    """Refuse a truth whose bare index and whose order pair it with different fits."""
    if not (is_table(truth) and is_table(draws)) or sim_labels(truth, sim_dim):
        return
    order = _natural_order(sim_labels(draws, sim_dim) or [])
    index = list(getattr(truth, "index", order))
    if index != order and {*index} == {*order}:
        raise ValueError(
            "The truth's index holds the labels of the simulations, in another order. "
            f"To match by label, pass truth.rename_axis({sim_dim or 'sim'!r}); to "
            "match by position, truth.reset_index(drop=True)."
        )


def _natural_order(labels: list[Any]) -> list[Any]:
    distinct = list(dict.fromkeys(labels))
    # Text such as "run10" does not sort as it is meant to, so it keeps its order.
    return distinct if any(isinstance(x, str) for x in distinct) else sorted(distinct)


def split_table(table: Any, sim_dim: str | None, wanted: list[Any] | None) -> list[Any]:
    """Split a table with a row for each draw into one fit for each simulation."""
    labels = sim_labels(table, sim_dim)
    if labels is None:
        raise ValueError(
            "A single DataFrame of draws needs a column or an index level that tells "
            f"the simulations apart; got the columns {list(table.columns)}. Name it "
            "with sim_dim=, or pass a list with one DataFrame for each simulation."
        )
    rows: dict[Any, list[int]] = {}
    for row, label in enumerate(labels):
        rows.setdefault(label, []).append(row)
    held = list(rows)
    order = np.arange(len(held))[order_like(held, wanted or _natural_order(labels))]
    table = table.drop(columns=[sim_dim] if sim_dim else [*_SIM_DIMS], errors="ignore")
    return [table.iloc[rows[held[j]]] for j in order]
