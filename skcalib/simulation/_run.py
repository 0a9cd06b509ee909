"""Send the unfinished simulations of a stage to the workers, and keep what returns."""

import os
from collections.abc import Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from functools import reduce
from typing import Any
from zlib import crc32

import numpy as np

from skcalib._core.limits import progress_bar
from skcalib._core.random import make_rng
from skcalib._core.typing import Array
from skcalib.interop import (
    Coordinates,
    DataSets,
    Structure,
    agree,
    arrange,
    join_data,
    stored_coordinates,
)
from skcalib.simulation._calls import Failed, Labelled, Midway, Stage, Unit
from skcalib.simulation._checkpoint import Checkpoint
from skcalib.simulation._data import data_bytes
from skcalib.simulation._failures import Failure, SimulationError, UnusableOutput
from skcalib.simulation._parallel import map_unordered
from skcalib.simulation._process import Deadline, Lost

# Enough to tell a mistake in the code from a simulator that often reports failure.
_N_TRIALS = 20


@dataclass
class Run:
    """The state of one experiment."""

    theta: Array
    pieces: Checkpoint
    batch_size: int
    on_error: str
    n_jobs: int | None
    progress: Any  # A flag, or a bar that counts the fits of every call.
    deadline: Deadline | None = None
    outputs: dict[str, dict[int, Array]] = field(default_factory=dict)
    failures: dict[int, Failure] = field(default_factory=dict)
    structures: dict[int, Structure] = field(default_factory=dict)  # Of labelled data.
    # Each labelling of the fits, and its first simulation; -1 is before the run.
    labellings: dict[Coordinates, int] = field(default_factory=dict)
    # For each stage, the number of first simulations that it has been run on.
    reached: dict[str, int] = field(default_factory=dict)
    unusable: dict[int, Failed] = field(default_factory=dict)  # Of the wrong form.

    def complete(self, stage: Stage, n_sims: int) -> None:
        """Run a stage on the first simulations, but for the failed and the stored."""
        name = "sampler" if stage.simulator is None else "simulator"
        functions = {
            "data": stage.simulator,
            "draws": stage.sampler,
            "stats": stage.sampler,
        }
        columns = [self.outputs.setdefault(k, {}) for k, f in functions.items() if f]
        size = self.batch_size if stage.vectorized else 1
        first = self.reached.get(name, 0)
        stop = self.reached[name] = min(-(-n_sims // size) * size, len(self.theta))
        todo = self._resume(columns, self._batches(name, range(first, stop, size)))
        results = self._outcomes(stage, self._units(name, [rows for _, rows in todo]))
        saving = self.pieces.folder is not None
        n_done = stop - sum(len(rows) for _, rows in todo)
        is_measured = False
        hidden = progress_bar("", shown=False)  # Those within the calls.
        with self._bar(stage, stop, n_done) as bar, hidden, closing(results):
            for position, outcomes in results:
                key, rows = todo[position]
                self._keep(columns, rows, outcomes)
                if saving:
                    self.pieces[key] = _to_piece(outcomes)
                bar.update(len(rows))
                if not is_measured and (is_measured := rows[0] in columns[0]):
                    self._check_memory(rows[0], stop)
                if self.unusable:
                    self._refuse_a_mistake(stop)
        if self.structures and stage.simulator is not None:
            self._order_data()

    def _resume(
        self, columns: list[dict[int, Array]], batches: list[tuple[str, list[int]]]
    ) -> list[tuple[str, list[int]]]:
        """Keep what the checkpoint has of some batches, and return the others."""
        if self.pieces.folder is None:
            return batches
        stored = {
            k: _from_piece(self.pieces[k]) for k, _ in batches if k in self.pieces
        }
        # Failures alone are more likely a mistake, which may have been mended.
        has_success = bool(columns[0]) or any(
            not isinstance(o, Failed) for outcomes in stored.values() for o in outcomes
        )

        def is_retried(failed: Failed) -> bool:
            if self.deadline and self.deadline.allows_more_than(failed.message):
                return True
            return self.on_error == "raise" or (failed.fatal and not has_success)

        todo = []
        for key, rows in batches:
            if key in stored and not any(
                isinstance(o, Failed) and is_retried(o) for o in stored[key]
            ):
                self._keep(columns, rows, stored[key])
            else:
                todo.append((key, rows))
        return todo

    def _outcomes(self, stage: Stage, units: list[Unit]) -> Any:
        """Yield each unit's position and outcomes, in the order of completion."""
        lost_batches = []
        with closing(self._map(stage, units)) as results:
            for position, result in results:
                if not isinstance(result, Lost):
                    yield position, result
                elif stage.isolate and len(units[position].seeds) > 1:
                    lost_batches.append(position)
                else:
                    yield position, stage.lost(units[position], result)
        for position in lost_batches:  # Find their guilty rows.
            unit = units[position]
            singles = [unit.single(row) for row in range(len(unit.seeds))]
            found = dict(self._outcomes(stage, singles))
            yield position, [found[row][0] for row in range(len(singles))]

    def _map(self, stage: Stage, units: list[Unit]) -> Any:
        return map_unordered(
            stage,
            units,
            n_jobs=self.n_jobs,
            chunked=self.pieces.folder is None,
            guarded=True,
            deadline=self.deadline,
        )

    def _check_memory(self, i: int, n_sims: int) -> None:
        """Refuse now a table that could not be put together at the end."""
        if not hasattr(os, "sysconf"):
            return
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        size = sum(held[i].nbytes for held in self.outputs.values() if i in held)
        if 2 * size * n_sims > memory > 0:  # The rows, and the table made of them.
            raise MemoryError(
                f"{n_sims:,} simulations of {size / 1e6:.3g} MB each need twice their "
                f"size in memory, and this machine has {memory / 1e9:.3g} GB. Return "
                "summaries or fewer draws, or make several runs and save each."
            )

    def _refuse_a_mistake(self, n_sims: int) -> None:
        """Stop if all the first simulations failed, and most by their output's form."""
        trials = range(min(n_sims, _N_TRIALS))
        wrong = [i for i in trials if i in self.unusable]
        if 2 * len(wrong) > len(trials) and all(i in self.failures for i in trials):
            failed = self.unusable[wrong[0]]
            raise self._error(failed, wrong[0], wrong[:1]) from failed.cause

    def _bar(self, stage: Stage, n_sims: int, n_done: int) -> Any:
        """Return a context that gives a progress bar."""
        from tqdm import tqdm

        if isinstance(self.progress, bool) or stage.sampler is None:
            return tqdm(
                desc="Sampling" if stage.simulator is None else "Simulating",
                total=n_sims,
                initial=n_done,
                unit="sim",
                disable=self.progress is not True,
            )
        self.progress.update(n_done - self.progress.n)
        return nullcontext(self.progress)

    def data(self, rows: Sequence[int]) -> DataSets:
        """Return the data sets of some finished simulations."""
        held = [(self.outputs["data"][i], self.structures.get(i)) for i in rows]
        return join_data(held, "the simulator's output")

    def coordinates(self) -> Coordinates:
        """Return the labels on which the fits agree, whichever finished first."""
        return reduce(
            agree, sorted(self.labellings, key=self.labellings.__getitem__), ()
        )

    def _note_labels(self, i: int, stored: Any) -> None:
        held = stored_coordinates(stored, self.theta.shape[1])
        is_new = held not in self.labellings
        self.labellings[held] = min(i, self.labellings.get(held, i))
        if is_new:  # At once, since a run can take days.
            try:
                self.coordinates()
            except ValueError as error:
                source = " The first fit is that of the observed data."
                raise ValueError(
                    f"The sampler's output for simulation {i} cannot be used. {error}"
                    + source * (-1 in self.labellings.values())
                ) from None

    def _order_data(self) -> None:
        """Give all data the order of the first simulation, whichever finished first."""
        first = self.structures[min(self.structures)]
        for i in self.structures:
            self._arrange(i, first, keep=True)

    def _arrange(self, i: int, like: Structure, *, keep: bool = False) -> None:
        if self.structures[i] == like:
            return
        data, name = self.outputs["data"], f"the data of simulation {i}"
        values, structure = arrange(data[i][None], self.structures[i], like, name)
        if keep and structure is not None:
            data[i], self.structures[i] = values[0, ...], structure

    def _batches(self, name: str, starts: range) -> list[tuple[str, list[int]]]:
        """Return each call's rows, with a key that changes whenever its input would."""
        n_sims, size = len(self.theta), starts.step
        if size == 1 and name == "simulator":
            return [(f"{name} {i}", [i]) for i in starts]
        batches = []
        for start in starts:
            span = range(start, min(start + size, n_sims))
            rows = [i for i in span if i not in self.failures]
            key = f"{name} {start}" if size == 1 else f"{name} {start}-{span.stop}"
            if name == "sampler" and self.pieces.folder is not None:
                # A batch of data that was redone need not equal the one it replaces.
                data = b"".join(data_bytes(self.outputs["data"][i]) for i in rows)
                key += f" {crc32(data):x}"
            if rows:
                batches.append((key, rows))
        return batches

    def _units(self, name: str, batches: list[list[int]]) -> list[Unit]:
        seeds, is_resumed = self.seeds(name), self.pieces.is_resumed
        data = self.outputs["data"] if name == "sampler" else None
        return [
            Unit(
                [seeds[i] for i in rows],
                [self.theta[rows[0]].tolist()] if len(rows) == 1 else self.theta[rows],
                None if data is None else [data[i] for i in rows],
                self._midway(rows[0]) if is_resumed else None,
            )
            for rows in batches
        ]

    def _midway(self, i: int) -> Midway | None:
        """Return the stored output of a simulator whose sampler failed, if whole."""
        stored = self.pieces.get(f"data {i}")
        midway = stored and Midway(*stored)
        return midway if midway and midway.is_exact else None

    def seeds(self, name: str) -> list[int]:
        """Return the seed of each simulation in a stage."""
        rng = make_rng(self.pieces.seed, name)
        return rng.integers(2**63, size=len(self.theta)).tolist()

    def given_to_sampler(self, i: int) -> Any:
        """Return the data of a simulation that has no fit, if they are known."""
        if i in self.outputs.get("data", {}):
            return np.array(self.outputs["data"][i])
        stored = self.pieces.get(f"data {i}")
        return stored and Midway(*stored).thawed()

    def _keep(
        self, columns: list[dict[int, Array]], rows: list[int], outcomes: list[Any]
    ) -> None:
        for i, outcome in zip(rows, outcomes, strict=True):
            if not isinstance(outcome, Failed):
                if _has_coordinates(outcome):
                    *outcome, stored = outcome
                    self._note_labels(i, stored)
                # Not every fit comes with sampler statistics.
                for column, values in zip(columns, outcome, strict=False):
                    column[i] = values
                if isinstance(outcome[0], Labelled):
                    columns[0][i], self.structures[i] = outcome[0]
                    # Labels that cannot be matched should not cost the whole run.
                    self._arrange(i, next(iter(self.structures.values())))
                continue
            if outcome.midway is not None:
                self.pieces[f"data {i}"] = tuple(outcome.midway)
            if self.on_error == "raise":
                raise self._error(outcome, i, rows) from outcome.cause
            if outcome.fatal:
                self.unusable[i] = outcome
            theta, data = tuple(self.theta[i].tolist()), self.given_to_sampler(i)
            self.failures[i] = Failure(
                i, theta, outcome.seed, outcome.stage, outcome.message, data
            )

    def _error(self, failed: Failed, row: int, rows: list[int]) -> Exception:
        which, theta = f"simulation {row}", self.theta[row]
        if failed.whole_batch and len(rows) > 1:
            which, theta = f"simulations {rows[0]} to {rows[-1]}", self.theta[rows]
        shown = (
            theta.tolist() if theta.ndim == 1 else np.array2string(theta, threshold=9)
        )
        call = f"{which}, with theta={shown} and seed={failed.seed}"
        if failed.fatal:
            error: SimulationError = UnusableOutput(
                f"The {failed.stage}'s output for {call}, cannot be used. "
                + failed.message.partition(": ")[2]
            )
        else:
            error = SimulationError(
                f"The {failed.stage} failed in {call}: {failed.message}\nTo repeat "
                'the call, pass rng=np.random.default_rng(seed). With on_error="record"'
                ", failures are recorded and the run goes on."
            )
        error.theta, error.seed = theta.copy(), failed.seed
        if failed.trace:
            error.add_note(f"\nOn the worker:\n{failed.trace}")
        return error


def _has_coordinates(outcome: list[Any]) -> bool:
    return len(outcome) > 1 and isinstance(outcome[-1], tuple)


def _to_piece(outcomes: list[Any]) -> Any:
    """Return what a checkpoint stores: if it can, one array for each output."""
    if not any(
        isinstance(o, Failed) or isinstance(o[0], Labelled) or _has_coordinates(o)
        for o in outcomes
    ):
        if len(outcomes) == 1:
            return [values[None] for values in outcomes[0]]
        if len({tuple(v.shape for v in outcome) for outcome in outcomes}) == 1:
            return [np.array(column) for column in zip(*outcomes, strict=True)]
    return [
        {"stage": o.stage, "message": o.message, "seed": o.seed, "fatal": o.fatal}
        if isinstance(o, Failed)
        else o
        for o in outcomes
    ]


def _from_piece(piece: Any) -> list[Any]:
    if isinstance(piece[0], np.ndarray):
        return [list(outputs) for outputs in zip(*piece, strict=True)]
    return [Failed(**o) if isinstance(o, dict) else _with_labels(o) for o in piece]


def _with_labels(outcome: list[Any]) -> list[Any]:
    """Restore labelled data, which a file holds as a bare tuple."""
    if not isinstance(outcome[0], tuple):
        return outcome
    values, stored = outcome[0]
    return [Labelled(np.asarray(values), Structure.of(stored)), *outcome[1:]]
