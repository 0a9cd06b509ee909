"""Read what a user's sampler returns."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from skcalib._core.typing import Array
from skcalib.interop._containers import read_variables
from skcalib.interop._variables import Layout

_HINT = (
    "A sampler returns (n_draws, n_params), or a dict of (n_draws, ...). Join chains "
    "one after another; for emcee, get_chain().swapaxes(0, 1).reshape(-1, n_params)."
)


def as_posterior(output: Any, names: Sequence[str] | None) -> Array:
    """Return one fit, in any container, as a new array (n_draws, n_params).

    Named variables are put in the order of ``names``, and others are left out. An
    array is taken to be in that order already. The values may be NaN.
    """
    if names is not None and (columns := _plain_columns(output, names)) is not None:
        return columns
    if output is None:
        raise ValueError(f"The sampler returned None. {_HINT}")
    layout = layout_of(None if names is None else tuple(names))
    found = read_variables(output, ("draw", "param"), layout.wanted)
    return layout.gather(found, hint=_HINT).copy()


def _plain_columns(output: Any, names: Sequence[str]) -> Array | None:
    """Read the commonest outputs in a microsecond or two; return None for others."""
    if _is_floats(output):
        if output.shape[1:] == (len(names),) or output.ndim == len(names) == 1:
            return output.reshape(-1, len(names)).copy()
    elif type(output) is dict:
        columns: list[Any] = [output.get(name) for name in names]
        if all(_is_floats(c) and c.shape == columns[0].shape[:1] for c in columns):
            return np.array(columns).T
    return None


def _is_floats(values: Any) -> bool:
    return type(values) is np.ndarray and values.dtype.char in "df" and values.ndim > 0


@lru_cache(maxsize=8)
def layout_of(names: tuple[str, ...] | None) -> Layout:
    """Return the layout of some names; the default ``theta[j]`` only give a size."""
    if names is None:
        return Layout({})
    layout = Layout.from_names(names)
    if names == tuple(f"theta[{j}]" for j in range(len(names))):
        return Layout(layout.variables)
    return layout
