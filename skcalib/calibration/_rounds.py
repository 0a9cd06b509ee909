"""The simulations of ``calibrate``, round by round, and the fit to them."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from skcalib._core.random import draw_seed, make_rng
from skcalib._core.settings import check_count
from skcalib._core.typing import Array
from skcalib._core.weights import effective_size, raw_weights, tempering_power
from skcalib.calibration._proposals import Proposal
from skcalib.calibration._scoring_rule import ScoringRuleCalibrator
from skcalib.calibration._space import Space
from skcalib.calibration._weighting import centring, pooling, stabilized
from skcalib.simulation import Simulations
from skcalib.simulation._checkpoint import Checkpoint

PILOT = 20
POOL = CENTRE = True
FLOOR = 0.25
_MIN_ROUND = 5
_MAX_MEMBERS = 200  # More draws would hardly improve a row's total weight.


def round_sizes(n_simulations: int, n_rounds: int, n_params: int) -> list[int]:
    """Share out the simulations; every round but the last only has to find the centre.

    Those rounds do not grow with ``n_simulations``, so a checkpoint can be extended.
    """
    name = f"n_simulations, with {n_rounds} round(s),"
    n_simulations = check_count(n_simulations, name, minimum=_MIN_ROUND * n_rounds)
    early = [min(max(PILOT, 3 * n_params), n_simulations // n_rounds)] * (n_rounds - 1)
    return [*early, n_simulations - sum(early)]


@dataclass
class Rounds:
    """The simulations so far, and the proposal that each came from."""

    space: Space
    observed_draws: Array
    proposals: list[Proposal]
    sizes: list[int]
    sims: Simulations
    notes: list[str] = field(default_factory=list)

    @property
    def last(self) -> slice:
        """The rows of the last round."""
        return slice(len(self.sims) - self.sizes[-1], None)

    def log_ratio(self, draws: Array, *, joint: bool) -> Array:
        """Return each row's ratio at its truth and at ``draws``, under its proposal."""
        members = np.hstack([self.sims.theta[:, None], draws])
        parts = np.split(members, np.cumsum(self.sizes)[:-1])
        ratios = [
            proposal.log_ratio(part.reshape(-1, part.shape[2]), joint=joint)
            for proposal, part in zip(self.proposals, parts, strict=True)
        ]
        return np.concatenate(ratios).reshape(members.shape[:2])

    def fit(self, calibrator: Any, weight: Array, rows: Any = slice(None)) -> Any:
        """Fit a copy of ``calibrator`` to the chosen parameters of some rows."""
        chosen, sims = self.space.chosen, self.sims
        return clone(calibrator).fit(
            sims.draws[rows][..., chosen],
            sims.theta[rows][:, chosen],
            sample_weight=weight[rows],
            **data_for(calibrator, sims.data[rows]),
        )

    def correct(self, calibrator: Any, draws: Array, data: Any = None) -> Array:
        """Return draws (n_sims, n_draws, n_params) with the chosen ones corrected."""
        corrected, chosen = draws.copy(), self.space.chosen
        corrected[..., chosen] = calibrator.transform(
            draws[..., chosen], **data_for(calibrator, data)
        )
        return corrected

    def rough_correction(self, draws: Array, weight: Array, seed: int) -> Array:
        """Correct ``draws`` by an affine map that no setting of the final fit affects."""
        bounds = self.space.bounds[self.space.chosen]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Only the final fit's warnings matter.
            affine = ScoringRuleCalibrator(bounds=bounds, random_state=seed)
            return self.correct(self.fit(affine, weight), draws)

    def offsets(self) -> Array:
        """Return each row's posterior mean less the observation's, unconstrained."""
        space = self.space
        means = space.unconstrain(self.sims.draws).mean(axis=1)
        offsets = means - space.unconstrain(self.observed_draws).mean(axis=0)
        return offsets[:, space.target]

    def auto_log_weight(self, seed: int) -> Array:
        """Return the default weights: stabilised, pooled over rounds, and centred."""
        space, n_sims = self.space, len(self.sims)
        if type(self.proposals[-1]) is Proposal:
            return np.zeros(n_sims)
        latest = np.zeros(n_sims)
        latest[self.last] = 1
        step = -(-self.sims.draws.shape[1] // _MAX_MEMBERS)
        draws = self.rough_correction(self.sims.draws[:, ::step], latest, seed)
        log_weight = stabilized(self.log_ratio(draws, joint=False))
        regions = [p.region for p in self.proposals if p.region is not None]
        if not regions:
            return log_weight
        if POOL:
            centres = space.unconstrain(draws).mean(axis=1)[:, space.target]
            log_weight += pooling(centres, regions, self.sizes)
        else:
            log_weight[latest == 0] = -np.inf
        if effective_size(raw_weights(log_weight)) < FLOOR * self.sizes[-1]:
            log_weight *= tempering_power(log_weight, FLOOR * self.sizes[-1])
        if CENTRE:
            log_weight += centring(self.offsets(), log_weight)
        return log_weight


def run_rounds(
    space: Space,
    observed_draws: Array,
    sizes: list[int],
    proposal: Proposal | Callable[[Array], Proposal],
    simulate: Callable[..., Simulations],
    pieces: Checkpoint,
) -> Rounds:
    """Run each round from a fixed ``proposal``, or from one made from draws."""
    if "early rounds" not in pieces:
        pieces["early rounds"] = np.array(sizes[:-1], dtype=int)
    early = pieces["early rounds"].tolist()
    if sum(sizes) < sum(early) + _MIN_ROUND:
        raise pieces.mismatch("n_simulations, of which it must keep the early rounds")
    sizes = [*early, sum(sizes) - sum(early)]
    centre = observed_draws = observed_draws.copy()
    n_outside = space.confine(observed_draws[None])
    proposals, tables = [], []
    for number, size in enumerate(sizes, start=1):
        name = f"round-{number}"
        rng = make_rng(pieces.seed, name)
        proposals.append(proposal(centre) if callable(proposal) else proposal)
        tables.append(
            simulate(
                proposals[-1],
                n_simulations=size,
                checkpoint=pieces.folder and pieces.folder / name,
                random_state=draw_seed(rng),
            )
        )
        n_outside += space.confine(tables[-1].draws)
        sims = Simulations.concatenate(tables)
        _check_enough(tables[-1], number)
        rounds = Rounds(space, observed_draws, proposals, list(map(len, tables)), sims)
        if number == len(sizes):
            break
        # Stored, so that a resumed run continues from the same proposal to the bit.
        if name not in pieces:
            seed = draw_seed(rng)
            weight = raw_weights(rounds.auto_log_weight(seed))
            pieces[name] = rounds.rough_correction(observed_draws[None], weight, seed)[
                0
            ]
        centre = pieces[name]
    if n_outside:
        n_draws = len(observed_draws) + sims.draws[..., 0].size
        rounds.notes.append(
            f"{100 * n_outside / n_draws:.2g}% of the sampler's draws lay outside the "
            "prior's support, and were replaced by others from the same posterior."
        )
    return rounds


def _check_enough(table: Simulations, number: int) -> None:
    if len(table) < 2 or table.draws.shape[1] < 2:
        raise ValueError(
            "A correction needs at least 2 simulations with at least 2 draws each; "
            f"round {number} gave draws of shape {table.draws.shape}."
        )


def sees_data(calibrator: Any) -> bool:
    """Tell whether a calibrator's map depends on the data."""
    family = getattr(calibrator, "family", None)
    return family == "conditional" and has_fit_parameter(calibrator, "data")


def data_for(calibrator: Any, data: Any) -> dict[str, Any]:
    """Return ``data`` as the keyword that a calibrator takes, if it does."""
    return {"data": data} if data is not None and sees_data(calibrator) else {}
