"""The size of a field's errors, as maps and as a spectrum."""

from functools import cached_property

import numpy as np

from skcalib._core.fields.bands import Bands
from skcalib._core.fields.errors import Ratio
from skcalib._core.typing import Array
from skcalib.diagnostics._field.evidence import Totals


def divide(top: Array, bottom: Array) -> Array:
    """Divide, with NaN where there is nothing to divide."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return top / bottom


class Sizes:
    """Maps (*planes), NaN where a pixel never varies, and sums by band.

    Spreads are about the mean error, so that a bias does not pass for a wrong width.
    """

    def __init__(self, totals: Totals, bands: Bands, n_draws: int) -> None:
        self._totals, self.bands, self.n_draws = totals, bands, n_draws
        error, weight, squares, variance = totals.maps
        count = totals.n_active
        self.count = count
        self.shift = np.nan_to_num(divide(error, weight))
        self.bias = -divide(divide(error, weight), np.sqrt(divide(variance, weight)))
        self._shrink = n_draws / (n_draws + 1)  # As the squares were.
        about_mean = np.maximum(squares - self._shrink * error * self.shift, 0)
        self.spread = np.sqrt(divide(about_mean * count, variance * (count - 1)))
        self.coverage = divide(totals.ranks[2], totals.ranks[3])
        # Each is (n_sims, n_channels, n_bands).
        self.squares, self.variance, self.product, self.signal = np.moveaxis(
            totals.sizes["bands"], 1, 0
        )

    @cached_property
    def centred_squares(self) -> Array:
        """The squared errors by band, less the share of the mean error."""
        n_sims, weight = len(self.squares), self._totals.maps[1]
        waves = self.bands.waves(self.shift * np.sqrt(weight))
        shared = self._shrink * self.bands.sums(waves**2)
        left = 1 - np.nan_to_num(divide(shared, self.squares.sum(axis=0)))
        return self.squares * np.maximum(left, 0) * n_sims / (n_sims - 1)

    def ratio(self, squares: Array, channel: int, run: slice) -> Ratio:
        """Return errors' over draws' variance in some bands; waves weigh alike."""
        weight = self._weights(self.variance[:, channel, run], run)
        return Ratio.of(
            squares[:, channel, run] @ weight, self.variance[:, channel, run] @ weight
        )

    def slope(self, product: Array, signal: Array, channel: int, run: slice) -> Ratio:
        """Regress the errors in some bands on another field; waves weigh alike."""
        weight = self._weights(self.squares[:, channel, run], run)
        return Ratio.of(
            product[:, channel, run] @ weight, signal[:, channel, run] @ weight
        )

    def _weights(self, values: Array, run: slice) -> Array:
        total = values.sum(axis=0)
        return self.bands.counts[run] / np.where(total > 0, total, np.inf)

    def spectrum(self) -> dict[str, Array]:
        """Return columns (n_channels, n_bands) of power, in a pixel's mean variance."""
        ratio, low, high = Ratio.of(self.squares, self.variance).interval()
        draws = self.variance.sum(axis=0)
        unit = draws.sum(axis=1, keepdims=True) / self.bands.counts.sum()
        draws = divide(draws / self.bands.counts, unit)
        return {
            "frequency": np.broadcast_to(self.bands.middle, draws.shape),
            "n_waves": np.broadcast_to(self.bands.counts, draws.shape),
            "draws": draws,
            "errors": draws * ratio,
            "ratio": ratio,
            "ratio_low": np.maximum(low, 0),
            "ratio_high": high,
        }
