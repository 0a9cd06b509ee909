"""How far data simulated from a posterior fall from the observed data."""

from typing import Any

import numpy as np

from skcalib._core.validation import as_floats, check_finite
from skcalib.interop import DataForm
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
    if not data.size:
        raise ValueError("simulated must hold one data set for each draw; it is empty.")
    check_finite(data, "simulated")
    labelled = simulated if has_names(simulated) else None
    form = DataForm.of(labelled, data)._replace(dtype=np.float64)
    errors = (data - form.exactly(1, observed)).reshape(len(data), -1)
    return float(np.median(np.linalg.norm(errors, axis=1)))
