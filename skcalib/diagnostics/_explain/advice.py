"""What to do about each kind of fault, given what else is known of the draws."""

from dataclasses import dataclass

from skcalib._core.result import listing
from skcalib._core.settings import MAX_CONDITIONAL_DATA

# A calibrator is named only where it is recommended.
_CORRECTIONS = {
    "bias": (
        "AutoCalibrator() removes a shared shift. So does ScoringRuleCalibrator(), in "
        "less time."
    ),
    "too_narrow": (
        "Intervals are overconfident. AutoCalibrator() widens the draws, as does "
        "ScoringRuleCalibrator() in less time. Give it any bounds that both draws and "
        "truths obey, and read its report_."
    ),
    "too_wide": (
        "Intervals are too cautious. AutoCalibrator() narrows the draws, as does "
        "ScoringRuleCalibrator() in less time; read its report_."
    ),
    "dependence": (
        "AutoCalibrator() restores linear correlation, as does "
        'ScoringRuleCalibrator(family="affine") in less time. Until then, distrust '
        "sums and differences of these parameters."
    ),
    "shape": (
        "AutoCalibrator(){data} can learn the shape, given the torch extra. For each "
        "parameter's intervals alone, CoverageCalibrator() is enough."
    ),
    "data_dependent": (
        "The error changes from one data set to another, so no shared correction "
        "removes it. Check that the inference uses all of the data, or try "
        "AutoCalibrator(){data}, which includes "
        'ScoringRuleCalibrator(family="conditional").'
    ),
}
_LEARN = (
    "AutoCalibrator(){data} can learn {what}, given the torch extra and some hundreds "
    "of simulations; read its report_."
)
# Faults that only a learned density repairs: what is wrong, what it learns, and how
# else to mend it.
_SHAPES = {
    "curvature": (
        "The dependence is curved or differs between data sets. ",
        "it",
        "reparametrise, or use a more flexible approximation.",
    ),
    "joint shape": (
        "",
        "a joint shape, such as modes or a ridge",
        "use a more flexible approximation, or train it for longer.",
    ),
    "changing form": (
        "",
        "a skewness or a correlation that changes with the data",
        "use a more flexible approximation, and check that it gets all the data.",
    ),
    "missing_mode": (
        "Do not widen the draws: that would spoil the fits that are right. ",
        "the missing mass",
        "run each fit from several starting points and pool the modes by their mass, "
        "use an approximation that can hold several modes or a long tail, or remove a "
        "symmetry from the model.",
    ),
}
_NO_CORRECTION = {
    "failed_fits": (
        "Look at report.suspect_fits, and run those fits again from other starting "
        "points. If they are sound, the method misses a rare mode or a long tail."
    ),
    "label_switching": (
        "The labels of these parameters are not identified, or their columns are "
        "mixed up. Order them by one rule in both the truths and the draws, or test "
        "quantities that do not depend on labels. No correction is needed for that."
    ),
    "stray draws": (
        "Too many draws lie where truths seldom do. They distort means and sds more "
        "than central intervals. Reweight the draws by prior times likelihood if you "
        "can, or train for longer or with a more flexible approximation."
    ),
    "missing region": (
        "The draws lack mass there, so distrust small probabilities. Check that "
        "nothing truncates or filters them, and use an approximation with heavier "
        "tails."
    ),
    "few data sets": (
        "Check whether your observed data are like these, or pass observed= and "
        "observed_draws=. If they are, train on more simulations of that kind, or use "
        "another method for them."
    ),
    "out_of_bounds": (
        "Drop those draws and draw others, or fit on an unconstrained scale, such as "
        "the logarithm or the logit. Clipping would pile them up on the bound."
    ),
    "broken constraint": (
        "Check the order of these parameters. If it is right, fit the approximation on "
        "a scale that has no constraint, and map its draws back."
    ),
    "point": (
        "The draws have no spread for a correction to widen. Check that the fit "
        "moves, or give the estimate a rough spread and test again."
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
# The usual causes in a sampler that should be exact (Modrak et al., 2025).
_BUGS = {
    "bias": (
        "Look for a missing Jacobian of a transformed parameter, a prior whose centre "
        "differs from the simulator's, or an index that is off by one."
    ),
    "too_narrow": (
        "Look for a parametrisation that differs from the simulator's (sd, variance or "
        "precision; rate or scale), data or a prior counted twice, a prior narrower "
        "than the simulator's, or chains that have not mixed."
    ),
    "too_wide": (
        "Look for a parametrisation that differs from the simulator's (sd, variance or "
        "precision; rate or scale), an index that skips observations, or a prior that "
        "is missing or wider than the simulator's."
    ),
    "dependence": (
        "Look for an index that pairs the wrong parameters, a transposed Cholesky "
        "factor, an update that uses stale values, or columns shuffled separately."
    ),
    "shape": (
        "Look for a missing Jacobian, a prior or likelihood of another family than the "
        "simulator's, a truncation without its normalising constant, or a proposal "
        "ratio left out of the acceptance step."
    ),
    "data_dependent": (
        "Look for a prior that differs from the simulator's, an index that skips or "
        "misplaces data, or draws and truths whose rows are in different orders."
    ),
    "missing_mode": (
        "The chains may not cross between modes: start them far apart, or temper them. "
        "Otherwise look for a constraint or a prior that excludes values which the "
        "simulator draws, or a parametrisation that differs from the simulator's, such "
        "as a rate for a scale."
    ),
    "stray draws": (
        "Look for warm-up draws that were kept, proposals that are stored though "
        "rejected, or a log density that is wrong where the posterior is low."
    ),
    "out_of_bounds": (
        "Look for a parameter declared without its constraint, a prior that is not "
        "truncated as the simulator's is, or draws left on the unconstrained scale."
    ),
    "point": (
        "The sampler does not move. Look for a step size that rejects every proposal, "
        "a log density that is NaN, or a parameter that is never updated."
    ),
    "other": (
        "Compare each term of the log density with the simulator: the prior, the "
        "Jacobians, the indices and each distribution's parametrisation."
    ),
}
_BUGS |= {
    "broken constraint": _BUGS["out_of_bounds"],
    "curvature": _BUGS["dependence"],
    "joint shape": _BUGS["shape"],
    "changing form": _BUGS["data_dependent"],
    "missing region": _BUGS["missing_mode"],
    "few data sets": _BUGS["data_dependent"],
}


@dataclass(frozen=True)
class Adviser:
    """Gives advice that can be followed on the input at hand."""

    exact: bool
    n_draws: int
    # Numbers in each data set; 0 without data.
    data_size: int
    weighted: bool
    n_unconverged: int
    # Why no correction may be recommended, if there is a reason.
    obstacle: str = ""
    constrained: bool = False
    # Parameters whose modes or ridge a map of the draws would move, if there are any.
    fragile: tuple[str, ...] = ()

    def corrects(self, topic: str) -> bool:
        """Tell whether the advice on a topic recommends a map of the draws."""
        return topic in _CORRECTIONS and not self.exact and not self.obstacle

    def __call__(self, topic: str) -> str:
        if self.exact and topic in _BUGS:
            first = (
                f"First mend the {self.n_unconverged} of report.suspect_fits that "
                "diverged or did not mix, which can cause this alone. "
            )
            return first * (self.n_unconverged > 0) + _BUGS[topic]
        if topic in _NO_CORRECTION:
            return _NO_CORRECTION[topic]
        if self.n_draws < 2:
            return "One draw cannot be corrected. Test again with more draws."
        if self.obstacle and topic in _CORRECTIONS:
            return self.obstacle
        data = " with data=" * (self.data_size > 0)
        if self.data_size > MAX_CONDITIONAL_DATA:
            data = f" with at most {MAX_CONDITIONAL_DATA:,} summaries of them as data="
        weights = " Pass the importance weights to its fit as sample_weight."
        needs = weights * self.weighted
        needs += " Give it the same constraints." * self.constrained
        if topic in _CORRECTIONS and not self.fragile:
            return _CORRECTIONS[topic].format(data=data) + needs
        fault, what, otherwise = _SHAPES.get(topic) or _off_the_modes(self.fragile)
        return f"{fault}{_LEARN.format(data=data, what=what)}{needs} Or {otherwise}"


def mend_first(kind: str) -> str:
    """Return the obstacle that another finding puts in the way of a correction."""
    return f"Mend the {kind.replace('_', ' ')} first, and then test again."


def _off_the_modes(names: tuple[str, ...]) -> tuple[str, str, str]:
    """Return the entry of `_SHAPES` for draws that have modes or a ridge."""
    return (
        f"The draws of {listing(list(names), 4)} lie in separate modes or along a "
        "ridge, and a shift or a scaling would move them off. ",
        "the right shape",
        "use more training simulations, or a more flexible approximation.",
    )
