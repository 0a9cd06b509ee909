"""The interface between `ScoringRuleCalibrator` and its families."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from skcalib._core.typing import Array
from skcalib.calibration._base import Training
from skcalib.calibration._saving import Reader
from skcalib.calibration._score.sample import Sample, take_sample
from skcalib.calibration._support import Support


class Criterion(NamedTuple):
    """What a fit minimises."""

    rule: Callable[[Array, Array], Array] | None  # None is the energy score.
    beta: float
    penalty: float | None  # None is automatic.

    def guards(self, sample: Sample) -> bool:
        """Tell whether a fit is to be checked on the natural scale."""
        return self.penalty is None and not sample.support.is_plain


class Problem(NamedTuple):
    """What a family is fitted to."""

    training: Training
    support: Support
    data: Array | None  # Of the kept rows.
    criterion: Criterion
    n_jobs: int | None

    def sample(self, *, apart: bool, rng: np.random.Generator) -> Sample:
        """Reduce the simulations to the draws that a fit scores."""
        return take_sample(
            self.training, self.support, apart=apart, rng=rng, n_jobs=self.n_jobs
        )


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

    fit: Callable[[Problem, np.random.Generator], Correction]
    load: Callable[[Reader, Array], Correction] | None
    uses_data: bool = False
