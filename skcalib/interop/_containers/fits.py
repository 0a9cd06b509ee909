"""Read the fits of all simulations, in the layout and the order of the truth."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from skcalib._core.draws.sampler_stats import SampledDraws
from skcalib._core.typing import Array
from skcalib.interop._containers.coordinates import Coordinates, agree
from skcalib.interop._containers.datasets import (
    as_dataset,
    draw_dims,
    is_data_array,
    is_xarray,
)
from skcalib.interop._containers.kinds import as_dicts, is_list, is_mcmc
from skcalib.interop._containers.labels import (
    Labels,
    Pairing,
    dim_labels,
    find_sim_dim,
    item_labels,
    label_key,
    row_labels,
    rows_by_label,
    sim_names,
)
from skcalib.interop._containers.libraries import (
    is_labelled,
    moves_draws,
    numbers_draws,
    read_variables,
    simplified,
)
from skcalib.interop._containers.sampler_stats import (
    read_joined_stats,
    read_stats,
    stack_stats,
)
from skcalib.interop._containers.tables import Table, is_frame, is_table
from skcalib.interop._containers.truth import own_layout
from skcalib.interop._containers.variables import Layout, group_columns
from skcalib.interop._containers.weights import (
    carried_weights,
    equally_weighted,
    from_logs,
)

DEFAULT_AXES = ("sim", "draw", "param")
_HINT = (
    "Arrays are read as (sim, draw, ...), and a list's items as (draw, ...). For "
    'another order or for chains, call as_draws with axes=, such as ("draw", "sim", '
    '"param") or ("chain", "draw", "param").'
)


@dataclass
class Fits:
    """A list of fits or one container of them all, whose simulations are told apart."""

    held: Any
    axes: tuple[str, ...]  # Of each item, if ``held`` is a list.
    labels: Labels | None = None
    sim_dim: str | None = None
    order: Any = None  # The index that puts them in the order of the truth.
    is_resampled: bool = False
    coordinates: Coordinates = ()  # Those of the parameters, once they have been read.

    @classmethod
    def of(
        cls,
        draws: Any,
        wanted: list[str] | None,
        n_sims: int | None,
        axes: tuple[str, ...] = DEFAULT_AXES,
        sim_dim: str | None = None,
    ) -> "Fits":
        """Find the simulations in any container."""
        each = tuple(axis for axis in axes if axis != "sim")
        draws = draws if wanted is None else as_dicts(draws)
        draws, labels = simplified(draws, axes, sim_dim), None
        if isinstance(draws, Table):
            draws, labels = _split_table(draws, sim_dim)
        elif is_xarray(draws):
            dim = find_sim_dim(draws, "posterior", sim_dim, wanted, n_sims)
            return cls(draws, axes, dim_labels(draws, "posterior", dim), dim)
        elif isinstance(draws, Mapping) and holds_fits(draws, wanted):
            draws, labels = list(draws.values()), Labels(list(draws))
        elif axes[0] == "sim" and (isinstance(draws, Mapping) or is_frame(draws)):
            labels = row_labels(draws, sim_dim)
            if isinstance(draws, Mapping):
                draws = _split_dict(draws, label_key(draws, sim_dim))
        if is_list(draws) and "sim" not in axes[1:]:
            fits = [simplified(fit, each) for fit in draws]
            return cls(fits, each, labels or item_labels(fits, sim_dim), sim_dim)
        if "sim" not in axes:
            raise ValueError(
                f"axes={axes} has no 'sim', so draws must be a list with one fit for "
                f"each simulation; got {type(draws).__name__}."
            )
        return cls(draws, axes, labels)

    @property
    def is_list(self) -> bool:
        """Whether each fit is a container of its own."""
        return "sim" not in self.axes and isinstance(self.held, list)

    @property
    def containers(self) -> list[Any]:
        """The fits, or the one container of them all."""
        return self.held if self.is_list else [self.held]

    @property
    def rows(self) -> Any:
        """The index that puts the fits in the order of the truth."""
        return slice(None) if self.order is None else self.order

    def _dim(self, fit: Any) -> str | None:
        return None if self.is_list and is_xarray(fit) else self.sim_dim

    def own_layout(self, names: list[str] | None = None, without: Any = None) -> Layout:
        """Return the layout of the named variables, or of all, in the first fit."""
        if not self.containers:
            raise ValueError(
                "The draws are empty; they need one fit for each simulation."
            )
        fit = self.containers[0]
        wanted = None if names is None else list(group_columns(names))
        found = read_variables(fit, self.axes, wanted, sim_dim=self._dim(fit))
        if isinstance(without, str):
            found.pop(without, None)
        return own_layout(fit, found, names)

    def has_columns(self) -> bool:
        """Tell whether the parameters stand in an order that the user can see."""
        return all(isinstance(c, Table) or is_data_array(c) for c in self.containers)

    def labels_draws(self) -> bool:
        """Tell whether the fits number their draws."""
        return all(map(numbers_draws, self.containers))

    def moves_draws(self, wanted: list[str] | None) -> bool:
        """Tell whether any fit's draws are sorted by their labels, or some dropped."""
        return any(moves_draws(fit, wanted) for fit in self.containers)

    def read(self, layout: Layout, n_sims: int | None) -> Any:
        """Return (n_sims, n_draws, n_params), or a list that may be ragged."""
        values, self.coordinates = self._read(layout, n_sims)
        return values

    def _read(self, layout: Layout, n_sims: int | None) -> tuple[Any, Coordinates]:
        if not self.is_list:
            found = read_variables(
                self.held, self.axes, layout.wanted, sim_dim=self.sim_dim
            )
            for values, _ in found.values():
                _check_n_sims(values, n_sims)
            hint = "" if is_xarray(self.held) else _HINT
            return layout.gather(found, hint=hint)[self.rows], layout.coordinates_in(
                found
            )
        fits: list[Array] = []
        coordinates: Coordinates = ()
        last = None
        for row, fit in enumerate(_check_n_sims(self.held, n_sims)):
            try:
                if fit is None:
                    raise ValueError(
                        "The fit is None. Drop it together with its truth."
                    )
                found = read_variables(
                    fit, self.axes, layout.wanted, sim_dim=self._dim(fit)
                )
                fits.append(layout.gather(found, hint=_HINT))
                if (held := {k: e for k, (_, e) in found.items()}) != last:
                    coordinates = agree(coordinates, layout.coordinates_in(found))
                last = held
            except ValueError as error:
                raise ValueError(
                    f"In simulation {row} (counting from 0): {error}"
                ) from None
        return [fits[j] for j in np.arange(len(fits))[self.rows]], coordinates

    def read_weights(self, name: str, n_sims: int, *, logs: bool) -> list[Array]:
        """Return the weights that a variable holds."""
        rows = self._read(Layout.from_names([name]), n_sims)[0]
        return [from_logs(row) if logs else row for row in rows]

    def read_unweighted(self, layout: Layout, n_sims: int) -> tuple[Any, Array | None]:
        """Return the fits, each resampled by any weights, and their `stats`.

        Failed fits are kept, for the caller to record.
        """
        values = self.read(layout, n_sims)
        if carried := carried_weights(self.containers, layout.wanted):
            self.is_resampled = True
            weights = self.read_weights(carried[0], n_sims, logs=carried[1])
            pairs = zip(values, weights, strict=True)
            return [equally_weighted(*pair, carried[0]) for pair in pairs], None
        return values, self.stats(n_sims)

    def stats(self, n_sims: int) -> Array | None:
        """Return the table of sampler statistics, if the fits have any."""
        if self.is_list:
            stats = stack_stats([read_stats(fit, self.axes) for fit in self.held])
        elif isinstance(self.held, SampledDraws) and self.axes == DEFAULT_AXES:
            stats = self.held.stats
        else:
            stats = read_joined_stats(self.held, self.axes, n_sims, self.sim_dim)
        return None if stats is None else stats[self.rows]

    def pair(self, pairing: Pairing, name: str = "the draws") -> "Fits":
        """Follow the order of the truth, and return the fits."""
        self.order = pairing.order(self.labels, name)
        return self


