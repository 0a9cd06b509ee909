"""Find the weights that fits carry beside their draws."""

import warnings
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from skcalib._core.random import make_rng
from skcalib._core.typing import Array
from skcalib._core.weights import effective_size, resample_systematically
from skcalib.interop._containers.lengths import weight_shares
from skcalib.interop._containers.libraries import variable_names
from skcalib.interop._containers.tables import Table
from skcalib.interop._containers.variables import LOG_WEIGHTS

# Those of bilby, GetDist and dynesty, but a model may have such a variable too.
_MAYBE_WEIGHTS = ("weights", "weight", "importance_weights", "logwt")
WEIGHT_NAMES = frozenset(LOG_WEIGHTS + _MAYBE_WEIGHTS)


def carried_weights(
    fits: Iterable[Any], wanted: Collection[str] | None
) -> tuple[str, bool] | None:
    """Return the name of the draws' weights, and whether they are logarithms.

    Warn of what only may be weights.
    """
    names: set[str] = set()
    for fit in fits:
        if isinstance(fit, Table) and "weights" in fit.levels:  # As in anesthetic.
            return "weights", False
        if not isinstance(fit, np.ndarray):
            names.update(variable_names(fit))
    names.difference_update(wanted or ())
    for name in LOG_WEIGHTS:
        if name in names:
            return name, True
    for name in _MAYBE_WEIGHTS:
        if name in names:
            argument = "log_weights" if name == "logwt" else "weights"
            warnings.warn(
                f"The draws hold {name!r}, which was not used to weight them. If it "
                "holds their weights, convert them with "
                f"as_draws({argument}={name!r}).",
                stacklevel=4,
            )
    return None


def from_logs(log_weights: Array) -> Array:
    """Return weights of which the largest is 1."""
    with np.errstate(invalid="ignore"):
        return np.exp(log_weights - np.max(log_weights, initial=-np.inf))


def equally_weighted(fit: Array, weights: Array, name: str) -> Array:
    """Resample one fit to its effective size; a failed fit is left as it is."""
    if not np.isfinite(fit).all():
        return fit
    shares = weight_shares(weights, len(fit), 0)
    warnings.warn(
        f"The draws were resampled by their {name!r}, to its effective size.",
        stacklevel=4,
    )
    n_draws = int(effective_size(shares) + 1e-6)
    offset = 1 - make_rng(0, "carried weights").random()
    return fit[resample_systematically(shares, n_draws, offset)]
