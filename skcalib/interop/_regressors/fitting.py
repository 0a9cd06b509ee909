"""Fit regressors as scikit-learn would: with weights, groups and any splitter."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import clone
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    get_routing_for_object,
)
from sklearn.utils.validation import has_fit_parameter

from skcalib._core.notes import warn
from skcalib._core.random import draw_seed
from skcalib._core.settings import check_count
from skcalib._core.signatures import signature
from skcalib._core.typing import Array
from skcalib.interop._regressors.distributions import Predictive, side_by_side
from skcalib.interop._regressors.reading import predictive_of
from skcalib.interop._regressors.steps import count_rows, take_rows

Split = tuple[Array, Array]


def is_regressor(sampler: Any) -> bool:
    """Tell whether a sampler is a scikit-learn estimator, which has to be fitted."""
    return hasattr(sampler, "fit") and hasattr(sampler, "get_params")


def is_frozen(regressor: Any) -> bool:
    """Tell whether ``fit`` leaves a regressor as it is."""
    if isinstance(regressor, Pipeline):
        return all(is_frozen(step) for _, step in regressor.steps)
    return isinstance(regressor, FrozenEstimator)


def fit_regressors(
    regressor: Any, X: Any, targets: Array, seed: int, params: dict[str, Any]
) -> list[Any]:
    """Fit a clone for each target, or one for all if it has several outputs."""
    if is_frozen(regressor):
        return [regressor]
    # Left as None, these would read NumPy's global generator.
    settings = regressor.get_params()
    unseeded = [
        key
        for key, value in settings.items()
        if key.rpartition("__")[2] == "random_state" and value is None
    ]
    rng = np.random.default_rng(seed)
    return [
        clone(regressor)
        .set_params(**{key: draw_seed(rng) for key in unseeded})
        .fit(X, target, **params)
        for target in ([targets] if _together(regressor, targets) else targets.T)
    ]


def fit_on_rows(
    regressor: Any,
    X: Any,
    targets: Array,
    seed: int,
    params: dict[str, Any],
    rows: Array,
) -> list[Any]:
    """Do as `fit_regressors` on some rows, and on their part of ``params``."""
    params = {
        key: take_rows(value, rows) if np.shape(value)[:1] == (len(targets),) else value
        for key, value in params.items()
    }
    return fit_regressors(regressor, take_rows(X, rows), targets[rows], seed, params)


def joint_predictive(regressors: list[Any], X: Any) -> Predictive:
    """Return the laws of all targets, from what `fit_regressors` returned."""
    return side_by_side([predictive_of(regressor, X) for regressor in regressors])


def _inner(regressor: Any) -> Any:
    """Return what a wrapper hands its targets and keywords to, or None."""
    if isinstance(regressor, Pipeline):
        return regressor.steps[-1][1]
    if hasattr(regressor, "refit"):  # A search.
        return getattr(regressor, "estimator", None)
    return getattr(regressor, "regressor", None)  # A transformed target.


def _together(regressor: Any, targets: Array) -> bool:
    if targets.shape[1] == 1:
        tags = get_tags(regressor).target_tags
        return tags.multi_output and not tags.single_output
    if (inner := _inner(regressor)) is not None:
        return _together(inner, targets)
    is_joint = getattr(
        getattr(regressor, "Dist", None), "multi_output", False
    )  # NGBoost
    return is_joint or get_tags(regressor).target_tags.multi_output


def fit_params(regressor: Any, sample_weight: Any, groups: Any) -> dict[str, Any]:
    """Return the keywords that take weights and groups to a regressor's ``fit``."""
    if is_frozen(regressor):
        return {}
    if get_config()["enable_metadata_routing"]:
        return _routed(regressor, sample_weight=sample_weight, groups=groups)
    params = {}
    if groups is not None and (key := _keyword(regressor, "groups")):
        params[key] = groups
    if sample_weight is not None and (key := _keyword(regressor, "sample_weight")):
        params[key] = sample_weight
    elif sample_weight is not None:
        warn(
            f"{type(regressor).__name__} takes no sample_weight, so it is fitted to "
            "all rows alike.",
            stacklevel=3,
        )
    return params


