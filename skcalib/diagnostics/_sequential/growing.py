"""The joint test on simulations that keep coming."""

import numpy as np

from skcalib._core.resampling import Resampler, pvalues
from skcalib._core.typing import Array
from skcalib.diagnostics._measure.covariates import Reduced
from skcalib.diagnostics._measure.pool import Pool, gather, pool_size
from skcalib.diagnostics._prepare.members import Members
from skcalib.diagnostics._prepare.quantities import Quantities
from skcalib.diagnostics._sequential.spending import Boundary
from skcalib.diagnostics._test.evidence import strongest
from skcalib.diagnostics._test.verdict import Examiner, Verdict, all_evidence

# Each batch has groups of its own. The last few batches hold most of the simulations,
# so this many give about as fine a null law as a single test has.
_FIRST_GROUPS, _LATER_GROUPS = 16, 8


class SequentialExaminer(Examiner):
    """Examines more simulations at each call, with one error rate for all calls.

    A simulation keeps its candidates, and a resample keeps its choice among them, so
    a resample is a run that could have happened. Set ``share`` before each look.
    """

    def __init__(self, alpha: float, n_resamples: int, n_planned: int) -> None:
        super().__init__(alpha, n_resamples)
        self.n_planned = n_planned
        self.share = 1.0  # Of alpha, spent by the end of the coming look.
        self.boundary = Boundary(n_resamples)
        self.batches: list[tuple[Pool, Array, Array]] = []
        self.engine: Resampler | None = None
        self.stagewise = 1.0  # The run's p-value, if it had planned to end here.

    @property
    def rejects(self) -> bool:
        return not self.boundary.running[0]

    def gather(
        self,
        members: Members,
        quantities: Quantities,
        rng: np.random.Generator,
        n_jobs: int | None,
    ) -> tuple[Pool, Array, Array]:
        """Add the new simulations to the pool."""
        n_old = sum(len(pool.values) for pool, _, _ in self.batches)
        if n_old < members.n_sims:
            size = (
                self.batches[0][0].values.shape[1]
                if self.batches
                else pool_size(members, self.n_planned)
            )
            new = members.subset(slice(n_old, None))
            self.batches.append(gather(new, quantities, rng, n_jobs, size))
        pools, picks, sd = zip(*self.batches, strict=True)
        return self._join(pools, members), np.concatenate(picks), np.concatenate(sd)

    def _join(self, pools: tuple[Pool, ...], members: Members) -> Pool:
        # More fits can change the thinning, and so the scale of the ranks.
        scaled = [(p, np.float32(members.n_members / p.n_members)) for p in pools]
        return Pool(
            np.concatenate([pool.values for pool in pools]),
            np.concatenate([pool.low * factor for pool, factor in scaled]),
            np.concatenate([pool.high * factor for pool, factor in scaled]),
            members.n_members,
            members.repeats or any(pool.repeats for pool in pools),
            self.n_planned,
        )

    def test(
        self, pool: Pool, reduced: Reduced, names: list[str], rng: np.random.Generator
    ) -> Verdict:
        """Take a look; p-values are at most alpha only if the run has crossed."""
        self.engine = self.engine or Resampler(
            0, pool.n_candidates, self.n_resamples, rng
        )
        n_groups = _LATER_GROUPS if self.engine.groups else _FIRST_GROUPS
        self.engine.extend(len(pool.values), n_groups, rng)
        evidence = all_evidence(pool, reduced, names, self.engine, rng)
        largest = strongest(evidence, self.n_resamples)
        if self.rejects:
            # The run goes on for another reason; a finding must hold on all of it.
            null, floor = largest, self.stagewise
        else:
            null, floor = self.boundary.rank(largest), 0.0
            self.stagewise = float(pvalues(largest[0], null))
            self.boundary.stop(largest, self.share * self.alpha)
        # A run that ends here without crossing cannot claim the rest of alpha.
        factor = 1 if self.rejects else 1 / self.share
        for piece in evidence:
            pvalue = max(float(pvalues(piece.strength[0], null)), floor)
            piece.pvalue = min(pvalue * factor, 1.0)
        critical = np.quantile(null, 1 - self.alpha / factor, method="lower")
        return Verdict(evidence, float(critical))