def is_one_fit(
    draws: Any, axes: tuple[str, ...] | None = None, sim_dim: str | None = None
) -> bool:
    """Tell one posterior from the fits of many simulations, without a truth."""
    if is_data_array(draws) and axes is None and draws.ndim > 2:
        drawn = draw_dims(draws)
        # The parameters of one fit take one dimension, unless they are one variable.
        is_bare = draws.name is None and draws.ndim - len(drawn) > 1
        if not drawn or (is_bare and draws.dims[0] not in drawn):
            return False
    draws, names = simplified(draws, axes or ("draw", "param")), sim_names(sim_dim)
    if isinstance(draws, Table):
        labels = [c for name in names if (c := draws.label(name)) is not None]
        return not labels or len({*labels[0].tolist()}) == 1
    if is_xarray(draws):
        return not {*names} & {*as_dataset(draws, "posterior", split=False).dims}
    if is_list(draws):
        return all(map(_is_one_draw, draws))
    if axes is not None:
        return "sim" not in axes
    if isinstance(draws, Mapping):
        return label_key(draws, sim_dim) is None and not holds_fits(draws, None)
    return np.ndim(draws) < 3


def _is_one_draw(row: Any) -> bool:
    if isinstance(row, dict):
        return all(map(np.isscalar, row.values()))
    if is_labelled(row):
        return False
    return not any(map(np.iterable, row)) if is_list(row) else np.ndim(row) < 2


