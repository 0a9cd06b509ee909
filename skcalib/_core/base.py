"""Base classes of the estimators whose ``transform`` returns draws."""

from typing import Any, Self

from sklearn.base import BaseEstimator, TransformerMixin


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
