"""Bring fits of unequal length or with weights to one length of equal weights."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from skcalib._core.notes import warn
from skcalib._core.typing import Array
from skcalib._core.weights import effective_size, resample_systematically
from skcalib.interop._containers.variables import to_floats


def stack_fits(fits: Sequence[Array], n_draws: int | None = None) -> Array:
    """Stack fits (n_draws_i, n_params), thinned evenly and in order to one length.

    A few far shorter fits are stretched, and tests thin those again.
    """
    lengths = [len(fit) for fit in fits]
    shortest, longest = min(lengths), max(lengths)
    if shortest < (n_draws or 1):
        raise ValueError(
            f"Simulation {lengths.index(shortest)} (counting from 0) has {shortest} "
            f"draws; every fit needs at least {n_draws or 1}."
        )
    if n_draws is None:
        usual = np.quantile(lengths, 0.25, method="lower")
        n_draws = min(length for length in lengths if 2 * length >= usual)
        if shortest < longest:
            n_short = sum(length < n_draws for length in lengths)
            warn(
                f"The fits have unequal lengths, from {shortest} to {longest} draws; "
                f"each was thinned to {n_draws}"
                + f", but for {n_short} far shorter, whose draws repeat" * (n_short > 0)
                + ".",
                stacklevel=3,
            )
    if not shortest == n_draws == longest:
        fits = [fit[np.arange(n_draws) * len(fit) // n_draws] for fit in fits]
    return np.array(fits)


def resample_fits(
    fits: Sequence[Array],
    weights: Sequence[Any],
    n_draws: int | None,
    rng: np.random.Generator,
) -> Array:
    """Resample each fit systematically, which keeps the order of its draws."""
    if len(weights) != len(fits):
        raise ValueError(
            f"weights must have one row for each of the {len(fits)} simulations; got "
            f"{len(weights)}."
        )
    shares = [weight_shares(weights[i], len(fit), i) for i, fit in enumerate(fits)]
    sizes = np.array([effective_size(share) for share in shares])
    if n_draws is None:
        # More draws than the weights are worth would be copies, which a test reads as
        # too narrow a posterior. The minimum would let one bad fit starve them all.
        n_draws = int(np.quantile(sizes, 0.1, method="lower") + 1e-6)
    warn(
        f"The weighted draws were resampled to {n_draws} for each simulation. Their "
        f"effective number ranges from {sizes.min():.0f} to {sizes.max():.0f}.",
        stacklevel=4,
    )
    picks = [resample_systematically(s, n_draws, 1 - rng.random()) for s in shares]
    return np.array([fit[rows] for fit, rows in zip(fits, picks, strict=True)])


def weight_shares(weights: Any, n_draws: int, row: int) -> Array:
    """Return one fit's weights, checked and with a sum of 1."""
    weight = to_floats(weights, "weights").astype(np.float64).ravel()
    if len(weight) != n_draws:
        raise ValueError(
            f"weights must hold one number for each draw; simulation {row} (counting "
            f"from 0) has {n_draws} draws and {len(weight)} weights."
        )
    if not (np.isfinite(weight).all() and (weight >= 0).all() and weight.any()):
        raise ValueError(
            "weights must be finite, non-negative and not all zero, but are not in "
            f"simulation {row} (counting from 0). If these are log weights, pass "
            "them as log_weights=."
        )
    weight = weight / weight.max()
    return weight / weight.sum()
