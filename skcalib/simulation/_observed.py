"""The fit of the observed data, without which a run cannot go on."""

from collections.abc import Callable
from functools import partial
from typing import Any

from skcalib.simulation._failures import SimulationError
from skcalib.simulation._parallel import map_unordered
from skcalib.simulation._process import Deadline, Lost


def fit_observed(fit: Callable[[], Any], deadline: Deadline | None, what: str) -> Any:
    """Return ``fit()``, made on this machine; raise if it exits, dies or is late."""
    run = partial(map_unordered, n_jobs=1, guarded=True, deadline=deadline)
    ((_, result),) = run(_call, [fit])
    if isinstance(result, Lost):
        raise SimulationError(f"The sampler failed on {what}: {result.reason}.")
    return result


def _call(fit: Callable[[], Any], tell: Any = None) -> Any:
    try:
        return fit()
    except SystemExit as error:
        return Lost(f"it called sys.exit({error.code!r})")
