"""The detector of chains: whether draws depend on earlier ones, and for how long.

Everything takes draws (n_fits, n_draws, n_params), and pools over the fits. A single
sample is one fit.
"""

from math import ceil
from typing import NamedTuple

import numpy as np
from scipy import fft
from scipy.special import ndtri

from skcalib._core.blocks import row_blocks
from skcalib._core.draws.autocorrelation import autocovariance, integrated_time
from skcalib._core.typing import Array

_MAX_COMBINED = 100
# Above this, a few spikes rule a series, and its autocorrelations are far from normal.
_MAX_KURTOSIS = 10


class Correlogram(NamedTuple):
    """Autocorrelations (n_series, n_lags), and their errors under independence."""

    correlation: Array
    stderr: Array

    def rows(self, chosen: Array) -> "Correlogram":
        return Correlogram(self.correlation[chosen], self.stderr[chosen])

    def strongest(self, rate: float) -> float:
        """Return the clearest autocorrelation, or 0 if chance explains it.

        Independent draws give more than 0 with a probability of about ``rate``.
        """
        z = np.abs(self.correlation / self.stderr)[:, 1:]
        if not z.size:
            return 0.0
        at_first_lag = z[:, 0].max() > -ndtri(rate / 4 / len(z))
        at_any_lag = z.max() > -ndtri(rate / 4 / z.size)
        clear = at_first_lag or at_any_lag
        return abs(float(self.correlation[:, 1:].flat[z.argmax()])) if clear else 0.0


