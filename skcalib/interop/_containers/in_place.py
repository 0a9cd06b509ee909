"""Find the parameters in a container of draws, for new values to replace them.

A copy in which each value is its own position goes through the one reader. What comes
out tells where every draw came from, so reading and writing cannot disagree.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skcalib._core.notes import silenced, warn
from skcalib._core.typing import Array
from skcalib._core.validation import as_floats, text_labels
from skcalib.interop._containers.datasets import draw_dims, is_data_array
from skcalib.interop._containers.fits import Fits, is_one_fit
from skcalib.interop._containers.kinds import as_dicts, is_list, is_mcmc
from skcalib.interop._containers.labels import item_labels
from skcalib.interop._containers.libraries import (
    is_labelled,
    simplified,
    variable_names,
)
from skcalib.interop._containers.paired import are_unequal, holds_simulations, wide
from skcalib.interop._containers.posterior import ONE_FIT, read_posterior
from skcalib.interop._containers.rebuild import Rebuilder
from skcalib.interop._containers.tables import as_table, is_frame, is_series, is_table
from skcalib.interop._containers.variables import (
    UNNAMED,
    Layout,
    group_columns,
    to_floats,
)
from skcalib.interop._containers.weights import carried_weights


@dataclass
class Places:
    """The parameters of a container, and where each value lies in it."""

    container: Any
    builder: Rebuilder  # The one that numbered the container.
    owner: str | None  # Not None if the container's labels do not name parameters.
    arrays: list[tuple[str, Array]]  # Those that hold the wanted variables, by name.
    positions: Any  # Among the arrays' values; a list if the fits differ in length.
    # For each cell in a row of Stan's means, the position of a draw that it averages.
    averaged: list[Array]

    @property
    def is_array(self) -> bool:
        """Whether the axes are read as those of a plain array."""
        return self.owner is not None

    def values(self) -> Any:
        """Return ([n_sims], n_draws, n_params), or a list of fits of unequal length."""
        flat = self._flat()
        if isinstance(self.positions, list):
            return [flat[fit] for fit in self.positions]
        return flat[self.positions]

    def order(self, name: str) -> Array:
        """Return the parameters in the order in which the container holds them."""
        orders = np.argsort([fit[0] for fit in self._fits()], axis=1)
        if np.any(orders != orders[0]):
            raise ValueError(
                f"The fits of {name} hold the parameters in different orders, so one "
                "array cannot follow them. Order them alike, as as_draws does."
            )
        return orders[0]

    def columns(self) -> list[str]:
        """Return the columns of one table that hold the parameters, in its order."""
        holders = np.searchsorted(self._ends(), np.sort(self.positions[0]), "right")
        return [self.arrays[j][0] for j in holders]

    def replace(
        self, values: Any, name: str, mean: Callable[[Array], Array], *, stacklevel: int
    ) -> Any:
        """Return a copy with new ``values``, and warn of what they leave stale.

        ``mean`` turns the draws of one fit into Stan's row of means.
        """
        flat, positions = self._flat(), self.positions
        is_new = np.zeros(len(flat), dtype=bool)
        is_list = isinstance(positions, list)
        for where, new in (
            zip(positions, values, strict=True) if is_list else [(positions, values)]
        ):
            flat[where], is_new[where] = new.reshape(where.shape), True
        if stale := self._stale(is_new):
            shown = ", ".join(stale[:8]) + f" and {len(stale) - 8} more" * (
                len(stale) > 8
            )
            warn(
                f"{name} also holds what the calibrator was not fitted on, which is "
                f"kept as it came: {shown}. Whatever is derived from the corrected "
                "parameters is now stale; compute it again.",
                stacklevel=stacklevel + 1,
            )
        parts = iter(np.split(flat, self._ends()[:-1]))
        means = iter(self._means(flat, mean))
        builder = replace(
            self.builder,
            change=lambda _, old: _in_form_of(next(parts), old),
            mean=lambda draws: np.where(
                np.isnan(new := next(means)), draws.mean(axis=0), new
            ),
            native=True,
        )
        new = builder.rebuild(self.container, self.owner)
        if is_mcmc(self.container):
            chains = self.container.num_chains, -1
            return {k: v.reshape(*chains, *v.shape[1:]) for k, v in new.items()}
        return new

    @property
    def _is_one(self) -> bool:
        return not isinstance(self.positions, list) and self.positions.ndim == 2

    def _fits(self) -> Any:
        """Return the positions (n_draws, n_params) of each fit."""
        return [self.positions] if self._is_one else self.positions

    def _means(self, flat: Array, mean: Callable[[Array], Array]) -> list[Array]:
        """Return the cells of the rows of means; NaN where there is no parameter."""
        if not self.averaged:
            return []
        means = np.full(len(flat), np.nan)
        for where in self._fits():
            means[where] = mean(flat[where])
        return [means[position] for position in self.averaged]

    def _flat(self) -> Array:
        return np.concatenate([values for _, values in self.arrays], axis=None)

    def _ends(self) -> Array:
        return np.cumsum([values.size for _, values in self.arrays])

    def _stale(self, is_new: Array) -> list[str]:
        stale = dict(self.builder.kept)
        parts = np.split(is_new, self._ends()[:-1])
        for (name, _), part in zip(self.arrays, parts, strict=True):
            if not part.all() and (name or not self.builder.kept):
                stale[f"part of {name or 'it'}" if part.any() else name] = None
        return list(stale)


def find_places(
    container: Any, layout: Layout, names: list[str], name: str, *, flat: bool = False
) -> Places | None:
    """Return the places of a layout's parameters, or None for what is only an array.

    ``names`` are those of the layout, or the defaults if it has none. With ``flat``,
    two axes that do not say what they are count simulations and draws.
    """
    if isinstance(container, Iterator):
        container = list(container)
    elif _stays_bare(container, layout, flat):
        return None
    owner = UNNAMED if _is_array(container, names, flat) else None
    if owner is None and layout.names is None and _has_names(container, names):
        layout = Layout.from_names(names).following(layout.coordinates)
    arrays: list[tuple[str, Array]] = []
    start = 0

    def number(key: str, values: Any) -> Array:
        nonlocal start
        values = to_floats(values, f"{name}[{key!r}]" if key else name)
        arrays.append((key, values))
        start += values.size
        # Whole numbers could pass for the labels of rows.
        return np.arange(start - values.size, start).reshape(values.shape) + 0.5

    def note(numbers: Array) -> Array:
        averaged.append(numbers[0].astype(np.intp))
        return numbers.mean(axis=0)

    averaged: list[Array] = []
    builder = Rebuilder(layout.wanted, number, note, native=False)
    numbered = builder.rebuild(container, owner)
    if owner is None:
        found = _read(as_dicts(numbered) if layout.names else numbered, layout, name)
    else:
        found = wide(as_table(numbered)) if is_table(numbered) else np.array(numbered)
    if isinstance(found, list) and len({fit.shape for fit in found}) > 1:
        positions: Any = [_as_positions(fit, name) for fit in found]
    else:
        positions = _as_positions(np.asarray(found), name)
    return Places(container, builder, owner, arrays, positions, averaged)


def _read(draws: Any, layout: Layout, name: str) -> Any:
    """Read one fit or many, with every draw that they hold."""
    if is_one_fit(draws):
        _check_contents([simplified(draws, ONE_FIT)], layout, name)
        if not is_labelled(draws):
            return as_floats(draws, name)
        try:
            return read_posterior(draws, name, like=layout).by_position(name)
        except ValueError:
            if not holds_simulations(draws, layout):
                raise
    fits = Fits.of(draws, layout.wanted, None)
    _check_contents(fits.containers, layout, name)
    if layout.names is None and fits.has_columns():
        own = fits.own_layout()
        layout = layout if layout.coordinates and len(own.variables) == 1 else own
    return fits.read(layout, None)


def _check_contents(fits: list[Any], layout: Layout, name: str) -> None:
    """Refuse fits that lack a parameter, or whose weights a correction would ignore."""
    held = [*group_columns(variable_names(fits[0]))] if fits else []
    if any(held) and (missing := [v for v in layout.wanted or () if v not in held]):
        raise ValueError(
            f"The parameters of {name} must be {layout.names}, in any order, but "
            f"{missing} cannot be found among {held}."
        )
    if carried := carried_weights(fits, layout.wanted):
        raise ValueError(
            f"{name} is weighted by {carried[0]!r}. Resample it with as_draws first."
        )


def _as_positions(numbers: Array, name: str) -> Array:
    if np.isnan(numbers).any():  # Where xarray aligned variables that lack a label.
        raise ValueError(f"The variables of {name} must have the same labels.")
    return numbers.astype(np.intp)


def _is_array(container: Any, names: list[str], flat: bool) -> bool:
    """Tell whether a container's labels say nothing of parameters, chains or draws."""
    if is_data_array(container):
        return (
            flat
            and container.ndim == 2
            and container.dims[0] not in draw_dims(container)
        )
    if is_table(container):
        return flat and names[0] not in as_table(container).columns
    return is_frame(container) or is_series(container)


