"""Simulation-based calibration."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from skcalib._core.limits import progress_bar
from skcalib._core.random import draw_seed, make_rng
from skcalib._core.ranks import ecdf_difference, random_ranks, rank_counts
from skcalib._core.settings import check_count, check_option
from skcalib._core.typing import Array
from skcalib.diagnostics._measure.pool import N_CANDIDATES
from skcalib.diagnostics._measure.sharpness import (
    contraction,
    draw_moments,
    prior_variance,
    z_scores,
)
from skcalib.diagnostics._prepare.members import Members
from skcalib.diagnostics._prepare.quantities import (
    Quantities,
    check_quantities,
    column_names,
    column_spans,
)
from skcalib.diagnostics._report.rank_plots import ecdf_display, histogram_display
from skcalib.diagnostics._report.selection import choose
from skcalib.diagnostics._test.uniformity import RANKED, max_test, uniformity_statistics
from skcalib.diagnostics._validator import RankValidator
from skcalib.plot import ECDFDifferenceDisplay, RankHistogramDisplay, SharpnessDisplay


class SBCValidator(RankValidator):
    """Test whether true parameters rank uniformly among their posterior draws.

    This is simulation-based calibration [1]_, with the test quantities of [2]_. The
    p-value is exact for any number of draws, with ties and with correlated
    parameters. A posterior equal to the prior passes, so read ``contraction_`` too,
    or use `diagnose`.

    Parameters
    ----------
    quantities : callable, list or dict of callables, default=None
        Functions ``f(theta, data)`` to rank beside the parameters. ``theta`` is
        (m, n_params), ``data`` is one simulation's, and the result is (m,).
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
        Seeds tie-breaking and resampling.

    Attributes
    ----------
    pvalue_ : float
        One p-value for all parameters and quantities together.
    passed_ : bool
        Whether ``pvalue_ > alpha``.
    names_ : list of str
        The n_columns things tested: parameters, quantities, then any log density.
    ranks_ : ndarray of shape (n_sims, n_columns)
        Number of draws below each truth, 0 to ``n_draws_``. With ``log_ratio`` the
        draws are weighted, so that exact ones still give uniform ranks.
    pvalues_ : ndarray of shape (n_columns,)
        Each column's own p-value, not adjusted for the others.
    effect_ : ndarray of shape (n_columns,)
        Largest gap between the ranks' ECDF and the uniform one.
    effect_interval_ : ndarray of shape (n_columns, 2)
        Its 1 - alpha confidence interval, by the Dvoretzky-Kiefer-Wolfowitz bound.
    constant_ : ndarray of shape (n_columns,)
        Whether a column never varies within a simulation; its p-value is then 1.
    contraction_ : ndarray of shape (n_sims, n_params)
        One minus posterior over prior variance: near 0 if nothing was learned.
    z_scores_ : ndarray of shape (n_sims, n_params)
        Posterior mean minus truth, in posterior sds.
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
    .. [1] Talts, Betancourt, Simpson, Vehtari and Gelman (2018). Validating Bayesian
       inference algorithms with simulation-based calibration.
    .. [2] Modrak et al. (2025). Simulation-based calibration checking for Bayesian
       computation: the choice of test quantities shapes sensitivity.

    Examples
    --------
    >>> import numpy as np
    >>> from skcalib import SBCValidator
    >>> rng = np.random.default_rng(0)
    >>> y = rng.normal(size=(200, 2))
    >>> too_narrow = 0.5 * rng.normal(size=(200, 99, 2))
    >>> SBCValidator(random_state=0).fit(too_narrow, y).passed_
    False
    """

    @progress_bar("Testing")
    def _fit(self, X: Any, y: Any, **metadata: Any) -> Members:
        n_resamples = self._n_resamples()
        rng = make_rng(self.random_state, "sbc")
        members = self._prepare(X, y, **metadata)
        self.names_, self.constant_, ranks, error, sd = self._rank(
            members, N_CANDIDATES, rng
        )
        rows = members.prior_rows(rng)
        tested = ranks if len(rows) == len(ranks) else ranks[rows]
        blocks = uniformity_statistics(
            tested, self.constant_, members.n_members, n_resamples, rng
        )
        statistics, self.pvalues_, pvalue = max_test(blocks, len(self.names_))
        self._store_verdict(members, pvalue)

        self.ranks_ = ranks[:, 0].astype(np.intp)
        self._counts = rank_counts(tested[:, 0], members.n_members)
        self._worst_first = np.argsort(-statistics, kind="stable")
        self._band_seed = draw_seed(rng)
        gaps = np.abs(ecdf_difference(self._counts)).max(axis=0)
        self.effect_ = np.where(self.constant_, 0, gaps)
        margin = np.sqrt(np.log(2 / self.alpha) / (2 * len(tested)))
        self.effect_interval_ = np.clip(self.effect_[:, None] + [-margin, margin], 0, 1)
        variance = prior_variance(members.theta, members.weight)
        self.contraction_ = contraction(sd, variance)
        self.z_scores_ = z_scores(error, sd)
        return members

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
    ) -> float:
        """Return minus the root-mean-square ECDF difference, averaged over columns.

        It needs no `fit`, and takes the same arguments.

        Returns
        -------
        score : float
            At most 0; greater is better.
        """
        members = self._prepare(
            X,
            y,
            data=data,
            log_prob=log_prob,
            log_prob_true=log_prob_true,
            sample_weight=sample_weight,
            log_ratio=log_ratio,
            min_sims=1,
        )
        _, constant, ranks, *_ = self._rank(
            members, 1, make_rng(self.random_state, "sbc")
        )
        counts = rank_counts(ranks[:, 0], members.n_members, members.rank_weight)
        errors = np.sqrt(np.mean(ecdf_difference(counts[:, ~constant]) ** 2, axis=0))
        return -float(errors.sum() / max(len(errors), 1))

    def plot(
        self,
        kind: str = "ecdf",
        *,
        parameters: Any = None,
        max_panels: int = 12,
        n_bins: int | None = None,
        ax: Any = None,
        label: str | None = None,
    ) -> ECDFDifferenceDisplay | RankHistogramDisplay | SharpnessDisplay:
        """Draw one panel for each column, the worst first.

        Parameters
        ----------
        kind : {"ecdf", "histogram", "sharpness"}, default="ecdf"
            The ECDF difference with a band that a whole exact curve keeps to with
            probability 1 - alpha; the rank histogram; or z-scores against contraction.
        parameters : str or list of str, default=None
            Names of what to show, in order; "beta" stands for ``beta[0]`` and the
            rest. By default the worst, or those that ``ax`` already shows.
        max_panels : int, default=12
            Largest number of columns shown.
        n_bins : int, default=None
            Bins of the histogram; by default one for 20 simulations, from 4 to 20.
        ax : Axes or array of Axes, default=None
            Where to draw, one for each panel.
        label : str, default=None
            Name in the legend, to tell apart plots on the same axes.

        Returns
        -------
        display : ECDFDifferenceDisplay, RankHistogramDisplay or SharpnessDisplay
            The values drawn, with ``figure_`` and ``ax_``.
        """
        check_is_fitted(self, "ranks_")
        check_option(kind, "kind", ["ecdf", "histogram", "sharpness"])
        known = self.parameter_names_ if kind == "sharpness" else self.names_
        order = self._worst_first[self._worst_first < len(known)]
        if not self.constant_[order].all():
            order = order[~self.constant_[order]]
        limit = check_count(max_panels, "max_panels")
        shown, choice = choose(known, order, parameters, limit, ax)
        names, counts = [known[j] for j in shown], self._counts[:, shown]
        display: ECDFDifferenceDisplay | RankHistogramDisplay | SharpnessDisplay
        if kind == "sharpness":
            points = self.contraction_[:, shown], self.z_scores_[:, shown]
            display = SharpnessDisplay(*points, names=names, title=choice)
        elif kind == "histogram":
            display = histogram_display(counts, names, self.alpha, n_bins, choice)
        else:
            display = ecdf_display(counts, names, self.alpha, self._band_seed, choice)
        return display.plot(ax=ax, label=label)

    def _rank(
        self, members: Members, n_candidates: int, rng: np.random.Generator
    ) -> tuple[list[str], Array, Array, Array, Array]:
        RANKED.check(members.theta.size, "SBCValidator")
        quantities = check_quantities(self.quantities, members)
        names = column_names(members, quantities)
        picks = members.candidates(n_candidates, rng)
        low, high, error, sd = members.map_blocks(
            partial(_rank_block, quantities), picks, n_jobs=self.n_jobs
        )
        constant = members.note_constant(low, high, names)
        return (
            names,
            constant,
            random_ranks(low, high, members.n_members, rng),
            error,
            sd,
        )


def _rank_block(
    quantities: Quantities, block: Members, picks: Array
) -> tuple[Array, ...]:
    values = block.values()
    low, high = column_spans(block, values, quantities, picks)
    return low, high, *draw_moments(block, values)
