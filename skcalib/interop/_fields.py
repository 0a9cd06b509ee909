"""Read fields from arrays, stores and DataArrays, without loading them."""

from collections.abc import Mapping
from dataclasses import replace
from math import prod
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from skcalib._core.draws.sampler_stats import STATS, stats_of
from skcalib._core.fields.grid import Grid
from skcalib._core.fields.simulations import CHANNELS, PIXELS
from skcalib._core.fields.store import Store
from skcalib._core.notes import silenced, warn
from skcalib._core.typing import Array
from skcalib._core.validation import as_floats, check_names, given_names
from skcalib.interop._containers.datasets import draw_dims, is_data_array, is_xarray
from skcalib.interop._containers.fits import Fits
from skcalib.interop._containers.kinds import is_from, is_list
from skcalib.interop._containers.labels import Pairing, dim_labels
from skcalib.interop._containers.libraries import is_labelled
from skcalib.interop._containers.paired import Paired, Source, read_simulations
from skcalib.interop._containers.tables import SIM_NAMES
from skcalib.interop._containers.truth import read_truth
from skcalib.interop._containers.variables import Layout

_RULE = "X must be (n_sims, n_draws, *shape) and y (n_sims, *shape)"


class PairedFields(NamedTuple):
    """Draws and truths of a field, and what other arguments are paired through."""

    draws: Store
    truth: Store
    grid: Grid
    source: Source
    paired: Paired | None = None  # If they came in a container, which was loaded.

    def at_draws(self, values: Any, name: str) -> Any:
        """Return values (n_sims, n_draws, ...) in the order of the draws."""
        if self.paired is not None:
            return self.paired.at_draws(values, name)
        if not is_labelled(values) and self.source.fits.order is None:
            return values
        X = self.draws.array
        if is_data_array(values) and is_data_array(X):
            lead = [X.dims[k] for k in (self.draws.sim_axis, *self.draws.draw_axes)]
            if {*lead} <= {*values.dims}:
                labels = {
                    d: X.indexes[d]
                    for d in lead
                    if d in X.indexes and d in values.indexes
                }
                found = as_floats(values.sel(labels).transpose(*lead, ...), name)
                return found.reshape(len(found), -1, *found.shape[len(lead) :])
        raise ValueError(
            f"{name} must follow the draws: give it the dimensions and labels that X "
            "has for simulations and draws, or pass plain arrays in one order."
        )

    @property
    def diverged(self) -> Array:
        """Flag the fits whose sampler reported divergences."""
        stats = stats_of(self.draws.array, self.draws.n_rows)
        stats = stats if self.paired is None else self.paired.stats
        return stats[:, STATS.index("divergences")] > 0

    def rows(self, values: Any, name: str) -> Any:
        """Return values (n_sims, ...) in the order of the truth."""
        return self.source.rows(values, name, self.truth.n_rows)

    def beside(self, values: Any, name: str) -> tuple[Store, Grid] | None:
        """Return a regular array with a row for each simulation; None for all else."""
        if not _is_array(values) or len(values.shape) < 2 or not _holds_numbers(values):
            return None
        if is_xarray(values) and _sim_dim(values, None) is None:
            return None
        store, grid = _read_rows(values, name, _sim_dim(self.truth.array, None))
        if store.n_rows != self.truth.n_rows:
            raise ValueError(
                f"{name} must have one row for each of the {self.truth.n_rows} "
                f"simulations; got shape {values.shape}."
            )
        store = _in_order(store, self.source.pairing)[0]
        if grid.dims and self.grid.dims and {*grid.dims} == {*self.grid.dims}:
            try:
                axes, orders = _field_axes(store.array, self.grid, name)
                grid = Grid(grid.shape, dims=self.grid.dims, coords=self.grid.coords)
            except ValueError:  # The data have a grid of their own.
                axes, orders = _field_axes(
                    store.array, replace(self.grid, coords=None), name
                )
                grid = _grid_of(replace(store, field_axes=axes))
            store = replace(store, field_axes=axes, orders=orders)
            grid = replace(grid, shape=store.shape)
        return store, replace(grid, name=name)


