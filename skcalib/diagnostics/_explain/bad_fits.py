"""Findings that concern some fits: a missing mode, rare failures, label switching."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from skcalib._core.settings import check_n_resamples
from skcalib._core.typing import Array
from skcalib.diagnostics._explain import effects
from skcalib.diagnostics._explain.advice import mend_first
from skcalib.diagnostics._explain.changing import ErrorsByFeature
from skcalib.diagnostics._explain.effects import Effect
from skcalib.diagnostics._explain.findings import SECOND_LEVEL, Explainer, Finding
from skcalib.diagnostics._explain.modes import Outside, missing_mode
from skcalib.diagnostics._explain.trends import find_trend
from skcalib.diagnostics._measure.features import standardise
from skcalib.diagnostics._measure.fits import FAR, Fits
from skcalib.diagnostics._prepare.members import MIN_SIMS
from skcalib.diagnostics._test.verdict import run_test

# More fits than this that are far off are a fault of the method, not accidents.
_RARE = 0.1
# The outermost truths of a tail that is too light lie just past the limit of "far".
_CLEAR_EXCESS = 1.5
# With long tails, one or two sound fits are often far off by chance.
_MIN_FAILED = 3


def explain(
    explainer: Explainer, fits: Fits, tested: Array, names: list[str]
) -> tuple[list[Finding], ErrorsByFeature | None]:
    """Return all findings, and the errors along the feature that one of them names.

    ``tested`` are the rows of the fits in the pool, and ``names`` their parameters.
    Fits that miss their truth would pass for long tails or a wrong width, so the other
    causes are sought without them.
    """
    if not explainer.significant:
        return [], None
    pvalue, advise = explainer.verdict.pvalue, explainer.adviser

    def finding(kind: str, parameters: list[str], effect: Effect) -> Finding:
        return Finding(
            kind, parameters, pvalue, advice=advise(kind), **effect._asdict()
        )

    failed = _failed_rows(fits)
    switched: Array = np.any(fits.switched, axis=1)
    labels = []
    if switched.any():
        text = (
            f"in {switched.sum()} of {len(switched)} fits, the truths lie among the "
            "draws of each other's parameters"
        )
        effect = effects.share_of_fits(text, switched.mean(), len(switched))
        labels = [finding("label_switching", _named(fits.switched, names), effect)]
    if switched.mean() > _RARE:
        moved = np.array(names)[fits.switched.any(axis=0)]
        rest = _blocked(explainer, "label_switching")
        others = [f for f in rest.findings() if f.parameters[0] not in moved]
        is_shown = any(f.kind == "data_dependent" for f in others)
        return labels + others, rest.errors_by_feature if is_shown else None

    bad = (failed | switched)[tested]
    outside = missing_mode(explainer.pool.values)
    if outside and (outside.rows.mean() > _RARE or not bad.any()):
        named = [explainer.names[j] for j in outside.columns]
        first = [finding("missing_mode", named, _lost(explainer, outside)), *labels]
        bad = bad | outside.rows
        if len(named) == explainer.n_params or np.sum(~bad) < MIN_SIMS:
            return first, None
        # Where the modes overlap, the other fits too would show a fault in these.
        rest = _without(_blocked(explainer, "missing_mode"), bad, outside.columns)
        return first + rest.findings(), rest.errors_by_feature
    rest = _without(explainer, bad) if bad.any() else explainer
    findings = [*rest.findings(), *labels]
    if failed.any():
        distance = np.quantile(fits.columns["distance"][failed], 0.5, method="lower")
        by = f"typically by {distance:.3g} sd" if distance < np.inf else "and are stuck"
        text = (
            f"{failed.sum()} of {len(failed)} fits miss their truth, {by}; without "
            f"them the test {'fails' if rest.significant else 'passes'} "
            f"(p = {rest.verdict.pvalue:.2g}, alpha = {rest.alpha:g})"
        )
        effect = effects.share_of_fits(text, failed.mean(), len(failed))
        findings.append(finding("failed_fits", _named(fits.far[failed], names), effect))
    return findings, rest.errors_by_feature


def _lost(explainer: Explainer, outside: Outside) -> Effect:
    """Describe how often and how far truths lie outside, and on which data."""
    rows, j, pool = outside.rows, outside.columns[0], explainer.pool
    values = pool.values[rows][..., [j]]
    _, mean, sd = standardise(values[:, 1:])
    gap = np.abs(values[:, 0] - mean)
    with np.errstate(divide="ignore", invalid="ignore"):
        distance = np.nanquantile(gap / sd, 0.5, method="lower")
    text = (
        f"in {effects.percent(rows.mean(), len(rows))} of the fits the truth lies "
        "well outside the draws, as in a mode or a long tail that they lack; "
        f"{explainer.names[j]} is then typically off by {np.median(gap):.2g}, or "
        f"{distance:.3g} sd"
    )
    effect = effects.share_of_fits(text, rows.mean(), len(rows))
    trend = find_trend(rows[:, None], [j], pool, explainer.reduced, explainer.names)
    if trend.pvalues[0] > SECOND_LEVEL:
        return effect
    along = effects.variation("their share", rows, trend, ".0%", "share")
    return effect._replace(effect=f"{text};\n{along.effect}", feature=along.feature)


def _blocked(explainer: Explainer, kind: str) -> Explainer:
    """Recommend no correction while a fault of this kind stands."""
    adviser = replace(explainer.adviser, obstacle=mend_first(kind))
    return replace(explainer, adviser=adviser)


def _without(
    explainer: Explainer, rows: Array, columns: Sequence[int] = ()
) -> Explainer:
    """Test again without some flagged rows, and without some parameters."""
    rest, alpha = np.flatnonzero(~rows), min(explainer.alpha, SECOND_LEVEL)
    kept = ~np.isin(np.arange(len(explainer.names)), columns)
    pool = explainer.pool.subset(rest).select(kept)
    reduced = explainer.reduced.subset(rest)
    names = [explainer.names[j] for j in np.flatnonzero(kept)]
    verdict = run_test(
        pool,
        reduced,
        names,
        alpha=alpha,
        n_resamples=check_n_resamples("auto", alpha),
        rng=explainer.rng,
    )
    return replace(
        explainer,
        verdict=verdict,
        pool=pool,
        picks=explainer.picks[rest],
        reduced=reduced,
        names=names,
        alpha=alpha,
        draws=explainer.draws[..., kept[: explainer.n_params]],
    )


def _failed_rows(fits: Fits) -> Array:
    """Flag the fits that missed their truth by far, if they are rare."""
    far = fits.problems[FAR]
    if _MIN_FAILED <= far.sum() <= _RARE * len(far):
        return far & (np.median(fits.excess[far]) > _CLEAR_EXCESS)
    return np.zeros_like(far)


def _named(flags: Array, names: list[str]) -> list[str]:
    """Return the parameters that are often flagged, the most often first."""
    counts = flags.sum(axis=0)
    order = np.argsort(-counts, kind="stable")
    return [names[j] for j in order if 5 * counts[j] >= counts.max()]
