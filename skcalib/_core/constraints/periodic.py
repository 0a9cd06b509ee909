"""Parameters on a circle, which is cut open opposite each posterior's centre."""

from typing import Any

import numpy as np

from skcalib._core.constraints.kind import Kind, limits
from skcalib._core.typing import Array


class Periodic(Kind):
    """One number, for which ``low`` and ``high`` are the same point."""

    name, rule = "periodic", "be finite"

    def __init__(self, size: int, low: float, high: float) -> None:
        super().__init__(size, low, high)
        self.low, self.high, self.period = low, high, high - low

    @property
    def statement(self) -> Any:
        return self.name, self.low, self.high

    def keeps(self, bounds: Array) -> bool:
        ends = limits(1, self.low, self.high)
        return bool(np.all((bounds - ends) * [1, -1] <= 1e-6 * self.period))

    def centre(self, values: Array) -> Array:
        """Return the circular mean over the last axis, whatever its order."""
        turns = (np.sort(values).astype(np.float64) - self.low) / self.period
        mean = np.exp(2j * np.pi * turns).sum(axis=-1)
        return self.low + self.period * (np.angle(mean) / (2 * np.pi) % 1)

    def unwrap(self, values: Array, centre: Array) -> Array:
        """Add the whole periods that bring values nearest to a centre."""
        return values - self.period * np.round((values - centre) / self.period)

    def wrap(self, values: Array, dtype: np.dtype) -> Array:
        """Return values in [low, high), also once they are rounded to ``dtype``."""
        exact = values.astype(np.float64)
        exact -= self.period * np.floor((exact - self.low) / self.period)
        low, high = np.array([self.low, self.high], dtype)
        low = low if float(low) >= self.low else np.nextafter(low, high)
        return np.clip(exact.astype(dtype), low, np.nextafter(high, low))
