"""The parameters of a call of ``calibrate``, and the scale on which it works."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from skcalib._core.bounds import read_bounds, to_constrained, to_unconstrained
from skcalib._core.constraints.scale import Constraints
from skcalib._core.limits import Limit
from skcalib._core.random import make_rng
from skcalib._core.typing import Array
from skcalib._core.validation import check_finite, check_names
from skcalib.interop import (
    Prior,
    find_columns,
    read_constraints,
    stated_constraints,
    usable_constraints,
    with_names,
)

_POOL_SIZE = 2000
_PARAMETERS = Limit(50_000, "parameters", "Use simulate and FieldCalibrator.")


class Space:
    """What a prior shows of its parameters, and which of them are to be corrected.

    ``free``, ``whole``, ``limits`` and ``target`` describe the free scale, whose
    columns are those of the parameters. ``own`` are a calibrator's constraints.
    """

    def __init__(
        self,
        prior: Prior,
        names: Any,
        bounds: Any,
        parameters: Any,
        constraints: Any = None,
        own: Any = None,
    ) -> None:
        self.constraints = Constraints()  # Until the bounds have been checked.
        self.prior = with_names(prior, names)
        _PARAMETERS.check(prior.count_parameters(), "calibrate")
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
        self.constraints = self._read_constraints(constraints, own)
        self.centre_on(self.pool)
        pool = self.constraints.to_free(self.pool, self._origin)
        self._rounded = np.all(self.pool == np.round(self.pool), axis=0)
        self.free = np.ptp(pool, axis=0) > 0
        self.whole = self.free & np.all(pool == np.round(pool), axis=0)
        self._free_bounds = self.constraints.free_bounds(self.bounds)
        # Whole numbers sit on their bounds, where a logarithm has no value.
        self.limits = np.where(
            self.whole[:, None], [-np.inf, np.inf], self._free_bounds
        )
        # What the proposal inflates; nuisance that is tied to it joins it later.
        self.target = self.chosen[self.free[self.chosen]]
        if not len(self.target):
            raise ValueError("The prior fixes every parameter that is to be corrected.")

    def _read_constraints(self, given: Any, own: Any) -> Constraints:
        """Return those stated, and the prior's on the other parameters."""
        names, chosen = self.names, self.chosen
        stated = stated_constraints(given, names)
        if own is not None:
            if given is not None:
                raise ValueError("Give constraints to calibrate or to its calibrator.")
            seen = [names[j] for j in chosen]
            theirs = read_constraints(
                own, seen, self.bounds[chosen], self.pool[:, chosen], "the prior"
            )
            stated = theirs.statement(seen) | {
                tuple(chosen[find_columns(key, seen)].flat): None
                for key, statement in stated_constraints(own, seen).items()
                if statement is None
            }
        found = read_constraints(stated, names, self.bounds, self.pool, "the prior")
        self.stated = sorted((c.tolist(), kind.name) for c, kind in found.blocks)
        named = [j for key in stated for j in find_columns(key, names).flat]

        def is_split(columns: Array) -> bool:
            return 0 < np.isin(columns, chosen).sum() < len(columns)

        for block in found.blocks:
            if is_split(block.columns):
                raise ValueError(
                    f"{block.label(names)} share a constraint, so parameters must hold "
                    "all of them or none."
                )
        implied = tuple(
            block
            for block in usable_constraints(self.prior, self.bounds, self.pool).blocks
            if not (is_split(block.columns) or np.isin(block.columns, named).any())
        )
        return Constraints(found.blocks + implied)

    @property
    def has_density(self) -> bool:
        """Whether the prior's density on the free scale is known."""
        return self.prior.has_density and self.constraints.are_known

    @property
    def chosen_constraints(self) -> dict[Any, Any] | None:
        """The constraints on the corrected parameters, as a user would state them."""
        return self.constraints.touching(self.chosen).statement(self.names) or None

    def with_dependents(self, mask: Array) -> Array:
        """Extend a mask of the free scale to all parameters that it determines."""
        columns = self.constraints.closure(np.flatnonzero(mask))
        return np.isin(np.arange(len(mask)), columns)

    def centre_on(self, draws: Array) -> None:
        """Cut each circle open opposite the draws (n_draws, n_params)."""
        self._origin = self.constraints.centres(draws)

    def centres(self, draws: Array, theta: Array | None = None) -> Array:
        """Return the centres of posteriors, within half a turn of the observation's."""
        own = self.constraints.centres(draws, theta)
        return self.constraints.unwrap(own, self._origin)

    def contains(self, theta: Array) -> Array:
        """Tell which points (..., n_params) lie within the bounds."""
        theta = self.constraints.wrap(theta)
        low, high = self.bounds.T.astype(theta.dtype)
        return np.all((theta >= low) & (theta <= high), axis=-1)

    def unconstrain(self, theta: Array, beside: Array | None = None) -> Array:
        """Return finite values; those on a bound join the outermost of the rest.

        Posteriors (n_sims, n_draws, n_params) stay in one piece on a circle, and truths
        stay with the posteriors ``beside`` them.
        """
        draws = theta if beside is None else beside
        centres = self.centres(draws) if draws.ndim == 3 else self._origin
        z = to_unconstrained(self.constraints.to_free(theta, centres), self.limits)
        if np.isfinite(z).all():
            return z
        flat = np.ma.masked_invalid(z.reshape(-1, z.shape[-1]))
        return np.clip(z, flat.min(axis=0).filled(0), flat.max(axis=0).filled(0))

    def constrain(self, z: Array, columns: Array, others: Array) -> Array:
        """Return ``others`` (..., n_params) with ``columns`` set from the values z."""
        given = np.array(others, dtype=np.float64)
        free = self.constraints.to_free(given, self._origin)
        moved = self._place(z, columns, free)
        tied = self.constraints.columns
        moved[..., tied] = np.clip(moved[..., tied], *self._free_bounds[tied].T)
        return self.constraints.restore(moved, free, given, self._rounded)

    def points(self, z: Array) -> Array:
        """Return the parameters (n, n_params) at values z of all ``free`` columns.

        An angle over half a turn from the observation's is NaN: a law that is cut there
        has the density of z, and one that is wrapped has not.
        """
        fixed = self.constraints.to_free(self.pool[:1], self._origin)
        free = self._place(z, self.free, np.tile(fixed, (len(z), 1)))
        theta = self.constraints.from_free(free)
        theta = np.where(self._rounded, np.round(theta), theta)
        for j, kind in self.constraints.circles():
            theta[np.abs(free[:, j] - self._origin[j]) > kind.period / 2, j] = np.nan
        return theta

    def _place(self, z: Array, columns: Array, free: Array) -> Array:
        placed = np.array(free, dtype=np.float64)
        with np.errstate(over="ignore"):
            values = to_constrained(z, self.limits[columns])
        placed[..., columns] = np.where(self.whole[columns], np.round(values), values)
        return placed

    def confine(self, draws: Array) -> int:
        """Replace draws outside the bounds by others of their row, and count them.

        This truncates the approximation, for the observation and the simulations
        alike. ``draws`` (n_sims, n_draws, n_params) is changed in place.
        """
        n_moved = self._project(draws) if self.constraints else 0
        inside = self.contains(draws) & self.constraints.holds(draws)
        for i in np.flatnonzero(~inside.all(axis=1)):
            kept, lost = np.flatnonzero(inside[i]), np.flatnonzero(~inside[i])
            if len(kept) < 2:
                draws[i] = np.clip(draws[i], *self.bounds.T)
            else:
                spaced = np.arange(len(lost)) * len(kept) // len(lost)
                draws[i, lost] = draws[i, kept[spaced]]
        return n_moved + int(np.sum(~inside))

    def _project(self, draws: Array) -> int:
        """Move draws onto a constraint that most of their row break, and count them."""
        draws[...] = self.constraints.wrap(draws)
        moved = np.zeros(draws.shape[:2], dtype=bool)
        for block in self.constraints.blocks:
            breaks, one = ~block.holds(draws), Constraints((block,))
            breaks &= breaks.mean(axis=1, keepdims=True) > 0.5
            if breaks.any():
                draws[breaks] = one.from_free(one.to_free(draws[breaks], self._origin))
                moved |= breaks
        return int(moved.sum())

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

    def allows(self, theta: Array) -> Array:
        """Tell which points (n, n_params) the constraints and the density allow."""
        allowed = self.constraints.holds(theta)
        if self.prior.has_density:
            allowed &= self.prior.log_prob(theta) > -np.inf
        return allowed

    def exclusion_notes(self, before: Array, after: Array) -> list[str]:
        """Say so if a correction crossed a limit of the prior that is not a box."""
        rows = slice(None, None, max(1, len(before) // 200))
        was, now = (self.allows(draws[rows]) for draws in (before, after))
        if not np.any(was & ~now):
            return []
        return [
            f"The correction moved {np.mean(was & ~now):.0%} of the draws to where the "
            "prior is zero: it does not keep all constraints between parameters. "
            "State them in constraints=, and correct all of their parameters with a "
            "calibrator that takes it."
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
