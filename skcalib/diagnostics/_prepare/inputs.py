"""Check a validator's input, and thin it."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import softmax

from skcalib._core.bounds import check_bounds
from skcalib._core.constraints.scale import Constraints
from skcalib._core.draws.repeats import (
    can_drop_copies,
    drop_copies,
    may_be_resampled,
    tied_worth,
)
from skcalib._core.draws.sampler_stats import STATS
from skcalib._core.draws.selection import member_sources
from skcalib._core.draws.summaries import check_are_draws
from skcalib._core.draws.thinning import find_thinning, thinning_note
from skcalib._core.notes import Note
from skcalib._core.random import make_rng
from skcalib._core.typing import Array, RandomState
from skcalib._core.validation import (
    check_log_values,
)
from skcalib.diagnostics._prepare.members import MIN_SIMS, Members, side_by_side
from skcalib.interop import DataForm, Paired, read_constraints, read_simulations

# What thinning leaves of the dependence in this share of the fits does not show.
_FEW_FITS = 0.1


def prepare(
    X: Any,
    y: Any,
    *,
    thin: Any,
    parameter_names: Any,
    random_state: RandomState,
    data: Any = None,
    log_prob: Any = None,
    log_prob_true: Any = None,
    sample_weight: Any = None,
    log_ratio: Any = None,
    min_sims: int = MIN_SIMS,
    constraints: Any = None,
) -> Members:
    """Check a validator's input, and thin every array of draws alike."""
    paired = read_simulations(X, y, parameter_names=parameter_names, min_sims=min_sims)
    draws, theta, names = paired.draws, paired.theta, paired.names
    check_are_draws(draws, theta)
    n_sims, n_draws, _ = draws.shape
    stated = read_constraints(constraints, names, check_bounds(None, len(names)), theta)
    # For now about the draws alone: a chain that crosses the seam has not jumped.
    draws, theta = _unwrapped(paired, stated, stated.centres(draws))
    are_chains = bool(np.any(paired.stats[:, STATS.index("n_chains")] > 1))
    thinning = find_thinning(
        _with_harmonics(draws, stated), thin, are_chains=are_chains
    )
    members = Members(draws, theta, names, thinning, np.arange(n_sims), paired)
    members.constraints = stated
    _choose_members(members, thin, random_state)
    if any(stated.circles()):
        # A centre of the members alone, in any order, leaves them exchangeable.
        values = replace(members, given=paired.draws, theta=paired.theta).values()
        centres = stated.centres(values.mT)
        members.given, members.theta = _unwrapped(paired, stated, centres)
    if data is not None:
        members.data_sets = paired.data(data)
        members.data_form, members.data = DataForm.learn(members.data_sets)

    if (log_prob is None) != (log_prob_true is None):
        raise ValueError(
            "Pass both log_prob, the log density at the draws (n_sims, n_draws), and "
            "log_prob_true, the same log density at y (n_sims,)."
        )
    if log_prob is not None:
        log_prob = paired.at_draws(log_prob, "log_prob")
        log_prob_true = paired.rows(log_prob_true, "log_prob_true")
        at_truth = check_log_values(log_prob_true, "log_prob_true", (n_sims,))
        at_draws = check_log_values(log_prob, "log_prob", (n_sims, n_draws))
        members.log_prob = _merge_close(
            members.select(side_by_side(at_truth, at_draws))
        )

    weight = paired.sample_weight(sample_weight)
    if log_ratio is not None:
        log_ratio = paired.at_draws(log_ratio, "log_ratio")
        log_ratio = _check_log_ratio(log_ratio, (n_sims, n_draws + 1))
        ratios = members.select(log_ratio).astype(np.float64)
        # A draw that the prior excludes cannot have been the truth.
        excluded = np.isposinf(ratios)
        members.probability = softmax(np.where(excluded, -np.inf, ratios), axis=1)
        members.notes += _proposal_notes(members.probability, excluded)
        weight = softmax(-ratios[:, 0]) if weight is None else weight
    if weight is not None and np.ptp(weight) > 0:
        members.weight = weight / weight.max()
    return members


def _unwrapped(
    paired: Paired, constraints: Constraints, centres: Array
) -> tuple[Array, Array]:
    """Unwrap draws and truths in one precision, so that their ties survive."""
    draws, theta = paired.draws, paired.theta
    if not any(constraints.circles()):
        return draws, theta
    dtype = min(draws.dtype, theta.dtype, key=lambda kind: kind.itemsize)
    draws, theta = (values.astype(dtype, copy=False) for values in (draws, theta))
    return constraints.unwrap(draws, centres), constraints.unwrap(theta, centres)


