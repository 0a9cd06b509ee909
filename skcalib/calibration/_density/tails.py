"""Draw in the tails of a learned density, past all that the simulations reached.

The log score hardly minds a wide normal with a weight of 0.0001. On the scale of a
logarithm, one draw from it can be a million times the others, and ruin every mean.
"""

from typing import NamedTuple

import numpy as np

from skcalib._core.typing import Array

_SIDES = np.array([-1.0, 1.0])[:, None]


class Tails(NamedTuple):
    """A map of each parameter: the identity between two ends, logarithmic past them."""

    ends: Array  # (..., 2, n_params)
    scales: Array  # (2, n_params)

    @classmethod
    def nowhere(cls, n_rows: int, n_params: int) -> "Tails":
        """Return the identity."""
        ends = np.broadcast_to(_SIDES * np.inf, (n_rows, 2, n_params))
        return cls(ends, np.ones((2, n_params)))

    def around(self, draws: Array, sound: Array) -> "Tails":
        """Give each row ends that leave room for its draws; ``sound`` ones get none."""
        reach = np.minimum(6 * draws.std(axis=1, keepdims=True), self.scales)
        own = _SIDES * draws.mean(axis=1, keepdims=True) + reach
        outer = np.where(sound, np.inf, np.maximum(_SIDES * self.ends, own))
        return self._replace(ends=_SIDES * outer)

    def draw_in(self, z: Array, row: Array) -> Array:
        """Map points (n_points, n_params), each by the ends of its row."""
        inside, excess = self._split(z, row)
        return inside + np.sum(_SIDES * self.scales * np.log1p(excess), axis=1)

    def let_out(self, z: Array, row: Array) -> tuple[Array, Array]:
        """Undo `draw_in`, and return the log Jacobian of doing so."""
        inside, excess = self._split(z, row)
        excess = np.minimum(excess, 100)
        moved = inside + np.sum(_SIDES * self.scales * np.expm1(excess), axis=1)
        return moved, excess.sum(axis=(1, 2))

    def _split(self, z: Array, row: Array) -> tuple[Array, Array]:
        ends = self.ends[row]
        excess = np.maximum(_SIDES * (z[:, None] - ends), 0) / self.scales
        return z.clip(ends[:, 0], ends[:, 1]), excess


def learn_tails(theta: Array) -> Tails:
    """End at the outermost truths, with scales that grow with their tails."""
    lowest, low, high, highest = np.quantile(theta, [0, 0.1, 0.9, 1], axis=0)
    scales = np.maximum([low - lowest, highest - high], (high - low) / 4) / 4
    return Tails(np.array([lowest, highest]), np.where(scales > 0, scales, 1))