def _keyword(regressor: Any, name: str) -> str | None:
    """Name an argument as ``fit`` takes it while metadata routing is off."""
    inner = _inner(regressor)
    if isinstance(regressor, Pipeline):
        key = _keyword(inner, name)
        return key and f"{regressor.steps[-1][0]}__{key}"
    if hasattr(regressor, "refit") and name == "groups":
        return name if _splits_groups(getattr(regressor, "cv", None)) else None
    if inner is not None:
        return _keyword(inner, name)
    arguments = signature(regressor.fit).parameters.values()
    takes_any = any(p.kind is p.VAR_KEYWORD for p in arguments)
    is_taken = has_fit_parameter(regressor, name) or (takes_any and name != "groups")
    return name if is_taken else None


def _splits_groups(cv: Any) -> bool:
    return bool(get_routing_for_object(cv).consumes("split", ["groups"]))


def _routed(regressor: Any, **metadata: Any) -> dict[str, Any]:
    mapping = MethodMapping().add(caller="fit", callee="fit")
    router = MetadataRouter("fit").add(regressor=regressor, method_mapping=mapping)
    params: dict[str, Any] = {}
    for name, value in metadata.items():
        if value is None:
            continue
        try:
            params |= router.route_params(
                caller="fit", params={name: value}
            ).regressor.fit
        except UnsetMetadataPassedError:
            warn(
                f"{type(regressor).__name__} is fitted without {name}, as it does not "
                f"say whether it wants that. Call set_fit_request({name}=True), or "
                "False, on each of its estimators.",
                stacklevel=4,
            )
    return params


def group_numbers(groups: Any, n_rows: int) -> Array | None:
    """Return each row's group as a number, from 0 in order of appearance."""
    if groups is None:
        return None
    labels = np.asarray(groups)
    if labels.shape not in [(n_rows,), (n_rows, 1)]:
        raise ValueError(f"groups must have shape ({n_rows},); got {labels.shape}.")
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(str(g), len(numbers)) for g in labels.flat])


def make_splits(
    cv: Any, X: Any, targets: Array, groups: Any, rng: np.random.Generator
) -> list[Split]:
    """Return training and test rows; a number gives random folds of whole groups."""
    n_rows = count_rows(X)
    numbers = group_numbers(groups, n_rows)
    if isinstance(cv, Integral):
        units = np.arange(n_rows) if numbers is None else numbers
        if (n_units := units.max() + 1) < 2:
            raise ValueError("Folds need at least 2 rows or groups; got 1 sample.")
        n_folds = min(check_count(cv, "cv", minimum=2), n_units)
        folds = np.array_split(rng.permutation(n_units), n_folds)
        tests = [np.isin(units, fold) for fold in folds]
        return [(np.flatnonzero(~test), np.flatnonzero(test)) for test in tests]
    splitter, rows = check_cv(cv), np.arange(n_rows)
    given = groups if _splits_groups(splitter) or _is_own(splitter) else None
    y = targets[:, 0] if targets.shape[1] == 1 else targets
    splits = [(rows[a], rows[b]) for a, b in splitter.split(X, y, given)]
    if not splits or any(np.intersect1d(*split).size for split in splits):
        raise ValueError(
            "cv must give at least one split, and no split may test a row that it "
            "trains on. A generator of splits serves only once; pass a list."
        )
    if numbers is not None and any(
        np.intersect1d(numbers[train], numbers[test]).size for train, test in splits
    ):
        warn(
            "cv puts rows of one group on both sides of a split, so the errors for new "
            "groups will be underestimated. Use GroupKFold, or a number of folds.",
            stacklevel=3,
        )
    return splits


def _is_own(splitter: Any) -> bool:
    """Tell a user's splitter, which may use groups without requesting them."""
    return not type(splitter).__module__.startswith("sklearn.")
