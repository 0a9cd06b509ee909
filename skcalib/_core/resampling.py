"""The resampling engine: exact null laws for sums over simulations.

A simulation's *members* are its truth and its draws. If the draws are exact, the
members are exchangeable given the data, so any of them could have been the truth.
Each simulation offers a few *candidates*, the truth first. A feature that treats all
members alike is summed over a group of simulations, once for each candidate position;
within a group these sums are exchangeable. A resample picks one position in each
group. It is exact for any number of groups, and costs that number, not n_sims.
"""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from scipy import sparse

from skcalib._core.blocks import row_blocks
from skcalib._core.typing import Array

# Of groups times candidates. They fix the null variance well enough to cost no power.
N_SUMS = 1024
# About what the largest of 10,000 to 500,000 z-scores must reach to reject.
_SCREENING_Z = 5.5


def pick_candidates(
    n_sims: int,
    n_members: int,
    n_candidates: int,
    rng: np.random.Generator,
    probability: Array | None = None,
) -> Array:
    """Return member indices (n_sims, at most n_candidates); column 0 is the truth, 0.

    If member j is the truth with ``probability[:, j]``, independent picks from that
    law are exchangeable with it.
    """
    if probability is None:
        n_others = min(n_candidates, n_members) - 1
        others = np.concatenate(
            [
                1 + _choose(rows.stop - rows.start, n_members - 1, n_others, rng)
                for rows in row_blocks(n_sims, n_members, max_size=2**20)
            ]
        )
    else:
        others = np.array(
            [rng.choice(n_members, n_candidates - 1, p=p) for p in probability]
        )
    return np.pad(others, [(0, 0), (1, 0)])


def _choose(n_rows: int, n: int, k: int, rng: np.random.Generator) -> Array:
    """Pick k of range(n) for each row, by the first k swaps of a shuffle."""
    order = np.repeat(np.arange(n, dtype=np.int32), n_rows)
    swaps = rng.integers(np.arange(k)[:, None], n, (k, n_rows)) * n_rows
    swaps += np.arange(n_rows)
    chosen = np.empty((n_rows, k), np.int32)
    for j, (swap, front) in enumerate(zip(swaps, order.reshape(n, -1), strict=False)):
        chosen[:, j] = order[swap]
        order[swap] = front
    return chosen