def read_large(
    X: Any, y: Any, most: int, *, parameter_names: Any, channel_axis: Any
) -> PairedFields | None:
    """Read a field, or a vector of more than ``most`` parameters; else return None."""
    names = given_names(None, parameter_names)
    draws, truth, name = _only_variable(X, y, names)
    if _is_plain(draws) and _is_plain(truth):
        shape = _shape(truth)[1:]
        # A small matrix under a name is read entry by entry, as other variables are.
        is_vector = len(shape) < 2 or name is not None
        if is_vector and prod(shape) <= most and channel_axis is None:
            return None
        if not is_list(X) or len({_shape(fit) for fit in X}) == 1:
            return read_fields(draws, truth, names or name, channel_axis)
    elif _is_array(draws) and _is_array(truth) and _names_a_field(truth, names):
        is_large = truth.shape and prod(truth.shape) > most * _n_rows(truth)
        is_image = _is_plain(X) and len(X.shape) > 3
        if (is_large or is_image or channel_axis is not None) and (
            not is_xarray(truth) or _sim_dim(truth, None) is not None
        ):
            return read_fields(draws, truth, names or name, channel_axis)
    # Whichever reader is used gives the warnings.
    with silenced():
        if channel_axis is None and _n_parameters(y) <= most:
            return None
    with silenced() as held:
        paired = read_simulations(X, y, parameter_names=names)
    if channel_axis is None and len(paired.names) <= most:
        return None
    for warning in held:
        warn(str(warning), type(warning), stacklevel=3)
    return _from_container(paired, channel_axis)


def read_fields(X: Any, y: Any, names: Any, channel_axis: Any) -> PairedFields:
    """Pair draws with truths, whose axes after the first are the field's."""
    if y is None:
        raise ValueError(f"{_RULE}, but y is None.")
    X, y = _as_array(X, "X"), _as_array(y, "y")
    got = f"got shapes {tuple(X.shape)} and {tuple(y.shape)}."
    if len(y.shape) < 2 or len(X.shape) <= len(y.shape):
        raise ValueError(f"{_RULE}; {got}")
    truth, grid = _read_rows(y, "y", None)
    sim_dim = _sim_dim(y, None)
    if not is_xarray(X) and (
        len(X.shape) != len(y.shape) + 1 or X.shape[2:] != grid.shape
    ):
        hint = " If X has an axis of chains, join it with that of the draws."
        raise ValueError(f"{_RULE}; {got}{hint * (len(X.shape) > len(y.shape) + 1)}")
    draws = read_draws(X, grid, sim_dim)
    if draws.sim_axis is None or draws.n_rows != truth.n_rows:
        hint = " If draws come first, pass X.swapaxes(0, 1)."
        hint *= draws.n_draws == truth.n_rows
        raise ValueError(f"{_RULE}, with the same n_sims; {got}{hint}")
    if 0 in X.shape:
        raise ValueError(f"X is empty; {got}")
    pairing = Pairing(_labels(truth), "y")
    held = _labels(draws)
    draws, order = _in_order(draws, pairing)
    pairing.may_move = held is not None and held.name is not None
    grid = grid if grid.dims or not is_xarray(X) else _grid_of(draws)
    fits = Fits(X, ("sim", "draw"), order=None if isinstance(order, slice) else order)
    grid = _with_channels(_named(grid, given_names(None, names)), channel_axis)
    return PairedFields(draws, truth, grid, Source(fits, Layout({}), pairing))


def read_draws(X: Any, grid: Grid, sim_dim: str | None = None) -> Store:
    """Read one posterior of a field, or one for each simulation."""
    X, n_axes = _as_array(X, "X"), len(grid.shape)
    if is_xarray(X):
        field, orders = _field_axes(X, grid, "X")
        sim, drawn = _leading_axes(X, field, sim_dim)
        store = Store(X, "X", sim, drawn, field, orders)
    else:
        store = Store.by_position(X, "X", sims=len(X.shape) > n_axes + 1, draws=True)
    if store.shape != grid.shape or 0 in X.shape:
        listed = ", ".join(map(str, grid.shape))
        raise ValueError(
            f"X must be (n_sims, n_draws, {listed}), or (n_draws, {listed}) for one "
            f"posterior; got shape {tuple(X.shape)}."
        )
    return store