def check_same_fits(draws: Any, rows: Any, names: tuple[str, str]) -> None:
    """Refuse rows whose labels contradict the order in which fits are read."""
    pairing = Pairing(None)
    pairing.check(Fits.of(draws, None, None).labels, names[0])
    pairing.check(row_labels(rows, group="prior_predictive"), names[1])


def read_fits(
    draws: Any, layout: Layout, n_sims: int
) -> tuple[Any, Array | None, Coordinates]:
    """Return the fits of a vectorized sampler, any statistics, and their labels."""
    fits = Fits.of(draws, layout.wanted, n_sims)
    return *fits.read_unweighted(layout, n_sims), fits.coordinates


def _split_table(table: Table, sim_dim: str | None) -> tuple[list[Table], Labels]:
    """Split a table with a row for each draw; numbered simulations count upwards."""
    names = [sim_dim] if sim_dim else sim_names(None)
    found = [values for name in names if (values := table.get(name)) is not None]
    if not found:
        raise ValueError(
            "A single DataFrame of draws needs a column or an index level that tells "
            f"the simulations apart; got the columns {list(table.columns)}. Call it "
            "'sim', name it with as_draws(sim_dim=), or pass a list with one DataFrame "
            "for each simulation."
        )
    rows = rows_by_label(found[0].tolist())
    return [table.take(each) for each in rows.values()], Labels(list(rows))


def holds_fits(draws: Mapping[Any, Any], wanted: Collection[str] | None) -> bool:
    """Tell whether a dict's keys name simulations, and not variables."""
    return (
        bool(draws)
        and not {*draws} & {*(wanted or ())}
        and all(
            isinstance(fit, Mapping)
            or is_mcmc(fit)
            or (is_table(fit) and wanted is not None)
            for fit in draws.values()
        )
    )


def _split_dict(draws: Mapping[Any, Any], key: str | None) -> Any:
    """Leave out the labels, and split lists of unequal or labelled fits."""
    draws = {name: value for name, value in draws.items() if name != key}
    lists = {name: value for name, value in draws.items() if is_list(value)}
    if not any(
        is_labelled(fits) or len({np.shape(fit) for fit in fits}) > 1
        for fits in lists.values()
    ):
        return draws
    if len(lengths := {len(fits) for fits in lists.values()}) > 1:
        raise ValueError(
            f"Every variable needs one fit for each simulation; got {lengths}."
        )
    return [
        {name: v[i] for name, v in draws.items() if not np.isscalar(v)}
        for i in range(*lengths)
    ]


def _check_n_sims(fits: Any, n_sims: int | None) -> Any:
    if n_sims not in (None, len(fits)):
        shape = f" in shape {fits.shape}" if hasattr(fits, "shape") else ""
        raise ValueError(
            f"The truth has {n_sims} simulations, but the draws have {len(fits)}"
            f"{shape}. {_HINT}"
        )
    return fits
