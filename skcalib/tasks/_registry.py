"""The built-in tasks by name."""

from collections.abc import Callable
from typing import Any

from skcalib._core.settings import check_option
from skcalib.tasks._models.bernoulli_glm import bernoulli_glm, bernoulli_glm_raw
from skcalib.tasks._models.bivariate_ou import bivariate_ou
from skcalib.tasks._models.gaussian_linear import (
    gaussian_linear,
    gaussian_linear_uniform,
)
from skcalib.tasks._models.gaussian_mixture import gaussian_mixture
from skcalib.tasks._models.lotka_volterra import lotka_volterra
from skcalib.tasks._models.lotka_volterra_sde import lotka_volterra_sde
from skcalib.tasks._models.mapk import mapk
from skcalib.tasks._models.ou import ou
from skcalib.tasks._models.sir import sir
from skcalib.tasks._models.slcp import slcp, slcp_distractors
from skcalib.tasks._models.two_moons import two_moons
from skcalib.tasks._task import Task

_TASKS: dict[str, Callable[..., Task]] = {
    "gaussian_linear": gaussian_linear,
    "gaussian_linear_uniform": gaussian_linear_uniform,
    "slcp": slcp,
    "slcp_distractors": slcp_distractors,
    "bernoulli_glm": bernoulli_glm,
    "bernoulli_glm_raw": bernoulli_glm_raw,
    "gaussian_mixture": gaussian_mixture,
    "two_moons": two_moons,
    "sir": sir,
    "lotka_volterra": lotka_volterra,
    "ou": ou,
    "bivariate_ou": bivariate_ou,
    "lotka_volterra_sde": lotka_volterra_sde,
    "mapk": mapk,
}


def list_tasks() -> list[str]:
    """Return the names that `get_task` knows.

    Returns
    -------
    names : list of str
        The first ten are the tasks of Lueckmann et al. (2021), Benchmarking
        Simulation-Based Inference.
    """
    return list(_TASKS)


def get_task(name: str, **options: Any) -> Task:
    """Return a built-in task.

    Parameters
    ----------
    name : str
        One of `list_tasks`.
    **options
        Settings of a task that has variants. The ten benchmark tasks have none.

    Returns
    -------
    task : Task
        A new object at each call.

    Examples
    --------
    >>> from skcalib.tasks import get_task
    >>> task = get_task("two_moons")
    >>> x = task.observations[0]
    >>> task.reference_posterior(x, n_draws=500, random_state=0).shape
    (500, 2)
    """
    return _TASKS[check_option(name, "The task's name", _TASKS)](**options)
