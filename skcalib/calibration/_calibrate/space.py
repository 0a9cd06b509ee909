"""The parameters of a call of ``calibrate``, and the scale on which it works."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from skcalib._core.bounds import read_bounds, to_constrained, to_unconstrained
from skcalib._core.random import make_rng
from skcalib._core.typing import Array
from skcalib._core.validation import check_finite, check_names
from skcalib.interop import Prior, with_names

_POOL_SIZE = 2000


class Space:
    """What a prior shows of its parameters, and which of them are to be corrected."""

    def __init__(self, prior: Prior, names: Any, bounds: Any, parameters: Any) -> None:
        self.prior = with_names(prior, names)
        self.pool = prior.sample(_POOL_SIZE, make_rng(0, "pool of the prior"))
        check_finite(self.pool, "The prior", row="draw")
        n_params = self.pool.shape[1]
        self.names = check_names(
            None, prior.names if names is None else names, n_params
        )
        self.has_bounds = bounds is not None or prior.bounds is not None
        self.bounds = read_bounds(bounds, self.names)[0]
        if prior.bounds is not None:
            self.bounds[:, 0] = np.maximum(self.bounds[:, 0], prior.bounds[:, 0])
            self.bounds[:, 1] = np.minimum(self.bounds[:, 1], prior.bounds[:, 1])
        if not self.contains(self.pool).all():
            raise ValueError(
                f"The prior gives values outside bounds={bounds!r}, which must hold "
                f"its support, in the order {self.names}."
            )
        self.chosen = _find_parameters(parameters, self.names)
        self.free = np.ptp(self.pool, axis=0) > 0
        self.whole = self.free & np.all(self.pool == np.round(self.pool), axis=0)
        # Whole numbers sit on their bounds, where a logarithm has no value.
        self.limits = np.where(self.whole[:, None], [-np.inf, np.inf], self.bounds)
        # What the proposal inflates; nuisance that is tied to it joins it later.
        self.target = self.chosen[self.free[self.chosen]]
        if not len(self.target):
            raise ValueError("The prior fixes every parameter that is to be corrected.")

    def contains(self, theta: Array) -> Array:
        """Tell which points (..., n_params) lie within the bounds."""
        low, high = self.bounds.T.astype(theta.dtype)
        return np.all((theta >= low) & (theta <= high), axis=-1)

    def unconstrain(self, theta: Array) -> Array:
        """Return finite values; those on a bound join the outermost of the rest."""
        z = to_unconstrained(theta, self.limits)
        if np.isfinite(z).all():
            return z
        flat = np.ma.masked_invalid(z.reshape(-1, z.shape[-1]))
        return np.clip(z, flat.min(axis=0).filled(0), flat.max(axis=0).filled(0))

    def constrain(self, z: Array, columns: Array, others: Array) -> Array:
        """Return ``others`` (..., n_params) with ``columns`` set from the values z."""
        theta = np.array(others, dtype=np.float64)
        with np.errstate(over="ignore"):
            values = to_constrained(z, self.limits[columns])
        theta[..., columns] = np.where(self.whole[columns], np.round(values), values)
        return theta

    def confine(self, draws: Array) -> int:
        """Replace draws outside the bounds by others of their row, and count them.

        This truncates the approximation, for the observation and the simulations
        alike. ``draws`` (n_sims, n_draws, n_params) is changed in place.
        """
        inside = self.contains(draws)
        for i in np.flatnonzero(~inside.all(axis=1)):
            kept, lost = np.flatnonzero(inside[i]), np.flatnonzero(~inside[i])
            if len(kept) < 2:
                draws[i] = np.clip(draws[i], *self.bounds.T)
            else:
                spaced = np.arange(len(lost)) * len(kept) // len(lost)
                draws[i, lost] = draws[i, kept[spaced]]
        return int(np.sum(~inside))

    def check_observed_draws(self, draws: Array) -> None:
        """Refuse draws (n_draws, n_params) from which no correction can start."""
        if len(draws) < 2:
            raise ValueError(
                "A posterior needs at least 2 draws, as (n_draws, n_params); the one "
                f"at the observed data has shape {draws.shape}."
            )
        check_finite(draws, "The posterior at the observed data", row="draw")
        if self.contains(draws).mean() < 0.1:
            outside = (draws < self.bounds[:, 0]) | (draws > self.bounds[:, 1])
            j = np.argmax(outside.sum(axis=0))
            raise ValueError(
                f"Most draws of {self.names[j]} at the observed data lie outside the "
                f"prior's support ({self.bounds[j, 0]:g}, {self.bounds[j, 1]:g}). A "
                f"sampler returns the natural scale, in the order {self.names}."
            )

    def exclusion_notes(self, before: Array, after: Array) -> list[str]:
        """Say so if a correction crossed a limit of the prior that is not a box."""
        if not self.prior.has_density:
            return []
        rows = slice(None, None, max(1, len(before) // 200))
        was, now = (self.prior.log_prob(d[rows]) > -np.inf for d in (before, after))
        if not np.any(was & ~now):
            return []
        return [
            f"The correction moved {np.mean(was & ~now):.0%} of the draws to where the "
            "prior is zero: it keeps to bounds, but not to constraints between "
            "parameters. Write the model in parameters that have none."
        ]


def _find_parameters(parameters: Any, names: list[str]) -> Array:
    """Return sorted positions from names, the name of a vector, or positions."""
    if parameters is None:
        return np.arange(len(names))
    if isinstance(parameters, str | Integral):
        parameters = [parameters]
    found: list[int] = []
    for item in [None] if isinstance(parameters, Mapping) else parameters:
        matches = []
        if isinstance(item, str):
            matches = [j for j, n in enumerate(names) if item in (n, n.split("[")[0])]
        elif isinstance(item, Integral) and not isinstance(item, bool):
            matches = [j for j in range(len(names)) if item in (j, j - len(names))]
        if not matches:
            raise ValueError(
                f"parameters must hold names from {names}, or their positions; got "
                f"{item!r}."
            )
        found += matches
    if not found:
        raise ValueError("parameters is empty; pass None to correct all of them.")
    return np.unique(found)
