"""The log probability of the true parameters, as a metric and as a scorer."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_consistent_length

from skcalib._core.notes import warn
from skcalib._core.validation import (
    as_floats,
    check_log_values,
    check_sample,
    check_sample_weight,
)
from skcalib.interop import (
    Scorer,
    check_same_rows,
    in_fitted_order,
    is_labelled,
    log_prob_from,
    read_parameters,
)

_FEW_PAIRS = 30


class LogProbResult(NamedTuple):
    """The result of `negative_log_prob`.

    Attributes
    ----------
    mean : float
        Minus the mean log density of the true parameters; lower is better.
    stderr : float
        Its standard error; infinite for one pair, or if the mean is not finite.
    """

    mean: float
    stderr: float


def negative_log_prob(
    log_prob_true: Any, *, sample_weight: Any = None
) -> LogProbResult:
    """Compute the negative log probability of the true parameters, with its error.

    Over many pairs (theta, data) from the prior it is the mean divergence from the
    exact posterior plus a constant, so the exact posterior scores lowest. On a few
    pairs a wrong posterior often wins by luck, so fewer than 30 give a warning.

    Parameters
    ----------
    log_prob_true : array-like of shape (n_sims,)
        The approximation's normalised log density at each simulation's truth.
    sample_weight : array-like of shape (n_sims,), default=None
        Importance weights.

    Returns
    -------
    result : LogProbResult
        Has ``mean`` and ``stderr``.

    Examples
    --------
    >>> negative_log_prob([-1.0, -3.0] * 50).mean
    2.0
    """
    check_same_rows(sample_weight, log_prob_true, ("sample_weight", "log_prob_true"))
    one = np.isscalar(log_prob_true)
    values = as_floats([log_prob_true] if one else log_prob_true, "log_prob_true")
    if not values.size:
        raise ValueError("log_prob_true must hold at least one simulation.")
    values = check_log_values(values, "log_prob_true", (len(values),))
    weight = check_sample_weight(sample_weight, len(values))
    weight = np.ones(len(values)) if weight is None else weight / weight.max()
    values, share = values[weight > 0].astype(float), weight[weight > 0] / weight.sum()
    n_pairs = round(1 / (share @ share), 6)
    if n_pairs < _FEW_PAIRS:
        warn(
            f"The log probability rests on {n_pairs:.0f} effective pairs of parameters "
            "and data, and on so few a wrong posterior often beats the exact one. Use "
            "hundreds of simulations from the prior.",
            stacklevel=2,
        )
    if np.isinf(values).any():
        warn(
            f"The log density is infinite at {np.isinf(values).sum()} of the true "
            "parameters, so the score is too. EnergyScorer stays finite.",
            stacklevel=2,
        )
        return LogProbResult(-float(values[np.isinf(values)].min()), np.inf)
    mean = float(np.average(values, weights=weight[weight > 0]))
    if n_pairs <= 1:
        return LogProbResult(-mean, np.inf)
    variance = np.sum((share * (values - mean)) ** 2) * n_pairs / (n_pairs - 1)
    return LogProbResult(-mean, float(np.sqrt(variance)))


class LogProbScorer(Scorer):
    """Score an estimator by the mean log density that it gives the true parameters.

    The density comes from ``log_prob(data, theta)`` or, as a normal one, from
    ``predict(return_std=True)``. It must be normalised. After a calibrator, in a
    pipeline or from its ``wrap``, it is the corrected density, and is refused where
    none exists. Fewer than 30 pairs give a warning.

    See Also
    --------
    skcalib.metrics.negative_log_prob : The same measure, from log densities.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import BayesianRidge
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = BayesianRidge().fit(X[:300], y[:300])
    >>> round(LogProbScorer()(model, X[300:], y[300:]), 1)
    -5.4
    """

    __metadata_request__score = {"log_prob_true": False}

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
            Has ``log_prob(data, theta)`` or ``predict(X, return_std=True)``, perhaps
            before a calibrator; or a calibrator's ``wrap``.
        X : array-like of shape (n_sims, ...)
            The simulated data.
        y : array-like of shape (n_sims, n_params)
            The true parameters.
        data : array-like of shape (n_sims, ...), default=None
            The simulated data, if X holds draws.
        sample_weight : array-like of shape (n_sims,), default=None
            Importance weights.

        Returns
        -------
        score : float
            The mean log density; greater is better.
        """
        return -self.evaluate(
            estimator, X, y, data=data, sample_weight=sample_weight
        ).mean

    def evaluate(
        self,
        estimator: Any,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        data: Any = None,
    ) -> LogProbResult:
        """Return an estimator's negative log probability with its standard error.

        Parameters
        ----------
        estimator : estimator
            Has ``log_prob(data, theta)`` or ``predict(X, return_std=True)``, perhaps
            before a calibrator; or a calibrator's ``wrap``.
        X : array-like of shape (n_sims, ...)
            The simulated data.
        y : array-like of shape (n_sims, n_params)
            The true parameters.
        sample_weight : array-like of shape (n_sims,), default=None
            Importance weights.
        data : array-like of shape (n_sims, ...), default=None
            The simulated data, if X holds draws.

        Returns
        -------
        result : LogProbResult
            Has ``mean``, which is minus the score, and ``stderr``.
        """
        X, y, rows = in_fitted_order(
            estimator, X, y, data=data, sample_weight=sample_weight
        )
        theta = check_sample(read_parameters(y, "y")[0], "y")
        if not is_labelled(X):
            check_consistent_length(X, theta)
        values = log_prob_from(estimator, X, theta[:, None], rows["data"])[:, 0]
        return negative_log_prob(values, sample_weight=rows["sample_weight"])

    def score(
        self,
        X: Any,
        y: Any,
        *,
        data: Any = None,
        sample_weight: Any = None,
        log_prob_true: Any = None,
    ) -> float:
        """Return the mean of log densities that are already computed.

        Parameters
        ----------
        X : array-like of shape (n_sims, n_draws, n_params)
            Ignored: draws have no density.
        y : array-like of shape (n_sims, n_params)
            The true parameters.
        data : array-like of shape (n_sims, ...), default=None
            Ignored.
        sample_weight : array-like of shape (n_sims,), default=None
            Importance weights.
        log_prob_true : array-like of shape (n_sims,)
            The approximation's log density at ``y``; required.

        Returns
        -------
        score : float
            Greater is better.
        """
        if log_prob_true is None:
            raise ValueError(
                "Draws have no density. Pass log_prob_true=, the log density at y, or "
                "score an estimator with LogProbScorer()(estimator, data, y)."
            )
        check_same_rows(
            sample_weight, log_prob_true, ("sample_weight", "log_prob_true")
        )
        n_sims = len(read_parameters(y, "y")[0])
        values = check_log_values(log_prob_true, "log_prob_true", (n_sims,))
        return -negative_log_prob(values, sample_weight=sample_weight).mean
