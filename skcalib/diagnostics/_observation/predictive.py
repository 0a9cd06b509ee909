"""Compare the observation with data simulated from its posterior."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, field
from math import ceil
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from skcalib._core.blocks import row_blocks
from skcalib._core.limits import progress_bar, tick
from skcalib._core.random import draw_seed, make_rng
from skcalib._core.result import CheckResult, listing
from skcalib._core.settings import check_alpha, check_count
from skcalib._core.typing import Array, RandomState
from skcalib._core.validation import as_floats, given_names
from skcalib.diagnostics._observation.outlier_score import Marginals
from skcalib.diagnostics._prepare.quantities import name_functions
from skcalib.interop import DataForm, DataSets, is_labelled, read_posterior, stack_data
from skcalib.plot import PredictiveDisplay
from skcalib.simulation import simulate_at

_MAX_ENTRIES = 50
_MAX_SERIES = 10
_MIN_SHAPED = 8


@dataclass(frozen=True, kw_only=True, eq=False)
class PredictiveResult(CheckResult):
    """The result of `PredictiveCheck.test`: a `CheckResult`, and the following.

    Attributes
    ----------
    pvalues : dict of str to float
        The two-sided p-value of each statistic, not adjusted for their number.
    """

    pvalues: dict[str, float] = field(repr=False)


class PredictiveCheck(BaseEstimator):
    """Check that data simulated from the posterior look like the observation.

    This is a check and not a metric: draws piled on a good point estimate pass it, so
    it cannot rank posteriors. Its p-values are conservative, because the observation
    both fits the posterior and tests it (Meng, 1994). A failure blames the simulator
    or the posterior, and cannot say which.

    Parameters
    ----------
    simulator : callable
        ``simulator(theta, rng) -> data``, as in `simulate`.
    statistics : callable, or list or dict of callables, default=None
        Each maps one data set, as an array, to a number or an array. The default is
        every entry, if there are at most 50, and the mean, sd, extremes, skewness,
        kurtosis and lag-1 autocorrelation along the first axis, of entries put on one
        scale; the last three need eight entries.
    parameter_names : list of str, default=None
        The order in which the simulator takes the variables of named draws.
    n_replicates : int, default=999
        The number of data sets simulated. Draws are used again if there are fewer.
    vectorized : bool, default=False
        Whether the simulator maps (m, n_params) to (m, ...).
    alpha : float, default=0.05
        The significance level.
    n_jobs : int, default=None
        The number of joblib workers that simulate.
    random_state : int, Generator or None, default=None
        Seeds the simulator and the breaking of ties.

    Attributes
    ----------
    replicates_ : ndarray of shape (n_replicates, ...)
        The simulated data sets.

    References
    ----------
    Gelman, Meng and Stern (1996). Posterior predictive assessment of model fitness via
    realized discrepancies.

    Meng (1994). Posterior predictive p-values.

    Examples
    --------
    >>> import numpy as np
    >>> from skcalib import PredictiveCheck
    >>> rng = np.random.default_rng(0)
    >>> observed = rng.normal(0, 3, size=25)  # The simulator's sd is 1.
    >>> draws = rng.normal(observed.mean(), 0.2, size=(500, 1))
    >>> check = PredictiveCheck(lambda mu, rng: rng.normal(mu, size=25), random_state=0)
    >>> check.fit(draws).test(observed).passed
    False
    """

    parameter_names: Any = None  # For pickles of the first release.

    def __init__(
        self,
        simulator: Callable[..., Any],
        *,
        statistics: Any = None,
        parameter_names: Any = None,
        n_replicates: int = 999,
        vectorized: bool = False,
        alpha: float = 0.05,
        n_jobs: int | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.simulator = simulator
        self.statistics = statistics
        self.parameter_names = parameter_names
        self.n_replicates = n_replicates
        self.vectorized = vectorized
        self.alpha = alpha
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Simulate data from the posterior's draws.

        Parameters
        ----------
        X : array-like of shape (n_draws, n_params)
            Draws at the observation, with columns in the simulator's order.
        y : None
            Ignored.

        Returns
        -------
        self : PredictiveCheck
            The fitted check.
        """
        needed = max(ceil(1 / check_alpha(self.alpha)) - 1, 9)
        n = check_count(self.n_replicates, "n_replicates", minimum=needed)
        _named(self.statistics)  # A mistake must not cost the simulations.
        if not is_labelled(X) and as_floats(X, "X").shape[1:] == (0,):
            raise ValueError(
                f"X has no parameters: 0 feature(s) (shape={np.shape(X)}) while a "
                "minimum of 1 is required."
            )
        names = given_names(None, self.parameter_names)
        draws = read_posterior(X, "X", names=names).by_position("X")
        rng = make_rng(self.random_state, "predictive check")
        theta = draws[np.resize(rng.permutation(len(draws)), n)]
        self._sets = simulate_at(
            self.simulator, theta, rng, vectorized=self.vectorized, n_jobs=self.n_jobs
        )
        self.replicates_ = self._sets.values
        self.n_features_in_, self._seed = draws.shape[1], draw_seed(rng)
        self._point = theta[:1].astype(float)
        return self

    @progress_bar("Testing")
    def test(self, observed: Any) -> PredictiveResult:
        """Rank the observation's statistics among the replicates', ties at random.

        Parameters
        ----------
        observed : array-like
            The data set that the draws were fitted to. A dict, Series or DataFrame is
            matched to the names in the simulator's output, by one more call to it.

        Returns
        -------
        result : PredictiveResult
            ``details`` holds each statistic's deviation, on the scale of a standard
            normal, and ``effect`` the largest in absolute value. ``pvalue`` ranks that
            among the replicates' own, so it accounts for all the statistics.
        """
        check_is_fitted(self)
        alpha, rng = check_alpha(self.alpha), make_rng(self._seed, "ties")
        sets = getattr(self, "_sets", None) or self._label_replicates(observed)
        form, replicates = DataForm.learn(sets, "The simulator's output")
        functions = _named(self.statistics)
        pool = np.concatenate([form.exactly(1, observed), replicates], dtype=float)
        if functions and form.coding is not None:
            pool = stack_data([*form.read(observed).values, *sets.values])
        # Counts stay whole numbers, for statistics that index or bin by them.
        elif (
            functions and sets.values.dtype.kind != "f" and np.all(pool == pool.round())
        ):
            pool = pool.astype(int)
        table = _evaluate(functions, pool) if functions else _defaults(pool, form)
        names, values = list(table), np.column_stack(list(table.values()))
        deviations = Marginals(values).own
        largest = np.abs(deviations).max(axis=1, keepdims=True)
        pvalue = float(_rank_from_top(largest, rng)[0] / len(pool))
        rank = _rank_from_top(values, rng)
        each = np.minimum(2 * np.minimum(rank, len(pool) + 1 - rank) / len(pool), 1)

        order = np.argsort(-np.abs(deviations[0]), kind="stable")
        limit = np.quantile(largest, 1 - alpha, method="lower")
        worst = [
            f"{names[j]} ({deviations[0, j]:+.1f} sd)"
            for j in order
            if abs(deviations[0, j]) >= limit or j == order[0]
        ]
        lead = "Unlike the replicates" if pvalue <= alpha else "The largest deviation"
        return PredictiveResult(
            name="Predictive check",
            pvalue=pvalue,
            effect=float(largest[0, 0]),
            alpha=alpha,
            details=dict(zip(names, deviations[0].tolist(), strict=True)),
            pvalues=dict(zip(names, each.tolist(), strict=True)),
            reading=(
                f"{lead}: {listing(worst, 4)}.\nThis is a check and not a metric, and "
                "its p-values are conservative: a poor posterior can pass."
            ),
            display=PredictiveDisplay(
                values[1:, order], values[0, order], names=[names[j] for j in order]
            ),
        )

    def _label_replicates(self, observed: Any) -> DataSets:
        """Find the simulator's labels, which a pickle of the first release lacks."""
        if not is_labelled(observed):
            return DataSets(self.replicates_)
        rng = make_rng(self._seed, "names")
        one = simulate_at(
            self.simulator, self._point, rng, vectorized=self.vectorized, n_jobs=None
        )
        return DataSets(self.replicates_, one.structure)


