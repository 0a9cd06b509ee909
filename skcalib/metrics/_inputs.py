"""Checks and splits of input that several metrics share."""

from collections.abc import Callable
from typing import Any

import numpy as np

from skcalib._core.blocks import row_blocks
from skcalib._core.draws.precision import match_precision
from skcalib._core.draws.summaries import check_are_draws
from skcalib._core.parallel import Parallel, delayed
from skcalib._core.typing import Array
from skcalib._core.validation import (
    as_floats,
    check_magnitude,
)
from skcalib.interop import (
    Layout,
    Paired,
    Posterior,
    as_draws,
    is_labelled,
    is_list,
    is_one_fit,
    layout_of,
    read_posterior,
    read_simulations,
)


def check_samples(
    draws: Any,
    reference: Any,
    *,
    min_draws: int = 2,
    names: tuple[str, str] = ("draws", "reference"),
) -> tuple[Array, Array]:
    """Return two float64 samples (n, n_params), with columns in the second's order."""
    ours = read_posterior(draws, names[0], min_draws=min_draws)
    theirs = read_posterior(reference, names[1], min_draws=min_draws)
    first = ours.matched(theirs.layout, names[0], exact=True)
    second = theirs.values if ours.layout.names else theirs.by_position(names[1])
    if first.shape[1] != second.shape[1]:
        wide = any(len(sample) < sample.shape[1] for sample in (first, second))
        hint = " If parameters come first, transpose that sample." * wide
        if second.shape == (len(first), 1):
            hint += " Draws of simulations need three axes; pass draws[..., None]."
        raise ValueError(
            f"{names[0]} and {names[1]} must both be (n_draws, n_params), with the "
            f"same n_params; got shapes {first.shape} and {second.shape}.{hint}"
        )
    check_magnitude(first, names[0])
    check_magnitude(second, names[1])
    first, second = match_precision(first, second)
    return first.astype(np.float64), second.astype(np.float64)


def check_simulations(X: Any, y: Any, *, min_sims: int = 1) -> Paired:
    """Return draws and truths between which distances can be computed."""
    paired = read_simulations(X, y, min_sims=min_sims)
    check_are_draws(paired.draws, paired.theta)
    check_magnitude(paired.draws, "X")
    check_magnitude(paired.theta, "y")
    return paired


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
    if is_labelled(samples) and not is_list(samples) and not is_one_fit(samples):
        values, names = as_draws(samples, return_names=True)
        layout = layout_of(tuple(names))
        return [
            Posterior(fit, layout if layout.names else Layout({})) for fit in values
        ]
    if is_labelled(samples) and not is_list(samples):
        raise ValueError(
            f"{name} must be a list of samples. Put a single one in a list."
        )
    if not is_list(samples):
        samples = as_floats(samples, name)
        if samples.ndim != 3:
            raise ValueError(
                f"{name} must be a list of samples, or an array (n_samples, n_draws, "
                f"n_params); got shape {samples.shape}. Put a single sample in a list."
            )
    if not len(samples):
        raise ValueError(f"{name} must hold at least one sample.")
    return list(samples)
