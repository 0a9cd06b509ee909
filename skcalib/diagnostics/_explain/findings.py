"""Turn the evidence against a posterior into a short list of likely causes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from skcalib._core.ranks import rank_scores, span_means
from skcalib._core.text import printable_lines
from skcalib._core.typing import Array
from skcalib.diagnostics._explain import effects
from skcalib.diagnostics._explain.advice import Adviser
from skcalib.diagnostics._explain.changing import ErrorsByFeature, changing_errors
from skcalib.diagnostics._explain.distortion import (
    MIN_POOL,
    Distortion,
    confirmed,
    derived_columns,
    estimate,
    explained_share,
)
from skcalib.diagnostics._explain.effects import Effect
from skcalib.diagnostics._explain.modes import fragile
from skcalib.diagnostics._explain.rare import account_of, rest_of
from skcalib.diagnostics._measure.covariates import Reduced
from skcalib.diagnostics._measure.pool import Pool
from skcalib.diagnostics._prepare.quantities import LOG_DENSITY
from skcalib.diagnostics._test.aspects import Aspect
from skcalib.diagnostics._test.evidence import Evidence
from skcalib.diagnostics._test.learned import Learned
from skcalib.diagnostics._test.verdict import Verdict, run_test

# The level at which a cause must stand beside one that is already known.
SECOND_LEVEL = 0.01
# Shift and width are estimated, so undoing them blurs edges and thin modes a little.
_TRACE = 0.25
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
        "missing_mode", "failed_fits", "label_switching", "out_of_bounds" or "other".
    parameters : list of str
        Names of the parameters or quantities concerned, the worst first.
    pvalue : float
        Adjusted for every statistic that the test looked at.
    effect : str
        The size of the fault, with a 95% interval that ignores that it was selected.
    advice : str
        Which correction would help, or that none can; or which bug to look for.
    measure : str or None
        What the figures measure, for the first parameter or pair: "bias" (draws minus
        truth, in the draws' sds), "spread" (the errors' over the draws'),
        "correlation" or "skewness" (of the errors), "share" (of simulations), "share of
        draws", or "range of" one of these along ``feature``. None if it has no figure.
    estimate, low, high : float or None
        The measured value and its 95% interval.
    expected : float or None
        The value for an exact posterior.
    feature : str or None
        What the error changes with, if it does.
    """

    kind: str
    parameters: list[str]
    pvalue: float
    effect: str
    advice: str
    measure: str | None = None
    estimate: float | None = None
    low: float | None = None
    high: float | None = None
    expected: float | None = None
    feature: str | None = None

    def __post_init__(self) -> None:
        for sentence in ("effect", "advice"):  # Both can hold a user's names.
            object.__setattr__(self, sentence, printable_lines(getattr(self, sentence)))


