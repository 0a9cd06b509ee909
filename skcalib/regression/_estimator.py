"""The regression twin of ``CalibratedClassifierCV``."""

from dataclasses import replace
from functools import partial
from math import ceil
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, MetaEstimatorMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length, get_tags, indexable
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    process_routing,
)
from sklearn.utils.validation import check_is_fitted

from skcalib._core.limits import Limit, progress_bar
from skcalib._core.notes import warn
from skcalib._core.parallel import Parallel, delayed
from skcalib._core.quantiles import QuantileFunctions, check_levels
from skcalib._core.random import draw_seed, make_rng
from skcalib._core.settings import check_count, check_number
from skcalib._core.typing import Array, RandomState
from skcalib._core.validation import check_sample_weight
from skcalib.interop import (
    Features,
    Sampled,
    check_same_rows,
    fit_on_rows,
    fit_params,
    fit_regressors,
    group_numbers,
    is_frozen,
    is_table,
    make_splits,
    read_parameters,
    take_rows,
)
from skcalib.regression._forecasts import Forecast, forecast, join
from skcalib.regression._recalibration import recalibrate
from skcalib.regression._roles import (
    are_complementary,
    assign_roles,
    split_units,
    thin_groups,
)

_TARGETS = Limit(1000, "targets", "For a map or a series, use FieldCalibrator.")


