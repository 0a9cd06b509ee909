"""The Display of a whole report."""

from collections.abc import Mapping, Sequence
from math import ceil
from typing import Any, Self

import numpy as np

from skcalib._core.typing import Array
from skcalib.plot._axes import label, new_figure, plain
from skcalib.plot._ranks import ECDFDifferenceDisplay


class ReportDisplay:
    """Evidence, coverage and contraction, above the ranks of the worst columns.

    Parameters
    ----------
    ranks : ECDFDifferenceDisplay
        The lower panels.
    pvalues : dict of str to float
        The adjusted p-value of each group of statistics.
    alpha : float
        Significance level.
    names : list of str
        The n_params parameters shown.
    level : float
        Credible level.
    coverage : ndarray of shape (n_params,)
        Coverage at that level.
    interval : ndarray of shape (n_params, 2)
        Its confidence interval.
    contraction : ndarray of shape (n_params,)
        One minus posterior over prior variance.
    title : str
        The verdict.

    Attributes
    ----------
    ax_ : ndarray of Axes
        The panels, row by row.
    figure_ : Figure
        Their figure.
    """

    def __init__(
        self,
        ranks: ECDFDifferenceDisplay,
        *,
        pvalues: Mapping[str, float],
        alpha: float,
        names: Sequence[str],
        level: float,
        coverage: Array,
        interval: Array,
        contraction: Array,
        title: str,
    ) -> None:
        self.ranks = ranks
        self.pvalues = pvalues
        self.alpha = alpha
        self.names = names
        self.level = level
        self.coverage = coverage
        self.interval = interval
        self.contraction = contraction
        self.title = title

    def plot(self, *, figure: Any = None) -> Self:
        """Draw the panels.

        Parameters
        ----------
        figure : Figure or SubFigure, default=None
            Where to draw; by default a new figure.

        Returns
        -------
        display : ReportDisplay
            This object.
        """
        self.figure_ = new_figure(*self._size()) if figure is None else figure
        n_panels = len(self.ranks.names)
        n_rows = ceil(n_panels / 3)
        top, bottom = self.figure_.subfigures(2, height_ratios=[1.15, n_rows])
        evidence, coverage, contraction = top.subplots(1, 3)
        lower = [bottom.add_subplot(n_rows, 3, k + 1) for k in range(n_panels)]
        self.ranks.plot(ax=lower)
        self.figure_.suptitle(plain(self.title), fontweight="bold")

        pvalues = np.array(list(self.pvalues.values()))
        colours = np.where(pvalues <= self.alpha, "C3", "0.6")
        evidence.barh(list(self.pvalues), pvalues - 1, left=1, color=colours)
        evidence.axvline(self.alpha, color="0.3", linewidth=0.8, linestyle="--")
        evidence.set(
            xscale="log", xlim=(1, np.min(pvalues, initial=self.alpha / 5) / 1.5)
        )
        evidence.set(xlabel="Adjusted p-value", title="Evidence")
        evidence.invert_yaxis()

        rows = np.arange(len(self.names))
        errors = np.abs(self.interval.T - self.coverage)
        coverage.errorbar(self.coverage, rows, xerr=errors, fmt="o", markersize=4)
        coverage.axvline(self.level, color="0.3", linewidth=0.8, linestyle="--")
        coverage.set(
            xlabel=f"Share inside {self.level:.0%} intervals", title="Coverage"
        )
        contraction.barh(rows, self.contraction, height=0.6)
        contraction.set(xlim=(min(self.contraction.min(), 0), 1), title="Contraction")
        contraction.set_xlabel("1 - posterior / prior variance")
        for axes in (coverage, contraction):
            axes.set_yticks(rows, [label(name) for name in self.names])
            axes.set_ylim(len(rows) - 0.5, -0.5)
        contraction.tick_params(labelleft=False)
        self.ax_ = np.array([evidence, coverage, contraction, *lower])
        return self

    def _size(self) -> tuple[float, float]:
        return 10, 3.1 + 2.4 * ceil(len(self.ranks.names) / 3)
