"""Check a validator's input, and thin it."""

from typing import Any

import numpy as np
from scipy.special import softmax

from skcalib._core.draws.thinning import find_thinning, stuck_note, thinning_note
from skcalib._core.notes import Note
from skcalib._core.typing import Array
from skcalib._core.validation import (
    check_data,
    check_draws,
    check_log_values,
    check_names,
    check_sample_weight,
)
from skcalib.diagnostics._prepare.members import MIN_SIMS, Members, side_by_side


def prepare(
    X: Any,
    y: Any,
    *,
    thin: Any,
    parameter_names: Any,
    data: Any = None,
    log_prob: Any = None,
    log_prob_true: Any = None,
    sample_weight: Any = None,
    log_ratio: Any = None,
    min_sims: int = MIN_SIMS,
) -> Members:
    """Check a validator's input, and thin every array of draws alike."""
    draws, theta = check_draws(X, y, min_sims=min_sims)
    n_sims, n_draws, n_params = draws.shape
    names = check_names(y, parameter_names, n_params)
    thinning = find_thinning(draws, thin)
    index = np.arange(n_sims)
    members = Members(draws, _match_precision(theta, draws), names, thinning, index)
    if text := thinning_note(thinning, n_draws):
        members.notes.append(Note(text, "thinning", warns=thinning.time != 1))
    if text := stuck_note(draws, thinning):
        members.notes.append(Note(text, "stuck_chains"))
    if data is not None:
        members.data = check_data(data, n_sims)

    if (log_prob is None) != (log_prob_true is None):
        raise ValueError(
            "Pass both log_prob, the log density at the draws (n_sims, n_draws), and "
            "log_prob_true, the same log density at y (n_sims,)."
        )
    if log_prob is not None:
        at_truth = check_log_values(log_prob_true, "log_prob_true", (n_sims,))
        at_draws = check_log_values(log_prob, "log_prob", (n_sims, n_draws))
        members.log_prob = _merge_close(
            side_by_side(at_truth, thinning.select(at_draws, index))
        )

    weight = check_sample_weight(sample_weight, n_sims)
    if log_ratio is not None:
        log_ratio = _check_log_ratio(log_ratio, (n_sims, n_draws + 1))
        ratios = np.column_stack(
            [log_ratio[:, 0], thinning.select(log_ratio[:, 1:], index)]
        ).astype(np.float64)
        # A draw that the prior excludes cannot have been the truth.
        excluded = np.isposinf(ratios)
        members.probability = softmax(np.where(excluded, -np.inf, ratios), axis=1)
        members.notes += _proposal_notes(members.probability, excluded)
        weight = softmax(-ratios[:, 0]) if weight is None else weight
    if weight is not None and np.ptp(weight) > 0:
        members.weight = weight / weight.max()
    return members


def _match_precision(theta: Array, draws: Array) -> Array:
    """Return float32 truths if they or the draws were widened from it, losing ties."""
    rows = slice(None, None, 1 + draws.size // 2**15)
    truth, some = theta[rows, None], draws[rows]
    with np.errstate(over="ignore"):
        narrow_truth, narrow = truth.astype(np.float32), some.astype(np.float32)
    widened = np.array_equal(narrow_truth, truth) or np.array_equal(narrow, some)
    if widened and np.mean((narrow == narrow_truth) & (some != truth)) > 1e-4:
        return theta.astype(np.float32)
    return theta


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
