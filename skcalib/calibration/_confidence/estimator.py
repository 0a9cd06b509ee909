"""The estimator of confidence sets."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from skcalib._core.limits import Limit, progress_bar
from skcalib._core.notes import warn
from skcalib._core.random import make_rng
from skcalib._core.result import listing
from skcalib._core.settings import check_count, check_number
from skcalib._core.typing import Array, RandomState
from skcalib._core.validation import as_floats, check_finite
from skcalib.calibration._confidence.coverage import (
    ConditionalCoverage,
    binned_coverage,
)
from skcalib.calibration._confidence.critical import fit_critical_value
from skcalib.calibration._confidence.statistic import Moments, moments
from skcalib.interop import (
    find_places,
    read_parameters,
    read_simulations,
)

_PARAMETERS = Limit(10_000, "parameters", "Fit sets for those that matter.")
_MIN_TAIL_ROWS = 20  # Simulations that the sets are expected to miss.
_FEW_TRUTHS, _NEAR = 20, 0.025  # Within this share of their range from a value.
_GRID_SIZES = {1: 1001, 2: 151}


class ConfidenceSets(BaseEstimator):
    """Turn posterior draws into sets that cover at every true value.

    Credible sets cover on average over the prior, and less where the prior is thin.
    These sets hold each value whose distance from the posterior mean, in posterior sds,
    is under a critical value, which is learned as a function of the true value. The
    posterior need not be right, and the truths may come from any distribution that
    spans the values of interest.

    Parameters
    ----------
    level : float, default=0.9
        The coverage.
    joint : bool, default=True
        Whether one set holds all parameters. If False, each has its own, which covers
        at each of its true values, on average over the other parameters.
    regressor : regressor, default=None
        Predicts the ``level`` quantile of its target from the true values. By default,
        cross-validation chooses between a constant and boosted trees.
    parameter_names : list of str, default=None
        The parameters to use from labelled input, or names for an array's columns.
    random_state : int, Generator or None, default=None
        Seeds the folds.

    Attributes
    ----------
    parameter_names_ : list of str
        The parameters.
    range_ : ndarray of shape (n_params, 2)
        The lowest and highest true values in ``fit``. Nothing is known beyond them.
    n_draws_ : int
        The number of draws in ``fit``. The critical value depends on it, so longer
        posteriors are thinned to it, and shorter ones refused.

    References
    ----------
    Masserano, Dorigo, Izbicki, Kuusela and Lee (2023). Simulator-based inference with
    Waldo: confidence regions by leveraging prediction algorithms and posterior
    estimators for inverse problems.

    Examples
    --------
    >>> import numpy as np
    >>> from skcalib import ConfidenceSets
    >>> rng = np.random.default_rng(0)
    >>> y = rng.normal(size=(500, 1))
    >>> X = (y + rng.normal(size=y.shape))[:, None] / 2
    >>> X = X + rng.normal(size=(500, 100, 1)) / 2**0.5
    >>> ConfidenceSets(random_state=0).fit(X, y).contains(X, y).shape
    (500,)
    """

    def __init__(
        self,
        level: float = 0.9,
        *,
        joint: bool = True,
        regressor: Any = None,
        parameter_names: Any = None,
        random_state: RandomState = None,
    ) -> None:
        self.level = level
        self.joint = joint
        self.regressor = regressor
        self.parameter_names = parameter_names
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Learn the critical values.

        Parameters
        ----------
        X : array-like of shape (n_sims, n_draws, n_params)
            Posterior draws, or anything that `as_draws` takes.
        y : array-like of shape (n_sims, n_params)
            The true values.

        Returns
        -------
        self : ConfidenceSets
            The fitted estimator.
        """
        level = check_number(self.level, "level", low=0, high=1)
        paired = read_simulations(
            X, y, parameter_names=self.parameter_names, min_draws=2
        )
        draws, theta = paired.draws, paired.theta.astype(np.float64)
        n_sims, n_draws, n_params = draws.shape
        _PARAMETERS.check(n_params, "ConfidenceSets")
        if n_sims < (needed := round(_MIN_TAIL_ROWS / min(level, 1 - level))):
            raise ValueError(
                f"Sets at level={level:g} need at least {needed} simulations; "
                f"got {n_sims}."
            )
        if self.joint and n_draws < n_params + 2:
            raise ValueError(
                f"A joint set of {n_params} parameters needs at least {n_params + 2} "
                f"draws; got {n_draws}. Pass more, or joint=False."
            )
        rng = make_rng(self.random_state, "confidence sets")
        least_sd = 1e-12 * np.abs(theta).max(axis=0) + 1e-150
        errors = moments(draws, least_sd, joint=bool(self.joint)).errors(theta)
        groups = (
            [slice(None)] if self.joint else [slice(j, j + 1) for j in range(n_params)]
        )
        with progress_bar("Fitting", len(groups), unit="set") as bar:
            self._critical = [
                fit_critical_value(
                    theta[:, g], errors[:, g], level, n_draws, self.regressor, rng
                )
                for g in bar.over(groups)
            ]
        self._groups, self._least_sd, self._layout = groups, least_sd, paired.layout
        self._truths = np.sort(theta.T)
        self._level, self._is_joint = level, bool(self.joint)
        self.parameter_names_, self.n_draws_ = paired.names, n_draws
        self.range_ = np.column_stack([theta.min(axis=0), theta.max(axis=0)])
        # No set reaches further from a posterior mean, in its sds.
        self._reach = 1.5 * self._critical_values(theta).max(axis=0)
        return self

    def contains(self, X: Any, theta: Any) -> Array:
        """Tell whether each posterior's set holds its row of ``theta``.

        Parameters
        ----------
        X : array-like of shape (n_sims, n_draws, n_params)
            Posterior draws from the same method as in ``fit``.
        theta : array-like of shape (n_sims, n_params)
            A value to test for each posterior.

        Returns
        -------
        inside : ndarray of bool, shape (n_sims,), or (n_sims, n_params) if not joint
            False rejects the value at a significance of ``1 - level``.
        """
        draws, theta = self._pair(X, theta)
        self._warn_of_few_truths(theta)
        inside = self._inside(self._moments(draws), theta)
        return inside[:, 0] if self._is_joint else inside

    def region(self, X: Any, grid: Any = None) -> Array:
        """Return the points that lie in one posterior's joint set.

        Parameters
        ----------
        X : array-like of shape (n_draws, n_params)
            The posterior at the observation.
        grid : array-like of shape (n_points, n_params), default=None
            The points to try. With one or two parameters, the default is a regular grid
            within ``range_``.

        Returns
        -------
        points : ndarray of shape (n_inside, n_params)
            In the order of ``parameter_names_``. There may be none.
        """
        found, names = self._one(X), self.parameter_names_
        if len(self._groups) > 1:
            raise ValueError("With joint=False there is no joint set; use intervals.")
        if grid is None:
            if len(names) not in _GRID_SIZES:
                raise ValueError(
                    f"A set of {len(names)} parameters needs a grid of points to try. "
                    "For an interval for each parameter, fit with joint=False."
                )
            return self._search(found, 0)
        points = read_parameters(grid, "grid", names)[0]
        points = points[:, None] if points.ndim == 1 and len(names) == 1 else points
        if points.shape[1:] != (len(names),) or not len(points):
            raise ValueError(
                f"grid must be (n_points, {len(names)}); got {points.shape}."
            )
        check_finite(points, "grid", row="point")
        self._warn_of_few_truths(points)
        return points[self._inside(found, points)[:, 0]]

    def intervals(self, X: Any) -> dict[str, tuple[float, float]]:
        """Return each parameter's lowest and highest value in one posterior's set.

        A joint set may have at most two parameters. Its intervals then hold both true
        values at once.

        Parameters
        ----------
        X : array-like of shape (n_draws, n_params)
            The posterior at the observation.

        Returns
        -------
        intervals : dict of str to (float, float)
            NaN for an empty set.
        """
        check_is_fitted(self)
        if self._is_joint:
            columns = list(self.region(X).T)
        else:
            found = self._one(X)
            columns = [self._search(found, k) for k in range(len(self._groups))]
        return {
            name: (float(v.min()), float(v.max())) if v.size else (np.nan, np.nan)
            for name, v in zip(self.parameter_names_, columns, strict=True)
        }

    def coverage(self, X: Any, y: Any, *, n_bins: int = 10) -> ConditionalCoverage:
        """Measure coverage against the true value, beside that of credible sets.

        Parameters
        ----------
        X : array-like of shape (n_sims, n_draws, n_params)
            Posterior draws for simulations that ``fit`` did not see.
        y : array-like of shape (n_sims, n_params)
            Their true values.
        n_bins : int, default=10
            The number of equally full bins of each parameter.

        Returns
        -------
        coverage : ConditionalCoverage
            It has a ``plot`` method.
        """
        draws, theta = self._pair(X, y)
        n_bins = min(check_count(n_bins, "n_bins"), len(theta))
        found = self._moments(draws)
        if self._is_joint and theta.shape[1] > 1:
            own = [
                np.linalg.norm(found.errors(d), axis=1) for d in draws.swapaxes(0, 1)
            ]
            length = np.linalg.norm(found.errors(theta), axis=1)
            credible = (length <= np.quantile(own, self._level, axis=0))[:, None]
        else:
            tails = [(1 - self._level) / 2, (1 + self._level) / 2]
            low, high = np.quantile(draws, tails, axis=1, method="weibull")
            credible = (low <= theta) & (theta <= high)
        return ConditionalCoverage(
            **binned_coverage(theta, self._inside(found, theta), credible, n_bins),
            level=self._level,
            parameter_names=self.parameter_names_,
        )

    def _pair(self, X: Any, theta: Any) -> tuple[Array, Array]:
        check_is_fitted(self)
        paired = read_simulations(X, theta, like=self._layout)
        return paired.draws, paired.theta.astype(np.float64)

    def _one(self, X: Any) -> Moments:
        check_is_fitted(self)
        places = find_places(X, self._layout, self.parameter_names_, "X")
        draws = as_floats(X if places is None else places.values(), "X")
        draws = draws[:, None] if draws.ndim == 1 else draws
        if draws.ndim != 2:
            raise ValueError(
                f"X must be one posterior, (n_draws, n_params); got {draws.shape}."
            )
        check_finite(draws, "X", row="draw")
        return self._moments(draws[None])

    def _moments(self, draws: Array) -> Moments:
        _, n_draws, n_params = draws.shape
        if n_params != len(self.range_) or n_draws < self.n_draws_:
            raise ValueError(
                f"Each posterior must have {len(self.range_)} parameters and at least "
                f"{self.n_draws_} draws, as in fit; got {n_params} and {n_draws}."
            )
        if n_draws > self.n_draws_:
            draws = draws[:, np.arange(self.n_draws_) * n_draws // self.n_draws_]
        return moments(draws, self._least_sd, joint=self._is_joint)

    def _critical_values(self, theta: Array) -> Array:
        pairs = zip(self._critical, self._groups, strict=True)
        return np.column_stack([critical(theta[:, g]) for critical, g in pairs])

    def _inside(self, found: Moments, theta: Array) -> Array:
        errors = found.errors(theta)
        lengths = [np.linalg.norm(errors[:, g], axis=1) for g in self._groups]
        return np.column_stack(lengths) <= self._critical_values(theta)

    def _search(self, found: Moments, k: int) -> Array:
        """Return the grid points in group ``k``'s set, narrowing the grid once."""
        group = self._groups[k]
        mean, sd, limits = (
            found.mean[:, group],
            found.sd[:, group],
            self.range_[group].T,
        )
        own, size = Moments(mean, sd, found.root), _GRID_SIZES[mean.size]
        # A parameter that took few values is tried at those alone.
        seen = [np.unique(truths) for truths in self._truths[group]]
        ends = np.clip(mean + np.array([[-1], [1]]) * self._reach[k] * sd, *limits)
        for _ in range(2):
            axes = [
                values if 10 * len(values) < self._truths.shape[1] else axis
                for values, axis in zip(
                    seen, np.linspace(ends[0], ends[1], size).T, strict=True
                )
            ]
            points = np.unique(
                np.reshape(np.meshgrid(*axes), (mean.size, -1)).T, axis=0
            )
            lengths = np.linalg.norm(own.errors(points), axis=1)
            points = points[lengths <= self._critical[k](points)]
            if not len(points):
                break
            step = (ends[1] - ends[0]) / (size - 1)
            ends = np.clip(
                [points.min(axis=0) - step, points.max(axis=0) + step], *limits
            )
        is_cut = np.any(points[:, None] == limits, axis=(0, 1)) & (
            limits[0] < limits[1]
        )
        names = np.array(self.parameter_names_)[group]
        if is_cut.any() or not len(points):
            what = "reaches the end of" if len(points) else "is empty within"
            cut = names[is_cut] if len(points) else names
            warn(
                f"The set {what} the simulated values of {listing(cut.tolist())}. If "
                "the truth can lie beyond range_, fit on truths from a wider range.",
                stacklevel=3,
            )
        else:
            self._warn_of_few_truths(points, group)
        return points

    def _warn_of_few_truths(self, theta: Array, group: slice = slice(None)) -> None:
        """Warn if many of the points lie where the critical value is extrapolated."""
        reach = _NEAR * np.ptp(self.range_, axis=1) + self._least_sd
        counts = [
            np.searchsorted(seen, values + step) - np.searchsorted(seen, values - step)
            for seen, values, step in zip(
                self._truths[group], theta.T, reach[group], strict=True
            )
        ]
        is_sparse = np.array(counts) < min(_FEW_TRUTHS, self._truths.shape[1] / 200)
        # New truths from the same law fall in its tails now and then.
        if (are_many := is_sparse.sum(axis=1) > 0.1 * len(theta)).any():
            names = listing(np.array(self.parameter_names_)[group][are_many].tolist())
            warn(
                f"Few truths in fit were near some of these values of {names}, so the "
                "critical value is extrapolated there, and the coverage may be far "
                "off. Fit on truths that are spread evenly over them.",
                stacklevel=3,
            )
