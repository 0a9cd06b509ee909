"""Hold back a correction that does harm on the natural scale.

The far tail of a logarithm or a logit weighs much in a fit and little to the user, and
a map that suits that tail can throw the bulk of the draws a long way.
"""

import warnings
from collections.abc import Callable
from math import ceil

import numpy as np

from skcalib._core.bounds import to_constrained
from skcalib._core.energy import energy_scores
from skcalib._core.typing import Array
from skcalib.calibration._base import Training
from skcalib.calibration._coverage.quantiles import LevelMap, Marginals, draw_positions
from skcalib.calibration._score.sample import Sample, paired_energy, spread
from skcalib.calibration._score.shrinkage import squared_t

_FRACTIONS = (0.0, 0.25, 0.5, 0.75, 1.0)
_LARGE_GAIN = 0.05
_LARGE_LOSS = 0.02
_SMALL_LOSS = 0.005


def safe_fraction(
    sample: Sample, move: Callable[[float, Array], Array], *, warn: bool = True
) -> float:
    """Return the fraction of a correction to keep; ``move(fraction, centre)`` is it.

    The natural score is the noisier of the two, so it overrules a large gain only when
    it is sure.
    """
    weight = sample.weight
    (fitted, steady_fitted), (natural, steady) = _path_scores(sample, move)
    fitted, means = fitted @ weight, natural @ weight
    is_large = fitted[-1] < (1 - _LARGE_GAIN) * fitted[0]
    kept = int(np.argmin(means))
    is_harmful = means[-1] > means[0] and _surely_above(natural, -1, kept, weight)
    if kept >= len(_FRACTIONS) - 2 or (is_large and not is_harmful):
        kept = len(_FRACTIONS) - 1

    # A map that throws a few draws far out drowns `natural` in noise, but not `steady`.
    steady_fitted, means = steady_fitted @ weight, steady @ weight
    best = int(np.argmin(means[: kept + 1]))
    if steady_fitted[kept] <= steady_fitted[best] and _is_costly(
        steady, kept, best, weight
    ):
        kept, is_harmful = best, True
    # Noise that is cheap on the fitted scale can be dear on the natural one.
    is_risky = _bend(means) > max(_LARGE_LOSS, 3 * _bend(steady_fitted))
    if is_risky and not is_large and not _surely_above(steady, 0, kept, weight):
        kept = 0

    is_held_back = kept < len(_FRACTIONS) - 1
    if warn and is_held_back and is_harmful and fitted[-1] < 0.99 * fitted[0]:
        warnings.warn(
            "The full correction helps on the unconstrained scale but overshoots on "
            f"the natural one, so {_FRACTIONS[kept]:.0%} of it was kept and a fault "
            'remains. Try family="conditional" or CoverageCalibrator; penalty=0 keeps '
            "all of it.",
            stacklevel=2,
        )
    return _FRACTIONS[kept]


def safe_level_fractions(
    training: Training, marginals: Marginals, level_map: LevelMap
) -> Array:
    """Return the fraction to keep of each parameter's map of levels.

    Where the fault differs between data sets, one map can reach the right coverage by
    spoiling the posteriors that were good. Some hundreds of rows are enough to tell.
    """
    n_sims, (_, n_draws, n_params) = len(training.kept), training.draws.shape
    rows = slice(None, None, ceil(n_sims / max(400, 2**11 // n_params)))
    draws = training.draws[training.kept[rows], :: ceil(n_draws / 64)]
    ordered, theta = np.sort(draws, axis=1), training.theta[rows]
    weight = training.weight[rows] / training.weight[rows].sum()
    unit = weight @ np.abs(theta - draws[:, 0])
    unit[unit == 0] = 1

    def scores(fraction: float) -> Array:
        positions = level_map.part(fraction).evaluate(draw_positions(draws.shape[1]))
        moved = marginals.quantiles(ordered, positions)
        moved = marginals.support.snap(moved, moved.dtype)
        errors = np.clip(moved - theta[:, None], -1e100 * unit, 1e100 * unit) / unit
        errors = errors.swapaxes(1, 2).reshape(-1, draws.shape[1], 1)
        return energy_scores(errors, np.zeros((len(errors), 1))).reshape(theta.shape)

    ends = np.array([scores(0), scores(1)])
    costly = [_is_costly(ends[..., j], 1, 0, weight) for j in range(n_params)]
    fractions = np.where(costly, 0.0, 1.0)
    for fraction in _FRACTIONS[1:-1] if any(costly) else ():
        is_cheap = weight @ scores(fraction) <= (1 + _SMALL_LOSS) * (weight @ ends[0])
        fractions[is_cheap & costly] = fraction
    return fractions


def _is_costly(scores: Array, one: int, other: int, weight: Array) -> bool:
    """Tell whether ``scores[one]`` are much and surely worse than ``scores[other]``."""
    is_much = weight @ scores[one] > (1 + _LARGE_LOSS) * (weight @ scores[other])
    return bool(is_much) and _surely_above(scores, one, other, weight)


def _surely_above(scores: Array, one: int, other: int, weight: Array) -> bool:
    excess = scores[one] - scores[other]
    t2 = squared_t([(slice(None), excess[:, None])], weight)[0]
    return bool(weight @ excess > 0 and t2 > 4)


def _bend(means: Array) -> float:
    """Return the share of the score that the map would cost if it were all noise."""
    return float(2 * (means[0] - 2 * means[2] + means[4]) / (means[0] or 1))


def _path_scores(sample: Sample, move: Callable[[float, Array], Array]) -> Array:
    """Return scores (2, 2, n_fractions, n_sims), on the fitted and the natural scale.

    The first on each scale is fair to the map. The second moves both draws of a pair
    about one centre: it leans to the identity, but a far draw cancels in it.
    """
    theta = _natural(sample, sample.theta)
    unit = spread(theta - _natural(sample, sample.mean), sample.weight)
    unit[unit == 0] = 1
    scores = np.empty((2, 2, len(_FRACTIONS), len(theta)))
    for k, fraction in enumerate(_FRACTIONS):
        moved = [move(fraction, centre) for centre in sample.centres()]
        natural = [_natural(sample, draws) / unit for draws in moved]
        for scale, (pair, truth) in enumerate(
            [(moved, sample.theta), (natural, theta / unit)]
        ):
            scores[scale, 0, k] = paired_energy(pair, truth)
            scores[scale, 1, k] = paired_energy([pair[0], pair[0]], truth)
    return scores


def _natural(sample: Sample, values: Array) -> Array:
    support, active = sample.support, ~sample.support.known
    # Far enough for any honest value, and no overflow when it is squared.
    with np.errstate(over="ignore"):
        z = values * sample.scale + sample.location
        values = np.clip(to_constrained(z, support.limits[active]), -1e100, 1e100)
    return np.where(support.whole[active], np.round(values), values)
