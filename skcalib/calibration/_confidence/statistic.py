"""The distance of a parameter value from a posterior's mean, in its own units."""

from typing import NamedTuple

import numpy as np

from skcalib._core.blocks import row_blocks
from skcalib._core.typing import Array

_MIN_EIGENVALUE = (
    1e-6  # Of a correlation matrix, which an exact relation makes singular.
)


class Moments(NamedTuple):
    """Each posterior's mean, sds and the inverse root of its correlation matrix."""

    mean: Array  # (n_sims, n_params)
    sd: Array
    root: Array | None  # None treats the parameters one by one.

    def errors(self, theta: Array) -> Array:
        """Return whitened errors; the square of their length is the Waldo statistic."""
        errors = (self.mean - theta) / self.sd
        return errors if self.root is None else np.vecdot(self.root, errors[:, None])


def moments(draws: Array, least_sd: Array, *, joint: bool) -> Moments:
    """Summarise draws (n_sims, n_draws, n_params)."""
    means, sds, roots = [], [], []
    for rows in row_blocks(len(draws), draws[0].size):
        block = draws[rows].astype(np.float64)
        means.append(block.mean(axis=1))
        sds.append(np.maximum(block.std(axis=1), least_sd))
        if joint:
            block = (block - means[-1][:, None]) / sds[-1][:, None]
            correlation = block.mT @ block / block.shape[1]
            np.einsum("ijj->ij", correlation)[:] = 1
            values, axes = np.linalg.eigh(correlation)
            # The symmetric root does not depend on the order of the parameters.
            roots.append(
                axes / np.maximum(values, _MIN_EIGENVALUE)[:, None] ** 0.5 @ axes.mT
            )
    return Moments(
        np.vstack(means), np.vstack(sds), np.vstack(roots) if joint else None
    )
