"""Displays of ranks."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from skcalib._core.typing import Array
from skcalib.plot._axes import add_legend, add_title, name_panel, named, panels

_BAND = {"color": "0.87", "linewidth": 0, "zorder": 0}


class ECDFDifferenceDisplay:
    """The ECDF of the truths' ranks minus the uniform one, a panel for each column.

    A hump above zero means draws that are too high; a rise, then a fall below zero,
    draws that are too narrow.

    Parameters
    ----------
    levels : ndarray of shape (n_levels,)
        Fractional ranks, rising to 1.
    difference : ndarray of shape (n_levels, n_columns)
        The ECDF minus ``levels``.
    band : ndarray of shape (n_levels, 2)
        Limits that a whole exact curve keeps to.
    names : list of str
        Title of each panel.
    title : str, default=None
        Title of the figure.

    Attributes
    ----------
    ax_ : ndarray of Axes
        The panels.
    figure_ : Figure
        Their figure.
    """

    title: str | None = None  # For a pickle of the first release.

    def __init__(
        self,
        levels: Array,
        difference: Array,
        band: Array,
        *,
        names: Sequence[str],
        title: str | None = None,
    ) -> None:
        self.levels = levels
        self.difference = difference
        self.band = band
        self.names = names
        self.title = title

    def plot(self, *, ax: Any = None, label: str | None = None, **kwargs: Any) -> Self:
        """Draw the curves.

        Parameters
        ----------
        ax : Axes or array of Axes, default=None
            One for each panel; by default a new figure.
        label : str, default=None
            Name in the legend, to tell apart plots on the same axes.
        **kwargs : dict
            Passed to `matplotlib.axes.Axes.plot`.

        Returns
        -------
        display : ECDFDifferenceDisplay
            This object.
        """
        self.ax_ = panels(len(self.names), ax)
        levels = np.insert(self.levels, 0, 0)
        band = np.insert(self.band, 0, 0, axis=0)
        curves = np.insert(self.difference, 0, 0, axis=0).T
        for axes, name, curve in zip(self.ax_, self.names, curves, strict=True):
            axes.fill_between(levels, *band.T, **_BAND)
            axes.axhline(0, color="0.5", linewidth=0.6)
            axes.plot(levels, curve, **named(label) | kwargs)
            name_panel(axes, name)
            axes.set(xlim=(0, 1), xlabel="Fractional rank")
        self.ax_[0].set_ylabel("ECDF difference")
        add_legend(self.ax_[0])
        self.figure_ = add_title(self.ax_[0], self.title)
        return self


class RankHistogramDisplay:
    """Histograms of the truths' ranks, each bin relative to its expected count.

    A slope means bias; a U, draws that are too narrow; a hump, too wide.

    Parameters
    ----------
    edges : ndarray of shape (n_bins + 1,)
        Bin k holds the ranks from ``edges[k]`` to ``edges[k + 1] - 1``.
    counts : ndarray of shape (n_bins, n_columns)
        Simulations in each bin.
    expected : ndarray of shape (n_bins,)
        Counts that an exact posterior gives on average.
    band : ndarray of shape (n_bins, 2)
        Counts that all bins of an exact histogram keep to.
    names : list of str
        Title of each panel.
    title : str, default=None
        Title of the figure.

    Attributes
    ----------
    ax_ : ndarray of Axes
        The panels.
    figure_ : Figure
        Their figure.
    """

    title: str | None = None  # For a pickle of the first release.

    def __init__(
        self,
        edges: Array,
        counts: Array,
        expected: Array,
        band: Array,
        *,
        names: Sequence[str],
        title: str | None = None,
    ) -> None:
        self.edges = edges
        self.counts = counts
        self.expected = expected
        self.band = band
        self.names = names
        self.title = title

    def plot(self, *, ax: Any = None, label: str | None = None, **kwargs: Any) -> Self:
        """Draw the histograms.

        Parameters
        ----------
        ax : Axes or array of Axes, default=None
            One for each panel; by default a new figure.
        label : str, default=None
            Name in the legend, to tell apart plots on the same axes.
        **kwargs : dict
            Passed to `matplotlib.axes.Axes.stairs`.

        Returns
        -------
        display : RankHistogramDisplay
            This object.
        """
        self.ax_ = panels(len(self.names), ax)
        lower, upper = self.band.T / self.expected
        style = {"fill": True, "alpha": 0.6} | named(label) | kwargs
        for axes, name, counts in zip(self.ax_, self.names, self.counts.T, strict=True):
            axes.stairs(upper, self.edges, baseline=lower, fill=True, **_BAND)
            axes.stairs(counts / self.expected, self.edges, **style)
            axes.axhline(1, color="0.4", linewidth=0.6)
            name_panel(axes, name)
            axes.set(xlim=self.edges[[0, -1]], xlabel="Rank")
        self.ax_[0].set_ylabel("Count / expected")
        add_legend(self.ax_[0])
        self.figure_ = add_title(self.ax_[0], self.title)
        return self
