"""Base classes of the estimators whose ``transform`` returns draws."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin

from skcalib._core.typing import Array


class DrawsTransformer(TransformerMixin, BaseEstimator):
    """A transformer whose output no DataFrame can hold."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        # scikit-learn wraps each subclass's transform anew unless told otherwise.
        super().__init_subclass__(auto_wrap_output_keys=None, **kwargs)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Do nothing, so that a pipeline's ``set_output`` reaches its other steps.

        Parameters
        ----------
        transform : str, default=None
            Ignored: draws have three axes.

        Returns
        -------
        self : estimator
            The same estimator.
        """
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.target_tags.required = True
        return tags


class Calibrator(DrawsTransformer):
    """Maps draws to corrected draws."""


class PosteriorEstimator(DrawsTransformer):
    """Maps data to draws."""


class WrappedPosterior:
    """A posterior of one observation at a time, which scorers ask about many."""

    calibrator: Any

    def _sample_rows(self, X: Any, n_draws: int, rng: np.random.Generator) -> Array:
        """Return draws (n_sims, n_draws, n_params) for the data sets X."""
        raise NotImplementedError

    def _log_prob_rows(self, X: Any, theta: Array) -> Array:
        """Return the log density (n_sims, m) at theta (n_sims, m, n_params)."""
        raise NotImplementedError
