"""Find the modes of a posterior whose log density is a sum of squares."""

from collections.abc import Callable

import numpy as np
from scipy.special import softmax

from skcalib._core.typing import Array
from skcalib.tasks._reference.mixture import Mixture

_N_ITERATIONS, _N_SURVIVORS, _DIFFERENCE = 120, 24, 1e-6


def laplace_mixture(residuals: Callable[[Array], Array], starts: Array) -> Mixture:
    """Approximate exp(-sum(residuals**2) / 2) by one component at each mode found.

    ``residuals`` maps (n, n_params) to (n, m) and must be finite. All ``starts`` take
    Levenberg-Marquardt steps together, where SciPy would take them one at a time.
    """
    z, damping = starts.copy(), np.full(len(starts), 0.01)
    cost, slope, curvature = _linearise(residuals, z)
    for number in range(_N_ITERATIONS):
        damped = curvature * (1 + damping[:, None, None] * np.eye(z.shape[1]))
        step = np.linalg.solve(damped, slope)[..., 0]
        candidate = z - step / np.maximum(1, 2 * np.abs(step).max(1, keepdims=True))
        new = candidate, *_linearise(residuals, candidate)
        better = new[1] < cost
        for old, value in zip((z, cost, slope, curvature), new, strict=True):
            old[better] = value[better]
        damping = np.maximum(damping * np.where(better, 0.15, 3), 1e-10)
        kept = np.argsort(cost)
        if number >= 5:  # By now it is plain which starts are hopeless.
            kept = kept[: max(_N_SURVIVORS, 3 * len(z) // 4)]
            gaps = z[kept, None] - z[kept]
            near = np.sum(gaps @ curvature[kept] * gaps, axis=2) < 1
            kept = kept[~np.tril(near, -1).any(axis=1)]
        if number >= 15:
            kept = kept[cost[kept] < cost.min() + 1e4 / (number - 14) + 30]
        z, cost, slope, curvature, damping = (
            values[kept] for values in (z, cost, slope, curvature, damping)
        )
        if np.all(slope.mT @ np.linalg.solve(curvature, slope) < 0.1):
            break
    roots = np.linalg.cholesky(np.linalg.inv(curvature))
    kept = cost < cost[0] + 30
    # Halved, so that a mode which the approximation underrates is still visited.
    weights = softmax((np.linalg.slogdet(roots)[1] - cost)[kept] / 2)
    return Mixture(weights, z[kept], roots[kept])


def _linearise(
    residuals: Callable[[Array], Array], z: Array
) -> tuple[Array, Array, Array]:
    """Return half the sum of squares, its gradient and its Gauss-Newton curvature."""
    n, n_params = z.shape
    offsets = _DIFFERENCE * np.eye(n_params + 1, n_params, k=-1)
    values = residuals((z[:, None] + offsets).reshape(-1, n_params))
    values = values.reshape(n, n_params + 1, -1)
    centre = values[:, :1]
    jacobian = (values[:, 1:] - centre) / _DIFFERENCE
    curvature = jacobian @ jacobian.mT * (1 + 1e-12 * np.eye(n_params))
    return np.sum(centre**2, axis=(1, 2)) / 2, jacobian @ centre.mT, curvature
