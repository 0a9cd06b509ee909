"""The base class that makes a validator or a metric a scikit-learn scorer."""

from typing import Any

from sklearn.base import BaseEstimator

from skcalib._core.random import make_rng
from skcalib._core.settings import check_count
from skcalib._core.typing import RandomState
from skcalib.interop._estimators import draws_from, in_fitted_order


class Scorer(BaseEstimator):
    """Scores an estimator's draws with the subclass's own ``score``.

    A subclass stores ``n_draws`` and ``random_state``, and defines
    ``score(X, y, *, data=None, sample_weight=None)``.
    """

    __metadata_request__score = {"data": True, "sample_weight": True}

    n_draws: int
    random_state: RandomState

    def __call__(
        self,
        estimator: Any,
        X: Any,
        y: Any,
        *,
        data: Any = None,
        sample_weight: Any = None,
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

        Returns
        -------
        score : float
            Greater is better.
        """
        X, y, rows = in_fitted_order(
            estimator, X, y, data=data, sample_weight=sample_weight
        )
        draws, data = self._draws(estimator, X, rows["data"])
        # A search would choose by such scores, and bury a warning.
        if message := self._too_few_rows(len(draws)):
            raise ValueError(message)
        return self.score(draws, y, data=data, sample_weight=rows["sample_weight"])

    def _too_few_rows(self, n_rows: int) -> str | None:
        """Say so if a score of that many rows would depend on their number."""
        return None

    def _draws(self, estimator: Any, X: Any, data: Any) -> tuple[Any, Any]:
        n_draws = check_count(self.n_draws, "n_draws")
        rng = make_rng(self.random_state, "scorer draws")
        return draws_from(estimator, X, n_draws=n_draws, rng=rng, data=data)

    def _accept_sample_weight(self) -> bool:
        # A search with a dict of scorers asks each one this, and fails without it.
        return True

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.target_tags.required = True
        return tags
