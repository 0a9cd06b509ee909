"""The values that a PyTorch or NumPyro distribution can take: box and constraints.

Their ``support`` is not enough: that of a transformed distribution is the range of its
last transform, and that of a mixture is stated for each component, or for the first.
"""

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any, TypeAlias

import numpy as np

from skcalib._core.typing import Array
from skcalib._core.validation import as_floats
from skcalib.interop._torch import seeded_torch

Box: TypeAlias = tuple[Array, Array]
Stated: TypeAlias = Mapping[tuple[int, ...], Any]

# Transforms that act on each element alone and keep or reverse its order.
_MONOTONE = {
    f"{name}Transform"
    for name in (
        "Affine",
        "CumulativeDistribution",
        "Exp",
        "Identity",
        "Power",
        "Sigmoid",
        "Softplus",
        "Tanh",
    )
}
_WRAPPED = {
    "Independent": "base_dist",
    "ExpandedDistribution": "base_dist",
    "MaskedDistribution": "base_dist",
    "OneDimPriorWrapper": "prior",
    "PytorchReturnTypeWrapper": "prior",
}

CIRCLE = ("periodic", -np.pi, np.pi)
# The constraint of each class of support, and the number of axes that it spans.
_CONSTRAINTS = {
    "_Simplex": ("simplex", 1),
    "_OrderedVector": ("ordered", 1),
    "_PositiveOrderedVector": ("positive_ordered", 1),
    "_CorrMatrix": ("correlation", 2),
    "_CorrCholesky": ("corr_cholesky", 2),
    "_PositiveDefinite": ("covariance", 2),
    "_Circular": (CIRCLE, 0),
}


def kind_of(law: Any) -> str:
    """Name the class that states a law's support; a subclass may know better."""
    return next(c.__name__ for c in type(law).__mro__ if "support" in vars(c))


def unwrapped(law: Any) -> Any:
    """Return the distribution inside wrappers that only regroup its axes."""
    inner = _WRAPPED.get(kind_of(law))
    return law if inner is None else unwrapped(getattr(law, inner))


def shape_of(law: Any) -> tuple[int, ...]:
    """Return the shape of one draw."""
    return (*law.batch_shape, *law.event_shape)


def support_box(law: Any, convert: Callable[[Array], Any]) -> Box:
    """Return the lowest and highest values; ``convert`` makes the library's arrays."""
    law = unwrapped(law)
    kind = kind_of(law)
    if kind == "TransformedDistribution":
        box = _full_box(law.base_dist, convert)
        for transform in law.transforms:
            box = _image(transform, box, convert)
        return box
    if kind == "MixtureSameFamily":
        low, high = _full_box(law.component_distribution, convert)
        axis = -1 - len(law.event_shape)
        return low.min(axis=axis), high.max(axis=axis)
    if kind == "MixtureGeneral":
        boxes = np.array([_full_box(p, convert) for p in law.component_distributions])
        return boxes[:, 0].min(axis=0), boxes[:, 1].max(axis=0)
    if kind == "MultipleIndependent":
        parts = [np.reshape(_full_box(p, convert), (2, -1)) for p in law.dists]
        low, high = np.hstack(parts)
        return low, high
    return _constraint_box(law.support)


def _full_box(law: Any, convert: Callable[[Array], Any]) -> Box:
    low, high = support_box(law, convert)
    return np.broadcast_to(low, shape_of(law)), np.broadcast_to(high, shape_of(law))


def _image(transform: Any, box: Box, convert: Callable[[Array], Any]) -> Box:
    """Return a box around the image of a box; the whole range if nothing is known."""
    kind = type(transform).__name__
    if kind in ("ComposeTransform", "IndependentTransform"):
        for part in getattr(transform, "parts", None) or [transform.base_transform]:
            box = _image(part, box, convert)
        return box
    low, high = box
    if kind == "AbsTransform":
        return np.maximum(np.maximum(low, -high), 0), np.maximum(-low, high)
    lowest, highest = _constraint_box(transform.codomain)
    forward = transform.inv if kind == "_InverseTransform" else transform
    if type(forward).__name__ not in _MONOTONE:
        return lowest, highest
    ends = [as_floats(transform(convert(np.array(end))), "A bound") for end in box]
    # Libraries clip the limits of a sigmoid, and give NaN outside a domain.
    first, last = _constraint_box(transform.domain)
    whole = ((low <= first) & (high >= last)) | np.isnan(ends).any(axis=0)
    return (
        np.where(whole, lowest, np.minimum(*ends)),
        np.where(whole, highest, np.maximum(*ends)),
    )


