"""References, then runs, then scores, each kept as it finishes."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from tqdm import tqdm

from skcalib._core.limits import progress_bar
from skcalib._core.random import draw_seed, make_rng
from skcalib.benchmark._jobs import (
    Job,
    Piece,
    attempt,
    compute_reference,
    run_algorithm,
    score_draws,
)
from skcalib.benchmark._metrics import Case, Metric, TwoSample
from skcalib.benchmark._results import COSTS, BenchmarkResults, Run
from skcalib.simulation import Checkpoint, Deadline, Lost, map_unordered

Cases = dict[tuple[str, int], Case]

_UNFINISHED = "The benchmark was stopped first."


@dataclass
class Stages:
    """Does each stage's unfinished jobs, and keeps what they return."""

    pieces: Checkpoint
    n_draws: int
    on_error: str
    n_jobs: int | None
    progress: bool
    deadline: Deadline | None

    def references(self, cases: Cases) -> Cases:
        """Return the cases with their references, which are None where they failed."""
        keys = {where: _reference_key(*where) for where in cases}
        jobs = {
            key: Job(compute_reference, (cases[where], self.n_draws, self._seed(key)))
            for where, key in keys.items()
        }
        self._complete(jobs, "References")
        return {
            where: cases[where]._replace(reference=self.pieces[key].get("draws"))
            for where, key in keys.items()
        }

    def runs(self, runs: list[Run], algorithms: dict[str, Any], cases: Cases) -> None:
        """Run the algorithms."""
        jobs = {}
        for run in runs:
            case = cases[run.task, run.observation]._replace(reference=None)
            settings = run.budget, self.n_draws, self._run_seed("algorithm", run)
            arguments = algorithms[run.algorithm], case, *settings
            jobs[_run_key(run)] = Job(run_algorithm, arguments)
        self._complete(jobs, "Runs")

    def scores(self, runs: list[Run], metrics: dict[str, Metric], cases: Cases) -> None:
        """Compute each metric of each run that has what it needs."""
        jobs = {}
        for run, (name, metric) in product(runs, metrics.items()):
            if self._obstacle(run, metric) is None:
                draws = self.pieces[_run_key(run)]["draws"]
                case = cases[run.task, run.observation]
                arguments = metric, draws, case, self._run_seed("metric", run)
                jobs[self._score_key(run, name)] = Job(score_draws, arguments)
        self._complete(jobs, "Scores")

    def results(self, runs: list[Run], metrics: dict[str, Metric]) -> BenchmarkResults:
        """Return the table, as far as the work has come."""
        rows = [self._row(run, metrics) for run in runs]
        draws = {run: self._piece(_run_key(run)).get("draws") for run in runs}
        return BenchmarkResults(rows, draws)

    def _row(self, run: Run, metrics: dict[str, Metric]) -> dict[str, Any]:
        """Return a run's row of the table."""
        piece = self._piece(_run_key(run))
        row = run._asdict() | {name: piece.get(name, np.nan) for name in COSTS}
        errors = [piece.get("error")]
        for name, metric in metrics.items():
            row[name], error = np.nan, self._obstacle(run, metric)
            if error is None:
                score = self._piece(self._score_key(run, name))
                row[name] = score.get("value", np.nan)
                if "error" in score:
                    error = f"The metric {name!r} failed: {score['error']}"
            errors.append(error)
        return row | {"error": next(filter(None, errors), None)}

    def _piece(self, key: str) -> Piece:
        return self.pieces.get(key) or {"error": _UNFINISHED}

    def _obstacle(self, run: Run, metric: Metric) -> str | None:
        """Return the failure that keeps a metric from being computed, if any."""
        key = _reference_key(run.task, run.observation)
        error = self._piece(_run_key(run)).get("error")
        needed = isinstance(metric, TwoSample) and key in self.pieces
        if error is None and needed and "error" in self.pieces[key]:
            return f"The reference failed: {self.pieces[key]['error']}"
        return error

    def _score_key(self, run: Run, name: str) -> str:
        # Draws that were redone need not equal those they replace.
        checksum = self.pieces[_run_key(run)]["checksum"]
        return f"metric {name!r} of the {_run_key(run)} (draws {checksum:08x})"

    def _seed(self, purpose: str) -> int:
        return draw_seed(make_rng(self.pieces.seed, purpose))

    def _run_seed(self, purpose: str, run: Run) -> int:
        # Algorithms share it, so that chance does less to their differences.
        return self._seed(f"{purpose} {run.task} {run.budget} {run.observation}")

    def _complete(self, jobs: Mapping[str, Job], title: str) -> None:
        todo = [key for key in jobs if not self._is_done(key)]
        results = map_unordered(
            attempt,
            [jobs[k] for k in todo],
            n_jobs=self.n_jobs,
            guarded=True,
            deadline=self.deadline,
        )
        bar = tqdm(
            desc=title,
            total=len(jobs),
            initial=len(jobs) - len(todo),
            disable=not (self.progress and jobs),
        )
        with bar, progress_bar("", shown=False), closing(results):
            for position, piece in results:
                key = todo[position]
                self._keep(
                    key, _lost(piece, jobs[key]) if isinstance(piece, Lost) else piece
                )
                bar.update()

    def _is_done(self, key: str) -> bool:
        if key not in self.pieces or "error" not in self.pieces[key]:
            return key in self.pieces
        error = self.pieces[key]["error"]
        has_more_time = self.deadline and self.deadline.allows_more_than(error)
        return self.on_error == "record" and not has_more_time

    def _keep(self, key: str, piece: Piece) -> None:
        trace = piece.pop("trace", None)
        if "error" in piece and self.on_error == "raise":
            error = RuntimeError(f"The {key} failed: {piece['error']}")
            if trace:
                error.add_note(f"\nIn the run:\n{trace}")
            raise error
        self.pieces[key] = piece


def _lost(lost: Lost, job: Job) -> Piece:
    """Return the piece of a job that killed its process or ran out of time."""
    return {"error": f"With seed={job.arguments[-1]}, {lost.reason}."}


def _reference_key(task: str, observation: int) -> str:
    return f"reference for observation {observation} of {task!r}"


def _run_key(run: Run) -> str:
    return (
        f"run of {run.algorithm!r} on observation {run.observation} of {run.task!r} "
        f"with budget {run.budget}"
    )
