"""When to look at the evidence, and how much of the error rate each look may spend."""

import numpy as np

from skcalib._core.resampling import pvalues
from skcalib._core.typing import Array

_FIRST = 12.5  # The numbers of fits double every second look, through 25 and 100.
_LAST_SHARE = 0.25


def plan_looks(max_simulations: int) -> tuple[list[int], list[float]]:
    """Return the number of fits at each look, and the share of alpha spent by then."""
    sizes: list[int] = []
    while 1.15 * (size := round(_FIRST * 2 ** (len(sizes) / 2))) < max_simulations:
        sizes.append(size)
    early = [(1 - _LAST_SHARE) * (k + 1) / len(sizes) for k in range(len(sizes))]
    return [*sizes, max_simulations], [*early, 1.0]


class Boundary:
    """Spends an error rate over looks (Lan and DeMets, 1983), exactly.

    Row 0 is the observed run, and every other row is a whole resampled run. A look
    stops the most extreme of the rows that are still running. No more than a share
    alpha of them ever stop and all are exchangeable, so row 0 stops with that chance.
    """

    def __init__(self, n_resamples: int) -> None:
        self.running = np.ones(n_resamples + 1, bool)

    def rank(self, statistics: Array) -> Array:
        """Order the rows stagewise: to have stopped earlier is more extreme."""
        return np.where(self.running, statistics, np.inf)

    def stop(self, statistics: Array, spent: float) -> None:
        """Stop rows, until a share ``spent`` of all have stopped."""
        ranked = self.rank(statistics)
        top = np.argsort(-ranked)[: int(spent * len(ranked)) + 1]
        self.running[top[pvalues(ranked[top], ranked[:, None]) <= spent]] = False
