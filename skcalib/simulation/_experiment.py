"""A planned set of simulations, of which any first part can be run."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from skcalib._core.draws.sampler_stats import with_stats
from skcalib._core.notes import warn
from skcalib._core.random import make_rng
from skcalib._core.settings import check_count, check_option
from skcalib._core.storage import FilePath
from skcalib._core.typing import Array, RandomState
from skcalib._core.validation import check_names, given_names, is_transposed
from skcalib.interop import (
    DataSets,
    as_prior,
    read_data_set,
    stack_fits,
    stack_stats,
    with_names,
)
from skcalib.simulation._calls import SamplerLike, Stage, check_function
from skcalib.simulation._checkpoint import Checkpoint, fingerprint, is_same
from skcalib.simulation._conditioning import Conditioning
from skcalib.simulation._failures import ON_ERROR, Failure, report_failures
from skcalib.simulation._model import Model
from skcalib.simulation._parallel import check_workers, sharing_processes
from skcalib.simulation._process import Deadline
from skcalib.simulation._rescue import rescuing
from skcalib.simulation._run import Run
from skcalib.simulation._simulations import Simulations
from skcalib.simulation._theta import SIMULATIONS, draw_theta, importance_ratios

_COMPILE_SECONDS = 300.0


@dataclass(kw_only=True)
class Experiment:
    """The arguments of `simulate`; ``start`` opens the checkpoint and draws theta."""

    prior: Any
    simulator: Callable[..., Any]
    sampler: Callable[..., Any] | None
    n_simulations: int
    parameter_names: Sequence[str] | None
    vectorized: bool
    vectorized_sampler: bool
    batch_size: int
    on_error: str
    checkpoint: FilePath | None
    tag: str | None
    n_jobs: int | None
    random_state: RandomState
    timeout: float | None = None
    compiles: bool = False  # As a model does, in its first call in each process.
    proposal: Any = None
    model: Model | None = None
    conditioning: Conditioning | None = None
    # Sees theta and its names before any simulation, to refuse what would fail later.
    preview: Callable[[Array, list[str]], None] | None = None

    def __post_init__(self) -> None:
        self.batch_size = check_count(self.batch_size, "batch_size")
        check_workers(self.n_jobs, self.timeout)
        SIMULATIONS.check(self.n_simulations, "A run")
        check_option(self.on_error, "on_error", ON_ERROR)
        check_function(self.simulator, "simulator", "theta")
        if self.sampler is not None:
            check_function(self.sampler, "sampler", "data")
        self.prior = as_prior(self.prior)
        if self.proposal is not None:
            self.proposal = as_prior(self.proposal, "proposal")

    @property
    def is_batched(self) -> bool:
        return self.vectorized or self.vectorized_sampler

    @property
    def deadline(self) -> Deadline | None:
        if self.timeout is None:
            return None
        compiles = self.compiles or self.model is not None
        return Deadline(float(self.timeout), _COMPILE_SECONDS * compiles)

    @contextmanager
    def start(self, progress: Any) -> Iterator["Running"]:
        """Hold the checkpoint; ``progress`` is a flag, or a bar that counts fits."""
        identity = {} if self.checkpoint is None else self._identity()
        prior = with_names(self.prior, self.parameter_names)
        pieces = Checkpoint(self.checkpoint, identity, random_state=self.random_state)
        with pieces, sharing_processes():
            rng, n = make_rng(pieces.seed, "theta"), self.n_simulations
            theta = draw_theta(prior, self.proposal, 1 if self.conditioning else n, rng)
            given = (
                prior.names if self.parameter_names is None else self.parameter_names
            )
            names = check_names(None, given, theta.shape[1])
            if self.conditioning is None:
                theta = _agree_with(pieces, theta)
            else:
                theta = self.conditioning.truths(n, names, pieces, self.deadline)
            if self.preview is not None:
                self.preview(theta, names)
            run = Run(
                theta, pieces, self.batch_size, self.on_error, self.n_jobs, progress
            )
            run.deadline = self.deadline
            if isinstance(self.sampler, SamplerLike):
                run.labellings[self.sampler.coordinates] = -1
            running = Running(self, prior, names, run)
            with rescuing([running]):
                yield running

    def _identity(self) -> dict[str, Any]:
        given = self.conditioning
        return {
            "tag": self.tag,
            "prior": fingerprint(self.prior),
            "proposal": fingerprint(self.proposal),
            "parameter_names": given_names(None, self.parameter_names),
            "sampler": "none" if self.sampler is None else "given",
            "vectorized": self.vectorized,
            "vectorized_sampler": self.vectorized_sampler,
            "batch_size": self.batch_size if self.is_batched else None,
            "condition_on": given and read_data_set(given.observed, "condition_on")[0],
        } | (self.model._identity() if self.model else {})


@dataclass
class Running:
    """An experiment that has started."""

    plan: Experiment
    prior: Any
    names: list[str]
    run: Run
    # By the simulation and its number of draws, which a later, shorter fit can change.
    _log_likelihoods: dict[tuple[int, int], Array] = field(default_factory=dict)

    @property
    def seed(self) -> int:
        return self.run.pieces.seed

    def complete(self, n: int) -> int:
        """Run the first n simulations, and return how many of them succeeded."""
        plan, run = self.plan, self.run
        shared = tuple(self.names), plan.on_error == "record"
        if plan.is_batched:
            whole = -(-n // plan.batch_size) * plan.batch_size
            run.complete(Stage(plan.simulator, None, plan.vectorized, *shared), whole)
            if plan.sampler is not None:
                stage = Stage(None, plan.sampler, plan.vectorized_sampler, *shared)
                run.complete(stage, n)
        else:
            run.complete(Stage(plan.simulator, plan.sampler, False, *shared), n)
        return n - len(self.failures(n))

    def failures(self, n: int) -> list[Failure]:
        return [self.run.failures[i] for i in sorted(self.run.failures) if i < n]

    def report_failures(self, n: int) -> None:
        report_failures(self.failures(n), n, stacklevel=4)

    def data(self, n: int) -> DataSets:
        """Return the data, with their labels, of the first n that succeeded."""
        return self.run.data([i for i in range(n) if i not in self.run.failures])

    def table(self, n: int) -> Simulations:
        """Return those of the first n that succeeded."""
        kept = [i for i in range(n) if i not in self.run.failures]
        return self.rows(kept, self.failures(n), self.plan.model is not None)

    def rows(
        self, kept: list[int], failures: list[Failure], likelihood: bool = False
    ) -> Simulations:
        """Return some simulations, of which either all or none have been fitted."""
        plan, run = self.plan, self.run
        theta, data, draws = run.theta[kept], run.data(kept), None
        columns: dict[str, Array] = {}
        if kept[0] in run.outputs.get("draws", {}):
            draws = stack_fits([run.outputs["draws"][i] for i in kept])
            self._warn_if_transposed(draws, theta)
        if plan.proposal is not None:
            columns |= importance_ratios(self.prior, plan.proposal, theta, draws)
        if draws is not None:
            if likelihood:
                columns["log_likelihood"] = self._evaluate(kept, draws, data)
            stats = stack_stats([run.outputs["stats"].get(i) for i in kept])
            draws = with_stats(draws, stats)
        return Simulations._assemble(
            self.names,
            failures,
            data.structure,
            run.coordinates(),
            theta=theta,
            data=data.values,
            draws=draws,
            **columns,
        )

    def _evaluate(self, kept: list[int], draws: Array, data: DataSets) -> Array:
        """Return the log likelihood at each truth, then at its draws."""
        assert self.plan.model is not None
        keys = [(i, draws.shape[1]) for i in kept]
        for row, key in enumerate(keys):
            if key not in self._log_likelihoods:
                values, parts = data.values[row], data.structure_of(row)
                self._log_likelihoods[key] = self.plan.model.log_likelihood(
                    np.vstack([self.run.theta[key[0]], draws[row]]),
                    values if parts is None else parts.split(values),
                )
        return np.array([self._log_likelihoods[key] for key in keys])

    def _warn_if_transposed(self, draws: Array, theta: Array) -> None:
        is_square = draws.shape[1] == min(self.plan.batch_size, len(theta))
        if self.plan.vectorized_sampler and is_square and is_transposed(draws, theta):
            warn(
                "The vectorized sampler must return (m, n_draws, n_params), but theta "
                "follows the second axis of its output rather than the first. If draws "
                "come first, as from sbi, return draws.swapaxes(0, 1).",
                stacklevel=5,
            )


def _agree_with(pieces: Checkpoint, theta: Array) -> Array:
    """Return theta as the stored simulations had it, to the last bit."""
    if "theta" not in pieces:
        pieces["theta"] = theta
        return theta
    stored = pieces["theta"][: len(theta)]
    # The fingerprint's few draws can miss a change to a rare part of the prior.
    if not is_same(stored, theta[: len(stored)]):
        raise pieces.mismatch("prior or proposal")
    if len(theta) > len(stored):
        pieces["theta"] = np.concatenate([stored, theta[len(stored) :]])
    return pieces["theta"][: len(theta)]
