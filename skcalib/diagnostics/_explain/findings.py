"""Turn the evidence against a posterior into a short list of likely causes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from skcalib._core.ranks import rank_scores, span_means
from skcalib._core.typing import Array
from skcalib.diagnostics._explain import effects
from skcalib.diagnostics._explain.advice import ADVICE
from skcalib.diagnostics._explain.distortion import (
    MIN_POOL,
    Distortion,
    confirmed,
    estimate,
    explained_share,
)
from skcalib.diagnostics._measure.covariates import Reduced
from skcalib.diagnostics._measure.pool import Pool
from skcalib.diagnostics._prepare.quantities import LOG_DENSITY
from skcalib.diagnostics._test.aspects import Aspect
from skcalib.diagnostics._test.evidence import Evidence
from skcalib.diagnostics._test.verdict import Verdict, run_test

# A cause smaller than this share of one that can produce it is taken for a side effect.
_GROSS = {"bias": 0.005, "too_narrow": 0.003}
_SIDE_EFFECTS = {
    "too_narrow": {"data_dependent": 0.2},
    "too_wide": {"data_dependent": 0.2},
    "dependence": {"data_dependent": 0.2, "shape": 0.3, **_GROSS},
    "shape": {"data_dependent": 0.5, "dependence": 0.02, **_GROSS},
    "data_dependent": {"shape": 0.3, **_GROSS},
}


@dataclass(frozen=True)
class Finding:
    """One way in which a posterior is wrong.

    Attributes
    ----------
    kind : str
        "bias", "too_narrow", "too_wide", "shape", "dependence", "data_dependent",
        "failed_fits", "label_switching" or "other".
    parameters : list of str
        Names of the parameters or quantities concerned, the worst first.
    pvalue : float
        Adjusted for every statistic that the test looked at.
    effect : str
        The size of the fault, with a 95% interval that ignores that it was selected.
    advice : str
        Which correction would help, or that none can.
    """

    kind: str
    parameters: list[str]
    pvalue: float
    effect: str
    advice: str


@dataclass
class Explainer:
    """Sizes each cause by its Kullback-Leibler divergence, and drops side effects."""

    verdict: Verdict
    pool: Pool
    picks: Array
    reduced: Reduced
    names: list[str]
    alpha: float
    rng: np.random.Generator

    def __post_init__(self) -> None:
        self.n_sims, self.size, self.n_params = self.pool.values.shape
        self.significant = [e for e in self.verdict.evidence if e.pvalue <= self.alpha]
        self.causes: dict[str, tuple[float, Finding]] = {}
        # Under a proposal the pool holds copies of the truth, which no undoing moves.
        self.copies = bool(np.any(self.picks[:, 1:] == 0))

    def findings(self) -> list[Finding]:
        """Return at most one finding of each kind, the likeliest cause first."""
        if not self.significant:
            return []
        if min(self.size, self.n_sims) >= MIN_POOL:
            self._remaining_causes(*self._simple_causes())
        sizes = {kind: size for kind, (size, _) in self.causes.items()}
        ordered = [
            self.causes[kind][1]
            for kind in sorted(sizes, key=lambda kind: -sizes[kind])
            if all(
                sizes[kind] >= share * sizes.get(source, 0)
                for source, share in _SIDE_EFFECTS.get(kind, {}).items()
            )
        ]
        return (ordered + self._quantities(alone=not ordered)) or [self._strongest()]

    def _pvalue(self, *aspects: Aspect) -> float | None:
        found = [e.pvalue for e in self.significant if e.aspect in aspects]
        return min(found, default=None)

    def _confirm(
        self, z: Array, *aspects: Aspect, one_sided: bool = False
    ) -> tuple[Array, float]:
        """Flag the estimates that bear out significant evidence of some aspects."""
        if pvalue := self._pvalue(*aspects):
            return confirmed(z, 5e-3, one_sided=one_sided), pvalue
        # These respond to any fault, so the estimate has to make the case alone.
        if pvalue := self._pvalue(Aspect.QUANTITY, Aspect.DENSITY, Aspect.SHAPE):
            return confirmed(z, 1e-4, one_sided=one_sided), pvalue
        return np.zeros(len(z), bool), 1.0

    def _simple_causes(self) -> tuple[Verdict, Pool, float]:
        """Record bias, width and correlation, then test again with them undone."""
        found = estimate(self.pool, self.picks, self.rng)
        explained = np.zeros(self.n_params)
        if self._pvalue(Aspect.DATA_LOCATION):
            explained = explained_share(found, self.reduced)
        moved = self._bias(found) | self._width(found, explained)
        pairs = self._correlation(found)
        size = np.sum(explained * found.ratio**2) / 2
        if not self.causes:
            return self.verdict, self.pool, size
        pool = self.pool.with_values(found.undone(moved, pairs), repeats=self.copies)
        again = run_test(
            pool,
            self.reduced,
            self.names[: self.n_params],
            alpha=0.01,
            n_resamples=299,
            rng=self.rng,
            learn=False,
        )
        return again, pool, size

    def _bias(self, found: Distortion) -> Array:
        z = found.shift / found.shift_stderr
        chosen, pvalue = self._confirm(z, Aspect.LOCATION)
        if js := _worst_first(np.abs(z), chosen):
            effect = effects.each(js, self.names, lambda j: effects.bias(found, j))
            size = np.sum(found.shift[js] ** 2) / 2
            self.causes["bias"] = size, self._new("bias", js, pvalue, effect)
        return chosen

    def _width(self, found: Distortion, explained: Array) -> Array:
        # An error that follows the data also spreads the truths out.
        total = found.ratio**2
        # So does a large shift, through the noise in each simulation's sd.
        excess = total * explained + found.shift**2 / (2 * (self.size - 3))
        variance = np.minimum(total, np.maximum(total - excess, 1))
        z = np.log(variance) / 2 / found.log_ratio_stderr
        # Between modes, the sd can be too small while the intervals are too wide.
        spans = self.pool.low[:, 0, : len(z)], self.pool.high[:, 0, : len(z)]
        by_rank = span_means(rank_scores(self.pool.n_members)[:, 1], *spans)
        z *= np.sign(by_rank.mean(axis=0)) == np.sign(z)
        for kind, signed in (("too_narrow", z), ("too_wide", -z)):
            chosen, pvalue = self._confirm(
                signed, Aspect.SPREAD, Aspect.JOINT_SPREAD, one_sided=True
            )
            if js := _worst_first(np.abs(np.log(variance)), chosen):
                effect = effects.each(
                    js, self.names, lambda j: effects.spread(self.pool, found, j)
                )
                size = np.sum(variance[js] - 1 - np.log(variance[js])) / 2
                self.causes[kind] = size, self._new(kind, js, pvalue, effect)
        return np.full(len(z), "too_narrow" in self.causes or "too_wide" in self.causes)

    def _correlation(self, found: Distortion) -> Array:
        z = found.correlation_z()
        chosen, pvalue = self._confirm(z, Aspect.CORRELATION, Aspect.JOINT_SPREAD)
        if order := _worst_first(np.abs(z), chosen):
            pairs = np.column_stack(np.triu_indices(self.n_params, 1))[order]
            effect = effects.each(
                pairs, self.names, lambda pair: effects.correlation(found, *pair)
            )
            js = list(dict.fromkeys(pairs.ravel().tolist()))
            size = found.correlation_size(chosen)
            self.causes["dependence"] = (
                size,
                self._new("dependence", js, pvalue, effect),
            )
        return chosen

    def _remaining_causes(self, left: Verdict, pool: Pool, data_size: float) -> None:
        """Record the causes that no shift, scale or correlation explains."""
        retested = left is not self.verdict
        level = 0.01 if retested else self.alpha
        simple = max((size for size, _ in self.causes.values()), default=np.inf)
        for kind in ("data_dependent", "dependence", "shape"):
            aspects = [aspect for aspect in Aspect if aspect.kind == kind]
            pieces = [
                e for e in left.evidence if e.pvalue <= level and e.aspect in aspects
            ]
            pvalue = self._pvalue(*aspects)
            if not pieces or not pvalue or kind in self.causes:
                continue
            # A straight ridge of the wrong width also shows as a bent one.
            best = max(
                pieces,
                key=lambda e: e.strength[0] / (1 + (e.aspect == Aspect.CURVATURE)),
            )
            size = max(best.strength[0], 1) / self.n_sims
            size = min(size, simple / 2) if self.copies else size
            size = max(size, data_size) if kind == "data_dependent" else size
            effect = effects.describe(best, pool, self.reduced, self.names)
            effect += " (with shift, width and correlation corrected)" * retested
            advice = "curvature" if best.aspect == Aspect.CURVATURE else kind
            js = self._blamed(pieces, left.critical)
            self.causes[kind] = size, self._new(kind, js, pvalue, effect, advice)

    def _quantities(self, *, alone: bool) -> list[Finding]:
        """Name users' quantities that fail; the log density only if nothing else is."""
        pieces = [e for e in self.significant if e.aspect == Aspect.QUANTITY]
        js = self._blamed(pieces, self.verdict.critical) if pieces else []
        js = [j for j in js if alone or self.names[j] != LOG_DENSITY]
        if not js:
            return []
        effect = effects.each(
            js, self.names, lambda j: effects.misplacement("", self.pool.low[..., j])
        )
        return [self._new("other", js, min(e.pvalue for e in pieces), effect)]

    def _strongest(self) -> Finding:
        """Fall back on the strongest statistic, when no estimate confirms a cause."""
        best = min(self.significant, key=lambda e: (e.pvalue, -e.strength[0]))
        js = self._blamed([best], self.verdict.critical)
        kind = best.aspect.kind
        if kind == "width":
            level, covered = effects.central_coverage(self.pool)
            kind = "too_narrow" if covered[:, js].mean() < level else "too_wide"
        effect = effects.describe(best, self.pool, self.reduced, self.names)
        advice = "curvature" if best.aspect == Aspect.CURVATURE else kind
        if self.size < MIN_POOL and best.aspect not in (Aspect.LOCATION, Aspect.SPREAD):
            # So few draws show a wrong width only through its side effects.
            kind, advice = "other", "few draws"
        return self._new(kind, js, best.pvalue, effect, advice)

    def _blamed(self, pieces: list[Evidence], critical: float) -> list[int]:
        """Return the columns of the cells that reject on their own, the worst first."""
        blame = np.full(len(self.names) + 1, -np.inf)
        for piece in pieces:
            np.maximum.at(blame, piece.owners, piece.cells[:, None])
        chosen = blame[:-1] >= min(critical, blame.max()) - 1e-3
        return _worst_first(blame[:-1], chosen) or list(range(self.n_params))

    def _new(
        self, kind: str, js: Sequence[int], pvalue: float, effect: str, advice: str = ""
    ) -> Finding:
        names = [self.names[j] for j in js]
        return Finding(kind, names, pvalue, effect, ADVICE[advice or kind])


def _worst_first(size: Array, chosen: Array) -> list[int]:
    return [int(j) for j in np.argsort(-size, kind="stable") if chosen[j]]
