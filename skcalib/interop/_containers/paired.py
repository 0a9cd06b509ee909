"""The one path by which every check, metric and calibrator reads simulations."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from skcalib._core.draws.sampler_stats import STATS, stats_of, with_stats
from skcalib._core.notes import silenced, warn
from skcalib._core.random import make_rng
from skcalib._core.typing import Array, RandomState
from skcalib._core.validation import (
    as_floats,
    check_draws,
    check_finite,
    check_names,
    check_rows,
    check_sample_weight,
    given_names,
)
from skcalib.interop._containers.data.many import DataSets, read_data_sets
from skcalib.interop._containers.datasets import is_data_array, is_xarray
from skcalib.interop._containers.fits import Fits
from skcalib.interop._containers.kinds import as_dicts, is_list
from skcalib.interop._containers.labels import Pairing, row_labels, sim_names
from skcalib.interop._containers.lengths import resample_fits, stack_fits
from skcalib.interop._containers.libraries import is_labelled
from skcalib.interop._containers.tables import Table, as_table, is_frame, is_series
from skcalib.interop._containers.truth import Truth, read_truth
from skcalib.interop._containers.variables import (
    Layout,
    check_same_order,
    group_columns,
)
from skcalib.interop._containers.weights import carried_weights, from_logs


@dataclass
class Source:
    """Where draws came from, so that other values can follow them."""

    fits: Fits
    layout: Layout
    pairing: Pairing

    def at_truth(self, values: Any, name: str, n_sims: int) -> tuple[Array, Layout]:
        """Return other variables (n_sims, k) in the truth's order, and their layout."""
        found, layout, labels = _read(values, None, name=name)
        return check_rows(found, name, n_sims)[self.pairing.order(labels, name)], layout

    def rows(self, values: Any, name: str, n_sims: int) -> Any:
        """Return a number for each simulation in the order of the truth."""
        if not is_labelled(values):
            return values
        found = self.at_truth(values, name, n_sims)[0]
        return found[:, 0] if found.shape[1] == 1 else found

    def data(self, data: Any, n_sims: int) -> DataSets:
        """Return the simulated data in the order of the truth."""
        sets = read_data_sets(data, "data", n_sims)
        return sets.take(self.pairing.order(sets.labels, "data"))

    def beside(
        self, values: Any, name: str, n_sims: int, layout: Layout | None = None
    ) -> Any:
        """Read values at each draw as (n_sims, n_draws, k), or as a ragged list."""
        fits = self.fits
        axes = tuple(axis for axis in fits.axes if axis != "param")
        axes = axes if "sim" in axes else ("sim", *axes)
        if is_frame(values) and len(table := as_table(values)) == n_sims:
            other = Fits(wide(table), ("sim", "draw"), row_labels(table))
        else:
            other = Fits.of(
                values,
                layout.wanted if layout else None,
                n_sims,
                axes,
                fits.sim_dim if fits.is_list else None,
            )
        other.pair(self.pairing, name)
        moved = [fits.moves_draws(self.layout.wanted), other.moves_draws(None)]
        if (
            fits.is_resampled
            or (other.labels is None and not isinstance(fits.rows, slice))
            or (any(moved) and not (fits.labels_draws() and other.labels_draws()))
        ):
            raise ValueError(
                f"The draws are sorted by their labels or resampled, and {name} cannot "
                "follow without the same labels for simulations, chains and draws. "
                + (
                    "Store the weights beside the draws, and pass the name of their "
                    'column or variable, as weights="weight".'
                    if name == "weights"
                    else "Label both alike, or compute it from what as_draws returns."
                )
            )
        try:
            return other.read(layout or Layout({}), n_sims)
        except ValueError as error:
            raise ValueError(f"Cannot read {name}. {error}") from None


def stack_source(
    source: Source,
    n_sims: int | None,
    weights: Any = None,
    *,
    are_logs: bool = False,
    n_draws: int | None = None,
    random_state: RandomState = 0,
) -> Array:
    """Return finite, equally weighted draws (n_sims, n_draws, n_params)."""
    fits, layout = source.fits, source.layout
    values = fits.read(layout, n_sims)
    n_sims = len(values)
    # Checked first, since thinning or resampling could hide a failed fit.
    check_finite(np.array([np.abs(fit).max(initial=0) for fit in values]), "draws")
    stats = fits.stats(n_sims)
    if weights is None:
        weights, are_logs = carried_weights(fits.containers, layout.wanted) or (
            None,
            False,
        )
    if weights is None:
        is_stacked = isinstance(values, np.ndarray) and n_draws is None and values.size
        return with_stats(values if is_stacked else stack_fits(values, n_draws), stats)
    if isinstance(weights, str):
        rows = fits.read_weights(weights, n_sims, logs=are_logs)
    else:
        rows = source.beside(weights, "weights", n_sims)
        rows = [from_logs(row) for row in rows] if are_logs else rows
    fits.is_resampled = True
    X = resample_fits(values, rows, n_draws, make_rng(random_state, "as_draws"))
    if stats is not None:  # Resampling leaves chains of unequal lengths.
        stats = np.where(np.array(STATS) == "n_chains", np.nan, stats)
    return with_stats(X, stats)


