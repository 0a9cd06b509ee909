"""Where each parameter lives, and the scale on which it is corrected."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from skcalib._core.blocks import row_blocks
from skcalib._core.bounds import (
    check_inside,
    to_constrained,
    to_unconstrained,
)
from skcalib._core.notes import warn
from skcalib._core.typing import Array


class Support(NamedTuple):
    """What the simulations show of each parameter's values.

    Every field has the parameters on its first axis, and pairs are (lower, upper).
    """

    bounds: Array
    known: Array  # Every draw equals its truth up to rounding: nothing to correct.
    whole: Array  # Only whole numbers were seen.
    seen: Array  # The range of all draws and truths; infinite if bounds were stated.
    walls: Array  # Whether each end of that range looks like a limit of the prior.
    edges: Array  # Unconstrained stand-ins for values exactly on a bound.

    @property
    def limits(self) -> Array:
        """The bounds of the continuous values that whole numbers are rounded from."""
        widened = np.add(self._inner(), [-0.5, 0.5])
        return np.where(self.whole[:, None], widened, self.bounds)

    @property
    def is_plain(self) -> bool:
        """Whether the unconstrained scale is the natural one."""
        return not (np.isfinite(self.bounds).any() or self.whole.any())

    def _inner(self) -> Array:
        return np.column_stack(
            [np.ceil(self.bounds[:, 0]), np.floor(self.bounds[:, 1])]
        )

    def dither(
        self, values: Array, rng: np.random.Generator, shape: Any = None
    ) -> Array:
        """Spread whole numbers over the values that round to them.

        A map of the numbers themselves would skip some, and could not move by less
        than 1. Noise of a smaller ``shape`` is shared along the leading axes.
        """
        if not self.whole.any():
            return values
        return values + self.whole * rng.uniform(-0.499, 0.499, shape or values.shape)

    def unconstrain(self, values: Array) -> Array:
        """Return finite float64 values on the unconstrained scale."""
        z = to_unconstrained(values, self.limits)
        for j in np.flatnonzero(np.isfinite(self.bounds).any(axis=1)):
            low, high = self.edges[j]
            np.nan_to_num(z[..., j], copy=False, neginf=low, posinf=high)
        return z

    def constrain(self, z: Array, draws: Array) -> Array:
        """Map ``z``, the correction of ``draws``, back to their scale and precision."""
        with np.errstate(over="ignore"):
            values = self.snap(to_constrained(z, self.limits), draws.dtype)
        # No finite step on the unconstrained scale leaves a bound.
        low, high = self.limits.T.astype(draws.dtype)
        return np.where(self.known | (draws <= low) | (draws >= high), draws, values)

    def snap(self, values: Array, dtype: np.dtype) -> Array:
        """Round whole parameters, and keep the others off their bounds in ``dtype``."""
        if self.whole.any():
            values = np.where(self.whole, np.round(values), values)
        low, high = self.bounds.T.astype(dtype)
        inside = np.column_stack([np.nextafter(low, high), np.nextafter(high, low)])
        low, high = np.where(self.whole[:, None], self._inner(), inside).T
        return np.clip(values, low, high).astype(dtype, copy=False)

    def count_escapes(self, draws: Array, corrected: Array) -> Array:
        """Count the draws moved past each end of the seen range."""
        low, high = self.seen.T
        below = (corrected < low) & (draws >= low)
        above = (corrected > high) & (draws <= high)
        return np.column_stack([below.sum(axis=(0, 1)), above.sum(axis=(0, 1))])

    def warn_of_escapes(
        self, shares: Array, names: Sequence[str], stacklevel: int
    ) -> None:
        """Warn if draws crossed what looks like a limit, or many left the range."""
        # Widening an unbounded parameter always sends a few draws past the range.
        escaped = np.flatnonzero(np.any(shares > 0.01 * ~self.walls, axis=1))
        if not len(escaped):
            return
        j = escaped[np.argmax(shares[escaped].sum(axis=1))]
        others = f" (and {len(escaped) - 1} more parameters)" * (len(escaped) > 1)
        warn(
            f"The correction moved {100 * shares[j].sum():.2g}% of the draws of "
            f"{names[j]}{others} outside [{self.seen[j, 0]:.4g}, "
            f"{self.seen[j, 1]:.4g}], the range of all values seen in fit. If the "
            "prior's support is limited, pass it as bounds=, and first clip any "
            "uncorrected draws that lie outside it. If it is not, pass (None, None) "
            "for this parameter.",
            stacklevel=stacklevel,
        )


def learn_support(
    draws: Array,
    theta: Array,
    kept: Array,
    bounds: Array,
    stated: Array,
    names: Sequence[str],
) -> Support:
    """Check all simulations against the bounds, and describe those ``kept``.

    No range is watched for the parameters whose support was ``stated``.
    """
    n_sims, n_draws, n_params = draws.shape
    check_inside(theta, bounds, "y", names)
    extremes = np.empty((n_sims, 2, n_params), dtype=draws.dtype)
    whole = np.all(theta[kept] == np.round(theta[kept]), axis=0)
    # In large units every float is whole, which says nothing of the parameter.
    whole &= np.median(np.abs(theta[kept]), axis=0) < 2.0 ** np.finfo(draws.dtype).nmant
    for rows in row_blocks(n_sims, n_draws * n_params, max_size=2**16):
        block = np.ascontiguousarray(draws[rows].swapaxes(1, 2))
        extremes[rows, 0], extremes[rows, 1] = block.min(axis=2), block.max(axis=2)
        candidates = block[:, whole][np.isin(np.arange(rows.start, rows.stop), kept)]
        whole[whole] = np.all(candidates == np.round(candidates), axis=(0, 2))
    check_inside(extremes, bounds, "X", names)

    extremes, theta = extremes[kept], theta[kept]
    coarser = min(draws.dtype, theta.dtype, key=lambda dtype: dtype.itemsize)
    rounding = 8 * np.finfo(coarser).eps * np.abs(theta[:, None])
    known = np.all(
        np.abs(extremes - theta[:, None])
        <= np.minimum(rounding, np.where(whole, 0.5, np.inf)),
        axis=(0, 1),
    )
    lows = np.minimum(extremes[:, 0], theta).astype(np.float64)
    highs = np.maximum(extremes[:, 1], theta).astype(np.float64)
    seen = np.column_stack([lows.min(axis=0), highs.max(axis=0)])
    seen[stated] = -np.inf, np.inf
    support = Support(
        bounds, known, whole & ~known, seen, _walls(lows, highs), np.zeros_like(seen)
    )
    # A stand-in far out would dominate the means, so it is the outermost truth.
    z = np.ma.masked_invalid(to_unconstrained(theta, support.limits))
    edges = np.ma.column_stack([z.min(axis=0), z.max(axis=0)])
    return support._replace(edges=edges.filled(0.0))


def _walls(lows: Array, highs: Array) -> Array:
    """Tell ends where rows pile up, or that stop just short of zero, from tails."""
    low, high = lows.min(axis=0), highs.max(axis=0)
    near = 0.01 * (high - low)
    crowd = max(3, 0.02 * len(lows))
    piles = np.sum([lows <= low + near, highs >= high - near], axis=1)
    from_zero = np.array([low, -high])
    return ((piles >= crowd) | ((from_zero >= 0) & (from_zero < 10 * near))).T
