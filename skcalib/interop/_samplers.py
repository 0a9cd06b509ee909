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
    is_clean = type(output) is np.ndarray and output.dtype.char in "df"
    if is_clean and names is not None and output.shape[1:] == (len(names),):
        return output.copy()
    if output is None:
        raise ValueError(f"The sampler returned None. {_HINT}")
    layout = layout_of(None if names is None else tuple(names))
    found = read_variables(output, ("draw", "param"), layout.wanted)
    return layout.gather(found, hint=_HINT).copy()


@lru_cache(maxsize=8)
def layout_of(names: tuple[str, ...] | None) -> Layout:
    """Return the layout of some names; the default ``theta[j]`` only give a size."""
    if names is None:
        return Layout({})
    layout = Layout.from_names(names)
    if names == tuple(f"theta[{j}]" for j in range(len(names))):
        return Layout(layout.variables)
    return layout
