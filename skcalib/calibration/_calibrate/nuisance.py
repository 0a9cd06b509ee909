"""Nuisance parameters that the data tie to those which ``calibrate`` corrects.

A nuisance is simulated from its posterior, which then stands in for its prior. That
leaves the posterior of the others as it is only if the two are independent. With a
squared correlation r2 between them, the others' sd is about r2 / 4 too small.
"""

from math import ceil

import numpy as np
from scipy.special import betaincinv, ndtri
from scipy.stats import rankdata

from skcalib._core.typing import Array
from skcalib.calibration._acceptance.report import listed
from skcalib.calibration._calibrate.fit import Outcome
from skcalib.calibration._calibrate.space import Space

_MIN_EXPLAINED = 0.1  # Of a parameter's variance; this much costs 2.5% of its sd.
_ALPHA = 0.001


def tied_nuisance(values: Array, target: Array, free: Array) -> Array:
    """Return the ``free`` columns of ``values`` (n, d) that ``target`` depends on.

    A column that is found joins the target, so chains of dependence are followed.
    """
    rest = others = np.setdiff1d(np.flatnonzero(free), target)
    if not len(others) or len(values) < 8:
        return others[:0]
    scores = ndtri(rankdata(values, axis=0) / (len(values) + 1))
    scores -= scores.mean(axis=0)
    scores /= np.maximum(np.linalg.norm(scores, axis=0), 1e-100)
    while len(rest):
        inner = scores[:, np.union1d(target, np.setdiff1d(others, rest))]
        # A regression needs many more rows than columns.
        blocks = np.array_split(rest, ceil(4 * len(rest) / len(values)))
        found = np.concatenate([b[_predictors(scores[:, b], inner)] for b in blocks])
        if not len(found):
            break
        rest = np.setdiff1d(rest, found)
    return np.setdiff1d(others, rest)


def _predictors(x: Array, y: Array) -> Array:
    """Tell which unit columns of x lead in a regression that explains a column of y."""
    n, k = x.shape
    explained = np.sum((x @ np.linalg.lstsq(x, y)[0]) ** 2, axis=0)
    by_chance = betaincinv(k / 2, (n - k - 1) / 2, 1 - _ALPHA / y.shape[1])
    is_tied = explained > max(by_chance, _MIN_EXPLAINED + k / n)
    strength = np.abs(x.T @ y[:, is_tied]).max(axis=1, initial=0)
    return strength > strength.max() / 2


def nuisance_notes(outcome: Outcome, *, narrow: bool) -> list[str]:
    """Name the ties that spoil a correction of only some parameters.

    ``narrow`` says that the nuisance was simulated from its posterior.
    """
    rounds, notes = outcome.rounds, []
    space, sims = rounds.space, rounds.sims
    if narrow:  # Mean-field draws hide a tie, but their errors show it.
        errors = sims.theta - np.median(sims.draws, axis=1)
        if len(hidden := tied_nuisance(errors, space.target, space.free)):
            notes.append(
                f"The errors of {_names(space, hidden)} go with those of the corrected "
                "parameters, whose posterior may then be too narrow or biased. Add "
                "them to parameters."
            )
    moved = np.flatnonzero(outcome.moved)
    nuisance = space.free & ~np.isin(np.arange(len(space.free)), space.chosen)
    if len(moved) and len(
        tied := tied_nuisance(rounds.observed_draws, moved, nuisance)
    ):
        notes.append(
            f"The data tie {_names(space, tied)} to the corrected parameters, which "
            "moved without them. Do not combine the two; for their joint posterior, "
            "add them to parameters."
        )
    return notes


def _names(space: Space, columns: Array) -> str:
    return listed([space.names[j] for j in columns])
