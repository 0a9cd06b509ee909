"""Find the feature of the data along which the errors change most."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import norm

from skcalib._core.ranks import normal_scores, quantile_levels
from skcalib._core.typing import Array
from skcalib.diagnostics._measure.covariates import (
    Columns,
    Reduced,
    covariates,
    join,
    unit,
)
from skcalib.diagnostics._measure.features import robust_moments
from skcalib.diagnostics._measure.pool import Pool

# The fewest simulations in a bin, and the most bins, of each finer binning.
_BINS = (15, 4), (25, 10)


@dataclass
class Trend:
    """How some responses change along features; the first response changes most."""

    # Indices of the responses, and the adjusted p-value of each.
    order: Array
    pvalues: Array
    # The first one's feature, its values (n_sims,), and their bins of equal size.
    feature: str
    values: Array
    bins: Array
    # Whether the values are in the user's units, and not standardised.
    is_raw: bool


def find_trend(
    responses: Array, owners: list[int], pool: Pool, reduced: Reduced, names: list[str]
) -> Trend:
    """Compare the mean responses (n_sims, k) between bins of every feature.

    ``owners`` gives each response's parameter. The posterior's moments come from the
    pool's odd members. If the responses use none of those (see `from_even_members`),
    no fault that all simulations share can lower the p-values.
    """
    n_sims, _, n_params = pool.values.shape
    mean, sd = robust_moments(pool.values[:, 1::2])
    found = covariates(reduced, mean, sd, names[:n_params])
    labels = [f"the posterior mean of {name}" for name in names[:n_params]]
    means = Columns(mean, labels)
    own = Columns(mean[:, owners], [labels[j] for j in owners])
    sources = join(own, reduced.features, found.linear, found.products)
    levels = quantile_levels(sources.values)
    scores = unit(normal_scores(responses))
    counts = sorted({2, *(int(np.clip(n_sims // k, 2, n)) for k, n in _BINS)})
    # (n_binnings, n_sources, k)
    strength = np.array([_between_bins(levels, scores, count) for count in counts])
    n_tests = len(counts) * len(sources.labels) * n_params
    best = strength.max(axis=(0, 1))
    order = np.argsort(-best, kind="stable")

    excess = strength[..., order[0]].copy()
    # Among so many sources, chance would often beat the likeliest.
    excess[:, order[0]] += np.log(len(sources.labels))
    # Sources come plainest first, so take the first that does nearly as well.
    nearly = excess.max() - 0.3 * max(excess.max() - 14, 0)
    source = int(np.argmax(excess.max(axis=0) >= nearly))
    bins = (levels[:, source] * counts[np.argmax(excess[:, source])]).astype(np.intp)
    label, values = sources.labels[source], sources.values[:, source]
    sds = Columns(sd, [f"the posterior sd of {name}" for name in names[:n_params]])
    raw = join(means, sds, reduced.raw)
    if is_raw := label in raw.labels:
        values = raw.values[:, raw.labels.index(label)]
    pvalues = np.minimum(n_tests * norm.sf(np.sqrt(best[order])), 1)
    bins = np.unique(bins, return_inverse=True)[1]
    return Trend(order, pvalues, label.rstrip(","), values, bins, is_raw)


def from_even_members(errors: Array) -> Array:
    """Measure errors (n_sims, pool_size, k) again, by the even members' mean and sd."""
    draws = errors[:, 2::2]
    sd = draws.std(axis=1, keepdims=True)
    return (errors[:, ::2] - draws.mean(axis=1, keepdims=True)) / (sd + 1e-6)


def _between_bins(levels: Array, scores: Array, n_bins: int) -> Array:
    """Return a one-way analysis of variance as a squared z-score, (n_sources, k)."""
    bins = (levels * n_bins).astype(np.intp)
    statistic = np.zeros((levels.shape[1], scores.shape[1]))
    for k in range(n_bins):
        inside = (bins == k).astype(scores.dtype)
        statistic += (inside.T @ scores) ** 2 / np.maximum(inside.sum(0), 1)[:, None]
    # Wilson and Hilferty's (1931) cube root, which does not underflow.
    variance = 2 / (9 * (n_bins - 1))
    z = (np.cbrt(statistic / (n_bins - 1)) - 1 + variance) / np.sqrt(variance)
    return np.maximum(z, 0) ** 2
