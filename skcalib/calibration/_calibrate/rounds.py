"""The simulations of ``calibrate``, round by round, and the fit to them."""

from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from skcalib._core.random import draw_seed, make_rng
from skcalib._core.settings import check_count
from skcalib._core.typing import Array
from skcalib.calibration._acceptance import Nearby
from skcalib.calibration._base import BaseCalibrator
from skcalib.calibration._calibrate.proposals import Proposal
from skcalib.calibration._calibrate.space import Space
from skcalib.calibration._calibrate.steering import Steering
from skcalib.simulation import Checkpoint, Experiment, Simulations, dropped, rescuing

_EARLY_ROUND = 20
_MIN_ROUND = 5


def round_sizes(n_simulations: int, n_rounds: int, n_params: int) -> list[int]:
    """Share out the simulations; every round but the last only has to find the centre.

    Those rounds do not grow with ``n_simulations``, so a checkpoint can be extended.
    """
    name = f"n_simulations, with {n_rounds} round(s),"
    n_simulations = check_count(n_simulations, name, minimum=_MIN_ROUND * n_rounds)
    early = min(max(_EARLY_ROUND, 3 * n_params), n_simulations // n_rounds)
    return [early] * (n_rounds - 1) + [n_simulations - early * (n_rounds - 1)]


@dataclass(frozen=True)
class Rounds:
    """The simulations so far, and the proposal that each came from."""

    space: Space
    observed_draws: Array
    proposals: list[Proposal]
    sizes: list[int]
    sims: Simulations
    observed: Array | None = None  # Shaped like one row of the data, if it can be.
    notes: list[str] = field(default_factory=list)
    nearby: Nearby | None = None  # Of the chosen parameters, if a trend was removed.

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
        chosen, sims, calibrator = self.space.chosen, self.sims, clone(calibrator)
        data = data_for(calibrator, None if self.observed is None else sims.data[rows])
        with (
            calibrator._judged_on(self.nearby.take(rows))
            if self.nearby is not None and isinstance(calibrator, BaseCalibrator)
            else nullcontext()
        ):
            return calibrator.fit(
                sims.draws[rows][..., chosen],
                sims.theta[rows][:, chosen],
                sample_weight=weight[rows],
                **data,
            )

    def correct(self, calibrator: Any, draws: Array, data: Any = None) -> Array:
        """Return draws (n_sims, n_draws, n_params) with the chosen ones corrected."""
        corrected, chosen = draws.copy(), self.space.chosen
        corrected[..., chosen] = calibrator.transform(
            draws[..., chosen], **data_for(calibrator, data)
        )
        return corrected


class RoundRunner(ExitStack):
    """Simulates each round, and holds on to all of them until it is closed.

    So their checkpoints stay guarded, and an error carries all their simulations.
    """

    def __init__(self, plan: Experiment, progress: bool) -> None:
        super().__init__()
        self._plan, self._progress = plan, progress
        self._started: list[Any] = []
        self.enter_context(rescuing(self._started))

    def __call__(self, proposal: Proposal, **settings: Any) -> Simulations:
        plan = replace(self._plan, prior=proposal, **settings)
        running = self.enter_context(plan.start(self._progress))
        self._started.append(running)
        if not running.complete(plan.n_simulations):
            running.report_failures(plan.n_simulations)
        return running.table(plan.n_simulations)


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
        _check_enough(tables[-1], number)
        sims = Simulations.concatenate(tables)
        rounds = Rounds(space, observed_draws, proposals, list(map(len, tables)), sims)
        if number == len(sizes):
            break
        # Stored, so that a resumed run continues from the same proposal to the bit.
        if name not in pieces:
            pieces[name] = Steering(rounds).centre()
        centre = pieces[name]
    if sims.failures:
        first = sims.failures[0]
        text = dropped(len(sims.failures), sum(sizes))
        rounds.notes.append(f"{text} The first, in the {first.stage}: {first.message}")
    if n_outside:
        n_draws = len(observed_draws) + sims.draws[..., 0].size
        rounds.notes.append(
            f"{100 * n_outside / n_draws:.3g}% of the sampler's draws lay outside the "
            "prior's support, and were replaced by others from the same posterior"
            + " or, if those were few, moved into it" * bool(space.constraints)
            + "."
        )
    return rounds


def _check_enough(table: Simulations, number: int) -> None:
    if len(table) < 2 or table.draws.shape[1] < 2:
        raise ValueError(
            "A correction needs at least 2 simulations with at least 2 draws each; "
            f"round {number} gave draws of shape {table.draws.shape}."
        )


def data_for(calibrator: Any, data: Array | None) -> dict[str, Any]:
    """Return ``data`` as a keyword, if they are a table and the calibrator takes it."""
    usable = data is not None and data.dtype.kind in "biuf"
    return {"data": data} if usable and has_fit_parameter(calibrator, "data") else {}
