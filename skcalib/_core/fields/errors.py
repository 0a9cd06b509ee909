"""The errors of a field's posterior beside its own spread, by pixel and by band."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from skcalib._core.fields.bands import Bands
from skcalib._core.fields.units import Standard, mean_square
from skcalib._core.typing import Array

# Draws that are transformed. The variance that they give is far less noisy than the
# one error beside it, and they are enough for a 90% interval.
N_TRANSFORMED = 19
NO_SPREAD = 1e-12  # The draws' variance over the errors' that rounding alone gives.


class Errors(NamedTuple):
    """One simulation in common units. The truth has no part in mean or deviations."""

    error: Array  # The truth less the mean.
    mean: Array  # Of the draws, from the centre.
    deviations: Array  # (k, *planes): of some or all draws, from that mean.
    n_draws: int
    active: Array
    # One over the members' mean variance, so that no simulation rules a sum. Since it
    # treats truth and draws alike, an exact posterior keeps a ratio of 1.
    weight: float

    @classmethod
    def of(cls, standard: Standard, draws: Array) -> "Errors":
        """Split the members into the truth, which is first, and some ``draws``."""
        members, mean, active = standard
        deviations = members[draws]
        shift = deviations.mean(axis=0)
        deviations -= shift
        variance = mean_square(members, active)
        weight = 1 / variance if variance > 0 and len(draws) > 1 else 0.0
        return cls(
            members[0] - shift, mean + shift, deviations, len(draws), active, weight
        )

    def square(self, values: Array) -> Array:
        """Weigh a square of errors, less the share that the mean's own noise has."""
        return values**2 * (self.weight * self.n_draws / (self.n_draws + 1))

    def variance(self, deviations: Array) -> Array:
        """Weigh the variance that some of the deviations give."""
        squares = np.einsum("i...,i...->...", deviations, deviations) / len(deviations)
        return squares * (self.weight * self.n_draws / max(self.n_draws - 1, 1))

    def maps(self) -> Array:
        """Return weighted (error, 1, squared error, variance), as (4, *planes)."""
        error, weight = self.error * self.weight, self.active * np.float32(self.weight)
        spreads = self.square(self.error), self.variance(self.deviations)
        return np.stack([error, weight, *spreads])

    def waves(self, bands: Bands) -> tuple[Array, Array, Array]:
        """Transform the error, the mean and the first deviations."""
        parts = self.error, self.mean, self.deviations[:N_TRANSFORMED]
        error, mean, deviations = map(bands.waves, parts)
        return error, mean, deviations

    def band_sums(self, bands: Bands, waves: tuple[Array, Array, Array]) -> Array:
        """Return weighted (squared error, variance, error * mean, squared mean)."""
        error, mean, deviations = waves
        variance = self.variance(deviations)
        # The mean's noise is in the error too, with the opposite sign.
        product = error * mean * self.weight + variance / self.n_draws
        parts = self.square(error), variance, product, mean**2 * self.weight
        return np.stack([bands.sums(part) for part in parts])


class Ratio(NamedTuple):
    """A ratio of sums over simulations, with its standard error."""

    value: Array
    error: Array
    n_rows: int

    @classmethod
    def of(cls, top: Array, bottom: Array) -> "Ratio":
        """Divide sums over the first axis; the error is by the delta method."""
        n_rows, total = len(top), bottom.sum(axis=0, dtype=np.float64)
        with np.errstate(divide="ignore", invalid="ignore"):
            value = top.sum(axis=0, dtype=np.float64) / total
            squares = np.sum((top - value * bottom) ** 2, axis=0)
            return cls(
                value, np.sqrt(squares * n_rows / max(n_rows - 1, 1)) / total, n_rows
            )

    def score(self, expected: Array | float = 0) -> Array:
        """Return the standard errors from an expected value; 0 if unknown."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.nan_to_num(
                (self.value - expected) / self.error, posinf=1e9, neginf=-1e9
            )

    def log(self) -> "Ratio":
        """Return the logarithm of a ratio of variances."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return Ratio(np.log(self.value), self.error / self.value, self.n_rows)

    def critical(self, level: float) -> float:
        """Return the score that chance exceeds, on either side, at this level."""
        return -float(stdtrit(max(self.n_rows - 1, 1), level / 2))

    def interval(self) -> Array:
        """Return the value and the ends of its 95% interval, on the first axis."""
        reach = self.critical(0.05) * self.error
        return np.array([self.value, self.value - reach, self.value + reach])
