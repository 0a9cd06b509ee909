"""The pooled sample of each simulation: its truth and some of its draws."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from skcalib._core.blocks import row_blocks
from skcalib._core.ranks import rank_spans
from skcalib._core.typing import Array
from skcalib._core.validation import check_magnitude
from skcalib.diagnostics._measure.sharpness import draw_moments
from skcalib.diagnostics._prepare.members import Members
from skcalib.diagnostics._prepare.quantities import Quantities, column_spans

N_CANDIDATES = 32


@dataclass
class Pool:
    """The truth and some draws of each simulation; the first few are candidates."""

    # (n_sims, pool_size, n_params)
    values: Array
    # (n_sims, pool_size, n_columns): rank spans of parameters, then of quantities.
    low: Array
    high: Array
    n_members: int
    # Whether draws repeat one another, as those of a chain or a resample do.
    repeats: bool
    # The size to which the pool may grow; its candidates must not change on the way.
    n_planned: int = 0
    most_candidates: int = N_CANDIDATES

    def with_values(self, values: Array, *, repeats: bool) -> "Pool":
        n_sims, size, _ = values.shape
        low, high = np.empty((2, *values.shape), np.float32)
        for rows in row_blocks(n_sims, values[0].size):
            columns = np.ascontiguousarray(values[rows].swapaxes(1, 2))
            picks = np.broadcast_to(np.arange(size), (len(columns), size))
            low[rows], high[rows] = rank_spans(columns, picks)
        return Pool(values, low, high, size, self.repeats or repeats, self.n_planned)

    def subset(self, rows: Array) -> "Pool":
        return replace(
            self, values=self.values[rows], low=self.low[rows], high=self.high[rows]
        )

    def select(self, columns: Array) -> "Pool":
        """Keep the parameters and quantities of a mask (n_columns,)."""
        values = self.values[..., columns[: self.values.shape[2]]]
        low, high = self.low[..., columns], self.high[..., columns]
        return replace(self, values=values, low=low, high=high)

    @property
    def n_candidates(self) -> int:
        # Fewer cost about 3% of each z-score, which many simulations can spare.
        n_sims, size, _ = self.values.shape
        affordable = max(2**17 // max(n_sims, self.n_planned), 12)
        return min(self.most_candidates, size, affordable)


def pool_size(members: Members, n_sims: int) -> int:
    """Return how many members of each of n_sims such simulations to keep."""
    size = int(np.clip(2**22 // (n_sims * len(members.names)), N_CANDIDATES, 128))
    if members.probability is None:
        return min(size, members.n_members)
    return min(size, max(members.n_members, N_CANDIDATES))


def gather(
    members: Members,
    quantities: Quantities,
    rng: np.random.Generator,
    n_jobs: int | None,
    size: int,
) -> tuple[Pool, Array, Array]:
    """Return the pool, its indices (0 for a truth), and the sd of all draws."""
    picks = members.candidates(size, rng)
    if is_short := picks.shape[1] < size:
        # Independent picks, which may repeat the truth, are exchangeable with it too.
        picks = rng.integers(members.n_members, size=(members.n_sims, size))
        picks[:, 0] = 0
    check_magnitude(members.theta)
    values, low, high, sd = members.map_blocks(
        partial(_gather_block, quantities), picks, n_jobs=n_jobs
    )
    check_magnitude(values)
    if members.source is not None:
        picks = np.take_along_axis(members.source, picks, axis=1)
    repeats = members.repeats or is_short
    return Pool(values, low, high, members.n_members, repeats), picks, sd


def _gather_block(
    quantities: Quantities, block: Members, picks: Array
) -> tuple[Array, ...]:
    values = block.values()
    low, high = column_spans(block, values, quantities, picks)
    picked = np.take_along_axis(values, picks[:, None], axis=2).swapaxes(1, 2)
    return picked, low, high, draw_moments(block, values)[1]
