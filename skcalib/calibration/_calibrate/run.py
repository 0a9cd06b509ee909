"""Bayesian score calibration in one call."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from skcalib._core.limits import progress_bar
from skcalib._core.notes import warn
from skcalib._core.random import draw_seed, make_rng
from skcalib._core.settings import check_alpha, check_count, check_number, check_option
from skcalib._core.storage import FilePath
from skcalib._core.typing import Array, RandomState
from skcalib.calibration._calibrate.fit import (
    BUILT_IN,
    check_calibrator,
    fit_and_correct,
)
from skcalib.calibration._calibrate.held_out import check_reportable
from skcalib.calibration._calibrate.nuisance import nuisance_notes, tied_nuisance
from skcalib.calibration._calibrate.observation import (
    as_numbers,
    comparable_data,
    find_extrapolation,
    sample_observed,
)
from skcalib.calibration._calibrate.proposals import (
    GivenProposal,
    Proposal,
    around_posterior,
)
from skcalib.calibration._calibrate.result import CalibrationResult
from skcalib.calibration._calibrate.rounds import RoundRunner, round_sizes, run_rounds
from skcalib.calibration._calibrate.space import Space
from skcalib.calibration._calibrate.weights import check_weighting, weigh
from skcalib.calibration._density.base import LearningCalibrator
from skcalib.interop import (
    Coordinates,
    as_prior,
    read_data_set,
    read_fit,
    stored_coordinates,
)
from skcalib.simulation import (
    NEEDS_SIMULATOR,
    Checkpoint,
    Experiment,
    Model,
    SamplerLike,
    check_function,
    fingerprint,
    fit_observed,
    parts_of,
    sharing_processes,
    simulate_at,
)


def calibrate(
    observed: Any,
    prior: Any = None,
    simulator: Callable[..., Any] | None = None,
    sampler: Callable[..., Any] | None = None,
    *,
    n_simulations: int = 100,
    inflate: float = 4.0,
    n_rounds: int = 2,
    proposal: Any = "normal",
    parameters: Any = None,
    weights: str = "auto",
    clip: float | None = None,
    stabilizer: Callable[[Any], float] | None = None,
    family: Any = None,
    calibrator: Any = None,
    observed_draws: Any = None,
    bounds: Any = None,
    parameter_names: Sequence[str] | None = None,
    alpha: float = 0.05,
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
    constraints: Any = None,
) -> CalibrationResult:
    """Correct the approximate posterior of one data set, by simulating near it.

    This samples the posterior at ``observed``, draws parameters from a wider version
    of it, simulates data, samples each of their posteriors, and fits the map that best
    moves those towards their true parameters. The map then corrects the first draws.

    Parameters
    ----------
    observed : array-like or any object that the sampler takes
        The data, in the form that the simulator returns. A model from `from_pymc`,
        `from_numpyro` or `from_stan` stands for this and the next three arguments or,
        passed as ``prior``, for those three.
    prior, simulator, sampler
        As for `simulate`: ``simulator(theta, rng) -> data`` is the true model, and
        ``sampler(data, rng) -> draws`` the approximate inference. The draws may be an
        MCMC chain in its order.
    n_simulations : int, default=100
        The number of simulations, over all rounds.
    inflate : float, default=4.0
        The proposal's sd over the posterior's, on the unconstrained scale. The normal
        proposal is never wider than the prior.
    n_rounds : int, default=2
        Each round after the first is centred on the posterior as corrected so far.
        All but the last have 20 simulations, or 3 for each corrected parameter.
    proposal : {"normal", "draws", "prior"} or distribution, default="normal"
        ``"normal"`` is a normal law fitted to the posterior on the unconstrained
        scale. ``"draws"`` inflates the draws themselves, as published; it has no
        density, so its weights are approximate. The prior and a distribution do not
        move, so they take one round and ignore ``inflate``.
    parameters : list of str or int, default=None
        The parameters to correct; by default, all. The others are nuisance: their
        draws are returned as they came, and they are simulated from their posterior,
        which is inflated only if they depend on the corrected parameters. At most
        1,000 are corrected; with ``proposal="prior"`` and no constraints, as many as
        the calibrator takes, up to 5,000.
    weights : {"auto", "unit", "raw", "clipped", "truncated", "smoothed"}
        ``"auto"``, the default, is prior over proposal, times a function of the data
        that evens the weights. It also removes any trend of the sampler's error across
        the simulations, so that the map is the one for the observation. The others fit
        one map to the last round, with equal weights, prior over proposal, or that
        ratio clipped, truncated (Ionides, 2008) or Pareto-smoothed (Vehtari et al.,
        2024).
    clip : float in [0, 1], default=None
        The share of the weights to clip, 0.5 if not given; it implies ``"clipped"``.
        0 gives raw weights and 1 gives equal ones.
    stabilizer : callable, default=None
        ``stabilizer(data) -> float``, at least 0, multiplies each weight before any
        clipping.
    family : str or family, default=None
        The family of the `ScoringRuleCalibrator`; by default ``"affine"``.
    calibrator : calibrator, default=None
        An unfitted calibrator to use instead. A copy gets the bounds, the constraints
        and the names.
    observed_draws : array-like of shape (n_draws, n_params), default=None
        The sampler's output at ``observed``, in any container, if you have it already.
        Labels that the prior lacks must come in the order of the sampler's own.
    bounds : list or dict of (low, high), default=None
        The support of a prior that is a function, which cannot tell its own.
    parameter_names : sequence of str, default=None
        One name for each parameter, in place of those of the prior.
    alpha : float, default=0.05
        The significance level of the report.
    vectorized, vectorized_sampler, batch_size, on_error, timeout, tag, n_jobs, progress
        As for `simulate`. The timeout also holds for the fit of ``observed``.
    checkpoint : str or path-like, default=None
        A folder that receives each fit as it finishes. The same call resumes from it,
        a larger ``n_simulations`` extends it, and other weights or another calibrator
        reuse its simulations.
    random_state : int, Generator or RandomState, default=None
        Seeds the run. The result does not depend on ``n_jobs`` or the backend.
    constraints : dict, default=None
        As for `ScoringRuleCalibrator`, where the prior does not state them, as a
        Dirichlet or an LKJ distribution does. ``{name: None}`` ignores the prior's.

    Returns
    -------
    result : CalibrationResult
        ``draws`` (n_draws, n_params), ``calibrator``, ``simulations`` and ``report``.
        For a model, ``posterior`` holds the draws in its library's container.

    Warns
    -----
    UserWarning
        If the weights have collapsed, the observation lies outside the simulations, or
        a nuisance parameter should have been corrected too.
    CorrectionWarning
        If the calibrator leaves a clear fault.

    References
    ----------
    Bon, Warne, Nott and Drovandi (2022). Bayesian score calibration for approximate
    models. arXiv:2211.05357.

    Examples
    --------
    >>> from scipy.stats import norm
    >>> result = calibrate(
    ...     [1.0],
    ...     {"mu": norm(0, 100)},
    ...     lambda theta, rng: rng.normal(theta),
    ...     lambda data, rng: rng.normal(data + 3, 0.5, size=(500, 1)),
    ...     progress=False,
    ...     random_state=0,
    ... )
    >>> round(result.draws.mean()), round(result.draws.std())
    (1, 1)
    >>> result.report.helped
    True
    """
    if isinstance(observed, Model):
        if prior is not None:
            raise TypeError("After a model, name the simulator= or sampler= to use.")
        observed, prior = observed._data(), observed
    prior, simulator, sampler, model = parts_of(prior, simulator, sampler)
    if model is not None:
        observed, proposal = _for_model(model, observed, proposal, simulator, sampler)
    n_rounds = check_count(n_rounds, "n_rounds")
    inflate = check_number(inflate, "inflate", 0)
    alpha = check_alpha(alpha)
    check_function(sampler, "sampler", "data")
    batching: dict[str, Any] = {
        "vectorized": vectorized,
        "vectorized_sampler": vectorized_sampler,
    }
    plan = Experiment(
        prior=prior,
        simulator=simulator,
        sampler=sampler,
        n_simulations=check_count(n_simulations, "n_simulations"),
        parameter_names=None,
        batch_size=batch_size,
        on_error=on_error,
        timeout=timeout,
        compiles=model is not None,
        checkpoint=None,
        tag=tag,
        n_jobs=n_jobs,
        random_state=None,
        **batching,
    )
    proposal = "prior" if proposal is prior else proposal
    make_space = partial(Space, as_prior(prior), parameter_names, bounds, parameters)
    own = getattr(calibrator, "constraints", None)
    space = make_space(constraints, own)
    fixed = _fixed_proposal(space, proposal)
    check_reportable(space, fixed)
    sizes = round_sizes(n_simulations, 1 if fixed else n_rounds, len(space.target))
    weighting = check_weighting(weights, clip, stabilizer, fixed, observed)
    # Weights do not undo a nuisance's narrow proposal, which the data would reveal.
    hides_data = fixed is None and len(space.target) < space.free.sum()
    settings = family, calibrator, weighting, observed
    calibrator = check_calibrator(space, *settings, hides_data=hides_data)
    coordinates: Coordinates = ()
    if observed_draws is not None:
        observed_draws, coordinates = read_fit(observed_draws, space.names)
        space.check_observed_draws(observed_draws)

    identity: dict[str, Any] = {}
    if checkpoint is not None:
        identity = {
            "function": "calibrate",
            "tag": tag,
            "prior": fingerprint(space.prior),
            "observed": as_numbers(observed),
            "observed_draws": observed_draws,
            "bounds": space.bounds,
            "proposal": proposal if isinstance(proposal, str) else fingerprint(fixed),
            "inflate": None if fixed else inflate,
            "n_rounds": len(sizes),
            "parameters": None if fixed else space.chosen,
            "constraints": None if fixed else space.stated or None,
        } | (model._identity() if model else {})
    with ExitStack() as stack:
        pieces = Checkpoint(checkpoint, identity, random_state=random_state)
        stack.enter_context(pieces)
        stack.enter_context(sharing_processes())
        if not progress:
            stack.enter_context(progress_bar("", shown=False))
        if observed_draws is None and "observed draws" in pieces:
            observed_draws = np.array(pieces["observed draws"])
            if "coordinates" in pieces:
                coordinates = stored_coordinates(
                    pieces["coordinates"], len(space.names)
                )
        elif observed_draws is None:
            rng = make_rng(pieces.seed, "observed draws")
            example = partial(
                simulate_at,
                simulator,
                space.pool[:1],
                make_rng(0, "labels"),
                vectorized=vectorized,
                n_jobs=None,
            )
            fit = partial(sample_observed, sampler, observed, space.names, rng)
            observed_draws, coordinates = fit_observed(
                partial(fit, example=example, **batching),
                plan.deadline,
                "the observed data",
            )
            space.check_observed_draws(observed_draws)
            pieces["coordinates"] = coordinates
            pieces["observed draws"] = observed_draws
        if fixed is None and _began_without_constraints(space, pieces):
            space = make_space({tuple(space.names): None})
            calibrator = check_calibrator(space, *settings, hides_data=hides_data)
        space.centre_on(observed_draws)
        if fixed is None:
            space.target = _with_tied_nuisance(space, observed_draws, pieces)
        sampler = SamplerLike(sampler, coordinates)
        plan = replace(plan, sampler=sampler, parameter_names=space.names)
        rounds = run_rounds(
            space,
            observed_draws,
            sizes,
            fixed or partial(around_posterior, space, inflate=inflate, kind=proposal),
            stack.enter_context(RoundRunner(plan, bool(progress))),
            pieces,
        )
        seed = draw_seed(make_rng(pieces.seed, "final fit"))
        row = None if hides_data else comparable_data(observed, rounds.sims.data)
        rounds = replace(rounds, observed=row)
        outcome = fit_and_correct(rounds, weigh(rounds, weighting), calibrator, seed)
    excluded = space.exclusion_notes(rounds.observed_draws, outcome.draws)
    notes = [*rounds.notes, *excluded, *outcome.weights.notes]
    notes += model._caveats if model else []
    notes += nuisance_notes(outcome, narrow=fixed is None)
    if fixed is None and isinstance(calibrator, LearningCalibrator):
        notes.append(
            "The simulations came from around the approximate posterior, so a mode "
            'that it misses can be neither seen nor restored. Pass proposal="prior" '
            "to look for one."
        )
    if reason := find_extrapolation(rounds, observed, seed):
        notes.append(
            "The observation lies outside the simulations, so the correction is an "
            f"extrapolation: {reason}."
        )
    for note in notes:
        warn(note, stacklevel=2)
    if isinstance(outcome.calibrator, BUILT_IN):
        outcome.calibrator.report_._warn(stacklevel=2)
    result = CalibrationResult(outcome, notes, alpha, seed)
    if model is not None:
        result.posterior = model._container(result.draws)
    return result


def _for_model(
    model: Model, observed: Any, proposal: Any, simulator: Any, sampler: Any
) -> tuple[Any, Any]:
    """Return the observed data and the proposal that suit a model."""
    observed = model._read_data(observed)
    if simulator is model.simulator and not model._takes_any_theta:
        if proposal not in ("normal", "prior", model.prior):
            raise ValueError(NEEDS_SIMULATOR)
        proposal = "prior"
    if simulator is model.simulator and sampler is model.sampler:
        # Their order is the simulator's, so they can be compared with simulations.
        observed = read_data_set(observed)[0]
    return observed, proposal


def _began_without_constraints(space: Space, pieces: Checkpoint) -> bool:
    """Tell a run of the first release, whose proposals ignored the constraints."""
    if "early rounds" not in pieces:
        pieces["free scale"] = True
    return bool(space.constraints) and "free scale" not in pieces


def _with_tied_nuisance(space: Space, draws: Array, pieces: Checkpoint) -> Array:
    """Return the parameters to inflate; a run that has begun keeps its own."""
    if "early rounds" not in pieces:
        tied = tied_nuisance(draws, space.target, space.free)
        inflated = space.constraints.closure(np.union1d(space.target, tied))
        pieces["inflated"] = inflated[space.free[inflated]]
    return np.array(pieces["inflated"]) if "inflated" in pieces else space.target


def _fixed_proposal(space: Space, proposal: Any) -> Proposal | None:
    """Return the proposal, unless it is one that follows the posterior."""
    if not isinstance(proposal, str):
        return GivenProposal(space, proposal)
    check_option(proposal, "proposal", ["normal", "draws", "prior"])
    return Proposal(space) if proposal == "prior" else None
