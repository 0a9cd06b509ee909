"""The last step of ``calibrate``: weight the simulations, fit, and correct."""

import warnings
from collections.abc import Callable
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from skcalib._core.typing import Array
from skcalib._core.validation import as_floats
from skcalib._core.weights import effective_size, pareto_k
from skcalib.calibration._observation import as_numbers, comparable_data, refuse_labels
from skcalib.calibration._proposals import Proposal
from skcalib.calibration._rounds import Rounds, Steering, data_for, is_conditional
from skcalib.calibration._scoring_rule import ScoringRuleCalibrator
from skcalib.calibration._space import Space
from skcalib.calibration._weighting import check_weights, tame


class Outcome(NamedTuple):
    """The corrected draws, and how they came about."""

    draws: Array
    calibrator: Any
    weight: Array
    kind: str
    pareto_k: float
    notes: list[str]


class FinalFit:
    """The settings that do not affect the simulations, checked before any is spent."""

    def __init__(
        self,
        space: Space,
        fixed: Proposal | None,
        weights: str,
        clip: float | None,
        stabilizer: Callable[[Any], float] | None,
        family: Any,
        calibrator: Any,
    ) -> None:
        self.space, self.stabilizer = space, stabilizer
        self.kind, self.clip = check_weights(weights, clip)
        self._is_default = family is None and calibrator is None
        self.calibrator = _prepare(space, family, calibrator)
        self._unweighted = fixed is not None and not fixed.exact
        if self._unweighted and self.kind not in ("auto", "unit"):
            raise ValueError(
                f"weights={self.kind!r} needs the densities of the prior and of the "
                "proposal, and a function has none. Pass distributions, or "
                'weights="unit".'
            )
        biased = self.kind == "unit" or (self.kind == "clipped" and self.clip > 0)
        from_prior = type(fixed) is Proposal
        biased = (biased or self._unweighted) and not from_prior
        if biased and is_conditional(self.calibrator):
            raise ValueError(
                'family="conditional" sees the data, so without importance weights it '
                "would learn the proposal's posterior and not the prior's. Keep "
                'weights="auto" and a proposal with a density, or use the "prior".'
            )
        # Weights do not undo a nuisance's narrow proposal, which the data would reveal.
        self._hides_data = fixed is None and len(space.target) < space.free.sum()
        if self._hides_data and is_conditional(self.calibrator):
            raise ValueError(
                'With nuisance parameters, family="conditional" would learn the '
                "proposal's posterior. Correct all parameters, or pass a distribution "
                'or "prior" as the proposal.'
            )

    def rehearse(self, observed: Any) -> None:
        """Try the user's settings on stand-in draws, so that mistakes cost nothing."""
        if self.stabilizer is not None and not callable(self.stabilizer):
            raise TypeError(
                f"stabilizer must be a function of the data; got {self.stabilizer!r}."
            )
        numbers = as_numbers(observed)
        if self.stabilizer is not None and numbers is not None:
            self._log_stabilizer([numbers])
        if is_conditional(self.calibrator):
            refuse_labels(observed, 'family="conditional"')
        if self._is_default:
            return
        pool = self.space.pool[:, self.space.chosen]
        members = pool[: 20 * 21].reshape(20, 21, -1)
        data = None if numbers is None else np.stack([np.atleast_1d(numbers)] * 20)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            clone(self.calibrator).fit(
                members[:, 1:],
                members[:, 0],
                sample_weight=np.ones(20),
                **data_for(self.calibrator, data),
            )

    def run(self, rounds: Rounds, observed: Any, seed: int) -> Outcome:
        """Return the corrected draws; the simulations get their weights and ratios."""
        sims = rounds.sims
        weight, k = self._weights(rounds)
        sims.sample_weight = weight
        if all(proposal.exact for proposal in rounds.proposals):
            sims.log_ratio = rounds.log_ratio(sims.draws, joint=True)
        calibrator = clone(self.calibrator)
        if calibrator.get_params().get("random_state", 0) is None:
            calibrator.set_params(random_state=seed)
        row = None if self._hides_data else comparable_data(observed, sims.data)
        rounds.observed = row
        calibrator = rounds.fit(calibrator, weight)
        before = rounds.observed_draws
        draws = rounds.correct(
            calibrator, before[None], None if row is None else row[None]
        )[0]
        notes = self.space.exclusion_notes(before, draws)
        size, n_last = effective_size(weight), rounds.sizes[-1]
        if size < n_last / 3 and (size < 30 or k > 0.7):
            remedy = 'weights="auto", or clip them'
            if self.kind == "auto":
                remedy = "more simulations, a wider proposal, or fewer parameters"
            notes.append(
                f"The weights have collapsed: {len(sims)} simulations count as "
                f"{size:.1f} (Pareto k = {k:.2f}), so the correction is unreliable. "
                f"Use {remedy}."
            )
        if self._unweighted and self.kind == "auto":
            notes.append(
                "The prior or the proposal has no density, so the weights are equal, "
                "and the correction treats the proposal as the prior."
            )
        kind = f"clipped at {self.clip:g}" if self.kind == "clipped" else self.kind
        return Outcome(draws, calibrator, weight, kind, k, notes)

    def _weights(self, rounds: Rounds) -> tuple[Array, float]:
        """Return the weights, and the Pareto k that they had before any remedy."""
        sims = rounds.sims
        rows = slice(None) if self.kind == "auto" else rounds.last
        if self.kind == "auto":
            log_weight = Steering(rounds).log_weight()
        elif self.kind == "unit":
            log_weight = np.zeros(rounds.sizes[-1])
        else:
            ratio = rounds.proposals[-1].log_ratio(sims.theta[rows], joint=False)
            log_weight = np.where(np.isfinite(ratio), -ratio, -np.inf)
        if self.stabilizer is not None:
            log_weight = log_weight + self._log_stabilizer(sims.data[rows])
        possible = np.isfinite(log_weight)
        if possible.sum() < 2:
            raise ValueError(
                "At least 2 simulations need a positive weight; the stabilizer leaves "
                f"{possible.sum()}. Make it wider."
            )
        weight = np.zeros(len(sims))
        # A weight that underflows must not take its simulation out of the fit.
        weight[rows] = tame(log_weight, self.kind, self.clip) + 1e-100 * possible
        return weight, pareto_k(log_weight)

    def _log_stabilizer(self, data: Any) -> Array:
        stabilizer: Any = self.stabilizer
        values = as_floats([stabilizer(deepcopy(row)) for row in data], "stabilizer")
        if values.size != len(data) or not np.all((values >= 0) & (values < np.inf)):
            raise ValueError(
                "stabilizer(data) must return one finite number, at least 0, for one "
                f"data set; got {np.array2string(values, threshold=6)}."
            )
        with np.errstate(divide="ignore"):
            return np.log(values.ravel().astype(np.float64))


def _prepare(space: Space, family: Any, calibrator: Any) -> Any:
    """Return an unfitted calibrator that knows the chosen parameters."""
    if calibrator is None:
        calibrator = ScoringRuleCalibrator(family=family or "affine")
    elif family is not None:
        raise ValueError("Pass family or calibrator, not both.")
    calibrator = clone(calibrator)
    known = {
        "bounds": [tuple(pair) for pair in space.bounds[space.chosen].tolist()],
        "parameter_names": [space.names[j] for j in space.chosen],
    }
    settings = calibrator.get_params(deep=False)
    if not space.has_bounds:  # Left unset, so that it warns of draws that stray.
        del known["bounds"]
    unset = [key for key in known if settings.get(key, 0) is None]
    return calibrator.set_params(**{key: known[key] for key in unset})
