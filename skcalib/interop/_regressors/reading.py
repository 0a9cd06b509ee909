"""Read the predictive distribution of a fitted regressor."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted, validate_data

from skcalib._core.notes import warn
from skcalib._core.quantiles import QuantileFunctions
from skcalib._core.random import draw_seed
from skcalib._core.signatures import signature
from skcalib._core.typing import Array
from skcalib._core.validation import as_floats
from skcalib.interop._regressors.distributions import (
    Gaussian,
    Generators,
    JointGaussian,
    Mixture,
    Parametric,
    Point,
    Predictive,
    Quantiles,
    Sampled,
    side_by_side,
)
from skcalib.interop._regressors.steps import (
    count_rows,
    flatten_steps,
    pass_through,
    take_rows,
)

_LEVELS = np.r_[0.002, 0.005, np.arange(1, 100) / 100, 0.995, 0.998]
# The setting that makes a regressor predict quantiles, and the one with their levels.
_QUANTILE_LOSSES = [
    ("loss", "quantile", "quantile"),  # HistGradientBoostingRegressor
    ("loss", "quantile", "alpha"),  # GradientBoostingRegressor
    ("objective", "quantile", "alpha"),  # LightGBM
    ("objective", "reg:quantileerror", "quantile_alpha"),  # XGBoost
]
_JITTER = 1e-4  # A Gaussian process's alpha above this stands for noise.


def predictive_of(regressor: Any, X: Any) -> Predictive:
    """Return the laws that a regressor predicts; `Point` if it tells no spread."""
    *earlier, last = flatten_steps(regressor)
    X = pass_through(earlier, X, X)
    for read in _WAYS:
        if (law := read(last, X)) is not None:
            return law
    if not hasattr(last, "predict"):
        raise _no_draws(last)
    return Point(_columns(last.predict(X)))


def check_has_spread(law: Predictive, regressor: Any) -> Predictive:
    """Refuse a point prediction, and say how to get draws."""
    if not any(isinstance(part, Point) for part in _each_target(law)):
        return law
    last = flatten_steps(regressor)[-1]
    hint = "Wrap a point regressor in CalibratedRegressor."
    if hasattr(last, "predict_proba"):
        hint = "Check a classifier's probabilities with sklearn.calibration."
    elif _quantile_levels(last) is not None:
        hint = "It predicts one quantile: join several levels in a VotingRegressor."
    raise _no_draws(last, hint)


def _no_draws(step: Any, hint: str = "") -> TypeError:
    """Return the error for an estimator that offers no way to draw."""
    return TypeError(
        f"{type(step).__name__} gives no posterior draws. It needs a transform that "
        "returns (n_sims, n_draws, n_params), predict(X, return_std=True), sample_y, "
        f"pred_dist, quantiles, members, or predict_draws(X, n_draws, rng). {hint}"
    )


def predicts_std(step: Any) -> bool:
    """Tell whether a step's ``predict`` takes ``return_std``."""
    return _predict_takes(step, "return_std")


def _predict_takes(step: Any, name: str) -> bool:
    return hasattr(step, "predict") and name in signature(step.predict).parameters


def _each_target(law: Any) -> list[Any]:
    return [law] if isinstance(law, Mixture) else getattr(law, "members", [law])


def _columns(values: Any) -> Array:
    values = as_floats(values, "The prediction")
    return values.reshape(len(values), -1)


def _by_hook(step: Any, X: Any) -> Predictive | None:
    if hasattr(step, "_predictive"):
        return step._predictive(X)
    if not hasattr(step, "predict_draws"):
        return None

    def call(rows: Any, n_draws: int, rng: np.random.Generator) -> Array:
        draws = as_floats(step.predict_draws(rows, n_draws, rng), "predict_draws")
        if draws.shape[:2] != (count_rows(rows), n_draws) or draws.ndim > 3:
            raise ValueError(
                "predict_draws must return (n_rows, n_draws) or (n_rows, n_draws, "
                f"n_targets), here ({count_rows(rows)}, {n_draws}); got {draws.shape}."
            )
        return np.atleast_3d(draws)

    def draw(n_draws: int, rngs: Generators) -> Array:
        if all(rng is rngs[0] for rng in rngs):
            return call(X, n_draws, rngs[0])
        return _row_by_row(call, X, n_draws, rngs)

    return Sampled(draw)


def _row_by_row(
    call: Callable[..., Array], X: Any, n_draws: int, rngs: Generators
) -> Array:
    rows = [call(take_rows(X, [i]), n_draws, rng) for i, rng in enumerate(rngs)]
    return np.concatenate(rows)


def _by_std(step: Any, X: Any) -> Predictive | None:
    if not predicts_std(step):
        return None
    mean, std = map(_columns, step.predict(X, return_std=True))
    kernel = getattr(step, "kernel_", None)
    if kernel and "White" not in str(kernel) and np.max(step.alpha) > _JITTER:
        warn(
            "A Gaussian process's return_std leaves out the noise in its alpha, so the "
            "draws are too narrow for new targets. Add a WhiteKernel in its place.",
            stacklevel=2,
        )
    return (
        Gaussian(mean, np.broadcast_to(std, mean.shape)) if std.any() else Point(mean)
    )


def _by_sample_y(step: Any, X: Any) -> Predictive | None:
    def call(row: Any, n_draws: int, rng: np.random.Generator) -> Array:
        draws = step.sample_y(row, n_draws, draw_seed(rng))
        return np.reshape(draws, (1, -1, n_draws)).swapaxes(1, 2)

    # One call for all rows would give draws that are correlated across rows.
    return Sampled(partial(_row_by_row, call, X)) if hasattr(step, "sample_y") else None


