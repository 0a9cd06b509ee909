"""The base class of scorers that take either a reference sample or simulations."""

from copy import deepcopy
from typing import Any, Self

from sklearn.exceptions import NotFittedError

from skcalib.interop import Scorer, read_posterior
from skcalib.metrics._inputs import check_simulations


class TwoSampleScorer(Scorer):
    """Scores draws against a fitted reference, or simulations against their truths."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Store a reference sample.

        With ``y`` the input is only checked, so that the scorer can end a pipeline.

        Parameters
        ----------
        X : array-like of shape (n_reference, n_params) or (n_sims, n_draws, n_params)
            Draws from the exact posterior or, with ``y``, draws of simulations.
        y : array-like of shape (n_sims, n_params), default=None
            The true parameters.

        Returns
        -------
        self : scorer
            The same scorer.
        """
        if y is not None:
            self.n_features_in_ = check_simulations(X, y).draws.shape[1]
            self.reference_ = None
            return self
        values, layout, _ = read_posterior(X, "reference", min_draws=2)
        self.n_features_in_ = values.shape[1]
        self.reference_ = deepcopy(X) if layout.names else values.copy()
        return self

    def score(
        self, X: Any, y: Any = None, *, data: Any = None, sample_weight: Any = None
    ) -> float:
        """Score draws against the reference or, with ``y``, score simulations.

        Parameters
        ----------
        X : array-like of shape (n_draws, n_params) or (n_sims, n_draws, n_params)
            Draws from the approximation.
        y : array-like of shape (n_sims, n_params), default=None
            The true parameters. With them, no `fit` is needed.
        data : array-like of shape (n_sims, ...), default=None
            The simulated data.
        sample_weight : array-like of shape (n_sims,), default=None
            Importance weights of the simulations.

        Returns
        -------
        score : float
            Greater is better.
        """
        if y is not None:
            return -self._on_simulations(X, y, data, sample_weight)
        reference = self._reference()
        if data is not None or sample_weight is not None:
            raise ValueError(
                "data and sample_weight belong to simulations, and need y. To compare "
                "a weighted sample, resample it by its weights."
            )
        return -self._on_samples(read_posterior(X, "draws"), reference)

    def _reference(self) -> Any:
        if getattr(self, "reference_", None) is None:
            raise NotFittedError(
                f"{type(self).__name__} has no reference sample. Call fit(reference) "
                "first, or score simulations with score(X, y)."
            )
        return self.reference_

    def _on_samples(self, draws: Any, reference: Any) -> float:
        raise NotImplementedError

    def _on_simulations(self, X: Any, y: Any, data: Any, sample_weight: Any) -> float:
        raise NotImplementedError

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.target_tags.required = False
        return tags
