"""Estimate the shift, scale and correlation by which the draws miss the truths.

One fault moves many statistics. Undoing shift and scale, and testing again,
shows which of the others stand on their own. None of this enters the verdict.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri
from scipy.stats import chi2, norm, t

from skcalib._core.ranks import normal_scores
from skcalib._core.typing import Array
from skcalib.diagnostics._measure.covariates import Reduced, cosine_basis, covariates
from skcalib.diagnostics._measure.features import standardise
from skcalib.diagnostics._measure.pool import Pool

MIN_POOL = 5
_N_BOOTSTRAPS = 60


@dataclass
class Distortion:
    """The truths' errors, in sds of the draws, beside those of the draws themselves."""

    # (n_sims, pool_size, n_params): position 0 is the truth.
    errors: Array
    mean: Array
    sd: Array
    # (2, n_params): for the truths, then for the draws.
    location: Array
    scale: Array
    shift_stderr: Array
    log_ratio_stderr: Array
    # (2, n_params, n_params)
    correlation: Array
    # (n_params,): whether the errors are normal scores of ranks.
    by_rank: Array

    @property
    def shift(self) -> Array:
        return self.location[0] - self.location[1]

    @property
    def ratio(self) -> Array:
        return self.scale[0] / self.scale[1]

    @property
    def is_point(self) -> Array:
        """Whether the draws of each parameter have next to no spread."""
        return self.ratio > 1e4

    def correlation_z(self) -> Array:
        """Return Fisher's z of the difference, for each pair of parameters."""
        first, second = np.triu_indices(self.errors.shape[2], 1)
        truths, draws = np.arctanh(self.correlation[:, first, second] * (1 - 1e-6))
        return (truths - draws) * np.sqrt(max(len(self.errors) - 3, 0) / 1.15)

    def undone(self, moved: Array) -> Array:
        """Return the pool's values, with the chosen truths' shift and scale undone.

        Correlations stay: mixing the parameters would distort their marginals.
        """
        location = np.where(moved, self.location[0], self.location[1])
        scale = np.where(moved, self.scale[0], self.scale[1])
        truths = self.errors[:, 0] - location
        # A bias may be fixed in sds, in the parameter's units, or anything between.
        inverse = 1 / self.sd
        fixed = self.shift * (inverse / inverse.mean(axis=0) - 1)
        share = np.sum(truths * fixed, axis=0) / (np.sum(fixed**2, axis=0) + 1e-12)
        truths = (truths - np.clip(share, 0, moved & ~self.by_rank) * fixed) / scale
        values = self.errors * self.sd[:, None]
        values[:, 0] = (self.location[1] + self.scale[1] * truths) * self.sd
        values += self.mean[:, None]
        return values

    def correlation_size(self, pairs: Array) -> float:
        """Return the Kullback-Leibler divergence that the chosen pairs cause."""
        truths, draws = self.correlation
        if len(self.errors) <= 10 * len(truths):
            chosen = np.zeros(truths.shape, bool)
            chosen[np.triu_indices(len(chosen), 1)] = pairs
            truths = np.where(chosen | chosen.T, truths, draws)
        whiten = _power(draws, -0.5)
        ratios = np.linalg.eigvalsh(whiten @ _power(truths, 1) @ whiten)
        noise = len(ratios) ** 2 / (4 * len(self.errors))
        return float(np.sum(ratios - 1 - np.log(ratios)) / 2 - noise)


def estimate(pool: Pool, picks: Array, rng: np.random.Generator) -> Distortion:
    """Measure the distortion; ``picks`` are the pool's indices among the members."""
    n_sims, size, n_params = pool.values.shape
    scaled, mean, sd = standardise(pool.values[:, 1:])
    offset = pool.values[:, 0] - mean
    typical = np.sqrt(np.mean(offset**2 + sd**2, axis=0))
    sd = np.where(sd > 0, sd, 1e-3 * np.where(typical > 0, typical, 1))
    errors = np.hstack([np.clip(offset / sd, -1e6, 1e6)[:, None], scaled], dtype="f4")
    # Shifting and scaling mean nothing for tied values, so use their random ranks.
    ties = (pool.values[:, 1:] == pool.values[:, :1]) & (picks[:, 1:, None] > 0)
    by_rank = ties.any(axis=1).mean(axis=0) > 0.1
    # Nor do a mean and sd describe draws that a few far values dominate.
    by_rank |= np.median(np.mean(np.square(scaled[:200] ** 2), axis=1), axis=0) > 8
    for j in np.flatnonzero(by_rank):
        low, high = pool.low[..., j], pool.high[..., j]
        level = (low + rng.random(low.shape) * (high - low)) / pool.n_members
        z = ndtri(np.clip(level, 1e-6, 1 - 1e-6))
        errors[..., j] = z - z[:, 1:].mean(axis=1, keepdims=True)
        errors[..., j] /= errors[:, 1:, j].std(axis=1, keepdims=True)

    # The truth is measured against draws that exclude it, so each draw is too.
    n_others, some = size - 2, errors[:, 1:9]
    rest = np.maximum(n_others - some**2, 1e-3) / n_others
    left_out = (some * np.sqrt((n_others + 1) / n_others / rest)).reshape(-1, n_params)
    samples = errors[:, 0], left_out
    location, scale = np.stack([_location_scale(s) for s in samples], axis=1)
    resampled = np.array(
        [
            _location_scale(samples[0][rng.integers(n_sims, size=n_sims)])
            for _ in range(_N_BOOTSTRAPS)
        ]
    )
    margin = np.sqrt(1 + 1 / some.shape[1])
    scores = [normal_scores(sample) for sample in samples]
    correlation = np.array(
        [s.T @ s / np.mean(np.sum(s**2, axis=0) + 1e-9) for s in scores]
    )
    correlation[:, range(n_params), range(n_params)] = 1
    return Distortion(
        errors,
        mean,
        sd,
        location,
        scale,
        margin * resampled[:, 0].std(axis=0) + 1e-9,
        margin * np.log(resampled[:, 1]).std(axis=0) + 1e-9,
        np.clip(correlation, -1, 1),
        by_rank,
    )


