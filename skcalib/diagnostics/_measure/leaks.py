"""Draws outside the prior's support, of which an exact posterior has none."""

from typing import Any, NamedTuple

import numpy as np

from skcalib._core.blocks import row_blocks
from skcalib._core.bounds import check_inside, read_bounds
from skcalib._core.constraints.scale import Block
from skcalib._core.draws.precision import resolution
from skcalib._core.typing import Array
from skcalib.diagnostics._prepare.members import Members

_SAMPLE_SIZE = 2**15


class Leaks(NamedTuple):
    """The shares of draws below and above each parameter's bounds."""

    # (n_params, 2)
    bounds: Array
    # (n_sims, n_params, 2)
    shares: Array


def find_breaks(members: Members) -> list[tuple[Block, Array]]:
    """Return each broken constraint, with the share of each fit's draws that do so."""
    found = [
        (block, np.mean(~block.holds(members.given), axis=1))
        for block in members.constraints.blocks
    ]
    return sorted((pair for pair in found if pair[1].any()), key=lambda p: -p[1].sum())


def find_leaks(members: Members, bounds: Any) -> Leaks | None:
    """Count all draws, thinned or not, that lie outside by more than rounding."""
    if bounds is None:
        return None
    draws, theta = members.paired.draws, members.paired.theta  # Not unwrapped.
    n_sims, n_draws, n_params = draws.shape
    limits = read_bounds(bounds, members.names)[0]
    for j, kind in members.constraints.circles():
        if kind.keeps(limits[[j]]):  # Every number is a point of the circle.
            limits[j] = -np.inf, np.inf
    some = draws[:: 1 + draws.size // _SAMPLE_SIZE].reshape(-1, n_params)
    rounding = np.maximum(
        resolution(some.astype(np.float64), draws.dtype),
        resolution(theta.astype(np.float64), theta.dtype),
    )
    # One minus the other shares of a simplex can be just below a bound of zero.
    size = np.median(np.abs(theta), axis=0)[:, None]
    size = np.maximum(size, np.abs(np.nan_to_num(limits, posinf=0, neginf=0)))
    widened = limits + rounding[:, None] * size * [-1, 1]
    low, high = widened.T
    inside = (theta >= low) & (theta <= high)
    check_inside(
        np.where(inside, np.clip(theta, *limits.T), theta), limits, "y", members.names
    )
    shares = np.empty((n_sims, n_params, 2))
    for rows in row_blocks(n_sims, n_draws * n_params):
        shares[rows, :, 0] = np.mean(draws[rows] < low, axis=1)
        shares[rows, :, 1] = np.mean(draws[rows] > high, axis=1)
    return Leaks(limits, shares) if shares.any() else None
