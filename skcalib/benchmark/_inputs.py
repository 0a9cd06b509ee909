"""Read the benchmark's arguments, before any work is spent."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from skcalib._core.settings import check_count
from skcalib._core.validation import as_floats, check_finite
from skcalib.benchmark._algorithms import check_algorithm, read_draws
from skcalib.benchmark._calibrated import Calibrated
from skcalib.benchmark._metrics import Case
from skcalib.tasks import Task, get_task


def check_tasks(tasks: Any) -> dict[str, Task]:
    """Return each task by its label."""
    return _by_label(tasks, "tasks", _as_task, lambda task: task.name)


def check_algorithms(algorithms: Any) -> dict[str, Any]:
    """Return each algorithm by its label."""
    return _by_label(algorithms, "algorithms", _as_algorithm, _class_name)


def check_budgets(budgets: Any) -> list[int]:
    """Return the distinct budgets, the smallest first."""
    given = [budgets] if np.ndim(budgets) == 0 else list(budgets)
    if not given:
        raise ValueError("budgets is empty; give at least one.")
    return sorted({check_count(budget, "Each budget") for budget in given})


def check_cases(
    tasks: Mapping[str, Task], observations: Any, references: Any, n_wanted: Any
) -> dict[tuple[str, int], Case]:
    """Return each case by its task's label and its observation's position."""
    observations = _by_task(observations, "observations", tasks)
    references = _by_task(references, "references", tasks)
    if n_wanted is not None:
        n_wanted = check_count(n_wanted, "n_observations")
    cases = {}
    for label, task in tasks.items():
        data = _observations(task, label, observations.get(label))
        given = references.get(label)
        if given is not None and (label not in observations or len(given) != len(data)):
            raise ValueError(
                f"The references of {label!r} must come with their observations, one "
                "reference for each: pass both, as (n_observations, ...) and "
                "(n_observations, n_draws, n_params)."
            )
        if (n_wanted or 0) > len(data):
            raise ValueError(
                f"n_observations={n_wanted}, but {label!r} has only {len(data)}. Lower "
                "it, or pass more as observations=."
            )
        for i, observed in enumerate(data[:n_wanted]):
            reference = None
            if given is not None:
                name = f"Reference {i} of {label!r}"
                reference = read_draws(given[i], task.parameter_names, name)
            cases[label, i] = Case(task, observed, reference)
    return cases


def _observations(task: Task, label: str, given: Any) -> Any:
    if given is None:
        return task.observations
    data = as_floats(task._in_order(given, "observations"), "observations").astype(
        np.float64
    )
    shape = task.data_shape
    if data.ndim == 0 or not len(data) or shape not in (None, data.shape[1:]):
        raise ValueError(
            f"The observations of {label!r} must hold one data set in each row"
            + f", of shape {shape}" * (shape is not None)
            + f"; got shape {data.shape}. For a single one, pass observed[None]."
        )
    check_finite(data, f"The observations of {label!r}", row="row")
    return data


def _by_task(given: Any, name: str, tasks: Mapping[str, Task]) -> Mapping[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) and len(tasks) == 1:
        return dict.fromkeys(tasks, given)
    if not isinstance(given, Mapping) or not given.keys() <= tasks.keys():
        got = list(given) if isinstance(given, Mapping) else type(given).__name__
        raise ValueError(
            f"{name} must be a dict whose keys are among the tasks {list(tasks)}; got "
            f"{got}."
        )
    return given


def _by_label(
    given: Any, name: str, read: Callable[[Any], Any], label: Callable[[Any], str]
) -> dict[str, Any]:
    if isinstance(given, Mapping):
        pairs = [(str(key), read(value)) for key, value in given.items()]
    else:
        many = isinstance(given, list | tuple | np.ndarray)
        pairs = [(label(item), item) for item in map(read, given if many else [given])]
    if not pairs:
        raise ValueError(f"{name} is empty; give at least one.")
    if len(dict(pairs)) < len(pairs):
        raise ValueError(
            f"The {name} need distinct names; got {[key for key, _ in pairs]}. Pass a "
            "dict to name them."
        )
    return dict(pairs)


def _as_task(task: Any) -> Task:
    return task if isinstance(task, Task) else get_task(task)


def _as_algorithm(algorithm: Any) -> Any:
    check_algorithm(algorithm)
    if isinstance(algorithm, Calibrated):
        algorithm._check_steps()
    return algorithm


def _class_name(algorithm: Any) -> str:
    if isinstance(algorithm, Calibrated):
        steps = algorithm.algorithm, algorithm.calibrator
        return " + ".join(map(_class_name, steps))
    return type(algorithm).__name__
