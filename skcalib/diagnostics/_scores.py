"""Features that several families of statistics derive from the measured ones."""

import numpy as np

from skcalib._core.typing import Array
from skcalib.diagnostics._pool import Features


def spread_score(position: Array) -> Array:
    """Return the standardised square, tempered so that no outlier rules a sum."""
    return (np.minimum(position**2, 12) - 1) / np.float32(np.sqrt(2))


def squared_radius(features: Features) -> Array:
    """Return the standardised squared Mahalanobis distance, (n_sims, m, 1)."""
    n_params = features.position.shape[2]
    scale = np.mean(features.position * features.residual, axis=(0, 1))
    squares = (features.position * features.residual) @ (1 / np.maximum(scale, 0.01))
    return np.clip(
        (squares[..., None] - n_params) / np.float32(np.sqrt(2 * n_params)), -8, 8
    )


def principal_axes(features: Features) -> Array:
    """Project on the principal axes of the mean correlation, the longest first."""
    variances, vectors = np.linalg.eigh(features.correlation.mean(axis=0))
    return features.position @ (vectors / np.sqrt(np.abs(variances) + 1e-4))[:, ::-1]
