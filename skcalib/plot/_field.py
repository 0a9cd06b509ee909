"""The Display of a field's errors."""

from collections.abc import Sequence
from typing import IO, Any, Self

import numpy as np

from skcalib._core.extras import import_extra
from skcalib._core.settings import check_option
from skcalib._core.typing import Array
from skcalib.plot._axes import add_legend, add_title, label, new_figure, panels

_MAPS = ("coverage", "bias", "spread")
_SIZE = 11, 6.4


class FieldDisplay:
    """Maps of coverage, bias and spread, and the spectra of the errors and the draws.

    A series is drawn as a line. A volume is cut along its leading axes, through the
    plane in which the map is furthest from right. Colours reach at least as far as a
    fault of some size would, so that the maps of an exact posterior look pale.

    Parameters
    ----------
    coverage : ndarray of the shape of the field
        Share of truths inside each pixel's central interval.
    bias : ndarray of the shape of the field
        Draws minus truth, in the draws' sds.
    spread : ndarray of the shape of the field
        The errors' sd over the draws'.
    level : float
        The credible level of ``coverage``.
    frequency : ndarray of shape (n_bands,)
        Each band's frequency, in cycles per pixel.
    draw_power, error_power : ndarray of shape (n_bands,)
        The power of the draws about their mean, and that of the errors.
    interval : ndarray of shape (n_bands, 2)
        A confidence interval for the errors' power over the draws'.
    dims : list of str, default=None
        The names of the axes.
    title : str, default=None
        The figure's title.

    Attributes
    ----------
    ax_ : ndarray of Axes
        The panels.
    figure_ : Figure
        Their figure.
    """

    def __init__(
        self,
        coverage: Array,
        bias: Array,
        spread: Array,
        *,
        level: float,
        frequency: Array,
        draw_power: Array,
        error_power: Array,
        interval: Array,
        dims: Sequence[str] | None = None,
        title: str | None = None,
    ) -> None:
        self.coverage = coverage
        self.bias = bias
        self.spread = spread
        self.level = level
        self.frequency = frequency
        self.draw_power = draw_power
        self.error_power = error_power
        self.interval = interval
        self.dims = dims
        self.title = title

    def plot(self, kind: str = "summary", *, ax: Any = None) -> Self:
        """Draw the panels.

        Parameters
        ----------
        kind : {"summary", "coverage", "bias", "spread", "spectrum"}, default="summary"
            All five panels, one map, or the spectra and their ratio.
        ax : Axes or array of Axes, default=None
            Where to draw, one for each panel; by default, in a new figure.

        Returns
        -------
        display : FieldDisplay
            This object.
        """
        check_option(kind, "kind", ["summary", *_MAPS, "spectrum"])
        maps = [name for name in _MAPS if kind in (name, "summary")]
        n_panels = len(maps) + 2 * (kind not in _MAPS)
        if kind == "summary" and ax is None:
            ax = _five_panels(new_figure(*_SIZE))
        self.ax_ = panels(n_panels, ax, size=(4.8, 3.8))
        for axes, name in zip(self.ax_, maps, strict=False):
            self._map(axes, name)
        if kind not in _MAPS:
            self._spectra(*self.ax_[-2:])
        self.figure_ = add_title(self.ax_[0], self.title)
        return self

    def _save(self, file: IO[bytes]) -> None:
        """Write the summary as a PNG, from a figure that pyplot does not know."""
        module = import_extra("matplotlib.figure", extra="plot")
        figure = module.Figure(_SIZE, layout="constrained")
        self.plot(ax=_five_panels(figure))
        figure.savefig(file, format="png", dpi=110, metadata={"Software": None})

    def _map(self, axes: Any, name: str) -> None:
        title, right, least, colours = {
            "coverage": (
                f"Coverage of {self.level:.0%} intervals",
                self.level,
                0.2,
                "RdBu",
            ),
            "bias": ("Bias (draws' sds)", 0, 0.5, "PuOr_r"),
            "spread": ("Errors' sd / draws' sd", 1, 0.4, "RdBu_r"),
        }[name]
        values = getattr(self, name)
        dims = self.dims or [f"axis {k}" for k in range(values.ndim)]
        dims = [label(dim) for dim, n in zip(dims, values.shape, strict=True) if n > 1]
        values = np.atleast_1d(
            np.squeeze(np.where(np.isfinite(values), values, np.nan))
        )
        gaps = np.nan_to_num(np.abs(values - right))
        reach = max(least, gaps.max())
        if values.ndim == 1:
            axes.plot(values, linewidth=0.8)
            axes.axhline(right, color="0.3", linewidth=0.8, linestyle="--")
            axes.set(
                title=title,
                xlabel="".join(dims),
                ylim=_limits(name, right, 1.05 * reach),
            )
            return
        worst = np.sum(gaps**2, axis=(-2, -1))
        cut = np.unravel_index(np.argmax(worst), worst.shape)
        where = ", ".join(f"{dim} at {k}" for dim, k in zip(dims, cut, strict=False))
        plane = values[cut]
        image = axes.imshow(
            plane,
            cmap=colours,
            vmin=right - reach,
            vmax=right + reach,
            interpolation="nearest",
            aspect="equal" if max(plane.shape) <= 3 * min(plane.shape) else "auto",
        )
        bar = axes.figure.colorbar(image, ax=axes, shrink=0.85)
        bar.ax.set_ylim(_limits(name, right, reach))
        axes.set(xlabel=dims[-1], ylabel=dims[-2], facecolor="0.6")
        axes.set_title(f"{title}\n{where}".strip())

    def _spectra(self, both: Any, ratio: Any) -> None:
        shown = (self.frequency > 0) & (self.draw_power > 0) & (self.error_power > 0)
        frequency, draws, errors = (
            values[shown]
            for values in (self.frequency, self.draw_power, self.error_power)
        )
        both.plot(frequency, draws, "o-", markersize=4, label="draws")
        both.plot(frequency, errors, "s--", markersize=4, label="errors")
        both.set(title="Spectra", ylabel="Power / a pixel's variance")
        add_legend(both)
        ratio.fill_between(
            frequency, *self.interval[shown].T, alpha=0.25, color="C1", linewidth=0
        )
        ratio.plot(frequency, errors / draws, "s-", markersize=4, color="C1")
        ratio.axhline(1, color="0.3", linewidth=0.8, linestyle="--")
        ratio.set(title="Too narrow above 1")
        ratio.set_ylabel("Errors' power / draws'")
        for axes in (both, ratio):
            axes.set_xlabel("Frequency (cycles per pixel)")
            axes.tick_params(axis="x", which="minor", labelbottom=False)
        if shown.any():
            both.set(xscale="log", yscale="log")
            ratio.set_xscale("log")
            if np.ptp(np.log10(errors / draws)) > 1:
                ratio.set_yscale("log")


def _limits(name: str, right: float, reach: float) -> tuple[float, float]:
    """Return the range about the right value, less what cannot occur."""
    low, high = right - reach, right + reach
    return (low if name == "bias" else max(low, 0)), min(
        high, 1 if name == "coverage" else high
    )


def _five_panels(figure: Any) -> list[Any]:
    rows = figure.add_gridspec(2, 1)
    top, bottom = rows[0].subgridspec(1, 3), rows[1].subgridspec(1, 2)
    return [figure.add_subplot(place) for place in (*top, *bottom)]
