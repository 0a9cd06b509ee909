"""A task whose posterior is N(x / 2, I / 2), and algorithms as users write them."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from skcalib.benchmark import run_benchmark
from skcalib.tasks import Task
from tests.inference.models import simulator


def exact(x, n_draws, rng):
    return rng.normal(x / 2, 0.5**0.5, size=(n_draws, 2))


def normal_task(**options):
    defaults = {"name": "normal", "vectorized": True, "reference": exact}
    prior = options.pop("prior", {"a": stats.norm(), "b": stats.norm()})
    return Task(prior, options.pop("simulator", simulator), **defaults | options)


@dataclass(frozen=True)
class Shifted:
    """Spends its budget, and returns the posterior moved by ``shift / budget``."""

    shift: float = 0.0
    random_state: int | None = None

    def sample_posterior(self, prior, simulator, observed):
        rng = np.random.default_rng(self.random_state)
        simulator(np.zeros((simulator.budget - 1, 2)), rng)
        simulator(np.zeros(2), rng)
        return exact(observed, 300, rng) + self.shift / simulator.budget


class Returns:
    def __init__(self, function):
        self.function = function

    def sample_posterior(self, prior, simulator, observed):
        return self.function(prior, simulator, observed)


def gap(draws, reference):
    return np.abs(draws.mean(axis=0) - reference.mean(axis=0)).max()


def run(tasks=None, algorithms=None, budgets=(10, 100), **options):
    defaults = {"n_observations": 3, "metrics": gap, "n_draws": 300, "progress": False}
    return run_benchmark(
        normal_task() if tasks is None else tasks,
        Shifted(20) if algorithms is None else algorithms,
        budgets,
        **defaults | {"random_state": 0} | options,
    )


def untimed(results):
    return [{k: v for k, v in row.items() if "seconds" not in k} for row in results]
