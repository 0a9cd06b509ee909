"""Each simulation's truth and draws, side by side."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from skcalib._core.blocks import row_blocks
from skcalib._core.constraints.scale import Constraints
from skcalib._core.draws.thinning import Thinning
from skcalib._core.limits import progress_bar
from skcalib._core.notes import Note
from skcalib._core.parallel import Parallel, delayed
from skcalib._core.ranks import rank_spans
from skcalib._core.resampling import pick_candidates
from skcalib._core.typing import Array
from skcalib._core.weights import effective_size
from skcalib.interop import DataForm, DataSets, Paired

MIN_SIMS = 5
_ROW_FIELDS = (
    "given",
    "theta",
    "index",
    "source",
    "data",
    "log_prob",
    "probability",
    "weight",
)


@dataclass
class Members:
    """Checked input. A simulation's members are its truth, then its thinned draws."""

    given: Array
    theta: Array
    names: list[str]
    thinning: Thinning
    # (n_sims,): each simulation's row in the user's arrays.
    index: Array
    paired: Paired  # All of the input, as it was read.
    # (n_sims, n_members): see `member_sources`. None if every draw is a member.
    source: Array | None = None
    # Whether draws may lie closer to each other than to the truth, though exact.
    repeats: bool = False
    # (n_sims, ...): the data as finite features, which `data_form` describes.
    data: Array | None = None
    data_form: DataForm | None = None
    data_sets: DataSets | None = None  # As they were given, by `index`.
    # (n_sims, n_members): the approximation's log density.
    log_prob: Array | None = None
    # (n_sims, n_members): each member's chance to be the truth, under a proposal.
    probability: Array | None = None
    # (n_sims,): turns averages over simulations into averages over the prior.
    weight: Array | None = None
    notes: list[Note] = field(default_factory=list)
    # Periodic parameters are unwrapped in `given` and `theta`.
    constraints: Constraints = field(default_factory=Constraints)

    @property
    def n_kept(self) -> Array:
        """The number of distinct draws among each simulation's members."""
        if self.source is None:
            return np.full(self.n_sims, self.given.shape[1])
        return np.count_nonzero(np.diff(np.sort(self.source)), axis=1)

    @property
    def n_sims(self) -> int:
        return len(self.given)

    @property
    def n_members(self) -> int:
        return self.given.shape[1] + 1 if self.source is None else self.source.shape[1]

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
        """How much of a simulation's evidence short fits and log_ratio leave."""
        if self.probability is None:
            # The variance of a uniform rank's level, which is k / (k + 2) of its limit.
            size, full = self.n_kept, self.n_members - 1
            return float(np.mean(size / (size + 2) / (full / (full + 2))).round(12))
        differ = 1 - np.mean(np.sum(self.probability**2, axis=1))
        return max(float(differ) / (1 - 1 / self.n_members), 1e-9)

    def subset(self, rows: slice | Array) -> Self:
        """Return some of the simulations."""
        arrays = {name: getattr(self, name) for name in _ROW_FIELDS}
        return replace(self, **{k: v[rows] for k, v in arrays.items() if v is not None})

    def values(self) -> Array:
        """Return a copy of the members, (n_sims, n_params, n_members)."""
        if self.source is None:
            return side_by_side(self.theta, self.given.mT)
        draws = self.given[np.arange(self.n_sims)[:, None], self.source[:, 1:] - 1]
        values = side_by_side(self.theta, draws.mT)
        return np.where(self.source[:, None] == 0, values[..., :1], values)

    def select(self, values: Array) -> Array:
        """Pick the members' columns of (n_sims, 1 + n_draws), the truth first."""
        if self.source is None:
            return values
        return np.take_along_axis(values, self.source, axis=1)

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
        text = (
            "With sample_weight alone the test is approximate and weaker: it uses the "
            f"{len(rows)} of {self.n_sims} simulations that rejection sampling by "
            f"weight keeps.{few} Pass log_ratio for an exact test on all of them."
        )
        self.notes.append(Note(text, "weights", warns=True))
        return rows

    def note_constant(self, low: Array, high: Array, names: list[str]) -> Array:
        """Flag and note the columns in which every truth equals all of its draws."""
        constant = np.all(high[:, 0] - low[:, 0] > self.n_members * 0.999999, axis=0)
        if self.probability is not None:
            # A truth that holds all of the probability spans every rank too.
            constant &= self.probability[:, 0].min() < 0.9999
        if constant.any():
            listed = ", ".join(np.array(names)[constant])
            text = f"Reported as constant, and not tested: {listed}."
            self.notes.append(Note(text, "constant"))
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
        with progress_bar("Ranking", len(blocks), unit="block") as bar:
            for rows, parts in zip(bar.over(blocks), outputs, strict=True):
                joined = joined or [
                    np.empty((self.n_sims, *p.shape[1:]), p.dtype) for p in parts
                ]
                for whole, part in zip(joined, parts, strict=True):
                    whole[rows] = part
        return joined


def side_by_side(truth: Array, draws: Array) -> Array:
    """Put the truth before the draws on the last axis, in the coarser precision.

    A float64 truth of 0.1 must tie with a float32 draw of 0.1.
    """
    dtype = min(truth.dtype, draws.dtype, key=lambda kind: kind.itemsize)
    members = np.empty((*truth.shape, draws.shape[-1] + 1), dtype)
    members[..., 0], members[..., 1:] = truth, draws
    return members
