"""Compute every statistic on a pool, and give them one p-value."""

from dataclasses import dataclass, replace

import numpy as np

from skcalib._core.resampling import N_SUMS, Resampler
from skcalib._core.typing import Array
from skcalib.diagnostics._measure.covariates import Covariates, Reduced, covariates
from skcalib.diagnostics._measure.features import Features, measure
from skcalib.diagnostics._measure.pool import N_CANDIDATES, Pool, gather, pool_size
from skcalib.diagnostics._prepare.members import Members
from skcalib.diagnostics._prepare.quantities import Quantities
from skcalib.diagnostics._test.aspects import Aspect
from skcalib.diagnostics._test.data_dependence import add_data_dependence
from skcalib.diagnostics._test.dependence import add_dependence
from skcalib.diagnostics._test.evidence import Evidence, Tally, calibrate_maximum
from skcalib.diagnostics._test.learned import add_learned
from skcalib.diagnostics._test.marginals import add_marginals, add_neighbours

# Fewer resamples would put the statistics on their common scale too roughly.
_MIN_RESAMPLES = 299
# Past this many parameters, resampling the pairs is most of the work. Half as many sums
# halve it, and raise the z-score that rejects by under 1%.
_MANY_PARAMS = 256


@dataclass
class Verdict:
    """Evidence with adjusted p-values, and the strength that rejects."""

    evidence: list[Evidence]
    critical: float

    @property
    def pvalue(self) -> float:
        return min((piece.pvalue for piece in self.evidence), default=1.0)

    def by_aspect(self) -> dict[str, float]:
        """Return the smallest p-value in each group of statistics that was run."""
        groups = dict.fromkeys(aspect.group for aspect in Aspect)
        return {
            group: min(found)
            for group in groups
            if (found := [e.pvalue for e in self.evidence if e.aspect.group == group])
        }

    def strength_by_aspect(self) -> dict[str, float]:
        """Return each group's largest strength, as a multiple of that which rejects."""
        return {
            group: max(e.strength[0] for e in self.evidence if e.aspect.group == group)
            / max(self.critical, 1)
            for group in self.by_aspect()
        }


def compute_statistics(
    pool: Pool,
    reduced: Reduced,
    names: list[str],
    engine: Resampler,
) -> tuple[Tally, Features, Covariates]:
    """Compute every statistic but the learned one."""
    features = measure(pool)
    n_params = pool.values.shape[2]
    found = covariates(reduced, features.mean, features.sd, names[:n_params])
    tally = Tally(engine, screens=n_params > _MANY_PARAMS)
    add_marginals(tally, pool, features, names)
    # Even a thinned chain repeats a few draws, which these would take for a fault.
    if not pool.repeats:
        add_neighbours(tally, pool, features, names)
    if n_params > 1:
        add_dependence(tally, features, names)
    add_data_dependence(tally, features, found)
    return tally, features, found


def all_evidence(
    pool: Pool,
    reduced: Reduced,
    names: list[str],
    engine: Resampler,
    rng: np.random.Generator,
    learn: bool = True,
) -> list[Evidence]:
    """Compute every statistic, for the truths and the engine's resamples."""
    tally, features, found = compute_statistics(pool, reduced, names, engine)
    if learn:
        add_learned(tally, pool, features, reduced, found, rng)
    return tally.evidence


def run_test(
    pool: Pool,
    reduced: Reduced,
    names: list[str],
    *,
    alpha: float,
    n_resamples: int,
    rng: np.random.Generator,
    only_explains: bool = False,
) -> Verdict:
    """Test a pool; no p-value falls below 1 / (n_resamples + 1).

    A test that ``only_explains`` a verdict leaves out the learned statistic, and with
    many parameters gives up 2% of each z-score for speed.
    """
    n_null = max(n_resamples, _MIN_RESAMPLES)
    n_sims, _, n_params = pool.values.shape
    n_sums = N_SUMS // 2 if n_params > _MANY_PARAMS else N_SUMS
    if n_params > _MANY_PARAMS and only_explains:
        pool, n_sums = replace(pool, most_candidates=N_CANDIDATES // 2), n_sums // 2
    engine = Resampler(n_sims, pool.n_candidates, n_null, rng, n_sums)
    evidence = all_evidence(pool, reduced, names, engine, rng, not only_explains)
    largest = calibrate_maximum(evidence, n_null)
    for piece in evidence:
        piece.pvalue = max(piece.pvalue, 1 / (n_resamples + 1))
    return Verdict(evidence, float(np.quantile(largest, 1 - alpha)))


class Examiner:
    """Takes one look: it chooses the candidates, and tests them."""

    def __init__(self, alpha: float, n_resamples: int) -> None:
        self.alpha, self.n_resamples = alpha, n_resamples

    def gather(
        self,
        members: Members,
        quantities: Quantities,
        rng: np.random.Generator,
        n_jobs: int | None,
    ) -> tuple[Pool, Array, Array]:
        return gather(
            members, quantities, rng, n_jobs, pool_size(members, members.n_sims)
        )

    def test(
        self, pool: Pool, reduced: Reduced, names: list[str], rng: np.random.Generator
    ) -> Verdict:
        return run_test(
            pool,
            reduced,
            names,
            alpha=self.alpha,
            n_resamples=self.n_resamples,
            rng=rng,
        )