def _rank_from_top(values: Array, rng: np.random.Generator) -> Array:
    """Rank row 0 in each column, from 1 for the largest, breaking ties at random."""
    above = np.sum(values > values[0], axis=0)
    return above + 1 + rng.integers(np.sum(values == values[0], axis=0))


def _named(statistics: Any) -> dict[str, Callable[..., Any]]:
    if statistics is None:
        return {}
    return name_functions(statistics, "statistics", "statistic", "f(data)")


def _evaluate(functions: Mapping[str, Callable], pool: Array) -> dict[str, Array]:
    """Apply users' statistics to the observation, row 0, and to each replicate."""
    table: dict[str, Array] = {}
    for name, function in functions.items():
        values = as_floats([function(copy(row)) for row in pool], f"statistic {name!r}")
        flat = values.reshape(len(pool), -1).astype(float)
        bad = ~np.isfinite(flat).all(axis=1)
        if bad.any() or not flat.size:
            where = "the observation" if bad[0] else f"{bad.sum()} replicates"
            raise ValueError(
                f"Statistic {name!r} is NaN, infinite or empty for {where}. It must "
                "give a finite value for every data set."
            )
        labels = [f"{name}{list(i) or ''}" for i in np.ndindex(values.shape[1:])]
        table.update(zip(labels, flat.T, strict=True))
    return table


