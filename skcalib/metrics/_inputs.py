"""Checks and splits of input that several metrics share."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils.parallel import Parallel, delayed

from skcalib._core.blocks import row_blocks
from skcalib._core.draws.precision import match_precision
from skcalib._core.typing import Array
from skcalib._core.validation import as_floats, check_sample, match_columns


def check_samples(
    draws: Any,
    reference: Any,
    *,
    min_draws: int = 2,
    names: tuple[str, str] = ("draws", "reference"),
) -> tuple[Array, Array]:
    """Return two float64 samples (n, n_params), with columns in the second's order."""
    first = check_sample(draws, names[0], min_draws=min_draws)
    second = check_sample(reference, names[1], min_draws=min_draws)
    if has_names(draws) and has_names(reference):
        columns = [str(column) for column in reference.columns]
        first = first[:, match_columns(draws, columns, names[0])]
    if first.shape[1] != second.shape[1]:
        wide = any(len(sample) < sample.shape[1] for sample in (first, second))
        hint = " If parameters come first, transpose that sample." * wide
        if second.shape == (len(first), 1):
            hint += " Draws of simulations need three axes; pass draws[..., None]."
        raise ValueError(
            f"{names[0]} and {names[1]} must both be (n_draws, n_params), with the "
            f"same n_params; got shapes {first.shape} and {second.shape}.{hint}"
        )
    first, second = match_precision(first, second)
    return first.astype(np.float64), second.astype(np.float64)


def has_names(table: Any) -> bool:
    """Tell whether ``table`` is a DataFrame whose columns are more than numbered."""
    return any(isinstance(column, str) for column in getattr(table, "columns", ()))


def map_rows(
    function: Callable[..., Array],
    draws: Array,
    theta: Array,
    n_jobs: int | None,
    **settings: Any,
) -> Array:
    """Apply ``function(draws, theta)``, one value a simulation, in parallel blocks."""
    blocks = row_blocks(len(draws), draws[0].size)
    parts = Parallel(n_jobs=n_jobs)(
        delayed(function)(draws[rows], theta[rows], **settings) for rows in blocks
    )
    return np.concatenate(parts)


def check_sample_list(samples: Any, name: str) -> list[Any]:
    """Return a list of samples, from a list of them or from a 3-D array."""
    if not isinstance(samples, list | tuple):
        samples = as_floats(samples, name)
        if samples.ndim != 3:
            raise ValueError(
                f"{name} must be a list of samples, or an array (n_samples, n_draws, "
                f"n_params); got shape {samples.shape}. Put a single sample in a list."
            )
    if not len(samples):
        raise ValueError(f"{name} must hold at least one sample.")
    return list(samples)
