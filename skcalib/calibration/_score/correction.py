"""The interface between `ScoringRuleCalibrator` and its families."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol

import numpy as np

from skcalib._core.limits import Limit
from skcalib._core.typing import Array
from skcalib.calibration._acceptance import (
    CorrectionReport,
    Step,
    Training,
    Trial,
    accept,
)
from skcalib.calibration._saving import Reader
from skcalib.calibration._score.sample import Sample, take_sample
from skcalib.calibration._support import Support


class Criterion(NamedTuple):
    """What a fit minimises."""

    rule: Callable[[Array, Array], Array] | None  # None is the energy score.
    beta: float
    penalty: float | None  # None is automatic.


class Problem(NamedTuple):
    """What a family is fitted to."""

    training: Training
    support: Support
    data: Array | None  # Of the kept rows.
    criterion: Criterion
    trial: Trial
    names: list[str]  # Of the parameters that are not constant.
    n_jobs: int | None

    def sample(self, *, apart: bool, rng: np.random.Generator) -> Sample:
        """Reduce the simulations to the draws that a fit scores."""
        return take_sample(
            self.training, self.support, apart=apart, rng=rng, n_jobs=self.n_jobs
        )

    def accept(self, steps: Iterable[Step]) -> tuple[Array, CorrectionReport]:
        """Choose each parameter's step; a numeric penalty asks for the whole fit."""
        enforce = self.criterion.penalty is None
        return accept(self.trial, steps, self.names, enforce=enforce)


class Correction(Protocol):
    """A fitted map of the parameters that are not constant."""

    def apply(self, z: Array, data: Array | None) -> tuple[Array, Array | bool]:
        """Correct unconstrained draws; also tell which rows are unlike the fitted."""

    def attributes(self) -> dict[str, Array]:
        """Return the estimator's fitted attributes."""

    def content(self) -> dict[str, Any]:
        """Return what a file holds of it."""


class Family(NamedTuple):
    """How to fit a kind of correction, and how to read it from a file."""

    fit: Callable[[Problem, np.random.Generator], tuple[Correction, CorrectionReport]]
    load: Callable[[Reader, Array], Correction] | None
    limit: Limit  # Of parameters.
    uses_data: bool = False
