"""Whether every parameter's coverage is within a tolerance, at every level.

The number of truths inside a central interval is binomial. To answer yes, every
parameter and level must be shown to lie inside the tolerance, each at level alpha;
a wrong yes needs a wrong test of the one that lies outside (Berger, 1982). To answer
no, one must be shown to lie outside, so those tests divide alpha among them.
"""

from typing import NamedTuple

import numpy as np
from scipy.signal import fftconvolve
from scipy.special import ndtri
from scipy.stats import binom

from skcalib._core.blocks import row_blocks
from skcalib._core.settings import check_number
from skcalib._core.typing import Array
from skcalib.diagnostics._prepare.members import Members, side_by_side

_PERCENT = np.arange(1, 100)
LEVELS = _PERCENT / 100
# Neighbouring levels say much the same, so a few of them get most of the error rate.
_IS_MAIN = np.isin(_PERCENT, [5, 20, 35, 50, 65, 80, 95, 10, 90, 1, 99])
_SHARES = np.where(_IS_MAIN, 0.85 / _IS_MAIN.sum(), 0.15 / np.sum(~_IS_MAIN))


class Acceptance(NamedTuple):
    """The answer, with each parameter's largest gap and its level, (n_params,)."""

    acceptable: bool | None
    n_needed: int | None
    gaps: Array
    levels: Array
    outside: Array  # Flags the parameters that were shown to be outside.


def check_tolerance(tolerance: object) -> float | None:
    """Return a valid tolerance, or None."""
    return None if tolerance is None else check_number(tolerance, "tolerance", 0, 0.5)


class BinomialBoundary:
    """The counts which show that a chance of success is above each of ``chances``."""

    def __init__(self, chances: Array, alpha: Array | float) -> None:
        self.chances, self.alpha = chances[:, None], np.reshape(alpha, (-1, 1))
        # The law of the count, over the runs that no earlier look has stopped.
        self.mass = np.ones((len(chances), 1))

    def advance(self, n_new: int, share: float) -> Array:
        """Add trials; return the least counts that suffice, with a share of alpha."""
        step = binom.pmf(np.arange(n_new + 1), n_new, np.clip(self.chances, 0, 1))
        mass = np.maximum(fftconvolve(self.mass, step, axes=1), 0)
        left = share * self.alpha - (1 - mass.sum(axis=1, keepdims=True))
        stops = np.cumsum(mass[:, ::-1], axis=1)[:, ::-1] <= left
        self.mass = np.where(stops, 0, mass)
        critical = np.sum(~stops, axis=1)
        critical = np.where(self.chances[:, 0] > 1 - 1e-9, np.inf, critical)
        return np.where(self.chances[:, 0] < 1e-9, 0, critical)


class ToleranceTest:
    """Counts covered truths; it may be asked again as simulations are added."""

    def __init__(self, tolerance: float, alpha: float, n_params: int) -> None:
        self.tolerance, self.alpha = tolerance, alpha
        self.each = alpha * _SHARES / (2 * n_params)
        self.not_below = BinomialBoundary(LEVELS - tolerance, alpha)
        self.above = BinomialBoundary(LEVELS + tolerance, self.each)
        self.n_seen = self.n_sims = 0
        self.spent = 0.0
        self.covered = np.zeros((n_params, len(LEVELS)), int)
        self.varies = np.zeros(n_params, bool)

    def look(
        self, members: Members, rng: np.random.Generator, share: float = 1.0
    ) -> Acceptance:
        """Add the simulations not yet seen; ``share`` of alpha may be spent by now."""
        n_draws, needed = members.given.shape[1], round(1 / self.tolerance) - 1
        if n_draws < needed:
            raise ValueError(
                f"{n_draws} draws cannot resolve a coverage to tolerance="
                f"{self.tolerance:g}; each fit needs at least {needed}."
            )
        rows = np.arange(self.n_seen, members.n_sims)
        if members.weight is not None:  # Rejection sampling restores the prior.
            rows = rows[rng.random(len(rows)) < members.weight[rows]]
        for block in row_blocks(len(rows), members.given[0].size):
            self._count(members.theta[rows[block]], members.given[rows[block]], rng)
        self.n_seen, self.n_sims = members.n_sims, self.n_sims + len(rows)
        # Missing at a level is like covering at one minus that level.
        counts = np.stack([self.covered, self.n_sims - self.covered[:, ::-1]])
        inside = np.all(counts >= self.not_below.advance(len(rows), share), axis=(0, 2))
        outside = np.any(counts >= self.above.advance(len(rows), share), axis=(0, 2))
        outside &= self.varies
        own_share, self.spent = share - self.spent, share
        gaps = self.covered / max(self.n_sims, 1) - LEVELS
        worst = np.abs(gaps).argmax(axis=1)
        largest = np.where(self.varies, gaps[np.arange(len(gaps)), worst], np.nan)
        if outside.any() or inside[self.varies].all():
            return Acceptance(not outside.any(), None, largest, LEVELS[worst], outside)
        total = self._n_for_an_answer(gaps[self.varies], own_share)
        more = max(total / max(self.n_sims, 1) - 1, 0.2) * self.n_seen
        return Acceptance(
            None, int(float(f"{more:.2g}")), largest, LEVELS[worst], outside
        )

    def _count(self, theta: Array, draws: Array, rng: np.random.Generator) -> None:
        # Every draw counts, as in the intervals that a user makes: none is thinned.
        members = side_by_side(theta, draws.mT)
        n_below = np.sum(members < members[..., :1], axis=2)
        n_tied = np.sum(members == members[..., :1], axis=2)
        position = (n_below + rng.random(theta.shape) * n_tied) / members.shape[2]
        self.covered += np.sum(np.abs(2 * position - 1)[..., None] <= LEVELS, axis=0)
        self.varies |= np.any(n_tied < members.shape[2], axis=0)

    def _n_for_an_answer(self, gaps: Array, share: float) -> float:
        """Estimate the total at which a look with this share answers half the time."""
        sd = np.sqrt(LEVELS * (1 - LEVELS))
        # The median and the 90% point of the largest z-score that noise alone gives,
        # with about five separate levels for each parameter.
        noise, rare = ndtri(0.5 + 0.5 * np.array([0.5, 0.9]) ** (1 / (5 * len(gaps))))
        size = np.sqrt(np.maximum(gaps**2 - (rare * sd) ** 2 / max(self.n_sims, 1), 0))
        # A gap right at the tolerance would never be decided.
        margin = np.maximum(np.abs(size - self.tolerance), self.tolerance / 5)
        if np.any(size > self.tolerance):
            totals = (
                ndtri(share * self.each) * np.sqrt(sd**2 + self.tolerance / 2) / margin
            ) ** 2
            return float(totals[size > self.tolerance].min())
        z = -ndtri(share * self.alpha) + noise * (1 - size / self.tolerance)
        return float(np.max((z * sd / margin) ** 2))
