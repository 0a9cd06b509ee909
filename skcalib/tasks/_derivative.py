"""Gradients of the built-in models, exact to rounding."""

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
