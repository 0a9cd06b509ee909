"""Prepare a validator's input: each simulation's truth and draws, side by side."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.utils.parallel import Parallel, delayed

from skcalib._core.blocks import row_blocks
from skcalib._core.ranks import rank_spans
from skcalib._core.resampling import pick_candidates
from skcalib._core.thinning import Thinning, find_thinning, stuck_note, thinning_note
from skcalib._core.typing import Array
from skcalib._core.validation import (
    check_data,
    check_draws,
    check_log_values,
    check_names,
    check_sample_weight,
)
from skcalib._core.weights import effective_size

MIN_SIMS = 5
_ROW_FIELDS = ("given", "theta", "index", "data", "log_prob", "probability", "weight")


@dataclass
class Members:
    """Checked input. A simulation's members are its truth, then its thinned draws."""

    given: Array
    theta: Array
    names: list[str]
    thinning: Thinning
    # (n_sims,): each simulation's row in the user's arrays.
    index: Array
    data: Array | None = None
    # (n_sims, n_members): the approximation's log density.
    log_prob: Array | None = None
    # (n_sims, n_members): each member's chance to be the truth, under a proposal.
    probability: Array | None = None
    # (n_sims,): turns averages over simulations into averages over the prior.
    weight: Array | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def draws(self) -> Array:
        return self.thinning.select(self.given, self.index)

    @property
    def n_sims(self) -> int:
        return len(self.given)

    @property
    def n_members(self) -> int:
        n_draws = self.given.shape[1]
        return len(range(n_draws)[self.thinning.kept(n_draws)]) + 1

    @property
    def rank_weight(self) -> Array | None:
        """Weights that make ranks uniform; ranks under ``log_ratio`` already are."""
        return self.weight if self.probability is None else None

    @property
    def effective_sims(self) -> float:
        weight = self.rank_weight
        return self.n_sims if weight is None else effective_size(weight)

    @property
    def informative_share(self) -> float:
        """How much of a simulation's evidence the reweighting by log_ratio leaves."""
        if self.probability is None:
            return 1.0
        differ = 1 - np.mean(np.sum(self.probability**2, axis=1))
        return max(float(differ) / (1 - 1 / self.n_members), 1e-9)

    def subset(self, rows: slice | Array) -> Self:
        """Return some of the simulations."""
        arrays = {name: getattr(self, name) for name in _ROW_FIELDS}
        return replace(self, **{k: v[rows] for k, v in arrays.items() if v is not None})

    def values(self) -> Array:
        """Return a copy of the members, (n_sims, n_params, n_members)."""
        return side_by_side(self.theta, self.draws.swapaxes(1, 2))

    def candidates(self, n_candidates: int, rng: np.random.Generator) -> Array:
        """Pick the members that may play the truth; see `pick_candidates`."""
        return pick_candidates(
            self.n_sims, self.n_members, n_candidates, rng, self.probability
        )

    def spans(self, columns: Array, picks: Array) -> tuple[Array, Array]:
        """Rank the candidates in columns of members' values; see `rank_spans`."""
        return rank_spans(columns, picks, self.probability)

    def prior_rows(self, rng: np.random.Generator) -> Array:
        """Return the simulations that a test may treat as coming from the prior."""
        if self.rank_weight is None:
            return np.arange(self.n_sims)
        rows = np.flatnonzero(rng.random(self.n_sims) < self.rank_weight)
        few = " So few can show almost nothing." * (len(rows) < 4 * MIN_SIMS)
        self.notes.append(
            "With sample_weight alone the test is approximate and weaker: it uses the "
            f"{len(rows)} of {self.n_sims} simulations that rejection sampling by "
            f"weight keeps.{few} Pass log_ratio for an exact test on all of them."
        )
        return rows

    def note_constant(self, low: Array, high: Array, names: list[str]) -> Array:
        """Flag and note the columns in which every truth equals all of its draws."""
        constant = np.all(high[:, 0] - low[:, 0] > self.n_members * 0.999999, axis=0)
        if self.probability is not None:
            # A truth that holds all of the probability spans every rank too.
            constant &= self.probability[:, 0].min() < 0.9999
        if constant.any():
            listed = ", ".join(np.array(names)[constant])
            self.notes.append(f"Reported as constant, and not tested: {listed}.")
        return constant

    def map_blocks(
        self, function: Callable[..., tuple[Array, ...]], *arrays: Array, n_jobs: Any
    ) -> list[Array]:
        """Call ``function(members, *arrays)`` on blocks of rows; join each output."""
        blocks = row_blocks(self.n_sims, self.given[0].size + self.theta[0].size)
        outputs = Parallel(n_jobs=n_jobs, prefer="threads", return_as="generator")(
            delayed(function)(self.subset(rows), *(array[rows] for array in arrays))
            for rows in blocks
        )
        joined: list[Array] = []
        for rows, parts in zip(blocks, outputs, strict=True):
            joined = joined or [
                np.empty((self.n_sims, *part.shape[1:]), part.dtype) for part in parts
            ]
            for whole, part in zip(joined, parts, strict=True):
                whole[rows] = part
        return joined


