"""The labels of simulations, and the pairing of containers by them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from skcalib._core.typing import Array
from skcalib.interop._containers.datasets import (
    as_dataset,
    draw_dims,
    is_data_array,
    is_xarray,
)
from skcalib.interop._containers.kinds import is_list, is_records
from skcalib.interop._containers.tables import (
    SIM_NAMES,
    Table,
    as_table,
    is_frame,
    is_label,
    is_series,
)


class Labels(NamedTuple):
    """One label for each row, and what they are called."""

    values: list[Any]
    # None for the bare numbers of a pandas index, which may be left from a shuffle.
    name: str | None = "sim"

    def take(self, order: Any) -> "Labels":
        """Return the labels in another order."""
        if isinstance(order, slice):
            return self
        return self._replace(values=[self.values[j] for j in order])


def sim_names(sim_dim: str | None) -> tuple[str, ...]:
    """Return what the labels of simulations may be called."""
    return (sim_dim, *SIM_NAMES) if sim_dim else SIM_NAMES


def rows_by_label(labels: list[Any]) -> dict[Any, list[int]]:
    """Return the rows of each simulation in a long table; numbers count upwards."""
    rows: dict[Any, list[int]] = {}
    for row, label in enumerate(labels):
        rows.setdefault(label, []).append(row)
    # Text such as "run10" does not sort as it is meant to, so it keeps its order.
    is_numbered = all(isinstance(label, int | float) for label in rows)
    return dict(sorted(rows.items())) if is_numbered else rows


def find_sim_dim(
    container: Any,
    group: str,
    sim_dim: str | None,
    wanted: Collection[str] | None,
    n_sims: int | None = None,
) -> str | None:
    """Return the dimension that runs over simulations.

    None, outside a posterior, means that the simulations are the draws of a prior.
    """
    dataset = as_dataset(container, group, split=False)
    for dim in (sim_dim,) if sim_dim else SIM_NAMES:
        if dim in dataset.dims:
            return dim
    drawn = draw_dims(dataset, of_prior=group != "posterior")
    if group != "posterior" and drawn:
        return None
    is_array = is_data_array(dataset)
    arrays = {} if is_array else dataset.data_vars
    candidates = [
        dim
        for dim, size in dataset.sizes.items()
        if dim not in drawn
        and size == (n_sims or size)
        and all(dim in a.dims for n, a in arrays.items() if n in (wanted or [n]))
    ]
    is_first = is_array and candidates[:1] == [*dataset.dims[:1]] != []
    if (len(candidates) == 1 or is_first) and sim_dim is None:
        return candidates[0]
    raise ValueError(
        f"Cannot tell which of the dimensions {dict(dataset.sizes)} runs over the "
        "simulations. Call it 'sim', name it with as_draws(sim_dim=), or pass a list "
        "with one object for each simulation."
    )


def dim_labels(container: Any, group: str, dim: str | None) -> Labels | None:
    """Return the labels along a dimension; for None, those of a prior's draws."""
    dataset = as_dataset(container, group, split=False)
    dims = [dim] if dim else draw_dims(dataset, of_prior=True)
    if not any(name in dataset.indexes for name in dims):
        return None
    if dim is None:
        axes = [dataset[name].values.tolist() for name in dims]
        return Labels(list(product(*axes)), "draw")
    return _named(dataset.indexes[dim].tolist(), None if dim == "dim_0" else str(dim))


def _named(values: list[Any], name: str | None) -> Labels:
    is_text = name is None and any(isinstance(label, str) for label in values)
    return Labels(values, "sim" if is_text or name in SIM_NAMES else name)


def row_labels(
    container: Any, sim_dim: str | None = None, group: str = "prior"
) -> Labels | None:
    """Return the labels of a container that has one row for each simulation."""
    if type(container) is np.ndarray and container.dtype.kind not in "OV":
        return None
    if is_xarray(container):
        dataset = as_dataset(container, group, split=False)
        named = sim_dim if sim_dim in dataset.dims else None
        return dim_labels(dataset, group, find_sim_dim(dataset, group, named, None))
    if is_frame(container) or is_series(container):
        return _table_labels(as_table(container), sim_dim, is_series(container))
    if is_records(container):
        container = {name: container[name] for name in container.dtype.names}
    if isinstance(container, Mapping):
        inner = shared_labels(container, sim_dim)
        name = label_key(container, sim_dim)
        return inner if name is None else Labels(np.asarray(container[name]).tolist())
    return item_labels(container, sim_dim) if is_list(container) else None


def label_key(columns: Mapping[Any, Any], sim_dim: str | None = None) -> str | None:
    """Return the key of a dict whose value names each simulation once."""
    for name in sim_names(sim_dim):
        values: Any = columns.get(name)
        if is_series(values) or isinstance(values, list | tuple | range | np.ndarray):
            is_flat = getattr(values, "ndim", 1) == 1 and all(map(np.isscalar, values))
            if (
                is_flat
                and is_label(np.asarray(values))
                and len({*values}) == len(values)
            ):
                return name
    return None


