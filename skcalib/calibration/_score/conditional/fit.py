"""Fit the conditional family."""

from copy import deepcopy

import numpy as np

from skcalib._core.settings import CONDITIONAL_DATA
from skcalib._core.typing import Array
from skcalib._core.weights import effective_size
from skcalib.calibration._acceptance import CorrectionReport
from skcalib.calibration._score.affine import AffineCorrection, fit_affine
from skcalib.calibration._score.conditional.correction import (
    ConditionalCorrection,
    Local,
)
from skcalib.calibration._score.conditional.features import (
    Features,
    describe,
    learn_features,
    learn_pooling,
)
from skcalib.calibration._score.conditional.network import add_networks
from skcalib.calibration._score.conditional.regressions import Suggester, Suggestion
from skcalib.calibration._score.correction import Correction, Problem
from skcalib.calibration._score.sample import Sample
from skcalib.calibration._score.stages import Stage, Suggested, fit_stages, keep_stages

_MIN_LOCAL_ROWS = 30


def fit_conditional(
    problem: Problem, rng: np.random.Generator
) -> tuple[Correction, CorrectionReport]:
    """Fit a map that varies by row, or a shared one if the rows show no need."""
    data = problem.data
    if data is not None:
        CONDITIONAL_DATA.check(data[0].size, 'family="conditional"')
    local_rng = deepcopy(rng).spawn(2)[1]
    sample = problem.sample(apart=True, rng=local_rng)
    found = _fit_local(sample, problem, local_rng)
    return found or fit_affine("affine", problem, rng)


def _fit_local(
    sample: Sample,
    problem: Problem,
    rng: np.random.Generator,
) -> tuple[Correction, CorrectionReport] | None:
    """Fit a map that varies by row, or return None if the rows show no need of one.

    Regressions suggest how the shift and the scale vary, and the score then weighs
    their out-of-fold values together with the global map. In-sample values would
    flatter the shifts, and so make the corrected posteriors too narrow.
    """
    weight, (n_sims, n_params) = sample.weight, sample.theta.shape
    data, criterion, fold = problem.data, problem.criterion, problem.trial.fold
    if effective_size(weight) < _MIN_LOCAL_ROWS:
        return None
    first, first_scale = sample, sample.scale
    mean = sample.mean * first_scale + sample.location
    pooling = learn_pooling(data)
    table = describe(mean, sample.sd * first_scale, data, pooling)
    features = learn_features(table)
    if not len(features.column):
        return None
    # The moments of the draws, and of the data, follow from the data.
    indirect = np.zeros(1 + len(features.column), dtype=bool)
    if data is not None:
        indirect[1:] = ~np.isin(features.column - 2 * n_params, range(data[0].size))
    suggester = Suggester(
        features.evaluate(table), indirect, weight, fold, problem.n_jobs
    )

    # A user's penalty must pull towards the draws as they came.
    shifts, narrowing = suggester.shifts(sample, narrow=not criterion.penalty)
    sample = sample.narrowed(narrowing)
    moves = _columns(shifts, (n_sims, n_params))
    sample = sample.in_units_of(sample.theta - sample.mean - moves)
    suggested = Suggested(moves * first_scale, np.zeros_like(moves))
    # The unscored draws have given the features; centres come best from the others.
    scored = sample if criterion.rule is not None else sample.alone()
    stages = fit_stages("affine", scored, suggested, criterion, fold)

    fit, unit = stages[-1].fits[0], sample.scale
    residuals = (sample.draws - sample.mean[:, None]) * unit @ fit.matrix.T / unit
    errors = sample.theta - sample.mean - fit.map(suggested, slice(None)).shift / unit
    scales = suggester.log_scales(residuals, errors)
    if scales:
        suggested = suggested._replace(logs=_columns(scales, moves.shape))
        stages = fit_stages("affine", scored, suggested, criterion, fold)
    elif not shifts:
        return None

    # The map to beat is the one that all rows share.
    shared = first if criterion.rule is not None else first.alone()
    ladder = fit_stages("diagonal", shared, Suggested.nothing(first), criterion, fold)
    varies = np.isin(range(n_params), [*shifts, *scales])
    for stage in stages[len(stages) > 1 :]:
        fits = [fit._replace(matrix=fit.matrix * narrowing) for fit in stage.fits]
        if stage.name == "mixing":
            ladder.append(stage._replace(fits=fits))
        else:
            changes = varies if stage.name == "scale" else varies | stage.changes
            ladder.append(
                Stage("a map that varies by row", fits, changes, flexible=True)
            )
    # A row's move may undo the very mean that its features saw, noise and all.
    fit, report = keep_stages(ladder, mean, suggested, problem)

    found = AffineCorrection(fit.shift, fit.matrix, ~problem.support.known)
    parts, places = [], np.eye(3 * n_params).reshape(3, n_params, -1)
    for j in np.flatnonzero(fit.on_moves).tolist():
        outputs = places[:2, j] * [[first_scale[j]], [1]] * fit.on_moves[j]
        parts.append(shifts[j].network.times(outputs))
    for j in np.flatnonzero(fit.on_logs).tolist():
        parts.append(scales[j].network.times(places[2, j] * [[fit.on_logs[j]], [0]]))
    if not parts:
        return found, report
    logs = fit.on_logs * suggested.logs
    log_range = np.column_stack([logs.min(axis=0), logs.max(axis=0)])
    local = _without_unused(Local(pooling, features, add_networks(parts), log_range))
    return ConditionalCorrection(found, local), report


def _columns(suggestions: dict[int, Suggestion], shape: tuple[int, int]) -> Array:
    columns = np.zeros(shape)
    for j, suggestion in suggestions.items():
        columns[:, j] = suggestion.values
    return columns


def _without_unused(local: Local) -> Local:
    linear, inputs = local.network.linear, local.network.inputs
    used = np.any(np.hstack([linear, inputs]) != 0, axis=1)
    used[0] = True
    return local._replace(
        features=Features(*(field[used[1:]] for field in local.features)),
        network=local.network._replace(linear=linear[used], inputs=inputs[used]),
    )
