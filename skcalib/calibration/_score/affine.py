"""The families with one shift and one matrix for all rows."""

from typing import Any, NamedTuple

import numpy as np

from skcalib._core.typing import Array
from skcalib.calibration._acceptance import CorrectionReport
from skcalib.calibration._saving import Group, Reader
from skcalib.calibration._score.correction import Problem
from skcalib.calibration._score.maps import Map
from skcalib.calibration._score.sample import moments
from skcalib.calibration._score.stages import Suggested, fit_stages, keep_stages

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
        map_, mean, far = self.map_of(z, data)
        return map_.apply(z, mean), far

    def map_of(self, z: Array, data: Array | None) -> tuple[Map, Array, bool]:
        """Return the map of each row of draws, and the means about which it acts."""
        mean = moments(z)[0]
        return Map(self.shift, np.ones_like(mean), self.matrix), mean, False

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
) -> tuple[AffineCorrection, CorrectionReport]:
    """Fit one map of the family ``name`` for all rows."""
    criterion = problem.criterion
    sample = problem.sample(apart=criterion.rule is not None, rng=rng.spawn(1)[0])
    nothing = Suggested.nothing(sample)
    stages = fit_stages(name, sample, nothing, criterion, problem.trial.fold)
    fit, report = keep_stages(stages, sample.own_means(), nothing, problem)
    return AffineCorrection(fit.shift, fit.matrix, ~problem.support.known), report
