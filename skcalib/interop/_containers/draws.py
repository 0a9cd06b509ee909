"""Convert the draws and truths of other libraries to ``X`` and ``y``."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from skcalib._core.quantiles import QuantileFunctions, check_levels
from skcalib._core.random import make_rng
from skcalib._core.settings import check_count
from skcalib._core.typing import Array, RandomState
from skcalib._core.validation import check_finite, check_names, given_names
from skcalib.interop._containers.fits import DEFAULT_AXES, Fits, is_one_fit
from skcalib.interop._containers.kinds import as_dicts
from skcalib.interop._containers.labels import Pairing, check_same_rows
from skcalib.interop._containers.libraries import is_labelled
from skcalib.interop._containers.paired import Source, stack_source, wide
from skcalib.interop._containers.tables import as_table, is_frame
from skcalib.interop._containers.truth import read_truth
from skcalib.interop._containers.weights import warn_of_weights


def as_draws(
    draws: Any,
    truth: Any = None,
    *,
    axes: Sequence[str] | None = None,
    parameter_names: Sequence[str] | None = None,
    sim_dim: str | None = None,
    weights: Any = None,
    log_weights: Any = None,
    n_draws: int | None = None,
    return_names: bool = False,
    random_state: RandomState = 0,
    levels: Any = None,
) -> Any:
    """Convert draws and true parameters from any library's containers to arrays.

    Parameters are matched by name and come out in the order of ``truth``. Variables
    that only the draws hold are left out. Chains are joined one after another, so
    that thinning still works. ``X`` remembers their number and sampler statistics,
    such as divergences, for `diagnose`.

    Parameters
    ----------
    draws : container, or list of containers with one fit for each simulation
        An array or tensor, a dict of them, a DataFrame, an xarray object, an
        InferenceData or NumPyro's ``MCMC``. A plain array has no names, so its
        parameters must be in the order of the truth.
    truth : container, or list of containers with one for each simulation, default=None
        The parameters that generated each simulation. Arrays and a dict's values are
        (n_sims, ...). An InferenceData gives its ``prior`` group. Without a truth, no
        ``y`` is returned, and ``draws`` is one posterior unless it is a list of fits,
        a 3-D array, or has a dimension, column or axis for simulations.
    axes : sequence of {"sim", "chain", "draw", "param"}, default=None
        The order of the axes of ``draws``, or of its values if it is a dict. For a
        list, leave out ``"sim"``. None means ``("sim", "draw", "param")``.
    parameter_names : sequence of str, default=None
        The names of the columns of an unnamed truth. If the truth has names, the
        variables to keep, which leaves out data that are stored beside them.
    sim_dim : str, default=None
        The dimension of an xarray object, or the column or index level of a
        DataFrame, that tells simulations apart. ``"sim"`` and ``"simulation"`` are
        recognised.
    weights : str, array-like of shape (n_sims, n_draws) or list, default=None
        Weights of the draws, which are then resampled, with a warning: the name of a
        variable or column among the draws, or arrays with the axes of ``draws``, less
        ``"param"``. A column ``.log_weight``, ``log_weight`` or ``log_weights``, and an
        index level ``weights``, are used without being named.
    log_weights : str, array-like of shape (n_sims, n_draws) or list, default=None
        The logarithms of the weights, in place of ``weights``.
    n_draws : int, default=None
        The number of draws to keep. By default fits of unequal length are thinned to
        the shortest, with a warning, but a few far shorter ones repeat their draws.
        Weighted draws are resampled to an effective size that nine fits in ten reach.
    return_names : bool, default=False
        Whether to return the names too.
    random_state : int, Generator, RandomState or None, default=0
        Seeds the resampling of weighted draws, and the draws from quantiles.
    levels : array-like of shape (n_levels,), default=None
        If given, ``draws`` holds the quantiles at these levels in place of draws, and
        200 random draws are made from them by default. Between the levels and past
        them, quantiles are linear in the level's normal score. Parameters are drawn
        independently, since quantiles say nothing of their dependence.

    Returns
    -------
    X : ndarray of shape (n_sims, n_draws, n_params)
        The draws; (n_draws, n_params) for one posterior.
    y : ndarray of shape (n_sims, n_params)
        The true parameters; only if there is a ``truth``.
    names : list of str
        Names such as ``"sigma"`` and ``"beta[0]"``; only if ``return_names``.

    Examples
    --------
    >>> import numpy as np
    >>> fits = [{"beta": np.zeros((50, 2)), "sigma": np.ones(50)} for _ in range(3)]
    >>> truth = {"sigma": np.ones(3), "beta": np.zeros((3, 2))}
    >>> X, y, names = as_draws(fits, truth, return_names=True)
    >>> X.shape, names
    ((3, 50, 3), ['sigma', 'beta[0]', 'beta[1]'])
    >>> as_draws(fits[0], parameter_names=["sigma", "beta"]).shape
    (50, 3)
    """
    if n_draws is not None:
        n_draws = check_count(n_draws, "n_draws")
    if weights is not None and log_weights is not None:
        raise ValueError("Pass weights or log_weights, not both.")
    if levels is not None and (weights is not None or log_weights is not None):
        raise ValueError("Quantiles have no weights; pass levels or weights, not both.")
    order, are_logs = _check_axes(axes), log_weights is not None
    weights = log_weights if are_logs else weights
    draws, truth = (list(x) if isinstance(x, Iterator) else x for x in (draws, truth))
    truth = as_dicts(truth)
    if levels is not None and truth is not None and axes is None:
        draws = _settle_quantile_axes(draws, truth, len(check_levels(levels)))
    if truth is None or parameter_names is not None or is_labelled(truth):
        draws = as_dicts(draws)
    is_one = truth is None and is_one_fit(
        draws, None if axes is None else order, sim_dim
    )
    if is_one:
        draws = [draws]
        weights = weights if weights is None or isinstance(weights, str) else [weights]
    if truth is None:
        fits = Fits.of(draws, None, None, order, sim_dim)
        layout = fits.own_layout(given_names(None, parameter_names), without=weights)
        if parameter_names is None and weights is None:
            warn_of_weights(layout.variables)
        source, n_sims = (
            Source(fits.pair(pairing := Pairing(None)), layout, pairing),
            None,
        )
    else:
        theta, layout, labels = read_truth(truth, parameter_names, sim_dim)
        check_finite(theta, "truth")
        n_sims, pairing = len(theta), Pairing(labels)
        fits = Fits.of(draws, layout.wanted, n_sims, order, sim_dim).pair(pairing)
        source = Source(fits, layout, pairing)
    X = stack_source(
        source,
        n_sims,
        weights,
        are_logs=are_logs,
        n_draws=n_draws if levels is None else None,
        random_state=random_state,
    )
    if levels is not None:
        X = _from_quantiles(X, levels, n_draws or 200, random_state)
    outputs = [X[0] if is_one else X] + ([] if truth is None else [theta])
    if return_names:
        outputs.append(check_names(None, layout.names, X.shape[2]))
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _settle_quantile_axes(quantiles: Any, truth: Any, n_levels: int) -> Any:
    """Read a table with a column for each level, and refuse levels that may be last."""
    shape: tuple[int, ...] = getattr(quantiles, "shape", ())
    if is_frame(quantiles) and shape == (*np.shape(truth)[:1], n_levels):
        check_same_rows(quantiles, truth, ("draws", "truth"))
        return wide(as_table(quantiles))
    if not is_labelled(quantiles) and len(shape) == 3 and shape[2] == n_levels:
        raise ValueError(
            f"The last axis of quantiles of shape {shape} may be their levels. Pass "
            'axes=("sim", "param", "draw") if so, as after predict_quantiles, or else '
            'axes=("sim", "draw", "param").'
        )
    return quantiles


def _from_quantiles(
    quantiles: Array, levels: Any, n_draws: int, random_state: RandomState
) -> Array:
    levels = check_levels(levels)
    n_sims, n_levels, n_params = quantiles.shape
    if n_levels != len(levels):
        raise ValueError(
            f"There are {len(levels)} levels, so the quantiles must be (n_sims, "
            f"{len(levels)}, n_params); got {quantiles.shape}. For (n_sims, n_levels) "
            "without a truth, pass quantiles[..., None]; for another order, axes=."
        )
    functions = QuantileFunctions.through(levels, np.asarray(quantiles))
    rng = make_rng(random_state, "as_draws")
    return functions.evaluate(rng.standard_normal((n_sims, n_draws, n_params)))


def _check_axes(axes: Any) -> tuple[str, ...]:
    if axes is None:
        return DEFAULT_AXES
    known = ("sim", "chain", "draw", "param")
    order = tuple(axes)
    if "draw" not in order or len({*order} & {*known}) != len(order):
        raise ValueError(
            f"axes must be a sequence of distinct names from {known} that includes "
            f"'draw'; got {axes!r}. An ensemble's walkers are chains."
        )
    return order
