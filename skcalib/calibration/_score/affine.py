"""The families with one shift and one matrix for all rows."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from skcalib._core.typing import Array
from skcalib.calibration._guard import safe_fraction
from skcalib.calibration._saving import Group, Reader
from skcalib.calibration._score.correction import Criterion, Problem
from skcalib.calibration._score.fitting import fit_coefficients
from skcalib.calibration._score.maps import AffineFamily, Map
from skcalib.calibration._score.objectives import (
    EnergyObjective,
    EnergyTerms,
    NumericObjective,
    Objective,
    plan_search,
)
from skcalib.calibration._score.sample import Sample, moments

_MAP = Group("map", shift=("f", "params"), matrix=("f", "params", "params"))


class AffineCorrection(NamedTuple):
    """z -> matrix @ (z - mean) + mean + shift, for the ``active`` parameters."""

    shift: Array
    matrix: Array
    active: Array

    @classmethod
    def load(cls, read: Reader, active: Array) -> "AffineCorrection":
        """Undo `content`."""
        shift, matrix = read(_MAP)
        return cls.from_full(shift, matrix, active)

    @classmethod
    def from_full(
        cls, shift: Array, matrix: Array, active: Array
    ) -> "AffineCorrection":
        """Undo `attributes`."""
        return cls(shift[active], matrix[np.ix_(active, active)], active)

    def apply(self, z: Array, data: Array | None) -> tuple[Array, bool]:
        """Correct unconstrained draws."""
        mean = moments(z)[0]
        return Map(self.shift, np.ones_like(mean), self.matrix).apply(z, mean), False

    def attributes(self) -> dict[str, Array]:
        """Return the shift and the matrix of all parameters."""
        shift, matrix = np.zeros(len(self.active)), np.eye(len(self.active))
        shift[self.active] = self.shift
        matrix[np.ix_(self.active, self.active)] = self.matrix
        return {"shift_": shift, "matrix_": matrix}

    def content(self) -> dict[str, Any]:
        """Return what a file holds of it."""
        return _MAP.pack(list(self.attributes().values())) | {"conditional": False}


def fit_affine(
    name: str, problem: Problem, rng: np.random.Generator
) -> AffineCorrection:
    """Fit one map of the family ``name`` for all rows."""
    take, criterion = partial(problem.sample, rng=rng.spawn(1)[0]), problem.criterion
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


def in_own_units(family: AffineFamily, coef: Array, sample: Sample) -> AffineCorrection:
    """Return the part of the map that all rows share, no longer standardised."""
    scale, matrix = sample.scale, family.matrix(coef)
    if not sample.apart:
        sd = sample.weight @ sample.sd
        matrix = family.for_exact_centre(matrix, sd, sample.n_draws)
    shift = scale * coef[family.stages["shift"]]
    return AffineCorrection(
        shift, matrix * (scale[:, None] / scale), ~sample.support.known
    )