def prepare(
    X: Any,
    y: Any,
    *,
    thin: Any,
    parameter_names: Any,
    data: Any = None,
    log_prob: Any = None,
    log_prob_true: Any = None,
    sample_weight: Any = None,
    log_ratio: Any = None,
    min_sims: int = MIN_SIMS,
) -> Members:
    """Check a validator's input, and thin every array of draws alike."""
    draws, theta = check_draws(X, y, min_sims=min_sims)
    n_sims, n_draws, n_params = draws.shape
    names = check_names(y, parameter_names, n_params)
    thinning = find_thinning(draws, thin)
    index = np.arange(n_sims)
    members = Members(draws, _match_precision(theta, draws), names, thinning, index)
    notes = thinning_note(thinning, n_draws), stuck_note(draws, thinning)
    members.notes.extend(filter(None, notes))
    if data is not None:
        members.data = check_data(data, n_sims)

    if (log_prob is None) != (log_prob_true is None):
        raise ValueError(
            "Pass both log_prob, the log density at the draws (n_sims, n_draws), and "
            "log_prob_true, the same log density at y (n_sims,)."
        )
    if log_prob is not None:
        at_truth = check_log_values(log_prob_true, "log_prob_true", (n_sims,))
        at_draws = check_log_values(log_prob, "log_prob", (n_sims, n_draws))
        members.log_prob = _merge_close(
            side_by_side(at_truth, thinning.select(at_draws, index))
        )

    weight = check_sample_weight(sample_weight, n_sims)
    if log_ratio is not None:
        log_ratio = _check_log_ratio(log_ratio, (n_sims, n_draws + 1))
        ratios = np.column_stack(
            [log_ratio[:, 0], thinning.select(log_ratio[:, 1:], index)]
        ).astype(np.float64)
        # A draw that the prior excludes cannot have been the truth.
        excluded = np.isposinf(ratios)
        members.probability = softmax(np.where(excluded, -np.inf, ratios), axis=1)
        members.notes += _proposal_notes(members.probability, excluded)
        weight = softmax(-ratios[:, 0]) if weight is None else weight
    if weight is not None and np.ptp(weight) > 0:
        members.weight = weight / weight.max()
    return members


def side_by_side(truth: Array, draws: Array) -> Array:
    """Put the truth before the draws on the last axis, in the coarser precision.

    A float64 truth of 0.1 must tie with a float32 draw of 0.1.
    """
    dtype = min(truth.dtype, draws.dtype, key=lambda kind: kind.itemsize)
    members = np.empty((*truth.shape, draws.shape[-1] + 1), dtype)
    members[..., 0], members[..., 1:] = truth, draws
    return members


def _match_precision(theta: Array, draws: Array) -> Array:
    """Return float32 truths if they or the draws were widened from it, losing ties."""
    rows = slice(None, None, 1 + draws.size // 2**15)
    truth, some = theta[rows, None], draws[rows]
    with np.errstate(over="ignore"):
        narrow_truth, narrow = truth.astype(np.float32), some.astype(np.float32)
    widened = np.array_equal(narrow_truth, truth) or np.array_equal(narrow, some)
    if widened and np.mean((narrow == narrow_truth) & (some != truth)) > 1e-4:
        return theta.astype(np.float32)
    return theta


def _merge_close(members: Array) -> Array:
    """Tie equal densities that two calls rounded differently.

    All members are treated alike: ties with the truth alone would give it away.
    """
    ordered = np.sort(members)
    rounding = 4 * np.finfo(members.dtype).eps
    close = np.isclose(ordered[:, 1:], ordered[:, :-1], rtol=rounding, atol=0)
    for i in np.flatnonzero(close.any(axis=1)):
        starts = ordered[i, np.append(True, ~close[i])]
        members[i] = starts[np.searchsorted(starts, members[i], side="right") - 1]
    return members


def _proposal_notes(probability: Array, excluded: Array) -> list[str]:
    """Say what the reweighting by ``log_ratio`` hides from a test."""
    notes = []
    if (alone := np.mean(probability[:, 0] > 0.9)) > 0.5:
        notes.append(
            f"By log_ratio, no draw could have been the truth in {alone:.0%} of the "
            "simulations. The draws are far off, or too few for so narrow a proposal: "
            "a pass says little, and coverage is drawn towards its level."
        )
    if excluded.any():
        notes.append(
            f"By log_ratio, the prior excludes {100 * excluded[:, 1:].mean():.2g}% of "
            "the draws. No exact posterior has such draws; the test leaves them out."
        )
    return notes


def _check_log_ratio(log_ratio: Any, shape: tuple[int, int]) -> Array:
    log_ratio = check_log_values(log_ratio, "log_ratio", shape)
    impossible = ~np.isfinite(log_ratio[:, 0])
    if impossible.any():
        raise ValueError(
            f"log_ratio is infinite at the truth of simulation {np.argmax(impossible)}:"
            " column 0 holds the truth, which both the proposal and the prior allow."
        )
    return log_ratio
