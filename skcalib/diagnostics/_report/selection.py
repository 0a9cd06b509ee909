"""Choose the variables that a plot shows."""

from typing import Any

import numpy as np

from skcalib._core.result import listing
from skcalib._core.typing import Array


def choose(
    names: list[str], worst_first: Array, parameters: Any, limit: int, ax: Any = None
) -> tuple[Array, str | None]:
    """Return the columns to show, and words for the choice if it left some out.

    Named ``parameters`` keep their order. Axes that already show variables get the
    same ones, so that an overlay never draws one variable over another.
    """
    wanted = _drawn(names, ax) if parameters is None else find_named(names, parameters)
    if wanted and len(wanted) <= limit:
        return np.array(wanted), None
    order = worst_first[np.isin(worst_first, wanted)] if wanted else worst_first
    if len(order) <= limit:
        return order, None
    return order[:limit], f"The worst {limit:,} of {len(order):,}"


def find_named(names: list[str], parameters: Any) -> list[int]:
    """Find names; that of a vector, such as "beta", stands for all of its entries."""
    found = []
    for given in [parameters] if isinstance(parameters, str) else parameters:
        matches = [j for j, name in enumerate(names) if name == str(given)] or [
            j for j, name in enumerate(names) if name.startswith(f"{given}[")
        ]
        if not matches:
            raise ValueError(
                f"parameters names {given!r}, but this plot can show {listing(names)}."
            )
        found += matches
    if not found:
        raise ValueError("parameters is empty; pass names, or None for the worst.")
    return list(dict.fromkeys(found))


def _drawn(names: list[str], ax: Any) -> list[int]:
    """Return the columns that an earlier plot drew on some axes."""
    if ax is None:
        return []
    drawn = [axes.get_label() for axes in np.ravel(np.asarray(ax, dtype=object))]
    return [names.index(name) for name in drawn if name in names]
