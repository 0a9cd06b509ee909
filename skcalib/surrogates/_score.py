"""Test that the score, the gradient of the log likelihood, has mean 0."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import ndtri
from scipy.stats import chi2

from skcalib._core.limits import progress_bar
from skcalib._core.result import CheckResult, listing
from skcalib._core.settings import check_alpha
from skcalib._core.text import printable
from skcalib._core.typing import Array
from skcalib._core.validation import check_names
from skcalib.plot import CheckDisplay, quantile_grid
from skcalib.surrogates._derivatives import Objective, find_steps, gradients, whitener
from skcalib.surrogates._inputs import (
    Pairs,
    check_logs,
    check_pairs,
    check_values,
    evaluate,
)

_ROWS_A_PARAMETER = 5
# The unseen score that is allowed for, in units of the gap between both tails' lengths.
_UNSEEN = 2.0


@progress_bar("Testing")
def score_mean_test(
    log_likelihood: Any,
    data: Any = None,
    theta: Any = None,
    *,
    gradient: bool = False,
    alpha: float = 0.05,
) -> CheckResult:
    """Test that a surrogate's score has mean 0 over the simulator's data.

    Otherwise its maximum lies away from the true parameters, however many data there
    are. A log ratio has the same score as its likelihood, so either will do. The
    p-value is asymptotic, and conservative for skewed scores. It needs a support that
    does not move with theta. A likelihood that is only too sharp or too flat passes;
    see `likelihood_ratio_test`.

    Parameters
    ----------
    log_likelihood : callable or array-like of shape (n, n_params)
        ``log_likelihood(data, theta) -> (m,)``, for m rows of data and of theta, which
        is differentiated numerically; or the scores, which need no other argument.
    data : array-like of shape (n, ...), default=None
        Data simulated at ``theta``.
    theta : array-like of shape (n_params,) or (n, n_params), default=None
        One parameter vector, or one for each row; in that case, errors of opposite
        sign at different parameters can cancel.
    gradient : bool, default=False
        Whether the function returns the score itself, (m, n_params).
    alpha : float, default=0.05
        The significance level.

    Returns
    -------
    result : CheckResult
        ``details`` holds each parameter's mean score over its root mean square, and
        ``effect`` the length of that vector with correlations removed. It is roughly
        the bias, in standard errors of an estimate from one data set.

    References
    ----------
    Cranmer, Brehmer and Louppe (2020). The frontier of simulation-based inference.
    """
    alpha = check_alpha(alpha)
    if callable(log_likelihood):
        pairs = check_pairs(data, theta, 20)
        names = pairs.names
        if gradient:
            scores = evaluate(log_likelihood, "the score", *pairs[:2], names=names)
        else:
            objective = as_objective(log_likelihood, pairs.data[:, None])
            scores = numerical_scores(objective, pairs)[0]
    else:
        scores = check_values(log_likelihood, "log_likelihood", 2, data, theta)
        names = check_names(log_likelihood, None, scores.shape[1])
    n = len(check_logs(scores, "The score", finite=True))
    if n < _ROWS_A_PARAMETER * len(names):
        raise ValueError(
            f"With {len(names)} parameters the test needs at least "
            f"{_ROWS_A_PARAMETER * len(names)} data sets; got {n}."
        )
    _check_variation(scores, names)
    mean, widened = (s.mean(axis=0) @ whitener(s) for s in (scores, _widen(scores)))
    statistic = float(min(n * mean @ mean, (n + 1) * widened @ widened))
    law = chi2(max(len(mean), 1))
    each = [float(np.sum(s.mean() * np.abs(whitener(s[:, None])))) for s in scores.T]
    details = dict(zip(names, each, strict=True))
    limit = float(-ndtri(alpha / 2 / len(names)) / np.sqrt(n))
    pvalue, effect = max(float(law.sf(statistic)), 1e-300), float(np.linalg.norm(mean))
    reading = (
        f"The mean score is {effect:.2g} of its own spread; chance alone gives about "
        f"{np.sqrt(len(mean) / n):.2g}."
    )
    biased = [name for name in names if abs(details[name]) > limit]
    if biased and pvalue <= alpha:
        reading += f" It is not 0 for {listing(biased)}."
    return CheckResult(
        name="Score mean test",
        pvalue=pvalue,
        effect=effect,
        alpha=alpha,
        details=details,
        reading=reading,
        display=CheckDisplay(
            law.ppf(quantile_grid()),
            statistic,
            statistic="score statistic",
            parts=details,
            unit="mean score / root mean square",
            limit=limit,
        ),
    )


def _check_variation(scores: Array, names: list[str]) -> None:
    stuck = np.ptp(scores, axis=0) < 1e-9 * np.abs(scores[0])
    if stuck.any():
        name = printable(names[np.argmax(stuck)])
        raise ValueError(
            f"The score of {name} is the same, and not 0, for all "
            f"{len(scores)} data sets. If it changes only with a rare event, add data. "
            "Otherwise the data's support moves with that parameter, or the likelihood "
            "is not normalised."
        )


def _widen(scores: Array) -> Array:
    """Add a row that stands for the unseen end of each score's longer tail.

    A sample that misses that end has both a mean far from 0 and a small spread, so a
    scale parameter's score would raise several times too many false alarms.
    """
    mean = scores.mean(axis=0)
    back = (mean - scores) * np.sign(mean)  # Positive on the side that leads to 0.
    unseen = _UNSEEN * (back.max(axis=0) + back.min(axis=0))
    row = -np.sign(mean) * np.clip(unseen, 0, len(scores) * np.abs(mean))
    return np.vstack([scores, row])


def as_objective(log_likelihood: Callable[..., Any], sets: Array) -> Objective:
    """Return the summed log likelihood of data sets (n, n_replicates, ...)."""

    def objective(theta: Array, rows: Array) -> Array:
        data = sets[rows].reshape(-1, *sets.shape[2:])
        repeated = np.repeat(theta, sets.shape[1], axis=0)
        # Trial steps may leave the support, which is not the user's doing.
        with np.errstate(all="ignore"):
            terms = evaluate(log_likelihood, "log_likelihood", data, repeated)
            return terms.reshape(len(rows), -1).sum(axis=1)

    return objective


def numerical_scores(objective: Objective, pairs: Pairs) -> tuple[Array, Array]:
    """Return the finite scores at the true parameters, and the steps that gave them."""
    rows = np.arange(len(pairs.theta))
    check_logs(objective(pairs.theta, rows), "log_likelihood", finite=True)
    steps = find_steps(objective, pairs.theta, pairs.names)
    scores = gradients(objective, pairs.theta, rows, steps)
    for shrink in (1e1, 1e2, 1e3):  # A row may lie within a step of a bound.
        near = np.flatnonzero(np.isnan(scores).any(axis=1))
        if len(near):
            scores[near] = gradients(objective, pairs.theta[near], near, steps / shrink)
    return check_logs(scores, "The score", finite=True), steps
