"""Fit the conditional family."""

from copy import deepcopy

import numpy as np

from skcalib._core.typing import Array
from skcalib._core.weights import effective_size
from skcalib.calibration._guard import safe_fraction
from skcalib.calibration._score.affine import (
    fit_affine,
    fit_family,
    in_own_units,
    path_between,
)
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
from skcalib.calibration._score.correction import Correction, Criterion, Problem
from skcalib.calibration._score.maps import AffineFamily, Terms
from skcalib.calibration._score.sample import Sample

MAX_DATA_SIZE = 2000
_MIN_LOCAL_ROWS = 30


def fit_conditional(problem: Problem, rng: np.random.Generator) -> Correction:
    """Fit a map that varies by row, or a shared one if the rows show no need."""
    data = problem.data
    if data is not None and data[0].size > MAX_DATA_SIZE:
        raise ValueError(
            f'family="conditional" takes at most {MAX_DATA_SIZE:,} numbers for each '
            f"data set; got shape {data.shape}. Pass summaries of the data as data=."
        )
    local_rng = deepcopy(rng).spawn(2)[1]
    sample = problem.sample(apart=True, rng=local_rng)
    found = _fit_local(sample, data, problem.criterion, local_rng, problem.n_jobs)
    return found or fit_affine("affine", problem, rng)


def _fit_local(
    sample: Sample,
    data: Array | None,
    criterion: Criterion,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> ConditionalCorrection | None:
    """Fit a map that varies by row, or return None if the rows show no need of one.

    Regressions suggest how the shift and the scale vary, and the score then weighs
    their out-of-fold values together with the global map. In-sample values would
    flatter the shifts, and so make the corrected posteriors too narrow.
    """
    weight, (n_sims, n_params) = sample.weight, sample.theta.shape
    if effective_size(weight) < _MIN_LOCAL_ROWS:
        return None
    first_scale = sample.scale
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
    suggester = Suggester(features.evaluate(table), indirect, weight, rng, n_jobs)

    # A user's penalty must pull towards the draws as they came.
    shifts, narrowing = suggester.shifts(sample, narrow=not criterion.penalty)
    sample = sample.narrowed(narrowing)
    moves = _columns(shifts, (n_sims, n_params))
    sample = sample.in_units_of(sample.theta - sample.mean - moves)
    shift_terms = Terms.from_columns(moves * first_scale / sample.scale, weight)
    # The unscored draws have given the features; centres come best from the others.
    scored = sample if criterion.rule is not None else sample.alone()
    scale_terms = Terms.from_columns(np.zeros_like(moves), weight)
    family = AffineFamily("affine", n_sims, n_params, (shift_terms, scale_terms))
    coef = fit_family(family, scored, criterion)

    map_ = family.map(coef)
    centre = sample.mean + map_.shift
    scales = suggester.log_scales(
        map_.apply(sample.draws, sample.mean) - centre[:, None], sample.theta - centre
    )
    if scales:
        scale_terms = Terms.from_columns(_columns(scales, moves.shape), weight)
        family = AffineFamily("affine", n_sims, n_params, (shift_terms, scale_terms))
        coef = fit_family(family, scored, criterion)
    elif not shifts:
        return None
    if criterion.guards(sample):
        # The map to beat is the global one.
        shared = AffineFamily("affine", n_sims, n_params)
        start = np.zeros(family.size)
        index = np.r_[*(family.stages[name] for name in ("shift", "scale", "mixing"))]
        start[index] = fit_family(shared, scored, criterion)
        start *= safe_fraction(
            sample, path_between(family, 0 * start, start, sample), warn=False
        )
        fraction = safe_fraction(
            sample, path_between(family, start, coef, sample), warn=False
        )
        if not fraction:
            return None
        coef = start + fraction * (coef - start)

    parts, places = [], np.eye(3 * n_params).reshape(3, n_params, -1)
    for j, factor in _factors(shift_terms, coef[family.stages["local_shift"]]):
        outputs = places[:2, j] * [[factor * first_scale[j]], [factor]]
        parts.append(shifts[j].network.times(outputs))
    for j, factor in _factors(scale_terms, coef[family.stages["local_scale"]]):
        parts.append(scales[j].network.times(places[2, j] * [[factor], [0]]))
    logs = scale_terms.total(coef[family.stages["local_scale"]], n_params)
    log_range = np.column_stack([logs.min(axis=0), logs.max(axis=0)])
    local = _without_unused(Local(pooling, features, add_networks(parts), log_range))
    found = in_own_units(family, coef, scored)
    return ConditionalCorrection(found._replace(matrix=found.matrix * narrowing), local)


def _columns(suggestions: dict[int, Suggestion], shape: tuple[int, int]) -> Array:
    columns = np.zeros(shape)
    for j, suggestion in suggestions.items():
        columns[:, j] = suggestion.values
    return columns


def _factors(terms: Terms, coef: Array) -> list[tuple[int, float]]:
    """Return each term's parameter, and the fitted factor on its suggestion."""
    return list(zip(terms.parameter, coef / terms.guess, strict=True))


def _without_unused(local: Local) -> Local:
    linear, inputs = local.network.linear, local.network.inputs
    used = np.any(np.hstack([linear, inputs]) != 0, axis=1)
    used[0] = True
    return local._replace(
        features=Features(*(field[used[1:]] for field in local.features)),
        network=local.network._replace(linear=linear[used], inputs=inputs[used]),
    )
