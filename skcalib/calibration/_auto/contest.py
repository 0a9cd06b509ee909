"""Compare corrections of the same held-out rows."""

from collections.abc import Mapping, Sequence

import numpy as np

from skcalib._core.typing import Array
from skcalib.calibration._acceptance import (
    Step,
    Trial,
    accept,
    coverage_of,
    estimate,
)
from skcalib.calibration._stacking.kernel_score import MIN_DRAWS, kernel_losses

IDENTITY = "identity"
_CLEAR_Z = 2.0


def scored(trial: Trial, draws: Array) -> Array:
    """Return those of each row's draws that the trial scores."""
    return np.take_along_axis(draws, trial.picked[..., None], axis=1)


def row_scores(
    trial: Trial, candidates: Mapping[str, Array], rng: np.random.Generator
) -> dict[str, Array]:
    """Return each candidate's kernel score in each of the trial's rows."""
    draws = list(candidates.values())
    if len(draws) == 1 or min(d.shape[1] for d in draws) < MIN_DRAWS:
        return dict.fromkeys(candidates, np.zeros(len(trial.rows)))
    losses = kernel_losses(draws, trial.theta, rng, paired=True)
    losses = np.diagonal(losses, axis1=1, axis2=2)
    return dict(zip(candidates, -losses.T, strict=True))


def pick(
    trial: Trial,
    candidates: Mapping[str, Array],
    names: Sequence[str],
    rng: np.random.Generator,
) -> tuple[str, dict[str, str]]:
    """Return the best of candidates that come simplest first, and why others lost.

    One takes the place of the best so far if its score is clearly better and the
    acceptance step finds no harm in the change.
    """
    scores, best, reasons = row_scores(trial, candidates, rng), IDENTITY, {}
    for name in list(candidates)[1:]:
        loss = estimate(scores[best] - scores[name], trial.weight)
        step = Step(
            name,
            scored(trial, candidates[name]),
            np.ones(len(names), dtype=bool),
            proven=bool(loss.is_below(0, _CLEAR_Z)),
            whole=True,
        )
        so_far = trial._replace(draws=scored(trial, candidates[best]))
        held_back = accept(so_far, [step], names)[1].held_back
        if held_back:
            reasons[name] = f"beside {best}, {held_back[names[0]][1]}"
        else:
            reasons[best], best = f"{name} did better", name
    return best, reasons


def figures(
    trial: Trial, candidates: Mapping[str, Array], rng: np.random.Generator
) -> dict[str, tuple[float, float, float, float]]:
    """Return each one's gain, its standard error, and its range of coverage."""
    scores, table = row_scores(trial, candidates, rng), {}
    for name, draws in candidates.items():
        gain = estimate(scores[name] - scores[IDENTITY], trial.weight)
        is_all = draws.shape[1] > trial.draws.shape[1]
        covered = coverage_of(trial, scored(trial, draws) if is_all else draws)
        table[name] = *map(float, gain), float(covered.min()), float(covered.max())
    return table
