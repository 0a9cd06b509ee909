"""Test the likelihood-ratio statistic against its asymptotic chi-squared law."""

import warnings
from typing import Any

import numpy as np
from scipy.stats import chi2, ks_1samp

from skcalib._core.result import CheckResult
from skcalib._core.settings import check_alpha, check_count
from skcalib._core.typing import Array
from skcalib.plot import QuantileDisplay
from skcalib.surrogates._derivatives import maximise, whitener
from skcalib.surrogates._inputs import check_logs, check_pairs, check_values
from skcalib.surrogates._score import as_objective, numerical_scores

_MIN_SETS = 20
_MAX_PARAMS = 100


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

    The law is asymptotic (Wilks, 1938): even an exact likelihood fails if it is far
    from normal in shape, or peaks at a bound. Raise ``n_replicates`` until that cannot
    be the cause; a surrogate's bias then shows more, not less.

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
    alpha, caveat = check_alpha(alpha), ""
    df = None if df is None else check_count(df, "df")
    if callable(log_likelihood):
        size = check_count(n_replicates, "n_replicates")
        statistics, rank, n_stuck = _statistics(log_likelihood, data, theta, size)
        df = df or rank
        if n_stuck > 0.02 * len(statistics):
            caveat = (
                f" No maximum was found for {n_stuck} of {len(statistics)} statistics: "
                "the likelihood is rough, or peaks at a bound or far away, so the "
                "chi-squared law may not apply. Raise n_replicates."
            )
            warnings.warn(caveat.strip(), stacklevel=2)
    else:
        statistics = check_values(log_likelihood, "log_likelihood", 1, data, theta)
        check_logs(statistics, "The statistic", finite=True)
    if df is None:
        raise ValueError("With computed statistics, pass df, the number of parameters.")
    law, total, mean = chi2(df), chi2(df * len(statistics)), float(statistics.mean())
    of_mean = 2 * min(total.cdf(statistics.sum()), total.sf(statistics.sum()))
    of_law = ks_1samp(statistics, law.cdf).pvalue
    coverage = float(np.mean(statistics <= law.isf(alpha)))
    return CheckResult(
        name="Likelihood-ratio test",
        pvalue=float(np.clip(2 * min(of_mean, of_law), 1e-300, 1)),
        effect=mean / df - 1,
        alpha=alpha,
        details={"mean": mean, "df": float(df), "coverage": coverage},
        reading=(
            f"The statistic has mean {mean:.3g} ({df} if exact), and "
            f"{100 * (1 - alpha):g}% confidence regions cover {coverage:.1%}.\nThe law "
            f"is asymptotic: with few replicates an exact likelihood can fail.{caveat}"
        ),
        display=QuantileDisplay(
            law.ppf((np.arange(len(statistics)) + 0.5) / len(statistics)),
            np.sort(statistics),
            law=f"chi-squared, {df} df",
            statistic="likelihood-ratio statistic",
        ),
    )


def _statistics(
    log_likelihood: Any, data: Any, theta: Any, size: int
) -> tuple[Array, int, int]:
    """Return the statistics, the rank of the information, and how many got stuck."""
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
    gain, converged = maximise(objective, theta, steps, scores)
    return 2 * gain, rank, int(np.sum(~converged))
