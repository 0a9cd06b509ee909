"""Score an estimator against reference posteriors at fixed observations."""

from typing import Any

import numpy as np

from skcalib._core.random import make_rng
from skcalib._core.typing import RandomState
from skcalib._core.validation import given_names
from skcalib.interop import (
    Layout,
    Scorer,
    is_table,
    read_data_sets,
    read_posterior,
)
from skcalib.metrics._by_name import compare_pairs
from skcalib.metrics._inputs import check_sample_list, check_samples


class ReferenceScorer(Scorer):
    """Make a two-sample metric a ``scoring=``, given reference posteriors.

    The score is minus the metric's mean over the observations. The held-out rows of a
    search play no part, so a single split is enough.

    Parameters
    ----------
    observations : array-like of shape (n_observations, ...)
        The estimator's input at which the posterior is known: data, or draws for a
        calibrator.
    references : array-like of shape (n_observations, n_reference, n_params)
        Draws from each exact posterior; a list may hold samples of unequal sizes.
    metric : {"c2st", "mmd", "wasserstein", "kl_divergence"} or callable, \
default="c2st"
        ``metric(draws, reference)`` returns a number, lower for closer samples. Give
        it settings with `functools.partial`.
    n_draws : int, default=200
        Draws for each observation, from an estimator that does not fix their number.
    n_jobs : int, default=None
        The number of observations compared in parallel.
    random_state : int, Generator or None, default=0
        Seeds those draws, and a metric that takes a ``random_state``.
    """

    def __init__(
        self,
        observations: Any,
        references: Any,
        *,
        metric: Any = "c2st",
        n_draws: int = 200,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self.observations = observations
        self.references = references
        self.metric = metric
        self.n_draws = n_draws
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _draws(self, estimator: Any, X: Any, data: Any) -> tuple[Any, Any]:
        self._check_count(
            len(read_data_sets(self.observations, "observations").values),
            "observations",
        )
        return super()._draws(estimator, self.observations, None)

    def score(
        self, X: Any, y: Any = None, *, data: Any = None, sample_weight: Any = None
    ) -> float:
        """Score draws that were made at the observations.

        Parameters
        ----------
        X : array-like of shape (n_observations, n_draws, n_params)
            Draws at each observation.
        y : DataFrame, default=None
            Only its column names are used, to order those of the references.
        data, sample_weight : array-like, default=None
            Ignored: they belong to simulations.

        Returns
        -------
        score : float
            Greater is better.
        """
        samples = check_sample_list(X, "X")
        self._check_count(len(samples), "X")
        names = given_names(y) if is_table(y) else None
        pairs = []
        for sample, reference in zip(samples, self._references(), strict=True):
            draws = read_posterior(sample, "X")
            if names is not None and draws.layout.names is None:
                draws = draws._replace(layout=Layout.from_names(names))
            pairs.append(check_samples(draws, reference, min_draws=1))
        rng = make_rng(self.random_state, "ReferenceScorer")
        return -float(np.mean(compare_pairs(self.metric, pairs, self.n_jobs, rng)))

    def _references(self) -> list[Any]:
        return check_sample_list(self.references, "references")

    def _check_count(self, count: int, name: str) -> None:
        if count != len(self._references()):
            raise ValueError(
                f"{name} must have one row for each of the {len(self._references())} "
                f"references; got {count}. For a single one, pass [observed] and "
                "[reference]."
            )
