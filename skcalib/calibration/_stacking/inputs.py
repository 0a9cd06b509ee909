"""Read the draws and log densities of several methods."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from skcalib._core.draws.summaries import check_are_draws
from skcalib._core.typing import Array
from skcalib._core.validation import (
    as_floats,
    check_finite,
    check_log_values,
    check_magnitude,
)
from skcalib.calibration._acceptance import EACH_PARAMETER
from skcalib.diagnostics import MIN_SIMS
from skcalib.interop import (
    Fits,
    Layout,
    Paired,
    Pairing,
    Places,
    find_places,
    is_frame,
    is_labelled,
    is_list,
    read_posterior,
    read_simulations,
)

Method = str | int
_FORMS = (
    "X must be a dict with the draws of each method, a list with such a dict for each "
    "simulation, or an array (n_sims, n_methods, n_draws, n_params)"
)


def by_method(X: Any, methods: Sequence[Method] | None = None) -> dict[Method, Any]:
    """Return each method's draws, in the order of ``methods`` if those are known."""
    if "method" in getattr(X, "dims", ()):
        labels = X["method"].values.tolist()
        if len({*labels}) < len(labels):
            raise ValueError(f"The methods of X must be distinct; got {labels}.")
        held = {key: X.isel(method=k, drop=True) for k, key in enumerate(labels)}
    elif isinstance(X, Mapping) and not hasattr(X, "attrs"):
        held = dict(X)
    elif is_list(X) and len(X) and all(isinstance(row, dict) for row in X):
        keys = list(X[0])
        rows = [_matched(row, keys, f"X[{i}]") for i, row in enumerate(X)]
        held = {key: [row[key] for row in rows] for key in keys}
    else:
        held = _split_array(X, methods)
    if methods is not None:
        return _matched(held, methods, "X")
    if len(held) < 2 or not all(isinstance(key, str | Integral) for key in held):
        raise ValueError(
            "X must hold at least 2 methods, named by strings or integers; got "
            f"{list(held)}."
        )
    return {str(k) if isinstance(k, str) else int(k): v for k, v in held.items()}


def _split_array(X: Any, methods: Sequence[Method] | None) -> dict[Method, Any]:
    if is_labelled(X):
        raise ValueError(
            f"{_FORMS}; got a labelled {type(X).__name__}. Put each method's draws in "
            'a dict, or call the xarray dimension that runs over them "method".'
        )
    values = as_floats(X, "X")
    if values.ndim != 4:
        raise ValueError(
            f"{_FORMS}; got shape {values.shape}. For one posterior pass a dict or "
            "X[None], and for one parameter X[..., None]."
        )
    keys = range(values.shape[1]) if methods is None else methods
    if len(keys) != values.shape[1]:
        raise ValueError(
            f"The second axis of X must run over the methods {list(keys)}; got shape "
            f"{values.shape}."
        )
    return dict(zip(keys, values.swapaxes(0, 1), strict=True))


def _matched(
    held: Mapping[Any, Any], methods: Sequence[Any], name: str
) -> dict[Any, Any]:
    if {*held} != {*methods}:
        raise ValueError(
            f"{name} must hold the methods {list(methods)}, in any order; got "
            f"{list(held)}."
        )
    return {key: held[key] for key in methods}


@contextmanager
def naming(method: Method) -> Iterator[None]:
    """Say in an error which method's input caused it."""
    try:
        yield
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"In method {method!r}: {error}") from None


class Candidates(NamedTuple):
    """Each method's draws, in the order of the truth's rows and parameters."""

    methods: list[Method]
    paired: list[Paired]
    lead: Paired  # The one with the most labels, with which other arguments are paired.

    def weighted(self, sample_weight: Any) -> tuple[list[Array], Array, Array, Any]:
        """Return the draws, truths, shares and index of the rows that have a weight."""
        weight = self.lead.sample_weight(sample_weight)
        weight = np.ones(len(self.lead.theta)) if weight is None else weight
        weight = weight / weight.max()
        if np.count_nonzero(weight) < MIN_SIMS:
            raise ValueError(
                f"At least {MIN_SIMS} simulations need a positive sample_weight; got "
                f"{np.count_nonzero(weight)}. Use a proposal closer to the prior."
            )
        rows = slice(None) if weight.all() else np.flatnonzero(weight)
        draws = [paired.draws[rows] for paired in self.paired]
        return draws, self.lead.theta[rows], weight[rows] / weight.sum(), rows

    def log_prob(self, values: Any, rows: Any) -> Array:
        """Return the log densities (n_rows, n_methods) at some rows' truths."""
        name, n_sims = "log_prob_true", len(self.lead.theta)
        if isinstance(values, Mapping):
            columns = []
            for key, column in _matched(values, self.methods, name).items():
                with naming(key):
                    column = self.lead.rows(column, name)
                    columns.append(check_log_values(column, name, (n_sims,)))
            values = np.column_stack(columns)
        elif is_frame(values):
            values, layout = self.lead.at_truth(values, name)
            held = layout.names or map(str, range(values.shape[1]))
            table = dict(zip(held, values.T, strict=True))
            table = _matched(table, [str(key) for key in self.methods], name)
            values = np.column_stack(list(table.values()))
        elif is_labelled(values):
            raise ValueError(
                f"{name} must be a dict or a table with a key for each method, or an "
                f"array (n_sims, n_methods); got a labelled {type(values).__name__}."
            )
        values = check_log_values(values, name, (n_sims, len(self.methods)))
        if len(bad := np.arange(n_sims)[rows][~np.isfinite(values[rows].max(axis=1))]):
            raise ValueError(
                f"In simulation {bad[0]} (counting from 0), {name} is +inf, or -inf "
                f"for every method. Leave {name} out, to score the draws alone."
            )
        return values[rows].astype(np.float64)


