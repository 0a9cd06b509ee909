"""Test the likelihood-ratio statistic against its asymptotic chi-squared law."""

from typing import Any

import numpy as np
from scipy.stats import chi2, kstwo

from skcalib._core.limits import progress_bar
from skcalib._core.notes import warn
from skcalib._core.result import CheckResult
from skcalib._core.settings import check_alpha, check_count
from skcalib._core.typing import Array
from skcalib.plot import QuantileDisplay
from skcalib.surrogates._derivatives import maximise, whitener
from skcalib.surrogates._inputs import check_logs, check_pairs, check_values
from skcalib.surrogates._score import as_objective, numerical_scores

_MIN_SETS = 20
_MAX_PARAMS = 100
# Beyond these, exact likelihoods fail too often; see benchmarks/awkward_draws.py.
_MAX_STUCK, _MAX_SLACK = 0.02, 0.5


@progress_bar("Testing")
def likelihood_ratio_test(
    log_likelihood: Any,
    data: Any = None,
    theta: Any = None,
    *,
    n_replicates: int = 1,
    df: int | None = None,
    alpha: float = 0.05,
) -> CheckResult:
    """Test that twice the log likelihood ratio at the truth is chi-squared.

    The statistic is 2 (max log L - log L(theta)), with the maximum found by climbing
    from theta. It is too large if the surrogate is biased or too sharp, and too small
    if it is too flat. A log ratio gives the same statistic as its likelihood.

    The law is asymptotic (Wilks, 1938), and exact only for a quadratic log likelihood.
    The p-value allows for the error that the departure from a quadratic can cause, and
    for discrete data. If that error is too large, or the likelihood peaks at a bound,
    there is a warning and no verdict. Raise ``n_replicates`` then; a surrogate's bias
    shows more, not less. Computed statistics get the allowance for ties only.

    Parameters
    ----------
    log_likelihood : callable or array-like of shape (n,)
        ``log_likelihood(data, theta) -> (m,)``, for m rows of data and of theta, and
        -inf or NaN where theta is not allowed; or the statistics, with ``df``.
    data : array-like of shape (n * n_replicates, ...), default=None
        Data simulated at ``theta``.
    theta : array-like of shape (n_params,), default=None
        The parameters, at most 100. With ``n_replicates=1`` each row may have its own.
    n_replicates : int, default=1
        The number of rows whose log likelihoods are summed into one statistic.
    df : int, default=None
        The degrees of freedom; by default, the number of directions in theta that the
        likelihood depends on.
    alpha : float, default=0.05
        The significance level.

    Returns
    -------
    result : CheckResult
        ``effect`` is the mean statistic over ``df``, minus 1. ``details`` holds that
        ``"mean"``, ``"df"`` and the ``"coverage"`` of 1 - alpha confidence regions.
        The p-value joins tests of the mean and of the whole law.

    References
    ----------
    Wilks (1938). The large-sample distribution of the likelihood ratio for testing
    composite hypotheses.
    """
    alpha, slack, stuck = check_alpha(alpha), 0.0, 0.0
    df = None if df is None else check_count(df, "df")
    if callable(log_likelihood):
        size = check_count(n_replicates, "n_replicates")
        statistics, rank, slack, stuck = _statistics(log_likelihood, data, theta, size)
        df = df or rank
    else:
        statistics = check_values(log_likelihood, "log_likelihood", 1, data, theta)
        check_logs(statistics, "The statistic", finite=True)
    if df is None:
        raise ValueError("With computed statistics, pass df, the number of parameters.")
    law, mean = chi2(df), float(statistics.mean())
    pvalue = _pvalue(statistics, df, slack)
    caveat = f"The law is asymptotic; the p-value allows it an error of {slack:.0%}."
    if stuck > _MAX_STUCK or slack > _MAX_SLACK:
        cause = (
            f"No maximum was found for {stuck:.0%} of the statistics: the likelihood "
            "is rough, or peaks at a bound or far away"
            if stuck > _MAX_STUCK
            else "The log likelihood is far from quadratic"
        )
        pvalue = np.nan
        caveat = (
            f"{cause}. The chi-squared law does not apply, so there is no verdict. "
            "Raise n_replicates, or use score_test."
        )
        warn(caveat, stacklevel=2)
    coverage = float(np.mean(statistics <= law.isf(alpha)))
    return CheckResult(
        name="Likelihood-ratio test",
        pvalue=pvalue,
        effect=mean / df - 1,
        alpha=alpha,
        details={"mean": mean, "df": float(df), "coverage": coverage},
        reading=(
            f"The statistic has mean {mean:.3g} ({df} if exact), and "
            f"{100 * (1 - alpha):g}% confidence regions cover {coverage:.1%}.\n{caveat}"
        ),
        display=QuantileDisplay(
            law.ppf((np.arange(len(statistics)) + 0.5) / len(statistics)),
            np.sort(statistics),
            law=f"chi-squared, {df} df",
            statistic="likelihood-ratio statistic",
        ),
    )


