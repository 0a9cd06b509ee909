"""What a pass does not prove, and how large a fault it could have missed."""

from math import isqrt

import numpy as np
from scipy.special import ndtr, ndtri
from scipy.stats import binom

from skcalib._core.ranks import rank_scores
from skcalib._core.typing import Array
from skcalib.diagnostics._prepare.members import Members
from skcalib.diagnostics._test.aspects import Aspect
from skcalib.diagnostics._test.verdict import Verdict

POWER = 0.8
SIZES = np.r_[np.arange(1, 100), np.arange(100, 301, 5)] / 100
# Bins of the truth's distance from the draws' mean, in units of their sd.
EDGES = np.linspace(-5, 5, 201)


def limits(verdict: Verdict, n_sims: int, members: Members) -> list[str]:
    """Say what a pass does not prove."""
    bias, narrow, wide = detectable_faults(
        verdict, n_sims * members.informative_share, members.n_members
    )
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
        f"{missed[1]} or {missed[2]}. Faults of the sizes given are caught at least "
        "four times in five.",
        "Calibration is an average over simulations, and assumes that the prior and "
        "the simulator describe the world: a wrong simulator is out of its reach.",
    ]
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


def detectable_faults(verdict: Verdict, n_sims: float, n_members: int) -> list[float]:
    """Return the bias in sd, and the shares too narrow and too wide; inf if none."""
    ranks, law = _rank_law(n_members)
    location, spread = rank_scores(n_members).T[:2, ranks]
    sizes, found = SIZES[:, None], []
    for aspect, score, cdf in (
        (Aspect.LOCATION, location, ndtr(EDGES + sizes)),
        (Aspect.SPREAD, spread, ndtr(EDGES * (1 - sizes[SIZES < 1]))),
        (Aspect.SPREAD, spread, ndtr(EDGES * (1 + sizes))),
    ):
        piece = next((e for e in verdict.evidence if e.aspect == aspect), None)
        critical = np.sqrt(piece.statistic_at(verdict.critical)) if piece else np.inf
        mass = np.diff(cdf, prepend=0, append=1)
        caught = _reached(mass, law, score, n_sims) > critical
        found.append(float(SIZES[caught.argmax()]) if caught.any() else np.inf)
    return found


def _rank_law(n_members: int) -> tuple[Array, Array]:
    """Return the truth's likely ranks in each bin and their chances, (n_bins, k)."""
    level = ndtr(np.r_[-np.inf, (EDGES[1:] + EDGES[:-1]) / 2, np.inf])[:, None]
    # By Hoeffding's inequality the other ranks have a chance below 1e-20.
    width = min(n_members, 10 * isqrt(n_members) + 12)
    first = (level * n_members).astype(int) - width // 2
    ranks = np.clip(first, 0, n_members - width) + np.arange(width)
    return ranks, binom.pmf(ranks, n_members - 1, level)


def _reached(mass: Array, law: Array, score: Array, n_sims: float) -> Array:
    """Return the z-score that the ranks' mean score exceeds with chance POWER."""
    mean, square = mass @ np.vecdot(law, score), mass @ np.vecdot(law, score**2)
    sd = np.sqrt(np.maximum(square - mean**2, 0))
    return np.sqrt(n_sims) * np.abs(mean) - ndtri(POWER) * sd
