"""What the three validators share."""

from typing import Any, Self

import numpy as np
from scipy.special import softmax

from skcalib._core.notes import warn_of
from skcalib._core.settings import check_alpha, check_n_resamples
from skcalib._core.typing import Array, RandomState
from skcalib._core.validation import as_floats
from skcalib.diagnostics._prepare.inputs import prepare
from skcalib.diagnostics._prepare.members import Members
from skcalib.interop import Scorer, in_fitted_order, is_labelled


class Validator(Scorer):
    """Tests calibration in ``fit``, and measures it in ``score``."""

    # Values at the draws are not asked for: an earlier step may move the draws.
    __metadata_request__fit = {"data": True, "sample_weight": True}

    alpha: float
    thin: Any
    n_resamples: Any
    parameter_names: Any
    random_state: RandomState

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
            Gives draws by a 3-D ``transform``, or is a regressor that
            :doc:`predicts a spread </regression>`.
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
        X, y, rows = in_fitted_order(
            estimator, X, y, data=data, sample_weight=sample_weight, **at_draws
        )
        data, sample_weight, at_draws = (
            rows.pop("data"),
            rows.pop("sample_weight"),
            rows,
        )
        draws, data = self._draws(estimator, X, data)
        if at_draws and (is_labelled(X) or not np.array_equal(draws, np.atleast_3d(X))):
            if sample_weight is None and at_draws.get("log_ratio") is not None:
                log_ratio = as_floats(at_draws["log_ratio"], "log_ratio")
                sample_weight = softmax(-log_ratio[:, 0])
            at_draws = {}
        if at_draws.get("log_prob") is None:
            at_draws |= self._densities(estimator, X, draws, y, data)
        return self.score(draws, y, data=data, sample_weight=sample_weight, **at_draws)

    def _densities(
        self, estimator: Any, X: Any, draws: Array, y: Any, data: Any
    ) -> dict:
        return {}

    def _prepare(self, X: Any, y: Any, **metadata: Any) -> Members:
        return prepare(
            X,
            y,
            thin=self.thin,
            parameter_names=self.parameter_names,
            random_state=self.random_state,
            **metadata,
        )

    def _n_resamples(self) -> int:
        return check_n_resamples(self.n_resamples, check_alpha(self.alpha))

    def _store_verdict(self, members: Members, pvalue: Array | float) -> None:
        self.pvalue_ = float(pvalue)
        self.passed_ = bool(self.pvalue_ > self.alpha)
        self.parameter_names_ = members.names
        self.n_draws_ = members.n_members - 1
        self.thin_ = members.thinning.usual_step
        self.notes_ = members.notes
        self.n_features_in_ = members.given.shape[1]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False  # Only plot needs a fit; score does not.
        return tags


class RankValidator(Validator):
    """A validator that ranks parameters, quantities and the log density."""

    def __init__(
        self,
        *,
        quantities: Any = None,
        thin: str | int = "auto",
        alpha: float = 0.05,
        n_resamples: str | int = "auto",
        parameter_names: Any = None,
        n_draws: int = 200,
        n_jobs: int | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.quantities = quantities
        self.thin = thin
        self.alpha = alpha
        self.n_resamples = n_resamples
        self.parameter_names = parameter_names
        self.n_draws = n_draws
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        data: Any = None,
        log_prob: Any = None,
        log_prob_true: Any = None,
        sample_weight: Any = None,
        log_ratio: Any = None,
    ) -> Self:
        """Test the draws.

        Parameters
        ----------
        X : array-like of shape (n_sims, n_draws, n_params)
            Posterior draws for each simulated data set.
        y : array-like of shape (n_sims, n_params)
            The parameters that generated it.
        data : array-like of shape (n_sims, ...), default=None
            The simulated data. Without them, a posterior that ignores data passes.
        log_prob : array-like of shape (n_sims, n_draws), default=None
            The approximation's log density at X, which is then ranked too.
        log_prob_true : array-like of shape (n_sims,), default=None
            The same log density at y.
        sample_weight : array-like of shape (n_sims,), default=None
            Prior over proposal density at ``y``; alone, it gives a weaker test.
        log_ratio : array-like of shape (n_sims, n_draws + 1), default=None
            Log of proposal over prior at the truth, then at each draw.

        Returns
        -------
        self : validator
            The fitted validator.
        """
        members = self._fit(
            X,
            y,
            data=data,
            log_prob=log_prob,
            log_prob_true=log_prob_true,
            sample_weight=sample_weight,
            log_ratio=log_ratio,
        )
        warn_of(members.notes)
        return self

    def _fit(self, X: Any, y: Any, **metadata: Any) -> Members:
        raise NotImplementedError