def _constraint_box(support: Any) -> Box:
    if hasattr(support, "base_constraint"):
        return _constraint_box(support.base_constraint)
    if hasattr(support, "cseq"):  # Constraints side by side.
        lengths = getattr(support, "lengths", [1] * len(support.cseq))
        ends = [
            [np.broadcast_to(np.ravel(end), n) for end in _constraint_box(part)]
            for part, n in zip(support.cseq, lengths, strict=True)
        ]
        low, high = np.concatenate(ends, axis=1)
        return low, high
    if type(support).__name__ in ("_Simplex", "_Boolean"):
        return np.array(0.0), np.array(1.0)
    return (
        as_floats(getattr(support, "lower_bound", -np.inf), "lower_bound"),
        as_floats(getattr(support, "upper_bound", np.inf), "upper_bound"),
    )


def support_constraints(law: Any) -> Stated:
    """Return the constraints that a law states, by the columns of a flat draw."""
    inner = unwrapped(law)
    if kind_of(inner) == "MultipleIndependent":
        sizes = [prod(shape_of(part)) for part in inner.dists]
        return side_by_side(list(map(support_constraints, inner.dists)), sizes)
    if not hasattr(law, "event_shape"):  # A user's own class, with no statement.
        return {}
    while kind_of(inner) == "MixtureSameFamily":
        inner = unwrapped(inner.component_distribution)
    if kind_of(inner) == "VonMises":  # PyTorch gives it the real line.
        return stated_blocks(CIRCLE, shape_of(law), 0)
    if kind_of(inner) == "MixtureGeneral":  # It states its first component's support.
        first, *rest = map(support_constraints, inner.component_distributions)
        if any(other != first for other in rest):
            return {}
    support = inner.support
    while hasattr(support, "base_constraint"):
        support = support.base_constraint
    if found := _CONSTRAINTS.get(type(support).__name__):
        return stated_blocks(found[0], shape_of(law), found[1])
    return {}


def stated_blocks(statement: Any, shape: tuple[int, ...], n_axes: int) -> Stated:
    """State a constraint on the last ``n_axes`` of a variable, for each of the rest."""
    size = prod(shape[len(shape) - n_axes :])
    if n_axes and size < 2:
        return {}
    blocks = np.arange(prod(shape)).reshape(-1, size)
    return {tuple(columns): statement for columns in blocks.tolist()}


def side_by_side(parts: Sequence[Stated], sizes: Sequence[int]) -> Stated:
    """Join the constraints of laws whose columns follow one another."""
    starts = np.cumsum([0, *sizes]).tolist()
    return {
        tuple(start + j for j in columns): statement
        for part, start in zip(parts, starts, strict=False)
        for columns, statement in part.items()
    }


def torch_log_prob(law: Any, points: Any) -> Array:
    """Return the log density (n,) at a tensor (n, ...), with -inf off the support.

    PyTorch raises there, or returns a finite number if its validation is off.
    """
    law, n = unwrapped(law), len(points)
    kind = kind_of(law)
    if kind == "MultipleIndependent":
        parts = points.split([prod(shape_of(part)) for part in law.dists], dim=1)
        pairs = zip(law.dists, parts, strict=True)
        return np.sum([torch_log_prob(*pair) for pair in pairs], axis=0)
    points = points.reshape(n, *shape_of(law))
    if kind == "MixtureSameFamily":
        each = law.component_distribution
        points = points.unsqueeze(-1 - len(law.event_shape))
        points = points.expand(n, *shape_of(each))
        terms = _terms(each, points) + law.mixture_distribution.logits
        terms = terms.logsumexp(-1)
    else:
        terms = _terms(law, points)
    return as_floats(terms, "log_prob").reshape(n, -1).sum(axis=1)


def _terms(law: Any, points: Any) -> Any:
    """Return the log density of each member of a batch."""
    low, high = (points.new_tensor(end) for end in _full_box(law, points.new_tensor))
    inside = (points >= low) & (points <= high)
    inside = inside.reshape(len(points), *law.batch_shape, -1).all(-1)
    inside &= law.support.check(points).reshape(inside.shape)
    if kind_of(unwrapped(law)) == "TransformedDistribution":
        # Rounding in the inverse must not take a limit off the base's support.
        margin = (1e-6 * (high - low)).nan_to_num(posinf=0)
        points = points.clamp(low + margin, high - margin)
    valid = inside.reshape(*inside.shape, *[1] * len(law.event_shape))
    if not inside.all():
        with seeded_torch(np.random.default_rng(0)):
            points = points.where(valid, law.sample().to(points.dtype))
    return law.log_prob(points).reshape(inside.shape).masked_fill(~inside, -np.inf)
