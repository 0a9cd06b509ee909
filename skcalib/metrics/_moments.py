"""Errors of a sample's first two moments."""

from typing import Any, NamedTuple

import numpy as np

from skcalib._core.energy import truth_scale
from skcalib._core.limits import Limit
from skcalib._core.typing import Array
from skcalib.metrics._inputs import check_samples

_PARAMETERS = Limit(
    10_000, "parameters", "It correlates every pair; pass some of them."
)


class MomentErrors(NamedTuple):
    """The result of `moment_errors`: each is the draws' value less the reference's.

    Attributes
    ----------
    mean : ndarray of shape (n_params,)
        Errors of the means.
    std : ndarray of shape (n_params,)
        Errors of the standard deviations; negative if the draws are too narrow.
    correlation : ndarray of shape (n_params, n_params)
        Errors of the correlations. A constant parameter counts as uncorrelated.
    """

    mean: Array
    std: Array
    correlation: Array


def moment_errors(
    draws: Any, reference: Any, *, standardize: bool = False
) -> MomentErrors:
    """Compute the signed errors of means, standard deviations and correlations.

    Parameters
    ----------
    draws : array-like of shape (n_draws, n_params)
        Draws from the approximation.
    reference : array-like of shape (n_reference, n_params)
        Draws from the exact posterior.
    standardize : bool, default=False
        Whether to measure in standard deviations of the reference.

    Returns
    -------
    errors : MomentErrors
        Has ``mean``, ``std`` and ``correlation``, in the reference's column order.

    Examples
    --------
    >>> errors = moment_errors([0, 2, 4], [0, 1, 2])
    >>> errors.mean, errors.std
    (array([1.]), array([1.]))
    """
    draws, reference = check_samples(draws, reference)
    _PARAMETERS.check(draws.shape[1], "moment_errors")
    scale = truth_scale(reference) if standardize else 1.0
    pairs = zip(_moments(draws / scale), _moments(reference / scale), strict=True)
    return MomentErrors(*(ours - exact for ours, exact in pairs))


def _moments(points: Array) -> tuple[Array, Array, Array]:
    mean, varies = points.mean(axis=0), np.ptp(points, axis=0) > 0
    std = points.std(axis=0, ddof=1) * varies
    z = (points - mean) / np.where(varies, std, np.inf)
    correlation = z.T @ z / (len(points) - 1)
    np.fill_diagonal(correlation, 1)
    return mean, std, correlation