def _with_harmonics(draws: Array, constraints: Constraints) -> Array:
    """Add each angle's cosine and sine: a chain that crosses the cut looks fast."""
    angles = [draws[..., j] * (2 * np.pi / k.period) for j, k in constraints.circles()]
    if not angles:
        return draws
    return np.dstack([draws, *map(np.cos, angles), *map(np.sin, angles)])


def _choose_members(members: Members, thin: Any, random_state: RandomState) -> None:
    """Keep the draws of each fit that are independent, and note what was left out."""
    draws, theta, thinning = members.given, members.theta, members.thinning
    n_draws, notes = draws.shape[1], members.notes
    if text := thinning_note(thinning, n_draws):
        warns = bool(thinning.time.max() > 1) or thinning.shares_draws(n_draws)
        notes.append(Note(text, "thinning", warns=warns))
    if thinning.is_ensemble:
        text = (
            "Each fit's draws come in parts that differ, and were tested as one "
            "ensemble. If the parts are MCMC chains, they have not mixed."
        )
        notes.append(Note(text, "ensemble"))
    are_chains = bool(np.mean(thinning.step > 1) > _FEW_FITS)
    # The repeats of a few stuck fits say nothing of the others.
    rows = thinning.step < (n_draws if are_chains else 2)
    usual = (draws, theta) if rows.all() else (draws[rows], theta[rows])
    has_copies = isinstance(thin, str) and bool(rows.any()) and can_drop_copies(*usual)
    # Even a thinned chain leaves a few draws close together.
    members.repeats = are_chains or has_copies
    if thinning.step.max() > 1 or has_copies:
        rng, kept = make_rng(random_state, "members"), thinning.kept(n_draws)
        kept = drop_copies(draws, theta, kept, rng) if has_copies else kept
        members.source = member_sources(kept, rng)
    if has_copies and not are_chains:
        text = (
            "Draws repeat one another but not the truth, as after resampling. The test "
            f"uses {members.n_members - 1} distinct draws of {n_draws}, chosen in "
            "proportion to their counts."
        )
        notes.append(Note(text, "repeats"))
    elif not are_chains and (worth := tied_worth(*usual)):
        members.repeats = worth >= min(50, 0.4 * n_draws)
        text = (
            f"Draws repeat one another but not the truth: {n_draws} are worth about "
            f"{worth:.0f} distinct values, as after rounding. "
        ) + (
            "Any statistics of near neighbours were left out."
            if members.repeats
            else "That alone can fail the test."
        )
        notes.append(Note(text, "repeats"))
    elif not are_chains and may_be_resampled(*usual):
        members.repeats = True
        text = (
            "Discrete draws tie with each other a little more than with the truth, as "
            "after resampling. Any statistics of near neighbours were left out."
        )
        notes.append(Note(text, "repeats"))


def _merge_close(members: Array) -> Array:
    """Tie equal densities that two calls rounded differently.

    All members are treated alike: ties with the truth alone would give it away.
    """
    ordered = np.sort(members)
    rounding = 4 * np.finfo(members.dtype).eps
    close = np.isclose(ordered[:, 1:], ordered[:, :-1], rtol=rounding, atol=0)
    for i in np.flatnonzero(close.any(axis=1)):
        starts = ordered[i, np.append(True, ~close[i])]
        members[i] = starts[np.searchsorted(starts, members[i], side="right") - 1]
    return members


def _proposal_notes(probability: Array, excluded: Array) -> list[Note]:
    """Say what the reweighting by ``log_ratio`` hides from a test."""
    texts = []
    if (alone := np.mean(probability[:, 0] > 0.9)) > 0.5:
        texts.append(
            f"By log_ratio, no draw could have been the truth in {alone:.0%} of the "
            "simulations. The draws are far off, or too few for so narrow a proposal: "
            "a pass says little, and coverage is drawn towards its level."
        )
    if excluded.any():
        texts.append(
            f"By log_ratio, the prior excludes {100 * excluded[:, 1:].mean():.2g}% of "
            "the draws. No exact posterior has such draws; the test leaves them out."
        )
    return [Note(text, "proposal", warns=True) for text in texts]


def _check_log_ratio(log_ratio: Any, shape: tuple[int, int]) -> Array:
    log_ratio = check_log_values(log_ratio, "log_ratio", shape)
    impossible = ~np.isfinite(log_ratio[:, 0])
    if impossible.any():
        raise ValueError(
            f"log_ratio is infinite at the truth of simulation {np.argmax(impossible)}:"
            " column 0 holds the truth, which both the proposal and the prior allow."
        )
    return log_ratio
