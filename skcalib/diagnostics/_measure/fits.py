"""Describe each fit, and find those that went wrong. None of this enters a p-value."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.stats import chi2

from skcalib._core.blocks import row_blocks
from skcalib._core.draws.convergence import convergence
from skcalib._core.draws.sampler_stats import STATS
from skcalib._core.draws.thinning import FEW_EFFECTIVE_DRAWS
from skcalib._core.notes import Note
from skcalib._core.typing import Array
from skcalib.diagnostics._prepare.members import Members

# The usual limits of R-hat (Vehtari et al., 2021) and E-BFMI (Betancourt, 2016).
_R_HAT, _BFMI = 1.05, 0.3
# The number of sound fits that each criterion may flag in one report, on average.
_FALSE_FLAGS = 0.1
# Long tails would hide every fit that is far off, unless more were allowed.
_FALSE_FLAGS_IN_TAILS = 0.5
# Chains with a smaller R-hat overlap, and sorting would make them agree in any case.
_APART = 1.3
# Chains are not excused a large R-hat by an effective size below this.
_MIN_SIZE = 50
# Ranking more independent draws than this would cost more than the test.
_MAX_RANKED = 2**21
_MAX_MEASURED = 256
# A truth this many sds off is outside its draws, and a permuted one that near inside.
_OFF, _NEAR = 4.0, 3.5

FAR, SWITCHED = "far from the truth", "label switching"


@dataclass
class Fits:
    """Columns (n_sims,) that describe the fits, and flags for what is wrong."""

    columns: dict[str, Array]
    problems: dict[str, Array]
    # (n_sims, n_params): which parameters are far off, and whose truths changed labels.
    far: Array
    switched: Array
    # (n_sims,): the distance as a multiple of that which is far.
    excess: Array

    @property
    def suspect(self) -> Array:
        return np.any(list(self.problems.values()), axis=0)

    @property
    def n_unconverged(self) -> int:
        """The number of fits that are suspect whatever their truth."""
        own = [v for name, v in self.problems.items() if name not in (FAR, SWITCHED)]
        return int(np.any(own, axis=0).sum())

    def table(self) -> dict[str, Array]:
        """Return the columns, with each fit's problems in words."""
        names, flags = (
            np.array(list(self.problems)),
            np.array([*self.problems.values()]),
        )
        words = np.array([", ".join(names[row]) for row in flags.T])
        return self.columns | {"suspect": self.suspect, "problem": words}

    def notes(self) -> list[Note]:
        """Count the problems, and name the first few fits that have each."""
        n_sims, notes = len(self.far), []
        parts = []
        for name, flags in self.problems.items():
            if len(rows := np.flatnonzero(flags)):
                listed = ", ".join(map(str, rows[:5])) + ", ..." * (len(rows) > 5)
                parts.append(f"{name} in {len(rows)} ({listed})")
        if parts:
            text = (
                f"{self.suspect.sum()} of {n_sims} fits are suspect, counting from 0: "
                f'{"; ".join(parts)}. See suspect_fits and to_frame("fits").'
            )
            notes.append(Note(text, "suspect_fits"))
        high = (self.columns["r_hat"] > _R_HAT) & (self.columns["n_chains"] > 1)
        if np.mean(high & ~self.suspect) > 0.1:
            text = (
                f"R-hat is above {_R_HAT} in {high.sum()} of {n_sims} fits. Run the "
                "chains for longer."
            )
            notes.append(Note(text, "r_hat"))
        return notes


