"""What the three validators share."""

import warnings
from typing import Any

import numpy as np
from scipy.special import softmax

from skcalib._core.settings import check_alpha, check_n_resamples
from skcalib._core.typing import Array
from skcalib._core.validation import as_floats
from skcalib.diagnostics._members import Members, prepare
from skcalib.interop import Scorer

# Notes that start so tell of something that the user did not ask for.
SURPRISES = ("The draws are autocorrelated", "With sample_weight", "By log_ratio")


class Validator(Scorer):
    """Tests calibration in ``fit``, and measures it in ``score``."""

    # Values at the draws are not asked for: an earlier step may move the draws.
    __metadata_request__fit = {"data": True, "sample_weight": True}

    alpha: float
    thin: Any
    n_resamples: Any
    parameter_names: Any

    def __call__(
        self,
        estimator: Any,
        X: Any,
        y: Any,
        *,
        data: Any = None,
        sample_weight: Any = None,
        **at_draws: Any,
    ) -> float:
        """Score a fitted estimator, as ``scoring=`` does.

        Parameters
        ----------
        estimator : estimator
            Gives draws by a 3-D ``transform``, by ``predict(return_std=True)`` or by
            ``sample_y``.
        X : array-like of shape (n_sims, ...)
            The estimator's input: data, or draws for a calibrator.
        y : array-like of shape (n_sims, n_params)
            The true parameters.
        data : array-like of shape (n_sims, ...), default=None
            The simulated data, if X holds draws.
        sample_weight : array-like of shape (n_sims,), default=None
            Importance weights.
        **at_draws : array-like
            ``log_prob``, ``log_prob_true`` and ``log_ratio``, which describe X. If
            the estimator moves the draws, only the truths' weights are kept.

        Returns
        -------
        score : float
            Greater is better.
        """
        draws, data = self._draws(estimator, X, data)
        if at_draws and not np.array_equal(draws, np.atleast_3d(X)):
            if sample_weight is None and at_draws.get("log_ratio") is not None:
                log_ratio = as_floats(at_draws["log_ratio"], "log_ratio")
                sample_weight = softmax(-log_ratio[:, 0])
            at_draws = {}
        if at_draws.get("log_prob") is None:
            at_draws |= self._densities(estimator, X, draws, y)
        return self.score(draws, y, data=data, sample_weight=sample_weight, **at_draws)

    def _densities(self, estimator: Any, X: Any, draws: Array, y: Any) -> dict:
        return {}

    def _prepare(self, X: Any, y: Any, **metadata: Any) -> Members:
        return prepare(
            X, y, thin=self.thin, parameter_names=self.parameter_names, **metadata
        )

    def _n_resamples(self) -> int:
        return check_n_resamples(self.n_resamples, check_alpha(self.alpha))

    def _store_verdict(self, members: Members, pvalue: Array | float) -> None:
        self.pvalue_ = float(pvalue)
        self.passed_ = bool(self.pvalue_ > self.alpha)
        self.parameter_names_ = members.names
        self.n_draws_ = members.n_members - 1
        self.thin_ = members.thinning.step
        self.notes_ = members.notes
        self.n_features_in_ = members.given.shape[1]

    def _warn(self, members: Members) -> None:
        for note in members.notes:
            if note.startswith(SURPRISES):
                warnings.warn(note, stacklevel=3)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False  # Only plot needs a fit; score does not.
        return tags
