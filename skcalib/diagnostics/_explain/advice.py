"""What to do about each kind of fault."""

ADVICE = {
    "bias": (
        'ScoringRuleCalibrator removes a shared shift; family="shift" is enough if '
        "nothing else is wrong."
    ),
    "too_narrow": (
        "Intervals are overconfident. ScoringRuleCalibrator widens the draws, unless "
        "held-out rows show that this takes them off a ridge or out of a mode. Give it "
        "any bounds that the draws obey, and read its report_."
    ),
    "too_wide": (
        "Intervals are too cautious. ScoringRuleCalibrator narrows the draws where "
        "that helps on held-out rows; read its report_."
    ),
    "dependence": (
        'ScoringRuleCalibrator(family="affine") restores linear correlation. Until '
        "then, distrust sums and differences of these parameters."
    ),
    "curvature": (
        "The dependence is curved or differs between data sets, and no correction here "
        "restores it. Reparametrise, or use a more flexible approximation."
    ),
    "shape": (
        "For skewness or tails, CoverageCalibrator repairs each parameter's intervals. "
        "Do not use it for a missing mode, since it would widen the mode that is "
        "right. No correction restores a mode or a joint shape: improve the inference."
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
