"""The pooled sample of each simulation: its truth and some of its draws."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from skcalib._core.blocks import row_blocks
from skcalib._core.notes import Note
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

    def with_values(self, values: Array, *, repeats: bool) -> "Pool":
        n_sims, size, _ = values.shape
        low, high = np.empty((2, *values.shape), np.float32)
        for rows in row_blocks(n_sims, values[0].size):
            columns = np.ascontiguousarray(values[rows].swapaxes(1, 2))
            picks = np.broadcast_to(np.arange(size), (len(columns), size))
            low[rows], high[rows] = rank_spans(columns, picks)
        return Pool(values, low, high, size, self.repeats or repeats)

    def subset(self, rows: Array) -> "Pool":
        spans = self.low[rows], self.high[rows]
        return Pool(self.values[rows], *spans, self.n_members, self.repeats)

    @property
    def n_candidates(self) -> int:
        # Fewer cost about 3% of each z-score, which many simulations can spare.
        n_sims, size, _ = self.values.shape
        return min(N_CANDIDATES, size, max(2**17 // n_sims, 12))


def gather(
    members: Members,
    quantities: Quantities,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> tuple[Pool, Array, Array]:
    """Return the pool, its indices among the members, and the sd of all draws."""
    size = int(np.clip(2**22 // members.theta.size, N_CANDIDATES, 128))
    if members.probability is not None:
        size = min(size, max(members.n_members, N_CANDIDATES))
    picks = members.candidates(size, rng)
    check_magnitude(members.theta)
    values, low, high, sd = members.map_blocks(
        partial(_gather_block, quantities), picks, n_jobs=n_jobs
    )
    check_magnitude(values)
    repeats = members.thinning.step > 1 or _are_resampled(members)
    return Pool(values, low, high, members.n_members, repeats), picks, sd


def _are_resampled(members: Members) -> bool:
    """Note draws that tie with each other, unlike the truth; tell if that is harmless.

    Resampling a large sample does this, and so does rounding for storage.
    """
    some = members.subset(slice(None, None, 1 + members.given.size // 2**17))
    ordered = np.sort(some.values()[..., 1:])
    n_draws = ordered.shape[2]
    equal = np.pad(ordered[..., 1:] == ordered[..., :-1], [(0, 0), (0, 0), (1, 1)])
    expected = members.n_sims * np.mean(equal[..., 1:] | equal[..., :-1], axis=(0, 2))
    n_distinct = []
    for j in np.flatnonzero(expected > 5):
        tied = np.any(members.given[..., j] == members.theta[:, None, j], axis=1)
        if tied.sum() < expected[j] / 10:
            runs = np.diff(np.flatnonzero(~equal[:, j, :-1]), append=ordered[:, j].size)
            n_distinct.append(len(ordered) * n_draws**2 / np.sum(runs**2))
    if not n_distinct:
        return False
    harmless = bool(min(n_distinct) >= min(50, 0.4 * n_draws))
    text = (
        f"Draws repeat one another but not the truth: {n_draws} are worth about "
        f"{min(n_distinct):.0f} distinct values, as after resampling or rounding. "
        + (
            "The statistics of near neighbours were left out."
            if harmless
            else "That alone can fail the test."
        )
    )
    members.notes.append(Note(text, "repeats"))
    return harmless


def _gather_block(
    quantities: Quantities, block: Members, picks: Array
) -> tuple[Array, ...]:
    values = block.values()
    low, high = column_spans(block, values, quantities, picks)
    picked = np.take_along_axis(values, picks[:, None], axis=2).swapaxes(1, 2)
    return picked, low, high, draw_moments(block, values)[1]
