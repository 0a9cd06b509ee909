"""Judge the correction of ``calibrate`` on simulations that did not fit it."""

from typing import Any

import numpy as np

from skcalib._core.energy import energy_scores, truth_scale
from skcalib._core.limits import Limit
from skcalib._core.notes import silenced
from skcalib._core.typing import Array
from skcalib._core.weights import effective_size
from skcalib.calibration._calibrate.fit import Outcome
from skcalib.calibration._calibrate.proposals import Proposal
from skcalib.calibration._calibrate.report import CalibrationReport
from skcalib.calibration._calibrate.rounds import Rounds
from skcalib.calibration._calibrate.space import Space
from skcalib.diagnostics import MIN_SIMS, covered, diagnose, side_by_side

_N_FOLDS = 5
_LEVELS = np.arange(2, 20) / 20
# `diagnose` takes a longer vector as a field, which has neither.
_WEIGHTED = Limit(
    1000,
    "parameters",
    'Pass proposal="prior" and no constraints, or choose some with parameters=.',
)
_CORRECTED = Limit(
    5000,
    "parameters",
    "Choose some with parameters=, or use FieldCalibrator.",
)


def check_reportable(space: Space, fixed: Proposal | None) -> None:
    """Refuse now a run whose report could not be made."""
    _CORRECTED.check(len(space.chosen), "The correction of calibrate")
    if type(fixed) is not Proposal or space.chosen_constraints:
        _WEIGHTED.check(len(space.chosen), "With a proposal or constraints, calibrate")


def out_of_fold(rounds: Rounds, calibrator: Any, weight: Array) -> Array:
    """Return every row's draws, corrected by a map fitted without that row."""
    sims = rounds.sims
    # Dealt out by weight, so that no fold takes all the rows that count.
    folds = np.argsort(np.argsort(-weight, kind="stable")) % _N_FOLDS
    corrected = np.empty_like(sims.draws)
    for fold in np.unique(folds):
        held = folds == fold
        if np.count_nonzero(weight[~held]) < 2:  # Nothing to learn from.
            corrected[held] = sims.draws[held]
            continue
        # The fit to all rows has given the warnings.
        with silenced(), np.errstate(all="ignore"):
            fitted = rounds.fit(calibrator, weight, ~held)
            corrected[held] = rounds.correct(fitted, sims.draws[held], sims.data[held])
    return corrected


def central_coverage(draws: Array, theta: Array, weight: Array) -> Array:
    """Return the weighted share (n_levels, n_params) of truths in central intervals."""
    members = side_by_side(theta, draws.swapaxes(1, 2))
    low = np.sum(members < members[..., :1], axis=2, dtype=float)
    high = np.sum(members <= members[..., :1], axis=2, dtype=float)
    inside = covered("central", _LEVELS, members.shape[2], low, high)
    return np.average(inside, axis=0, weights=weight)


def build_report(
    outcome: Outcome, notes: list[str], alpha: float, seed: int
) -> CalibrationReport:
    """Compare the calibrator's training draws with the same, corrected out of fold."""
    rounds, weight = outcome.training, outcome.weights.values
    space, sims = rounds.space, rounds.sims
    stages = [sims.draws, out_of_fold(rounds, outcome.calibrator, weight)]
    pairs = [_chosen(space, draws, sims.theta) for draws in stages]
    share, scale = weight / weight.sum(), truth_scale(pairs[0][1])
    coverage = [central_coverage(*pair, weight) for pair in pairs]
    scores = [-energy_scores(*pair, scale=scale) for pair in pairs]
    gain, size = scores[1] - scores[0], float(effective_size(weight))
    variance = share**2 @ (gain - share @ gain) ** 2 * size / max(size - 1, 1e-9)
    variance *= outcome.inflation  # All rows share the error of the fitted trend.
    before = _diagnose(rounds, outcome.rounds.sims.draws, alpha, seed)
    changed = bool(outcome.moved.any())
    # Draws that were left alone have had their test. A second would see only the noise
    # of the trend, which is fitted on these very rows.
    is_settled = not changed and before is not None and before.passed
    after = before if is_settled else _diagnose(rounds, stages[1], alpha, seed)
    return CalibrationReport(
        parameter_names=[space.names[j] for j in space.chosen],
        levels=_LEVELS.copy(),
        coverage_before=coverage[0],
        coverage_after=coverage[1],
        score_before=float(share @ scores[0]),
        score_after=float(share @ scores[1]),
        gain_stderr=float(np.sqrt(variance)),
        changed=changed,
        diagnosis_before=before,
        exact=sims.log_ratio is not None and len(space.target) == space.free.sum(),
        diagnosis_after=after,
        weights=outcome.weights.kind,
        effective_size=size,
        pareto_k=outcome.weights.pareto_k,
        n_simulations=len(sims),
        alpha=alpha,
        notes=notes,
        correction=getattr(outcome.calibrator, "report_", None),
    )


def _chosen(space: Space, draws: Array, theta: Array) -> tuple[Array, Array]:
    """Return the corrected parameters, with each row in one piece on a circle."""
    centres = space.centres(draws, theta)
    draws, theta = (space.constraints.unwrap(v, centres) for v in (draws, theta))
    return draws[..., space.chosen], theta[:, space.chosen]


def _diagnose(rounds: Rounds, draws: Array, alpha: float, seed: int) -> Any:
    """Test the last round, the only one that no later proposal has learned from."""
    space, sims, rows = rounds.space, rounds.sims, rounds.last
    if rounds.sizes[-1] < 2 * MIN_SIMS:
        return None
    # Given the data, a nuisance's narrow proposal would pass for a fault.
    whole_model = len(space.target) == space.free.sum()
    is_long = len(space.chosen) > _WEIGHTED.most  # Then they came from the prior.
    return diagnose(
        draws[rows][..., space.chosen],
        sims.theta[rows][:, space.chosen],
        data=sims.data[rows]
        if whole_model and sims.data.dtype.kind in "biuf"
        else None,
        log_ratio=None if is_long else rounds.log_ratio(draws, joint=False)[rows],
        parameter_names=[space.names[j] for j in space.chosen],
        constraints=space.chosen_constraints,
        alpha=alpha,
        random_state=seed,
    )
