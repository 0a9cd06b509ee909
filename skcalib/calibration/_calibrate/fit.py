"""The calibrator of ``calibrate``: check it, fit it, and correct the observed draws."""

from contextlib import nullcontext
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from skcalib._core.bounds import read_bounds
from skcalib._core.notes import silenced
from skcalib._core.typing import Array
from skcalib.calibration._acceptance import CorrectionWarning, Nearby
from skcalib.calibration._calibrate.observation import as_numbers, refuse_labels
from skcalib.calibration._calibrate.rounds import Rounds, data_for
from skcalib.calibration._calibrate.space import Space
from skcalib.calibration._calibrate.steering import Steering
from skcalib.calibration._calibrate.weights import Weighting, Weights
from skcalib.calibration._coverage.estimator import CoverageCalibrator
from skcalib.calibration._density.base import LearningCalibrator
from skcalib.calibration._score.custom import UserFamily, name_of, responds_to_data
from skcalib.calibration._score.estimator import ScoringRuleCalibrator
from skcalib.calibration._score.families import find_family

BUILT_IN = (ScoringRuleCalibrator, CoverageCalibrator, LearningCalibrator)


class Outcome(NamedTuple):
    """The corrected draws, and how they came about."""

    rounds: Rounds  # With their weights and ratios.
    training: Rounds  # The same, with the draws that the calibrator saw.
    inflation: float  # What removing the trend costs, as a factor of variance.
    weights: Weights
    calibrator: Any
    draws: Array

    @property
    def moved(self) -> Array:
        """Which parameters the correction changed at the observation."""
        before = self.rounds.observed_draws
        change = np.abs(self.draws - before)
        return np.any(change > 1e-4 * before.std(axis=0) + 1e-300, axis=0)


def check_calibrator(
    space: Space,
    family: Any,
    calibrator: Any,
    weighting: Weighting,
    observed: Any,
    *,
    hides_data: bool,
) -> Any:
    """Return an unfitted calibrator, tried on stand-ins so that mistakes are free."""
    is_default = family is None and calibrator is None
    calibrator = _prepare(space, family, calibrator)
    if is_default:
        find_family(calibrator.family).limit.check(len(space.chosen), "calibrate")
        return calibrator
    family, numbers = getattr(calibrator, "family", None), as_numbers(observed)
    row = None if numbers is None or hides_data else np.atleast_1d(numbers)
    if isinstance(family, UserFamily) and not isinstance(family, type):
        name = f"family={name_of(family)}"
        uses_data = row is not None and responds_to_data(family, len(space.chosen), row)
    elif isinstance(calibrator, LearningCalibrator):
        name, uses_data = type(calibrator).__name__, True
    else:
        name = f'family="{family}"'
        uses_data = (
            isinstance(calibrator, ScoringRuleCalibrator)
            and find_family(family).uses_data
        )
    if uses_data and weighting.biased:
        raise ValueError(
            f"{name} sees the data, so without importance weights it "
            "would learn the proposal's posterior and not the prior's. Keep "
            'weights="auto" and a proposal with a density, or use the "prior".'
        )
    if uses_data and hides_data:
        raise ValueError(
            f"With nuisance parameters, {name} would learn the "
            "proposal's posterior. Correct all parameters, or pass a distribution "
            'or "prior" as the proposal.'
        )
    if uses_data:
        refuse_labels(observed, name)
    members = space.pool[: 20 * 21, space.chosen].reshape(20, 21, -1)
    data = data_for(calibrator, None if row is None else np.stack([row] * 20))
    with silenced(), np.errstate(all="ignore"):
        clone(calibrator).fit(
            members[:, 1:], members[:, 0], sample_weight=np.ones(20), **data
        )
    return calibrator


def fit_and_correct(
    rounds: Rounds, weights: Weights, calibrator: Any, seed: int
) -> Outcome:
    """Fit the calibrator, and correct the observed draws."""
    sims = copy(rounds.sims)
    sims.sample_weight = weights.values
    if all(proposal.exact for proposal in rounds.proposals):
        sims.log_ratio = rounds.log_ratio(sims.draws, joint=True)
    rounds = replace(rounds, sims=sims)
    training, inflation = rounds, 1.0
    if weights.kind == "auto":
        training, inflation = _detrended(rounds, weights.values, calibrator)
    if calibrator.get_params().get("random_state", 0) is None:
        calibrator = clone(calibrator).set_params(random_state=seed)
    # `calibrate` warns from the report of a built-in calibrator.
    is_built_in = isinstance(calibrator, BUILT_IN)
    with silenced(CorrectionWarning) if is_built_in else nullcontext():
        calibrator = training.fit(calibrator, weights.values)
    if is_built_in and weights.kind == "auto":
        # These weights are bounded, so only their effective size, which `weigh`
        # has judged, tells of trouble.
        calibrator.report_ = replace(calibrator.report_, heavy_weights=False)
    data = None if rounds.observed is None else rounds.observed[None]
    draws = rounds.correct(calibrator, rounds.observed_draws[None], data)[0]
    return Outcome(rounds, training, inflation, weights, calibrator, draws)


def _detrended(rounds: Rounds, weight: Array, calibrator: Any) -> tuple[Rounds, float]:
    """Give every row the error that the sampler makes at the observation."""
    space, sims, steering = rounds.space, copy(rounds.sims), Steering(rounds)
    trend = steering.trend(weight)
    # A calibrator may know of bounds that a prior without a density could not tell.
    bounds = space.bounds.copy()
    if (known := getattr(calibrator, "bounds", None)) is not None:
        names = [space.names[j] for j in space.chosen]
        bounds[space.chosen] = read_bounds(known, names)[0]
    draws = np.clip(steering.move(sims.draws, trend.drift, trend.stretch), *bounds.T)
    # The others stay to the bit, with any draws that lie on a bound.
    has_trend = np.any((trend.drift != 0) | (trend.stretch != 1), axis=0)
    moved = space.target[steering.whiten[:, has_trend].any(axis=1)]
    near = np.zeros(sims.theta.shape)
    near[:, space.target] = steering.nearness(trend, weight)
    near *= np.isin(np.arange(len(bounds)), moved)
    given = np.clip(sims.draws, *bounds.T)
    nearby = Nearby(given[..., space.chosen], near[:, space.chosen])
    sims.draws = sims.draws.copy()
    moved = space.constraints.closure(moved)
    sims.draws[..., moved] = draws[..., moved]
    return replace(rounds, sims=sims, nearby=nearby), float(trend.inflation.max())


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
    if "constraints" in settings:  # The space has taken in its own.
        calibrator.set_params(constraints=space.chosen_constraints)
    unset = [key for key in known if settings.get(key, 0) is None]
    return calibrator.set_params(**{key: known[key] for key in unset})