class _Cause(NamedTuple):
    """A finding before its advice, which depends on the other findings."""

    kind: str
    columns: Sequence[int]
    pvalue: float
    effect: Effect
    topic: str
    size: float = 0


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
    # (n_fits, n_draws, n_params): some of the draws as given, before any thinning.
    draws: Array
    adviser: Adviser

    def __post_init__(self) -> None:
        self.n_sims, self.size, self.n_params = self.pool.values.shape
        self.significant = [e for e in self.verdict.evidence if e.pvalue <= self.alpha]
        self.causes: dict[str, _Cause] = {}
        # Under a proposal the pool holds copies of the truth, which no undoing moves.
        self.copies = bool(np.any(self.picks[:, 1:] == 0))
        # Whether undoing shift and width leaves next to nothing that the test can find.
        self.mended = False
        # The errors along the feature that a "data_dependent" cause names.
        self.errors_by_feature: ErrorsByFeature | None = None

    def findings(self) -> list[Finding]:
        """Return at most one finding of each kind, the likeliest cause first."""
        if not self.significant:
            return []
        if min(self.size, self.n_sims) >= MIN_POOL:
            self._find_causes()
        sizes = {kind: cause.size for kind, cause in self.causes.items()}
        ordered = [
            self.causes[kind]
            for kind in sorted(sizes, key=lambda kind: -sizes[kind])
            if all(
                sizes[kind] >= share * sizes.get(source, 0)
                for source, share in _SIDE_EFFECTS.get(kind, {}).items()
            )
        ]
        ordered = self._learned(ordered) or ordered
        causes = (ordered + self._quantities(alone=not ordered)) or [self._strongest()]
        if all(cause.kind != "data_dependent" for cause in causes):
            self.errors_by_feature = None
        advise = self._adviser_for(causes)
        return [
            Finding(
                cause.kind,
                [self.names[j] for j in cause.columns],
                cause.pvalue,
                advice=advise(cause.topic),
                **cause.effect._asdict(),
            )
            for cause in causes
        ]

    def _adviser_for(self, causes: list[_Cause]) -> Adviser:
        """Rule out maps of the draws if one would move draws off modes or a ridge."""
        corrected = [cause for cause in causes if self.adviser.corrects(cause.topic)]
        if not corrected or self.mended:
            return self.adviser
        columns = list(dict.fromkeys(j for c in corrected for j in c.columns[:4]))
        mixing = all(cause.topic != "shape" for cause in corrected)
        if found := fragile(self.draws, columns, mixing=mixing):
            return replace(self.adviser, fragile=tuple(self.names[j] for j in found))
        return self.adviser

    @cached_property
    def _distortion(self) -> Distortion:
        return estimate(self.pool, self.picks, self.rng)

    def _pvalue(self, *aspects: Aspect) -> float | None:
        found = [e.pvalue for e in self.significant if e.aspect in aspects]
        return min(found, default=None)

    def _confirm(
        self,
        z: Array,
        *aspects: Aspect,
        shared: Array | None = None,
        one_sided: bool = False,
    ) -> tuple[Array, float]:
        """Flag the estimates that bear out significant evidence of some aspects."""
        # The last three respond to any fault, so the estimate must make the case alone.
        general = Aspect.QUANTITY, Aspect.DENSITY, Aspect.SHAPE
        for chosen, rate in ((aspects, 5e-3), (general, 1e-4)):
            if pvalue := self._pvalue(*chosen):
                return confirmed(z, rate, shared=shared, one_sided=one_sided), pvalue
        return np.zeros(len(z), bool), 1.0

    def _find_causes(self) -> None:
        """Record bias, width and correlation, then the causes that remain."""
        found = self._distortion
        explained = np.zeros(self.n_params)
        if self._pvalue(Aspect.DATA_LOCATION):
            explained = explained_share(found, self.reduced)
        moved = self._bias(found) | self._width(found, explained)
        self._correlation(found)
        if any(cause.topic == "point" for cause in self.causes.values()):
            return  # Errors have no sd to be measured in, so nothing can be undone.
        left = self.verdict
        if moved.any():
            values, derived = found.undone(moved), derived_columns(self.pool.values)
            # Undoing each on its own would take the truths off an exact relation.
            values[..., derived] = self.rng.normal(size=values[..., derived].shape)
            left = run_test(
                self.pool.with_values(values, repeats=self.copies),
                self.reduced,
                self.names[: self.n_params],
                alpha=SECOND_LEVEL,
                n_resamples=299,
                rng=self.rng,
                only_explains=True,
            )
            # A shift keeps every ridge and mode, so a trace of it is only noise.
            is_shift = {*self.causes} == {"bias"}
            self.mended = left.pvalue > SECOND_LEVEL or (
                is_shift and _is_trace(left.evidence, self.significant)
            )
        self._remaining_causes(left, np.sum(explained * found.ratio**2) / 2)

    def _bias(self, found: Distortion) -> Array:
        z = found.shift / found.shift_stderr
        chosen, pvalue = self._confirm(z, Aspect.LOCATION, shared=found.correlation[0])
        if js := _worst_first(np.abs(z), chosen):
            effect = effects.each(js, self.names, lambda j: effects.bias(found, j))
            size = np.sum(found.shift[js] ** 2) / 2
            self.causes["bias"] = _Cause("bias", js, pvalue, effect, "bias", size)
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
                signed,
                Aspect.SPREAD,
                Aspect.JOINT_SPREAD,
                shared=found.correlation[0] ** 2,
                one_sided=True,
            )
            if js := _worst_first(np.abs(np.log(variance)), chosen):
                effect = effects.each(
                    js, self.names, lambda j: effects.spread(self.pool, found, j)
                )
                size = np.sum(variance[js] - 1 - np.log(variance[js])) / 2
                topic = "point" if found.is_point[js[0]] else kind
                self.causes[kind] = _Cause(kind, js, pvalue, effect, topic, size)
        return np.full(len(z), "too_narrow" in self.causes or "too_wide" in self.causes)

    def _correlation(self, found: Distortion) -> None:
        z = found.correlation_z()
        chosen, pvalue = self._confirm(z, Aspect.CORRELATION, Aspect.JOINT_SPREAD)
        if order := _worst_first(np.abs(z), chosen):
            pairs = np.column_stack(np.triu_indices(self.n_params, 1))[order]
            effect = effects.each(
                pairs, self.names, lambda pair: effects.correlation(found, *pair)
            )
            js = list(dict.fromkeys(pairs.ravel().tolist()))
            kind, size = "dependence", found.correlation_size(chosen)
            self.causes[kind] = _Cause(kind, js, pvalue, effect, kind, size)

    def _remaining_causes(self, left: Verdict, data_size: float) -> None:
        """Record the causes that show both as given and in what undoing ``left``."""
        is_second, is_correlated = bool(self.causes), "dependence" in self.causes
        level = SECOND_LEVEL if is_second else self.alpha
        simple = max((cause.size for cause in self.causes.values()), default=np.inf)
        for kind in ("data_dependent", "dependence", "shape"):
            before = [e for e in self.significant if e.aspect.kind == kind]
            pieces = [
                e for e in left.evidence if e.pvalue <= level and e.aspect.kind == kind
            ]
            if is_correlated and kind == "shape":
                # A wrong correlation moves every statistic of several parameters.
                pieces = [
                    e for e in pieces if e.aspect == Aspect.SHAPE and not e.is_sum
                ]
            if "data_dependent" in self.causes:
                # An error that follows the data spreads the truths in every direction.
                pieces = [e for e in pieces if e.aspect != Aspect.JOINT_SPREAD]
            if not pieces or not before or kind in self.causes:
                continue
            # A straight ridge of the wrong width also shows as a bent one.
            best = max(
                pieces,
                key=lambda e: e.strength[0] / (1 + (e.aspect == Aspect.CURVATURE)),
            )
            pvalue = min(e.pvalue for e in before)
            if kind == "data_dependent":
                cause = self._changing(pieces, left.critical, pvalue, is_second)
            else:
                cause = self._form(best, pieces, left, before)
            if cause is not None:
                size = max(best.strength[0], 1) / self.n_sims
                size = min(size, simple / 2) if self.copies else size
                size = max(size, data_size) if kind == "data_dependent" else size
                self.causes[kind] = cause._replace(size=size)

    def _form(
        self,
        best: Evidence,
        pieces: list[Evidence],
        left: Verdict,
        before: list[Evidence],
    ) -> _Cause | None:
        """Describe a wrong shape or dependence, if the draws as given show it too."""
        if left is not self.verdict and _is_trace(pieces, before):
            return None
        shown = self._blamed(before, self.verdict.critical)
        if not {*best.strongest_owners()} <= {*shown}:
            return None
        # Undoing in normal scores is too rough to leave a parameter's shape as it was.
        rough = self._distortion.by_rank[best.strongest_owners() or slice(None)]
        if left is not self.verdict and rough.any():
            return None
        js = [j for j in self._blamed(pieces, left.critical) if j in shown]
        effect = effects.describe(best, self.names)
        if left is not self.verdict:
            text = f"{effect.effect} (once shift and width are corrected)"
            effect = effect._replace(effect=text)
        pvalue = min(e.pvalue for e in before)
        return _Cause(best.aspect.kind, js or shown, pvalue, effect, _topic(best))

    def _changing(
        self, pieces: list[Evidence], critical: float, pvalue: float, is_second: bool
    ) -> _Cause | None:
        """Describe how the errors of the draws as given change with the data."""
        if self.copies:
            # Copies of the truth give no sd to measure errors in.
            spans = self.pool.low, self.pool.high
            table = rank_scores(self.pool.n_members)[:, 0]
            errors = span_means(table, *spans)[..., : self.n_params]
        else:
            errors = self._distortion.errors
        found = []
        for aspect in dict.fromkeys(e.aspect for e in pieces):
            alike = [e for e in pieces if e.aspect == aspect]
            strongest = max(alike, key=lambda e: e.strength[0]).strongest_owners()
            found.append(
                changing_errors(
                    aspect,
                    self._blamed(alike, critical),
                    strongest,
                    errors,
                    self.pool,
                    self.reduced,
                    self.names,
                )
            )
        best = min(found, key=lambda change: change.pvalue)
        js = self._blamed(pieces, critical)
        if is_second:
            # Other faults raise the test's statistics of the data, but not this one.
            if best.pvalue > SECOND_LEVEL:
                return None
            js = [j for one in found for j in one.below(SECOND_LEVEL)]
        js = list(dict.fromkeys([*best.subject, *js]))
        self.errors_by_feature = best.errors
        topic = "changing form" if best.aspect == Aspect.DATA_FORM else "data_dependent"
        effect = best.effect
        if self.copies or self._distortion.by_rank[best.subject].any():
            effect = effect._replace(effect=effect.effect + effects.BY_RANK)
        return _Cause("data_dependent", js, pvalue, effect, topic)

    def _learned(self, causes: list[_Cause]) -> list[_Cause]:
        """Return what the learned statistic found, if that accounts for the causes."""
        piece = next((e for e in self.significant if isinstance(e, Learned)), None)
        if piece is None or self.size < MIN_POOL:
            return []
        best = max(self.significant, key=lambda e: e.strength[0])
        leads = best is piece and all(cause.kind == "shape" for cause in causes)
        if not leads and not self._passes(rest_of(piece, best, self.pool)):
            return []
        kind, columns, effect, topic = account_of(piece, self.pool, self.names)
        self.errors_by_feature = None
        return [_Cause(kind, columns, piece.pvalue, effect, topic)]

    def _passes(self, rest: tuple[Pool, Array] | None) -> bool:
        """Tell whether some rows, with a pool of their own, show nothing wrong."""
        if rest is None:
            return False
        pool, rows = rest
        again = run_test(
            pool,
            self.reduced.subset(rows),
            self.names[: pool.low.shape[2]],
            alpha=SECOND_LEVEL,
            n_resamples=299,
            rng=self.rng,
            only_explains=True,
        )
        return again.pvalue > SECOND_LEVEL

    def _quantities(self, *, alone: bool) -> list[_Cause]:
        """Name users' quantities that fail; the log density only if nothing else is."""
        pieces = [e for e in self.significant if e.aspect == Aspect.QUANTITY]
        js = self._blamed(pieces, self.verdict.critical) if pieces else []
        js = [j for j in js if alone or self.names[j] != LOG_DENSITY]
        if not js:
            return []
        effect = effects.each(
            js, self.names, lambda j: effects.misplacement("", self.pool.low[..., j])
        )
        return [_Cause("other", js, min(e.pvalue for e in pieces), effect, "other")]

    def _strongest(self) -> _Cause:
        """Fall back on the strongest statistic, when no estimate confirms a cause."""
        best = min(self.significant, key=lambda e: (e.pvalue, -e.strength[0]))
        js = self._blamed([best], self.verdict.critical)
        kind, topic = best.aspect.kind, _topic(best)
        if kind == "width":
            level, covered = effects.central_coverage(self.pool)
            kind = topic = "too_narrow" if covered[:, js].mean() < level else "too_wide"
        if self.size < MIN_POOL and best.aspect not in (Aspect.LOCATION, Aspect.SPREAD):
            # So few draws show a wrong width only through its side effects.
            kind, topic = "other", "few draws"
        return _Cause(kind, js, best.pvalue, effects.describe(best, self.names), topic)

    def _blamed(self, pieces: list[Evidence], critical: float) -> list[int]:
        """Return the columns of the cells that reject on their own, the worst first."""
        blame = np.full(len(self.names) + 1, -np.inf)
        for piece in pieces:
            np.maximum.at(blame, piece.owners, piece.cells[:, None])
        chosen = blame[:-1] >= min(critical, blame.max()) - 1e-3
        return _worst_first(blame[:-1], chosen) or list(range(self.n_params))


def _is_trace(after: list[Evidence], before: list[Evidence]) -> bool:
    """Tell whether undoing left no more evidence than its own noise accounts for."""
    left, found = (max(e.strength[0] for e in pieces) for pieces in (after, before))
    return bool(left < _TRACE * found)


def _topic(piece: Evidence) -> str:
    """Return the key of the advice on a piece of evidence."""
    topics = {Aspect.CURVATURE: "curvature", Aspect.DENSITY: "joint shape"}
    return topics.get(piece.aspect, piece.aspect.kind)


def _worst_first(size: Array, chosen: Array) -> list[int]:
    js = np.flatnonzero(chosen)
    return js[np.argsort(-size[js], kind="stable")].tolist()
