"""Test that a likelihood integrates to 1, and that a ratio has mean 1."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import ndtri
from scipy.stats import binom

from skcalib._core.limits import progress_bar
from skcalib._core.random import make_rng
from skcalib._core.result import CheckResult
from skcalib._core.settings import check_alpha, check_count
from skcalib._core.typing import Array, RandomState
from skcalib.interop import as_prior
from skcalib.plot import normal_display
from skcalib.surrogates._inputs import (
    check_logs,
    check_points,
    check_same_shape,
    check_table,
    check_values,
    evaluate,
    in_order,
)
from skcalib.surrogates._means import MeanTest, bridge_test, unit_mean_test
from skcalib.surrogates._proposal import DataProposal, is_continuous

_MIN_ROWS = 20


@progress_bar("Testing")
def normalization_test(
    log_likelihood: Callable[..., Any],
    data: Any,
    theta: Any,
    *,
    proposal: Any = None,
    n_draws: int = 20_000,
    alpha: float = 0.05,
    random_state: RandomState = None,
) -> CheckResult:
    """Test that a likelihood integrates to 1 over the data, by importance sampling.

    It finds a lost Jacobian or constant. The p-value is asymptotic and somewhat
    conservative. The default proposal misses a mode that is too rare to show in
    ``data``, so a shortfall below about 4 / n is no evidence. Mass that a given
    proposal misses counts as lost. Past a few dozen features the weights are often too
    uneven to tell, which gives a warning.

    Parameters
    ----------
    log_likelihood : callable
        ``log_likelihood(data, theta) -> (m,)``, for m rows of data and of theta. It
        must be -inf outside the data's support.
    data : array-like of shape (n, ...)
        Data simulated at ``theta``. They give the shape of a data set, and the default
        proposal is fitted to them.
    theta : array-like of shape (n_params,)
        The parameters.
    proposal : distribution, or list of distributions, default=None
        A law of the flattened data with a density, in any form that `simulate` takes a
        prior. Discrete data need one. The default is a mixture of Student laws.
    n_draws : int, default=20_000
        The number of draws from the proposal.
    alpha : float, default=0.05
        The significance level.
    random_state : int, Generator or None, default=None
        Seeds the proposal.

    Returns
    -------
    result : CheckResult
        ``effect`` is the integral minus 1. ``details`` holds the integral as ``"mean"``
        and its ``"stderr"``.
    """
    alpha, point = check_alpha(alpha), _one_point(theta)
    n_draws = check_count(n_draws, "n_draws", minimum=100)
    rng = make_rng(random_state, "normalization")
    rows = check_table(data, "data", _MIN_ROWS if proposal is None else 1)
    flat = rows.reshape(len(rows), -1)
    law = (
        DataProposal(flat, rng) if proposal is None else as_prior(proposal, "proposal")
    )
    draws = law.sample(n_draws, rng)
    if draws.shape[1] != flat.shape[1]:
        raise ValueError(
            f"proposal must be a law of the {flat.shape[1]} features of a data set; it "
            f"draws {draws.shape[1]}."
        )
    logs = _logs(
        log_likelihood, "log_likelihood", draws.reshape(-1, *rows.shape[1:]), point
    )
    found = unit_mean_test(
        logs - law.log_prob(draws), "Raise n_draws, or pass a closer proposal."
    )
    if proposal is None and found.mean < 1:
        at_data = _logs(log_likelihood, "log_likelihood", rows, point)
        n_missed = _count_unreached(flat, at_data, n_draws, rng)
        # The chance of so few such rows, if the whole shortfall were out of reach.
        unseen = 2 * float(binom.cdf(n_missed, len(flat), 1 - found.mean))
        if unseen > found.pvalue:
            text = (
                f"With {len(flat)} rows of data the proposal may have missed so much "
                "mass. Add rows, or pass a proposal."
            ) * (unseen > alpha >= found.pvalue)
            caveat = f"{found.caveat} {text}".strip()
            found = found._replace(pvalue=min(unseen, 1.0), caveat=caveat)
    return _result("Normalization test", "The likelihood's integral", found, alpha)


def _count_unreached(
    data: Array, log_density: Array, n_draws: int, rng: np.random.Generator
) -> int:
    """Count the rows that a proposal fitted to the other half would hardly reach."""
    halves, count = np.array_split(rng.permutation(len(data)), 2), 0
    for fitted, held in (halves, halves[::-1]):
        if not is_continuous(data[fitted]):
            count += len(held)
            continue
        law = DataProposal(data[fitted], rng)
        # One draw of such a weight would move the integral by 1%.
        log_weight = log_density[held] - law.log_prob(data[held])
        count += int(np.sum(log_weight > np.log(n_draws / 100)))
    return count


@progress_bar("Testing")
def ratio_mean_test(
    log_ratio: Any,
    data: Any = None,
    theta: Any = None,
    *,
    marginal: Any = None,
    alpha: float = 0.05,
) -> CheckResult:
    """Test that the ratio p(x | theta) / p(x) has mean 1 over marginal data.

    The p-value is asymptotic. With ``marginal`` alone it is conservative, and a sharp
    ratio has so long a tail that only a mean above 1 can be detected, which gives a
    warning. With ``data`` too, a bridge between both samples avoids the tail; a ratio
    of the wrong shape can then fail even if its mean is 1.

    A factor that depends on the data alone leaves a posterior unchanged, and some
    training losses leave it free. Such ratios fail here though their posteriors may
    be right.

    Parameters
    ----------
    log_ratio : callable or array-like of shape (n_marginal,)
        ``log_ratio(data, theta) -> (m,)``, for m rows of data and of theta; or its
        values at marginal data, which need no other argument.
    data : array-like of shape (n, ...), default=None
        Data simulated at ``theta``.
    theta : array-like of shape (n_params,), default=None
        The parameters.
    marginal : array-like of shape (n_marginal, ...), default=None
        Other data, simulated from the prior that the ratio was trained for.
    alpha : float, default=0.05
        The significance level.

    Returns
    -------
    result : CheckResult
        ``effect`` is the mean minus 1. ``details`` holds the ``"mean"`` and its
        ``"stderr"``.

    References
    ----------
    Bennett (1976). Efficient estimation of free energy differences from Monte Carlo
    data.
    """
    alpha = check_alpha(alpha)
    remedy = "Add marginal rows, or pass a function and data simulated at theta."
    if not callable(log_ratio):
        logs = check_values(log_ratio, "log_ratio", 1, data, theta, marginal)
        found = unit_mean_test(check_logs(logs, "log_ratio"), remedy)
        return _result("Ratio mean test", "The ratio's mean", found, alpha)
    point = _one_point(theta)
    others = check_table(in_order(marginal, data, "marginal"), "marginal", _MIN_ROWS)
    logs = _logs(log_ratio, "log_ratio", others, point)
    if data is None:
        found = unit_mean_test(logs, remedy)
    else:
        rows = check_table(data, "data", _MIN_ROWS)
        check_same_shape(rows, others, "data and marginal")
        found = bridge_test(logs, _logs(log_ratio, "log_ratio", rows, point))
    return _result("Ratio mean test", "The ratio's mean", found, alpha)


def _one_point(theta: Any) -> Array:
    points = check_points(theta, "theta")
    if len(points) > 1:
        raise ValueError(
            f"theta must be one vector (n_params,); got shape {points.shape}. Test "
            "each point on its own."
        )
    return points


def _logs(function: Callable[..., Any], name: str, data: Array, point: Array) -> Array:
    theta = np.broadcast_to(point, (len(data), point.shape[1]))
    return check_logs(evaluate(function, name, data, theta), name)


def _result(name: str, subject: str, found: MeanTest, alpha: float) -> CheckResult:
    reading = f"{subject} is {found.mean:.4g} +- {found.stderr:.2g} (1 if exact)."
    z = np.copysign(ndtri(found.pvalue / 2), found.mean - 1)
    return CheckResult(
        name=name,
        pvalue=found.pvalue,
        effect=found.mean - 1,
        alpha=alpha,
        details={"mean": found.mean, "stderr": found.stderr},
        reading=f"{reading} {found.caveat}".strip(),
        display=normal_display(z, statistic=f"{subject.lower()} against 1 (z)"),
    )
