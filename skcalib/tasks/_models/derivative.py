"""Gradients of log densities, without formulas for them."""

from collections.abc import Callable

import numpy as np

from skcalib._core.typing import Array


def complex_step(function: Callable[[Array], Array], theta: Array) -> Array:
    """Differentiate an analytic map of rows (n, n_params) to values (n,).

    An imaginary step involves no subtraction, so it can be tiny (Squire and Trapp,
    1998, Using complex variables to estimate derivatives of real functions).
    """
    step = 1e-30
    units = np.eye(theta.shape[1])
    return np.column_stack([function(theta + 1j * step * e).imag / step for e in units])


def differences(
    log_density: Callable[[Array], Array], theta: Array, steps: Array
) -> Array:
    """Differentiate by five-point differences, starting from ``steps`` like ``theta``.

    A step shrinks until the log density is nearly straight across it. It is then small
    beside the posterior's width, and yet large enough for single precision.
    """
    centre, gradient = log_density(theta), np.full(theta.shape, np.nan)
    for j, unit in enumerate(np.eye(theta.shape[1])):
        rows, step = np.flatnonzero(np.isfinite(centre)), steps[:, j]
        for _ in range(15):
            if not len(rows):
                break
            step = np.maximum(step, 8 * np.spacing(np.abs(theta[:, j])))
            offset = step[rows, None] * unit
            a, b, c, d = (log_density(theta[rows] + k * offset) for k in (-2, -1, 1, 2))
            with np.errstate(invalid="ignore"):
                gradient[rows, j] = (8 * (c - b) - (d - a)) / (12 * step[rows])
                bend = np.abs(a + d - 2 * centre[rows]) + np.abs(d - a - 2 * (c - b))
            rows = rows[~(bend < 1e-3 + 1e-12 * np.abs(centre[rows]))]
            step = step / 8
    return gradient
