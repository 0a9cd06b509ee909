"""Coverage of credible intervals and regions."""

from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from skcalib._core.blocks import row_blocks
from skcalib._core.limits import progress_bar
from skcalib._core.notes import warn_of
from skcalib._core.random import make_rng
from skcalib._core.ranks import wilson_interval
from skcalib._core.resampling import Resampler
from skcalib._core.settings import check_count, check_option
from skcalib._core.typing import Array, RandomState
from skcalib.diagnostics._measure.pool import N_CANDIDATES
from skcalib.diagnostics._measure.regions import (
    check_levels,
    covered,
    note_resolution,
    region_spans,
)
from skcalib.diagnostics._prepare.members import Members, side_by_side
from skcalib.diagnostics._report.selection import choose
from skcalib.diagnostics._test.uniformity import RANKED, column_blocks, max_test
from skcalib.diagnostics._validator import Validator
from skcalib.interop import log_prob_from, read_simulations
from skcalib.plot import CoverageDisplay


class CoverageTest(Validator):
    """Test whether credible regions hold the truth as often as they claim.

    Coverage is computed from the truth's rank, so that exact draws give the nominal
    level on average however few they are, and with ties. The p-value is exact.

    Parameters
    ----------
    region : {"central", "hpd", "tarp"}, default="central"
        Central intervals of each parameter; joint highest-density regions [1]_,
        which need ``log_prob`` and ``log_prob_true``; or TARP [2]_, whose regions are
        balls around random reference points.
    levels : float or array-like of shape (n_levels,), default=None
        Credible levels, between 0 and 1; by default 0.1, 0.2, ..., 0.9 and 0.95.
    thin : "auto" or int, default="auto"
        Keep every ``thin``-th draw. "auto" thins each autocorrelated fit by at
        least its autocorrelation time, with a warning, and drops resampled copies.
    alpha : float, default=0.05
        Significance level.
    n_resamples : "auto" or int, default="auto"
        Size of the null sample: 999, or more if ``alpha`` is below 0.01.
    parameter_names : list of str, default=None
        By default the columns of a DataFrame ``y``, else ``theta[0]`` and so on.
    n_draws : int, default=200
        Draws that it takes from a regressor when used as ``scoring=``.
    n_jobs : int, default=None
        Number of joblib workers.
    random_state : int, Generator or RandomState, default=None
        Seeds resampling and the reference points.

    Attributes
    ----------
    pvalue_ : float
        One p-value for all levels and columns together.
    passed_ : bool
        Whether ``pvalue_ > alpha``.
    levels_ : ndarray of shape (n_levels,)
        The credible levels.
    names_ : list of str
        The n_columns parameters, or the name of the one joint region.
    coverage_ : ndarray of shape (n_levels, n_columns)
        Share of truths inside the region.
    coverage_interval_ : ndarray of shape (n_levels, n_columns, 2)
        A 1 - alpha confidence interval (Wilson's) for each entry on its own.
    pvalues_ : ndarray of shape (n_columns,)
        Each column's own p-value over all levels, not adjusted for the others.
    constant_ : ndarray of shape (n_columns,)
        Whether a column never varies within a simulation; its p-value is then 1.
    parameter_names_ : list of str
        Names of the parameters.
    thin_, n_draws_ : int
        The typical fit's thinning step, and the number of draws that were ranked.
    notes_ : list of str
        What was thinned or left out, and what limits the verdict.
    n_features_in_ : int
        Number of draws given.

    References
    ----------
    .. [1] Hermans, Delaunoy, Rozet, Wehenkel, Begy and Louppe (2022). A crisis in
       simulation-based inference? Beware, your posterior approximations can be
       unfaithful.
    .. [2] Lemos, Coogan, Hezaveh and Perreault-Levasseur (2023). Sampling-based
       accuracy testing of posterior estimators for general inference.

    Examples
    --------
    >>> import numpy as np
    >>> from skcalib import CoverageTest
    >>> rng = np.random.default_rng(0)
    >>> y = rng.normal(size=(2000, 2))
    >>> too_narrow = 0.5 * rng.normal(size=(2000, 99, 2))
    >>> CoverageTest(levels=0.9).fit(too_narrow, y).coverage_.round(1)
    array([[0.6, 0.6]])
    """

    def __init__(
        self,
        region: str = "central",
        *,
        levels: Any = None,
        thin: str | int = "auto",
        alpha: float = 0.05,
        n_resamples: str | int = "auto",
        parameter_names: Any = None,
        n_draws: int = 200,
        n_jobs: int | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.region = region
        self.levels = levels
        self.thin = thin
        self.alpha = alpha
        self.n_resamples = n_resamples
        self.parameter_names = parameter_names
        self.n_draws = n_draws
        self.n_jobs = n_jobs
        self.random_state = random_state

    @progress_bar("Testing")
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
        references: Any = None,
    ) -> Self:
        """Measure the coverage and test it.

        Parameters
        ----------
        X : array-like of shape (n_sims, n_draws, n_params)
            Posterior draws for each simulated data set.
        y : array-like of shape (n_sims, n_params)
            The parameters that generated it.
        data : array-like of shape (n_sims, ...), default=None
            Ignored; every validator accepts it.
        log_prob : array-like of shape (n_sims, n_draws), default=None
            The approximation's log density at X, for "hpd".
        log_prob_true : array-like of shape (n_sims,), default=None
            The same log density at y.
        sample_weight : array-like of shape (n_sims,), default=None
            Prior over proposal density at ``y``; alone, it gives a weaker test.
        log_ratio : array-like of shape (n_sims, n_draws + 1), default=None
            Log of proposal over prior at the truth, then at each draw.
        references : array-like of shape (n_sims, n_params), default=None
            Centres of the balls of "tarp". They may depend on the data, which exposes
            a posterior that ignores them, but on neither y nor the draws. By default
            each is a random member of another simulation.

        Returns
        -------
        self : CoverageTest
            The fitted validator.
        """
        n_resamples = self._n_resamples()
        rng = make_rng(self.random_state, "coverage")
        self.levels_ = levels = check_levels(self.levels)
        members = self._prepare(
            X,
            y,
            log_prob=log_prob,
            log_prob_true=log_prob_true,
            sample_weight=sample_weight,
            log_ratio=log_ratio,
        )
        low, high = self._spans(members, references, N_CANDIDATES, rng)
        self.names_ = members.names if self.region == "central" else [self.region]
        self.constant_ = members.note_constant(low, high, self.names_)
        self.coverage_ = self._coverage(members, levels, low, high)
        self.coverage_interval_ = wilson_interval(
            self.coverage_, members.effective_sims, self.alpha
        )
        note_resolution(members, levels, self.region)

        rows = members.prior_rows(rng)
        inside = partial(covered, self.region, levels, members.n_members)
        engine = Resampler(len(rows), low.shape[1], n_resamples, rng)

        def statistics(some: slice) -> Array:
            sums = engine.sums(
                lambda group: inside(*(v[rows[group], :, some] for v in (low, high)))
            )
            return np.abs(engine.z_scores(sums)).max(axis=1)

        blocks = map(statistics, column_blocks(low.shape[2], n_resamples))
        _, self.pvalues_, pvalue = max_test(blocks, low.shape[2])
        self._store_verdict(members, pvalue)
        warn_of(members.notes)
        return self

    def score(
        self,
        X: Any,
        y: Any,
        *,
        data: Any = None,
        log_prob: Any = None,
        log_prob_true: Any = None,
        sample_weight: Any = None,
        log_ratio: Any = None,
        references: Any = None,
    ) -> float:
        """Return minus the mean absolute gap between coverage and level.

        It needs no `fit`, and takes the same arguments.

        Returns
        -------
        score : float
            At most 0; greater is better.
        """
        levels = check_levels(self.levels)
        members = self._prepare(
            X,
            y,
            log_prob=log_prob,
            log_prob_true=log_prob_true,
            sample_weight=sample_weight,
            log_ratio=log_ratio,
            min_sims=1,
        )
        rng = make_rng(self.random_state, "coverage")
        coverage = self._coverage(
            members, levels, *self._spans(members, references, 1, rng)
        )
        return -float(np.mean(np.abs(coverage - levels[:, None])))

    def plot(
        self,
        *,
        parameters: Any = None,
        max_curves: int = 8,
        ax: Any = None,
        label: str | None = None,
    ) -> CoverageDisplay:
        """Draw coverage against level, for the worst columns.

        Parameters
        ----------
        parameters : str or list of str, default=None
            Names of what to show; "beta" stands for ``beta[0]`` and the
            rest. By default the worst.
        max_curves : int, default=8
            Largest number of columns shown.
        ax : Axes, default=None
            Where to draw.
        label : str, default=None
            Name in the legend, to tell apart plots on the same axes.

        Returns
        -------
        display : CoverageDisplay
            The values drawn, with ``figure_`` and ``ax_``.
        """
        check_is_fitted(self, "coverage_")
        gaps = np.abs(self.coverage_ - self.levels_[:, None]).max(axis=0)
        order = np.argsort(-gaps)
        if not self.constant_.all():
            order = order[~self.constant_[order]]
        limit = check_count(max_curves, "max_curves")
        shown, choice = choose(self.names_, order, parameters, limit)
        # In their own order, so that a parameter keeps its colour between plots.
        shown = np.sort(shown)
        return CoverageDisplay(
            self.levels_,
            self.coverage_[:, shown],
            self.coverage_interval_[:, shown],
            names=[self.names_[j] for j in shown],
            title=choice,
        ).plot(ax=ax, label=label)

    def _spans(
        self,
        members: Members,
        references: Any,
        n_candidates: int,
        rng: np.random.Generator,
    ) -> list[Array]:
        region = check_option(self.region, "region", ["central", "hpd", "tarp"])
        if region == "central":
            RANKED.check(members.theta.size, "CoverageTest")
        return region_spans(members, region, references, n_candidates, rng, self.n_jobs)

    def _coverage(
        self, members: Members, levels: Array, low: Array, high: Array
    ) -> Array:
        parts = []
        for some in row_blocks(low.shape[2], len(low) * len(levels)):
            truth = (v[:, 0, some].astype(np.float64) for v in (low, high))
            shares = covered(self.region, levels, members.n_members, *truth)
            parts.append(np.average(shares, axis=0, weights=members.rank_weight))
        return np.hstack(parts)

    def _densities(
        self, estimator: Any, X: Any, draws: Array, y: Any, data: Any
    ) -> dict:
        if self.region != "hpd":
            return {}
        theta = read_simulations(draws, y).theta
        points = side_by_side(theta, draws.swapaxes(1, 2)).swapaxes(1, 2)
        values = log_prob_from(estimator, X, points, data)
        return {"log_prob": values[:, 1:], "log_prob_true": values[:, 0]}
