"""Convert the draws and truths of other libraries to ``X`` and ``y``."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from skcalib._core.draws.sampler_stats import STATS, SampledDraws, with_stats
from skcalib._core.random import make_rng
from skcalib._core.settings import check_count
from skcalib._core.typing import Array, RandomState
from skcalib._core.validation import check_finite, check_names, given_names
from skcalib.interop._containers.lengths import resample_fits, stack_fits
from skcalib.interop._containers.libraries import (
    draw_order,
    is_table,
    is_xarray,
    read_variables,
)
from skcalib.interop._containers.sampler_stats import (
    read_joined_stats,
    read_stats,
    stack_stats,
)
from skcalib.interop._containers.simulations import (
    drop_labels,
    find_sim_dim,
    sim_order,
    split_table,
)
from skcalib.interop._containers.variables import (
    UNNAMED,
    Layout,
    group_columns,
    to_floats,
)

_DEFAULT_AXES = ("sim", "draw", "param")
_HINT = (
    "Arrays are read as (sim, draw, ...), and a list's items as (draw, ...). For "
    'another order or for chains, pass axes=, such as ("draw", "sim", "param") or '
    '("chain", "draw", "param").'
)


def as_draws(
    draws: Any,
    truth: Any,
    *,
    axes: Sequence[str] | None = None,
    parameter_names: Sequence[str] | None = None,
    sim_dim: str | None = None,
    weights: Any = None,
    n_draws: int | None = None,
    return_names: bool = False,
    random_state: RandomState = 0,
) -> tuple[Any, ...]:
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
    truth : container, or list of containers with one for each simulation
        The parameters that generated each simulation. Arrays and a dict's values are
        (n_sims, ...). An InferenceData gives its ``prior`` group.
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
        ``"param"``.
    n_draws : int, default=None
        The number of draws to keep. By default fits of unequal length are thinned to
        the shortest, with a warning, but a few far shorter ones repeat their draws.
        Weighted draws are resampled to an effective size that nine fits in ten reach.
    return_names : bool, default=False
        Whether to return the names too.
    random_state : int, Generator, RandomState or None, default=0
        Seeds the resampling of weighted draws.

    Returns
    -------
    X : ndarray of shape (n_sims, n_draws, n_params)
        The draws.
    y : ndarray of shape (n_sims, n_params)
        The true parameters.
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
    """
    if n_draws is not None:
        n_draws = check_count(n_draws, "n_draws")
    order = _check_axes(axes)
    draws, truth = (list(x) if isinstance(x, Iterator) else x for x in (draws, truth))
    theta, layout = read_truth(truth, parameter_names, sim_dim)
    check_finite(theta, "truth")
    read = partial(
        read_fits_and_stats, n_sims=len(theta), axes=order, sim_dim=sim_dim, truth=truth
    )
    fits, stats = read(draws, layout)
    # Checked first, since thinning or resampling could hide a failed fit.
    check_finite(np.array([np.abs(fit).max(initial=0) for fit in fits]), "draws")
    if weights is not None:
        if isinstance(weights, str):
            weights = read(draws, Layout.from_names([weights]))[0]
        elif is_xarray(weights[0] if _is_list(weights) and len(weights) else weights):
            weights = read(weights, Layout({}))[0]
        else:
            _check_sorted(draws, truth, sim_dim, layout, len(theta))
            weights = _read_weights(weights, order)
        X = resample_fits(fits, weights, n_draws, make_rng(random_state, "as_draws"))
        if stats is not None:  # Resampling leaves chains of unequal lengths.
            stats = np.where(np.array(STATS) == "n_chains", np.nan, stats)
    elif isinstance(fits, np.ndarray) and n_draws is None and fits.size:
        X = fits
    else:
        X = stack_fits(fits, n_draws)
    X = with_stats(X, stats)
    names = check_names(None, layout.names, theta.shape[1])
    return (X, theta, names) if return_names else (X, theta)


