"""R-hat and effective size, as Vehtari et al. (2021) define them."""

import numpy as np
from scipy.special import ndtri

from skcalib._core.draws.autocorrelation import autocovariance
from skcalib._core.typing import Array

MIN_CHAIN_LENGTH = 4


def convergence(draws: Array, n_chains: int) -> tuple[Array, Array]:
    """Return rank-normalised split R-hat and the bulk effective size.

    ``draws`` is (n_fits, n_draws, n_params), chain after chain, and both results are
    (n_fits, n_params). They are NaN for a constant, and for very short chains.
    """
    n_fits, n_draws, n_params = draws.shape
    length = n_draws // n_chains
    if length < MIN_CHAIN_LENGTH:
        return np.full((n_fits, n_params), np.nan), np.full((n_fits, n_params), np.nan)
    starts = -(np.arange(n_chains) * -n_draws // n_chains)
    half = length // 2
    index = (starts[:, None] + np.r_[:half, length - half : length]).ravel()
    values = np.ascontiguousarray(draws.swapaxes(1, 2)[..., index], dtype=np.float64)
    shape = (n_fits, n_params, 2 * n_chains, half)
    bulk, median = _normal_scores(values)
    folded = _normal_scores(np.abs(values - median))[0].reshape(shape)
    with np.errstate(divide="ignore", invalid="ignore"):
        r_hat = np.fmax(_r_hat(bulk.reshape(shape)), _r_hat(folded))
        size = _effective_size(bulk.reshape(shape))
    varies = np.ptp(values, axis=2) > 0
    return np.where(varies, r_hat, np.nan), np.where(varies, size, np.nan)


def _normal_scores(values: Array) -> tuple[Array, Array]:
    """Return Blom's scores of the mid-ranks along the last axis, and the median."""
    n, order = values.shape[-1], np.argsort(values)
    ordered = np.take_along_axis(values, order, axis=-1)
    starts = np.ones(values.shape, bool)
    starts[..., 1:] = ordered[..., 1:] != ordered[..., :-1]
    table = ndtri((np.arange(2 * n - 1) / 2 + 5 / 8) / (n + 1 / 4))
    twice_rank: Array = 2 * np.arange(n)
    if not starts.all():
        first = np.flatnonzero(starts)
        lengths = np.diff(first, append=starts.size)
        tied = np.repeat(2 * (first % n) + lengths - 1, lengths)
        twice_rank = tied.reshape(values.shape)
    scores = np.empty(values.shape)
    np.put_along_axis(scores, order, table[twice_rank], axis=-1)
    return scores, ordered[..., n // 2 - 1 : n // 2 + 1].mean(axis=-1, keepdims=True)


def _r_hat(chains: Array) -> Array:
    length = chains.shape[-1]
    within = chains.var(axis=-1, ddof=1).mean(axis=-1)
    between = chains.mean(axis=-1).var(axis=-1, ddof=1)
    return np.sqrt(between / within + (length - 1) / length)


def _effective_size(chains: Array) -> Array:
    """Sum the chains' joint autocorrelations by Geyer's initial monotone sequence."""
    n_chains, length = chains.shape[-2:]
    covariance = autocovariance(chains).mean(axis=-2)
    variance = covariance[..., :1] + chains.mean(axis=-1).var(-1, ddof=1, keepdims=True)
    within = covariance[..., :1] * length / (length - 1)
    correlation = 1 - (within - covariance) / variance
    correlation[..., 0] = 1
    n_pairs = max((length - 1) // 2, 1)
    even = correlation[..., : 2 * n_pairs : 2]
    pairs = even + correlation[..., 1 : 2 * n_pairs : 2]
    summed = np.logical_and.accumulate(pairs > 0, axis=-1)
    summed[..., -1] = False
    total = np.sum(np.minimum.accumulate(pairs, axis=-1), axis=-1, where=summed)
    # The next even lag steadies the estimate for antithetic chains.
    last = np.take_along_axis(even, summed.sum(axis=-1, keepdims=True), axis=-1)
    time = 2 * total - 1 + np.maximum(last[..., 0], 0)
    return n_chains * length / np.maximum(time, 1 / np.log10(n_chains * length))
