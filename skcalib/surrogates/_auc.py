"""Test a ratio by reweighting: p(x | theta) = p(x) r(x | theta)."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from skcalib._core.limits import progress_bar
from skcalib._core.models import check_classifier
from skcalib._core.parallel import Parallel, delayed, in_turn
from skcalib._core.random import make_rng
from skcalib._core.ranks import normal_scores
from skcalib._core.resampling import pick_candidates
from skcalib._core.result import CheckResult
from skcalib._core.settings import check_alpha, check_n_resamples
from skcalib._core.stages import Stage, staged_folds, staged_test
from skcalib._core.typing import Array, RandomState
from skcalib._core.weights import effective_size
from skcalib.metrics import held_out_scores
from skcalib.plot import normal_display
from skcalib.surrogates._inputs import (
    check_logs,
    check_pairs,
    check_same_shape,
    check_table,
    evaluate,
    in_order,
)

_MIN_ROWS = 20
_MAX_GROUP = 50
_N_CANDIDATES = 16
_MIN_EFFECTIVE = 30


@progress_bar("Testing")
def ratio_auc_test(
    log_ratio: Callable[..., Any],
    data: Any,
    theta: Any,
    *,
    marginal: Any,
    classifier: Any = "auto",
    alpha: float = 0.05,
    n_resamples: int | str = "auto",
    n_jobs: int | None = None,
    random_state: RandomState = None,
) -> CheckResult:
    """Test that marginal data, weighted by the ratio, look like data made at theta.

    Each row of ``data`` is hidden among marginal rows of its own. If the ratio is
    right, each member of that group is the hidden one with probability proportional to
    its ratio. So the p-value is exact however uneven the weights are, but blind to the
    ratio's normalisation, which `ratio_mean_test` checks.

    Parameters
    ----------
    log_ratio : callable
        ``log_ratio(data, theta) -> (m,)``, the log of p(x | theta) / p(x) for m rows of
        data and of theta.
    data : array-like of shape (n, ...)
        Data simulated at ``theta``, and not used in training.
    theta : array-like of shape (n_params,) or (n, n_params)
        One parameter vector, or one for each row.
    marginal : array-like of shape (n_marginal, ...)
        Other data, simulated from the prior that the ratio was trained for: at least n
        rows. More give more power; up to 50 n are used.
    classifier : "auto" or classifier, default="auto"
        See `skcalib.metrics.c2st`. It is given the data, theta and the log ratio.
    alpha : float, default=0.05
        The significance level.
    n_resamples : "auto" or int, default="auto"
        ``"auto"`` is 999, or more for a small alpha.
    n_jobs : int, default=None
        The number of classifiers fitted in parallel.
    random_state : int, Generator or None, default=None
        Seeds the groups, the classifier and the resamples.

    Returns
    -------
    result : CheckResult
        ``effect`` is the held-out AUC against the reweighted rows, minus 0.5.
        ``details`` holds that ``"auc"`` and those rows' ``"effective_size"``; the AUC
        is noisy when it is small.

    References
    ----------
    Hermans, Begy and Louppe (2020). Likelihood-free MCMC with amortized approximate
    ratio estimators.
    """
    n_resamples = check_n_resamples(n_resamples, check_alpha(alpha))
    check_classifier(classifier, ["auto"])
    rng = make_rng(random_state, "ratio auc")
    rows, theta, _ = check_pairs(data, theta, _MIN_ROWS)
    others = check_table(in_order(marginal, data, "marginal"), "marginal", len(rows))
    check_same_shape(rows, others, "data and marginal")
    n, size = len(rows), min(len(others) // len(rows), _MAX_GROUP)
    chosen = others[rng.permutation(len(others))[: n * size]]
    groups = np.concatenate(
        [rows[:, None], chosen.reshape(n, size, *rows.shape[1:])], 1
    )
    logs = np.column_stack(
        [
            evaluate(log_ratio, "log_ratio", part, theta)
            for part in groups.swapaxes(0, 1)
        ]
    )
    # A ratio of 0 at data that the simulator made is a fault to find, not bad input.
    logs = np.maximum(check_logs(logs, "log_ratio"), -1e30)
    picks = pick_candidates(n, size + 1, _N_CANDIDATES, rng, softmax(logs, axis=1))

    columns = [groups.reshape(n, size + 1, -1), _levels(logs)[..., None]]
    if np.ptp(theta, axis=0).any():
        columns.append(np.repeat(theta[:, None], size + 1, axis=1))
    features, folds = np.concatenate(columns, axis=2), staged_folds(n, rng)
    scores = Parallel(n_jobs=n_jobs)(
        delayed(_scores)(classifier, features, picks, *fold, own)
        for fold, own in zip(folds, rng.spawn(len(folds)), strict=True)
    )
    stages = [
        Stage(np.take_along_axis(part, picks[test], axis=1), np.zeros(len(test), int))
        for part, (_, test) in zip(scores, folds, strict=True)
    ]
    z, pvalue = staged_test(stages, n_resamples, rng)
    tested = np.concatenate([test for _, test in folds])
    auc, effective = _weighted_auc(np.concatenate(scores), logs[tested])
    reading = (
        f"A classifier tells data made at theta from reweighted marginal data with an "
        f"AUC of {auc:.3f} (0.5 if exact). The weights leave {effective:.0f} effective "
        "rows."
    )
    if effective < _MIN_EFFECTIVE:
        reading += (
            " With so few the AUC is noisy and a pass says little; add marginal rows."
        )
    return CheckResult(
        name="Ratio AUC test",
        pvalue=pvalue,
        effect=auc - 0.5,
        alpha=alpha,
        details={"auc": auc, "effective_size": effective},
        reading=reading,
        display=normal_display(z, statistic="classifier's success (z)"),
    )


def _levels(logs: Array) -> Array:
    """Return normal scores over all members, which tame a long lower tail."""
    return normal_scores(logs.ravel()).reshape(logs.shape)


def _scores(
    classifier: Any,
    features: Array,
    picks: Array,
    train: Array,
    test: Array,
    rng: np.random.Generator,
) -> Array:
    """Learn the hidden rows from those that the ratio picks, and score test groups."""
    # A group in which the ratio picked the hidden row itself has nothing to teach.
    train = train[picks[train, 1] > 0]
    inputs = features[train[:, None], picks[train, :2]].reshape(-1, features.shape[2])
    label = np.arange(len(inputs)) % 2 == 0
    held = np.arange(len(inputs)) // 2 % 5 == 0
    members = features[test].reshape(-1, features.shape[2])
    scores = held_out_scores(classifier, inputs, label, held, members, rng)
    return _levels(scores).reshape(len(test), -1)


def _weighted_auc(scores: Array, logs: Array) -> tuple[float, float]:
    """Return the AUC of column 0 against the weighted rest, and its effective size."""
    weight = np.ones(logs.shape)
    weight[:, 1:] = softmax(logs[:, 1:])
    label = np.broadcast_to(np.arange(logs.shape[1]) == 0, logs.shape)
    with in_turn():
        auc = roc_auc_score(label.ravel(), scores.ravel(), sample_weight=weight.ravel())
    return float(auc), float(effective_size(weight[:, 1:].ravel()))
