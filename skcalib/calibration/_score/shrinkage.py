"""How far to trust a correction, from the evidence that it is needed."""

from collections.abc import Iterable

import numpy as np
from scipy.special import chdtri, stdtrit

from skcalib._core.typing import Array
from skcalib._core.weights import effective_size

# How often, at most, noise alone may switch on a group, or any one of its members.
_GROUP_LEVEL, _MEMBER_LEVEL = 0.1, 0.02


def squared_t(blocks: Iterable[tuple[slice, Array]], weight: Array) -> Array:
    """Return each column's squared weighted mean over the variance of that mean."""
    sums = sum(
        np.stack([weight[rows] @ g, weight[rows] ** 2 @ g, weight[rows] ** 2 @ g**2])
        for rows, g in blocks
    )
    mean, cross, square = np.asarray(sums)
    n_rows = effective_size(weight)
    variance = np.maximum(square - 2 * mean * cross + mean**2 / n_rows, 1e-12 * square)
    # A column of rounding errors is no evidence.
    return mean**2 * (1 - 1 / n_rows) / (variance + 1e-24)


def critical_t2(level: float, n_rows: float) -> float:
    """Return the squared t that noise exceeds with probability ``level``."""
    return float(stdtrit(max(n_rows - 1, 0.5), level / 2) ** 2)


def trust(t2: Array, n_rows: float) -> Array:
    """Return the share in [0, 1] of each estimate in a group that is worth keeping.

    This is the positive-part rule of James and Stein (1961), 1 - 1 / t2, with a margin
    so that noise usually gives exactly 0. A group of weak effects counts together, and
    a strong one is not held back by the rest. ``t2`` is (n_views, n_members); the
    views after the first count only where they are strong.
    """
    # A false alarm costs most when the rows are few, or few for so many members.
    caution = np.clip(n_rows / 100, 0.3, 1) * np.clip(n_rows / 20 / t2.shape[1], 0.1, 1)
    level = caution * _GROUP_LEVEL
    alone = critical_t2(caution * _MEMBER_LEVEL / t2.size, n_rows)
    strongest, t2 = t2.max(axis=0), t2[0]
    small_sample = critical_t2(level, n_rows) / chdtri(1, level)
    together = small_sample * chdtri(len(t2), level) / len(t2)
    pooled = np.minimum(t2, alone).mean()
    return np.maximum(_share(strongest, alone), _share(pooled, together))


def _share(t2: Array, threshold: float) -> Array:
    t2 = np.maximum(t2, threshold)
    return (1 - 1 / t2) * (1 - (threshold / t2) ** 4)
