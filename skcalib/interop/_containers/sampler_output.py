"""Read what a user's sampler returns."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from skcalib._core.typing import Array
from skcalib.interop._containers.coordinates import Coordinates
from skcalib.interop._containers.datasets import is_xarray, to_dataset
from skcalib.interop._containers.kinds import as_dicts, is_mcmc
from skcalib.interop._containers.libraries import (
    is_labelled,
    read_variables,
    simplified,
)
from skcalib.interop._containers.posterior import ONE_FIT, weighted
from skcalib.interop._containers.tables import (
    ROW_MARKS,
    Table,
    frame_like,
    is_frame,
    is_series,
)
from skcalib.interop._containers.variables import (
    Layout,
    group_columns,
    layout_of,
    to_floats,
)
from skcalib.interop._containers.weights import is_weight_name

_HINT = (
    "A sampler returns (n_draws, n_params), or a dict of (n_draws, ...). Join chains "
    "one after another; for emcee, get_chain().swapaxes(0, 1).reshape(-1, n_params)."
)


def as_posterior(output: Any, names: Sequence[str] | None) -> Array:
    """Return one fit, in any container, as a new array (n_draws, n_params).

    Named variables are put in the order of ``names``, and others are left out. An
    array is taken to be in that order already. The values may be NaN.
    """
    return read_fit(output, names)[0]


def read_fit(
    output: Any, names: Sequence[str] | None, known: Coordinates = ()
) -> tuple[Array, Coordinates]:
    """Return what `as_posterior` does, matched to any ``known`` labels, and its own."""
    if names is not None and (columns := _plain_columns(output, names)) is not None:
        return columns, ()
    if output is None:
        raise ValueError(f"The sampler returned None. {_HINT}")
    layout = layout_of(None if names is None else tuple(names)).following(known)
    output = simplified(as_dicts(output) if layout.names else output, ONE_FIT)
    found = read_variables(output, ONE_FIT, layout.wanted)
    values = weighted(output, layout.gather(found, hint=_HINT), layout.wanted)
    return values.copy(), layout.coordinates_in(found)


def in_form_of_fit(
    draws: Array, fit: Any, names: Sequence[str], known: Coordinates = ()
) -> Any:
    """Undo `read_fit` for any number of draws: label them as the sampler's ``fit``.

    Chains and other variables are not kept.
    """
    if not is_labelled(fit) or is_series(fit):
        return draws[:, 0] if np.ndim(fit) == 1 else draws
    if is_xarray(fit):
        return to_dataset(draws, list(names), read_fit(fit, names, known)[1] or known)
    held = simplified(fit.get_samples() if is_mcmc(fit) else fit, ONE_FIT)
    held = held.columns if isinstance(held, Table) else held
    new = dict(zip(names, draws.T, strict=True))
    if isinstance(held, Mapping) and not any(map(is_labelled, held.values())):
        wanted = layout_of(tuple(names)).wanted
        shapes = {
            key: np.shape(values)[1:]
            for key, values in held.items()
            if wanted is None or {*group_columns([str(key)])} <= {*wanted}
        }
        new = _spread(draws, shapes, names, known) or new
    return frame_like(fit, new) if is_frame(fit) else new


def _spread(
    draws: Array,
    shapes: dict[Any, tuple[int, ...]],
    names: Sequence[str],
    known: Coordinates,
) -> dict[Any, Array] | None:
    """Return draws as variables of these shapes, if they fill them all."""
    sizes = [prod(shape) for shape in shapes.values()]
    if sum(sizes) != len(names):
        return None
    parts = np.split(np.arange(len(names)), np.cumsum(sizes)[:-1])
    places = {k: p.reshape(shapes[k]) for k, p in zip(shapes, parts, strict=True)}
    # One draw in which each number is its own position shows where the reader puts it.
    numbered = {key: place[None] + 0.5 for key, place in places.items()}
    columns = np.argsort(read_fit(numbered, names, known)[0][0])
    return {key: draws[:, columns[place]] for key, place in places.items()}


def _read(output: Any, layout: Layout) -> Array:
    found = read_variables(output, ONE_FIT, layout.wanted)
    return layout.gather(found, hint=_HINT)


def _plain_columns(output: Any, names: Sequence[str]) -> Array | None:
    """Read the commonest outputs in a few microseconds; return None for others."""
    if _is_floats(output):
        if output.shape[1:] == (len(names),) or output.ndim == len(names) == 1:
            return output.reshape(-1, len(names)).copy()
    elif type(output) is dict and output and all(map(_is_numbers, output.values())):
        if _has_bookkeeping(tuple(output)):
            return None
        shapes = tuple([(key, values.shape[1:]) for key, values in output.items()])
        keys, columns = _find_columns(tuple(names), shapes)
        parts = [output[key] for key in keys]
        if len({len(part) for part in parts}) == 1 and (n_draws := len(parts[0])):
            parts = [to_floats(part, "draws").reshape(n_draws, -1) for part in parts]
            return np.concatenate(parts, axis=1).take(columns, axis=1)
    return None


@lru_cache(maxsize=8)
def _has_bookkeeping(keys: tuple[Any, ...]) -> bool:
    return any(key in ROW_MARKS or is_weight_name(str(key)) for key in keys)


@lru_cache(maxsize=8)
def _find_columns(
    names: tuple[str, ...], shapes: tuple[tuple[Any, tuple[int, ...]], ...]
) -> tuple[list[Any], Array]:
    """Return the keys that hold the names, and their columns when side by side.

    They are found by reading a single draw in which each number is its own position.
    """
    sizes = [prod(shape) for _, shape in shapes]
    owners = np.repeat(np.arange(len(shapes)), sizes)
    parts = np.split(np.arange(len(owners)), np.cumsum(sizes)[:-1])
    draw = {
        k: p.reshape(1, *shape) for (k, shape), p in zip(shapes, parts, strict=True)
    }
    positions = _read(draw, layout_of(names))[0].astype(int)
    used = np.unique(owners[positions])
    columns = np.flatnonzero(np.isin(owners, used)).searchsorted(positions)
    return [shapes[j][0] for j in used], columns


def _is_numbers(values: Any) -> bool:
    return (
        type(values) is np.ndarray and values.dtype.kind in "biuf" and values.ndim > 0
    )


def _is_floats(values: Any) -> bool:
    return type(values) is np.ndarray and values.dtype.char in "df" and values.ndim > 0