def some_fits(draws: Array, max_size: int, rows: Array | None = None) -> Array:
    """Return evenly spaced fits, of all or of ``rows``, with about so many values."""
    n_fits = max(30, max_size // draws[0].size)
    if rows is None:
        return draws[:: ceil(len(draws) / n_fits)]
    return draws[rows[:: ceil(len(rows) / n_fits)]]


def chain_series(draws: Array) -> Array:
    """Return what may mix slowly, standardised: (n_fits, n_series, n_draws).

    These are the parameters, their distances from the median, in which an antithetic
    sampler is slow, and last the slowest linear combination.
    """
    chains = np.ascontiguousarray(draws.swapaxes(1, 2))
    values, combined = _clipped(chains), _clipped(_slowest_combination(chains))
    return standardised(np.hstack([values, np.abs(values), combined], dtype=np.float32))


def _clipped(chains: Array) -> Array:
    ordered, n_draws = np.sort(chains), chains.shape[2]
    low, middle, high = (ordered[..., [int(q * n_draws)]] for q in (0.1, 0.5, 0.9))
    reach = np.where(high > low, high - low, ordered[..., -1:] - ordered[..., :1])
    return np.clip((chains - middle) / np.where(reach > 0, reach, 1), -1, 1)


def _slowest_combination(chains: Array) -> Array:
    """Project on the direction of largest lag-1 autocorrelation, (n_fits, 1, n_draws).

    This is time-lagged independent component analysis. Each half of a chain takes the
    direction that the other half found, so independent draws stay uncorrelated.
    """
    n_fits, n_params, n_draws = chains.shape
    if not 2 <= n_params <= min(n_draws // 4, _MAX_COMBINED) or n_draws < 20:
        return np.zeros((n_fits, 1, n_draws))
    values = chains.astype(np.float64) - chains[..., :1]
    reach = np.abs(values).max(axis=2, keepdims=True)
    values = standardised(values / np.where(reach > 0, reach, 1))
    variances, axes = np.linalg.eigh(values @ values.mT / n_draws)
    scale = np.sqrt(np.where(variances > 1e-10, variances, np.inf))
    halves = np.array_split((axes / scale[:, None]).mT @ values, 2, axis=2)
    lagged = [half[..., 1:] @ half[..., :-1].mT for half in halves]
    first, second = (np.linalg.eigh(c + c.mT)[1][:, None, :, -1] for c in lagged)
    second = second * np.where(first @ second.mT < 0, -1, 1)
    return np.concatenate([second @ halves[0], first @ halves[1]], axis=2)


def standardised(series: Array) -> Array:
    """Scale series of order 1 to mean 0 and variance 1; a constant becomes 0."""
    series = series - series.mean(axis=2, keepdims=True)
    spread = np.sqrt(np.mean(series**2, axis=2, keepdims=True))
    return series / np.where(spread > 1e-4, spread, np.inf)


def all_series(draws: Array) -> Array:
    """Return `chain_series`, in blocks that stay in the cache."""
    blocks = row_blocks(len(draws), draws[0].size, max_size=2**16)
    return np.concatenate([chain_series(draws[rows]) for rows in blocks])


def correlogram(series: Array, *, robust: bool = True) -> Correlogram:
    """Average the autocorrelations of `chain_series` over the fits.

    ``robust`` leaves out series of a few spikes, such as those of a rare category.
    """
    n_fits, n_series, n_draws = series.shape
    lags = np.arange(n_draws // 2 + 1)
    # The spectra are added up, so that one inverse transform serves all fits.
    size = fft.next_fast_len(n_draws + len(lags), real=True)
    power, count = np.zeros((n_series, size // 2 + 1)), np.zeros((n_series, 1))
    for rows in row_blocks(n_fits, series[0].size, max_size=2**17):
        used = _is_usable(series[rows], robust)
        spectrum = fft.rfft(series[rows] * used[..., None], size)
        power += np.sum(spectrum.real**2 + spectrum.imag**2, axis=0)
        count += used.sum(axis=0)[:, None]
    total = fft.irfft(power, size)[:, lags]
    correlation = total / np.maximum(count, 1) / (n_draws - lags)
    # Shuffled values have a mean autocorrelation of -1 / (n_draws - 1).
    correlation[:, 1:] += (count > 0) / (n_draws - 1)
    stderr = 1 / np.sqrt(np.maximum(count, 1) * (n_draws - lags))
    stderr[-1] *= np.sqrt(2)  # The halves of the combination share their evidence.
    return Correlogram(correlation, stderr)


def _is_usable(series: Array, robust: bool) -> Array:
    kurtosis = np.mean(np.square(series**2), axis=2)
    return (kurtosis > 0) & (kurtosis < (_MAX_KURTOSIS if robust else np.inf))


def own_times(draws: Array, rows: Array) -> Array:
    """Return the longest autocorrelation time of each of some fits, on its own."""
    times = np.empty(len(rows))
    for block in row_blocks(len(rows), draws[0].size, max_size=2**16):
        correlation = autocovariance(chain_series(draws[rows[block]]))
        times[block] = integrated_time(correlation).max(axis=1)
    return np.maximum(times, 1)


def dependent_alone(draws: Array, rate: float) -> Array:
    """Flag the fits whose own draws prove them dependent; ``rate`` is for all fits."""
    n_fits, n_draws, n_params = draws.shape
    limit = -ndtri(rate / (n_fits * (2 * n_params + 1))) / np.sqrt(n_draws)
    found = np.zeros(n_fits, bool)
    for rows in row_blocks(n_fits, draws[0].size, max_size=2**16):
        # One cheap pass over the raw values spares most fits the series.
        values = draws[rows].mT.copy()
        with np.errstate(all="ignore"):
            values -= draws[rows, 0, :, None]
            values -= values.mean(axis=2, keepdims=True)
            lagged = np.vecdot(values[..., 1:], values[..., :-1])
            likely = np.any(lagged > 0.8 * limit * np.vecdot(values, values), axis=1)
        if likely.any():
            series = chain_series(draws[rows][likely])
            first = np.vecdot(series[..., 1:], series[..., :-1]) / n_draws
            # Only a long run of rare values, not a chance pair, comes close to 1.
            needed = np.where(_is_usable(series, True), limit, max(limit, 0.8))
            found[rows][likely] = np.any(first > needed, axis=1)
    return found
