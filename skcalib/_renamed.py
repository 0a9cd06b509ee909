"""Where things went: pickles name the private modules of their own release."""

import sys
from functools import partial
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from skcalib import interop

_TASKS = (
    "approximate bernoulli_glm bivariate_ou derivative gaussian_linear "
    "gaussian_mixture lotka_volterra lotka_volterra_sde mapk normal ode ou sir slcp "
    "two_moons"
)
# Old module -> new module, both relative to skcalib.
MOVED = {
    "calibration._calibrate": "calibration._calibrate.run",
    "calibration._conditional": "calibration._score.conditional.correction",
    "calibration._coverage": "calibration._coverage.estimator",
    "calibration._custom": "calibration._score.custom",
    "calibration._data": "interop._observations",
    "calibration._features": "calibration._score.conditional.features",
    "calibration._network": "calibration._score.conditional.network",
    "calibration._quantiles": "calibration._coverage.quantiles",
    "calibration._report": "calibration._calibrate.report",
    "calibration._result": "calibration._calibrate.result",
    "calibration._scoring_rule": "calibration._score.estimator",
    "diagnostics._findings": "diagnostics._explain.findings",
    "diagnostics._local_c2st": "diagnostics._observation.local_c2st",
    "diagnostics._local_models": "diagnostics._observation.local_classifiers",
    "diagnostics._misspecification": "diagnostics._observation.misspecification",
    "diagnostics._neighbourhoods": "diagnostics._observation.neighbourhoods",
    "diagnostics._observed": "_renamed",
    "diagnostics._outliers": "diagnostics._observation.outlier_score",
    "diagnostics._positions": "diagnostics._observation.positions",
    "diagnostics._predictive": "diagnostics._observation.predictive",
    "diagnostics._report": "diagnostics._report.report",
    "diagnostics._usual_draws": "diagnostics._observation.expected_draws",
    "interop._draws": "interop._containers.draws",
    "metrics._c2st": "metrics._c2st.accuracy",
    "metrics._c2st_scorer": "metrics._c2st.scorer",
    "metrics._mmd": "metrics._mmd.distance",
    "metrics._mmd_pvalue": "metrics._mmd.pvalue",
    "metrics._mmd_scorer": "metrics._mmd.scorer",
} | {f"tasks._{name}": f"tasks._models.{name}" for name in _TASKS.split()}


class DataForm:
    """The form of the data as the first release's checks pickled it."""

    def __new__(cls, shape: Any, dtype: Any, columns: Any) -> Any:
        return interop.DataForm(shape, columns, dtype)


def _look_up(module: str, name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return resolve_name(f"skcalib.{module}:{name}")


def install() -> None:
    """Make the old modules importable; call it once all new ones are loaded."""
    for old, new in MOVED.items():
        module = sys.modules.setdefault(f"skcalib.{old}", ModuleType(f"skcalib.{old}"))
        vars(module)["__getattr__"] = partial(_look_up, new)
