"""Bayesian score calibration as a scikit-learn transformer."""

from typing import Any, Self

import numpy as np

from skcalib._core.random import make_rng
from skcalib._core.settings import check_number, check_option
from skcalib._core.typing import Array, RandomState
from skcalib.calibration._base import BaseCalibrator
from skcalib.calibration._families import FAMILIES, AffineFamily
from skcalib.calibration._fitting import fit_coefficients
from skcalib.calibration._objectives import EnergyObjective, EnergyTerms
from skcalib.calibration._sample import scored_draws, take_sample


class ScoringRuleCalibrator(BaseCalibrator):
    """Correct draws by the affine map that gives the best energy score."""

    def __init__(
        self,
        *,
        family: Any = "affine",
        beta: float = 1.0,
        bounds: Any = None,
        penalty: float | str = "auto",
        parameter_names: Any = None,
        n_jobs: int | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.family = family
        self.beta = beta
        self.bounds = bounds
        self.penalty = penalty
        self.parameter_names = parameter_names
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the map from simulations."""
        name = check_option(self.family, "family", FAMILIES[:4])
        beta = check_number(self.beta, "beta", 0, 2)
        penalty = None
        if self.penalty != "auto":
            penalty = check_number(self.penalty, "penalty", 0, ends="[)")
        training = self._read_training(X, y, sample_weight)
        active = ~self._support.known
        self.shift_, self.matrix_ = np.zeros(len(active)), np.eye(len(active))
        if not active.any():
            return self
        n_sims, n_params = len(training.kept), int(active.sum())
        sample = take_sample(
            training,
            self._support,
            n_scored=scored_draws(n_sims, self.n_features_in_, n_params),
            apart=False,
            rng=make_rng(self.random_state, "score calibration"),
            n_jobs=self.n_jobs,
        )
        family = AffineFamily(name, n_sims, n_params)
        objective = EnergyObjective(EnergyTerms(sample, beta), family, sample)
        coef = fit_coefficients(objective, penalty)
        self.shift_[active] = sample.scale * coef[family.stages["shift"]]
        self.matrix_[np.ix_(active, active)] = family.matrix(coef) * (
            sample.scale[:, None] / sample.scale
        )
        return self

    def transform(self, X: Any) -> Any:
        """Correct draws."""
        reading = self._read(X)

        def correct(rows: slice) -> Array:
            z = self._support.unconstrain(reading.draws[rows])
            centre = z.mean(axis=1, keepdims=True)
            z = (z - centre) @ self.matrix_.T + centre + self.shift_
            return self._support.constrain(z, reading.draws[rows])

        return reading.restore(self._correct(reading.draws, correct), X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return minus the mean energy score of the corrected draws."""
        return self._score(X, y, sample_weight)
