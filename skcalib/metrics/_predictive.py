"""How far data simulated from a posterior fall from the observed data."""

from typing import Any

import numpy as np

from skcalib._core.validation import as_floats, check_finite, match_columns
from skcalib.metrics._inputs import has_names


def median_distance(simulated: Any, observed: Any) -> float:
    """Compute the median distance from posterior predictive data to the observed.

    It needs no ground truth, but it is a check and not a metric: a good point estimate
    scores better than the exact posterior.

    Parameters
    ----------
    simulated : array-like of shape (n_draws, ...)
        One simulated data set for each posterior draw.
    observed : array-like of shape (...)
        The observed data.

    Returns
    -------
    distance : float
        The median Euclidean distance, in the units given.

    Examples
    --------
    >>> median_distance([[3, 4], [0, 1], [6, 8]], [0, 0])
    5.0
    """
    data = as_floats(simulated, "simulated")
    if hasattr(observed, "to_frame") and has_names(simulated):  # A row of a DataFrame.
        observed = observed.to_frame().T
    target = as_floats([observed] if np.ndim(observed) == 0 else observed, "observed")
    if not data.size or target.squeeze().shape != data[0].squeeze().shape:
        raise ValueError(
            "simulated must hold one data set for each draw, each shaped like "
            f"observed; got shapes {data.shape} and {target.shape}."
        )
    if has_names(simulated) and has_names(observed):
        columns = [str(column) for column in observed.columns]
        data = data[:, match_columns(simulated, columns, "simulated")]
    check_finite(data, "simulated")
    if not np.isfinite(target).all():
        raise ValueError("observed contains NaN or infinity.")
    errors = data.reshape(len(data), -1) - target.astype(np.float64).ravel()
    return float(np.median(np.linalg.norm(errors, axis=1)))
