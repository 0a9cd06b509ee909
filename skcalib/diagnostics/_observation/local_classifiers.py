"""What each stage of the local classifier test learns, and how it scores."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri
from sklearn.utils.validation import has_fit_parameter

from skcalib._core.models import class_scores, seeded_clone
from skcalib._core.random import draw_seed
from skcalib._core.ranks import normal_scores
from skcalib._core.typing import Array
from skcalib.diagnostics._observation.neighbourhoods import Neighbourhoods, discriminant
from skcalib.diagnostics._observation.positions import Positions

_MAX_TRAINING_ROWS = 20_000


class StageModel(NamedTuple):
    """What one stage learned from its ``train`` simulations."""

    train: Array
    test: Array
    neighbourhoods: Neighbourhoods
    classifier: Any


def learn_stage(
    positions: Positions,
    context: Array,
    train: Array,
    test: Array,
    classifier: Any,
    rng: np.random.Generator,
) -> StageModel:
    """Fit the neighbourhoods, and any classifier but the default, on ``train``."""
    found = Neighbourhoods(context, train, positions.residuals(train), draw_seed(rng))
    if classifier is None:
        return StageModel(train, test, found, None)
    n_candidates = positions.features.shape[1]
    size = int(np.clip(_MAX_TRAINING_ROWS // len(train), 2, min(n_candidates, 8)))
    picks = (positions.truth[train, None] + np.arange(size)) % n_candidates
    inputs = _inputs(
        positions.features[train[:, None], picks], context[train][:, found.columns]
    )
    label = np.tile(np.arange(size) == 0, len(train)).astype(int)
    classifier = seeded_clone(classifier, rng)
    balance = {"sample_weight": np.where(label, size - 1.0, 1.0)}
    takes_weights = has_fit_parameter(classifier, "sample_weight")
    classifier.fit(inputs, label, **(balance if takes_weights else {}))
    return StageModel(train, test, found, classifier)


def _inputs(features: Array, context: Array) -> Array:
    """Return one row for each candidate: its position, then its context."""
    shape = (*features.shape[:2], context.shape[1])
    both = np.concatenate(
        [features, np.broadcast_to(ndtri(context)[:, None], shape)], 2
    )
    return both.reshape(-1, both.shape[2]).astype(float)


def local_scores(
    model: StageModel, positions: Positions, rows: Array, near: Array, point: Array
) -> Array:
    """Score the candidates of some simulations as if their data were the observed."""
    features = positions.features[rows]
    if model.classifier is None or not len(rows):
        direction = discriminant(positions.residuals(model.train), near[model.train])
        return (features @ direction.astype(np.float32)).astype(float)
    inputs = _inputs(features, point[:, model.neighbourhoods.columns])
    return normal_scores(class_scores(model.classifier, inputs)).reshape(len(rows), -1)
