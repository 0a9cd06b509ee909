"""The ratio of two densities, neither of which need be normalised."""

from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import log_expit, logsumexp

from skcalib._core.notes import warn
from skcalib._core.typing import Array
from skcalib._core.validation import as_floats
from skcalib.metrics._inputs import check_samples

_MIN_OVERLAP = 5


def log_ratios(
    draws: Any, reference: Any, log_prob: Any, log_posterior: Any
) -> tuple[Array, Array]:
    """Return log(p / q) at the reference and log(q / p) at the draws, unnormalised."""
    if not callable(log_prob) or not callable(log_posterior):
        raise TypeError(
            "Pass both log_prob and log_posterior as functions of theta (n, n_params). "
            "With neither, kl_divergence and c2st work from the draws alone."
        )
    draws, reference = check_samples(draws, reference)
    exact, approximate = ("log_posterior", log_posterior), ("log_prob", log_prob)
    return _log_ratio(reference, exact, approximate), _log_ratio(
        draws, approximate, exact
    )


def _log_ratio(points: Array, own: tuple[str, Any], other: tuple[str, Any]) -> Array:
    """Return the log of the density that ``points`` came from, over the other one."""
    logs = []
    for name, function in (own, other):
        values = np.ravel(as_floats(function(points.copy()), name)).astype(np.float64)
        if len(values) != len(points) or not np.all(values < np.inf):
            raise ValueError(
                f"{name} must return one number or -inf, and no NaN, for each of the "
                f"{len(points)} rows of theta; got {len(values)} values, of which "
                f"{np.sum(~(values < np.inf))} are NaN or +inf."
            )
        logs.append(values)
    if np.isinf(logs[0]).any():
        raise ValueError(
            f"{own[0]} is -inf at its own draw {np.argmax(np.isinf(logs[0]))}. "
            "log_prob is the density of draws, and log_posterior that of reference."
        )
    return logs[0] - logs[1]


def log_constant(first: Array, second: Array) -> float:
    """Return log(Z1 / Z2), given log(f1 / f2) at draws from f1 and from f2."""
    odds = np.log(len(first) / len(second))

    def overlaps(constant: float) -> tuple[float, float]:
        return (
            logsumexp(log_expit(constant - first - odds)),
            logsumexp(log_expit(second + odds - constant)),
        )

    finite = np.concatenate([logs[np.isfinite(logs)] for logs in (first, second)])
    constant = brentq(
        lambda value: np.subtract(*overlaps(value)),
        finite.min() - 50,
        finite.max() + 50,
        maxiter=2000,
    )
    if overlaps(constant)[0] < np.log(min(_MIN_OVERLAP, len(finite) / 20)):
        warn(
            "The two samples hardly overlap, so the divergence is large and its value "
            "is only rough.",
            stacklevel=3,
        )
    return float(constant)
