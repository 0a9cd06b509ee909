"""The Display of a corner plot."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from skcalib._core.extras import import_extra
from skcalib._core.kde import Contours, Curve
from skcalib._core.typing import Array
from skcalib.plot._axes import label, new_figure, plain

# Okabe and Ito's colours. Fill, dashes and a solid line tell them apart in grey too.
_STYLES: dict[str, dict[str, Any]] = {
    "reference": {"color": "0.55", "linestyle": "-", "linewidth": 0.6, "zorder": 1},
    "before": {"color": "#D55E00", "linestyle": "--", "linewidth": 1.1, "zorder": 3},
    "after": {"color": "#0072B2", "linestyle": "-", "linewidth": 1.2, "zorder": 2},
}
_MARKERS = {"reference": "s", "before": "x", "after": "."}
_FILL = "0.87"
_TRUTH = {"marker": "*", "markersize": 9, "mfc": "k", "mec": "w", "mew": 0.5}
_PAGE_WIDTH = 7.0  # Inches; more parameters than fit it get panels of one inch.


class CornerDisplay:
    """Each parameter's density, and each pair's contours, of up to three samples.

    `skcalib.plot_corner` computes the values from draws.

    Parameters
    ----------
    marginals : dict of str to list of (x, density)
        For any of "before", "after" and "reference", each parameter's curve.
    pairs : dict of str to dict of (row, column) to (x, y, density, heights)
        For the same samples, the density on a grid of each panel below the diagonal,
        and the heights of its contours. With a ``density`` of None, points to mark.
    names : list of str
        The parameters.
    limits : ndarray of shape (n_params, 2)
        The range of each axis.
    levels : ndarray of shape (n_levels,)
        The share of the draws inside each contour.
    whole : ndarray of bool of shape (n_params,), default=None
        The parameters whose ticks are whole numbers.
    truth : ndarray of shape (n_params,), default=None
        Values to mark.

    Attributes
    ----------
    ax_ : ndarray of Axes of shape (n_params, n_params)
        The panels; those above the diagonal are switched off.
    figure_ : Figure
        Their figure.
    legend_ : Legend
        The one legend.
    """

    def __init__(
        self,
        marginals: Mapping[str, Sequence[Curve]],
        pairs: Mapping[str, Mapping[tuple[int, int], Contours]],
        *,
        names: Sequence[str],
        limits: Array,
        levels: Array,
        whole: Array | None = None,
        truth: Array | None = None,
    ) -> None:
        self.marginals = marginals
        self.pairs = pairs
        self.names = names
        self.limits = limits
        self.levels = levels
        self.whole = whole
        self.truth = truth

    def plot(self, *, ax: Any = None, labels: Mapping[str, str] | None = None) -> Self:
        """Draw the panels.

        Parameters
        ----------
        ax : array-like of Axes of shape (n_params, n_params), default=None
            Where to draw; by default, in a new figure.
        labels : dict, default=None
            Other words in the legend for "before", "after", "reference" or "truth".

        Returns
        -------
        display : CornerDisplay
            This object.
        """
        if unknown := {*(labels or {})} - {*_STYLES, "truth"}:
            raise ValueError(f"labels may name {[*_STYLES, 'truth']}; got {unknown}.")
        self.ax_ = _grid(len(self.names), ax)
        self.figure_ = self.ax_[0, 0].figure
        for (i, j), panel in np.ndenumerate(self.ax_):
            if j > i:
                panel.set_axis_off()
                continue
            if i == j:
                self._draw_marginal(panel, j)
            else:
                self._draw_pair(panel, i, j)
            self._dress(panel, i, j)
        self.figure_.align_labels()
        self._add_legend(labels or {})
        return self

    def _draw_marginal(self, panel: Any, j: int) -> None:
        for role, curves in self.marginals.items():
            x, density = curves[j]
            if len(x) == 1:
                panel.axvline(x[0], **_STYLES[role])
                continue
            panel.plot(x, density, **_STYLES[role])
            if role == "reference":
                panel.fill_between(x, density, color=_FILL, linewidth=0, zorder=0)
        if self.truth is not None:
            panel.axvline(self.truth[j], color="k", linestyle=":", linewidth=1)
        panel.set(yticks=[], ylim=(0, None))
        panel.spines["left"].set_visible(False)

    def _draw_pair(self, panel: Any, i: int, j: int) -> None:
        for role, pairs in self.pairs.items():
            (x, y, density, heights), style = pairs[i, j], _STYLES[role]
            if density is None or heights is None:
                points = style | {"linestyle": "", "marker": _MARKERS[role]}
                panel.plot(x, y, **points, markersize=2.5, rasterized=len(x) > 500)
                continue
            heights = np.unique(heights)
            if role == "reference":
                greys = [str(g) for g in np.linspace(float(_FILL), 0.72, len(heights))]
                panel.contourf(
                    x, y, density, [*heights, np.inf], colors=greys, zorder=0
                )
            panel.contour(
                x,
                y,
                density,
                heights,
                colors=style["color"],
                linestyles=style["linestyle"],
                linewidths=style["linewidth"],
                zorder=style["zorder"],
            )
        if self.truth is not None:
            panel.plot(self.truth[j], self.truth[i], **_TRUTH, zorder=4)
        panel.set_ylim(self.limits[i])

    def _dress(self, panel: Any, i: int, j: int) -> None:
        """Tick every panel alike, and label those at the edges."""
        panel.set_xlim(self.limits[j])
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(labelsize="small", length=2.5)
        n_params = len(self.names)
        self._tick(panel.xaxis, j, is_outer=i == n_params - 1)
        if i > j:
            self._tick(panel.yaxis, i, is_outer=j == 0)
        if n_params > 3:
            panel.tick_params(axis="x", labelrotation=45)
        if n_params == 1:
            panel.set_ylabel("Density")

    def _tick(self, axis: Any, j: int, *, is_outer: bool) -> None:
        ticker = import_extra("matplotlib.ticker", extra="plot")
        integer = self.whole is not None and bool(self.whole[j])
        locator = ticker.MaxNLocator(4, steps=[1, 2, 5, 10], integer=integer)
        axis.set_major_locator(locator)
        if not is_outer:
            axis.set_major_formatter(ticker.NullFormatter())
            return
        axis.set_label_text(label(self.names[j]))
        # Each tick says its whole value: a common factor would run into a neighbour.
        size = np.abs(self.limits[j]).max()
        if 1e-3 < size < 1e5:
            axis.set_major_formatter(ticker.ScalarFormatter(useOffset=False))
        else:
            axis.set_major_formatter(partial(_scientific, size))

    def _add_legend(self, labels: Mapping[str, str]) -> None:
        line = import_extra("matplotlib.lines", extra="plot").Line2D
        patch = import_extra("matplotlib.patches", extra="plot").Patch
        handles = {
            role: patch(facecolor=_FILL, edgecolor="0.55", linewidth=0.6)
            if role == "reference"
            else line([], [], **_STYLES[role])
            for role in self.marginals
        }
        has_pairs = len(self.names) > 1
        if self.truth is not None:
            marker = _TRUTH if has_pairs else {}
            handles["truth"] = line([], [], color="k", linestyle=":", lw=1, **marker)
        shares = ", ".join(f"{100 * level:.3g}%" for level in self.levels)
        self.legend_ = self.ax_[0, -1].legend(
            handles.values(),
            [plain(labels.get(role, role)) for role in handles],
            title=f"Contours: {shares}" if has_pairs else None,
            title_fontsize="small",
            alignment="left",
            frameon=False,
            borderaxespad=0,
            loc="upper right" if has_pairs else "upper left",
            bbox_to_anchor=(1, 1),
        )
        # Among the empty panels it needs no room of its own.
        self.legend_.set_in_layout(not has_pairs)


def _scientific(size: float, value: float, position: int | None) -> str:
    if abs(value) < 1e-12 * size:
        return "0"
    text = np.format_float_scientific(value, 11, trim="-", exp_digits=1)
    return text.replace("+", "").replace(".e", "e").replace("-", "\N{MINUS SIGN}")


def _grid(n_params: int, ax: Any) -> Array:
    if ax is None:
        side = max(min(1.5 + 1.4 * n_params, _PAGE_WIDTH), n_params)
        figure = new_figure(*((side, side) if n_params > 1 else (4.3, 2.6)))
        figure.get_layout_engine().set(wspace=0, hspace=0)
        return figure.subplots(n_params, n_params, squeeze=False)
    axes = np.asarray(ax, dtype=object)
    if axes.size != n_params**2:
        raise ValueError(
            f"This plot needs {n_params} by {n_params} axes; got shape {axes.shape}."
        )
    return axes.reshape(n_params, n_params)