def read_like(values: Any, grid: Grid, name: str, *, sims: bool) -> Store:
    """Read one field, or one for each simulation, in the order of a known grid."""
    values = _as_array(values, name)
    store = Store.by_position(values, name, sims=sims, draws=False)
    if is_xarray(values):
        field, orders = _field_axes(values, grid, name)
        rest = [axis for axis in range(values.ndim) if axis not in field]
        store = Store(values, name, rest[0] if rest else None, (), field, orders)
    if store.shape != grid.shape or len(values.shape) != len(grid.shape) + sims:
        wanted = ", ".join(map(str, ("n_sims",) * sims + grid.shape))
        raise ValueError(
            f"{name} must have shape ({wanted}); got {tuple(values.shape)}."
        )
    return store


def read_as_fitted(X: Any, y: Any, grid: Grid) -> tuple[Store, Store]:
    """Pair draws with truths, and put both in the order of a known grid."""
    draws, truth, own = read_fields(X, y, None, None)[:3]
    if grid.dims is None or own.dims is None:
        if own.shape != grid.shape:
            raise ValueError(
                f"The field must have shape {grid.shape}; got {own.shape}."
            )
        return draws, truth
    turned = read_draws(draws.array, grid, _sim_dim(truth.array, None))
    ordered = read_like(truth.array, grid, "y", sims=True)
    moves = own.dims != grid.dims or any(
        order is not None for order in (*turned.orders, *ordered.orders)
    )
    if moves and not (is_xarray(X) and is_xarray(y)):
        raise ValueError(
            "The labels of the field come in another order than in fit, and the one of "
            "X and y that has none could follow either. Label both."
        )
    return turned, ordered


def check_out(out: Any, X: Any) -> None:
    """Refuse a target that cannot take the corrected draws as they are laid out."""
    shape = getattr(out, "shape", None)
    if (
        not hasattr(out, "__setitem__")
        or shape is None
        or tuple(shape) != tuple(X.shape)
    ):
        raise ValueError(
            f"out must be a writable array or store of shape {tuple(X.shape)}; "
            f"got {type(out).__name__}"
            + f" of shape {shape}" * (shape is not None)
            + "."
        )
    if getattr(out.dtype, "kind", "") != "f":
        raise ValueError(f"out must hold floats; got dtype {out.dtype}.")
    if is_xarray(out) and is_xarray(X):
        labels: Any = ([_coordinate(v, dim) for v in (out, X)] for dim in X.dims)
        if out.dims != X.dims or not all(np.array_equal(*pair) for pair in labels):
            raise ValueError(
                "out must have the dimensions and labels of X, in its order."
            )
    are_arrays = isinstance(out, np.ndarray) and isinstance(X, np.ndarray)
    if out is X or (are_arrays and np.shares_memory(out, X)):
        raise ValueError("out must not be X: an interrupted run would spoil the draws.")


def in_form_of(X: Any, values: Array) -> Any:
    """Give new values the labels of the draws that they replace."""
    return X.copy(deep=False, data=values) if is_data_array(X) else values


def _is_array(value: Any) -> bool:
    has_shape = isinstance(getattr(value, "shape", None), tuple)
    return is_data_array(value) or (
        has_shape and not is_labelled(value) and not is_list(value)
    )


def _is_plain(value: Any) -> bool:
    return not is_labelled(value) and (_is_array(value) or is_list(value))


def _holds_numbers(array: Any) -> bool:
    return is_from(array, "torch") or getattr(array.dtype, "kind", "O") in "biuf"


def _shape(value: Any) -> tuple[int, ...]:
    """Return the shape of an array, or that of a list by its first item."""
    if is_list(value):
        return (len(value), *(_shape(value[0]) if len(value) else ()))
    return tuple(getattr(value, "shape", ()))


def _as_array(value: Any, name: str) -> Any:
    if not _is_array(value) and is_labelled(value):
        raise TypeError(
            f"{name} must be an array, a store or a DataArray of one field; got "
            f"{type(value).__name__}. Pass the variable that holds the field."
        )
    if not _is_array(value):
        return as_floats(value, name)
    if np.isnan(value.shape).any():
        raise ValueError(
            f"The shape of {name} is unknown; call its compute_chunk_sizes()."
        )
    return value


