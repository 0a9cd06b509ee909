"""The weights that undo the proposal of ``calibrate``."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from skcalib._core.settings import check_number, check_option
from skcalib._core.typing import Array
from skcalib._core.validation import as_floats
from skcalib._core.weights import (
    clipped_weights,
    effective_size,
    pareto_k,
    pareto_k_threshold,
    raw_weights,
    smoothed_weights,
    truncated_weights,
)
from skcalib.calibration._calibrate.observation import as_numbers
from skcalib.calibration._calibrate.proposals import Proposal
from skcalib.calibration._calibrate.rounds import Rounds
from skcalib.calibration._calibrate.steering import Steering

WEIGHTS = ("auto", "unit", "raw", "clipped", "truncated", "smoothed")


class Weighting(NamedTuple):
    """The user's settings of the weights."""

    kind: str
    clip: float
    stabilizer: Callable[[Any], float] | None
    unknown: bool  # The prior or the proposal has no density.
    biased: bool  # The weights do not undo the proposal.

    def __str__(self) -> str:
        return f"clipped at {self.clip:g}" if self.kind == "clipped" else self.kind


class Weights(NamedTuple):
    """Each simulation's weight, and the Pareto k that they had before any remedy."""

    values: Array
    pareto_k: float
    kind: str
    notes: list[str]


def check_weighting(
    kind: str,
    clip: float | None,
    stabilizer: Any,
    fixed: Proposal | None,
    observed: Any,
) -> Weighting:
    """Check the settings before any simulation is spent."""
    check_option(kind, "weights", WEIGHTS)
    if clip is not None:
        if kind not in ("auto", "clipped"):
            raise ValueError(
                f'clip applies to weights="clipped"; got weights={kind!r}.'
            )
        kind = "clipped"
    clip = 0.5 if clip is None else check_number(clip, "clip", 0, 1, ends="[]")
    unknown = fixed is not None and not fixed.exact
    if unknown and kind not in ("auto", "unit"):
        raise ValueError(
            f"weights={kind!r} needs the densities of the prior and of the "
            "proposal, and a function has none. Pass distributions, or "
            'weights="unit".'
        )
    if stabilizer is not None and not callable(stabilizer):
        raise TypeError(
            f"stabilizer must be a function of the data; got {stabilizer!r}."
        )
    if stabilizer is not None and (numbers := as_numbers(observed)) is not None:
        _log_stabilizer(stabilizer, [numbers])
    biased = unknown or kind == "unit" or (kind == "clipped" and clip > 0)
    return Weighting(
        kind, clip, stabilizer, unknown, biased and type(fixed) is not Proposal
    )


def weigh(rounds: Rounds, weighting: Weighting) -> Weights:
    """Return the weights of the final fit."""
    sims, kind = rounds.sims, weighting.kind
    rows = slice(None) if kind == "auto" else rounds.last
    if kind == "auto":
        log_weight = Steering(rounds).log_weight()
    elif kind == "unit":
        log_weight = np.zeros(rounds.sizes[-1])
    else:
        ratio = rounds.proposals[-1].log_ratio(sims.theta[rows], joint=False)
        log_weight = np.where(np.isfinite(ratio), -ratio, -np.inf)
    if weighting.stabilizer is not None:
        log_weight = log_weight + _log_stabilizer(weighting.stabilizer, sims.data[rows])
    possible = np.isfinite(log_weight)
    if possible.sum() < 2:
        raise ValueError(
            "At least 2 simulations need a positive weight; the stabilizer leaves "
            f"{possible.sum()}. Make it wider."
        )
    weight = np.zeros(len(sims))
    # A weight that underflows must not take its simulation out of the fit.
    weight[rows] = _tame(log_weight, kind, weighting.clip) + 1e-100 * possible
    size, k, notes = effective_size(weight), pareto_k(log_weight), []
    is_heavy = k > pareto_k_threshold(len(log_weight))
    if size < rounds.sizes[-1] / 3 and (size < 30 or is_heavy):
        remedy = 'weights="auto", or clip them'
        if kind == "auto":
            remedy = "more simulations, another inflate, or fewer parameters"
        notes.append(
            f"The weights have collapsed: {len(sims)} simulations count as "
            f"{size:.1f} (Pareto k = {k:.2f}), so the correction is unreliable. "
            f"Use {remedy}."
        )
    if weighting.unknown and kind == "auto":
        notes.append(
            "The prior or the proposal has no density, so the correction treats "
            "the proposal as the prior."
        )
    return Weights(weight, k, str(weighting), notes)


def _tame(log_weight: Array, kind: str, clip: float) -> Array:
    """Return weights with a mean of 1, after the remedy that ``kind`` names."""
    if kind == "clipped":
        return clipped_weights(log_weight, clip)
    remedies = {"truncated": truncated_weights, "smoothed": smoothed_weights}
    return remedies.get(kind, raw_weights)(log_weight)


def _log_stabilizer(stabilizer: Callable[[Any], float], data: Any) -> Array:
    values = as_floats([stabilizer(deepcopy(row)) for row in data], "stabilizer")
    if values.size != len(data) or not np.all((values >= 0) & (values < np.inf)):
        raise ValueError(
            "stabilizer(data) must return one finite number, at least 0, for one "
            f"data set; got {np.array2string(values, threshold=6)}."
        )
    with np.errstate(divide="ignore"):
        return np.log(values.ravel().astype(np.float64))
