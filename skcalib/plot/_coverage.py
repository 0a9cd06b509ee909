"""The Display of coverage."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from skcalib._core.typing import Array
from skcalib.plot._axes import label as shorten
from skcalib.plot._axes import panels, plain


class CoverageDisplay:
    """Coverage against credible level; below the diagonal is overconfident.

    Parameters
    ----------
    levels : ndarray of shape (n_levels,)
        Credible levels.
    coverage : ndarray of shape (n_levels, n_columns)
        Share of truths inside each region.
    interval : ndarray of shape (n_levels, n_columns, 2)
        Its confidence interval.
    names : list of str
        Label of each curve.
    title : str, default=None
        Title of the axes.

    Attributes
    ----------
    ax_ : Axes
        The axes.
    figure_ : Figure
        Their figure.
    """

    title: str | None = None  # For a pickle of the first release.

    def __init__(
        self,
        levels: Array,
        coverage: Array,
        interval: Array,
        *,
        names: Sequence[str],
        title: str | None = None,
    ) -> None:
        self.levels = levels
        self.coverage = coverage
        self.interval = interval
        self.names = names
        self.title = title

    def plot(self, *, ax: Any = None, label: str | None = None, **kwargs: Any) -> Self:
        """Draw the curves, with error bars.

        Parameters
        ----------
        ax : Axes, default=None
            Where to draw; by default a new figure.
        label : str, default=None
            Name in the legend, to tell apart plots on the same axes.
        **kwargs : dict
            Passed to `matplotlib.axes.Axes.errorbar`.

        Returns
        -------
        display : CoverageDisplay
            This object.
        """
        (self.ax_,) = panels(1, ax, size=(4.4, 4.2))
        self.ax_.plot([0, 1], [0, 1], color="0.5", linewidth=0.8, linestyle="--")
        order = np.argsort(self.levels)
        for j, name in enumerate(self.names):
            coverage = self.coverage[order, j]
            errors = np.abs(self.interval[order, j].T - coverage)
            entry = shorten(name)
            if label is not None:
                entry = plain(label) + f": {entry}" * (len(self.names) > 1)
            style = {"marker": ".", "elinewidth": 0.8, "label": entry} | kwargs
            self.ax_.errorbar(self.levels[order], coverage, errors, **style)
        self.ax_.set(xlabel="Credible level", ylabel="Coverage")
        self.ax_.set(xlim=(0, 1), ylim=(0, 1.02))
        if self.title:
            self.ax_.set_title(plain(self.title))
        self.ax_.legend(fontsize="small", frameon=False)
        self.figure_ = self.ax_.figure
        return self
