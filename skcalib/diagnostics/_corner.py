"""A corner plot of one posterior before and after a correction."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from skcalib._core.kde import is_whole, joint_density, marginal_density
from skcalib._core.limits import Limit
from skcalib._core.result import listing
from skcalib._core.typing import Array
from skcalib._core.validation import (
    as_floats,
    check_finite,
    check_names,
    given_names,
    text_labels,
)
from skcalib.diagnostics._measure.regions import check_levels
from skcalib.diagnostics._report.selection import find_named
from skcalib.interop import (
    Layout,
    group_columns,
    is_labelled,
    is_series,
    read_posterior,
    read_truth,
)
from skcalib.plot import CornerDisplay

# With more, a panel on a page is under 2 cm wide.
_PANELS = Limit(10, "parameters", "Choose some with parameters=.")


def plot_corner(
    before: Any = None,
    after: Any = None,
    reference: Any = None,
    *,
    truth: Any = None,
    parameters: Any = None,
    parameter_names: Any = None,
    levels: Any = (0.5, 0.9),
    labels: Mapping[str, str] | None = None,
    ax: Any = None,
) -> CornerDisplay:
    """Draw each parameter and each pair of one posterior, before and after.

    Densities are kernel estimates with a cross-validated bandwidth, and stop at the
    outermost draws, so modes stay apart and bounds stay sharp. Up to 0.5% of the draws
    at each end of an axis may be out of view.

    Parameters
    ----------
    before, after, reference : array-like of shape (n_draws, n_params), default=None
        Uncorrected, corrected and exact draws; at least one. Their numbers of draws
        may differ. A dict, a table or an xarray object is matched by its names.
    truth : array-like of shape (n_params,) or dict, default=None
        The true parameters, to mark.
    parameters : str or list of str, default=None
        Names of what to show, in order, and at most 10; "beta" stands for ``beta[0]``
        and the rest. By default all those of ``after``, or else of the first given.
    parameter_names : list of str, default=None
        The columns of plain arrays; needed if they come beside labelled input.
    levels : float or array-like of shape (n_levels,), default=(0.5, 0.9)
        The share of the draws inside each highest-density contour.
    labels : dict, default=None
        Other words in the legend, such as ``{"before": "ADVI", "reference": "NUTS"}``.
    ax : array-like of Axes of shape (n_shown, n_shown), default=None
        Where to draw; by default, in a new figure.

    Returns
    -------
    display : CornerDisplay
        The values drawn, with ``figure_`` and ``ax_``.

    Examples
    --------
    >>> exact = np.random.default_rng(0).normal(size=(2000, 2))
    >>> plot_corner(exact / 2, reference=exact, truth=[0.3, -1]).ax_.shape
    (2, 2)
    """
    given = {"before": before, "after": after, "reference": reference}
    given = {role: draws for role, draws in given.items() if draws is not None}
    if not given:
        raise ValueError("Pass at least one of before, after and reference.")
    levels = np.unique(check_levels(levels))
    samples, point, names = _read(given, truth, parameters, parameter_names)
    shown = (
        [*range(len(names))] if parameters is None else find_named(names, parameters)
    )
    names = [names[j] for j in shown]
    _PANELS.check(len(shown), "A corner plot")
    columns = {role: samples[role][:, shown].T for role in given}
    point = None if point is None else point[shown]
    marginals = {role: [*map(marginal_density, c)] for role, c in columns.items()}
    below = [(i, j) for i in range(len(shown)) for j in range(i)]
    return CornerDisplay(
        marginals,
        {
            role: {(i, j): joint_density(c[j], c[i], levels) for i, j in below}
            for role, c in columns.items()
        },
        names=names,
        limits=_limits(marginals, point),
        levels=levels,
        whole=np.all([[*map(is_whole, c)] for c in columns.values()], axis=0),
        truth=point,
    ).plot(ax=ax, labels=labels)


def _limits(marginals: dict[str, Any], truth: Array | None) -> Array:
    """Return axes that hold every curve and the truth, with a margin."""
    ends = np.hstack([[c.x[[0, -1]] for c in curves] for curves in marginals.values()])
    ends = ends if truth is None else np.column_stack([ends, truth])
    low, high = ends.min(axis=1), ends.max(axis=1)
    margin = 0.04 * np.where(high > low, high - low, np.where(low, np.abs(low), 1))
    return np.column_stack([low - margin, high + margin])


def _read(
    given: dict[str, Any], truth: Any, parameters: Any, parameter_names: Any
) -> tuple[dict[str, Array], Array | None, list[str]]:
    """Return the samples and the truth in one order of parameters, and its names."""
    stated, chosen = given_names(None, parameter_names), given_names(None, parameters)
    wanted = stated or (chosen and list(group_columns(chosen)))
    layout: Layout | None = None
    samples, bare = {}, []
    # A wrapped posterior drops derived variables, so its draws say what to show.
    for role in sorted(given, key=lambda role: role != "after"):
        found = read_posterior(
            given[role], role, like=layout, names=wanted, min_draws=2
        )
        samples[role] = found.values
        if found.layout.names is None:
            bare.append(role)
        elif layout is None:
            layout = found.layout
    n_params = next(iter(samples.values())).shape[1]
    names = layout.names if layout else check_names(None, stated, n_params)
    assert names is not None

    point = None
    if is_labelled(truth) and (text_labels(truth) or not is_series(truth)):
        try:
            point = read_truth([truth], like=layout or Layout.from_names(names)).theta[
                0
            ]
        except ValueError as error:
            error.add_note(f"truth must hold the parameters {names}.")
            raise
    elif truth is not None:
        point = as_floats(truth if np.ndim(truth) else [truth], "truth").ravel()
        bare.append("truth")
    if layout and bare and not stated and (chosen or len(names) > 1):
        raise ValueError(
            f"{' and '.join(bare)} must have names like the other input, to be matched "
            "with it. Label it too, or name its columns with parameter_names=."
        )
    held = samples if point is None else samples | {"truth": point[None]}
    for role, values in held.items():
        check_finite(values, role, row="row")
        if values.shape[1] != len(names):
            raise ValueError(
                f"{role} has {values.shape[1]} parameter(s), but there are "
                f"{len(names)}: {listing(names)}."
            )
    return samples, point, names
