"""Read the chains and the sampler statistics that come with a fit."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from skcalib._core.draws.sampler_stats import STATS
from skcalib._core.typing import Array
from skcalib.interop._containers.datasets import (
    as_dataset,
    draw_orders,
    is_tree,
    is_xarray,
    n_chains_of,
)
from skcalib.interop._containers.kinds import is_list, is_mcmc
from skcalib.interop._containers.libraries import is_labelled
from skcalib.interop._containers.tables import (
    CHAIN_COUNTERS,
    as_table,
    draw_rows,
    is_frame,
    is_table,
)

# The names that ArviZ, PyMC, NumPyro and Stan give to a statistic of each draw.
_NAMES = {
    "divergences": ("diverging", "divergent__"),
    "max_depth_hits": ("reached_max_treedepth",),
    "bfmi": ("energy", "energy__"),
}
_ALL_NAMES = frozenset(name for names in _NAMES.values() for name in names)
# A model may have a variable of this name, so it counts only among sampler statistics.
_AMBIGUOUS = "energy"


class Samples(dict[str, Array]):
    """Draws by name, chain after chain, with statistics (chain, draw) beside them."""

    def __init__(self, draws: Any = (), n_chains: int = 1, stats: Any = ()) -> None:
        super().__init__(draws)
        self.n_chains, self.stats = n_chains, dict(stats)


def read_stats(fit: Any, axes: tuple[str, ...] = ("draw",)) -> Array | None:
    """Return one fit's row of `STATS`, or None if it tells nothing but its draws."""
    if "chain" not in axes and (
        type(fit) is np.ndarray or (type(fit) is dict and _is_bare(fit))
    ):
        return None
    return _row(*_find(fit, axes))


def _row(n_chains: int, columns: dict[str, Any]) -> Array | None:
    row = dict.fromkeys(STATS, np.nan)
    row["n_chains"] = n_chains if n_chains > 1 else np.nan
    for stat, names in _NAMES.items():
        if found := [columns[name] for name in names if name in columns]:
            values = np.asarray(found[0], dtype=float)
            row[stat] = _bfmi(values, n_chains) if stat == "bfmi" else values.sum()
    stats = np.array(list(row.values()))
    return None if np.isnan(stats).all() else stats


def _is_bare(fit: dict[Any, Any]) -> bool:
    return _ALL_NAMES.isdisjoint(fit) and not is_xarray(fit)


def _find(
    fit: Any, axes: tuple[str, ...], sim_dim: str | None = None
) -> tuple[int, dict[str, Any]]:
    """Return the number of chains, and statistics by name, as ([sim], chain, draw)."""
    if isinstance(fit, Samples):
        return fit.n_chains, fit.stats
    if is_mcmc(fit):
        return fit.num_chains, dict(fit.get_extra_fields())
    if is_xarray(fit):
        posterior = as_dataset(fit, "posterior")
        n_chains = n_chains_of(posterior.isel({sim_dim: 0}) if sim_dim else posterior)
        group = _stats_group(fit)
        if group is None or (sim_dim and sim_dim not in group.dims):
            return n_chains, {}
        if sim_dim in group.indexes and sim_dim in posterior.indexes:
            group = group.reindex({sim_dim: posterior.indexes[sim_dim]})
        group = group.isel(draw_orders(group))
        first = [dim for dim in dict.fromkeys([sim_dim, "chain"]) if dim in group.dims]
        return n_chains, {
            name: group[name].transpose(*first, ...).values
            for name in _ALL_NAMES & {*group.data_vars}
        }
    names = _ALL_NAMES - {_AMBIGUOUS}
    if is_table(fit):
        table = as_table(fit)
        labels = [c for n in CHAIN_COUNTERS if (c := table.label(n)) is not None]
        held = names & {*table.columns}
        rows = draw_rows(table, held) if held else None
        columns = {name: table.columns[name][rows] for name in held}
        return len(np.unique(labels[0])) if labels else 1, columns
    if is_list(fit) and is_labelled(fit) and (axes[0] == "chain" or is_frame(fit[0])):
        chains = [_find(chain, ("draw",))[1] for chain in fit]
        held = names.intersection(*chains)
        return len(fit), {n: np.concatenate([c[n] for c in chains]) for n in held}
    variables = fit if isinstance(fit, Mapping) else {"": fit}
    bare = [axis for axis in axes if axis != "param"]
    order = [bare.index(axis) for axis in ("sim", "chain", "draw") if axis in bare]
    columns = {
        name: np.moveaxis(np.asarray(variables[name]), order, range(len(order)))
        for name in names & {*variables}
    }
    if "chain" not in axes:
        return 1, columns
    shape = max(map(np.shape, variables.values()), key=len)
    return shape[_position("chain", axes)], columns


def _position(axis: str, axes: tuple[str, ...]) -> int:
    """Axes named after "param" count from the end, since it may stand for several."""
    where = axes.index(axis)
    return where - len(axes) if "param" in axes[:where] else where


def _stats_group(fit: Any) -> Any:
    if is_tree(fit) and "sample_stats" in fit:
        return as_dataset(fit["sample_stats"], "sample_stats")
    return None


def _bfmi(energy: Array, n_chains: int) -> float:
    """Return the chains' lowest Bayesian fraction of missing information."""
    if energy.size % n_chains or energy.size < 2 * n_chains:
        return np.nan
    energy = energy.reshape(n_chains, -1)
    with np.errstate(all="ignore"):
        ratios = np.mean(np.diff(energy) ** 2, axis=1) / energy.var(axis=1, ddof=1)
    return float(ratios.min())


def stack_stats(rows: list[Array | None]) -> Array | None:
    """Stack the rows of `read_stats`; None if no fit has one."""
    if all(row is None for row in rows):
        return None
    return np.array([np.full(len(STATS), np.nan) if r is None else r for r in rows])


def read_joined_stats(
    draws: Any, axes: tuple[str, ...], n_sims: int, sim_dim: str | None = None
) -> Array | None:
    """Return the table of an array, a dict or an xarray object that holds all fits."""
    n_chains, columns = _find(draws, axes, sim_dim)
    if not columns:
        return stack_stats([_row(n_chains, {})] * n_sims)
    fits = [{name: v[i] for name, v in columns.items()} for i in range(n_sims)]
    return stack_stats([_row(n_chains, fit) for fit in fits])
