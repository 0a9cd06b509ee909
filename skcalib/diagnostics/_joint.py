"""The joint test of calibration."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from skcalib._core.bounds import check_bounds, read_bounds
from skcalib._core.draws.thinning import check_thin
from skcalib._core.limits import Limit, progress_bar
from skcalib._core.notes import Note
from skcalib._core.random import draw_seed, make_rng
from skcalib._core.ranks import random_ranks, rank_counts, wilson_interval
from skcalib._core.resampling import Resampler
from skcalib._core.typing import Array, RandomState
from skcalib.diagnostics._explain.advice import Adviser
from skcalib.diagnostics._explain.bad_fits import explain
from skcalib.diagnostics._explain.effects import central_coverage
from skcalib.diagnostics._explain.findings import Explainer, Finding
from skcalib.diagnostics._explain.limits import detectable_faults, limits
from skcalib.diagnostics._explain.modes import some_draws
from skcalib.diagnostics._explain.rare import account_of_breaks, account_of_leaks
from skcalib.diagnostics._measure.covariates import Reduced, reduce_data
from skcalib.diagnostics._measure.fits import describe_fits
from skcalib.diagnostics._measure.leaks import find_breaks, find_leaks
from skcalib.diagnostics._measure.pool import Pool
from skcalib.diagnostics._measure.sharpness import (
    contraction,
    energy_beside_prior,
    estimates,
    prior_variance,
)
from skcalib.diagnostics._prepare.members import Members
from skcalib.diagnostics._prepare.quantities import check_quantities, column_names
from skcalib.diagnostics._report.report import Report
from skcalib.diagnostics._test.tolerance import (
    Acceptance,
    ToleranceTest,
    check_tolerance,
)
from skcalib.diagnostics._test.verdict import Examiner, Verdict, compute_statistics
from skcalib.diagnostics._validator import RankValidator
from skcalib.interop import read_constraints
from skcalib.plot import ErrorDisplay, RecoveryDisplay, ReportDisplay

MAX_PARAMETERS = 1000
_PARAMETERS = Limit(
    MAX_PARAMETERS,
    "parameters",
    "It looks at every pair of them. diagnose takes more as a field, "
    "and SBCValidator tests each on its own.",
)


class Look(NamedTuple):
    """A test of some simulations, before it is explained."""

    verdict: Verdict
    accounts: list[Any]  # Of draws outside the support, which prove a fault.
    names: list[str]  # Of the pool's columns.
    pool: Pool
    picks: Array
    reduced: Reduced
    sd: Array
    rows: Array  # The simulations that were tested.
    columns: Array  # The parameters that were.
    constant: Array


class JointCalibrationTest(RankValidator):
    """Test location, spread, shape, dependence and use of the data, all at once.

    If the draws are exact, the truth is exchangeable with them given the data. Every
    statistic then has an exact null law, found by letting random draws play the truth,
    and so has their maximum [1]_. This is the estimator behind `diagnose`.

    Parameters
    ----------
    quantities : callable, list or dict of callables, default=None
        Functions ``f(theta, data)`` to rank beside the parameters. ``theta`` is
        (m, n_params), ``data`` is one simulation's, and the result is (m,).
    bounds : list or dict of (low, high), default=None
        The prior's support, in order or by name; ``None`` is no limit. In `fit`, a draw
        outside it fails the test, and a truth outside it is an error.
    exact : bool, default=False
        Whether the sampler should be exact, as MCMC is. The advice then names bugs to
        look for, and never a correction. The verdict is the same.
    thin : "auto" or int, default="auto"
        Keep every ``thin``-th draw. "auto" thins each autocorrelated fit by at
        least its autocorrelation time, with a warning, and drops resampled copies.
    alpha : float, default=0.05
        Significance level.
    n_resamples : "auto" or int, default="auto"
        The smallest p-value is 1 / (n_resamples + 1). "auto" is 999, or more if
        ``alpha`` is below 0.01.
    parameter_names : list of str, default=None
        By default the columns of a DataFrame ``y``, else ``theta[0]`` and so on.
    n_draws : int, default=200
        Draws that it takes from a regressor when used as ``scoring=``.
    n_jobs : int, default=None
        Number of joblib workers for ranking and for ``quantities``.
    random_state : int, Generator or RandomState, default=None
        Seeds the resampling.
    constraints : dict, default=None
        As for `ScoringRuleCalibrator`. A periodic parameter is tested on its circle. A
        draw that breaks a constraint fails the test, and such a truth is an error.
    tolerance : float, default=None
        Also ask whether every parameter's central intervals cover within this much of
        their level, at every level. The report's ``acceptable`` has the answer.

    Attributes
    ----------
    pvalue_ : float
        One p-value for every statistic together.
    passed_ : bool
        Whether ``pvalue_ > alpha``.
    findings_ : list of Finding
        Causes with their effect sizes, the likeliest first; empty after a pass.
    report_ : Report
        All of the results, to print, plot or save.
    parameter_names_ : list of str
        Names of the parameters.
    thin_, n_draws_ : int
        The typical fit's thinning step, and the number of draws that were ranked.
    notes_ : list of str
        What was thinned or left out.
    n_features_in_ : int
        Number of draws given.

    Notes
    -----
    The cost is linear in simulations and draws, and quadratic in parameters, of which
    at most 1,000 are accepted.

    References
    ----------
    .. [1] Westfall and Young (1993). Resampling-based multiple testing.

    Examples
    --------
    >>> import numpy as np
    >>> from skcalib import JointCalibrationTest
    >>> rng = np.random.default_rng(0)
    >>> y = rng.normal(size=(200, 2))
    >>> data = y + rng.normal(size=(200, 2))
    >>> prior = rng.normal(size=(200, 99, 2))
    >>> test = JointCalibrationTest(random_state=0).fit(prior, y, data=data)
    >>> test.findings_[0].kind
    'data_dependent'
    """

    # For the first release's pickles.
    bounds, constraints, exact, tolerance = None, None, False, None

    def __init__(
        self,
        *,
        quantities: Any = None,
        bounds: Any = None,
        exact: bool = False,
        thin: str | int = "auto",
        alpha: float = 0.05,
        n_resamples: str | int = "auto",
        parameter_names: Any = None,
        n_draws: int = 200,
        n_jobs: int | None = None,
        random_state: RandomState = None,
        constraints: Any = None,
        tolerance: float | None = None,
    ) -> None:
        super().__init__(
            quantities=quantities,
            thin=thin,
            alpha=alpha,
            n_resamples=n_resamples,
            parameter_names=parameter_names,
            n_draws=n_draws,
            n_jobs=n_jobs,
            random_state=random_state,
        )
        self.bounds = bounds
        self.exact = exact
        self.constraints = constraints
        self.tolerance = tolerance

    def _prepare(self, X: Any, y: Any, **metadata: Any) -> Members:
        return super()._prepare(X, y, constraints=self.constraints, **metadata)

    @progress_bar("Scoring")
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
        """Return minus the largest standardised statistic over the root of n_sims.

        It needs no `fit`, and takes the same arguments.

        Returns
        -------
        score : float
            At most 0; greater is better. An exact posterior gives about -4 over the
            root of n_sims, so compare scores of equally many simulations.
        """
        rng = make_rng(self.random_state, "joint")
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
        names, pool, _, reduced, *_ = self._gather(members, Examiner(0, 0), rng)
        engine = Resampler(len(pool.values), pool.n_candidates, 0, rng)
        tally, _, _ = compute_statistics(pool, reduced, names, engine)
        return -tally.largest / float(np.sqrt(len(pool.values)))

    def plot(
        self,
        kind: str = "summary",
        *,
        parameters: Any = None,
        max_panels: int = 6,
        figure: Any = None,
        ax: Any = None,
        label: str | None = None,
    ) -> ReportDisplay | RecoveryDisplay | ErrorDisplay:
        """Draw a summary, the estimates against the truths, or the errors.

        Parameters
        ----------
        kind : {"summary", "recovery", "errors"}, default="summary"
            The evidence, the coverage and the ranks; each fit's estimate against its
            truth; or the errors against the feature of a "data_dependent" finding.
        parameters : str or list of str, default=None
            Names of what to show, in order; "beta" stands for ``beta[0]`` and the
            rest. By default the worst, or those that ``ax`` already shows.
        max_panels : int, default=6
            Largest number of parameters that get a panel.
        figure : Figure or SubFigure, default=None
            Where to draw the summary; by default a new figure.
        ax : Axes or array of Axes, default=None
            Where to draw the other kinds, one for each panel.
        label : str, default=None
            Their name in the legend, to tell apart plots on the same axes.

        Returns
        -------
        display : ReportDisplay, RecoveryDisplay or ErrorDisplay
            The values drawn, with ``figure_`` and ``ax_``.
        """
        check_is_fitted(self, "report_")
        return self.report_.plot(
            kind,
            parameters=parameters,
            max_panels=max_panels,
            figure=figure,
            ax=ax,
            label=label,
        )

    def _gather(
        self, members: Members, examiner: Examiner, rng: np.random.Generator
    ) -> tuple[list[str], Pool, Array, Reduced, Array, Array]:
        _PARAMETERS.check(len(members.names), "The joint test")
        quantities = check_quantities(self.quantities, members)
        names = column_names(members, quantities)
        rows = members.prior_rows(rng)
        pool, picks, sd = examiner.gather(members, quantities, rng, self.n_jobs)
        kept = members.data
        if len(rows) < members.n_sims:
            pool, picks = pool.subset(rows), picks[rows]
            kept = None if kept is None else kept[rows]
        labels = members.data_form.columns if members.data_form else None
        labels = None if labels is None else [f"data[{label!r}]" for label in labels]
        return names, pool, picks, reduce_data(kept, labels, len(rows)), sd, rows

    def _check_settings(self) -> int:
        """Return the number of resamples."""
        if not isinstance(self.exact, bool | np.bool_):
            raise ValueError(f"exact must be True or False; got {self.exact!r}.")
        check_tolerance(self.tolerance)
        check_thin(self.thin)
        return self._n_resamples()

    def _check_support(self, theta: Array, names: list[str]) -> None:
        """Refuse what a fit would, given only the truths."""
        _PARAMETERS.check(len(names), "The joint test")
        read_bounds(self.bounds, names)
        read_constraints(self.constraints, names, check_bounds(None, len(names)), theta)

    def _tolerance_test(self, n_params: int) -> ToleranceTest | None:
        if self.tolerance is None:
            return None
        return ToleranceTest(float(self.tolerance), self.alpha, n_params)

    @progress_bar("Testing")
    def _fit(self, X: Any, y: Any, **metadata: Any) -> Members:
        examiner = Examiner(self.alpha, self._check_settings())
        rng = make_rng(self.random_state, "joint")
        members = self._prepare(X, y, **metadata)
        answer = None
        if tolerance := self._tolerance_test(len(members.names)):
            answer = tolerance.look(members, make_rng(self.random_state, "tolerance"))
        self._describe(members, self._look(members, examiner, rng), answer, rng)
        return members

    def _look(
        self, members: Members, examiner: Examiner, rng: np.random.Generator
    ) -> Look:
        accounts = []
        if (leaks := find_leaks(members, self.bounds)) is not None:
            accounts.append(account_of_leaks(leaks, members.names))
        if breaks := find_breaks(members):
            accounts.append(account_of_breaks(breaks, members.names))
        names, pool, picks, reduced, sd, rows = self._gather(members, examiner, rng)
        constant = members.note_constant(pool.low, pool.high, names)
        n_params = len(members.names)
        # Constants have no error to test or explain; they stay only if all are such.
        kept = ~constant
        kept[:n_params] |= constant[:n_params].all()
        columns = np.flatnonzero(kept[:n_params])
        if not kept.all():
            pool, names = pool.select(kept), [names[j] for j in np.flatnonzero(kept)]
        verdict = examiner.test(pool, reduced, names, rng)
        gathered = names, pool, picks, reduced, sd, rows
        return Look(verdict, accounts, *gathered, columns, constant)

    def _describe(
        self,
        members: Members,
        look: Look,
        answer: Acceptance | None,
        rng: np.random.Generator,
    ) -> None:
        """Explain a look, and store the results."""
        verdict, accounts, names, pool, picks, reduced, sd, rows, columns, constant = (
            look
        )
        n_resamples, n_params = self._n_resamples(), len(members.names)
        # An exact posterior never leaks, so this spends none of the error rate.
        proof = {"bounds": 1 / (n_resamples + 1)} if accounts else {}
        self._store_verdict(members, proof.get("bounds", verdict.pvalue))
        fits = describe_fits(members, members.paired.stats)
        members.notes[:0] = fits.notes()
        adviser = Adviser(
            exact=bool(self.exact),
            n_draws=members.given.shape[1],
            data_size=0 if members.data is None else members.data[0].size,
            weighted=members.weight is not None,
            n_unconverged=fits.n_unconverged,
            constrained=bool(members.constraints),
        )
        draws = some_draws(members.given)[..., columns]
        explainer = Explainer(
            verdict, pool, picks, reduced, names, self.alpha, rng, draws, adviser
        )
        self.findings_, errors = explain(explainer, fits, rows, members.names)
        if self.findings_ and members.probability is not None:
            text = (
                "The findings describe the draws reweighted by log_ratio, in which a "
                "wrong width can show as a bias, and a large bias as data_dependent."
            )
            members.notes.append(Note(text, "proposal"))
        for kind, js, effect, topic in reversed(accounts):
            named, fields = [members.names[j] for j in js], effect._asdict()
            first = Finding(kind, named, self.pvalue_, advice=adviser(topic), **fields)
            self.findings_.insert(0, first)

        n_tested = len(pool.values)
        level, covered = central_coverage(pool)
        # A fit with too few draws to resolve the level would give just that level.
        n_kept = members.n_kept[rows]
        covered = covered[n_kept >= min(round(2 / (1 - level)) - 1, n_kept.max())]
        variance = prior_variance(members.theta, members.weight)
        contracted = contraction(sd, variance)
        ranks = random_ranks(pool.low[:, 0], pool.high[:, 0], pool.n_members, rng)
        energy, prior_energy = energy_beside_prior(members, rng)
        detectable = detectable_faults(verdict, n_tested, members, columns, rng)

        def by_parameter(values: Array) -> Array:
            full = np.full(n_params, np.nan)
            full[columns] = values
            return np.where(constant[:n_params], np.nan, full)

        coverage = by_parameter(covered.mean(axis=0))
        self.report_ = Report(
            pvalue=self.pvalue_,
            alpha=self.alpha,
            findings=self.findings_,
            notes=members.notes,
            limits=limits(detectable, n_tested, members),
            parameter_names=members.names,
            level=level,
            coverage=coverage,
            coverage_interval=wilson_interval(coverage, len(covered), 0.05),
            contraction=np.average(contracted, axis=0, weights=members.weight),
            energy_score=energy,
            prior_energy_score=prior_energy,
            _shape=members.given.shape,
            _smallest_pvalue=1 / (n_resamples + 1),
            _aspects=proof | verdict.by_aspect(),
            _columns=names,
            _counts=rank_counts(ranks, pool.n_members),
            _band_seed=draw_seed(rng),
            _fits=fits.table(),
            _strengths=None if proof else verdict.strength_by_aspect(),
            _detectable={
                f"detectable_{kind}": by_parameter(getattr(detectable, kind))
                for kind in ("bias", "too_narrow", "too_wide")
            },
            _estimates=estimates(members),
            _errors=None if errors is None else errors._asdict(),
            tolerance=self.tolerance,
            _acceptance=answer,
        )
