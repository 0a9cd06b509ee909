"""Read the points at which a density is asked for."""

from typing import Any

import numpy as np

from skcalib._core.typing import Array
from skcalib._core.validation import as_floats, check_finite, text_labels
from skcalib.interop import Layout, is_labelled, is_series, read_posterior, read_truth


def read_points(theta: Any, layout: Layout, n_params: int) -> tuple[Array, bool]:
    """Return points (m, n_params), and whether ``theta`` was a single one."""
    if (is_series(theta) and text_labels(theta)) or (
        isinstance(theta, dict) and any(np.ndim(v) == 0 for v in theta.values())
    ):
        points, is_one = read_truth([theta], like=layout).theta, True
    elif is_labelled(theta) and not is_series(theta):
        found = read_posterior(theta, "theta", like=layout)
        points, is_one = found.by_position("theta"), False
    else:
        points = as_floats(theta, "theta") if np.ndim(theta) else np.array(theta)
        is_one = points.ndim == (n_params > 1)
        if points.ndim < 2:
            points = points.reshape((1, -1) if is_one else (-1, 1))
    if points.shape[1:] != (n_params,) or not len(points):
        raise ValueError(
            f"theta must be (m, {n_params}), or one point; got shape "
            f"{np.shape(theta) or points.shape}. The first argument of log_prob is "
            "theta."
        )
    points = points.astype(np.float64)
    check_finite(points, "theta", row="point")
    return points, is_one