@dataclass
class Paired:
    """Checked draws and truths, with which other arguments are paired."""

    draws: Array  # (n_sims, n_draws, n_params)
    theta: Array  # (n_sims, n_params)
    names: list[str]
    layout: Layout  # Its names are None if the user gave none.
    stats: Array
    is_flat: bool  # Whether the draws came as (n_sims, n_draws).
    source: Source

    @property
    def keeps_rows(self) -> bool:
        """Whether the fits came in the order of the truth."""
        return isinstance(self.source.fits.rows, slice)

    def rows(self, values: Any, name: str) -> Any:
        """Return a number for each simulation in the order of the truth."""
        return self.source.rows(values, name, len(self.theta))

    def parameters(self, values: Any, name: str) -> Any:
        """Return something of the truth's form, in the order of its rows and names."""
        if not is_labelled(values):
            return values
        like = (
            self.layout
            if self.layout.names and _read(values, None, name=name).layout.names
            else None
        )
        theta, _, labels = _read(values, None, like, name)
        return theta[self.source.pairing.order(labels, name)]

    def at_truth(self, values: Any, name: str) -> tuple[Array, Layout]:
        """Return other variables (n_sims, k) in the truth's order, and their layout."""
        return self.source.at_truth(values, name, len(self.theta))

    def sample_weight(self, values: Any) -> Array | None:
        """Return checked weights (n_sims,), or None."""
        return check_sample_weight(self.rows(values, "sample_weight"), len(self.theta))

    def at_draws(self, values: Any, name: str, layout: Layout | None = None) -> Any:
        """Return one number at each draw, or (n_sims, n_draws, k) for a ``layout``."""
        source = self.source
        as_given = (
            isinstance(source.fits.held, np.ndarray) and source.fits.labels is None
        )
        if layout is None and as_given and not is_labelled(values):
            return values
        rows = source.beside(values, name, len(self.theta), layout)
        if isinstance(rows, list):
            with silenced():  # The draws have been thinned alike.
                rows = stack_fits(rows)
        return rows[..., 0] if layout is None and rows.shape[2] == 1 else rows

    def data(self, data: Any) -> DataSets:
        """Return the simulated data in the order of the truth."""
        return self.source.data(data, len(self.theta))


def read_simulations(
    X: Any,
    y: Any,
    *,
    parameter_names: Any = None,
    like: Layout | None = None,
    min_sims: int = 1,
    min_draws: int = 1,
) -> Paired:
    """Read draws and truths from anything that `as_draws` takes.

    ``parameter_names`` pick from the names of ``y``, or else replace them. ``like``
    gives the names and the order that an estimator was fitted on.
    """
    if isinstance(X, Paired):
        check_draws(X.draws, X.theta, min_sims=min_sims, min_draws=min_draws)
        return X
    X, y = (list(x) if isinstance(x, Iterator) else x for x in (X, y))
    names = given_names(None, parameter_names)
    y = as_dicts(y)
    if names or is_labelled(y) or (like and like.names):
        X = as_dicts(X)
    is_plain = not is_labelled(X) and not are_unequal(X)
    if y is None or (is_plain and not is_labelled(y)):
        values = X if y is None else as_floats(X, "X")
        draws, theta = check_draws(values, y, min_sims=min_sims, min_draws=min_draws)
        listed = check_names(None, names, theta.shape[1])
        layout = Layout.from_names(listed) if names else Layout({})
        source = Source(Fits(draws, ("sim", "draw")), layout, Pairing(None, "y", False))
        stats = stats_of(X, len(theta))
        return Paired(draws, theta, listed, layout, stats, values.ndim == 2, source)

    (theta, layout, labels), names = _read_y(y, names, like, is_plain)
    pairing, n_sims = Pairing(labels, "y"), len(theta)
    if is_plain or _is_wide(X, layout, theta.shape):
        values = as_floats(X, "X") if is_plain else wide(as_table(X))
        values = np.atleast_1d(values)  # Its shape is checked below.
        fits = Fits(values, ("sim", "draw"), row_labels(X)).pair(pairing, "X")
        values, stats = values[fits.rows], stats_of(X, n_sims)
        source, is_flat = Source(fits, layout, pairing), values.ndim == 2
    else:
        fits = Fits.of(X, layout.wanted, n_sims).pair(pairing, "X")
        if layout.names is None and fits.has_columns():
            layout = _by_position(fits, layout, theta.shape[1])
        if like is not None and len(like.coordinates) == theta.shape[1]:
            layout = layout.following(like.coordinates)
        source = Source(fits, layout, pairing)
        values = stack_source(source, n_sims)
        stats, is_flat = stats_of(values, n_sims), _is_flat(X)
    pairing.may_move = fits.labels is not None and fits.labels.name is not None
    draws, theta = check_draws(values, theta, min_sims=min_sims, min_draws=min_draws)
    if names is not None:
        layout = Layout.from_names(check_names(None, names, theta.shape[1]))
    layout = layout.following(fits.coordinates)
    numbered = given_names(y) if layout.names is None and is_frame(y) else None
    listed = check_names(None, layout.names or numbered, theta.shape[1])
    return Paired(draws, theta, listed, layout, stats, is_flat, source)


