"""The density of a posterior after an affine map of its unconstrained scale."""

from collections.abc import Callable
from itertools import product

import numpy as np

from skcalib._core.constraints.scale import Constraints
from skcalib._core.text import printable
from skcalib._core.typing import Array
from skcalib.calibration._jacobian import constrain_points, unconstrain_points
from skcalib.calibration._score.maps import Map
from skcalib.calibration._support import Support

_MAX_TURNS = 4096  # Each costs one evaluation of the uncorrected density.


def check_one_turn(draws: Array, constraints: Constraints, names: list[str]) -> None:
    """Refuse angles outside their range, whose density may be that of a line."""
    for j, kind in constraints.circles():
        offsets = np.abs(draws[:, j] - (kind.low + kind.high) / 2)
        if offsets.max() > (0.5 + 1e-6) * kind.period:  # Up to single precision.
            raise TypeError(
                "The corrected posterior has no log_prob, because the uncorrected "
                f"draws of {printable(names[j])} leave its range, ({kind.low:g}, "
                f"{kind.high:g}). Wrap them into it, and give their density on that "
                "circle."
            )


def moved_log_density(
    theta: Array,
    draws: Array,
    given_log_prob: Callable[[Array], Array],
    map_: Map,
    mean: Array,
    constraints: Constraints,
    support: Support,
) -> Array:
    """Return the log density at ``theta`` of a posterior that ``map_`` has moved.

    The map has one row, and acts about ``mean`` (1, n_active) on the parameters that
    are not known. On a circle, several points can be moved to one, and all count.
    """
    active = ~support.known
    points = unconstrain_points(theta, draws, constraints, support)
    matrix = np.eye(active.sum()) if map_.matrix is None else map_.matrix
    matrix = map_.stretch[0][:, None] * matrix
    inverse = np.linalg.inv(matrix)
    nearest = (points.z[:, active] - mean - map_.shift) @ inverse.T + mean

    circles = np.flatnonzero(points.periods[active])
    periods = points.periods[active][circles]
    centres = constraints.centres(draws[None])[0, active][circles]
    steps = inverse[:, circles] * periods  # The move of a source for each whole turn.
    first, counts = _turns(steps[circles], centres - nearest[:, circles], periods)

    total = np.full(len(theta), -np.inf)
    for turns in product(*map(range, counts)):
        z = points.z.copy()
        z[:, active] = moved = nearest + (first + turns) @ steps.T
        offsets = (moved[:, circles] - centres) / periods
        in_cut = np.all((offsets >= -0.5) & (offsets < 0.5), axis=1)
        rows = np.flatnonzero(points.inside & in_cut)
        if not len(rows):
            continue
        sources = constrain_points(z[rows], draws, constraints, support)
        # Far out, a source is rounded onto the edge of the support, or overflows.
        back = unconstrain_points(sources, draws, constraints, support)
        if len(rows := rows[back.inside]):
            logs = given_log_prob(sources[back.inside]) - back.log_jacobian[back.inside]
            total[rows] = np.logaddexp(total[rows], logs)
    return total + points.log_jacobian - np.linalg.slogdet(matrix)[1]


def _turns(steps: Array, gaps: Array, periods: Array) -> tuple[Array, Array]:
    """Bound the whole turns k for which ``steps @ k`` is within half a period of gaps.

    Return each point's lowest (m, n_circles), and how many follow on each circle.
    """
    inverse = np.linalg.inv(steps)
    reach = np.abs(inverse) @ periods / 2
    counts = np.floor(2 * reach) + 1
    if counts.prod() > _MAX_TURNS:
        raise TypeError(
            f"The corrected posterior has no log_prob, because the map winds its "
            f"{len(periods)} periodic parameters onto themselves in up to "
            f"{counts.prod():.0f} ways, too many to sum. Use a score of draws."
        )
    return np.ceil(gaps @ inverse.T - reach), counts.astype(int)
