"""The default classifier of the two-sample test: a stack of fast, unlike models.

Normal models need few rows to see a change of mean or covariance, boosted trees see
fine structure along the axes, and a small network sees curves off the axes.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from skcalib._core.limits import Limit
from skcalib._core.parallel import in_turn
from skcalib._core.random import draw_seed
from skcalib._core.typing import Array

_FEATURES = Limit(
    2000,
    "features",
    "Its cost grows with their cube. Summarise the data first, or pass a classifier "
    "such as LogisticRegression().",
)
_MAX_LOGIT = 8.0
_MIN_FLEXIBLE_ROWS = 40
_MAX_SKEW_FEATURES = 40
_N_DIRECTIONS = 3
_N_EPOCHS = 8


def stack_logits(
    train: Array, label: Array, held: Array, test: Array, rng: np.random.Generator
) -> Array:
    """Return log odds of label True at ``test``, for classes of equal prior weight.

    The members learn from the rows of ``train`` that are not ``held``, and their
    weights from those that are.
    """
    _FEATURES.check(train.shape[1], "The default classifier")
    train, test = _standardise(train, test)
    if not train.shape[1]:
        return np.zeros(len(test))
    normal = _normal_logits(train, label, test)
    counts = [np.bincount(label[rows], minlength=2).min() for rows in (held, ~held)]
    if min(counts) < 2:
        return normal.mean(axis=1)
    inner, inner_label = train[~held], label[~held]
    on_held = _normal_logits(inner, inner_label, train[held])
    if 2 * counts[1] >= _MIN_FLEXIBLE_ROWS:
        points = np.vstack([train[held], test])
        flexible = _flexible_logits(inner, inner_label, points, rng)
        on_held = np.hstack([on_held, flexible[: len(on_held)]])
        normal = np.hstack([normal, flexible[len(on_held) :]])
    return normal @ _stack_weights(on_held, label[held])


def balanced_rows(label: Array, rng: np.random.Generator) -> Array:
    """Return the rows of the rarer class and as many of the other, shuffled."""
    sides = [rng.permutation(np.flatnonzero(label == side)) for side in (False, True)]
    size = min(map(len, sides))
    return rng.permutation(np.concatenate([rows[:size] for rows in sides]))


def _standardise(train: Array, test: Array) -> tuple[Array, Array]:
    """Drop constant columns, scale the others and draw in their far tails."""
    varies = np.ptp(train, axis=0) > 0
    train, test = train[:, varies], test[:, varies]
    low, centre, high = np.quantile(
        train[:: 1 + len(train) // 4000], [0.05, 0.5, 0.95], axis=0
    )
    scale = np.where(high > low, (high - low) / 3.29, train.std(axis=0))

    def squash(values: Array) -> Array:
        values = (values - centre) / scale
        far = np.abs(values) > 4
        values[far] = np.sign(values[far]) * (4 + np.log(np.abs(values[far]) - 3))
        return values

    return squash(train), squash(test)


def _moments(points: Array) -> tuple[Array, Array]:
    mean = points.mean(axis=0)
    centred = points - mean
    return mean, centred.T @ centred / len(points)


def _whitener(covariance: Array, n_rows: int) -> Array:
    """Return an inverse square root, with a ridge that grows as rows get scarce."""
    values, vectors = np.linalg.eigh(covariance)
    ridge = 1e-9 + (len(values) / n_rows) ** 2
    return (vectors / np.sqrt(np.maximum(values, 0) + ridge)) @ vectors.T


def _normal_logits(train: Array, label: Array, points: Array) -> Array:
    """Return log odds by linear, diagonal and quadratic discriminant analysis."""
    sides = [train[~label], train[label]]
    (mean0, cov0), (mean1, cov1) = map(_moments, sides)
    pooled = (len(sides[0]) * cov0 + len(sides[1]) * cov1) / len(train)
    white = _whitener(pooled, len(train))
    linear = (points - (mean0 + mean1) / 2) @ (white @ white @ (mean1 - mean0))
    diagonal, quadratic = np.zeros((2, len(points)))
    for sign, side, mean, cov in zip(
        (-1, 1), sides, (mean0, mean1), (cov0, cov1), strict=True
    ):
        centred = points - mean
        variance = np.diag(cov) + np.diag(pooled) / len(side) + 1e-9
        diagonal -= sign * (centred**2 @ (1 / variance) + np.log(variance).sum()) / 2
        shrink = len(cov) / (len(cov) + len(side))
        values, vectors = np.linalg.eigh(white @ cov @ white)
        values = (1 - shrink) * np.maximum(values, 0) + shrink
        squares = (centred @ (white @ vectors)) ** 2
        quadratic -= sign * (squares @ (1 / values) + np.log(values).sum()) / 2
    logits = np.column_stack([linear, diagonal, quadratic])
    return np.clip(logits, -_MAX_LOGIT, _MAX_LOGIT)


def _telling_axes(white: Array, label: Array) -> Array:
    """Order orthogonal axes by how far the classes' first four moments differ.

    ``white`` is centred and whitened, and its classes are of equal size.
    """
    n_features = white.shape[1]
    signed = white * np.where(label, 2, -2)[:, None].astype(white.dtype) / len(white)
    first, second = signed.sum(axis=0), signed.T @ white
    # A contracted fourth Hermite moment; each term is over about its null variance.
    fourth = (signed.T * (np.sum(white**2, axis=1) - n_features - 4)) @ white
    spread = np.outer(first, first) + second @ second / 2
    spread += fourth @ fourth / (4 * n_features + 16)
    if n_features <= _MAX_SKEW_FEATURES:
        third = np.stack([(signed.T * column) @ white for column in white.T])
        # Take out what a shift alone would cause.
        shift = first[:, None, None] * np.eye(n_features)
        third = third - shift - shift.transpose(1, 0, 2) - shift.transpose(1, 2, 0)
        third = third.reshape(n_features, -1)
        spread = spread + third @ third.T / 6
    return np.linalg.eigh(spread)[1][:, ::-1]


@in_turn()
def _flexible_logits(
    train: Array, label: Array, points: Array, rng: np.random.Generator
) -> Array:
    """Return log odds by boosted trees and by a network."""
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.neural_network import MLPClassifier

    rows = balanced_rows(label, rng)
    train, label = train[rows], label[rows]
    mean, covariance = _moments(train)
    white = _whitener(covariance, len(train))
    axes = white @ _telling_axes((train - mean) @ white, label)

    def for_trees(values: Array) -> Array:
        return np.hstack([values, (values - mean) @ axes[:, :_N_DIRECTIONS]])

    def for_network(values: Array) -> Array:
        # Damping the other axes lets a short training find the telling ones.
        damping = np.where(np.arange(len(axes)) < _N_DIRECTIONS, 1, 0.25)
        return ((values - mean) @ (axes * damping)).astype(np.float32)

    trees = HistGradientBoostingClassifier(
        learning_rate=0.35,
        max_iter=100 if len(train) > 400 else 15,
        max_leaf_nodes=24,
        min_samples_leaf=int(np.clip(len(train) // 20, 3, 20)),
        l2_regularization=3.0,
        early_stopping=len(train) > 400,
        validation_fraction=0.12,
        n_iter_no_change=2 if len(train) > 4000 else 4,
        max_bins=255 if len(axes) <= _N_DIRECTIONS else 127,
        random_state=draw_seed(rng),
    ).fit(for_trees(train), label)
    network = MLPClassifier(
        (24, 12),
        batch_size=int(np.clip(len(train) // 20, 20, 640)),
        learning_rate_init=0.02,
        shuffle=False,
        # No epoch counts as progress, so it stops on time; max_iter would warn.
        tol=1e9,
        n_iter_no_change=_N_EPOCHS - 2,
        random_state=draw_seed(rng),
    ).fit(for_network(train), label)
    probability = network.predict_proba(for_network(points))[:, 1].astype(float)
    by_network = np.log(probability + 1e-9) - np.log(1 - probability + 1e-9)
    logits = np.column_stack([trees.decision_function(for_trees(points)), by_network])
    return np.clip(logits, -_MAX_LOGIT, _MAX_LOGIT)


def _stack_weights(logits: Array, label: Array) -> Array:
    """Fit positive weights by balanced logistic loss, drawn towards equal ones."""
    margins = np.where(label, 1, -1)[:, None] * logits
    weight = np.bincount(label).min() / np.bincount(label)[label.astype(int)]
    equal = np.full(logits.shape[1], 1 / logits.shape[1])

    def loss(weights: Array) -> tuple[float, Array]:
        margin = margins @ weights
        value = weight @ np.logaddexp(0, -margin) + 2 * np.sum((weights - equal) ** 2)
        return value, 4 * (weights - equal) - (weight * expit(-margin)) @ margins

    bounds = [(1e-3, None)] * len(equal)
    return minimize(loss, equal, jac=True, bounds=bounds, method="L-BFGS-B", tol=1e-6).x
