"""The law of one coordinate: a mixture of normals that a small network moves.

Each normal starts from an anchor, and the network shifts and scales it in that anchor's
units. So the mixture begins near the approximation, and can end far from it. ``xp`` is
PyTorch in training and NumPy after it, so a fitted model needs no PyTorch.
"""

from typing import Any, NamedTuple

import numpy as np

from skcalib._core.typing import Array

N_HIDDEN = 48
# The anchors: the draws' normal law given the earlier coordinates, their marginal
# normal law, and the spread of all truths.
CONDITIONAL, MARGINAL, PRIOR = range(3)
ANCHORS = np.repeat([CONDITIONAL, MARGINAL, PRIOR], [3, 1, 6])
_LOG_ROOT_2PI = 0.5 * float(np.log(2 * np.pi))


class Weights(NamedTuple):
    """Those of several networks, along the first axis."""

    first: Any  # (n_networks, n_inputs, N_HIDDEN)
    first_bias: Any  # (n_networks, 1, N_HIDDEN)
    second: Any
    second_bias: Any
    last: Any  # (n_networks, N_HIDDEN, 3 * n_normals)
    last_bias: Any
    slopes: Any  # (n_networks, 1, n_normals): of each mean on the draws' mean.


class Mixture(NamedTuple):
    """Normals (..., n_normals), in the units of their anchors."""

    logits: Any
    shifts: Any
    log_scales: Any


def initial_weights(
    n_networks: int, n_inputs: int, rng: np.random.Generator
) -> Weights:
    """Return networks whose mixture is nearly the draws' own normal law."""
    is_near, is_far = ANCHORS == CONDITIONAL, ANCHORS == PRIOR
    shifts, slopes = np.zeros((2, len(ANCHORS)))
    shifts[is_near] = np.linspace(-0.3, 0.3, is_near.sum())
    shifts[is_far] = np.linspace(-0.5, 0.5, is_far.sum())
    # From the draws' mirror image to the draws, so that some normal is near any mode.
    slopes[is_far] = np.linspace(-1, 1, is_far.sum())
    bias = np.r_[np.where(is_near, 1, -1.5), shifts, -0.7 * is_far]
    weights = (
        rng.normal(0, 0.5 / np.sqrt(n_inputs), (n_networks, n_inputs, N_HIDDEN)),
        rng.normal(0, 0.5, (n_networks, 1, N_HIDDEN)),
        rng.normal(0, N_HIDDEN**-0.5, (n_networks, N_HIDDEN, N_HIDDEN)),
        np.zeros((n_networks, 1, N_HIDDEN)),
        np.zeros((n_networks, N_HIDDEN, len(bias))),
        np.tile(bias, (n_networks, 1, 1)),
        np.tile(slopes, (n_networks, 1, 1)),
    )
    return Weights(*(w.astype(np.float32) for w in weights))


def plain_weights(like: Weights, anchor: int) -> Weights:
    """Return networks whose mixture is exactly the normal law of one anchor."""
    plain = Weights(*map(np.zeros_like, like))
    plain.last_bias[..., : len(ANCHORS)] = np.where(anchor == ANCHORS, 0, -1e4)
    return plain


def mixture(weights: Weights, entered: Any, levers: Any, xp: Any = np) -> Mixture:
    """Finish the networks, given ``entered = inputs @ weights.first``.

    ``levers`` hold the draws' mean for the normals that are anchored to the prior.
    """
    hidden = _silu(entered + weights.first_bias, xp)
    hidden = hidden + _silu(hidden @ weights.second + weights.second_bias, xp)
    out, n = hidden @ (weights.last / 4) + weights.last_bias, len(ANCHORS)
    shifts = out[..., n : 2 * n] + weights.slopes * levers
    return Mixture(out[..., :n], shifts, out[..., 2 * n :].clip(-7, 7))


def log_density(law: Mixture, residuals: Any, log_widths: Any, xp: Any = np) -> Any:
    """Return it at points that are ``residuals`` widths from each anchor's centre."""
    standard = (residuals - law.shifts) * xp.exp(-law.log_scales)
    terms = law.logits - law.log_scales - log_widths - 0.5 * standard**2
    return _log_sum(terms, xp) - _log_sum(law.logits, xp) - _LOG_ROOT_2PI


def _silu(x: Any, xp: Any) -> Any:
    return x / 2 * (1 + np.tanh(x / 2)) if xp is np else xp.nn.functional.silu(x)


def _log_sum(terms: Any, xp: Any) -> Any:
    if xp is not np:
        return terms.logsumexp(-1)
    top: Array = terms.max(axis=-1)
    return top + np.log(np.exp(terms - top[..., None]).sum(axis=-1))