def describe_fits(members: Members, stats: Array) -> Fits:
    """Measure every fit; ``stats`` is the sampler's table of `STATS`."""
    draws, thinning = members.given, members.thinning
    said = dict(zip(STATS, stats.T, strict=True))
    n_chains = np.nan_to_num(said["n_chains"], nan=1).astype(int)
    r_hat, size = _mixing(members, n_chains)
    worst, least = np.fmax.reduce(r_hat, axis=1), np.fmin.reduce(size, axis=1)
    known = least[~np.isnan(least)]
    usual = float(np.median(known)) if known.size else draws.shape[1]

    limit = _r_hat_limit(
        max(usual, min(_MIN_SIZE, draws.shape[1])), n_chains, r_hat.size
    )
    # Independent draws of one run have no chains to mix.
    unmixed = (worst > limit) & ((thinning.time > 1) | (n_chains > 1))
    slow = (least < FEW_EFFECTIVE_DRAWS) & (
        thinning.time > 5 * np.median(thinning.time)
    )
    stuck = thinning.frozen | (slow & ~unmixed)
    z, far, excess = _distances(members, ~stuck & ~unmixed, usual)
    switched = _switched_truths(members, z)
    relabelled: Array = np.any(switched, axis=1)
    for i in np.flatnonzero(unmixed & (worst > _APART)):
        # Chains that differ only in their labels agree once each draw is sorted.
        apart = np.sort(draws[i][:, r_hat[i] > limit[i]])[None]
        if apart.shape[2] > 1:
            relabelled[i] |= np.all(convergence(apart, n_chains[i])[0] < limit[i])
    far &= ~relabelled[:, None]
    columns = {
        "n_chains": n_chains,
        "r_hat": worst,
        "ess": least,
        **{name: said[name] for name in STATS[1:]},
        "distance": np.abs(z).max(axis=1),
        "farthest": np.array(members.names)[np.abs(z).argmax(axis=1)],
        "thin": thinning.step,
        "n_tested": members.n_kept,
    }
    problems = {
        "divergences": said["divergences"] > 0,
        "low E-BFMI": said["bfmi"] < _BFMI,
        "stuck": stuck,
        "not mixed": unmixed & ~relabelled & ~stuck,
        SWITCHED: relabelled,
        FAR: far.any(axis=1),
    }
    return Fits(columns, problems, far, switched, excess)


def _mixing(members: Members, n_chains: Array) -> tuple[Array, Array]:
    """Return R-hat and the effective size, (n_sims, n_params) each."""
    draws, thinning = members.given, members.thinning
    n_sims, n_draws, n_params = draws.shape
    r_hat, size = np.full((2, n_sims, n_params), np.nan)
    wanted = (n_chains > 1) | (thinning.step > 1) | (draws.size <= _MAX_RANKED)
    size[~wanted] = n_draws
    # The order of sorted draws says nothing of a sampler, so any fixed shuffle will do.
    shuffle = np.random.default_rng(0).permutation(n_draws)
    for count in np.unique(n_chains[wanted]):
        rows = np.flatnonzero(wanted & (n_chains == count))
        for block in row_blocks(len(rows), draws[0].size, max_size=2**16):
            part = draws[rows[block]]
            part = part[:, shuffle] if thinning.is_ordered else part
            r_hat[rows[block]], size[rows[block]] = convergence(part, count)
    return r_hat, size


def _r_hat_limit(size: float, n_chains: Array, n_values: int) -> Array:
    """Return the R-hat that chains of an effective size seldom reach by chance."""
    n_parts = 2 * n_chains
    # Each half chain's mean varies by n_parts / size of the variance within it.
    spread = chi2.isf(_FALSE_FLAGS / (2 * n_values), n_parts - 1) / (n_parts - 1)
    return np.maximum(np.sqrt(1 + spread * n_parts / size), _R_HAT)


