"""Find the weights that fits carry beside their draws."""

import re
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from skcalib._core.notes import warn
from skcalib._core.random import make_rng
from skcalib._core.typing import Array
from skcalib._core.weights import effective_size, resample_systematically
from skcalib.interop._containers.datasets import as_dataset, is_tree, is_xarray
from skcalib.interop._containers.lengths import weight_shares
from skcalib.interop._containers.libraries import variable_names
from skcalib.interop._containers.tables import Table
from skcalib.interop._containers.variables import LOG_WEIGHTS

# As in bilby, GetDist, dynesty and nessai, but a model may have such a variable too.
_MAYBE_WEIGHTS = re.compile(
    r"\.?(log_?|ln_?)?(importance_|sample_|posterior_)?(weights?|wts?)|(log_?|ln_?|l)w",
    re.IGNORECASE,
)


def is_weight_name(name: str) -> bool:
    """Tell whether a variable of this name may hold the weights of the draws."""
    # Without "log", wt is more often a covariate.
    return name != "wt" and _MAYBE_WEIGHTS.fullmatch(name) is not None


def carried_weights(
    fits: Iterable[Any], wanted: Collection[str] | None
) -> tuple[str, bool] | None:
    """Return the name of the draws' weights, and whether they are logarithms.

    Warn of what only may be weights.
    """
    names: set[str] = set()
    beside: set[str] = set()
    for fit in fits:
        if isinstance(fit, Table) and "weights" in fit.levels:  # As in anesthetic.
            return "weights", False
        if not isinstance(fit, np.ndarray):
            names.update(variable_names(fit))
            beside.update(_names_beside(fit) if is_xarray(fit) else ())
    names.difference_update(wanted or ())
    for name in LOG_WEIGHTS:
        if name in names:
            return name, True
    warn_of_weights(names | (beside - {*(wanted or ())}))
    return None


def warn_of_weights(names: Iterable[str]) -> None:
    """Name any variable that may be weights, since the draws count equally."""
    for name in sorted(filter(is_weight_name, names)):
        argument = "log_weights" if name.lower().lstrip(".")[0] == "l" else "weights"
        warn(
            f"The draws hold {name!r}, which was not used to weight them. If it holds "
            f"their weights, convert them with as_draws({argument}={name!r}), or pass "
            "its values there if it is not among the posterior's variables.",
            stacklevel=5,
        )


def _names_beside(fit: Any) -> list[str]:
    """Return the coordinates and sampler statistics of an xarray object."""
    names = list(as_dataset(fit, "posterior", split=False).coords)
    if is_tree(fit) and "sample_stats" in fit:
        names += as_dataset(fit, "sample_stats").data_vars
    return [str(name) for name in names]


def from_logs(log_weights: Array) -> Array:
    """Return weights of which the largest is 1."""
    with np.errstate(invalid="ignore"):
        return np.exp(log_weights - np.max(log_weights, initial=-np.inf))


def equally_weighted(fit: Array, weights: Array, name: str) -> Array:
    """Resample one fit to its effective size; a failed fit is left as it is."""
    if not np.isfinite(fit).all():
        return fit
    shares = weight_shares(weights, len(fit), 0)
    warn(
        f"The draws were resampled by their {name!r}, to its effective size.",
        stacklevel=4,
    )
    n_draws = int(effective_size(shares) + 1e-6)
    offset = 1 - make_rng(0, "carried weights").random()
    return fit[resample_systematically(shares, n_draws, offset)]