def _check_axes(axes: Any) -> tuple[str, ...]:
    if axes is None:
        return _DEFAULT_AXES
    known = ("sim", "chain", "draw", "param")
    order = tuple(axes)
    if "draw" not in order or len({*order} & {*known}) != len(order):
        raise ValueError(
            f"axes must be a sequence of distinct names from {known} that includes "
            f"'draw'; got {axes!r}. An ensemble's walkers are chains."
        )
    return order


def read_truth(
    truth: Any, parameter_names: Any = None, sim_dim: str | None = None
) -> tuple[Array, Layout]:
    """Return the truths (n_sims, n_params) and the layout that draws must follow."""
    names = given_names(None, parameter_names)
    wanted = None if names is None else list(group_columns(names))
    is_list = isinstance(truth, list | tuple)
    if is_list and not len(truth):
        raise ValueError("The truth is empty; it needs one row for each simulation.")
    if is_list and (hasattr(truth[0], "keys") or is_xarray(truth[0])):
        found = read_variables(truth[0], (), wanted)
        layout = _choose(found, names or _spelling(truth[0], found))
        rows = [layout.gather(read_variables(t, (), layout.wanted)) for t in truth]
        return np.array([row.ravel() for row in rows]), layout
    if is_xarray(truth):
        dim = find_sim_dim(truth, "prior", sim_dim, wanted)
        found = read_variables(truth, ("sim",), wanted, sim_dim=dim)
    else:
        if is_list:
            truth = [to_floats(row, "truth") for row in truth]
        elif is_table(truth):
            truth = drop_labels(truth, sim_dim, wanted)
        elif isinstance(getattr(truth, "name", None), str):
            truth = {truth.name: truth}
        found = read_variables(truth, ("sim",), wanted)
    layout = _choose(found, names or _spelling(truth, found))
    theta = layout.gather(found, hint="The truth must be (n_sims, ...).")
    if not theta.size:
        raise ValueError(f"The truth is empty; got shape {theta.shape}.")
    return theta, layout


def _spelling(truth: Any, found: Any) -> list[str] | None:
    """Return a truth's own keys for its variables, so that they keep form and order."""
    if UNNAMED in found or is_xarray(truth) or not hasattr(truth, "keys"):
        return None
    keys = [str(key) for key in truth.keys()]  # noqa: SIM118
    groups = group_columns(keys)
    kept = sorted(j for name in found for j in groups[name][0])
    return [keys[j] for j in kept]


def _choose(found: Any, names: list[str] | None) -> Layout:
    """Return the layout of the variables, or of the elements, that the user named."""
    if not found:
        raise ValueError("The truth holds no parameters.")
    if names is None or (UNNAMED not in found and list(found) == names):
        return Layout.from_variables(found)
    if UNNAMED in found:
        check_names(None, names, found[UNNAMED][0].shape[-1])
    expanded = [
        element
        for name in names
        for element in (
            Layout.from_variables({name: found[name]}).names or []
            if name in found and () not in (found[name][1].labels or ())
            else [name]
        )
    ]
    return Layout.from_names(expanded)


def read_fits(draws: Any, layout: Layout, n_sims: int) -> Any:
    """Return the fits of `read_fits_and_stats` alone."""
    return read_fits_and_stats(draws, layout, n_sims)[0]