def _distances(members: Members, sound: Array, size: float) -> tuple[Array, ...]:
    """Return each truth's distance in sds, whether it is far, and by what factor.

    Far is beyond where the sound fits' own outermost draws lie, so heavy tails raise
    the limit. So does a fault that all fits share.
    """
    draws = members.given[:, :: -(-members.given.shape[1] // _MAX_MEASURED)]
    n_sims, n_draws, n_params = draws.shape
    z, outermost, last = np.empty((3, n_sims, n_params + 1))
    for rows in row_blocks(n_sims, draws[0].size, max_size=2**16):
        values = np.subtract(
            draws[rows].mT, members.theta[rows, :, None], dtype="f8", order="C"
        )
        centre = values.mean(axis=2)
        squares = (values - centre[..., None]) ** 2
        moves = np.ptp(values, axis=2) > 0
        total = squares.sum(axis=2) * moves
        with np.errstate(all="ignore"):
            sd = np.sqrt(total / max(n_draws - 1, 1))
            z[rows, :-1] = np.where(centre == 0, 0, -centre / sd)
            # Each draw's squared distance from the others, as the truth's is from all.
            rest = total[..., None] - squares * n_draws / max(n_draws - 1, 1)
            held = np.where(
                moves[..., None], squares * n_draws / np.maximum(rest, 0), 0
            )
        outermost[rows] = np.sqrt(
            np.c_[held.max(axis=2), held.mean(axis=1).max(axis=1)]
        )
        last[rows] = np.sqrt(np.c_[held[..., -1], held[..., -1].mean(axis=1)])
    # A last column pools the parameters, for a fit that is a little off in all.
    with np.errstate(over="ignore"):
        z[:, -1] = np.sqrt(np.mean(z[:, :-1] ** 2, axis=1))
    if n_draws < 8 or not sound.any():
        return z[:, :-1], np.zeros((n_sims, n_params), bool), np.zeros(n_sims)

    # A truth passes the k-th largest of these in about k / n_draws of the fits.
    flags = np.r_[[_FALSE_FLAGS_IN_TAILS / n_params] * n_params, _FALSE_FLAGS]
    rank = np.clip((flags * min(size, n_draws)).astype(int), 0, (sound.sum() - 1) // 2)
    limit = np.sort(outermost[sound], axis=0)[-1 - rank, range(n_params + 1)]
    df = np.r_[[1] * n_params, n_params]
    normal = chi2.isf(_FALSE_FLAGS / (n_sims * n_params), df) / df
    limit = np.maximum(limit, np.sqrt(normal))
    limit *= np.sqrt(1 + 2 / min(size, n_draws))
    usual, expected = np.quantile(np.abs([z, last]), 0.75, axis=1, method="lower")
    # Draws that mostly stand still give no measure; a normal law does then.
    expected = np.where(expected > 0, expected, np.sqrt(chi2.ppf(0.75, df) / df))
    with np.errstate(invalid="ignore", divide="ignore"):
        excess = np.abs(z) / (limit * np.fmax(usual / expected, 1))
    far = excess > 1
    z, pooled = z[:, :-1], far[:, -1] & ~far[:, :-1].any(axis=1)
    far = far[:, :-1] | (pooled[:, None] & (np.abs(z) > 2))
    return z, far, np.fmax.reduce(excess, axis=1)


def _switched_truths(members: Members, z: Array) -> Array:
    """Flag the parameters whose truths lie among each other's draws, not their own."""
    switched = np.zeros(z.shape, bool)
    off = np.flatnonzero((np.abs(z).max(axis=1) > _OFF) & np.isfinite(z).all(axis=1))
    n_mirrored = 0
    for i in off[np.sum(np.abs(z[off]) > 2, axis=1) > 1]:
        js = np.flatnonzero(np.abs(z[i]) > 2)
        draws, truth = members.given[i][:, js].astype(float), members.theta[i, js]
        mean, sd = draws.mean(axis=0), draws.std(axis=0)
        switched[i, js] = _matches(truth, mean, sd)
        # The mirror image of the truth shows how often chance alone gives a match.
        n_mirrored += bool(_matches(2 * mean - truth, mean, sd).any())
        if 3 + 4 * n_mirrored > len(off):  # No number of matches could stand out.
            break
    n_switched = switched.any(axis=1).sum()
    return switched & (n_switched >= max(len(off) / 3, 3 + 4 * n_mirrored))


def _matches(truth: Array, mean: Array, sd: Array) -> Array:
    """Return which truths move in a permutation that brings all near; none if none."""
    distance = np.minimum(np.abs(truth[:, None] - mean) / (sd + 1e-150), 1e6)
    own, other = linear_sum_assignment(distance**2)
    return (own != other) & (distance[own, other].max() < _NEAR)
