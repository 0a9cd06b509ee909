"""What to do about each kind of fault, and what a pass does not prove."""

import numpy as np

from skcalib._core.ranks import rank_scores
from skcalib.diagnostics._members import Members
from skcalib.diagnostics._verdict import Verdict

ADVICE = {
    "bias": (
        'ScoringRuleCalibrator removes a shared shift; family="shift" is enough if '
        "nothing else is wrong."
    ),
    "too_narrow": (
        "Intervals are overconfident. ScoringRuleCalibrator widens the draws; give it "
        "bounds if a parameter has any."
    ),
    "too_wide": "Intervals are too cautious. ScoringRuleCalibrator narrows the draws.",
    "dependence": (
        'ScoringRuleCalibrator(family="affine") restores linear correlation. Until '
        "then, distrust sums and differences of these parameters."
    ),
    "curvature": (
        "The dependence is curved or differs between data sets, and no correction here "
        "restores it. Reparametrise, or use a more flexible approximation."
    ),
    "shape": (
        "CoverageCalibrator repairs each marginal's skewness and tails. No correction "
        "restores a missing mode or a joint shape: improve the inference."
    ),
    "data_dependent": (
        "The error changes from one data set to another, so no shared correction "
        'removes it. Try ScoringRuleCalibrator(family="conditional") with data=, or '
        "check that the inference uses all of the data and that no fit is stuck in one "
        "mode."
    ),
    "few draws": (
        "Fewer than 4 independent draws can show that the posterior is wrong, but not "
        "how. Test again with more draws, or with longer chains."
    ),
    "other": (
        "No simple cause fits, so no correction here can be relied on. Plot the ranks "
        "of what is named with SBCValidator, and revisit the inference."
    ),
}


def limits(verdict: Verdict, n_sims: int, members: Members) -> list[str]:
    """Say what a pass does not prove."""
    n_informative = n_sims * members.informative_share
    bias, spread = (
        _detectable(verdict, aspect, order, n_informative, members.n_members)
        for order, aspect in ((1, "location"), (2, "spread"))
    )
    missed = [
        f"a bias below {bias:.2f} sd" if bias < 3 else "a bias of any size",
        f"a width that is off by less than {spread / np.sqrt(2):.0%}"
        if spread < 1
        else "any error of width",
    ]
    caveats = [
        f"{n_sims} simulations could have missed, in one parameter, {missed[0]} or "
        f"{missed[1]}: faults of that size are caught about four times in five.",
        "Calibration is an average over simulations, and assumes that the prior and "
        "the simulator describe the world: a wrong simulator is out of its reach.",
    ]
    if members.probability is not None:
        caveats[0] += (
            " These sizes are for the draws reweighted by log_ratio: a narrow proposal "
            "hides larger faults, and any outside it."
        )
    if members.data is None:
        caveats.insert(
            1,
            "No data= was passed, so a posterior that ignores some or all of the data "
            "was not tested for: the prior itself would pass.",
        )
    return caveats


def _detectable(
    verdict: Verdict, aspect: str, order: int, n_sims: float, n_members: int
) -> float:
    """Return the mean of a standardised Hermite score that gives 80% power."""
    piece = next((e for e in verdict.evidence if e.aspect == aspect), None)
    if piece is None or not rank_scores(n_members)[:, order - 1].any():
        return np.inf
    # Few draws measure the truth's quantile with noise.
    efficiency = ((n_members - 1) / (n_members + 1)) ** order
    return (np.sqrt(piece.statistic_at(verdict.critical)) + 0.84) / np.sqrt(
        n_sims * efficiency
    )
