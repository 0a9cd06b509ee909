"""The Display of a whole report."""

from collections.abc import Collection, Mapping, Sequence
from math import ceil
from typing import Any, Self

import numpy as np

from skcalib._core.typing import Array
from skcalib.plot._axes import add_legend, label, new_figure, plain
from skcalib.plot._errors import ErrorDisplay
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
    strengths : dict of str to float, default=None
        Each group's statistic over the value that rejects. Without them the bars
        show ``pvalues``.
    causes : collection of str, default=()
        The groups that a finding bears out. Other groups that reject are paler.
    errors : ErrorDisplay, default=None
        A panel to put before the ranks.
    n_parameters : int, default=None
        The number from which ``names`` were chosen as the worst.

    Attributes
    ----------
    ax_ : ndarray of Axes
        The panels, row by row.
    figure_ : Figure
        Their figure.
    """

    # For a pickle of the first release.
    strengths: Mapping[str, float] | None = None
    errors: ErrorDisplay | None = None
    n_parameters: int | None = None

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
        strengths: Mapping[str, float] | None = None,
        causes: Collection[str] = (),
        errors: ErrorDisplay | None = None,
        n_parameters: int | None = None,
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
        self.strengths = strengths
        self.causes = causes
        self.errors = errors
        self.n_parameters = n_parameters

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
        n_panels = self._n_panels()
        n_rows = ceil(n_panels / 3)
        top, bottom = self.figure_.subfigures(2, height_ratios=[1.15, n_rows])
        evidence, coverage, contraction = top.subplots(1, 3)
        lower = [bottom.add_subplot(n_rows, 3, k + 1) for k in range(n_panels)]
        self.ranks.plot(ax=lower[self.errors is not None :])
        if self.errors is not None:
            self.errors.plot(ax=lower[0])
        self.figure_.suptitle(plain(self.title), fontweight="bold")

        self._evidence(evidence)

        rows = np.arange(len(self.names))
        errors = np.abs(self.interval.T - self.coverage)
        coverage.errorbar(self.coverage, rows, xerr=errors, fmt="o", markersize=4)
        coverage.axvline(self.level, color="0.3", linewidth=0.8, linestyle="--")
        coverage.set_xlabel(f"Share inside {self.level:.0%} intervals")
        chosen = (
            self.n_parameters and f", the worst {len(rows)} of {self.n_parameters:,}"
        )
        coverage.set_title(f"Coverage{chosen or ''}")
        contraction.barh(rows, self.contraction, height=0.6)
        contraction.set(xlim=(min(self.contraction.min(), 0), 1), title="Contraction")
        contraction.set_xlabel("1 - posterior / prior variance")
        for axes in (coverage, contraction):
            axes.set_yticks(rows, [label(name) for name in self.names])
            axes.set_ylim(len(rows) - 0.5, -0.5)
        contraction.tick_params(labelleft=False)
        self.ax_ = np.array([evidence, coverage, contraction, *lower])
        return self

    def _evidence(self, axes: Any) -> None:
        groups, pvalues = list(self.pvalues), np.array(list(self.pvalues.values()))
        rejects = pvalues <= self.alpha
        if self.strengths is None:
            colours = np.where(rejects, "C3", "0.6")
            axes.barh(groups, pvalues - 1, left=1, color=colours)
            smallest = np.min(pvalues, initial=self.alpha / 5)
            axes.set(xscale="log", xlim=(1, smallest / 1.5), xlabel="Adjusted p-value")
            line = self.alpha
        else:
            # P-values stop at their floor, which every group of a gross fault reaches.
            sizes = np.array([self.strengths[group] for group in groups])
            sizes = np.where(rejects, np.maximum(sizes, 1), np.clip(sizes, 0, 1))
            is_cause = np.array([group in self.causes for group in groups], bool)
            for chosen, colour, words in (
                (is_cause, "C3", "in a finding"),
                (rejects & ~is_cause, "#f2b8b8", "in none"),
                (~rejects & ~is_cause, "0.7", None),
            ):
                if chosen.any():
                    rows = np.flatnonzero(chosen)
                    axes.barh(rows, sizes[rows], color=colour, label=words)
            axes.set_yticks(range(len(groups)), groups)
            axes.set_xlim(0, 1.1 * np.max(sizes, initial=1.2))
            axes.set_xlabel("Statistic / the value that rejects")
            add_legend(axes)
            line = 1
        axes.axvline(line, color="0.3", linewidth=0.8, linestyle="--")
        axes.set_title("Evidence")
        axes.invert_yaxis()

    def _n_panels(self) -> int:
        return len(self.ranks.names) + (self.errors is not None)

    def _size(self) -> tuple[float, float]:
        return 10, 3.3 + 2.5 * ceil(self._n_panels() / 3)