def _pvalue(statistics: Array, df: int, slack: float) -> float:
    """Test the mean and the law, whose scale may be off by a factor of 1 + slack."""
    n, total, factor = len(statistics), statistics.sum(), 1 + slack
    of_mean = 2 * min(chi2.cdf(total * factor, df * n), chi2.sf(total / factor, df * n))
    # The law need only pass through each jump that a tie makes in the ECDF.
    ordered = np.sort(statistics)
    below = np.searchsorted(ordered, ordered * (1 - 1e-6), side="left") / n
    through = np.searchsorted(ordered, ordered * (1 + 1e-6), side="right") / n
    gap = max(
        np.max(below - chi2.cdf(ordered * factor, df)),
        np.max(chi2.cdf(ordered / factor, df) - through),
    )
    of_law = kstwo.sf(gap + 1 / n, n)
    return float(np.clip(2 * min(of_mean, of_law), 1e-300, 1))


def _slack(statistics: Array, linear: Array, rank: int) -> float:
    """Bound the relative error of the chi-squared law, which is Bartlett's factor.

    For a quadratic log likelihood the statistic equals ``linear``, the score times the
    step to the maximum, however biased or sharp it is. The mean square of their
    difference falls as 1 / n_replicates, as that error does.
    """
    difference = np.abs(linear - statistics)
    # A maximum at infinity, as for a count of 0, must not rule the mean.
    difference = np.minimum(difference, np.quantile(difference, 0.95))
    scale = max(statistics.mean() / rank, 1)
    # For Poisson and exponential data this is about twice the error itself.
    return float(2 * np.mean(difference**2) / (rank * scale**3))


def _statistics(
    log_likelihood: Any, data: Any, theta: Any, size: int
) -> tuple[Array, int, float, float]:
    """Return the statistics, the information's rank, `_slack`, and the share stuck."""
    pairs = check_pairs(data, theta, _MIN_SETS * size)
    n, n_params = len(pairs.data) // size, len(pairs.names)
    if n_params > _MAX_PARAMS or n < 2 * n_params:
        raise ValueError(
            f"The test takes at most {_MAX_PARAMS} parameters, with two statistics "
            f"for each; got {n_params} parameters and {n} statistics. Add data, or "
            "hold some parameters fixed inside log_likelihood."
        )
    if size > 1 and np.ptp(pairs.theta, axis=0).any():
        raise ValueError("With n_replicates above 1, theta must be one vector.")
    sets = pairs.data[: n * size].reshape(n, size, *pairs.data.shape[1:])
    objective, theta = as_objective(log_likelihood, sets), pairs.theta[:n]
    scores, steps = numerical_scores(objective, pairs._replace(theta=theta))
    rank = whitener(scores).shape[1]
    if not rank:
        raise ValueError("log_likelihood does not depend on theta at these data.")
    best, gain, converged = maximise(objective, theta, steps, scores)
    slack = _slack(2 * gain, np.vecdot(scores, best - theta), rank)
    return 2 * gain, rank, slack, float(np.mean(~converged))