def derived_columns(values: Array) -> Array:
    """Flag the parameters that are linear in earlier ones, in truths and draws alike.

    ``values`` is (n_sims, pool_size, n_params).
    """
    n_params = values.shape[2]
    some = values[: 200 + n_params, :MIN_POOL].astype(np.float64)
    gaps = (some[:, 1:] - some[:, :1]).reshape(-1, n_params)
    if len(gaps) < 2 * n_params:
        return np.zeros(n_params, bool)
    left = np.abs(np.diagonal(np.linalg.qr(gaps, mode="r")))
    return left < 1e-4 * np.linalg.norm(gaps, axis=0)


def _location_scale(sample: Array) -> Array:
    """Return a lightly trimmed mean, and a scale from the ordered values."""
    ordered = np.sort(sample.T.copy())
    level = (np.arange(len(sample)) + 0.5) / len(sample)
    inner = (level > 0.01) & (level < 0.99)
    z = ndtri(level) * inner
    return np.stack(
        [ordered @ inner / inner.sum(), np.maximum(ordered @ z / (z @ z), 1e-6)]
    )


def _power(matrix: Array, exponent: float) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, 1e-3) ** exponent) @ vectors.T


def explained_share(distortion: Distortion, reduced: Reduced) -> Array:
    """Return the share of each parameter's error variance that covariates explain."""
    errors = distortion.errors[:, 0]
    n_sims, n_params = errors.shape
    found = covariates(reduced, distortion.mean, distortion.sd, [""] * n_params)
    cosines = cosine_basis(found.smooth.values[:, :32], 10).reshape(n_sims, -1)
    bank = np.hstack([found.linear.values, found.products.values, cosines])
    errors = np.clip(errors, *np.quantile(errors, [0.01, 0.99], axis=0))
    errors -= errors.mean(axis=0)
    total = np.sum(errors**2, axis=0) + 1e-12
    # Matching pursuit, while some covariate is clearly more than noise.
    for _ in range(20 if bank.size else 0):
        slopes = bank.T @ errors.astype(bank.dtype) / n_sims
        best = np.argmax(np.abs(slopes), axis=0)
        slope = slopes[best, range(n_params)]
        clear = np.abs(slope) * np.sqrt(n_sims) > 4 * errors.std(axis=0)
        if not clear.any():
            break
        errors -= bank[:, best] * (slope * clear)
    return np.clip(1 - (np.sum(errors**2, axis=0) + 1e-12) / total, 0, 1)


def confirmed(
    z: Array, rate: float, *, shared: Array | None = None, one_sided: bool = False
) -> Array:
    """Flag the z-scores that stand out, alone or as part of a pooled departure.

    ``shared`` holds the correlations of bootstrapped z-scores. Correlated ones depart
    together by chance, so their sum and sum of squares must be larger.
    """
    size = z if one_sided else np.abs(z)
    law = norm if shared is None else t(_N_BOOTSTRAPS - 1)
    alone = size > law.isf(rate / 2 / max(len(z), 1))
    rest = size[~alone]
    if not rest.size:
        return alone
    variance = squares = len(rest)
    if shared is not None:
        among = shared[np.ix_(~alone, ~alone)]
        variance, squares = max(among.sum(), variance), np.sum(among**2)
    total = rest.sum() if one_sided else abs(z[~alone].sum())
    aligned = total > norm.isf(rate / 2) * np.sqrt(variance)
    # Satterthwaite's (1946) approximation.
    unit = squares / len(rest)
    limit = unit * chi2.isf(rate, len(rest) / unit) * law.var()
    scattered = np.sum(np.maximum(rest, 0) ** 2) > limit
    return alone | ((aligned or scattered) & (size > min(1.5, rest.max() / 2)))