def _by_distribution(step: Any, X: Any) -> Predictive | None:
    if not hasattr(step, "pred_dist"):
        return None
    law = step.pred_dist(X)
    if getattr(law, "multi_output", False):  # NGBoost's multivariate normal.
        return JointGaussian(law.loc, law.cov)
    for frozen in (law, getattr(law, "dist", None)):
        if hasattr(frozen, "ppf"):
            return Parametric(frozen)
    return None


def _by_quantiles(step: Any, X: Any) -> Predictive | None:
    levels = _LEVELS
    if hasattr(step, "predict_quantiles"):
        values = step.predict_quantiles(X, levels.tolist())
    elif _predict_takes(step, "quantiles"):
        values = step.predict(X, quantiles=levels.tolist())
    elif np.size(own := _quantile_levels(step)) > 1:
        levels, values = own, step.predict(X)
    else:
        return None
    values = as_floats(values, "The quantiles")
    if values.shape[0] != count_rows(X) or values.shape[-1] % len(levels):
        raise ValueError(
            f"{type(step).__name__} must give quantiles of shape (n_rows, n_levels) or "
            f"(n_rows, n_targets, n_levels); got {values.shape} for "
            f"{len(levels)} levels."
        )
    values = values.reshape(len(values), -1, len(levels)).swapaxes(1, 2)
    return Quantiles(QuantileFunctions.through(levels, values))


def _quantile_levels(regressor: Any) -> Any:
    """Return the level or levels that a regressor was fitted to predict, or None."""
    step = flatten_steps(regressor)[-1]
    if (
        inner := getattr(step, "regressor_", None)
    ) is not None:  # A transformed target.
        return _quantile_levels(inner)
    settings = step.get_params(deep=False) if hasattr(step, "get_params") else {}
    for key, loss, name in _QUANTILE_LOSSES:
        if settings.get(key) == loss and name in settings:
            return settings[name]
    is_other = "loss" in settings or settings.get("strategy", "quantile") != "quantile"
    return None if is_other else settings.get("quantile")  # QuantileRegressor


def _by_wrapped(step: Any, X: Any) -> Predictive | None:
    # Imported here, since they add a tenth to the time of importing skcalib.
    from sklearn.compose import TransformedTargetRegressor
    from sklearn.ensemble import StackingRegressor
    from sklearn.multioutput import MultiOutputRegressor

    if not isinstance(
        step, TransformedTargetRegressor | StackingRegressor | MultiOutputRegressor
    ):
        return None
    check_is_fitted(step)
    if isinstance(step, MultiOutputRegressor):
        return side_by_side([predictive_of(part, X) for part in step.estimators_])
    if isinstance(step, StackingRegressor):
        return predictive_of(step.final_estimator_, step.transform(X))
    inner = predictive_of(step.regressor_, X)

    def draw(n_draws: int, rngs: Generators) -> Array:
        draws = inner.draw(n_draws, rngs)
        back = step.transformer_.inverse_transform(draws.reshape(-1, draws.shape[2]))
        return np.reshape(back, (len(draws), n_draws, -1))

    return None if isinstance(inner, Point) else Sampled(draw)


def _by_members(step: Any, X: Any) -> Predictive | None:
    """Read an ensemble whose members are alike; those of boosting are not."""
    from sklearn import ensemble

    forests = ensemble.RandomForestRegressor, ensemble.ExtraTreesRegressor
    if not isinstance(
        step, (*forests, ensemble.BaggingRegressor, ensemble.VotingRegressor)
    ):
        return None
    check_is_fitted(step)
    if isinstance(step, ensemble.VotingRegressor):
        return _of_voters(step, X)
    # The members were fitted on arrays, and only the ensemble knows the names.
    rows = validate_data(
        step, X, reset=False, accept_sparse="csr", dtype=None, ensure_all_finite=False
    )
    members: list[Predictive]
    if isinstance(step, forests):
        rows = rows.astype(np.float32)
        members = [Point(_columns(tree.predict(rows))) for tree in step.estimators_]
    else:
        pairs = zip(step.estimators_, step.estimators_features_, strict=True)
        members = [predictive_of(member, rows[:, kept]) for member, kept in pairs]
    return Mixture(members, np.full(len(members), 1 / len(members)))


def _of_voters(step: Any, X: Any) -> Predictive:
    """Read voters as the quantiles that they were fitted to, or else as a mixture."""
    voters = step.estimators_
    levels = [_quantile_levels(voter) for voter in voters]
    if None not in levels and np.ptp(levels) > 0:
        values = np.stack([_columns(voter.predict(X)) for voter in voters], axis=1)
        return Quantiles(QuantileFunctions.through(levels, values))
    if {*levels} - {None, 0.5}:
        raise TypeError(
            "The members of a VotingRegressor must all predict quantiles, at distinct "
            f"levels, or all predict the target; got the levels {levels}."
        )
    weight = np.ones(len(step.estimators)) if step.weights is None else step.weights
    weight = np.array(weight, float)[[part != "drop" for _, part in step.estimators]]
    return Mixture([predictive_of(voter, X) for voter in voters], weight / weight.sum())


_WAYS = [
    _by_hook,
    _by_std,
    _by_sample_y,
    _by_distribution,
    _by_quantiles,
    _by_wrapped,
    _by_members,
]
