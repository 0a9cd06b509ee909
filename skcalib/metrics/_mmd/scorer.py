"""The maximum mean discrepancy as a scorer."""

from typing import Any

import numpy as np

from skcalib._core.energy import few_rows_message
from skcalib._core.random import make_rng
from skcalib._core.typing import Array, RandomState
from skcalib.metrics._inputs import check_simulations, map_rows
from skcalib.metrics._mmd.distance import kernel_unit, mean_within, mmd
from skcalib.metrics._mmd.pvalue import MMDResult, mmd_test
from skcalib.metrics._pairs import (
    check_pairwise_size,
)
from skcalib.metrics._two_sample import TwoSampleScorer


def _kernel_scores(draws: Array, theta: Array, *, unit: Array) -> Array:
    """Return the squared discrepancy between each row's draws and its truth."""
    errors = (draws - theta[:, None].astype(np.float64)) / unit
    to_truth = np.exp(-0.5 * np.sum(errors**2, axis=2)).mean(axis=1)
    return np.array([mean_within(row) for row in errors]) - 2 * to_truth + 1


class MMDScorer(TwoSampleScorer):
    """Score draws by minus the squared maximum mean discrepancy.

    ``fit(reference).score(draws)`` compares two samples, and is near 0 if they have
    one law. ``score(X, y)``, which ``scoring=`` uses, compares each simulation's draws
    with its truth. That is the kernel score, which is strictly proper: on average it
    is the discrepancy from the exact posterior, plus a constant that is the same for
    every candidate. The scale and bandwidth come from the reference or from ``y``;
    ``scoring=`` then refuses folds of fewer than 10 rows.

    Parameters
    ----------
    bandwidth : "median" or float, default="median"
        See `skcalib.metrics.mmd`.
    standardize : bool, default=True
        Whether to divide each parameter by its standard deviation, so that the score
        does not depend on units.
    n_draws : int, default=200
        Draws for each row, from an estimator that does not fix their number.
    n_jobs : int, default=None
        The number of parallel jobs over simulations.
    random_state : int, Generator or None, default=0
        Seeds those draws, and the permutations of `test`.

    Attributes
    ----------
    reference_ : array-like of shape (n_reference, n_params) or None
        The reference sample; None after a `fit` on simulations.
    n_features_in_ : int
        The length of the second axis of the ``X`` given to `fit`.
    """

    def __init__(
        self,
        *,
        bandwidth: float | str = "median",
        standardize: bool = True,
        n_draws: int = 200,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self.bandwidth = bandwidth
        self.standardize = standardize
        self.n_draws = n_draws
        self.n_jobs = n_jobs
        self.random_state = random_state

    def test(
        self, X: Any, *, alpha: float = 0.05, n_resamples: int | str = "auto"
    ) -> MMDResult:
        """Test by permutation that draws have the law of the fitted reference.

        Parameters
        ----------
        X : array-like of shape (n_draws, n_params)
            Draws from the approximation.
        alpha : float, default=0.05
            The significance level.
        n_resamples : int or "auto", default="auto"
            See `skcalib.metrics.mmd_test`.

        Returns
        -------
        result : MMDResult
            Has ``statistic``, ``pvalue``, ``passed`` and ``null``.
        """
        return mmd_test(
            X,
            self._reference(),
            bandwidth=self.bandwidth,
            standardize=self.standardize,
            alpha=alpha,
            n_resamples=n_resamples,
            random_state=self.random_state,
        )

    def _on_samples(self, draws: Any, reference: Any) -> float:
        return mmd(
            draws, reference, bandwidth=self.bandwidth, standardize=self.standardize
        )

    def _too_few_rows(self, n_rows: int) -> str | None:
        if not self.standardize and self.bandwidth != "median":
            return None
        return few_rows_message(n_rows, "a fixed bandwidth with standardize=False")

    def _on_simulations(self, X: Any, y: Any, data: Any, sample_weight: Any) -> float:
        paired = check_simulations(X, y)
        draws, theta = paired.draws, paired.theta
        weight = paired.sample_weight(sample_weight)
        check_pairwise_size(draws.shape[1], "MMDScorer", 10_000)
        truths, rng = theta.astype(np.float64), make_rng(0, "mmd")
        unit = kernel_unit(truths, self.bandwidth, self.standardize, 2000, rng)
        scores = map_rows(_kernel_scores, draws, theta, self.n_jobs, unit=unit)
        return float(np.average(scores, weights=weight))
