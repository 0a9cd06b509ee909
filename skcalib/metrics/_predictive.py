"""How far data simulated from a posterior fall from the observed data."""

from typing import Any

import numpy as np

from skcalib._core.validation import as_floats, check_finite, check_magnitude
from skcalib.interop import read_data_sets, read_observation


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
    sets = read_data_sets(simulated, "simulated")
    data = as_floats(sets.values, "simulated")
    if not data.size or not data.ndim:
        raise ValueError("simulated must hold one data set for each draw; it is empty.")
    check_finite(data, "simulated")
    row = read_observation(observed, data.shape[1:], structure=sets.structure)
    errors = (data - row).reshape(len(data), -1)
    check_magnitude(errors, "simulated less observed")
    return float(np.median(np.linalg.norm(errors, axis=1)))