def _only_variable(X: Any, y: Any, names: list[str] | None) -> tuple[Any, Any, Any]:
    """Take the one variable that is wanted out of two dicts or Datasets, unloaded."""
    if isinstance(X, Mapping) and isinstance(y, Mapping):
        wanted = names or list(y)
        if len(wanted) == 1 and wanted[0] in X and wanted[0] in y:
            draws, truth = X[wanted[0]], y[wanted[0]]
            if (
                _is_array(draws)
                and _is_array(truth)
                and is_xarray(draws) == is_xarray(truth)
            ):
                return draws, truth, str(wanted[0])
    return X, y, None


def _names_a_field(y: Any, names: list[str] | None) -> bool:
    """Tell whether ``parameter_names`` leave the whole of y in play."""
    return names is None or names == [getattr(y, "name", None)]


def _n_rows(y: Any) -> int:
    dim = _sim_dim(y, None)
    return y.shape[0] if dim is None else y.sizes[dim]


def _n_parameters(y: Any) -> int:
    try:
        return read_truth(y).theta.shape[1]
    except (TypeError, ValueError, IndexError):
        return 0  # The usual reader names the fault.


def _from_container(paired: Paired, channel_axis: Any) -> PairedFields:
    """Read what was loaded as a field if it is one variable, and else as a vector."""
    variables = paired.layout.variables
    n_sims, n_draws, n_params = paired.draws.shape
    grid = Grid((n_params,), entries=paired.layout.names)
    for name, held in variables.items():
        if len(variables) == 1 and held.shape and len(held.shape) > 1:
            grid = Grid(held.shape, name=name or "theta", dims=held.dims or None)
    draws = np.asarray(paired.draws).reshape(n_sims, n_draws, *grid.shape)
    return PairedFields(
        Store.by_position(draws, "X", sims=True, draws=True),
        Store.by_position(
            paired.theta.reshape(n_sims, *grid.shape), "y", sims=True, draws=False
        ),
        _with_channels(grid, channel_axis),
        paired.source,
        paired,
    )


def _sim_dim(array: Any, known: str | None) -> Any:
    """Return the dimension of the rows: by its name, or the first if none is drawn."""
    if not is_xarray(array) or not array.dims:
        return None
    named = [dim for dim in (known, *SIM_NAMES) if dim in array.dims]
    if named:
        return named[0]
    return None if draw_dims(array, of_prior=True) else array.dims[0]


def _read_rows(array: Any, name: str, sim_dim: str | None) -> tuple[Store, Grid]:
    store = Store.by_position(array, name, sims=True, draws=False)
    if is_xarray(array):
        if (dim := _sim_dim(array, sim_dim)) is None:
            raise ValueError(
                f"Cannot tell which of the dimensions {array.dims} of {name} runs over "
                "the simulations. Call it 'sim'."
            )
        axis = array.dims.index(dim)
        store = Store(
            array, name, axis, (), tuple(k for k in range(array.ndim) if k != axis)
        )
    return store, _grid_of(store)


def _grid_of(store: Store) -> Grid:
    array = store.array
    if not is_xarray(array):
        return Grid(store.shape)
    dims = [array.dims[axis] for axis in store.field_axes]
    coords = tuple(_coordinate(array, dim) for dim in dims)
    name = "theta" if array.name is None else str(array.name)
    return Grid(store.shape, None, name, tuple(map(str, dims)), coords)


def _coordinate(array: Any, dim: Any) -> Array | None:
    if dim not in array.indexes:
        return None
    index = array.indexes[dim]
    values = np.asarray(index)
    return values if values.dtype.kind in "biuf" else np.array([str(v) for v in index])


def _labels(store: Store) -> Any:
    array = store.array
    return (
        dim_labels(array, "", array.dims[store.sim_axis]) if is_xarray(array) else None
    )


def _in_order(store: Store, pairing: Pairing) -> tuple[Store, Any]:
    order = pairing.order(_labels(store), store.name)
    if not isinstance(order, slice):
        dim = store.array.dims[store.sim_axis]
        store = replace(store, array=store.array.isel({dim: order}))
    return store, order


