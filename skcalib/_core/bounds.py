"""Maps between a box-shaped support and an unconstrained scale.

A parameter bounded on one side goes through a logarithm, one bounded on both through
a logit. Every map is increasing. Arrays have the parameters on their last axis.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import expit, log_expit

from skcalib._core.text import printable
from skcalib._core.typing import Array


def check_bounds(bounds: Any, n_params: int) -> Array:
    """Return (n_params, 2) limits; ``None`` anywhere stands for no limit."""
    if bounds is None:
        bounds = [None] * n_params
    try:
        pairs = list(bounds)
        if n_params == 1 and len(pairs) == 2:  # The one parameter's own pair.
            pairs = [pairs]
        pairs = [(None, None) if pair is None else pair for pair in pairs]
        limits = np.array(
            [
                (-np.inf if low is None else low, np.inf if high is None else high)
                for low, high in pairs
            ],
            dtype=float,
        )
    except (TypeError, ValueError):
        limits = np.empty(0)
    if limits.shape != (n_params, 2) or not np.all(limits[:, 0] < limits[:, 1]):
        raise ValueError(
            f"bounds must hold one (low, high) pair with low < high for each of the "
            f"{n_params} parameters, such as [(0, None), (-1, 1)]; got {bounds!r}."
        )
    return limits


def read_bounds(bounds: Any, names: Sequence[str]) -> tuple[Array, Array]:
    """Return limits from a list or a dict, and for which parameters they were given."""
    if not hasattr(bounds, "items"):
        return check_bounds(bounds, len(names)), np.full(len(names), bounds is not None)
    by_name = {str(name): pair for name, pair in bounds.items()}
    # The name of a vector stands for those of its elements that have no entry.
    vectors = [name.split("[")[0] for name in names]
    keys = [n if n in by_name else v for n, v in zip(names, vectors, strict=True)]
    unknown = [name for name in by_name if name not in (*names, *vectors)]
    if unknown:
        raise ValueError(f"bounds names {unknown}, but the parameters are {names}.")
    limits = check_bounds([by_name.get(key) for key in keys], len(names))
    return limits, np.array([key in by_name for key in keys])


def check_inside(values: Array, bounds: Array, name: str, names: Sequence[str]) -> None:
    """Raise an error that names the first value outside ``bounds``."""
    # Compared in the values' precision: float32(0.1) is not outside a limit of 0.1.
    limits = bounds.astype(values.dtype)
    for j in np.flatnonzero(np.isfinite(bounds).any(axis=1)).tolist():
        column = values[..., j]
        outside = (column < limits[j, 0]) | (column > limits[j, 1])
        if outside.any():
            where = np.unravel_index(np.argmax(outside), outside.shape)
            raise ValueError(
                f"{name} has {printable(names[j])} = {column[where]:g} in row "
                f"{where[0]}, outside its bounds ({bounds[j, 0]:g}, {bounds[j, 1]:g}). "
                "Check the order of bounds, or redraw the values that lie outside the "
                "prior's support."
            )


def _bounded(bounds: Array) -> list[tuple[int, Array]]:
    """Return the parameters that have a limit, with their limits."""
    return [(j, bounds[j]) for j in np.unique(np.nonzero(np.isfinite(bounds))[0])]


def to_unconstrained(theta: Array, bounds: Array) -> Array:
    """Map values to the real line, in float64; a value on a limit becomes infinite."""
    z = np.array(theta, dtype=np.float64)
    with np.errstate(divide="ignore"):
        for j, (low, high) in _bounded(bounds):
            column = np.clip(z[..., j], low, high)
            from_low = np.log(column - low) if np.isfinite(low) else 0.0
            from_high = np.log(high - column) if np.isfinite(high) else 0.0
            z[..., j] = from_low - from_high
    return z


def to_constrained(z: Array, bounds: Array) -> Array:
    """Invert `to_unconstrained`; the result never leaves ``bounds``."""
    theta = np.array(z, dtype=np.float64)
    for j, (low, high) in _bounded(bounds):
        column = theta[..., j]
        if np.isfinite(low) and np.isfinite(high):
            theta[..., j] = np.minimum(low + (high - low) * expit(column), high)
        elif np.isfinite(low):
            theta[..., j] = low + np.exp(column)
        elif np.isfinite(high):
            theta[..., j] = high - np.exp(-column)
    return theta


def log_jacobian(z: Array, bounds: Array) -> Array:
    """Return log |d theta / d z|: add it to a log density of theta to get that of z."""
    total = np.zeros(z.shape[:-1])
    for j, (low, high) in enumerate(bounds):
        column = z[..., j]
        if np.isfinite(low) and np.isfinite(high):
            total += np.log(high - low) + log_expit(column) + log_expit(-column)
        elif np.isfinite(low):
            total += column
        elif np.isfinite(high):
            total -= column
    return total