class Resampler:
    """Sums features over simulations, for the truths and for each resample."""

    def __init__(
        self,
        n_sims: int,
        n_candidates: int,
        n_resamples: int,
        rng: np.random.Generator,
        n_sums: int = N_SUMS,
    ) -> None:
        self.n_sims, self.n_candidates, self.n_resamples = 0, n_candidates, n_resamples
        self.groups: list[slice] = []
        self._picks = np.empty((n_resamples + 1, 0), int)
        self.extend(n_sims, int(np.clip(n_sums // n_candidates, 16, 128)), rng)

    def extend(self, n_sims: int, n_groups: int, rng: np.random.Generator) -> None:
        """Grow to n_sims, by new groups; each resample keeps its earlier picks."""
        if not (n_groups := min(n_groups, n_sims - self.n_sims)):
            return
        self.groups += [
            slice(self.n_sims + g, n_sims, n_groups) for g in range(n_groups)
        ]
        new = rng.integers(self.n_candidates, size=(self.n_resamples + 1, n_groups))
        new[0] = 0
        self.n_sims, self._picks = n_sims, np.hstack([self._picks, new])
        picks, n_groups = self._picks, len(self.groups)
        self._selection = sparse.csr_array(
            (
                np.ones(picks.size, dtype=np.float32),
                (picks + self.n_candidates * np.arange(n_groups)).ravel(),
                np.arange(0, picks.size + 1, n_groups),
            ),
            shape=(len(picks), n_groups * self.n_candidates),
        )
        self._whole_selection = self._selection.astype(np.int16)

    def sums(self, feature: Callable[[slice], Array]) -> Array:
        """Sum ``feature(rows)``, (n_rows, n_candidates, ...), within each group."""
        return np.stack([feature(rows).sum(axis=0) for rows in self.groups])

    def products(self, left: Array, right: Array) -> Array:
        """Sum the product of each left column with each right one within each group.

        ``right`` is (n_sims, n_candidates, k). ``left`` is the same or, if it is a
        property of the simulation, (n_sims, k).
        """
        left = left[:, None] if left.ndim == 2 else left
        return np.stack(
            [
                np.ascontiguousarray(left[rows].transpose(1, 2, 0))
                @ right[rows].swapaxes(0, 1)
                for rows in self.groups
            ]
        )

    def tiled_products(
        self, left: Array, right: Array, tiles: Iterable[tuple[slice, slice]]
    ) -> Iterator[Array]:
        """Yield `products` for each pair of slices of the left and right columns."""
        left = self._by_group(left[:, None] if left.ndim == 2 else left)
        left, right = np.ascontiguousarray(left.mT), self._by_group(right)
        return (left[:, :, some] @ right[..., others] for some, others in tiles)

    def _by_group(self, feature: Array) -> Array:
        """Return (n_groups, n_candidates, n_rows, k), short groups filled with 0."""
        parts = [feature[rows].swapaxes(0, 1) for rows in self.groups]
        n_candidates, _, k = parts[0].shape
        n_rows = max(part.shape[1] for part in parts)
        grouped = np.zeros((len(parts), n_candidates, n_rows, k), feature.dtype)
        for target, part in zip(grouped, parts, strict=True):
            target[:, : part.shape[1]] = part
        return grouped

    def totals(self, sums: Array) -> Array:
        """Add up group sums (n_groups, n_candidates, k); row 0 is for the truths."""
        return self._selection @ sums.reshape(-1, sums.shape[2]).astype(np.float32)

    def z_scores(self, sums: Array) -> Array:
        """Standardise group sums; row 0 is observed and the rest are resamples.

        A sum that a few members dominate has heavy tails, and would take over the
        null maximum. It is shrunk to the normal deviate of a Poisson law with its
        kurtosis (the rate function of Bennett, 1962).
        """
        table, sd, jump = self._centred(sums)
        z = self._selection @ table
        z /= sd
        heavy = np.flatnonzero(jump)
        z[:, heavy] = _shrunk(z[:, heavy], jump[heavy])
        return z.reshape(len(z), *sums.shape[2:])

    def screening_z_scores(self, sums: Array) -> Array:
        """Return `z_scores` in half the time, for a family of very many sums.

        Only z-scores near `_SCREENING_Z` can reject there, so a heavy-tailed sum is
        shrunk by the one factor that is right at that value. The groups are added in 16
        bits, which errs by 0.001. Both treat all candidates alike, so tests stay exact.
        """
        table, sd, jump = self._centred(sums)
        if np.isnan(sd).any():  # Whole numbers would hide it.
            return self.z_scores(sums)
        heavy = np.flatnonzero(jump)
        sd[heavy] *= _SCREENING_Z / _shrunk(_SCREENING_Z, jump[heavy])
        # By Cauchy-Schwarz, no z-score is above the root of the number of sums.
        unit = np.float32(len(table) ** 0.5 / (32_000 - len(self.groups)))
        table *= 1 / (unit * sd)
        whole = self._whole_selection @ np.rint(table, out=table).astype(np.int16)
        z = whole.astype(np.float32)
        z *= unit
        return z.reshape(len(z), *sums.shape[2:])

    def _centred(self, sums: Array) -> tuple[Array, Array, Array]:
        """Return centred sums as rows, each column's sd, and its Poisson law's jump."""
        n_groups, n_candidates = sums.shape[:2]
        table = sums.reshape(n_groups, n_candidates, -1).astype(np.float32, copy=False)
        table = table - table.mean(axis=1, keepdims=True)
        squares = np.square(table)
        variances = np.full(n_candidates, 1 / n_candidates, np.float32) @ squares
        cumulant = np.einsum("gck,gck->k", squares, squares) / n_candidates
        cumulant -= 3 * np.sum(variances**2, axis=0)
        # Features are of order 1, so a smaller variance is rounding error.
        variance = variances.sum(axis=0)
        variance[variance < 1e-4 + 1e-7 * self.n_sims] = np.inf
        excess = cumulant / variance**2 - 0.03
        jump = np.sqrt(np.where(excess > 0.003, excess, 0))
        return table.reshape(n_groups * n_candidates, -1), np.sqrt(variance), jump

    def effects(self, sums: Array) -> Array:
        """Standardise the truths' sums by the other candidates' alone.

        Unlike `z_scores`, this keeps growing with a fault; it is no test statistic.
        """
        others = sums[:, 1:]
        n_others = others.shape[1]
        spread = (
            others.var(axis=1, ddof=1) if n_others > 1 else sums.var(axis=1, ddof=1)
        )
        variance = np.maximum(spread.sum(axis=0), self.n_sims / 10) * (1 + 1 / n_others)
        return np.sum(sums[:, 0] - others.mean(axis=1), axis=0) / np.sqrt(variance)


def _shrunk(z: Array | float, jump: Array) -> Array:
    u = np.abs(z) * jump
    deviance = np.maximum(2 * ((1 + u) * np.log1p(u) - u), 0)
    return np.copysign(np.sqrt(deviance) / jump, z)


def pvalues(observed: Array, resampled: Array, slack: float = 1e-5) -> Array:
    """Return the share of ``resampled``, the observed row included, that is as large.

    Ties, and values that only rounding separates, count against rejection.
    """
    if np.isnan(observed).any() or np.isnan(resampled).any():
        # Every comparison would be false, which reads as the strongest rejection.
        raise FloatingPointError(
            "A test statistic is NaN, so there is no p-value. Values may be too large "
            "to square; rescale them or take logarithms."
        )
    margin = np.where(np.isinf(observed), 0, slack * (1 + np.abs(observed)))
    return np.mean(resampled >= observed - margin, axis=0)


def tail_scale(statistic: Array) -> tuple[float, float]:
    """Fit an exponential tail to a chi-squared-like statistic and its resamples.

    ``(statistic - origin) / unit`` approximates minus the log p-value, and has no
    floor, unlike a resampled p-value. All rows are treated alike, so tests stay exact.
    """
    low, high = np.quantile(statistic, [0.8, 0.98])
    unit = max((high - low) / np.log(10), 1.5)
    return low - unit * np.log(5), unit
