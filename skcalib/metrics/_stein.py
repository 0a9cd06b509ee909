"""The kernel Stein discrepancy, which needs gradients and no reference sample."""

from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from skcalib._core.bounds import check_bounds
from skcalib._core.limits import progress_bar
from skcalib._core.settings import check_number
from skcalib._core.typing import Array
from skcalib._core.validation import check_magnitude
from skcalib.interop import read_posterior
from skcalib.metrics._inputs import check_samples
from skcalib.metrics._pairs import check_pairwise_size, mean_over_pairs


@progress_bar("Stein discrepancy")
def kernel_stein_discrepancy(
    draws: Any, grad_log_posterior: Any, *, bandwidth: float = 1.0, bounds: Any = None
) -> float:
    """Compute the unbiased estimate of the squared kernel Stein discrepancy.

    The kernel is the inverse multiquadric ``(1 + |a - b|**2 / bandwidth**2)**-0.5``.
    Gradients are local, so the discrepancy misses a lost mode and wrong weights of
    separate modes. It assumes a density with no jump, other than at ``bounds``.

    Parameters
    ----------
    draws : array-like of shape (n_draws, n_params)
        At most 100,000 independent draws from the approximation.
    grad_log_posterior : array-like of shape (n_draws, n_params) or callable
        The gradient of the exact log posterior at the draws, or a function that takes
        all the draws and returns it. The posterior need not be normalised.
    bandwidth : float, default=1.0
        The length scale, in the units given. Choose it near the posterior's standard
        deviation, and keep it the same for all the approximations that you compare.
    bounds : array-like of shape (n_params, 2), default=None
        The support, one (low, high) for each parameter. Give it if the density is not
        0 at an edge, or exact draws will look wrong.

    Returns
    -------
    ksd_squared : float
        0 on average for exact draws; it may be negative.

    References
    ----------
    Liu, Lee and Jordan (2016). A kernelized Stein discrepancy for goodness-of-fit
    tests.

    Gorham and Mackey (2017). Measuring sample quality with kernels.

    Examples
    --------
    >>> draws = np.random.default_rng(0).normal(size=(500, 2))
    >>> abs(kernel_stein_discrepancy(draws, -draws)) < 0.02
    True
    """
    draws = read_posterior(draws, "draws", min_draws=2)
    points = draws.values.astype(np.float64)
    check_magnitude(points, "draws")
    check_pairwise_size(
        len(points), "kernel_stein_discrepancy", n_params=points.shape[1]
    )
    bandwidth = check_number(bandwidth, "bandwidth", 0)
    low, high = check_bounds(bounds, points.shape[1]).T
    outside = np.any((points < low) | (points > high), axis=1)
    if outside.any():
        raise ValueError(
            f"Draw {np.argmax(outside)} lies outside bounds, where the posterior has "
            "no gradient. Drop such draws, or compare with a reference by c2st."
        )
    if callable(grad_log_posterior):
        grad_log_posterior = grad_log_posterior(
            draws.by_position("draws").astype(float)
        )
    names = ("grad_log_posterior", "draws")
    gradient = check_samples(grad_log_posterior, draws, names=names)[0]
    if len(gradient) != len(points):
        raise ValueError(
            f"grad_log_posterior must have the shape of draws, {points.shape}; got "
            f"{gradient.shape}."
        )
    # Stein's identity holds in a box for functions that fade to 0 at its faces.
    above, below = np.tanh([(points - low) / bandwidth, (high - points) / bandwidth])
    fade = above * below
    drift = (
        fade * gradient * bandwidth + (1 - above**2) * below - above * (1 - below**2)
    )
    points = (points - np.median(points, axis=0)) / bandwidth
    return _mean_stein_kernel(points, drift, fade) / bandwidth**2


def _mean_stein_kernel(x: Array, drift: Array, fade: Array) -> float:
    """Average the kernel of the operator f -> sum(drift * f + fade * f') over pairs."""
    first_left = np.hstack([x * drift + fade, -drift, -x * fade, fade])
    first_right = np.hstack([fade, x * fade, drift, x * drift])
    second_left = -3 * np.hstack([fade * x**2, -2 * fade * x, fade])
    second_right = np.hstack([fade, fade * x, fade * x**2])

    def kernel(rows: slice, columns: slice) -> Array:
        inverse = 1 / (1 + cdist(x[rows], x[columns], "sqeuclidean"))
        tile = (second_left[rows] @ second_right[columns].T) * inverse
        tile += first_left[rows] @ first_right[columns].T
        tile *= inverse
        tile += drift[rows] @ drift[columns].T
        return tile * np.sqrt(inverse)

    return mean_over_pairs(kernel, len(x))
