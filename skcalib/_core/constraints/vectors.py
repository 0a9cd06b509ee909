"""Shares that sum to one, values in order, and a user's own constraint."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import log_expit, softmax

from skcalib._core.constraints.kind import TOLERANCE, Kind, limits, ratio, tail_sums
from skcalib._core.typing import Array


class Simplex(Kind):
    """Stick-breaking: the log of each share over the sum of those after it.

    A share of zero has no logarithm. It stands at ``floor``, and stays zero.
    """

    name, rule = "simplex", "be at least 0 and sum to 1"

    def __init__(self, size: int, floor: float) -> None:
        super().__init__(size, floor)
        self.floor = floor

    @property
    def places(self) -> Array:
        return np.arange(self.size - 1)

    @property
    def box(self) -> Array:
        return limits(self.size, 0, 1)

    def to_free(self, values: Array) -> Array:
        values = np.where(values > 0, values, self.floor)
        return np.log(values[:, :-1]) - np.log(tail_sums(values)[:, 1:])

    def from_free(self, free: Array, given: Array | None = None) -> Array:
        logs = np.zeros((len(free), self.size))
        logs[:, :-1] = log_expit(free)
        logs[:, 1:] += np.cumsum(log_expit(-free), axis=1)
        if given is not None:
            logs[given <= 0] = -np.inf
        return softmax(logs, axis=1)

    def holds(self, values: Array) -> Array:
        # One minus the other shares can be just below zero.
        is_positive = np.all(values >= -TOLERANCE / 100, axis=1)
        return is_positive & (np.abs(values.sum(axis=1) - 1) <= TOLERANCE)

    def is_interior(self, values: Array, eps: float) -> Array:
        return np.all(values > 0, axis=1)

    def log_jacobian(self, values: Array) -> Array:
        return np.log(np.where(values > 0, values, self.floor)).sum(axis=1)


class Ordered(Kind):
    """The first value, and then each gap: as a share of the room left, if finite."""

    name = "ordered"

    def __init__(self, size: int, low: float, high: float) -> None:
        super().__init__(size, low, high)
        self.low, self.high = low, high
        self.rule = "be in increasing order"
        if np.isfinite([low, high]).any():
            self.rule += f", from {low:g} to {high:g}"

    @property
    def statement(self) -> str:
        return "positive_ordered" if self.low >= 0 else "ordered"

    @property
    def box(self) -> Array:
        return limits(self.size, self.low, self.high)

    @property
    def free_box(self) -> Array:
        gaps = limits(self.size - 1, 0, 1 if self.high < np.inf else np.inf)
        return np.vstack([self.box[:1], gaps])

    def to_free(self, values: Array) -> Array:
        gaps = np.diff(values)
        if self.high < np.inf:
            gaps = ratio(gaps, self.high - values[:, :-1])
        return np.hstack([values[:, :1], gaps])

    def from_free(self, free: Array, given: Array | None = None) -> Array:
        if self.high == np.inf:
            return np.cumsum(free, axis=1)
        values = free.copy()
        for j in range(1, self.size):
            last = values[:, j - 1]
            values[:, j] = last + free[:, j] * (self.high - last)
        return np.minimum(values, self.high)

    def holds(self, values: Array) -> Array:
        slack = np.abs(self.box[0]) * 2.0**-23  # A bound in single precision.
        inside = (values >= self.low - slack[0]) & (values <= self.high + slack[1])
        return inside.all(axis=1) & np.all(np.diff(values) >= 0, axis=1)

    def is_interior(self, values: Array, eps: float) -> Array:
        return np.all(np.diff(values, prepend=self.low, append=self.high) > 0, axis=1)

    def log_jacobian(self, values: Array) -> Array:
        if self.high == np.inf:
            return super().log_jacobian(values)
        return np.log(self.high - values[:, :-1]).sum(axis=1)


class Custom(Kind):
    """A user's functions to the real line, and back."""

    name, is_known = "own", False
    rule = "have finite free values, from which the second function gives them back"

    def __init__(
        self, example: Array, forward: Callable[..., Any], inverse: Callable[..., Any]
    ) -> None:
        super().__init__(example.shape[1], forward, inverse)
        self.n_free = _call(forward, example, None).shape[1]
        self.unit = np.median(np.abs(example), axis=0)

    @property
    def statement(self) -> Any:
        return self.arguments

    @property
    def places(self) -> Array:
        return np.arange(self.n_free)

    def keeps(self, bounds: Array) -> bool:
        return True  # Only its results can tell.

    def to_free(self, values: Array) -> Array:
        return _call(self.arguments[0], values, self.n_free)

    def from_free(self, free: Array, given: Array | None = None) -> Array:
        return _call(self.arguments[1], free, self.size)

    def holds(self, values: Array) -> Array:
        free = self.to_free(values)
        error = np.abs(self.from_free(free) - values)
        returns = np.all(error <= TOLERANCE * (self.unit + np.abs(values)), axis=1)
        return returns & np.isfinite(free).all(axis=1)

    def is_interior(self, values: Array, eps: float) -> Array:
        return np.all(np.isfinite(self.to_free(values)), axis=1)


def _call(function: Callable[..., Any], values: Array, width: int | None) -> Array:
    name = getattr(function, "__name__", type(function).__name__)
    try:
        with np.errstate(all="ignore"):
            result = np.asarray(function(values.copy()), dtype=np.float64)
    except Exception as error:
        error.add_note(f"{name} in constraints got an array of shape {values.shape}.")
        raise
    result = result[:, None] if result.shape == (len(values),) else result
    widths = range(1, values.shape[1] + 1) if width is None else [width]
    if result.shape not in [(len(values), m) for m in widths]:
        raise ValueError(
            "In constraints, a pair of functions maps (n, k) values to (n, m) free "
            f"ones and back, with m at most k; {name} mapped {values.shape} to "
            f"{result.shape}."
        )
    return result
