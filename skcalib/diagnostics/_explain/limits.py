"""What a pass does not prove, and how large a fault it could have missed."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from skcalib._core.ranks import rank_scores
from skcalib._core.typing import Array
from skcalib.diagnostics._measure.features import standardise
from skcalib.diagnostics._prepare.members import Members
from skcalib.diagnostics._test.aspects import Aspect
from skcalib.diagnostics._test.verdict import Verdict

# A little above the stated four in five, as sizes are estimated and then rounded.
POWER = 0.83
# Sizes to try, as multiples of one that a normal posterior would need.
_TRIALS = np.array([0.7, 1.1, 2, 5])
# The largest bias in sds, and the largest log factors too narrow and too wide.
_LARGEST = 3, np.log(100), np.log(4)
# Values on which faults are tried: for one parameter, in all, and in one fit.
_PER_PARAMETER, _IN_ALL, _MAX_MEMBERS = 2**14, 2**18, 256
# Fewer draws than this have no shape or sd to speak of.
_MIN_DRAWS = 8


class Detectable(NamedTuple):
    """Each parameter's faults that are caught with chance `POWER`; inf if none."""

    # In the draws' sds, and as shares of their width.
    bias: Array
    too_narrow: Array
    too_wide: Array
    # Whether a normal posterior stood in for the draws.
    assumed: Array


def limits(found: Detectable, n_sims: int, members: Members) -> list[str]:
    """Say what a pass does not prove."""
    bias, narrow, wide = (np.max(sizes) for sizes in found[:3])
    missed = [
        f"a bias below {bias:.2f} sd" if bias < np.inf else "a bias of any size",
        *(
            f"draws less than {size:.0%} too {word}"
            if size < np.inf
            else f"draws that are far too {word}"
            for size, word in ((narrow, "narrow"), (wide, "wide"))
        ),
    ]
    caveats = [
        f"{n_sims} simulations could have missed, in one parameter, {missed[0]}, "
        f"{missed[1]} or {missed[2]}. Planted in draws like these, faults of the sizes "
        "given are caught about four times in five"
        + (
            ' where they show least; to_frame("parameters") has each parameter\'s.'
            if len(found.bias) > 1
            else "."
        ),
        "Calibration is an average over simulations, and assumes that the prior and "
        "the simulator describe the world: a wrong simulator is out of its reach.",
    ]
    if found.assumed.any():
        caveats[0] += (
            " For discrete or very few draws, the sizes assume a normal posterior."
        )
    if members.probability is not None:
        caveats[0] += (
            " These sizes are for the draws reweighted by log_ratio: a narrow proposal "
            "hides larger faults, and any outside it."
        )
    if members.data is None:
        caveats.insert(
            1,
            "No data= was passed, so a posterior that ignores some or all of the data "
            "was not tested for: the prior itself would pass.",
        )
    return caveats


def detectable_faults(
    verdict: Verdict,
    n_sims: int,
    members: Members,
    columns: Array,
    rng: np.random.Generator,
) -> Detectable:
    """Plant faults in the draws of some ``columns``, and find the sizes that show.

    Each member of a fit plays the truth against the others, shifted or rescaled. That
    gives the law of the rank scores of location and spread, whose sums are normal.
    """
    size = min(members.n_members, _MAX_MEMBERS)
    budget = min(_PER_PARAMETER, _IN_ALL // len(columns))
    # A short fit repeats its members; `informative_share` accounts for it.
    full = np.flatnonzero(members.n_kept == members.n_kept.max())
    some = members.subset(rng.permutation(full)[: max(budget // size, 8)])
    values = some.values()[:, columns][..., rng.permutation(members.n_members)[:size]]
    _, mean, sd = standardise(some.given[..., columns])
    z = np.sort(values - mean[..., None]) / np.where(sd > 0, sd, np.inf)[..., None]
    assumed = np.mean(np.diff(z) == 0, axis=(0, 2)) > 0.5
    assumed |= members.given.shape[1] < _MIN_DRAWS
    normal = np.sort(rng.normal(size=(_PER_PARAMETER // size, size)))

    n_effective = n_sims * members.informative_share
    location, spread = (
        _critical(verdict, aspect, len(columns))
        for aspect in (Aspect.LOCATION, Aspect.SPREAD)
    )
    sizes = np.empty((3, len(columns)))
    if assumed.any():
        sizes[:] = _sizes(normal, n_effective, location, spread)[:, None]
    for j in np.flatnonzero(~assumed):
        sizes[:, j] = _sizes(z[:, j], n_effective, location, spread)
    narrow = np.where(np.isinf(sizes[1]), np.inf, -np.expm1(-sizes[1]))
    return Detectable(sizes[0], narrow, np.expm1(sizes[2]), assumed)


def _critical(verdict: Verdict, aspect: Aspect, n_params: int) -> float:
    """Return the z-score of one parameter's ranks that rejects."""
    # The first piece is the largest z-score. With one parameter, so are the next two.
    pieces = [e for e in verdict.evidence if e.aspect == aspect]
    pieces = pieces[: 3 if n_params == 1 else 1]
    return min(
        (e.statistic_at(verdict.critical) ** 0.5 for e in pieces), default=np.inf
    )


def _sizes(z: Array, n_sims: float, location: float, spread: float) -> Array:
    """Return the bias and two log factors, for sorted members (n_fits, n_members)."""
    table = rank_scores(z.shape[1])
    bias, narrow, wide = _LARGEST
    faults = [
        (lambda t: z + t, table[:, 0], location, 1, bias),
        (lambda t: z - t, table[:, 0], location, 1, bias),
        (lambda t: z * np.exp(t), table[:, 1], spread, 2**0.5, narrow),
        (lambda t: z * np.exp(-t), table[:, 1], spread, 2**0.5, wide),
    ]
    found: list[float] = []
    ranks, margin = _ranker(z), ndtri(POWER)
    for truths, score, critical, slope, largest in faults:
        usual = (critical + margin) / (slope * np.sqrt(n_sims))
        tried, reached = [0.0], [-margin]
        for size in np.minimum(usual * _TRIALS, largest):
            scores = score[ranks(truths(size))]
            tried.append(size)
            reached.append(n_sims**0.5 * abs(scores.mean()) - margin * scores.std())
            if reached[-1] > critical:
                found.append(np.interp(critical, reached[-2:], tried[-2:]))
                break
        else:
            found.append(np.inf)
    return np.array([max(found[:2]), *found[2:]])


def _ranker(z: Array) -> Callable[[Array], Array]:
    """Return what ranks each moved member among the others of its sorted row."""
    n_fits, size = z.shape
    # Rows that cannot overlap can be searched as one.
    each = np.arange(n_fits)[:, None]
    rows = (np.arctan(z) + 4 * each).ravel()

    def ranks(moved: Array) -> Array:
        keys = (np.arctan(moved) + 4 * each).ravel()
        below = np.searchsorted(rows, keys) - (rows < keys)
        return below.reshape(z.shape) - size * each

    return ranks
