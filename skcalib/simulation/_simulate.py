"""Draw parameters, simulate data from them, and fit each data set."""

from collections.abc import Callable, Sequence
from typing import Any

from skcalib._core.settings import check_count
from skcalib._core.storage import FilePath
from skcalib._core.typing import RandomState
from skcalib.simulation._experiment import Experiment
from skcalib.simulation._model import parts_of
from skcalib.simulation._simulations import Simulations


def simulate(
    prior: Any,
    simulator: Callable[..., Any] | None = None,
    sampler: Callable[..., Any] | None = None,
    *,
    n_simulations: int,
    proposal: Any = None,
    parameter_names: Sequence[str] | None = None,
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
) -> Simulations:
    """Draw parameters from a prior, simulate data, and sample each posterior.

    Every call of the simulator has a generator of its own, so the result depends on
    ``random_state`` and not on ``n_jobs``, the joblib backend or an interruption.

    Parameters
    ----------
    prior : distribution, list or dict of distributions, callable or Model
        SciPy, PyTorch or NumPyro distributions, or ``prior(rng) -> theta``. A dict
        names the parameters. A model from `from_pymc`, `from_numpyro` or `from_stan`
        also supplies the next two arguments, unless they are given.
    simulator : callable, default=None
        ``simulator(theta, rng) -> data``, where theta is (n_params,) in the order of
        the prior and ``rng`` is a NumPy generator. The values of a dict, or of a
        tuple of unequal shapes, are stored end to end in the order that they come.
    sampler : callable, default=None
        ``sampler(data, rng) -> draws``: an array (n_draws, n_params), a dict, a
        DataFrame, an xarray object, an InferenceData or NumPyro's ``MCMC``. Chains,
        sampler statistics and unequal lengths are treated as in `as_draws`. It gets
        the data as the simulator returned them or, if either is vectorized, as they
        are stored. Along a dimension for which the prior has no labels, every fit
        must have the prior's order; fits whose labels differ in order are refused.
    n_simulations : int
        The number of simulations to attempt, at most 10 million.
    proposal : same types as ``prior``, default=None
        Draw theta from this law, cut to the prior's support. If both have densities,
        the result has ``sample_weight`` and ``log_ratio``.
    parameter_names : sequence of str, default=None
        One name for each parameter, in the order of the prior.
    vectorized : bool, default=False
        Whether the simulator maps (m, n_params) to (m, ...). Its rows must be
        independent: one random choice for a whole batch gives the wrong law.
    vectorized_sampler : bool, default=False
        Whether the sampler maps (m, ...) to (m, n_draws, n_params).
    batch_size : int, default=100
        The most rows in a vectorized call. The result depends on it, and a
        checkpoint keeps whole batches.
    on_error : {"raise", "record"}, default="raise"
        What to do when a call raises, exits, returns NaN or text, kills its worker or
        runs out of time: raise a ``SimulationError`` with its theta and seed, or drop
        the simulation, list it in ``failures`` and go on. Failures that depend on
        theta change the prior that the other simulations follow.
    timeout : float, default=None
        The seconds that one call of the simulator, or of the sampler, may take. Calls
        then run in processes that can be killed, so both functions must pickle.
        ``math.inf`` sets no limit, but lets a single job survive a crash.
    checkpoint : str or path-like, default=None
        A folder that receives each simulation as it finishes. The same call resumes
        from it, and a larger ``n_simulations`` extends it.
    tag : str, default=None
        Your label for the version of the simulator and sampler, whose code is not
        compared. A checkpoint with another tag is refused.
    n_jobs : int, default=None
        The number of joblib workers.
    progress : bool, default=True
        Whether to show a progress bar on standard error.
    random_state : int, Generator or RandomState, default=None
        Seeds the run. With None, a checkpoint resumes with the seed that it holds.

    Returns
    -------
    sims : Simulations
        ``theta`` (n_sims, n_params), ``data`` (n_sims, ...) and, with a sampler,
        ``draws`` (n_sims, n_draws, n_params). A model adds ``log_likelihood``.

    Examples
    --------
    >>> from scipy.stats import norm
    >>> sims = simulate(
    ...     {"mu": norm()},
    ...     lambda theta, rng: rng.normal(theta),
    ...     lambda data, rng: rng.normal(data / 2, 0.5**0.5, size=(99, 1)),
    ...     n_simulations=200,
    ...     progress=False,
    ... )
    >>> sims.draws.shape
    (200, 99, 1)
    """
    n_simulations = check_count(n_simulations, "n_simulations")
    prior, simulator, sampler, model = parts_of(prior, simulator, sampler)
    experiment = Experiment(
        prior=prior,
        simulator=simulator,
        sampler=sampler,
        n_simulations=n_simulations,
        proposal=proposal,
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
    )
    with experiment.start(bool(progress)) as running:
        running.complete(n_simulations)
        running.report_failures(n_simulations)
        return running.table(n_simulations)