def _defaults(pool: Array, form: DataForm) -> dict[str, Array]:
    """Compute the default statistics, which do not depend on any entry's units."""
    flat = pool.reshape(len(pool), -1)
    table: dict[str, Array] = {}
    if flat.shape[1] <= _MAX_ENTRIES:
        table.update(zip(form.feature_names(), flat.T, strict=True))
    if flat.shape[1] < 3:
        return table
    scaled = flat - flat.min(axis=0)
    scaled /= np.where(scaled.any(axis=0), scaled.max(axis=0), 1)
    scaled -= scaled.mean(axis=0)
    spread = np.sqrt(np.einsum("ij,ij->j", scaled, scaled) / len(scaled))
    scaled /= np.where(spread > 0, spread, 1)
    series = scaled.reshape(len(pool), pool.shape[1], -1)
    if series.shape[1] < 3 or series.shape[2] > _MAX_SERIES:
        series = scaled[..., None]
    for k in range(series.shape[2]):
        suffix = f" of column {k}" if series.shape[2] > 1 else ""
        parts = [_summaries(series[b, :, k]) for b in row_blocks(*series.shape[:2])]
        for name in parts[0]:
            table[name + suffix] = np.concatenate([part[name] for part in parts])
    return table


def _summaries(rows: Array) -> dict[str, Array]:
    tick()
    mean, spread = rows.mean(axis=1), rows.std(axis=1)
    table = {
        "mean": mean,
        "sd": spread,
        "minimum": rows.min(axis=1),
        "maximum": rows.max(axis=1),
    }
    if rows.shape[1] >= _MIN_SHAPED:
        z = (rows - mean[:, None]) / np.maximum(spread, 1e-9)[:, None]
        squares = z**2
        table["skewness"] = np.mean(squares * z, axis=1)
        table["kurtosis"] = np.mean(squares**2, axis=1)
        table["autocorrelation"] = np.mean(z[:, 1:] * z[:, :-1], axis=1)
    return table
