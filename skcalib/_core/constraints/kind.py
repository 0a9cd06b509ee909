"""What every kind of constraint provides."""

from typing import Any

import numpy as np

from skcalib._core.typing import Array

# By how much an equality may be missed: values that passed through half precision or
# short text do, and a sampler that ignores the constraint misses it by more.
TOLERANCE = 1e-3


class Kind:
    """A set of vectors of ``size`` numbers, and coordinates that fill a box.

    Values are (n, size) in float64, and free coordinates are (n, len(places)). The
    box is left to `to_unconstrained`, and so is a value on its edge.
    """

    name: str
    rule: str  # What the values must do, to follow "must".
    is_known = True  # Of a user's own, neither the box nor the Jacobian is.

    def __init__(self, size: int, *arguments: Any) -> None:
        self.size, self.arguments = size, arguments

    @property
    def statement(self) -> Any:
        """How a user states it."""
        return self.name

    @property
    def places(self) -> Array:
        """The elements whose columns hold the free coordinates; the rest follow."""
        return np.arange(self.size)

    @property
    def box(self) -> Array:
        """The (size, 2) bounds that the constraint implies."""
        return limits(self.size)

    @property
    def free_box(self) -> Array:
        """The bounds of the free coordinates."""
        return limits(len(self.places))

    def keeps(self, bounds: Array) -> bool:
        """Tell whether all values of this kind lie within (size, 2) bounds."""
        excess = (bounds * [-1, 1] < self.box * [-1, 1]) & ~np.isclose(
            bounds, self.box, rtol=1e-6, atol=0
        )
        return not excess.any()

    def to_free(self, values: Array) -> Array:
        """Return the free coordinates."""
        return values

    def from_free(self, free: Array, given: Array | None = None) -> Array:
        """Undo `to_free`; ``given`` are the values before they were moved."""
        return free

    def holds(self, values: Array) -> Array:
        """Tell which rows obey the constraint, up to rounding."""
        return np.all(np.isfinite(values), axis=1)

    def is_interior(self, values: Array, eps: float) -> Array:
        """Tell which rows obey its inequalities strictly, at a precision of ``eps``."""
        return np.all(np.isfinite(values), axis=1)

    def log_jacobian(self, values: Array) -> Array:
        """Return log |d values[places] / d free|."""
        return np.zeros(len(values))


def limits(size: int, low: float = -np.inf, high: float = np.inf) -> Array:
    """Return the same bounds for ``size`` parameters."""
    return np.tile(np.array([low, high], dtype=float), (size, 1))


def tail_sums(values: Array) -> Array:
    """Sum each element with those after it, which no cancellation can spoil."""
    return np.cumsum(values[..., ::-1], axis=-1)[..., ::-1]


def ratio(numerator: Array, denominator: Array) -> Array:
    """Divide, with 0 where the denominator is not positive."""
    out = np.zeros(np.broadcast_shapes(numerator.shape, denominator.shape))
    return np.divide(numerator, denominator, out=out, where=denominator > 0)
