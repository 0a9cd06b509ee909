"""Rank several approximations of the same posteriors."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

from skcalib._core.extras import import_extra
from skcalib._core.limits import progress_bar
from skcalib._core.random import make_rng
from skcalib._core.settings import check_alpha
from skcalib._core.text import text_frame
from skcalib._core.typing import Array, RandomState
from skcalib._core.weights import effective_size
from skcalib.calibration._stacking.inputs import by_method, read_candidates
from skcalib.calibration._stacking.kernel_score import MIN_DRAWS, kernel_losses
from skcalib.calibration._stacking.report import doubts
from skcalib.calibration._stacking.weights import KernelScore, mean_difference
from skcalib.diagnostics import MIN_SIMS, Report, Section, as_html, as_text, diagnose


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Comparison:
    """Approximations ranked by a proper score; `compare` makes it. Print it to read it.

    Every array follows ``ranking``.

    Attributes
    ----------
    ranking : list of str or int
        The methods, the best first.
    scoring : {"kernel", "log"}
        The score. Kernel scores can be compared only within one comparison.
    scores : ndarray of shape (n_methods,)
        The mean scores; greater is better.
    differences : ndarray of shape (n_methods, n_methods)
        The score of a row's method minus that of a column's.
    stderr : ndarray of shape (n_methods, n_methods)
        Their paired standard errors; NaN beside a log score of minus infinity.
    worse : ndarray of shape (n_methods,)
        Whether a method is shown to be worse than the first. The chance that this is
        said of any method that is as good as the best is about ``alpha`` at most.
    alpha : float
        The significance level.
    reports : dict of str or int to Report
        What `diagnose` says of each method.
    notes : list of str
        What makes the ranking unsafe.
    """

    ranking: list[str | int]
    scoring: str
    scores: Array
    differences: Array
    stderr: Array
    worse: Array
    alpha: float
    reports: dict[str | int, Report]
    notes: list[str]

    @property
    def best(self) -> str | int:
        """The method with the greatest score."""
        return self.ranking[0]

    def to_frame(self) -> Any:
        """Return a table with a row for each method, the best first.

        Returns
        -------
        table : DataFrame
            ``score``; the ``difference`` to the best, its ``stderr`` and ``worse``;
            and ``passed``, ``pvalue`` and the first ``finding`` of `diagnose`.
        """
        pandas = import_extra("pandas", extra="pandas")
        reports = self.reports.values()
        table = {
            "score": self.scores,
            "difference": self.differences[:, 0],
            "stderr": self.stderr[:, 0],
            "worse": self.worse,
            "passed": [report.passed for report in reports],
            "pvalue": [report.pvalue for report in reports],
            "finding": [r.findings[0].kind if r.findings else None for r in reports],
        }
        index = pandas.Index(self.ranking, name="method")
        return text_frame(pandas.DataFrame(table, index))

    def _sections(self) -> list[Section]:
        table = [["method", "score", "difference", "std. error", "diagnose"]]
        for k, (method, report) in enumerate(self.reports.items()):
            verdict = "passed" if report.passed else "FAILED"
            verdict += f" (p = {report.pvalue:.2g})"
            verdict += f": {report.findings[0].kind}" if report.findings else ""
            gap = [f"{self.differences[k, 0]:.3f}", f"{self.stderr[k, 0]:.3f}"]
            gap = gap if k else ["", ""]
            table.append([str(method), f"{self.scores[k]:.3f}", *gap, verdict])
        tied = [repr(self.ranking[k]) for k in np.flatnonzero(~self.worse)[1:]]
        reading = (
            f"{self.best!r} leads, but is not clearly better than {', '.join(tied)}"
            if tied
            else f"{self.best!r} is clearly the best"
        )
        lines = [f"{reading} (alpha = {self.alpha:g})."]
        if not self.reports[self.best].passed:
            lines.append(f"It fails diagnose; see reports[{self.best!r}].")
        heading = f"Ranked by {self.scoring} score; greater is better"
        return [Section(heading, [*lines, *self.notes], table=table)]

    def __repr__(self) -> str:
        return as_text(self._sections())

    def _repr_html_(self) -> str:
        return as_html(self._sections())


@progress_bar("Comparing")
def compare(
    X: Any,
    y: Any,
    *,
    data: Any = None,
    log_prob_true: Any = None,
    sample_weight: Any = None,
    parameter_names: Any = None,
    alpha: float = 0.05,
    n_jobs: int | None = None,
    random_state: RandomState = None,
) -> Comparison:
    """Rank several approximations of the same posteriors, and diagnose each.

    The score is proper, so on average the exact posterior comes first. With
    ``log_prob_true`` it is the log score. Otherwise it is a kernel score of the draws,
    on the scale of each posterior, which sees ridges, modes and one scale among many
    and does not favour a method for having more draws.

    Parameters
    ----------
    X : dict, or array-like of shape (n_sims, n_methods, n_draws, n_params)
        For each method, draws (n_sims, n_draws, n_params) in any container that
        `as_draws` takes; ``n_draws`` may differ, and is at least 4.
    y : array-like of shape (n_sims, n_params)
        The true parameters, of simulations on which no method was trained.
    data : array-like of shape (n_sims, ...), default=None
        The simulated data, for `diagnose`.
    log_prob_true : dict or array-like of shape (n_sims, n_methods), default=None
        Each method's normalised log density at ``y``, all on the same scale.
    sample_weight : array-like of shape (n_sims,), default=None
        Prior over proposal density, if ``y`` came from a proposal.
    parameter_names : list of str, default=None
        By default the names in ``y``, else ``theta[0]`` and so on.
    alpha : float, default=0.05
        The significance level of the differences together, and of each verdict.
    n_jobs : int, default=None
        Number of joblib workers for `diagnose`.
    random_state : int, Generator or RandomState, default=None
        Seeds the choice of the draws that are scored, and `diagnose`.

    Returns
    -------
    comparison : Comparison
        Print it, or use ``best``, ``ranking``, ``reports`` and ``to_frame``.

    See Also
    --------
    StackingCalibrator : Mix the approximations.

    Examples
    --------
    >>> import numpy as np
    >>> from skcalib import compare
    >>> rng = np.random.default_rng(0)
    >>> y = rng.normal(size=(300, 2))
    >>> narrow, exact = rng.normal(0, 0.5, (300, 99, 2)), rng.normal(size=(300, 40, 2))
    >>> compare({"narrow": narrow, "exact": exact}, y, random_state=0).ranking
    ['exact', 'narrow']
    """
    alpha, rng = check_alpha(alpha), make_rng(random_state, "compare")
    data = list(data) if isinstance(data, Iterator) else data
    candidates = read_candidates(
        by_method(X),
        y,
        parameter_names=parameter_names,
        min_sims=MIN_SIMS,
        min_draws=MIN_DRAWS,
    )
    methods = candidates.methods
    draws, theta, share, rows = candidates.weighted(sample_weight)
    has_densities = log_prob_true is not None
    log_prob = candidates.log_prob(log_prob_true, rows) if has_densities else None
    if log_prob is not None and np.isneginf(log_prob).any(axis=0).all():
        raise ValueError(
            "Every method has a density of 0 at some truth, so the log score cannot "
            "rank them. Leave log_prob_true out, to score the draws alone."
        )
    by_draws = KernelScore(kernel_losses(draws, theta, rng))
    scores = by_draws.of_methods() if log_prob is None else log_prob
    order = np.argsort(-(share @ scores), kind="stable")
    differences, stderr, worse = _paired_differences(scores[:, order], share, alpha)
    chosen = np.eye(len(methods))[order[0]] if has_densities else None
    reports = {
        methods[k]: diagnose(
            candidates.paired[k],
            y,
            data=data,
            sample_weight=sample_weight,
            alpha=alpha,
            n_jobs=n_jobs,
            random_state=random_state,
        )
        for k in order
    }
    return Comparison(
        ranking=list(reports),
        scoring="log" if has_densities else "kernel",
        scores=share @ scores[:, order],
        differences=differences,
        stderr=stderr,
        worse=worse,
        alpha=alpha,
        reports=reports,
        notes=doubts(by_draws, chosen, share, methods),
    )


def _paired_differences(
    scores: Array, share: Array, alpha: float
) -> tuple[Array, Array, Array]:
    """Return all differences, their errors, and which methods trail the first."""
    n_methods = scores.shape[1]
    pairs = [[mean_difference(a, b, share) for b in scores.T] for a in scores.T]
    differences, stderr = np.array(pairs).transpose(2, 0, 1)
    # Any ordered pair could have come out as the first and another.
    n_pairs = n_methods * (n_methods - 1)
    z = -stdtrit(max(effective_size(share) - 1, 1), alpha / n_pairs)
    gaps = differences[0]
    return differences, stderr, np.isposinf(gaps) | (gaps > z * stderr[0])
