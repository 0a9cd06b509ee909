"""The benchmark's three kinds of work, as they run on a worker."""

from collections.abc import Callable
from time import perf_counter
from traceback import format_exception
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
from joblib import parallel_config

from skcalib._core.typing import Array
from skcalib.benchmark._algorithms import for_run, read_draws
from skcalib.benchmark._metrics import Case, Metric
from skcalib.inference import CountedSimulator

Piece = dict[str, Any]


class Job(NamedTuple):
    """A call of ``function(piece, *arguments)``, which fills in the piece.

    The last argument is its seed.
    """

    function: Callable[..., None]
    arguments: tuple[Any, ...]


def attempt(job: Job, tell: Any = None) -> Piece:
    """Do a job; a failure comes back as text, beside what was filled in before it."""
    piece: Piece = {}
    try:
        job.function(piece, *job.arguments)
    except (Exception, SystemExit) as error:
        piece["error"] = f"{type(error).__name__}: {error}"
        piece["trace"] = "".join(format_exception(error))
    return piece


def compute_reference(piece: Piece, case: Case, n_draws: int, seed: int) -> None:
    """Draw from the true posterior."""
    piece["draws"] = case.task.reference_posterior(
        case.observed, n_draws=n_draws, random_state=seed
    )


def run_algorithm(
    piece: Piece, algorithm: Any, case: Case, budget: int, n_draws: int, seed: int
) -> None:
    """Run an algorithm on a simulator that counts its calls."""
    task = case.task
    strict = not getattr(algorithm, "exceeds_budget", False)
    simulator = CountedSimulator(
        task.simulator, vectorized=True, budget=budget, strict=strict
    )
    began = perf_counter()
    try:
        algorithm = for_run(algorithm, budget, n_draws, seed)
        # Simulations in other processes would escape the count.
        with parallel_config(backend="threading"):
            output = algorithm.sample_posterior(
                task.prior, simulator, np.array(case.observed)
            )
    finally:
        piece["n_simulator_calls"] = simulator.n_calls
        piece["seconds"] = perf_counter() - began
        piece["simulator_seconds"] = simulator.seconds
    piece["draws"] = read_draws(output, task.parameter_names, "The algorithm's output")
    piece["checksum"] = crc32(piece["draws"].tobytes())


def score_draws(
    piece: Piece, metric: Metric, draws: Array, case: Case, seed: int
) -> None:
    """Compute one metric of one run."""
    value = float(metric(draws, case, seed))
    if np.isnan(value):
        raise ValueError("The metric returned NaN.")
    piece["value"] = value
