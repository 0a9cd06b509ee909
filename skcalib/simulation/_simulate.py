"""Draw parameters, simulate data from them, and fit each data set."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from skcalib._core.draws.sampler_stats import with_stats
from skcalib._core.random import make_rng
from skcalib._core.settings import check_count, check_option
from skcalib._core.storage import FilePath
from skcalib._core.typing import Array, RandomState
from skcalib._core.validation import check_names, given_names, is_transposed
from skcalib.interop import as_prior, stack_fits, stack_stats, with_names
from skcalib.simulation._calls import SamplerLike, Stage, check_function
from skcalib.simulation._checkpoint import Checkpoint, fingerprint, is_same
from skcalib.simulation._failures import ON_ERROR, report_failures
from skcalib.simulation._run import Run
from skcalib.simulation._simulations import Simulations
from skcalib.simulation._theta import draw_theta, importance_ratios


def simulate(
    prior: Any,
    simulator: Callable[..., Any],
    sampler: Callable[..., Any] | None = None,
    *,
    n_simulations: int,
    proposal: Any = None,
    parameter_names: Sequence[str] | None = None,
    vectorized: bool = False,
    vectorized_sampler: bool = False,
    batch_size: int = 100,
    on_error: str = "raise",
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
    prior : distribution, list or dict of distributions, or callable
        SciPy, PyTorch or NumPyro distributions, or ``prior(rng) -> theta``. A dict
        names the parameters.
    simulator : callable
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
        The number of simulations to attempt.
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
        What to do when a call raises, returns NaN or kills a local worker: raise
        a ``SimulationError`` with its theta and seed, or drop the simulation, list it
        in ``failures`` and go on.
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
        ``draws`` (n_sims, n_draws, n_params).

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
    batch_size = check_count(batch_size, "batch_size")
    check_option(on_error, "on_error", ON_ERROR)
    check_function(simulator, "simulator", "theta")
    if sampler is not None:
        check_function(sampler, "sampler", "data")
    prior = as_prior(prior)
    proposal = None if proposal is None else as_prior(proposal, "proposal")
    identity: dict[str, Any] = {}
    if checkpoint is not None:
        identity = {
            "tag": tag,
            "prior": fingerprint(prior),
            "proposal": fingerprint(proposal),
            "parameter_names": given_names(None, parameter_names),
            "sampler": "none" if sampler is None else "given",
            "vectorized": vectorized,
            "vectorized_sampler": vectorized_sampler,
            "batch_size": batch_size if vectorized or vectorized_sampler else None,
        }
    prior = with_names(prior, parameter_names)
    with Checkpoint(checkpoint, identity, random_state=random_state) as pieces:
        rng = make_rng(pieces.seed, "theta")
        theta = _agree_with(pieces, draw_theta(prior, proposal, n_simulations, rng))
        given = prior.names if parameter_names is None else parameter_names
        names = check_names(None, given, theta.shape[1])
        run = Run(theta, pieces, batch_size, on_error, n_jobs, progress)
        if isinstance(sampler, SamplerLike):
            run.labellings[sampler.coordinates] = -1
        shared = tuple(names), on_error == "record"
        if vectorized or vectorized_sampler:
            run.complete(Stage(simulator, None, vectorized, *shared))
            if sampler is not None:
                run.complete(Stage(None, sampler, vectorized_sampler, *shared))
        else:
            run.complete(Stage(simulator, sampler, False, *shared))
    failures = [run.failures[i] for i in sorted(run.failures)]
    report_failures(failures, n_simulations)
    kept = [i for i in range(n_simulations) if i not in run.failures]
    theta, draws = theta[kept], None
    data = run.data(kept)
    if sampler is not None:
        draws = stack_fits([run.outputs["draws"][i] for i in kept])
        is_square = vectorized_sampler and draws.shape[1] == min(batch_size, len(kept))
        if is_square and is_transposed(draws, theta):
            warnings.warn(
                "The vectorized sampler must return (m, n_draws, n_params), but theta "
                "follows the second axis of its output rather than the first. If draws "
                "come first, as from sbi, return draws.swapaxes(0, 1).",
                stacklevel=2,
            )
    ratios = (
        {} if proposal is None else importance_ratios(prior, proposal, theta, draws)
    )
    if draws is not None:
        stats = stack_stats([run.outputs["stats"].get(i) for i in kept])
        draws = with_stats(draws, stats)
    return Simulations._assemble(
        names,
        failures,
        data.structure,
        run.coordinates(),
        theta=theta,
        data=data.values,
        draws=draws,
        **ratios,
    )


def _agree_with(pieces: Checkpoint, theta: Array) -> Array:
    """Return theta as the stored simulations had it, to the last bit."""
    if "theta" not in pieces:
        pieces["theta"] = theta
        return theta
    stored = pieces["theta"][: len(theta)]
    # The fingerprint's few draws can miss a change to a rare part of the prior.
    if not is_same(stored, theta[: len(stored)]):
        raise pieces.mismatch("prior or proposal")
    if len(theta) > len(stored):
        pieces["theta"] = np.concatenate([stored, theta[len(stored) :]])
    return pieces["theta"][: len(theta)]
