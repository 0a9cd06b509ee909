"""Autocorrelation of chains of draws."""

import numpy as np
from scipy import fft

from skcalib._core.typing import Array


def autocovariance(chains: Array) -> Array:
    """Return the autocovariance at every lag along the last axis, with divisor n."""
    n_draws = chains.shape[-1]
    size = fft.next_fast_len(2 * n_draws, real=True)
    spectrum = fft.rfft(chains - chains.mean(axis=-1, keepdims=True), size)
    power = spectrum.real**2 + spectrum.imag**2
    return fft.irfft(power, size)[..., :n_draws] / n_draws


def integrated_time(correlation: Array) -> Array:
    """Sum autocorrelations (lags on the last axis) into an autocorrelation time.

    Uses the initial monotone sequence of Geyer (1992). Independent draws give 1.
    """
    n_pairs = correlation.shape[-1] // 2
    pairs = correlation[..., : 2 * n_pairs : 2] + correlation[..., 1 : 2 * n_pairs : 2]
    monotone = np.minimum.accumulate(np.maximum(pairs, 0), axis=-1)
    return 2 * monotone.sum(axis=-1) - 1