def _has_names(container: Any, names: list[str]) -> bool:
    """Tell whether a table's columns are the default names, in any order."""
    return is_table(container) and {*names} <= {*variable_names(as_table(container))}


def _stays_bare(container: Any, layout: Layout, flat: bool) -> bool:
    """Tell whether draws come back as an array, as they did in the first release."""
    if layout.names and (rows := as_dicts(container)) is not container:
        return isinstance(rows, list) and all(
            isinstance(row, dict)
            and list(row) == layout.names
            and all(map(np.isscalar, row.values()))
            for row in rows
        )
    if not is_labelled(container):
        return not are_unequal(container)
    if is_series(container):
        return not hasattr(container, "iloc")
    return is_list(container) and _stacks(container, layout, flat)


def _stacks(items: Any, layout: Layout, flat: bool) -> bool:
    """Tell whether a list loses no label by becoming one array."""
    if not all(hasattr(item, "shape") for item in items):
        return False
    if len({item.shape for item in items}) > 1:
        return False
    if all(map(is_series, items)):
        return flat or {*map(text_labels, items)} <= {None} or _all_named(items, layout)
    if item_labels(items, None) is not None:
        return False
    try:
        stacked = as_floats(items, "")
        with silenced():
            found = np.array(_read(items, layout, ""))
    except (TypeError, ValueError):
        return False
    return found.size == stacked.size and np.array_equal(
        found, stacked if stacked.ndim == 3 else stacked[..., None]
    )


def _all_named(items: Any, layout: Layout) -> bool:
    return layout.names is None or {*map(text_labels, items)} == {(*layout.names,)}


def _in_form_of(values: Array, old: Any) -> Array:
    """Return values in the shape of others, and in their type if it can hold them."""
    values = values.reshape(np.shape(old))
    dtype = getattr(old, "dtype", None)
    if not isinstance(dtype, np.dtype):
        return values.astype(to_floats(old, "").dtype)
    if dtype.kind not in "biuf":
        return values
    cast = values.astype(dtype)
    return cast if dtype.char in "df" or np.array_equal(cast, values) else values
