"""The three public adapters. A library is imported only when its adapter is called."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from skcalib._core.extras import import_extra
from skcalib.models._assemble import assemble, is_own
from skcalib.models._backend import Handle
from skcalib.simulation import Model


def from_pymc(
    model: Any,
    *,
    observed: Mapping[str, Any] | None = None,
    method: Any = "nuts",
    **options: Any,
) -> Model:
    """Take the prior, the simulator and a sampler from a PyMC model.

    The parameters are the free variables. The model is copied, and compiled once in
    each process; later changes to it are not seen.

    Parameters
    ----------
    model : pymc.Model
        The model, with its observed data.
    observed : dict, default=None
        Data by the names of variables, as for ``pymc.observe``.
    method : str, class or callable, default="nuts"
        "nuts", with PyMC's own choice of steps for discrete variables; "vi" (or
        "advi"); "fullrank_advi"; "laplace"; the class of a step, such as
        ``pymc.Slice``; or your own ``sampler(data, rng)``, which gets a dict.
    **options : dict
        ``draws=1000`` for every method. MCMC takes ``tune=1000``, ``chains=1`` and the
        step's arguments, such as ``target_accept``; NUTS also takes ``init``.
        VI takes ``n=10_000`` and the
        arguments of its steps, such as ``obj_optimizer``.

    Returns
    -------
    model : Model
        For `check`, `simulate` and `calibrate`. Its fits are InferenceData, or a
        DataTree from ArviZ 1 on.

    Raises
    ------
    ValueError
        If simulation would not follow the model's density, as with an improper prior, a
        potential or the ``ordered`` transform. The message names the variable.
    """
    import_extra("pymc", extra="pymc")
    from skcalib.models._pymc.backend import PyMCBackend, exact_rounding, private_copy
    from skcalib.models._pymc.methods import choose

    fitter = None if is_own(method, options) else choose(method, options)
    with exact_rounding():  # Its lock also guards the model while it is copied.
        build = partial(PyMCBackend, private_copy(model, observed), fitter)
    handle = Handle(build, exact_rounding)
    return assemble(handle, method, options, exact=bool(fitter and fitter.exact))


def from_numpyro(
    model: Callable[..., Any],
    *,
    observed: Mapping[str, Any] | None = None,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    method: Any = "nuts",
    **options: Any,
) -> Model:
    """Take the prior, the simulator and a sampler from a NumPyro model.

    The parameters are the sample sites that are not observed. A whole fit is compiled
    once in each process, in the precision that JAX has at this call.

    Parameters
    ----------
    model : callable
        The model function.
    observed : dict, default=None
        Data by the name of an argument or, if it is none or is in ``kwargs``, of a
        site. Every site that has ``obs=`` counts as data, listed here or not. Data that
        the model transforms are known by their site's name, as transformed.
    args : tuple, default=()
        Positional arguments of the model, as for ``MCMC.run``.
    kwargs : dict, default=None
        Its other arguments, such as covariates.
    method : str, class or callable, default="nuts"
        "nuts"; "vi" (``AutoNormal``); "fullrank_vi"; "laplace"; the class of an MCMC
        kernel or of an autoguide; or your own ``sampler(data, rng)``, which gets a
        dict.
    **options : dict
        ``num_samples=1000`` for every method. MCMC takes ``num_warmup=1000``,
        ``num_chains=1``, ``thinning=1`` and the kernel's arguments. The others take
        ``num_steps=5000``, ``optim``, ``loss`` and the guide's arguments.

    Returns
    -------
    model : Model
        For `check`, `simulate` and `calibrate`. Its fits are dicts of (n_draws, ...),
        as from ``get_samples``.

    Raises
    ------
    ValueError
        If simulation would not follow the model's density, as with an improper prior, a
        factor or a mask. The message names the site.
    """
    import_extra("numpyro", extra="numpyro")
    from skcalib.models._numpyro.backend import NumPyroBackend, current_settings
    from skcalib.models._numpyro.methods import choose

    fitter = None if is_own(method, options) else choose(method, options)
    inputs = tuple(args), dict(kwargs or {}), dict(observed or {})
    handle = Handle(partial(NumPyroBackend, model, *inputs, fitter), current_settings())
    return assemble(handle, method, options, exact=bool(fitter and fitter.exact))


def from_stan(
    model: Any,
    *,
    data: Mapping[str, Any] | None = None,
    observed: Mapping[str, Any] | None = None,
    generator: Any = None,
    prior: Any = None,
    simulator: Callable[..., Any] | None = None,
    method: Any = "nuts",
    **options: Any,
) -> Model:
    """Pair a Stan program with a generating program, or with a prior and a simulator.

    The parameters are those of its ``parameters`` block. It runs through CmdStanPy,
    and workers must be able to read its file.

    Parameters
    ----------
    model : path-like or CmdStanModel
        The program that is fitted. If it generates ``log_lik``, the sum is the test
        quantity; otherwise its joint log density is.
    data : dict, default=None
        Its data: sizes, covariates and, if you have them, the observed values of what
        is simulated.
    observed : dict, default=None
        Those observed values, if they are not in ``data``.
    generator : path-like or CmdStanModel, default=None
        A program with no parameters, whose ``generated quantities`` draw the model's
        parameters and data under their own names. It gets ``data`` too.
    prior : dict of distributions, or callable, default=None
        In place of ``generator``: a prior as for `simulate`, with the program's names.
    simulator : callable, default=None
        ``simulator(theta, rng)``, which gives a dict of the simulated data. It replaces
        a generator's data, which exist only for draws of the prior, so it lets
        ``condition_on`` and `calibrate` simulate near the observed data.
    method : str or callable, default="nuts"
        "nuts", "vi", "laplace", "pathfinder", or your own ``sampler(data, rng)``.
    **options : dict
        The arguments of CmdStanPy's ``sample``, ``variational``, ``laplace_sample`` or
        ``pathfinder``. NUTS has one chain by default.

    Returns
    -------
    model : Model
        For `check`, `simulate` and `calibrate`. Its fits are dicts of (n_draws, ...),
        as from ``stan_variables``.

    Raises
    ------
    ValueError
        If a parameter is not drawn, or breaks its declaration. The message names it.
    """
    import_extra("cmdstanpy", extra="stan")
    from skcalib.models._stan.model import stan_model

    return stan_model(
        model,
        {**(data or {}), **(observed or {})},
        generator=generator,
        prior=prior,
        simulator=simulator,
        method=method,
        options=options,
    )
