"""What to do about each kind of fault, and what a pass does not prove."""

import numpy as np

from skcalib.diagnostics._detectable import detectable_faults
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
    bias, narrow, wide = detectable_faults(
        verdict, n_sims * members.informative_share, members.n_members
    )
    missed = [
        f"a bias below {bias:.2f} sd" if bias < np.inf else "a bias of any size",
        *(
            f"draws less than {size:.0%} too {word}"
            if size < np.inf
            else f"draws that are far too {word}"
            for size, word in ((narrow, "narrow"), (wide, "wide"))
        ),
    ]
    caveats = [
        f"{n_sims} simulations could have missed, in one parameter, {missed[0]}, "
        f"{missed[1]} or {missed[2]}. Faults of the sizes given are caught at least "
        "four times in five.",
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
