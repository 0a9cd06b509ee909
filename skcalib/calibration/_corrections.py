"""Fit a built-in family by a scoring rule, and hold the correction that results."""

from collections.abc import Callable
from typing import NamedTuple

from skcalib._core.typing import Array
from skcalib.calibration._families import AffineFamily
from skcalib.calibration._fitting import fit_coefficients
from skcalib.calibration._guard import safe_fraction
from skcalib.calibration._objectives import (
    EnergyObjective,
    EnergyTerms,
    NumericObjective,
    Objective,
    plan_search,
)
from skcalib.calibration._sample import Sample


class Criterion(NamedTuple):
    """What a fit minimises."""

    rule: Callable[[Array, Array], Array] | None  # None is the energy score.
    beta: float
    penalty: float | None  # None is automatic.

    def guards(self, sample: Sample) -> bool:
        """Tell whether a fit is to be checked on the natural scale."""
        return self.penalty is None and not sample.support.is_plain


class Correction(NamedTuple):
    """A fitted map of the corrected parameters, on the unconstrained scale."""

    shift: Array
    matrix: Array


def fit_global(
    name: str, take: Callable[..., Sample], criterion: Criterion
) -> Correction:
    """Fit one map for all rows, to a sample that ``take(apart=)`` gives."""
    sample = take(apart=criterion.rule is not None)
    family = AffineFamily(name, *sample.theta.shape)
    coef = fit_family(family, sample, criterion)
    if criterion.guards(sample) and coef.any():
        rows = sample if sample.apart else take(apart=True).in_units(sample.scale)
        coef *= safe_fraction(rows, path_between(family, 0 * coef, coef, rows))
    return in_own_units(family, coef, sample)


def fit_family(family: AffineFamily, sample: Sample, criterion: Criterion) -> Array:
    """Return the best coefficients."""
    search, rule = plan_search(family, sample), criterion.rule
    objective: Objective
    if rule is None:
        objective = EnergyObjective(EnergyTerms(sample, criterion.beta), family)
    else:

        def scores(coef: Array) -> Array:
            return rule(family.map(coef).apply(sample.draws, sample.mean), sample.theta)

        objective = NumericObjective(scores, sample.weight, search)
    return fit_coefficients(objective, search, criterion.penalty)


def path_between(
    family: AffineFamily, start: Array, end: Array, sample: Sample
) -> Callable[[float, Array], Array]:
    """Return the function that `safe_fraction` takes, between two coefficients."""

    def move(fraction: float, centre: Array) -> Array:
        return family.map(start + fraction * (end - start)).apply(sample.draws, centre)

    return move


def in_own_units(family: AffineFamily, coef: Array, sample: Sample) -> Correction:
    """Return the part of the map that all rows share, no longer standardised."""
    scale, matrix = sample.scale, family.matrix(coef)
    if not sample.apart:
        sd = sample.weight @ sample.sd
        matrix = family.for_exact_centre(matrix, sd, sample.n_draws)
    shift = scale * coef[family.stages["shift"]]
    return Correction(shift, matrix * (scale[:, None] / scale))
