"""Compare corrections of the same held-out rows."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from skcalib._core.typing import Array
from skcalib.calibration._acceptance import (
    CorrectionReport,
    Step,
    Trial,
    accept,
    coverage_of,
    estimate,
)
from skcalib.calibration._density.fit import Fit, Rows, fit_density
from skcalib.calibration._density.model import Density
from skcalib.calibration._stacking.kernel_score import MIN_DRAWS, kernel_losses

IDENTITY = "identity"
_CLEAR_Z = 2.0


class Result(NamedTuple):
    """Who won, and how each candidate fared."""

    first: str | None  # The map of the draws, if any draws are kept and moved.
    density: Density | None
    report: CorrectionReport  # Of the draws as they end, and of the density.
    figures: dict[str, tuple[float, float, float, float]]
    outcomes: dict[str, str]

    @property
    def chosen(self) -> tuple[str, ...]:
        """The names of what is applied."""
        first = () if self.first is None else (self.first,)
        return first if self.density is None else (*first, "density")


def hold_contest(
    held: Mapping[str, Array],
    rows: Rows,
    trial: Trial,
    names: Sequence[str],
    no_density: str | None,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> Result:
    """Choose among ``held``, each candidate's out-of-fold draws, and a density.

    The coverage correction comes last. It moves draws by rank, which spoils any shape
    that the density would keep, and leaves no ``log_prob``.
    """
    tried = {name: draws[trial.rows] for name, draws in held.items()}
    maps = {name: draws for name, draws in tried.items() if name != "coverage"}
    best, outcomes = pick(trial, maps, names, rng)
    first, density, outcomes[best] = best, None, "chosen"
    if no_density:
        outcomes["density"] = f"not tried: {no_density}"
    else:
        given = rows._replace(given=held[best])
        fit = fit_density(given, _of(trial, tried[best]), names, rng, n_jobs)
        outcomes |= _density_outcomes(best, fit)
        if fit.report.applied or fit.report.held_back:
            tried["density"] = fit.draws
        if fit.report.applied:
            best, density = "density", fit.density
            first = first if density.keeps_any else IDENTITY
    if "coverage" in tried:
        last = {name: tried[name] for name in (best, "coverage")}
        winner, reasons = pick(trial, last, names, rng)
        outcomes |= reasons
        if winner == "coverage":
            outcomes |= {first: "coverage did better", winner: "chosen"}
            best, first, density = winner, winner, None
    report = fit.report if density else accept(_of(trial, tried[best]), [], names)[1]
    table = figures(trial, tried, rng)
    return Result(
        None if first == IDENTITY else first, density, report, table, outcomes
    )


def _density_outcomes(best: str, fit: Fit) -> dict[str, str]:
    """Say what became of the density, and of the best before it."""
    share, sound = fit.density.shares[0], fit.density.sound.columns
    if not fit.report.applied:
        reasons = [reason for _, reason in fit.report.held_back.values()]
        return {"density": f"beside {best}, {(reasons or ['it saw no fault'])[0]}"}
    where = [f"{1 - share:.0%} of the draws"] * bool(share)
    where += [f"{np.sum(~sound)} of {len(sound)} parameters"] * bool(sound.any())
    if not where:
        return {best: "density did better", "density": "chosen"}
    return {
        best: "chosen, for the rest",
        "density": f"chosen, for {' and '.join(where)}",
    }


def _of(trial: Trial, draws: Array) -> Trial:
    """Return the trial of a candidate's draws."""
    return trial._replace(draws=scored(trial, draws))


def scored(trial: Trial, draws: Array) -> Array:
    """Return those of each row's draws that the trial scores, if it has more."""
    if draws.shape[1] == trial.draws.shape[1]:
        return draws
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
    (best, *others), reasons = candidates, {}
    scores = row_scores(trial, candidates, rng)
    for name in others:
        loss = estimate(scores[best] - scores[name], trial.weight)
        step = Step(
            name,
            scored(trial, candidates[name]),
            np.ones(len(names), dtype=bool),
            proven=bool(loss.is_below(0, _CLEAR_Z)),
            whole=True,
        )
        held_back = accept(_of(trial, candidates[best]), [step], names)[1].held_back
        is_worse = loss.value > _CLEAR_Z * loss.error
        if held_back:
            why = "it scored worse" if is_worse else held_back[names[0]][1]
            reasons[name] = f"beside {best}, {why}"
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
        covered = coverage_of(trial, scored(trial, draws))
        low, high = float(covered.min()), float(covered.max())
        table[name] = float(gain.value), float(gain.error), low, high
    return table