def shared_labels(columns: Mapping[Any, Any], sim_dim: str | None) -> Labels | None:
    """Return the labels on the first axis of a dict's values, which must agree."""
    pairing = Pairing(None)
    for key, values in columns.items():
        if is_data_array(values) and values.ndim:
            pairing.check(dim_labels(values, "", values.dims[0]), repr(key))
        elif is_frame(values) or is_series(values) or isinstance(values, Mapping):
            pairing.check(row_labels(values, sim_dim), repr(key))
    found = [labels for _, labels in pairing.seen]
    return max(found, key=lambda labels: labels.name is not None, default=None)


def _table_labels(table: Table, sim_dim: str | None, is_series: bool) -> Labels | None:
    held = Table({}, table.levels) if is_series else table
    for name in sim_names(sim_dim):
        if (values := held.label(name)) is not None:
            return Labels(values.tolist())
    if len(table.levels) == 1:
        ((name, values),) = table.levels.items()
        return _named(values.tolist(), name)
    if table.levels:
        names = sorted(table.levels)
        rows = zip(*(table.levels[name].tolist() for name in names), strict=True)
        return Labels(list(rows), ", ".join(names))
    return None if table.index is None else _named(table.index.tolist(), None)


def item_labels(items: Any, sim_dim: str | None) -> Labels | None:
    """Return the simulation that each item of a list says it belongs to."""
    labels = []
    for item in items:
        if (label := _own_label(item, sim_dim)) is None:
            break
        labels.append(label)
    else:
        return Labels(labels) if labels else None
    if all(map(is_series, items)):  # The rows of a DataFrame are named by its index.
        names = [getattr(item, "name", None) for item in items]
        if None not in names and len({*names}) == len(names):
            return _named(names, None)
    return None


def _own_label(item: Any, sim_dim: str | None) -> Any:
    for name in sim_names(sim_dim):
        values: Array | None = None
        if is_xarray(item):
            groups = [
                g for g in ("posterior", "prior", "observed_data") if _has(item, g)
            ]
            coords = as_dataset(item, (groups or [""])[0], split=False).coords
            values = np.ravel(coords[name]) if name in coords else None
        elif is_frame(item):
            item = as_table(item)
            values = item.get(name)
        elif hasattr(type(item), "keys") and name in item.keys():  # noqa: SIM118
            values = np.array([item[name]]) if np.isscalar(item[name]) else None
        if values is not None and is_label(values) and len({*values.tolist()}) == 1:
            return values.tolist()[0]
    return None


def _has(item: Any, group: str) -> bool:
    return not is_data_array(item) and group in item


@dataclass
class Pairing:
    """Puts the rows of each container in the order of the truth, or refuses them."""

    truth: Labels | None
    truth_name: str = "the truth"
    # Unlabelled draws may follow the truth or the data, so those two must agree.
    may_move: bool = True
    seen: list[tuple[str, Labels]] = field(default_factory=list)

    def order(self, held: Labels | None, name: str) -> Any:
        """Return the index that sorts a container's rows; a slice if they are so."""
        order: Any = slice(None)
        if held is not None and self.truth is not None:
            names = name, self.truth_name
            order = _order_like(held, self.truth, names, self.may_move)
        self.check(held and held.take(order), name)
        return order

    def check(self, held: Labels | None, name: str) -> None:
        """Refuse labels that contradict those of an earlier container."""
        if held is not None:
            for other, labels in self.seen:
                _order_like(held, labels, (name, other), False)
            self.seen.append((name, held))


def check_same_rows(first: Any, second: Any, names: tuple[str, str]) -> None:
    """Refuse two containers whose labels contradict the order of their rows."""
    if not (held := row_labels(second)):
        return
    pairing = Pairing(None)
    pairing.check(held, names[1])
    pairing.check(row_labels(first, group="prior_predictive"), names[0])


def _order_like(
    held: Labels, wanted: Labels, names: tuple[str, str], may_move: bool
) -> Any:
    if held.values == wanted.values:
        return slice(None)
    ours, theirs = {*held.values}, {*wanted.values}
    are_firm = held.name is not None and wanted.name is not None
    both = " and ".join(names)
    if ours != theirs or len(held.values) != len(wanted.values):
        if not (are_firm and (held.name == wanted.name or ours & theirs)):
            return slice(None)
        odd = sorted(map(str, ours ^ theirs))[:5]
        raise ValueError(
            f"The labels of {both} must name the same simulations, once each; "
            + (f"only one of them has {odd}." if odd else "some repeat.")
        )
    if not are_firm:
        raise ValueError(
            f"The labels of {both} name the same rows in another order, but one is "
            "only a numbered index. To match by label, name it with "
            ".rename_axis('sim'); to match by position, use .reset_index(drop=True)."
        )
    if not may_move or len(ours) < len(held.values):
        raise ValueError(
            f"The labels of {both} name the same rows in another order, and what has "
            "no labels of its own, or repeats them, could follow either. Sort them "
            "alike."
        )
    where = {label: row for row, label in enumerate(held.values)}
    return [where[label] for label in wanted.values]
