"""The metrics by which a run is scored."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from skcalib import metrics
from skcalib._core.limits import Limit
from skcalib._core.notes import silenced
from skcalib._core.settings import check_option
from skcalib._core.signatures import signature
from skcalib._core.typing import Array
from skcalib.benchmark._results import COLUMNS
from skcalib.interop import as_prior
from skcalib.simulation import check_arguments
from skcalib.tasks import Task

# No built-in metric refuses a sample with more draws and fewer parameters.
_FEW_DRAWS, _MANY_PARAMETERS = 30, 2000
_TERMS = Limit(10**12, "terms (draws squared times parameters)", "Lower n_draws.")


class Case(NamedTuple):
    """One observation of a task, and what is known of its posterior."""

    task: Task
    observed: Array
    reference: Array | None


@dataclass(frozen=True)
class TwoSample:
    """A metric that compares draws with the reference."""

    function: Callable[..., Any]

    def __call__(self, draws: Array, case: Case, seed: int) -> Any:
        seeded = signature(self.function).parameters.get("random_state")
        options = {"random_state": seed} if seeded and seeded.default is None else {}
        # Copies, since other metrics get the same arrays.
        return self.function(np.array(draws), np.array(case.reference), **options)


Metric = Callable[[Array, Case, int], Any]


def _c2st_sbibm(draws: Array, reference: Array) -> float:
    # The published protocol does not balance its samples, so chance would not be 0.5.
    size = min(len(draws), len(reference))
    draws, reference = (s[np.arange(size) * len(s) // size] for s in (draws, reference))
    return metrics.c2st(draws, reference, classifier="sbibm")


def _median_distance(draws: Array, case: Case, seed: int) -> float:
    simulated = case.task.simulator(draws, np.random.default_rng(seed))
    return metrics.median_distance(simulated, case.observed)


def _stein(draws: Array, case: Case, seed: int) -> float:
    gradient = case.task.grad_log_posterior(draws, case.observed)
    return metrics.kernel_stein_discrepancy(draws, gradient, bounds=case.task.bounds)


def _built_in() -> dict[str, Metric]:
    return {
        "c2st": TwoSample(metrics.c2st),
        "c2st_sbibm": TwoSample(_c2st_sbibm),
        "mmd": TwoSample(metrics.mmd),
        "wasserstein": TwoSample(metrics.wasserstein),
        "kl_divergence": TwoSample(metrics.kl_divergence),
        "kernel_stein_discrepancy": _stein,
        "median_distance": _median_distance,
    }


def check_metrics(given: Any) -> dict[str, Metric]:
    """Return each metric by the name of its column."""
    if isinstance(given, str) or callable(given):
        given = [given]
    pairs = given.items() if isinstance(given, Mapping) else map(_named, given)
    built_in, chosen = _built_in(), {}
    for name, metric in pairs:
        if not isinstance(name, str) or name in chosen or name in COLUMNS:
            raise ValueError(
                f"Each metric needs a name of its own, and none of {list(COLUMNS)}; "
                f"got {name!r}. Pass a dict to name them."
            )
        if callable(metric):
            check_arguments(metric, f"The metric {name!r}", "draws", "reference")
        chosen[name] = (
            TwoSample(metric)
            if callable(metric)
            else built_in[check_option(metric, "A metric's name", built_in)]
        )
    return chosen


def check_scorable(
    chosen: Mapping[str, Metric], cases: Mapping[tuple[str, int], Case], n_draws: int
) -> None:
    """Try the built-in metrics on stand-ins, wherever they might refuse every run."""
    trials = {
        (label, n_draws if case.reference is None else len(case.reference)): case
        for (label, _), case in cases.items()
    }
    for ((label, size), case), (name, metric) in product(
        trials.items(), chosen.items()
    ):
        try:
            with silenced():
                _try_metric(metric, case, size)
        except ValueError as error:
            raise ValueError(
                f"The metric {name!r} cannot score {size:,} draws of {label!r}. {error}"
            ) from error


def _try_metric(metric: Metric, case: Case, n_draws: int) -> None:
    if metric not in _built_in().values() or metric is _median_distance:
        return
    rng = np.random.default_rng(0)
    theta = as_prior(case.task.prior).sample(2, rng)
    n_params = theta.shape[1]
    if metric is _stein or metric == TwoSample(metrics.mmd):
        _TERMS.check(n_draws**2 * n_params, "It")
    if metric is _stein:
        case.task.grad_log_posterior(theta, case.observed)
    elif n_draws < _FEW_DRAWS or n_params > _MANY_PARAMETERS:
        draws, reference = rng.normal(size=(2, min(n_draws, _FEW_DRAWS), n_params))
        metric(draws, case._replace(reference=reference), 0)


def _named(metric: Any) -> tuple[str, Any]:
    if not callable(metric):
        return metric, metric
    function = metric.func if isinstance(metric, partial) else metric
    return getattr(function, "__name__", type(function).__name__), metric