def _field_axes(
    array: Any, grid: Grid, name: str
) -> tuple[tuple[int, ...], tuple[Array | None, ...]]:
    """Find a grid's axes in a DataArray, and the order of the labels along each."""
    dims, n_axes = [str(dim) for dim in array.dims], len(grid.shape)
    if grid.dims is None:
        known = {*SIM_NAMES, *draw_dims(array)}
        free = [axis for axis, dim in enumerate(dims) if dim not in known]
        return tuple(free[-n_axes:]), ()
    if not {*grid.dims} <= {*dims}:
        raise ValueError(
            f"{name} must have the field's dimensions {grid.dims}; got {array.dims}."
        )
    axes = tuple(map(dims.index, grid.dims))
    orders = [
        _order(
            _coordinate(array, array.dims[axis]), wanted, f"{dims[axis]!r} in {name}"
        )
        for axis, wanted in zip(axes, grid.coords or [None] * n_axes, strict=True)
    ]
    return axes, tuple(orders)


def _order(held: Array | None, wanted: Array | None, what: str) -> Array | None:
    if held is None or wanted is None or np.array_equal(held, wanted):
        return None
    is_text = [labels.dtype.kind == "U" for labels in (held, wanted)]
    if len(held) == len(wanted) == len(np.unique(wanted)) and is_text[0] == is_text[1]:
        order = np.argsort(held)[np.argsort(np.argsort(wanted))]
        if is_text[0]:
            agree = np.array_equal(held[order], wanted)
        else:  # One of them may have been stored in single precision.
            spacing = np.diff(np.sort(wanted.astype(float))).min(initial=np.inf)
            reach = np.minimum(1e-6 * np.abs(wanted), spacing / 10)
            agree = bool(np.all(np.abs(held[order] - wanted.astype(float)) <= reach))
        if agree:
            return order
    raise ValueError(
        f"The labels of {what} must be those of the field, {wanted[:3].tolist()} and "
        f"so on ({len(wanted)} in all); got {held[:3].tolist()} ({len(held)})."
    )


def _leading_axes(
    array: Any, field: tuple[int, ...], sim_dim: str | None
) -> tuple[int | None, tuple[int, ...]]:
    rest = [dim for axis, dim in enumerate(array.dims) if axis not in field]
    sims = [dim for dim in rest if dim in (sim_dim, *SIM_NAMES)]
    drawn = [dim for dim in draw_dims(array) if dim in rest and dim not in sims]
    unknown = [dim for dim in rest if dim not in (*sims, *drawn)]
    if unknown and not drawn:
        drawn = [unknown.pop()]
    sims += unknown
    if not drawn or len(sims) > 1:
        raise ValueError(
            f"Cannot tell which of the dimensions {tuple(rest)} of X run over "
            "simulations and draws. Call them 'sim', 'draw' and, if any, 'chain'."
        )
    sim = array.dims.index(sims[0]) if sims else None
    return sim, tuple(map(array.dims.index, drawn))


def _named(grid: Grid, names: list[str] | None) -> Grid:
    if names is None:
        return grid
    if len(names) == 1:
        return replace(grid, name=names[0])
    if len(grid.shape) > 1:
        raise ValueError(
            f"parameter_names must be one name for a field of shape {grid.shape}; got "
            f"{len(names)}."
        )
    return replace(grid, entries=check_names(None, names, grid.size))


def _with_channels(grid: Grid, channel_axis: Any) -> Grid:
    PIXELS.check(grid.size, "skcalib")
    if channel_axis is None:
        return grid
    n_axes = len(grid.shape)
    if isinstance(channel_axis, str) and channel_axis in (grid.dims or ()):
        channel_axis = (grid.dims or ()).index(channel_axis)
    is_axis = isinstance(channel_axis, Integral) and not isinstance(channel_axis, bool)
    if n_axes < 2 or not is_axis or not -n_axes <= channel_axis < n_axes:
        named = f" or one of {grid.dims}" * bool(grid.dims)
        raise ValueError(
            f"channel_axis must be an axis of one field{named}, which has shape "
            f"{grid.shape} and needs another axis too; got {channel_axis!r}."
        )
    grid = replace(grid, channel_axis=int(channel_axis) % n_axes)
    CHANNELS.check(grid.n_channels, "skcalib")
    return grid
