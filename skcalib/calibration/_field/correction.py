"""A linear correction of a field's draws, in its common units."""

from typing import NamedTuple

import numpy as np

from skcalib._core.fields.bands import Bands, to_waves
from skcalib._core.typing import Array


class FieldCorrection(NamedTuple):
    """Moves a posterior's mean, and rescales the deviations from it.

    The factors are those for infinitely many draws; apply them `for_draws`.
    """

    shift: Array  # (*planes), added to the mean.
    slope: Array  # (n_channels, n_bands): the share of each band added to the mean.
    gain: Array  # (n_channels, n_bands): the factor on each band of the deviations.
    scale: Array  # (*planes): then the factor on each pixel.
    signal: Array  # (n_channels, n_bands): the means' power over the deviations'.
    labels: Array  # (*spatial): each wave's band.
    periodic: Array  # (n_axes,) of bool.

    @classmethod
    def identity(cls, bands: Bands, planes: tuple[int, ...]) -> "FieldCorrection":
        """Return the correction that changes nothing."""
        shift = np.zeros(planes, np.float32)
        slope = np.zeros((planes[0], len(bands)), np.float32)
        labels = bands.labels.astype(np.int16)
        periodic = np.array(bands.periodic)
        return cls(shift, slope, slope + 1, shift + 1, slope, labels, periodic)

    @property
    def is_identity(self) -> bool:
        parts = self.shift, self.slope, self.gain - 1, self.scale - 1
        return not any(part.any() for part in parts)

    def amplify(self, mean: Array) -> Array:
        """Return what the slopes add to means (..., *planes)."""
        return self._filter(mean, self.slope) if self.slope.any() else 0 * self.shift

    def rescale(self, deviations: Array) -> Array:
        """Return new deviations (n, *planes)."""
        if np.any(self.gain != 1):
            deviations = self._filter(deviations, self.gain)
        return deviations * self.scale

    def _filter(self, values: Array, factors: Array) -> Array:
        periodic = self.periodic.tolist()
        waves = to_waves(values, periodic) * factors[:, self.labels]
        return to_waves(waves, periodic, inverse=True)

    def for_draws(self, n_draws: int) -> "FieldCorrection":
        """Return the factors for a posterior whose mean has the noise of ``n_draws``.

        In each band, a corrected draw gets the truth's variance, and two of them the
        covariance of a draw with the truth, as independent draws have (Johnson and
        Bowler, 2009). Rescaling the deviations alone would miss by 1 / n_draws, which a
        test of many pixels sees.
        """
        overall = np.mean(self.scale.reshape(len(self.gain), -1) ** 2, axis=1)[:, None]
        factor, signal = 1 + self.slope.astype(float), self.signal.astype(float)
        # The truth's covariance with the mean, and its variance; the draws' is 1.
        shared = factor * signal
        total = factor * shared + overall * self.gain.astype(float) ** 2
        noisy, half = signal + 1 / n_draws, shared * (1 - 1 / n_draws) / 2
        factor = (half + np.sqrt(half**2 + noisy * total / n_draws)) / noisy
        gain = np.sqrt(np.maximum(total - factor * shared, 0) / overall)
        stays = (self.slope == 0) & (self.gain == 1) & (overall == 1)
        return self._replace(
            slope=np.where(stays, 0, factor - 1).astype(np.float32),
            gain=np.where(stays, 1, gain).astype(np.float32),
        )
