"""Check, seed and query the scikit-learn estimators that users pass in."""

from collections.abc import Collection
from typing import Any

import numpy as np
from sklearn.base import clone

from skcalib._core.random import draw_seed
from skcalib._core.settings import check_option
from skcalib._core.typing import Array


def seeded_clone(estimator: Any, rng: np.random.Generator) -> Any:
    """Clone an estimator, and seed every part of it that the user left unseeded."""
    copy = clone(estimator)
    if copy is not estimator:  # A frozen estimator is its own clone.
        for key, value in copy.get_params().items():
            if key.split("__")[-1] == "random_state" and value is None:
                copy.set_params(**{key: draw_seed(rng)})
    return copy


def check_classifier(classifier: Any, names: Collection[str]) -> None:
    """Raise unless ``classifier`` is one of ``names`` or a classifier instance."""
    if isinstance(classifier, str):
        check_option(classifier, "classifier", names)
        return
    tags = getattr(classifier, "__sklearn_tags__", None)
    if (
        isinstance(classifier, type)
        or not tags
        or tags().estimator_type != "classifier"
    ):
        raise TypeError(
            f"classifier must be one of {list(names)} or an instance of a scikit-learn "
            f"classifier, such as LogisticRegression(); got {classifier!r}."
        )


def class_scores(classifier: Any, rows: Array) -> Array:
    """Return a fitted classifier's score of each row: positive for class 1."""
    if hasattr(classifier, "decision_function"):
        return np.ravel(classifier.decision_function(rows))
    if hasattr(classifier, "predict_proba"):
        return classifier.predict_proba(rows)[:, 1] - 0.5
    return classifier.predict(rows) - 0.5
