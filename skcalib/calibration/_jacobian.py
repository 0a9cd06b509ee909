"""Change the variables of a density: natural scale, free scale, unconstrained scale.

Under a constraint, a density is of the elements that settle the rest, as those of the
Dirichlet, LKJ and Wishart laws are: all shares of a simplex but the last, the strict
lower triangle of a correlation matrix or of its factor, and the lower triangle of a
covariance matrix. A parameter that the data fix exactly is left out likewise.
"""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from skcalib._core.bounds import log_jacobian, to_constrained, to_unconstrained
from skcalib._core.constraints.scale import Constraints
from skcalib._core.result import listing
from skcalib._core.typing import Array
from skcalib.calibration._support import Support

_ROUNDING = 8 * float(np.finfo(np.float32).eps)  # As for `Support.known`.


class Points(NamedTuple):
    """Points on the unconstrained scale; only columns that are not ``known`` count.

    ``log p(theta) = log p(z) + log_jacobian``. On a circle, ``z`` is the turn nearest
    to the draws' centre, and ``p(z)`` must be summed over whole ``periods``.
    """

    z: Array  # (m, n_params), finite; zeros stand for a point outside the support.
    log_jacobian: Array  # (m,): log |dz / dtheta|, and -inf outside the support.
    periods: Array  # (n_params,), 0 for a parameter that is not periodic.

    @property
    def inside(self) -> Array:
        """Whether each point is strictly inside the support."""
        return self.log_jacobian > -np.inf


def check_has_density(
    constraints: Constraints, support: Support, names: Sequence[str]
) -> None:
    """Refuse parameters whose change of variables has no known Jacobian."""
    if support.whole.any():
        whole = listing(list(compress(names, support.whole)), 4)
        raise TypeError(
            f"The corrected posterior has no log_prob, because {whole} takes whole "
            "numbers: they are corrected as continuous values and rounded, and the "
            "mass that rounds to each has no closed form. Use a score of draws, such "
            "as EnergyScorer."
        )
    for block in constraints.blocks:
        if not block.kind.is_known:
            raise TypeError(
                "The corrected posterior has no log_prob, because the constraint on "
                f"{block.label(names)} is your own pair of functions, whose Jacobian "
                "is unknown. State it by name, or work with the free values."
            )


def unconstrain_points(
    theta: Array, draws: Array, constraints: Constraints, support: Support
) -> Points:
    """Take ``theta`` (m, n_params) to the scale on which ``draws`` are corrected.

    ``support`` is that of the free scale. The draws (n_draws, n_params) of the one
    posterior settle where circles are cut, and the values of known parameters.
    """
    theta, active = np.asarray(theta, dtype=np.float64), ~support.known
    centres = constraints.centres(draws[None])
    with np.errstate(all="ignore"):
        free = constraints.to_free(theta[None], centres)[0]
        z = to_unconstrained(free, support.bounds)
        logs = -log_jacobian(z[:, active], support.bounds[active])
        logs -= constraints.log_jacobian(theta)
        inside = np.isfinite(z[:, active]).all(axis=1) & np.isfinite(logs)
        for block in constraints.blocks:
            values = block.take(theta)
            inside &= block.kind.holds(values) & block.kind.is_interior(values, 0.0)
    fixed = constraints.to_free(draws[None, :1], centres)[0][:, ~active]
    inside &= np.isclose(free[:, ~active], fixed, rtol=_ROUNDING, atol=0).all(axis=1)
    periods = np.zeros(len(active))
    for j, kind in constraints.circles():
        periods[j] = kind.period
    z = np.where(inside[:, None] & np.isfinite(z), z, 0.0)
    return Points(z, np.where(inside, logs, -np.inf), periods)


def constrain_points(
    z: Array, draws: Array, constraints: Constraints, support: Support
) -> Array:
    """Undo `unconstrain_points`; known parameters take their values from the draws."""
    fixed = constraints.to_free(draws[None, :1], constraints.centres(draws[None]))[0]
    with np.errstate(over="ignore"):
        free = np.where(support.known, fixed, to_constrained(z, support.bounds))
    return constraints.from_free(free)
