"""Metropolis sampling of many posteriors at once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from skcalib._core.typing import Array

_DF = 5  # Of the Student-t proposal, whose tails must cover the target's.


class Chains(NamedTuple):
    """The states kept after warm-up."""

    draws: Array  # (n_sets, n_chains, n_steps, n_params)
    acceptance: Array  # (n_sets,), the share of proposals accepted


class _Proposal(NamedTuple):
    """What each data set has learnt in warm-up."""

    mean: Array  # (n_sets, 1, n_params)
    root: Array  # (n_sets, n_params, n_params), a factor of the covariance
    inverse: Array  # of root
    jump_share: Array  # (n_sets, 1), how often to propose independently of the state


def metropolis(
    log_density: Callable[[Array], Array],
    start: Array,
    *,
    n_warmup: int,
    n_steps: int,
    thin: int = 1,
    scale: float | Array = 1.0,
    rng: np.random.Generator,
) -> Chains:
    """Run adaptive Metropolis chains for several data sets in step.

    ``log_density`` maps (n_sets, n_chains, n_params) to (n_sets, n_chains) and is
    called ``1 + n_warmup + n_steps * thin`` times; NaN counts as zero density. The
    current value is never recomputed, so a noisy estimate may stand in for it.

    ``start`` has that shape too, and ``scale``, a rough posterior sd, broadcasts to
    (n_sets, n_params). In warm-up the chains of a data set learn one mean and
    covariance (Haario, Saksman and Tamminen, 2001, An adaptive Metropolis algorithm).
    Steps mix a random walk with independent Student-t proposals, which give nearly
    independent draws of a posterior that is close to Gaussian, so work on an
    unconstrained scale.
    """
    state = np.array(start, dtype=float)
    n_sets, n_chains, n_params = state.shape
    root = np.broadcast_to(scale, (n_sets, n_params))[..., None] * np.eye(n_params)
    proposal = _Proposal(
        state.mean(axis=1, keepdims=True),
        root,
        np.linalg.inv(root),
        np.zeros((n_sets, 1)),
    )
    log_step = np.full((n_sets, 1), np.log(2.38 / np.sqrt(n_params)))

    def evaluate(points: Array) -> Array:
        values = np.asarray(log_density(points), dtype=float)
        return np.where(np.isnan(values), -np.inf, values)

    def advance() -> tuple[Array, Array]:
        candidate, correction, jumped = _propose(state, proposal, log_step, rng)
        value = evaluate(candidate)
        accepted = value + correction > current - rng.exponential(size=value.shape)
        state[accepted], current[accepted] = candidate[accepted], value[accepted]
        return accepted, jumped

    current = evaluate(state)
    windows = _windows(n_warmup)
    for number, length in enumerate(windows, start=1):
        states, values = (
            np.empty((length, *state.shape)),
            np.empty((length, *current.shape)),
        )
        jumps, landings = np.ones((n_sets, 1)), np.zeros((n_sets, 1))
        for i in range(length):
            accepted, jumped = advance()
            states[i], values[i] = state, current
            walked = ~jumped & np.isfinite(current)
            excess = np.sum(walked * (accepted - 0.3), axis=1, keepdims=True)
            log_step += 3 * excess / n_chains / np.sqrt(1 + i)
            jumps += jumped.sum(axis=1, keepdims=True)
            landings += (jumped & accepted).sum(axis=1, keepdims=True)
        if number < len(windows):
            late = slice(length // 3, None)
            proposal = _learn(states[late], values[late], proposal.root, log_step)
            log_step[:] = np.log(2.0 / np.sqrt(n_params))
        elif number > 1:
            share = np.clip(3 * landings / jumps, 0.1, 0.85)
            proposal = proposal._replace(jump_share=share)

    _restart_stranded(state, current)
    draws = np.empty((n_sets, n_chains, n_steps, n_params))
    acceptance = np.zeros(n_sets)
    for i in range(n_steps):
        for _ in range(thin):
            acceptance += advance()[0].mean(axis=1) / (n_steps * thin)
        draws[:, :, i] = state
    return Chains(draws, acceptance)


def _restart_stranded(state: Array, current: Array) -> None:
    """Move chains that are still at zero density to the others' states, in place."""
    for row, inside in enumerate(current > -np.inf):
        if not inside.any():
            raise RuntimeError(
                f"No chain of data set {row} found a point of positive density in "
                "warm-up. Start the chains inside the posterior's support."
            )
        donors = np.resize(np.flatnonzero(inside), np.sum(~inside))
        state[row, ~inside] = state[row, donors]
        current[row, ~inside] = current[row, donors]


def _windows(n_warmup: int) -> list[int]:
    """Split warm-up into growing windows, and a last one that only tunes the step."""
    last = min(n_warmup, max(10, n_warmup // 10))
    lengths, left, length = [], n_warmup - last, 15
    while left > 0:
        lengths.append(length if left >= 2 * length else left)
        left -= lengths[-1]
        length += length // 3
    return [*lengths, last]


def _propose(
    state: Array, proposal: _Proposal, log_step: Array, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """Return candidates, their Hastings corrections, and which are independent."""
    shape, n_params = state.shape[:2], state.shape[2]
    jumped = rng.random(shape) < proposal.jump_share
    length = np.where(
        jumped, np.sqrt(_DF / rng.chisquare(_DF, shape)), np.exp(log_step)
    )
    noise = rng.standard_normal(state.shape) * length[..., None]
    origin = np.where(jumped[..., None], proposal.mean, state)
    whitened = (state - proposal.mean) @ proposal.inverse.mT
    ratio = (_DF + np.sum(noise**2, axis=-1)) / (_DF + np.sum(whitened**2, axis=-1))
    correction = jumped * (_DF + n_params) / 2 * np.log(ratio)
    return origin + noise @ proposal.root.mT, correction, jumped


def _learn(states: Array, values: Array, root: Array, log_step: Array) -> _Proposal:
    """Fit the proposal to a window of states (length, n_sets, n_chains, n_params)."""
    length, n_sets, _, n_params = states.shape
    # A chain stranded far below the others would stretch the covariance.
    level = values.mean(axis=0)
    kept = level >= level.max(axis=1, keepdims=True) - 10 - 2 * n_params
    weight = (kept / kept.sum(axis=1, keepdims=True) / length)[..., None]
    mean = np.sum(weight * states, axis=(0, 2))[:, None]
    centred = (np.sqrt(weight) * (states - mean)).swapaxes(0, 1)
    centred = centred.reshape(n_sets, -1, n_params)
    covariance = centred.mT @ centred
    # The last random walk keeps the covariance regular when few moves were accepted.
    walk = np.exp(np.minimum(log_step, 0))[..., None] * root
    covariance += walk @ walk.mT * n_params / (length * kept.sum(axis=1))[:, None, None]
    root = np.linalg.cholesky(covariance * (1 + 1e-12 * np.eye(n_params)))
    return _Proposal(mean, root, np.linalg.inv(root), np.full((n_sets, 1), 0.5))