def holds_simulations(X: Any, like: Layout) -> bool:
    """Tell from its shapes whether a dict is (n_sims, n_draws, ...) of a layout."""
    if like.names is None or not isinstance(X, Mapping) or is_xarray(X):
        return False
    try:
        Fits.of(X, like.wanted, None).read(like, None)
    except ValueError:
        return False
    return True


def _read_y(
    y: Any, names: list[str] | None, like: Layout | None, is_plain: bool
) -> tuple[Truth, list[str] | None]:
    """Return the truth, and any names that are to replace its own."""
    if like is not None and like.names is not None:
        return _read(y, None, like), None
    if names is None or not is_labelled(y):
        return _read(y, names), None
    try:
        truth = _read(y, names)
    except ValueError:
        truth = _read(y, None)
        if len(names) != truth.theta.shape[1]:
            raise
        check_same_order(names, truth.layout.names, "y")
        return truth, names
    if is_plain and not is_xarray(y):  # Its columns could follow either order.
        check_same_order(truth.layout.names, _own_names(y), "y")
    return truth, None


def _own_names(y: Any) -> list[str] | None:
    return list(as_table(y).variables(None)) if is_frame(y) else None


def _read(
    y: Any, names: list[str] | None, like: Layout | None = None, name: str = "y"
) -> Truth:
    try:
        return read_truth(y, names, like=like)
    except ValueError as error:
        raise ValueError(f"Cannot read {name}. {error}") from None


def are_unequal(X: Any) -> bool:
    """Tell whether a list of arrays holds fits of unequal lengths."""
    if not is_list(X) or any(map(np.isscalar, X)):
        return False
    return len({None if fit is None else np.size(as_floats(fit, "X")) for fit in X}) > 1


def _is_flat(X: Any) -> bool:
    """Tell whether labelled draws are, as an array, (n_sims, n_draws)."""
    if is_list(X):
        return all((is_series(x) or is_data_array(x)) and len(x.shape) == 1 for x in X)
    return is_data_array(X) and X.ndim == 2


def _is_wide(X: Any, layout: Layout, shape: tuple[int, ...]) -> bool:
    """Tell whether a DataFrame is (n_sims, n_draws) of a single parameter."""
    if not is_frame(X):
        return False
    table = as_table(X)
    is_named = {*group_columns([*table.columns])} & {*(layout.wanted or ())}
    is_long = any(table.get(name) is not None for name in sim_names(None))
    return not is_named and (len(table) == shape[0] or not is_long)


def wide(table: Table) -> Array:
    """Return a table with a column for each draw as (n_sims, n_draws)."""
    columns = [as_floats(v, repr(name)) for name, v in table.variables(None).items()]
    if not columns:
        raise ValueError("The table of draws has no columns of values.")
    return np.column_stack(columns)


def _by_position(fits: Fits, layout: Layout, n_params: int) -> Layout:
    """Give an unnamed truth the names of the draws' columns, if all fits agree."""
    own = fits.own_layout()
    if own.names is None or len(own.variables) == 1 or len(own.names) != n_params:
        return layout
    for fit in fits.containers[1:]:
        if (names := Fits([fit], fits.axes).own_layout().names) != own.names:
            raise ValueError(
                f"The columns of X must come in the order {own.names} in every fit, "
                f"since y has no names to match them with; got {names}."
            )
    warn(
        f"y has no names, so its columns are taken to be {own.names}, as in X. Pass "
        "parameter_names= to match them by name.",
        stacklevel=5,
    )
    return own
