"""The bounds of a field, and the unconstrained scale within them."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from skcalib._core.fields.grid import Grid
from skcalib._core.typing import Array
from skcalib._core.validation import text_labels


class FieldBounds(NamedTuple):
    """Each pixel's limits, (*planes). Values are (n, *planes)."""

    low: Array
    high: Array

    def outside(self, values: Array) -> Array:
        """Flag the fields (n,) that leave the bounds, in their own precision."""
        low, high = (limit.astype(values.dtype) for limit in self)
        return np.any(
            (values < low) | (values > high), axis=tuple(range(1, values.ndim))
        )

    def to_free(self, values: Array, row: int) -> Array:
        """Take logarithms or logits; a value on a bound becomes infinite."""
        if self.outside(values).any():
            raise ValueError(
                f"Simulation {row} (counting from 0) has values outside bounds. Redraw "
                "those that lie outside the prior's support."
            )
        low, high = (limit.astype(values.dtype) for limit in self)
        has_low, has_high = np.isfinite(low), np.isfinite(high)
        with np.errstate(divide="ignore", invalid="ignore"):
            free = np.log(np.where(has_low, values - low, 1))
            free -= np.log(np.where(has_high, high - values, 1))
        return np.where(has_low | has_high, free, values)

    def from_free(self, free: Array) -> Array:
        """Undo `to_free`."""
        low, high = (limit.astype(free.dtype) for limit in self)
        has_low, has_high = np.isfinite(low), np.isfinite(high)
        with np.errstate(over="ignore", invalid="ignore"):
            values = np.where(has_low, low + np.exp(free), free)
            values = np.where(has_high, high - np.exp(-free), values)
            values = np.where(
                has_low & has_high, low + (high - low) * expit(free), values
            )
        return np.clip(values, low, high)


def check_field_bounds(bounds: Any, grid: Grid) -> FieldBounds | None:
    """Return one pair (low, high) of numbers or maps as each pixel's limits."""
    if bounds is None:
        return None
    try:
        low, high = bounds
        if hasattr(bounds, "keys") or text_labels(low) or text_labels(high):
            raise TypeError  # Labels would be read by position.
        low, high = (
            np.broadcast_to(
                np.asarray(default if limit is None else limit, float), grid.shape
            )
            for limit, default in ((low, -np.inf), (high, np.inf))
        )
        if np.all(low < high):
            return FieldBounds(grid.split(low), grid.split(high))
    except (TypeError, ValueError):
        pass
    raise ValueError(
        "bounds of a field must be one pair (low, high) with low < high. Each is None, "
        f"a number or a plain array that broadcasts to {grid.shape}; got "
        f"{bounds!r:.200}."
    )
