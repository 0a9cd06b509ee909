"""Findings that concern some fits: rare failures, and label switching."""

from dataclasses import replace

import numpy as np

from skcalib._core.settings import check_n_resamples
from skcalib._core.typing import Array
from skcalib.diagnostics._explain.findings import Explainer, Finding
from skcalib.diagnostics._measure.fits import FAR, Fits
from skcalib.diagnostics._test.verdict import run_test

# More fits than this that are far off are a fault of the method, not accidents.
_RARE = 0.1
# The outermost truths of a tail that is too light lie just past the limit of "far".
_CLEAR_DISTANCE = 6
_ADVICE = {
    "failed_fits": (
        "Look at report.suspect_fits, and run those fits again from other starting "
        "points. If they are sound, the method misses a rare mode or a long tail. No "
        "correction mends either."
    ),
    "label_switching": (
        "The labels of these parameters are not identified, or their columns are "
        "mixed up. Order them by one rule in both the truths and the draws, or test "
        "quantities that do not depend on labels. No correction is needed for that."
    ),
}


def explain(explainer: Explainer, fits: Fits, tested: Array) -> list[Finding]:
    """Return all findings; ``tested`` are the rows of the fits in the pool.

    A few bad fits would pass for long tails or a wrong width, so the other causes are
    sought without them.
    """
    if not explainer.significant:
        return []
    names, pvalue = explainer.names, explainer.verdict.pvalue
    failed, switched = _failed_rows(fits), fits.switched.any(axis=1)
    labels = []
    if switched.any():
        effect = (
            f"in {switched.sum()} of {len(switched)} fits, the truths lie among the "
            "draws of each other's parameters"
        )
        labels = [_finding("label_switching", fits.switched, names, pvalue, effect)]
    if switched.mean() > _RARE:
        moved = np.array(names[: fits.switched.shape[1]])[fits.switched.any(axis=0)]
        return labels + [
            f for f in explainer.findings() if f.parameters[0] not in moved
        ]
    bad = (failed | switched)[tested]
    if not bad.any():
        return explainer.findings()
    explainer = _without(explainer, bad)
    findings = [*explainer.findings(), *labels]
    if failed.any():
        distance = np.quantile(fits.columns["distance"][failed], 0.5, method="lower")
        by = f"typically by {distance:.3g} sd" if distance < np.inf else "and are stuck"
        effect = (
            f"{failed.sum()} of {len(failed)} fits miss their truth, {by}; without "
            f"them the test {'fails' if explainer.significant else 'passes'} "
            f"(p = {explainer.verdict.pvalue:.2g})"
        )
        findings.append(
            _finding("failed_fits", fits.far[failed], names, pvalue, effect)
        )
    return findings


def _without(explainer: Explainer, rows: Array) -> Explainer:
    """Test again without some flagged rows."""
    rest, alpha = np.flatnonzero(~rows), explainer.alpha
    pool, reduced = explainer.pool.subset(rest), explainer.reduced.subset(rest)
    n_resamples = check_n_resamples("auto", alpha)
    verdict = run_test(
        pool,
        reduced,
        explainer.names,
        alpha=alpha,
        n_resamples=n_resamples,
        rng=explainer.rng,
    )
    picks = explainer.picks[rest]
    return replace(explainer, verdict=verdict, pool=pool, picks=picks, reduced=reduced)


def _failed_rows(fits: Fits) -> Array:
    """Flag the fits that missed their truth by far, if they are rare."""
    far = fits.problems[FAR]
    if 0 < far.mean() <= _RARE:
        return far & (np.median(fits.columns["distance"][far]) > _CLEAR_DISTANCE)
    return np.zeros_like(far)


def _finding(
    kind: str, flags: Array, names: list[str], pvalue: float, effect: str
) -> Finding:
    counts = flags.sum(axis=0)
    order = np.argsort(-counts, kind="stable")
    named = [names[j] for j in order if 5 * counts[j] >= counts.max()]
    return Finding(kind, named, pvalue, effect, _ADVICE[kind])
