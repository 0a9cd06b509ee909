"""The energy score as a metric and as a scorer."""

from typing import Any, Self

import numpy as np

from skcalib._core.energy import energy_scores, few_rows_message, truth_scale
from skcalib._core.notes import warn
from skcalib._core.settings import check_number
from skcalib._core.typing import Array, RandomState
from skcalib._core.validation import as_floats
from skcalib.interop import Paired, Scorer
from skcalib.metrics._inputs import check_simulations, map_rows


def energy_score(
    X: Any,
    y: Any,
    *,
    beta: float = 1.0,
    method: str = "auto",
    n_jobs: int | None = None,
) -> Array:
    """Compute each simulation's energy score, in the units given; lower is better.

    The score is ``E|z - y|**beta - E|z - z'|**beta / 2`` for draws z and z'. It is
    strictly proper: on average the exact posterior scores lowest. No draw is paired
    with itself, so the estimate is unbiased for two or more independent draws. With
    one parameter and ``beta=1`` it is the continuous ranked probability score.

    Parameters
    ----------
    X : array-like of shape (n_sims, n_draws, n_params)
        Posterior draws. A single draw is scored as a point estimate.
    y : array-like of shape (n_sims, n_params)
        The true parameters.
    beta : float, default=1.0
        The exponent, between 0 and 2.
    method : {"auto", "exact", "linear"}, default="auto"
        ``"exact"`` visits every pair of draws and refuses more than 100,000 draws.
        ``"linear"`` visits the pairs within fixed random blocks of about 128, which
        is unbiased too. ``"auto"`` is exact up to 10,000 draws.
    n_jobs : int, default=None
        The number of parallel jobs.

    Returns
    -------
    scores : ndarray of shape (n_sims,)
        The score of each simulation.

    References
    ----------
    Gneiting and Raftery (2007). Strictly proper scoring rules, prediction, and
    estimation.

    Examples
    --------
    >>> energy_score([[[0.0], [2.0]]], [[1.0]])
    array([0.])
    """
    paired = check_simulations(X, y)
    return _scores(paired.draws, paired.theta, beta, 1.0, method, n_jobs)


def _scores(
    draws: Array,
    theta: Array,
    beta: float,
    scale: Array | float,
    method: str,
    n_jobs: int | None,
) -> Array:
    beta = check_number(beta, "beta", 0, 2)
    return map_rows(
        energy_scores, draws, theta, n_jobs, beta=beta, scale=scale, method=method
    )


class EnergyScorer(Scorer):
    """Score draws by minus their mean energy score; the default for choosing models.

    Each parameter is divided by the standard deviation of the scored ``y``, so the
    score depends neither on units nor on anything that a candidate controls. That
    varies from fold to fold; with ``scale`` given, the mean score is the same for
    folds of any size. Without it, ``scoring=`` refuses folds of fewer than 10 rows.

    Parameters
    ----------
    beta : float, default=1.0
        The exponent, between 0 and 2.
    method : {"auto", "exact", "linear"}, default="auto"
        Which pairs of draws are visited; see `energy_score`.
    n_draws : int, default=200
        Draws for each row, from an estimator that does not fix their number.
    n_jobs : int, default=None
        The number of parallel jobs.
    random_state : int, Generator or None, default=0
        Seeds those draws. A fixed seed gives every candidate the same noise.
    scale : float or array-like of shape (n_params,), default=None
        What each parameter is divided by, such as ``y.std(axis=0)`` of all the rows,
        or 1 for the units given. Labels are matched to those of ``y``.

    Attributes
    ----------
    n_features_in_ : int
        The length of the second axis of the ``X`` given to `fit`.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import BayesianRidge
    >>> from sklearn.model_selection import cross_val_score
    >>> X, y = load_diabetes(return_X_y=True)
    >>> scores = cross_val_score(BayesianRidge(), X, y, scoring=EnergyScorer())
    >>> print(scores.mean().round(1))
    -0.4
    """

    scale: Any = None  # For pickles of the first release.

    def __init__(
        self,
        *,
        beta: float = 1.0,
        method: str = "auto",
        n_draws: int = 200,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
        scale: Any = None,
    ) -> None:
        self.scale = scale
        self.beta = beta
        self.method = method
        self.n_draws = n_draws
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Check the input and learn nothing, so that the scorer can end a pipeline.

        Parameters
        ----------
        X : array-like of shape (n_sims, n_draws, n_params)
            Posterior draws.
        y : array-like of shape (n_sims, n_params)
            The true parameters.

        Returns
        -------
        self : EnergyScorer
            The same scorer.
        """
        self.n_features_in_ = check_simulations(X, y).draws.shape[1]
        return self

    def score(
        self, X: Any, y: Any, *, data: Any = None, sample_weight: Any = None
    ) -> float:
        """Return minus the mean energy score; no `fit` is needed.

        Parameters
        ----------
        X : array-like of shape (n_sims, n_draws, n_params)
            Posterior draws.
        y : array-like of shape (n_sims, n_params)
            The true parameters.
        data : array-like of shape (n_sims, ...), default=None
            Ignored.
        sample_weight : array-like of shape (n_sims,), default=None
            Importance weights.

        Returns
        -------
        score : float
            Greater is better.
        """
        paired = check_simulations(X, y)
        draws, theta = paired.draws, paired.theta
        weight = paired.sample_weight(sample_weight)
        if message := self._too_few_rows(len(theta)):
            warn(message, stacklevel=2)
        scale = truth_scale(theta) if self.scale is None else self._given_scale(paired)
        scores = _scores(draws, theta, self.beta, scale, self.method, self.n_jobs)
        return -float(np.average(scores, weights=weight))

    def _too_few_rows(self, n_rows: int) -> str | None:
        remedy = "EnergyScorer(scale=y.std(axis=0))"
        return few_rows_message(n_rows, remedy) if self.scale is None else None

    def _given_scale(self, paired: Paired) -> Array:
        scale = self.scale
        if hasattr(scale, "keys") and paired.layout.names:
            given = {str(name): value for name, value in dict(scale).items()}
            scale = [given.get(name, np.nan) for name in paired.names]
        scale = as_floats(np.atleast_1d(scale), "scale").ravel()
        if len(scale) not in (1, len(paired.names)) or not np.all(
            np.isfinite(scale) & (scale > 0)
        ):
            raise ValueError(
                f"scale must be one positive number, or one for each of "
                f"{paired.names}; got {self.scale!r}."
            )
        return scale

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags
