"""Choose for each parameter the last step of a correction that does no harm."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from skcalib._core.typing import Array
from skcalib._core.weights import pareto_k
from skcalib.calibration._acceptance.criteria import (
    LEVEL,
    Judge,
    Marks,
    Overlap,
    estimate,
    group_rows,
)
from skcalib.calibration._acceptance.remaining import remaining_faults
from skcalib.calibration._acceptance.report import (
    NO_GAIN,
    NO_GAIN_NEARBY,
    WORSE_COVERAGE,
    WORSE_SCORE,
    WORSE_SHAPE,
    CorrectionReport,
)
from skcalib.calibration._acceptance.trial import Trial

_FINITE_VARIANCE = 0.5  # The Pareto k up to which standard errors exist.
# Harm counts if it is beyond noise and beyond these sizes.
_ALPHA = 0.05  # Over all parameters.
_COVERAGE_LOSS, _SCORE_LOSS, _SHAPE_LOSS = 0.02, 0.005, 0.02
_CLEAR_Z = 2.0
_NEARBY_Z = 1.0  # The standard errors of gain that the rows near an observation need.


class Step(NamedTuple):
    """A candidate correction, which includes the steps before it."""

    name: str
    draws: Array  # The trial's draws, each row moved by a fit that did not see it.
    changes: Array  # (n_params,): where the fit on all rows adds to the step before.
    proven: bool = False  # Its fit has shown a gain out of fold, which margins miss.
    last_resort: bool = False  # It stands alone, for parameters that got no other.
    flexible: bool = False  # One of so many maps that its gain must be clear.
    whole: bool = False  # For all parameters or none, and only if it is proven.


def accept(
    trial: Trial,
    steps: Iterable[Step],
    names: Sequence[str],
    *,
    enforce: bool = True,
    trade_shape: bool = False,
) -> tuple[Array, CorrectionReport]:
    """Return each parameter's step, or -1 for none, and an account of the choice.

    Each step is compared with the best so far, at first the draws as they came.
    Unless ``enforce``, all are applied. With ``trade_shape``, a worse shape is only
    reported. A trial's ``nearby`` rows must gain from a step too.
    """
    judge, draws, weight = Judge(trial), trial.draws, trial.weight
    marks = first_marks = judge.marks(draws)
    chosen, pending = np.full(len(names), -1), np.zeros(len(names), dtype=bool)
    parts: list[dict[int, str]] = [{} for _ in names]
    why, halves = np.full((2, len(names)), "", dtype=object)
    for k, step in enumerate(steps):
        if step.last_resort:
            tried = step.changes & pending & (chosen < 0)
        else:
            for j in np.flatnonzero(step.changes).tolist():
                parts[j][k] = step.name
            # A step that failed alone gets another chance with the next.
            tried = pending = pending | step.changes
        if not (step.changes & tried).any():
            continue
        reasons, new_marks = np.full(len(names), "", object), judge.marks(step.draws)
        if enforce:
            reasons = _marginal_harm(new_marks, marks, weight, tried.sum())
        if trade_shape:
            reasons[reasons == WORSE_SHAPE] = ""
        if enforce:
            reasons[_fails_nearby(judge, step, draws)] = NO_GAIN_NEARBY
        if step.whole:
            reasons[:] = max(reasons) or ("" if step.proven else NO_GAIN)
        if enforce and not trade_shape:
            bent = _bends(judge, step.draws, draws, tried & (reasons == ""))
            reasons[bent | (step.whole and bent.any())] = WORSE_SHAPE
        if enforce and trial.constraints:
            harms = _harms_a_block(judge, step.draws, draws, tried & (reasons == ""))
            reasons[harms | (step.whole and harms.any())] = WORSE_SCORE
        good = tried & (reasons == "")
        gain = _score_gain(new_marks, marks, weight)[:, good].sum(axis=1)
        # One row with a wild draw must not decide for the rest.
        gain = np.clip(gain, *np.sort(np.sort(gain)[[1, -2]]))
        needed = (_SCORE_LOSS, -_CLEAR_Z) if step.flexible else (1e-300, 0)
        if (
            enforce
            and not step.proven
            and good.any()
            and estimate(gain, weight).is_below(*needed)
        ):
            reasons[good], good[:] = NO_GAIN, False
        if step.last_resort:
            halves[good] = step.name
        else:
            why[tried], pending = reasons[tried], pending & ~good
        chosen[good] = k
        draws = np.where(good, step.draws, draws)
        marks = _merged(good, new_marks, marks)

    traded = trade_shape & (chosen >= 0)
    if traded.any():
        reasons = _marginal_harm(marks, first_marks, weight, traded.sum())
        bent = _bends(judge, draws, trial.draws, traded)
        traded &= (reasons == WORSE_SHAPE) | bent

    applied: dict[str, tuple[str, ...]] = {}
    held: dict[str, tuple[tuple[str, ...], str]] = {}
    for j, name in enumerate(names):
        if halves[j]:
            applied[name], held[name] = (halves[j],), (("the other half",), why[j])
            continue
        if chosen[j] >= 0:
            applied[name] = tuple(s for k, s in parts[j].items() if k <= chosen[j])
        if pending[j]:
            held[name] = tuple(s for k, s in parts[j].items() if k > chosen[j]), why[j]
    before, after = weight @ first_marks.covered, weight @ marks.covered
    return chosen, CorrectionReport(
        applied=applied,
        held_back=held,
        coverage={n: (float(before[j]), float(after[j])) for j, n in enumerate(names)},
        remaining=remaining_faults(trial, draws, marks.covered, names),
        worse_shape=tuple(np.array(names)[traded].tolist()),
        held_out=enforce,
        heavy_weights=bool(applied and pareto_k(np.log(weight)) > _FINITE_VARIANCE),
    )


def _merged(mask: Array, new: Marks, old: Marks) -> Marks:
    covered, score, *overlap = (
        np.where(mask, a, b)
        for a, b in zip((*new[:2], *new.overlap), (*old[:2], *old.overlap), strict=True)
    )
    return Marks(covered, score, Overlap(*overlap))


def _score_gain(new: Marks, old: Marks, weight: Array) -> Array:
    return (old.score - new.score) / np.maximum(weight @ np.abs(old.score), 1e-100)


def _marginal_harm(new: Marks, old: Marks, weight: Array, n_tests: int) -> Array:
    """Return for each parameter the way in which it has become worse, or ""."""
    z = -ndtri(_ALPHA / n_tests)
    sides = [np.sign(weight @ marks.covered - LEVEL) for marks in (new, old)]
    nearer = sides[1] * (old.covered - LEVEL) - sides[0] * (new.covered - LEVEL)
    gain = estimate(_score_gain(new, old, weight), weight)
    shape = new.overlap.gain_over(old.overlap, weight)
    reasons = np.full(len(gain.value), "", dtype=object)
    reasons[shape.is_below(-_SHAPE_LOSS, z).any(axis=0)] = WORSE_SHAPE
    reasons[gain.is_below(-_SCORE_LOSS, z)] = WORSE_SCORE
    reasons[estimate(nearer, weight).is_below(-_COVERAGE_LOSS, z)] = WORSE_COVERAGE
    return reasons


def _fails_nearby(judge: Judge, step: Step, best: Array) -> Array:
    """Tell where a step is not shown to help the rows near the observation.

    They are scored as they came, since a trend that fits badly leaves a false fault in
    the adjusted rows, and the correction of that fault looks good there.
    """
    trial, fails = judge.trial, np.zeros(best.shape[2], dtype=bool)
    if trial.nearby is None:
        return fails
    given, weights = trial.nearby
    edges = trial.support.edges[~trial.support.known]
    is_bounded = np.isfinite(trial.support.limits[~trial.support.known])
    stays = np.any((given[..., None] == edges) & is_bounded, axis=-1)  # On a bound.
    first, old, new = (
        judge.score(np.where(stays, given, given + draws - trial.draws))
        for draws in (trial.draws, best, step.draws)
    )
    for j in np.flatnonzero(weights.any(axis=0)).tolist():
        weight = weights[:, j] / weights[:, j].sum()
        total, added = (estimate(s[:, j] - new[:, j], weight) for s in (first, old))
        if step.proven:
            fails[j] = added.is_below(0, _NEARBY_Z)
        else:
            fails[j] = total.is_below(0, -_NEARBY_Z) or added.value < 0
    return fails


def _harms_a_block(judge: Judge, new: Array, old: Array, wanted: Array) -> Array:
    """Tell which ``wanted`` changes worsen the parameters of their constraint.

    Each of those depends on several free coordinates, which may all improve while it
    does not: wider logs of the small shares of a simplex take mass from the large ones.
    """
    trial, harms = judge.trial, np.zeros_like(wanted)
    before, after = map(judge.constrained_score, (old, np.where(wanted, new, old)))
    circles = dict(trial.constraints.circles())
    for columns, _ in trial.constraints.blocks:
        if columns[0] in circles:  # Its free coordinate is the angle itself.
            continue
        unit = max(trial.weight @ np.abs(before[:, columns]).sum(axis=1), 1e-100)
        gain = estimate((before - after)[:, columns].sum(axis=1) / unit, trial.weight)
        if gain.is_below(-_SCORE_LOSS, -ndtri(_ALPHA)):
            harms |= np.isin(np.flatnonzero(~trial.support.known), columns)
    return harms & wanted


def _bends(judge: Judge, new: Array, old: Array, wanted: Array) -> Array:
    """Tell which of the ``wanted`` changes spoil the joint shape.

    If all together do, those stay that each improve it, provided that they pass
    together.
    """
    none, weight = np.zeros_like(wanted), judge.trial.weight
    if len(wanted) == 1 or not wanted.any():
        return none
    errors, change = judge.whiten(old - judge.trial.theta[:, None]), new - old
    before = judge.joint(errors)
    groups = group_rows(new[..., wanted], old[..., wanted])

    def harms(mask: Array) -> bool:
        after = judge.joint(errors + judge.whiten(change * mask))
        gain = after.gain_over(before, weight, groups)
        # Only a change that gains at some bandwidth gets the benefit of the doubt.
        z = float(np.any(gain.value > gain.error))
        return bool(gain.is_below(-_SHAPE_LOSS, z).any())

    if not harms(wanted):
        return none
    each = judge.joint_after_each(errors, change)
    alike = Overlap(*(np.broadcast_to(v[..., None], each.truth.shape) for v in before))
    helps = wanted & (each.gain_over(alike, weight, groups).value.mean(axis=0) > 0)
    return wanted if harms(helps) else wanted & ~helps