def read_candidates(
    held: dict[Method, Any], y: Any, *, like: Layout | None = None, **options: Any
) -> Candidates:
    """Pair each method's draws with the truth, and hold their labels to one order."""
    y = list(y) if isinstance(y, Iterator) else y
    pairing, found = Pairing(None), []
    for method, X in held.items():
        with naming(method):
            paired = read_simulations(X, y, like=like, **options)
            check_are_draws(paired.draws, paired.theta)
            check_magnitude(paired.draws, "X")
        EACH_PARAMETER.check(len(paired.names), "Scoring several methods")
        # Where y has no labels, the first method that has some settles them.
        fits, layout = paired.source.fits, paired.source.layout
        pairing.check(fits.labels and fits.labels.take(fits.rows), f"X[{method!r}]")
        if layout.names or fits.coordinates:
            known = like.coordinates if like else ()
            like = layout.following(known or fits.coordinates)
        found.append(paired)
    check_magnitude(found[0].theta, "y")
    named = max(found, key=lambda p: p.layout.names is not None)
    layout = named.layout.following(max((p.layout.coordinates for p in found), key=len))
    found = [replace(p, layout=layout, names=named.names) for p in found]
    lead = max(found, key=lambda p: p.source.fits.labels is not None)
    return Candidates(list(held), found, lead)


class Given(NamedTuple):
    """One method's draws without a truth, and the form in which they came."""

    fits: Any  # (n_sims, n_draws, n_params), or a list if they differ in length.
    shape: tuple[int, ...] | None  # That of the input's values, if they have one.
    is_single: bool
    places: Places | None

    def restore(self, fits: list[Array]) -> Any:
        """Return new draws, as many as these, in the same form."""
        values = fits if self.shape is None else np.reshape(fits, self.shape)
        if self.places is None:
            return values
        return self.places.replace(values, "X", lambda v: v.mean(axis=0), stacklevel=3)


def read_given(
    held: dict[Method, Any], layout: Layout, names: list[str], widths: list[int | None]
) -> list[Given]:
    """Read each method's draws of the same posteriors.

    A method has a width if it was fitted as (n_sims, n_draws) of one parameter.
    """
    held = {k: list(X) if isinstance(X, Iterator) else X for k, X in held.items()}
    pairing, found = Pairing(None), []
    for (method, X), width in zip(held.items(), widths, strict=True):
        with naming(method):
            found.append(given := _read_one(X, layout, names, width))
        if given.places is not None and not given.is_single:
            labels = Fits.of(X, layout.wanted, None).labels
            pairing.check(labels, f"X[{method!r}]")
    if layout.names is None and not layout.coordinates:
        _check_same_names(held, found)
    counts = ["one posterior" if g.is_single else len(g.fits) for g in found]
    if len({*counts}) > 1:
        raise ValueError(
            "Every method needs draws for the same simulations; their numbers are "
            f"{dict(zip(held, counts, strict=True))}."
        )
    return found


def _check_same_names(held: dict[Method, Any], found: list[Given]) -> None:
    """Refuse labels that disagree, where parameters are read by position."""
    seen: dict[Method, Any] = {}
    for (method, X), given in zip(held.items(), found, strict=True):
        if given.places is None or given.places.is_array:
            continue
        if given.is_single:
            layout = read_posterior(X, "X").layout
        else:
            layout = Fits.of(X, None, None).own_layout()
        labels = [elements.labels for elements in layout.variables.values()]
        seen[method] = layout.names or labels
    if len({str(names) for names in seen.values()}) > 1:
        raise ValueError(
            "The methods must hold the parameters in one order, since fit saw no names "
            f"to match them with; got {seen}. Pass parameter_names=."
        )


def _read_one(X: Any, layout: Layout, names: list[str], width: int | None) -> Given:
    places = find_places(X, layout, names, "X", flat=width is not None)
    values = as_floats(X, "X") if places is None else places.values()
    shape, is_single = None, False
    if not isinstance(values, list):
        shape = values.shape
        is_flat = width is not None and (places is None or places.is_array)
        if is_flat and values.ndim == 2 and shape[1] != width:
            raise ValueError(
                f"A 2-D X is (n_sims, {width}), as in fit; got shape {shape}. For "
                "another number of draws pass X[..., None], or a 1-D array for one "
                "posterior."
            )
        if values.ndim == 1 or (is_flat and values.ndim == 2):
            values = values[..., None]
        is_single = values.ndim == 2
        values = values[None] if is_single else np.atleast_1d(values)
    if not len(values) or any(
        fit.shape[1:] != (len(names),) or len(fit) < 2 for fit in values
    ):
        raise ValueError(
            f"X must be (n_sims, n_draws, {len(names)}), or (n_draws, {len(names)}) "
            f"for one posterior, with at least 2 draws; got shape {shape or 'ragged'}."
        )
    check_finite(np.array([np.abs(fit).max() for fit in values]), "X")
    return Given(values, shape, is_single, places)