def read_fits_and_stats(
    draws: Any,
    layout: Layout,
    n_sims: int,
    axes: tuple[str, ...] = _DEFAULT_AXES,
    sim_dim: str | None = None,
    truth: Any = None,
) -> tuple[Any, Array | None]:
    """Return the fits, and their table of sampler statistics if they have one.

    The fits are (n_sims, n_draws, n_params), or a list that may be ragged.
    Simulations that both the draws and ``truth`` label come in the truth's order.
    """
    if is_table(draws):
        fits = split_table(draws, sim_dim)
        draws = [
            fits[j] for j in np.arange(len(fits))[sim_order(draws, truth, sim_dim)]
        ]
    elif is_xarray(draws):
        dim = find_sim_dim(draws, "posterior", sim_dim, layout.wanted, n_sims)
        found = read_variables(draws, axes, layout.wanted, sim_dim=dim)
        rows = sim_order(draws, truth, dim)
        values = _check_n_sims(layout.gather(found), n_sims)
        stats = read_joined_stats(draws, axes, n_sims, dim)
        return values[rows], None if stats is None else stats[rows]
    elif isinstance(draws, Mapping) and _holds_ragged(draws) and axes[0] == "sim":
        lists = {name: value for name, value in draws.items() if _is_list(value)}
        lengths = {len(_check_n_sims(value, n_sims)) for value in lists.values()}
        draws = [{name: v[i] for name, v in lists.items()} for i in range(*lengths)]
    if _is_list(draws) and "sim" not in axes[1:]:
        each = tuple(axis for axis in axes if axis != "sim")
        _check_n_sims(draws, n_sims)
        fits = [_read_fit(fit, layout, each, i) for i, fit in enumerate(draws)]
        return fits, stack_stats([read_stats(fit, each) for fit in draws])
    if "sim" not in axes:
        raise ValueError(
            f"axes={axes} has no 'sim', so draws must be a list with one fit for each "
            f"simulation; got {type(draws).__name__}."
        )
    found = read_variables(draws, axes, layout.wanted)
    for values, _ in found.values():
        _check_n_sims(values, n_sims)
    values = layout.gather(found, hint=_HINT)
    if isinstance(draws, SampledDraws) and axes == _DEFAULT_AXES:
        return values, draws.stats
    return values, read_joined_stats(draws, axes, n_sims)


def _read_fit(fit: Any, layout: Layout, axes: tuple[str, ...], row: int) -> Array:
    try:
        if fit is None:
            raise ValueError("The fit is None. Drop it together with its truth.")
        return layout.gather(read_variables(fit, axes, layout.wanted), hint=_HINT)
    except ValueError as error:
        raise ValueError(f"In simulation {row} (counting from 0): {error}") from None


def _is_list(values: Any) -> bool:
    if isinstance(values, np.ndarray):
        return values.dtype == object and values.ndim == 1
    return isinstance(values, list | tuple)


def _holds_ragged(draws: Mapping[Any, Any]) -> bool:
    return any(
        len({np.shape(fit) for fit in fits}) > 1
        for fits in draws.values()
        if _is_list(fits)
    )


def _check_n_sims(fits: Any, n_sims: int) -> Any:
    if len(fits) != n_sims:
        shape = f" in shape {fits.shape}" if hasattr(fits, "shape") else ""
        raise ValueError(
            f"The truth has {n_sims} simulations, but the draws have {len(fits)}"
            f"{shape}. {_HINT}"
        )
    return fits


def _check_sorted(
    draws: Any, truth: Any, sim_dim: str | None, layout: Layout, n_sims: int
) -> None:
    """Refuse bare weights for draws that their labels have put in another order."""
    fits, orders = draws if _is_list(draws) else [draws], []
    if is_table(draws):
        fits, orders = split_table(draws, sim_dim), [sim_order(draws, truth, sim_dim)]
    elif is_xarray(draws):
        dim = find_sim_dim(draws, "posterior", sim_dim, layout.wanted, n_sims)
        orders = [sim_order(draws, truth, dim)]
    if not all(isinstance(o, slice) for o in [*orders, *map(draw_order, fits)]):
        raise ValueError(
            "The draws are sorted by their labels for simulations, chains and draws, "
            "and weights without labels cannot follow. Store the weights beside the "
            'draws, and pass the name of their column or variable, as weights="weight".'
        )


def _read_weights(weights: Any, axes: tuple[str, ...]) -> Any:
    axes = tuple(axis for axis in axes if axis != "param")
    if "sim" not in axes:
        axes = ("sim", *axes)
    if _is_list(weights) and axes[0] == "sim":
        return [read_variables(row, axes[1:])[UNNAMED][0] for row in weights]
    return read_variables(to_floats(weights, "weights"), axes)[UNNAMED][0]
