"""Fit an affine map in stages, and keep for each parameter the stage that helps."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skcalib._core.typing import Array
from skcalib.calibration._acceptance import CorrectionReport, Step
from skcalib.calibration._score.correction import Criterion, Problem
from skcalib.calibration._score.fitting import fit_coefficients, fit_folds
from skcalib.calibration._score.maps import AffineFamily, Map, Terms
from skcalib.calibration._score.marginal import fit_marginals
from skcalib.calibration._score.mixing import fit_mixing
from skcalib.calibration._score.objectives import (
    EnergyObjective,
    EnergyTerms,
    NumericObjective,
    plan_search,
)
from skcalib.calibration._score.sample import Sample


class Suggested(NamedTuple):
    """Each row's own shift and log scale, (n_sims, n_params), up to a factor."""

    moves: Array
    logs: Array

    @classmethod
    def nothing(cls, sample: Sample) -> "Suggested":
        """Suggest the same map for every row."""
        return cls(*np.zeros((2, *sample.theta.shape)))


class Fit(NamedTuple):
    """A map on the unconstrained scale. Each field has a row for each parameter."""

    shift: Array
    matrix: Array
    on_moves: Array  # The factors on what is `Suggested`.
    on_logs: Array

    def map(self, suggested: Suggested, rows: Array | slice) -> Map:
        """Return the map of some rows."""
        shift = self.shift + self.on_moves * suggested.moves[rows]
        return Map(shift, np.exp(self.on_logs * suggested.logs[rows]), self.matrix)


class Stage(NamedTuple):
    """The fit to all rows, followed by those that leave out each fold."""

    name: str
    fits: list[Fit]
    changes: Array  # (n_params,)
    proven: bool = False
    last_resort: bool = False
    flexible: bool = False


def fit_stages(
    family: str, sample: Sample, suggested: Suggested, criterion: Criterion, fold: Array
) -> list[Stage]:
    """Return maps that are each a step beyond the one before."""
    if criterion.rule is not None or criterion.penalty is not None:
        return [_fit_at_once(family, sample, suggested, criterion, fold)]
    moves, n_params = suggested.moves / sample.scale, len(sample.scale)
    coef = fit_marginals(sample, criterion.beta, moves, suggested.logs, fold)
    (shift, log_scale, on_moves, on_logs), scales = coef[0], np.exp(coef[:, 1])

    def fits(matrices: Array) -> list[Fit]:
        own = matrices * (sample.scale[:, None] / sample.scale)
        return [
            Fit(c[0] * sample.scale, m, *c[2:]) for c, m in zip(coef, own, strict=True)
        ]

    identity = np.eye(n_params)
    stages = [Stage("shift", fits(np.tile(identity, (len(coef), 1, 1))), shift != 0)]
    if family != "shift":
        stages.append(
            Stage("scale", fits(scales[..., None] * identity), log_scale != 0)
        )
    if family not in ("shift", "diagonal"):
        errors = sample.theta - sample.mean - shift - on_moves * moves
        matrices = fit_mixing(
            sample.draws - sample.mean[:, None],
            errors / np.exp(on_logs * suggested.logs),
            sample.weight,
            fold,
            scales,
            triangular=family == "cholesky",
        )
        if matrices is not None:
            changes = np.abs(matrices[0] / scales[0] - identity).max(axis=1) > 1e-9
            stages.append(Stage("mixing", fits(matrices), changes, proven=True))
    return stages


def _fit_at_once(
    name: str, sample: Sample, suggested: Suggested, criterion: Criterion, fold: Array
) -> Stage:
    """Minimise the joint energy score, as published, or a user's rule."""
    scale, rule = sample.scale, criterion.rule
    local = (
        Terms.from_columns(suggested.moves / scale, sample.weight),
        Terms.from_columns(suggested.logs, sample.weight),
    )
    family = AffineFamily(name, len(sample.theta), len(scale), local)
    search = plan_search(family, sample)
    if rule is None:
        objective = EnergyObjective(EnergyTerms(sample, criterion.beta), family)
        coefs = [fit_coefficients(objective, search, criterion.penalty or 0)]
    else:

        def scores(coef: Array) -> Array:
            return rule(family.map(coef).apply(sample.draws, sample.mean), sample.theta)

        numeric = NumericObjective(scores, sample.weight, search)
        coefs = fit_folds(numeric, search, criterion.penalty, fold)

    def as_fit(coef: Array) -> Fit:
        matrix, factors = family.matrix(coef), np.zeros((2, len(scale)))
        if not sample.apart:
            sd = sample.weight @ sample.sd
            matrix = family.for_exact_centre(matrix, sd, sample.n_draws)
        for k, stage in enumerate(["local_shift", "local_scale"]):
            factors[k, local[k].parameter] = coef[family.stages[stage]] / local[k].guess
        shift = scale * coef[family.stages["shift"]]
        return Fit(shift, matrix * (scale[:, None] / scale), *factors)

    fits = [as_fit(coef) for coef in coefs]
    departures = fits[0]._replace(matrix=fits[0].matrix - np.eye(len(scale)))
    return Stage("the map", fits, np.abs(np.column_stack(departures)).sum(axis=1) > 0)


def _halved(stage: Stage) -> Stage:
    """Go half of the way, for a map that overshoots on the natural scale."""
    fits = [f._replace(shift=f.shift / 2, matrix=np.sqrt(f.matrix)) for f in stage.fits]
    return Stage("half of the shift and scale", fits, stage.changes, last_resort=True)


def keep_stages(
    stages: Sequence[Stage], means: Array, suggested: Suggested, problem: Problem
) -> tuple[Fit, CorrectionReport]:
    """Try the stages on held-out rows, whose draws have these ``means``."""

    def move(fit: Fit, draws: Array, rows: Array) -> Array:
        return fit.map(suggested, rows).apply(draws, means[rows])

    stages = [*stages, *map(_halved, [s for s in stages if s.name == "scale"])]
    chosen, report = problem.accept(
        Step(stage.name, problem.trial.corrected(stage.fits, move), *stage[2:])
        for stage in stages
    )
    zeros = np.zeros(len(chosen))
    fits = [
        *(stage.fits[0] for stage in stages),
        Fit(zeros, np.diag(1 + zeros), zeros, zeros),
    ]
    each = np.arange(len(chosen))
    return Fit(
        *(np.array(field)[chosen, each] for field in zip(*fits, strict=True))
    ), report
