"""A linear correction of a field's draws, in its common units."""

from typing import NamedTuple

import numpy as np

from skcalib._core.fields.bands import Bands, to_waves
from skcalib._core.typing import Array


class FieldCorrection(NamedTuple):
    """Moves a posterior's mean, and rescales the deviations from it."""

    shift: Array  # (*planes), added to the mean.
    slope: Array  # (n_channels, n_bands): the share of each band added to the mean.
    gain: Array  # (n_channels, n_bands): the factor on each band of the deviations.
    scale: Array  # (*planes): then the factor on each pixel.
    labels: Array  # (*spatial): each wave's band.
    periodic: Array  # (n_axes,) of bool.

    @classmethod
    def identity(cls, bands: Bands, planes: tuple[int, ...]) -> "FieldCorrection":
        """Return the correction that changes nothing."""
        shift = np.zeros(planes, np.float32)
        slope = np.zeros((planes[0], len(bands)), np.float32)
        labels = bands.labels.astype(np.int16)
        return cls(shift, slope, slope + 1, shift + 1, labels, np.array(bands.periodic))

    @property
    def is_identity(self) -> bool:
        parts = self.shift, self.slope, self.gain - 1, self.scale - 1
        return not any(part.any() for part in parts)

    def move(self, mean: Array) -> Array:
        """Return what is added to a mean (*planes)."""
        return self.shift + (self._filter(mean, self.slope) if self.slope.any() else 0)

    def rescale(self, deviations: Array) -> Array:
        """Return new deviations (n, *planes)."""
        if np.any(self.gain != 1):
            deviations = self._filter(deviations, self.gain)
        return deviations * self.scale

    def _filter(self, values: Array, factors: Array) -> Array:
        periodic = self.periodic.tolist()
        waves = to_waves(values, periodic) * factors[:, self.labels]
        return to_waves(waves, periodic, inverse=True)

    def for_draws(self, n_fitted: int, n_draws: int) -> "FieldCorrection":
        """Adapt the factors to another number of draws.

        The errors that they were fitted to hold the noise of a mean of ``n_fitted``
        uncorrected draws, and those that they now meet that of ``n_draws``.
        """

        def adapted(factor: Array) -> Array:
            square = factor**2
            # Draws that were far too wide leave little but that noise, and no estimate.
            true = np.maximum(square + (square - 1) / n_fitted, square / 2)
            return np.sqrt(true - (true - 1) / (n_draws + 1))

        if n_draws == n_fitted:
            return self
        return self._replace(gain=adapted(self.gain), scale=adapted(self.scale))
