"""Train the two-sample test's classifier on some rows and score others."""

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.parallel import Parallel, delayed

from skcalib._core.random import draw_seed
from skcalib._core.settings import check_option
from skcalib._core.typing import Array
from skcalib.metrics._stack import balanced_rows, stack_logits

_MIN_CLASS_SIZE = 3


def check_classifier(classifier: Any) -> None:
    """Raise unless ``classifier`` is "auto", "sbibm" or a classifier instance."""
    if isinstance(classifier, str):
        check_option(classifier, "classifier", ["auto", "sbibm"])
        return
    kind = getattr(classifier, "__sklearn_tags__", None)
    if (
        isinstance(classifier, type)
        or not kind
        or kind().estimator_type != "classifier"
    ):
        raise TypeError(
            'classifier must be "auto", "sbibm" or an instance of a scikit-learn '
            f"classifier, such as LogisticRegression(); got {classifier!r}."
        )


def held_out_scores(
    classifier: Any,
    train: Array,
    label: Array,
    held: Array,
    test: Array,
    rng: np.random.Generator,
) -> Array:
    """Return a score for each row of ``test``: positive for label True, 0 for a tie.

    The classes count equally, whatever their sizes. ``held`` marks rows, independent
    of the other training rows, on which the default classifier tunes itself.
    """
    if not len(test) or label.all() or not label.any():
        return np.zeros(len(test))
    if isinstance(classifier, str) and classifier == "auto":
        return stack_logits(train, label, held, test, rng)
    if np.bincount(label).min() < _MIN_CLASS_SIZE:  # Many classifiers would raise.
        return np.zeros(len(test))
    model = (
        _sbibm_network(train.shape[1])
        if isinstance(classifier, str)
        else clone(classifier)
    )
    seeds = {
        name: draw_seed(rng)
        for name, value in model.get_params().items()
        if name.split("__")[-1] == "random_state" and value is None
    }
    rows = balanced_rows(label, rng)
    model = make_pipeline(StandardScaler(), model.set_params(**seeds))
    model.fit(train[rows], label[rows].astype(int))
    if hasattr(model, "decision_function"):
        return np.ravel(model.decision_function(test))
    if hasattr(model, "predict_proba"):
        return model.predict_proba(test)[:, 1] - 0.5
    return model.predict(test) - 0.5


def _sbibm_network(n_features: int) -> Any:
    from sklearn.neural_network import MLPClassifier

    return MLPClassifier((10 * n_features,) * 2, max_iter=10_000, random_state=1)


def sbibm_hits(draws: Array, reference: Array, n_jobs: int | None) -> list[Array]:
    """Return each fold's right answers by the protocol of Lueckmann et al. (2021)."""
    points = np.vstack([reference, draws]).astype(np.float32)
    mean = points[: len(reference)].mean(axis=0)
    scale = points[: len(reference)].std(axis=0, ddof=1)
    constant = np.ptp(points[: len(reference)], axis=0) == 0
    if constant.any():
        raise ValueError(
            'classifier="sbibm" divides by the standard deviation of the reference, '
            f"which is 0 in column {np.argmax(constant)}. Drop that column, or use "
            'classifier="auto".'
        )
    points = (points - mean) / scale
    label = (np.arange(len(points)) >= len(reference)).astype(int)
    folds = KFold(5, shuffle=True, random_state=1).split(points)
    return Parallel(n_jobs=n_jobs)(
        delayed(_sbibm_fold)(points, label, train, test) for train, test in folds
    )


def _sbibm_fold(points: Array, label: Array, train: Array, test: Array) -> Array:
    network = _sbibm_network(points.shape[1]).fit(points[train], label[train])
    return network.predict(points[test]) == label[test]
