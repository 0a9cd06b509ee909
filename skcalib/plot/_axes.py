"""What every Display needs from Matplotlib."""

from math import ceil
from typing import Any

import numpy as np

from skcalib._core.extras import import_extra
from skcalib._core.typing import Array


def plain(text: object) -> str:
    """Keep a user's text from being read as mathematics or hidden from a legend."""
    escaped = str(text).replace("$", r"\$")
    return f"\u200b{escaped}" if escaped.startswith("_") else escaped


def label(name: object) -> str:
    """Return a name as `plain` text, short enough for a title or a tick."""
    text = str(name)
    return plain(text if len(text) <= 30 else f"{text[:18]}...{text[-9:]}")


def name_panel(axes: Any, name: str) -> None:
    """Give a panel its title, and the whole name as its label for a later overlay."""
    axes.set(title=label(name), label=name)


def named(text: str | None) -> dict[str, str]:
    """Return the keyword that puts an artist in the legend, if it has a name."""
    return {} if text is None else {"label": plain(text)}


def add_legend(axes: Any) -> None:
    """List each named artist once, if there are any."""
    handles, labels = axes.get_legend_handles_labels()
    if entries := dict(zip(labels, handles, strict=True)):
        axes.legend(entries.values(), entries, fontsize="small", frameon=False)


def add_title(axes: Any, title: str | None) -> Any:
    """Return the figure of some axes, with a title unless it has one of the user's."""
    figure = axes.figure
    if title and not figure.texts:
        figure.suptitle(plain(title), fontsize="medium")
    return figure


def new_figure(width: float, height: float) -> Any:
    """Return an empty figure; the size is in inches."""
    pyplot = import_extra("matplotlib.pyplot", extra="plot")
    return pyplot.figure(figsize=(width, height), layout="constrained")


def panels(
    n_panels: int,
    ax: Any = None,
    *,
    n_columns: int = 4,
    size: tuple[float, float] = (3.2, 2.7),
) -> Array:
    """Return ``n_panels`` axes in a flat array: the user's, or those of a new grid."""
    if ax is not None:
        axes = np.ravel(np.asarray(ax, dtype=object))
        if len(axes) < n_panels:
            raise ValueError(f"This plot needs {n_panels} axes; got {len(axes)}.")
        return axes[:n_panels]
    n_columns = min(n_columns, n_panels)
    n_rows = ceil(n_panels / n_columns)
    figure = new_figure(size[0] * n_columns, size[1] * n_rows)
    return np.array(
        [figure.add_subplot(n_rows, n_columns, k + 1) for k in range(n_panels)]
    )
