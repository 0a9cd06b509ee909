"""Train the two-sample test's classifier on some rows and score others."""

from typing import Any

import numpy as np
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skcalib._core.models import class_scores, seeded_clone
from skcalib._core.parallel import Parallel, delayed, in_turn
from skcalib._core.typing import Array
from skcalib.metrics._c2st.stack import balanced_rows, stack_logits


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
    if isinstance(classifier, str):
        classifier = _sbibm_network(train.shape[1])
    model = make_pipeline(StandardScaler(), seeded_clone(classifier, rng))
    rows = balanced_rows(label, rng)
    return class_scores(model.fit(train[rows], label[rows].astype(int)), test)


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


@in_turn()
def _sbibm_fold(points: Array, label: Array, train: Array, test: Array) -> Array:
    network = _sbibm_network(points.shape[1]).fit(points[train], label[train])
    return network.predict(points[test]) == label[test]
