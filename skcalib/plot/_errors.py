"""Displays of each simulation's error."""

from collections.abc import Sequence
from textwrap import fill
from typing import Any, Self

import numpy as np

from skcalib._core.typing import Array
from skcalib.plot._axes import add_legend, add_title, name_panel, named, panels, plain

_GUIDE = {"color": "0.3", "linewidth": 0.8, "linestyle": "--"}


class RecoveryDisplay:
    """Each simulation's estimate against its truth, a panel for each parameter.

    An informative posterior follows the diagonal, and the prior is level. An exact
    one is flatter than the diagonal, since it shrinks towards the prior.

    Parameters
    ----------
    truth, estimate : ndarray of shape (n_sims, n_params)
        The true parameters, and the posterior medians.
    interval : ndarray of shape (n_sims, n_params, 2)
        Central 90% intervals.
    names : list of str
        Title of each panel.
    suspect : ndarray of shape (n_sims,), default=None
        Flags the fits to mark with a cross.
    title : str, default=None
        Title of the figure.

    Attributes
    ----------
    ax_ : ndarray of Axes
        The panels.
    figure_ : Figure
        Their figure.
    """

    def __init__(
        self,
        truth: Array,
        estimate: Array,
        interval: Array,
        *,
        names: Sequence[str],
        suspect: Array | None = None,
        title: str | None = None,
    ) -> None:
        self.truth = truth
        self.estimate = estimate
        self.interval = interval
        self.names = names
        self.suspect = suspect
        self.title = title

    def plot(self, *, ax: Any = None, label: str | None = None, **kwargs: Any) -> Self:
        """Draw the estimates, with their intervals.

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
        display : RecoveryDisplay
            This object.
        """
        self.ax_ = panels(len(self.names), ax, n_columns=3, size=(3.3, 3.1))
        style = (
            {"marker": ".", "markersize": 3, "linestyle": ""} | named(label) | kwargs
        )
        for j, axes in enumerate(self.ax_):
            self._panel(axes, j, style)
        self.ax_[0].set_ylabel("Median and 90% interval")
        add_legend(self.ax_[0])
        self.figure_ = add_title(self.ax_[0], self.title)
        return self

    def _panel(self, axes: Any, j: int, style: dict[str, Any]) -> None:
        truth, estimate = self.truth[:, j], self.estimate[:, j]
        (points,) = axes.plot(truth, estimate, **style)
        colour = points.get_color()
        axes.vlines(truth, *self.interval[:, j].T, color=colour, lw=0.6, alpha=0.2)
        axes.plot(*[[truth.min(), truth.max()]] * 2, **_GUIDE)
        if self.suspect is not None and self.suspect.any():
            marked = truth[self.suspect], estimate[self.suspect]
            axes.plot(*marked, "x", color="C3", markersize=5, label="suspect fit")
        name_panel(axes, self.names[j])
        axes.set_xlabel("Truth")


class ErrorDisplay:
    """Each simulation's error against a feature of its data, with a summary by bins.

    The bars are each bin's mean and sd. For an exact posterior the means lie on the
    middle line, and the bars end at the outer ones.

    Parameters
    ----------
    values, errors : ndarray of shape (n_sims,)
        The feature, and the errors.
    bins : ndarray of shape (n_sims,)
        Each simulation's bin.
    name : str
        Title of the panel.
    feature, measure : str
        Labels of the two axes.
    expected_sd : float, default=None
        Where to draw the outer lines, if anywhere.

    Attributes
    ----------
    ax_ : Axes
        The axes.
    figure_ : Figure
        Their figure.
    """

    def __init__(
        self,
        values: Array,
        errors: Array,
        bins: Array,
        *,
        name: str,
        feature: str,
        measure: str,
        expected_sd: float | None = None,
    ) -> None:
        self.values = values
        self.errors = errors
        self.bins = bins
        self.name = name
        self.feature = feature
        self.measure = measure
        self.expected_sd = expected_sd

    def plot(self, *, ax: Any = None, label: str | None = None, **kwargs: Any) -> Self:
        """Draw the points and the bars.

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
        display : ErrorDisplay
            This object.
        """
        (self.ax_,) = panels(1, ax, size=(5, 3.6))
        self._draw(
            {"marker": "o", "markersize": 4, "capsize": 3} | named(label) | kwargs
        )
        add_legend(self.ax_)
        self.figure_ = self.ax_.figure
        return self

    def _draw(self, style: dict[str, Any]) -> None:
        axes, groups = self.ax_, [self.bins == k for k in np.unique(self.bins)]
        x = np.array([np.median(self.values[rows]) for rows in groups])
        mean, sd = (
            [f(self.errors[rows]) for rows in groups] for f in (np.mean, np.std)
        )
        colour = axes.errorbar(x, mean, sd, **style)[0].get_color()
        axes.scatter(self.values, self.errors, 6, color=colour, alpha=0.3, linewidths=0)
        axes.axhline(0, **_GUIDE)
        for end in (-self.expected_sd, self.expected_sd) if self.expected_sd else ():
            axes.axhline(end, **_GUIDE | {"linestyle": ":"})
        # The tails of a feature must not squeeze all of its bins into one spot.
        low, high = np.quantile(self.values, [0.1, 0.9])
        if np.ptp(self.values) > 10 * (high - low) > abs(high):
            axes.set_xscale("asinh", linear_width=(high - low) / 4)
        name_panel(axes, self.name)
        axes.set_ylabel(plain(self.measure))
        axes.set_xlabel(plain(fill(self.feature, 40, max_lines=3)))
