"""How far independently trained posteriors differ at one observation."""

from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from skcalib._core.limits import progress_bar
from skcalib._core.random import make_rng
from skcalib._core.typing import Array, RandomState
from skcalib.metrics._by_name import compare_pairs
from skcalib.metrics._inputs import check_sample_list, check_samples

_MAX_MEMBERS = 50


class Disagreement(NamedTuple):
    """The result of `ensemble_disagreement`.

    Attributes
    ----------
    mean : float
        The metric's mean over all pairs of posteriors.
    pairwise : ndarray of shape (n_posteriors, n_posteriors)
        The metric for each pair, mirrored, with NaN on the diagonal.
    variance_share : ndarray of shape (n_params,)
        The share of each parameter's variance that is due to the posteriors' means
        differing, beyond Monte Carlo error: 0 if they agree, near 1 if they are apart.
    """

    mean: float
    pairwise: Array
    variance_share: Array


@progress_bar("Comparing pairs")
def ensemble_disagreement(
    posteriors: Any,
    *,
    metric: Any = "c2st",
    n_jobs: int | None = None,
    random_state: RandomState = None,
) -> Disagreement:
    """Measure how far independently trained posteriors differ at one observation.

    If they differ, at most one is right. Agreement proves little, since they may share
    a fault.

    Parameters
    ----------
    posteriors : array-like of shape (n_posteriors, n_draws, n_params)
        Draws from each of 2 to 50 posteriors; a list may hold unequal sizes.
    metric : {"c2st", "mmd", "wasserstein", "kl_divergence"} or callable, \
default="c2st"
        A function of two samples. For ``"c2st"``, 0.5 is agreement.
    n_jobs : int, default=None
        The number of pairs compared in parallel.
    random_state : int, Generator or None, default=None
        Seeds a metric that takes a ``random_state``.

    Returns
    -------
    result : Disagreement
        Has ``mean``, ``pairwise`` and ``variance_share``.
    """
    given = check_sample_list(posteriors, "posteriors")
    if not 2 <= len(given) <= _MAX_MEMBERS:
        raise ValueError(
            f"posteriors must hold draws from 2 to {_MAX_MEMBERS} posteriors, as every "
            f"pair is compared; got {len(given)}. If draws come first, swap the first "
            "two axes."
        )
    samples = [
        check_samples(sample, given[0], names=(f"posteriors[{k}]", "posteriors[0]"))[0]
        for k, sample in enumerate(given)
    ]
    rng = make_rng(random_state, "ensemble_disagreement")
    values = compare_pairs(metric, list(combinations(samples, 2)), n_jobs, rng)
    pairwise = np.full((len(samples), len(samples)), np.nan)
    rows, columns = np.triu_indices(len(samples), 1)
    pairwise[rows, columns] = pairwise[columns, rows] = values
    return Disagreement(float(values.mean()), pairwise, _variance_share(samples))


def _variance_share(samples: list[Array]) -> Array:
    # Measured from one draw, a constant parameter has a variance of exactly 0.
    samples = [sample - samples[0][0] for sample in samples]
    within = np.array([sample.var(axis=0, ddof=1) for sample in samples])
    noise = np.mean(within.T / [len(sample) for sample in samples], axis=1)
    between = np.var([sample.mean(axis=0) for sample in samples], axis=0, ddof=1)
    between = np.maximum(between - noise, 0)
    total = between + within.mean(axis=0)
    return between / np.where(total > 0, total, 1)
