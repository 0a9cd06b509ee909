"""Run every algorithm on every task, budget and observation."""

from itertools import product
from typing import Any

from skcalib._core.limits import Limit
from skcalib._core.notes import warn
from skcalib._core.settings import check_count, check_option
from skcalib._core.storage import FilePath
from skcalib._core.text import printable_lines
from skcalib._core.typing import RandomState
from skcalib.benchmark._identity import claim_names
from skcalib.benchmark._inputs import (
    check_algorithms,
    check_budgets,
    check_cases,
    check_tasks,
)
from skcalib.benchmark._metrics import Metric, TwoSample, check_metrics, check_scorable
from skcalib.benchmark._results import BenchmarkResults, Run
from skcalib.benchmark._stages import Cases, Stages
from skcalib.simulation import (
    ON_ERROR,
    Checkpoint,
    Deadline,
    check_workers,
    sharing_processes,
)

_DRAWS = Limit(100_000, "draws", "Metrics compare all pairs of them; lower n_draws.")
_RUNS = Limit(100_000, "runs", "Run some tasks at a time; one checkpoint serves all.")


def run_benchmark(
    tasks: Any,
    algorithms: Any,
    budgets: Any,
    *,
    n_observations: int | None = None,
    observations: Any = None,
    references: Any = None,
    metrics: Any = "c2st",
    n_draws: int = 10_000,
    on_error: str = "record",
    timeout: float | None = None,
    checkpoint: FilePath | None = None,
    tag: str | None = None,
    n_jobs: int | None = None,
    progress: bool = True,
    random_state: RandomState = None,
) -> BenchmarkResults:
    """Run algorithms on problems whose posterior is known, and score their draws.

    Each algorithm runs once for each task, budget and observation. A run's seed
    follows from ``random_state`` and those three alone, so it does not depend on the
    other runs, ``n_jobs``, the joblib backend or an interruption.

    Parameters
    ----------
    tasks : str or Task, or a list or dict of them
        Names from `skcalib.tasks.list_tasks`, or your own. A dict gives the labels.
    algorithms : object, or a list or dict of them
        Anything with ``sample_posterior(prior, simulator, observed)``. Each run gets
        a copy. Where the copy has them, ``n_simulations`` is set to the budget,
        ``vectorized`` to True, ``random_state`` to the run's seed (mixed with its own,
        if any), and ``n_draws`` is set if None.
        The simulator takes one theta or a batch, has the attribute ``budget``, and
        raises past it unless the algorithm has ``exceeds_budget = True``.
    budgets : int or list of int
        The numbers of simulations.
    n_observations : int, default=None
        Use the first that many of each task's observations; None is all.
    observations : dict of array-like of shape (n_observations, ...), default=None
        By task, data to use in place of its own. With one task, no dict is needed.
    references : dict of array-like, default=None
        By task, draws (n_observations, n_draws, n_params) from the true posteriors at
        ``observations``. The others are computed.
    metrics : str or callable, or a list or dict of them, default="c2st"
        ``"c2st"``, ``"c2st_sbibm"`` (the published protocol), ``"mmd"``,
        ``"wasserstein"``, ``"kl_divergence"``, ``"kernel_stein_discrepancy"``,
        ``"median_distance"``, or ``metric(draws, reference) -> float``. Lower is
        better. The last two names need no reference.
    n_draws : int, default=10_000
        Draws from each algorithm and in each computed reference; at most 100,000.
    on_error : {"record", "raise"}, default="record"
        Whether a failure goes into the table's ``error`` column, or stops the
        benchmark. ``"raise"`` also tries again what a checkpoint holds as failed.
    timeout : float, default=None
        The seconds that one reference, run or score may take, as for `simulate`.
    checkpoint : str or path-like, default=None
        A folder that receives each reference, run and score as it finishes. The same
        call resumes from it; more tasks, algorithms, budgets, observations or
        metrics extend it.
    tag : str, default=None
        Your label for the version of your simulators, algorithms and metrics, whose
        code is not compared. A checkpoint with another tag is refused.
    n_jobs : int, default=None
        The number of joblib workers.
    progress : bool, default=True
        Whether to show progress bars on standard error.
    random_state : int, Generator or RandomState, default=None
        Seeds the benchmark. With None, a checkpoint resumes with the seed it holds.

    Returns
    -------
    results : BenchmarkResults
        A table with one row for each run.

    References
    ----------
    Lueckmann, Boelts, Greenberg, Gonçalves and Macke (2021). Benchmarking
    simulation-based inference.

    Examples
    --------
    >>> from skcalib.inference import RejectionABC
    >>> results = run_benchmark(
    ...     "two_moons",
    ...     RejectionABC(),
    ...     [100, 1000],
    ...     n_observations=2,
    ...     metrics="mmd",
    ...     n_draws=500,
    ...     progress=False,
    ... )
    >>> results["n_simulator_calls"].tolist()
    [100, 100, 1000, 1000]
    """
    tasks, algorithms = check_tasks(tasks), check_algorithms(algorithms)
    budgets, metrics = check_budgets(budgets), check_metrics(metrics)
    n_draws = check_count(n_draws, "n_draws", minimum=2)
    _DRAWS.check(n_draws, "run_benchmark")
    check_option(on_error, "on_error", ON_ERROR)
    check_workers(n_jobs, timeout)
    cases = check_cases(tasks, observations, references, n_observations)
    _RUNS.check(len(cases) * len(algorithms) * len(budgets), "run_benchmark")
    wanted = _wanted_references(cases, metrics)
    check_scorable(metrics, cases, n_draws)
    runs = [
        Run(task, algorithm, budget, i)
        for task, algorithm, budget in product(tasks, algorithms, budgets)
        for label, i in cases
        if label == task
    ]
    identity = {"tag": tag, "n_draws": n_draws}
    deadline = None if timeout is None else Deadline(float(timeout))
    pieces = Checkpoint(checkpoint, identity, random_state=random_state)
    with pieces, sharing_processes():
        if checkpoint is not None:
            claim_names(pieces, cases, algorithms, metrics)
        stages = Stages(pieces, n_draws, on_error, n_jobs, progress, deadline)
        try:
            cases |= stages.references(wanted)
            stages.runs(runs, algorithms, cases)
            stages.scores(runs, metrics, cases)
        except BaseException as error:
            vars(error)["results"] = stages.results(runs, metrics)
            error.add_note("What had finished is in this error's .results.")
            raise
        results = stages.results(runs, metrics)
    if results.failures:
        warn(
            f"{len(results.failures)} of {len(runs)} runs failed; see results.failures,"
            ' or pass on_error="raise", which tries them again. The first: '
            + printable_lines(results.failures[0]["error"]),
            stacklevel=2,
        )
    return results


def _wanted_references(cases: Cases, metrics: dict[str, Metric]) -> Cases:
    """Return the cases whose reference must be computed."""
    if not any(isinstance(metric, TwoSample) for metric in metrics.values()):
        return {}
    wanted = {where: case for where, case in cases.items() if case.reference is None}
    for (label, _), case in wanted.items():
        if not case.task.has_reference:
            raise ValueError(
                f"The task {label!r} cannot compute a reference posterior. Give it a "
                "log likelihood and a prior with a density, pass references=, or use "
                'metrics="median_distance".'
            )
    return wanted
