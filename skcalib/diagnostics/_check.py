"""From a model to a verdict, with as few fits as it takes."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from skcalib._core.limits import progress_bar
from skcalib._core.notes import Note, silenced
from skcalib._core.settings import check_alpha, check_count
from skcalib._core.storage import FilePath
from skcalib._core.typing import Array, RandomState
from skcalib.diagnostics._joint import JointCalibrationTest
from skcalib.diagnostics._looks import run_looks
from skcalib.diagnostics._measure.leaks import find_leaks
from skcalib.diagnostics._prepare.members import MIN_SIMS
from skcalib.diagnostics._prepare.quantities import name_functions
from skcalib.diagnostics._report.report import Report
from skcalib.simulation import Experiment, check_arguments, condition, parts_of


def check(
    prior: Any,
    simulator: Callable[..., Any] | None = None,
    sampler: Callable[..., Any] | None = None,
    *,
    max_simulations: int = 1000,
    tolerance: float | None = None,
    condition_on: Any = None,
    combine: Callable[[Any, Any], Any] | None = None,
    quantities: Any = None,
    parameter_names: Sequence[str] | None = None,
    bounds: Any = None,
    constraints: Any = None,
    exact: bool | None = None,
    alpha: float = 0.05,
    thin: str | int = "auto",
    vectorized: bool = False,
    vectorized_sampler: bool = False,
    batch_size: int = 100,
    on_error: str = "raise",
    timeout: float | None = None,
    checkpoint: FilePath | None = None,
    tag: str | None = None,
    n_jobs: int | None = None,
    progress: bool = True,
    random_state: RandomState = None,
) -> Report:
    """Simulate, fit and test in growing batches, and stop once a fault is certain.

    It takes the test of `diagnose` after 12, 18, 25, 35, 50 fits and so on. One error
    rate covers all of these looks, and it is exact.

    Parameters
    ----------
    prior : Model, or a prior as for `simulate`
        A model from `from_pymc`, `from_numpyro` or `from_stan` also supplies the next
        two arguments, unless they are given, and the log likelihood as a quantity.
    simulator, sampler : callable, default=None
        As for `simulate`: ``simulator(theta, rng)`` and ``sampler(data, rng)``.
    max_simulations : int, default=1000
        The most fits to make. A pass takes them all.
    tolerance : float, default=None
        As for `diagnose`. The run then stops when ``acceptable`` is known, and not at
        the first fault.
    condition_on : data, default=None
        Check near these observed data, by posterior SBC [1]_: the truths come from
        their posterior, and each fit sees them together with a simulated data set.
    combine : callable, default=None
        ``combine(observed, simulated) -> data`` gives the sampler that pair. By
        default, a PyMC or NumPyro model takes the likelihood of both, and other data
        are joined along their first axis, so the sampler must take any length.
    quantities, alpha, thin
        As for `diagnose`; the quantities must be functions.
    parameter_names : sequence of str, default=None
        One name for each parameter, in the order of the prior.
    bounds, constraints : default=None
        As for `diagnose`; by default, those that the prior states.
    exact : bool, default=None
        As for `diagnose`; by default, whether a model's method is MCMC.
    vectorized, vectorized_sampler, batch_size, on_error, timeout, tag, n_jobs
        As for `simulate`.
    checkpoint : str or path-like, default=None
        A folder that receives each fit as it finishes. The same call resumes from it,
        and `simulate` extends it.
    progress : bool, default=True
        Whether to show a bar with the evidence so far, on standard error.
    random_state : int, Generator or RandomState, default=None
        Seeds the run. The result does not depend on ``n_jobs`` or the backend.

    Returns
    -------
    report : Report
        As from `diagnose`, with the ``simulations`` that it rests on.

    References
    ----------
    .. [1] Säilynoja, Schmitt, Bürkner and Vehtari (2025). Posterior SBC:
       simulation-based calibration checking conditional on data. arXiv:2502.03279.

    Examples
    --------
    >>> from scipy.stats import norm
    >>> report = check(
    ...     {"mu": norm()},
    ...     lambda theta, rng: rng.normal(theta),
    ...     lambda data, rng: rng.normal(data / 2, 0.1, size=(99, 1)),
    ...     progress=False,
    ...     random_state=0,
    ... )
    >>> report.passed, len(report.simulations)
    (False, 12)
    """
    n_most = check_count(max_simulations, "max_simulations", minimum=MIN_SIMS)
    prior, simulator, sampler, model = parts_of(prior, simulator, sampler)
    if sampler is None:
        raise TypeError("check needs the sampler to test: sampler(data, rng) -> draws.")
    check_alpha(alpha)
    is_own = model is not None and sampler is model.sampler
    conditioning = None
    if condition_on is not None:
        conditioning, sampler = condition(sampler, condition_on, combine, model)
    elif combine is not None:
        raise ValueError("combine joins condition_on with simulated data; pass both.")
    experiment = Experiment(
        prior=prior,
        simulator=simulator,
        sampler=sampler,
        n_simulations=n_most,
        parameter_names=parameter_names,
        vectorized=vectorized,
        vectorized_sampler=vectorized_sampler,
        batch_size=batch_size,
        on_error=on_error,
        timeout=timeout,
        checkpoint=checkpoint,
        tag=tag,
        n_jobs=n_jobs,
        random_state=random_state,
        model=model,
        conditioning=conditioning,
    )
    law = experiment.prior
    test = JointCalibrationTest(
        quantities=quantities,
        bounds=law.bounds if bounds is None else bounds,
        constraints=dict(law.constraints) or None
        if constraints is None
        else constraints,
        exact=bool(is_own and model and model.exact) if exact is None else exact,
        tolerance=tolerance,
        thin=thin,
        alpha=alpha,
    )
    experiment.preview = partial(_refuse_early, test, bounds)
    with progress_bar("", shown=False):  # The run has its own.
        report = run_looks(experiment, test, progress)
    if conditioning is None:
        return report
    text = (
        "The truths come from the posterior at condition_on, and each fit saw those "
        "data beside its own. So the prior itself is not tested, contraction is from "
        "that posterior, and these simulations cannot fit a calibrator for it."
    )
    return replace(report, notes=[Note(text, "conditioned"), *report.notes])


def _refuse_early(
    test: JointCalibrationTest, bounds: Any, theta: Array, names: list[str]
) -> None:
    """Refuse the quantities and the bounds that a look would, after its fits."""
    given = {} if test.quantities is None else test.quantities
    functions = name_functions(given, "quantities", "quantity", "f(theta, data)")
    for name, function in functions.items():
        if name in names:
            raise ValueError(f"{name!r} names a parameter and a quantity; rename one.")
        check_arguments(function, f"The quantity {name!r}", "theta", "data")
    if bounds is not None:
        test.set_params(parameter_names=names)._check_support(theta, names)
        others = np.stack([np.roll(theta, k, axis=0) for k in (1, 2)], axis=1)
        with silenced():
            members = copy(test).set_params(thin=1)._prepare(others, theta)
        find_leaks(members, bounds)
