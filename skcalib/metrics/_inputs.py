"""Checks and splits of input that several metrics share."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils.parallel import Parallel, delayed

from skcalib._core.blocks import row_blocks
from skcalib._core.typing import Array
from skcalib._core.validation import check_sample, given_names, match_columns


def check_samples(
    draws: Any, reference: Any, *, min_draws: int = 2, name: str = "reference"
) -> tuple[Array, Array]:
    """Return two float64 samples (n, n_params); DataFrames are matched by name."""
    first = check_sample(draws, "draws", min_draws=min_draws)
    second = check_sample(reference, name, min_draws=min_draws)
    names = given_names(reference)
    if names and hasattr(draws, "columns") and hasattr(reference, "columns"):
        first = first[:, match_columns(draws, names, "draws")]
    if first.shape[1] != second.shape[1]:
        wide = any(len(sample) < sample.shape[1] for sample in (first, second))
        hint = " If parameters come first, transpose that sample." * wide
        raise ValueError(
            f"draws and {name} must both be (n_draws, n_params), with the same "
            f"n_params; got shapes {first.shape} and {second.shape}.{hint}"
        )
    return first.astype(np.float64), second.astype(np.float64)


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
