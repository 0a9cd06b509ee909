"""One call from draws to a report."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from skcalib._core.notes import Note, silenced
from skcalib._core.result import CheckResult
from skcalib._core.typing import RandomState
from skcalib.diagnostics._field.run import diagnose_field
from skcalib.diagnostics._joint import JointCalibrationTest
from skcalib.diagnostics._observation.local_c2st import LocalC2ST
from skcalib.diagnostics._observation.misspecification import MisspecificationTest
from skcalib.diagnostics._report.report import Report
from skcalib.interop import _fields

# The joint test looks at every pair of parameters; a longer vector is a field.
_MAX_VECTOR = 1000
_WEIGHTS = (
    "Importance weights degenerate in so many dimensions; simulate from the prior."
)
_NOT_FOR_FIELDS = {
    "sample_weight": _WEIGHTS,
    "log_ratio": _WEIGHTS,
    "observed_draws": "Pass summaries of the field, and of its draws, to LocalC2ST.",
    "constraints": "Test the field on an unconstrained scale, or pass bounds=.",
    "tolerance": "Read the size of the errors from the report's maps and spectrum.",
}


def diagnose(
    X: Any,
    y: Any,
    *,
    data: Any = None,
    log_prob: Any = None,
    log_prob_true: Any = None,
    sample_weight: Any = None,
    log_ratio: Any = None,
    quantities: Any = None,
    parameter_names: Any = None,
    observed: Any = None,
    observed_draws: Any = None,
    bounds: Any = None,
    exact: bool = False,
    alpha: float = 0.05,
    thin: str | int = "auto",
    n_resamples: str | int = "auto",
    n_jobs: int | None = None,
    random_state: RandomState = None,
    constraints: Any = None,
    tolerance: float | None = None,
    channel_axis: int | str | None = None,
) -> Report | Any:  # Or a FieldReport; a union would make every caller narrow it.
    """Tell whether approximate posteriors are wrong, how, and what would help.

    It runs `JointCalibrationTest`: one p-value, with an exact error rate, for
    location, spread, shape, dependence between parameters and use of the data.

    A field (a series, an image or a volume) or a vector of over 1,000 parameters is
    tested by its pixels, frequency bands, block means and principal components, and is
    read in blocks. It takes no ``sample_weight``, ``log_ratio``, ``observed_draws``,
    ``constraints`` or ``tolerance``.

    Parameters
    ----------
    X : array-like of shape (n_sims, n_draws, n_params) or (n_sims, n_draws, ...)
        Posterior draws for each simulated data set, in any container that
        `as_draws` takes. The labels of every argument are matched to those of ``y``.
        A field may be a memory map, or an HDF5, zarr or dask array.
    y : array-like of shape (n_sims, n_params) or (n_sims, ...)
        The parameters that generated it, drawn from the prior. A pixel that is NaN
        here and in all of that simulation's draws is masked.
    data : array-like of shape (n_sims, ...), default=None
        The simulated data, which may be labelled, ragged, hold text or have gaps.
        Without them, a posterior that ignores data passes.
    log_prob : array-like of shape (n_sims, n_draws), default=None
        The approximation's log density at X.
    log_prob_true : array-like of shape (n_sims,), default=None
        The same log density at y.
    sample_weight : array-like of shape (n_sims,), default=None
        Prior over proposal density, if y came from a proposal. Alone, it gives an
        approximate and weaker test.
    log_ratio : array-like of shape (n_sims, n_draws + 1), default=None
        Log of proposal over prior at the truth, then at each draw; the test is exact.
    quantities : callable, list or dict of callables, default=None
        Functions ``f(theta, data)`` to rank beside the parameters. ``theta`` is
        (m, n_params), ``data`` is one simulation's, and the result is (m, ...). Both
        can be indexed by name. A pair (values at X, values at y) may replace one.
        For a field, ``theta`` is (m, ...).
    parameter_names : list of str, default=None
        By default the names in ``y``, else ``theta[0]`` and so on. They may select
        some of the variables in ``y``. A field has one name.
    observed : array-like, default=None
        The real data, shaped as one row of ``data``. Adds `MisspecificationTest`.
    observed_draws : array-like of shape (n_draws, n_params), default=None
        The posterior at ``observed``. Adds `LocalC2ST`.
    bounds : list or dict of (low, high), default=None
        The prior's support, in order or by name; ``None`` is no limit. A draw outside
        it fails the test, and a truth outside it is an error. A field takes one pair,
        of numbers or of maps.
    exact : bool, default=False
        Whether the sampler should be exact, as MCMC is. The advice then names bugs to
        look for, and never a correction. The verdict is the same.
    alpha : float, default=0.05
        Significance level.
    thin : "auto" or int, default="auto"
        Keep every ``thin``-th draw. "auto" thins each autocorrelated fit by at
        least its autocorrelation time, drops resampled copies, and says so.
    n_resamples : "auto" or int, default="auto"
        The smallest p-value is 1 / (n_resamples + 1). "auto" is 999, or more if
        ``alpha`` is below 0.01.
    n_jobs : int, default=None
        Number of joblib workers.
    random_state : int, Generator or RandomState, default=None
        Seeds the resampling.
    constraints : dict, default=None
        As for `ScoringRuleCalibrator`. A periodic parameter is tested on its circle. A
        draw that breaks a constraint fails the test, and such a truth is an error.
    tolerance : float, default=None
        Also ask whether every parameter's central intervals cover within this much of
        their level, at every level. The report's ``acceptable`` has the answer.
    channel_axis : int or str, default=None
        The axis of a field that holds channels and not positions, counted in
        ``shape`` or given by its name. It makes a field of an input of any size.

    Returns
    -------
    report : Report or FieldReport
        Print it, or use ``passed``, ``pvalue``, ``findings``, ``suspect_fits``,
        ``plot``, ``to_frame`` and ``to_html``.

    Examples
    --------
    >>> import numpy as np
    >>> from skcalib import diagnose
    >>> rng = np.random.default_rng(0)
    >>> y = rng.normal(size=(300, 2))
    >>> draws = rng.normal(size=(300, 99, 2)) * [1, 0.5]
    >>> report = diagnose(draws, y, parameter_names=["mu", "tau"], random_state=0)
    >>> report.passed, report.findings[0].kind, report.findings[0].parameters
    (False, 'too_narrow', ['tau'])
    """
    if observed is not None and data is None:
        raise ValueError(
            "observed is compared with the simulated data; pass data= too."
        )
    if observed_draws is not None and observed is None:
        raise ValueError("observed_draws needs observed=, the data that they are for.")
    settings: dict[str, Any] = {
        "alpha": alpha,
        "thin": thin,
        "n_resamples": n_resamples,
        "n_jobs": n_jobs,
        "random_state": random_state,
    }
    X, y, data = (list(v) if isinstance(v, Iterator) else v for v in (X, y, data))
    fields = _fields.read_large(
        X, y, _MAX_VECTOR, parameter_names=parameter_names, channel_axis=channel_axis
    )
    if fields is not None:
        _refuse_for_fields(
            sample_weight=sample_weight,
            log_ratio=log_ratio,
            observed_draws=observed_draws,
            constraints=constraints,
            tolerance=tolerance,
        )
        return diagnose_field(
            fields,
            data=data,
            log_prob=log_prob,
            log_prob_true=log_prob_true,
            quantities=quantities,
            observed=observed,
            bounds=bounds,
            exact=exact,
            **settings,
        )

    settings["parameter_names"] = parameter_names
    rows = {"data": data, "sample_weight": sample_weight, "log_ratio": log_ratio}
    test = JointCalibrationTest(
        quantities=quantities,
        bounds=bounds,
        constraints=constraints,
        exact=exact,
        tolerance=tolerance,
        **settings,
    )
    members = test._fit(X, y, log_prob=log_prob, log_prob_true=log_prob_true, **rows)
    if observed is None:
        return test.report_

    checks: dict[str, CheckResult] = {}
    notes = list(test.notes_)
    check = MisspecificationTest(alpha=alpha, random_state=random_state)
    checks["misspecification"] = check.fit(members.data_sets).test(observed)
    if members.weight is not None:
        text = "The observation is compared with simulations from the proposal."
        notes.append(Note(text, "observed"))
    if observed_draws is None:
        text = "Pass observed_draws= to test the posterior at the observation."
        notes.append(Note(text, "observed"))
    else:
        # The report's notes already say how the draws were thinned or weighted.
        with silenced(starts=notes):
            local = LocalC2ST(**settings).fit(members.paired, y, **rows)
        checks["local"] = local.test(observed_draws, observed)
    return replace(test.report_, observed=checks, notes=notes)


def _refuse_for_fields(**arguments: Any) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise ValueError(
                f"{name} is not available for a field or for more than "
                f"{_MAX_VECTOR:,} parameters. {_NOT_FOR_FIELDS[name]}"
            )