class CalibratedRegressor(MetaEstimatorMixin, RegressorMixin, BaseEstimator):
    """Give any regressor intervals, quantiles and draws that hold on new rows.

    The regressor is fitted without each fold of ``cv``, and once on all rows. Its
    errors on the held-out folds tell how wide and how skewed the distribution about
    each prediction must be. The centre and the width follow the features as far as
    held-out rows show that they should, and a spread that the regressor predicts
    itself is used if it scores better. See `predict_interval` for the guarantee.

    Parameters
    ----------
    estimator : regressor
        Any regressor or pipeline; it gets ``X`` untouched. For several targets a clone
        is fitted to each, unless it has several outputs. One that is wrapped in
        ``FrozenEstimator`` is not fitted again, and must not have seen these rows.
    cv : int, splitter or list of splits, default=5
        A number gives random folds, of whole ``groups`` if there are any. The splits
        must mimic the predictions to come: use ``TimeSeriesSplit`` for forecasts.
        Ignored for a frozen estimator.
    n_jobs : int, default=None
        The number of folds fitted in parallel.
    random_state : int, Generator, RandomState or None, default=None
        Seeds the folds, and any part of ``estimator`` that has no seed.

    Attributes
    ----------
    estimators_ : list of regressors
        The fits to all rows: one, or one for each target.
    report_ : list of str
        For each target, what its distribution was found to depend on.
    n_features_in_ : int
        The number of features, if the regressor tells it.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if the regressor tells them.

    References
    ----------
    Lei, G'Sell, Rinaldo, Tibshirani and Wasserman (2018). Distribution-free predictive
    inference for regression.

    Chernozhukov, Wüthrich and Zhu (2021). Distributional conformal prediction.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = CalibratedRegressor(Ridge(0.1), random_state=0).fit(X[:300], y[:300])
    >>> low, high = model.predict_interval(X[300:], level=0.9).T
    >>> print(np.mean((low <= y[300:]) & (y[300:] <= high)).round(1))
    0.9
    """

    __metadata_request__fit = {"sample_weight": True, "groups": True}

    def __init__(
        self,
        estimator: Any,
        *,
        cv: Any = 5,
        n_jobs: int | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.estimator = estimator
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        **params: Any,
    ) -> Self:
        """Fit the regressor, and learn the distribution of its errors.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Whatever the regressor takes.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights for the calibration, and for the regressor's ``fit``. With metadata
            routing on, it must request them.
        groups : array-like of shape (n_samples,), default=None
            Labels of the rows that belong together, such as one patient's visits, if
            the predictions will be for new groups.
        **params : dict
            Other arguments of the regressor's ``fit``; those with a value for each row
            are split with the rows.

        Returns
        -------
        self : CalibratedRegressor
            The fitted estimator.
        """
        if get_tags(self.estimator).input_tags.pairwise:
            raise ValueError("Pass the regressor features, not a precomputed kernel.")
        X, values = _check_training(X, y, sample_weight=sample_weight, groups=groups)
        targets = values.reshape(len(values), -1)
        _TARGETS.check(targets.shape[1], "CalibratedRegressor")
        weight = check_sample_weight(sample_weight, len(targets))
        params = self._fit_params(weight, groups, params)
        weight = np.ones(len(targets)) if weight is None else weight / weight.max()
        numbers = group_numbers(groups, len(targets))
        rng = make_rng(self.random_state, "calibrated regressor")
        seed = draw_seed(rng)

        if is_frozen(self.estimator):
            regressors, rows = [self.estimator], np.arange(len(targets))
            held_out, is_crossed = forecast(regressors, X), False
            splits: list[tuple[Array, Array]] = []
            units = rng.permutation(len(rows))[rows if numbers is None else numbers]
        else:
            splits = make_splits(self.cv, X, targets, groups, rng)
            regressors, held_out = self._cross_fit(X, targets, seed, params, splits)
            rows = np.concatenate([test for _, test in splits])
            is_crossed = are_complementary(splits, len(targets))
            units = split_units(splits, numbers) if is_crossed else rows
        if held_out.centre.shape[1] != targets.shape[1]:
            raise ValueError(
                f"The regressor predicts {held_out.centre.shape[1]} target(s), but y "
                f"has {targets.shape[1]}."
            )

        kept = np.flatnonzero(weight[rows])
        if not len(kept):
            raise ValueError("No row that cv holds out has a positive sample_weight.")
        # A row that is tested several times counts once in all.
        rows, weight = rows[kept], (weight[rows] / np.bincount(rows)[rows])[kept]
        held_out, teaching = held_out.take(kept), weight
        if numbers is not None:
            residuals = targets[rows] - held_out.centre
            teaching = thin_groups(weight, numbers[rows], residuals, rng)
        roles = assign_roles(
            units[kept], teaching, is_crossed=is_crossed, n_splits=len(splits)
        )
        teachers = take_rows(X, rows[roles.learners]) if len(roles.learners) else None
        features = (
            Features([]) if teachers is None else Features.learn(regressors, teachers)
        )
        self._recalibration = recalibrate(
            held_out, features.of(X)[rows], targets[rows], weight, roles
        )
        self.estimators_, self._features = regressors, features
        for name in ("n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
            if hasattr(regressors[0], name):
                setattr(self, name, getattr(regressors[0], name))
        self._is_flat = values.ndim == 1
        is_named = is_table(y) and targets.shape[1] > 1
        self._theta_names = read_parameters(y, "y")[1] if is_named else None
        self.report_ = [found.describe() for found in self._recalibration.maps]
        return self

    def _fit_params(
        self, weight: Array | None, groups: Any, params: dict[str, Any]
    ) -> dict[str, Any]:
        if params and get_config()["enable_metadata_routing"]:
            params = process_routing(self, "fit", **params).estimator.fit
        return {**fit_params(self.estimator, weight, groups), **params}

    def _cross_fit(
        self,
        X: Any,
        targets: Array,
        seed: int,
        params: dict[str, Any],
        splits: list[tuple[Array, Array]],
    ) -> tuple[list[Any], Forecast]:
        """Return the fit to all rows, and the forecasts of the test rows."""
        arguments = self.estimator, X, targets, seed, params
        regressors = fit_regressors(*arguments)
        tasks = (delayed(_held_out)(arguments, *split) for split in splits)
        with progress_bar("Fitting folds", len(splits), unit="fold") as bar:
            return regressors, join(Parallel(n_jobs=self.n_jobs)(bar.over(tasks)))

    def predict(self, X: Any) -> Array:
        """Predict the targets.

        These are the regressor's own predictions, unless a correction clearly lowered
        both their absolute and their squared errors on held-out rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Whatever the regressor takes.

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_targets)
            The point predictions.
        """
        given = self._given(X)
        points = self._recalibration.points(*given)
        return points[:, 0] if self._is_flat else points

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the R² of `predict`; `EnergyScorer` judges the whole distribution.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Whatever the regressor takes.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets; a table's columns are matched to those in `fit`.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights.

        Returns
        -------
        score : float
            Greater is better.
        """
        check_is_fitted(self)
        if self._theta_names is not None:
            y = read_parameters(y, "y", self._theta_names)[0]
        return super().score(X, y, sample_weight)

    def predict_interval(self, X: Any, *, level: float = 0.9) -> Array:
        """Return a central interval for each target.

        For a frozen estimator these are split conformal intervals. If a new row is
        exchangeable with those in `fit`, its target lies below the interval with
        probability at most ``(1 - level) / 2``, and likewise above it, whatever the
        regressor and the number of rows. With ``sample_weight`` that holds if no new
        weight exceeds the largest in `fit`.

        With cross-validation the same rule is applied to the errors of fits to fewer
        rows, so it has no guarantee for a finite sample. It holds as far as those fits
        predict like the final one, which is usually a little better. With groups or
        time series it is approximate too, since rows are not exchangeable.

        Coverage is an average over rows and fits, for one target at a time. It does
        not hold for each value of the features, nor after their distribution changes.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Whatever the regressor takes.
        level : float, default=0.9
            The coverage. With fewer than ``2 / (1 - level) - 1`` held-out rows the
            intervals are infinite, and a warning says so.

        Returns
        -------
        intervals : ndarray of shape (n_samples, 2) or (n_samples, n_targets, 2)
            The lower and upper ends.
        """
        level = check_number(level, "level", 0, 1)
        functions = self._functions(X)
        ends = self._recalibration.interval(functions, level)
        if np.isinf(ends).any():
            warn(
                f"Intervals of level {level:g} need {ceil(2 / (1 - level) - 1 - 1e-9)} "
                "held-out rows, and those in fit are worth "
                f"{1 / self._recalibration.weight.max():.3g}, so these are infinite. "
                "Fit on more rows, lower the level, or use predict_quantiles, which "
                "extrapolates.",
                stacklevel=2,
            )
        return self._targets_first(ends)

    def predict_quantiles(self, X: Any, levels: Any = (0.05, 0.5, 0.95)) -> Array:
        """Return quantiles, which never cross.

        They interpolate between the held-out errors and extrapolate past them, where
        `predict_interval` rounds outwards.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Whatever the regressor takes.
        levels : array-like of shape (n_levels,), default=(0.05, 0.5, 0.95)
            Probabilities between 0 and 1.

        Returns
        -------
        quantiles : ndarray of shape (n_samples, n_levels) or \
(n_samples, n_targets, n_levels)
            The quantiles, in the order of ``levels``.
        """
        levels, functions = check_levels(levels), self._functions(X)
        each = np.tile(levels[None, :, None], functions.values.shape[2])
        scores = self._recalibration.scores_at(each)
        return self._targets_first(functions.evaluate(scores))

    def sample_y(
        self, X: Any, n_samples: int = 1, random_state: RandomState = 0
    ) -> Array:
        """Draw targets, independently for each row.

        Several targets depend on each other as their held-out errors did.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            Whatever the regressor takes.
        n_samples : int, default=1
            The number of draws for each row.
        random_state : int, Generator, RandomState or None, default=0
            Seeds the draws.

        Returns
        -------
        draws : ndarray of shape (n_rows, n_samples) or (n_rows, n_targets, n_samples)
            The draws, with the axes of ``GaussianProcessRegressor.sample_y``.
        """
        n_samples, functions = check_count(n_samples, "n_samples"), self._functions(X)
        rngs = [make_rng(random_state, "sample_y")] * len(functions.values)
        return self._targets_first(self._recalibration.draw(functions, n_samples, rngs))

    def _predictive(self, X: Any) -> Sampled:
        return Sampled(partial(self._recalibration.draw, self._functions(X)))

    def _given(self, X: Any) -> tuple[Forecast, Array]:
        check_is_fitted(self)
        X = indexable(X)[0]
        return forecast(self.estimators_, X), self._features.of(X)

    def _functions(self, X: Any) -> QuantileFunctions:
        given = self._given(X)
        return self._recalibration.functions(*given)

    def _targets_first(self, values: Array) -> Array:
        return values[..., 0] if self._is_flat else values.swapaxes(1, 2)

    def get_metadata_routing(self) -> MetadataRouter:
        """Return the routing of metadata to this estimator and its regressor.

        Returns
        -------
        routing : MetadataRouter
            ``sample_weight`` and ``groups`` are requested by default.
        """
        mapping = MethodMapping().add(caller="fit", callee="fit")
        router = MetadataRouter(type(self).__name__).add_self_request(self)
        return router.add(estimator=self.estimator, method_mapping=mapping)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = replace(get_tags(self.estimator).input_tags, pairwise=False)
        tags.target_tags.multi_output = True
        return tags


def _held_out(arguments: tuple[Any, ...], train: Array, test: Array) -> Forecast:
    regressor, X, targets, seed, params = arguments
    fits = fit_on_rows(regressor, X, targets, seed, params, train)
    return forecast(fits, take_rows(X, test))


def _check_training(X: Any, y: Any, **metadata: Any) -> tuple[Any, Array]:
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None.")
    for name, values in {"X": X, **metadata}.items():
        check_same_rows(values, y, (name, "y"))
    targets = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
    X = indexable(X)[0]
    check_consistent_length(X, targets)
    return X, targets
