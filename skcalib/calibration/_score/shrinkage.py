"""How far to trust a correction, from the evidence that it is needed."""

import numpy as np
from scipy.special import chdtri, stdtrit

from skcalib._core.typing import Array
from skcalib.calibration._acceptance import estimate

# How often, at most, noise alone may switch on a group, or any one of its members.
_GROUP_LEVEL, _MEMBER_LEVEL = 0.1, 0.02
_ZERO_COUNT, _N_EM_STEPS = 2.0, 50


def pool(
    estimates: Array,
    errors: Array,
    n_rows: float,
    *,
    symmetric: bool,
    suspect: bool = False,
) -> Array:
    """Shrink each row of estimates towards zero and towards each other.

    The prior is the distribution on zero and the estimates that makes them most likely
    (Kiefer and Wolfowitz, 1956), with extra weight on zero (Stephens, 2017). So a
    fault that many parameters share is found with the evidence of all, and a lone one
    is left as it is. An estimate that is more likely zero than not becomes exactly 0.

    For estimates that are ``suspect`` on other grounds, zero is not favoured.
    """
    if not estimates.size:
        return estimates
    n_atoms = min(estimates.shape[1], 100)
    atoms = np.quantile(estimates, np.linspace(0, 1, n_atoms), axis=1).T
    signs = (1, -1) if symmetric else (1,)
    atoms = np.hstack([0 * atoms[:, :1], *(sign * atoms for sign in signs)])
    squares = ((estimates[..., None] - atoms[:, None]) / errors[..., None]) ** 2
    likelihood = np.exp((squares.min(axis=2, keepdims=True) - squares) / 2)
    prior = np.ones_like(atoms) / atoms.shape[1]
    prior[:, 0] = 1
    for _ in range(_N_EM_STEPS):
        last, evidences = prior, likelihood @ prior[..., None]
        prior = last * ((1 / evidences).mT @ likelihood)[:, 0] + 1e-12
        if symmetric:
            prior[:, 1:] = (prior[:, 1:] + np.roll(prior[:, 1:], n_atoms, axis=1)) / 2
        prior[:, 0] += 0 if suspect else _ZERO_COUNT
    posterior = likelihood * last[:, None] / evidences
    means = np.vecdot(posterior, atoms[:, None])
    mixture = np.vecdot(likelihood, prior[:, None]) / prior.sum(axis=1, keepdims=True)
    evidence = np.log(mixture / (likelihood[..., 0] + 1e-300)).sum(
        axis=1, keepdims=True
    )
    is_real = (posterior[..., 0] < 0.5) & (np.abs(means) > errors / 2)
    # The prior must beat the one that is all zero; a false alarm costs 1 / n_rows.
    return np.where(is_real & (suspect | (evidence > 1.5 + 100 / n_rows)), means, 0)


def squared_t(values: Array, weight: Array) -> Array:
    """Return each column's squared weighted mean over the variance of that mean."""
    mean, error = estimate(values, weight)
    # A column of rounding errors is no evidence.
    return mean**2 / (error**2 + 1e-12 * mean**2 + 1e-24)


def critical_t2(level: float, n_rows: float) -> float:
    """Return the squared t that noise exceeds with probability ``level``."""
    return float(stdtrit(max(n_rows - 1, 0.5), level / 2) ** 2)


def trust(t2: Array, n_rows: float) -> Array:
    """Return the share in [0, 1] of each estimate in a group that is worth keeping.

    This is the positive-part rule of James and Stein (1961), 1 - 1 / t2, with a margin
    so that noise usually gives exactly 0. A group of weak effects counts together, and
    a strong one is not held back by the rest.
    """
    # A false alarm costs most when the rows are few, or few for so many members.
    caution = np.clip(n_rows / 100, 0.3, 1) * np.clip(n_rows / 20 / len(t2), 0.1, 1)
    level = caution * _GROUP_LEVEL
    alone = critical_t2(caution * _MEMBER_LEVEL / t2.size, n_rows)
    small_sample = critical_t2(level, n_rows) / chdtri(1, level)
    together = small_sample * chdtri(len(t2), level) / len(t2)
    pooled = np.minimum(t2, alone).mean()
    return np.maximum(_share(t2, alone), _share(pooled, together))


def _share(t2: Array, threshold: float) -> Array:
    t2 = np.maximum(t2, threshold)
    return (1 - 1 / t2) * (1 - (threshold / t2) ** 4)
