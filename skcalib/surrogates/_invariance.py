"""Test that inference does not depend on a ratio's reference parameter."""

from typing import Any

import numpy as np
from scipy.special import softmax

from skcalib._core.blocks import row_blocks
from skcalib._core.limits import progress_bar
from skcalib._core.result import CheckResult
from skcalib._core.settings import check_alpha, check_number
from skcalib._core.typing import Array
from skcalib.interop import is_labelled, is_series, read_points
from skcalib.plot import CheckDisplay
from skcalib.surrogates._inputs import (
    check_logs,
    check_points,
    check_table,
    check_values,
    evaluate,
)
from skcalib.surrogates._means import pvalue_above

_MIN_ROWS = 10


@progress_bar("Testing")
def reference_invariance_test(
    log_ratio: Any,
    data: Any = None,
    theta: Any = None,
    *,
    references: Any = None,
    tolerance: float = 0.05,
    alpha: float = 0.05,
) -> CheckResult:
    """Test that p(x | theta) / p(x | reference) gives one result for every reference.

    For each data set and reference, the ratio is normalised over the points ``theta``
    into a posterior. An exact ratio gives identical posteriors, and no learned one
    does, so the null hypothesis is that they differ by at most ``tolerance`` on average
    over data sets. The p-value is conservative, and is near 1 for an exact ratio.

    Parameters
    ----------
    log_ratio : callable or array-like of shape (n, n_references, n_points)
        ``log_ratio(data, theta, reference) -> (m,)``, for m rows of each; or its
        values, which need no data or parameters.
    data : array-like of shape (n, ...), default=None
        Independent data sets like those to be analysed; at least ten.
    theta : array-like of shape (n_points, n_params), default=None
        A grid or draws from the prior, fine enough to put several in each posterior.
    references : array-like of shape (n_references, n_params), default=None
        At least two reference parameters.
    tolerance : float, default=0.05
        The accepted total variation distance between two references' posteriors: the
        most by which the probability of any region changes.
    alpha : float, default=0.05
        The significance level.

    Returns
    -------
    result : CheckResult
        ``effect`` is the mean distance over data sets and pairs of references, from 0
        to 1. ``details`` holds each reference's mean distance from the others.

    References
    ----------
    Cranmer, Brehmer and Louppe (2020). The frontier of simulation-based inference.
    """
    alpha, tolerance = check_alpha(alpha), check_number(tolerance, "tolerance", 0, 1)
    if callable(log_ratio):
        rows = check_table(data, "data", _MIN_ROWS)
        if is_labelled(theta) and is_labelled(references):
            names = read_points(theta, "theta")[1]
            references = read_points(references, "references", names)[0]
        points, references = (
            _several(theta, "theta"),
            _several(references, "references"),
        )
        if points.shape[1] != references.shape[1]:
            raise ValueError(
                "theta and references must have the same parameters; got shapes "
                f"{points.shape} and {references.shape}."
            )
        blocks = row_blocks(len(rows), len(points) * max(len(references), rows[0].size))
        tables = (_table(log_ratio, rows[b], points, references) for b in blocks)
        distances = np.concatenate([_distances(table) for table in tables])
    else:
        unused = data, theta, references
        table = check_values(log_ratio, "log_ratio", 3, *unused, min_rows=_MIN_ROWS)
        distances = _distances(table)
    each, effect = distances.mean(axis=1), float(distances.mean())
    details = {f"reference {k}": float(d) for k, d in enumerate(distances.mean(axis=0))}
    return CheckResult(
        name="Reference invariance test",
        pvalue=pvalue_above(each, tolerance),
        effect=effect,
        alpha=alpha,
        details=details,
        reading=(
            f"Another reference changes posterior probabilities by up to {effect:.2g} "
            f"on average (0 if exact; the tolerance is {tolerance:g}). A fault that "
            "all references share passes."
        ),
        display=CheckDisplay(
            each,
            tolerance,
            statistic="total variation distance",
            labels=("data sets", "tolerance"),
            parts=details,
            unit="mean distance from the other references",
        ),
    )


def _several(values: Any, name: str) -> Array:
    """Return (n_points, n_params); as one point is of no use, 1-D is one parameter."""
    points = check_points(values, name)
    return (
        points.T
        if (is_series(values) or not is_labelled(values)) and np.ndim(values) == 1
        else points
    )


def _table(log_ratio: Any, data: Array, points: Array, references: Array) -> Array:
    rows, theta = data.repeat(len(points), axis=0), np.tile(points, (len(data), 1))
    columns = [
        evaluate(log_ratio, "log_ratio", rows, theta, np.broadcast_to(one, theta.shape))
        for one in references
    ]
    return np.stack([column.reshape(len(data), -1) for column in columns], axis=1)


def _distances(table: Array) -> Array:
    """Return each reference's mean distance from the others, (n, n_references)."""
    n_references, n_points = table.shape[1:]
    if min(n_references, n_points) < 2:
        raise ValueError(
            "The test needs at least two references and two points theta; got "
            f"{n_references} and {n_points}."
        )
    if np.isneginf(check_logs(table, "log_ratio")).all(axis=2).any():
        raise ValueError(
            "log_ratio is -inf at every point theta for some data set. Use points that "
            "cover each posterior."
        )
    posteriors = softmax(table, axis=2)
    sums = [
        np.abs(posteriors - posteriors[:, [k]]).sum(axis=(1, 2))
        for k in range(n_references)
    ]
    return np.column_stack(sums) / (2 * (n_references - 1))
