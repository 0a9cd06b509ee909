"""Compare a surrogate's data with the simulator's, at fixed parameters."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import ndtri
from scipy.stats import chi2

from skcalib import metrics
from skcalib._core.limits import Limit, progress_bar
from skcalib._core.models import check_classifier
from skcalib._core.random import draw_seed, make_rng
from skcalib._core.resampling import pvalues
from skcalib._core.result import CheckResult
from skcalib._core.settings import check_alpha, check_count, check_n_resamples
from skcalib._core.typing import Array, RandomState
from skcalib.interop import read_data_sets
from skcalib.plot import CheckDisplay, normal_display
from skcalib.simulation import simulate_at
from skcalib.surrogates._inputs import (
    check_points,
    check_same_shape,
    check_table,
)

_MIN_ROWS = 10
_MMD_ROWS = Limit(
    25_000, "simulations", "The cost is quadratic; classifier_test takes any number."
)


@progress_bar("Testing")
def mmd_test(
    simulator: Any,
    surrogate: Any,
    theta: Any = None,
    *,
    n_simulations: int = 500,
    vectorized: bool = False,
    bandwidth: float | str = "median",
    alpha: float = 0.05,
    n_resamples: int | str = "auto",
    n_jobs: int | None = None,
    random_state: RandomState = None,
) -> CheckResult:
    """Test by maximum mean discrepancy that a surrogate makes the simulator's data.

    The permutation p-value is exact. The kernel sees broad differences well, and fine
    structure poorly; `classifier_test` sees both.

    Parameters
    ----------
    simulator, surrogate : callable or array-like of shape (n, ...)
        Each is ``f(theta, rng) -> data``, or independent data sets that it made at one
        parameter vector.
    theta : array-like of shape (n_params,) or (n_points, n_params), default=None
        The parameters at which to call them.
    n_simulations : int, default=500
        The data sets that each makes at each point; at most 25,000.
    vectorized : bool, default=False
        Whether both map (m, n_params) to (m, ...).
    bandwidth : "median" or float, default="median"
        The bandwidth of the Gaussian kernel, on standardised features.
    alpha : float, default=0.05
        The significance level.
    n_resamples : "auto" or int, default="auto"
        The number of permutations; ``"auto"`` is 999, or more for a small alpha.
    n_jobs : int, default=None
        The number of joblib workers that simulate.
    random_state : int, Generator or None, default=None
        Seeds the simulations and the permutations.

    Returns
    -------
    result : CheckResult
        ``details`` holds the squared discrepancy at each point, and ``effect`` their
        mean, which is about 0 for an exact surrogate.

    References
    ----------
    Papamakarios, Sterratt and Murray (2019). Sequential neural likelihood.
    """
    n_resamples = check_n_resamples(n_resamples, check_alpha(alpha))
    _MMD_ROWS.check(check_count(n_simulations, "n_simulations"), "mmd_test")
    rng = make_rng(random_state, "surrogate mmd")
    rows = []
    for pair in _pairs(
        simulator, surrogate, theta, n_simulations, vectorized, n_jobs, rng
    ):
        result = metrics.mmd_test(
            *pair,
            bandwidth=bandwidth,
            groups=None,
            alpha=alpha,
            n_resamples=n_resamples,
            random_state=draw_seed(rng),
        )
        rows.append(np.append(result.statistic, result.null))
    table = np.array(rows)
    spread = np.maximum(table.std(axis=1, keepdims=True), 1e-9)
    z = (table - table.mean(axis=1, keepdims=True)) / spread
    total = z.sum(axis=0) / np.sqrt(len(z))
    details, effect = _by_point(table[:, 0]), float(table[:, 0].mean())
    return CheckResult(
        name="Surrogate MMD test",
        pvalue=float(pvalues(total[0], total)),
        effect=effect,
        alpha=alpha,
        details=details,
        reading=f"The squared MMD is {effect:.2g} (0 if exact){_worst(details)}.",
        display=CheckDisplay(
            total[1:],
            total[0],
            statistic="standardised discrepancy",
            parts=details,
            unit="squared MMD",
        ),
    )


@progress_bar("Testing")
def classifier_test(
    simulator: Any,
    surrogate: Any,
    theta: Any = None,
    *,
    n_simulations: int = 500,
    vectorized: bool = False,
    classifier: Any = "auto",
    alpha: float = 0.05,
    n_jobs: int | None = None,
    random_state: RandomState = None,
) -> CheckResult:
    """Test by a classifier that a surrogate makes the simulator's data.

    The p-value is exact for any classifier: it joins those of
    `skcalib.metrics.c2st_test` at the points by Fisher's method.

    Parameters
    ----------
    simulator, surrogate : callable or array-like of shape (n, ...)
        Each is ``f(theta, rng) -> data``, or independent data sets that it made at one
        parameter vector.
    theta : array-like of shape (n_params,) or (n_points, n_params), default=None
        The parameters at which to call them.
    n_simulations : int, default=500
        The data sets that each makes at each point.
    vectorized : bool, default=False
        Whether both map (m, n_params) to (m, ...).
    classifier : "auto" or classifier, default="auto"
        See `skcalib.metrics.c2st`.
    alpha : float, default=0.05
        The significance level.
    n_jobs : int, default=None
        The number of joblib workers that simulate and fit.
    random_state : int, Generator or None, default=None
        Seeds the simulations and the classifier.

    Returns
    -------
    result : CheckResult
        ``details`` holds the held-out accuracy minus 0.5 at each point, and ``effect``
        their mean: about 0 for an exact surrogate and at most 0.5.

    References
    ----------
    Cranmer, Brehmer and Louppe (2020). The frontier of simulation-based inference.
    """
    alpha = check_alpha(alpha)
    check_classifier(classifier, ["auto"])
    rng = make_rng(random_state, "surrogate classifier")
    pairs = _pairs(simulator, surrogate, theta, n_simulations, vectorized, n_jobs, rng)
    settings = {"classifier": classifier, "groups": None, "n_jobs": n_jobs}
    results = [
        metrics.c2st_test(*pair, random_state=draw_seed(rng), **settings)
        for pair in pairs
    ]
    fisher = -2 * np.sum(np.log([result.pvalue for result in results]))
    pvalue = max(float(chi2.sf(fisher, 2 * len(results))), np.finfo(float).tiny)
    excess = np.array([result.accuracy - 0.5 for result in results])
    details, effect = _by_point(excess), float(excess.mean())
    return CheckResult(
        name="Surrogate classifier test",
        pvalue=pvalue,
        effect=effect,
        alpha=alpha,
        details=details,
        reading=f"The accuracy is {0.5 + effect:.1%} (50% if exact){_worst(details)}.",
        display=normal_display(
            -ndtri(min(pvalue, 0.9999)),
            statistic="classifier's success (z)",
            parts=details,
            unit="accuracy - 0.5",
        ),
    )


def _pairs(
    simulator: Any,
    surrogate: Any,
    theta: Any,
    n_simulations: int,
    vectorized: bool,
    n_jobs: int | None,
    rng: np.random.Generator,
) -> Iterator[list[Array]]:
    """Yield the surrogate's flattened data and the simulator's, point by point."""
    n = check_count(n_simulations, "n_simulations", minimum=_MIN_ROWS)
    sources = {
        "surrogate": surrogate,
        "simulator": simulator,
    }
    called = [callable(source) for source in sources.values()]
    given = any(called) or theta is not None
    points = check_points(theta, "theta") if given else np.zeros((1, 1))
    if len(points) > 1 and not all(called):
        raise ValueError(
            f"An array holds data at one parameter vector, but theta has {len(points)} "
            "rows. Pass two functions, or test each point on its own."
        )
    for point in points:
        pair: list[Any] = []
        for name, source in sources.items():
            if callable(source):
                rows = np.tile(point, (n, 1))
                source = simulate_at(
                    source, rows, rng, vectorized=vectorized, n_jobs=n_jobs, name=name
                )
            pair.append(source if source is None else read_data_sets(source, name))
        if all(sets is not None for sets in pair):
            pair[0] = pair[0].like(pair[1].structure, "surrogate")
        pair = [
            check_table(*given, _MIN_ROWS) for given in zip(pair, sources, strict=True)
        ]
        check_same_shape(pair[0], pair[1], "surrogate and simulator")
        yield [data.reshape(len(data), -1) for data in pair]


def _by_point(values: Array) -> dict[str, float]:
    return {f"point {k}": float(value) for k, value in enumerate(values)}


def _worst(details: dict[str, float]) -> str:
    if len(details) == 1:
        return ""
    return f" on average, and is largest at {max(details, key=details.__getitem__)}"
