"""The Displays of a correction: posteriors and coverage, before and after."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from skcalib._core.kde import marginal_density
from skcalib._core.typing import Array
from skcalib.plot._axes import label, panels, plain


class PosteriorDisplay:
    """The marginal densities of several samples, one panel for each parameter.

    Parameters
    ----------
    samples : dict of str to ndarray of shape (n_draws, n_params)
        Draws, by their label.
    names : list of str
        The parameters.
    truth : ndarray of shape (n_params,), default=None
        Values to mark.

    Attributes
    ----------
    ax_ : ndarray of Axes
        One for each parameter.
    figure_ : Figure
        Their figure.
    """

    def __init__(
        self,
        samples: Mapping[str, Array],
        *,
        names: Sequence[str],
        truth: Array | None = None,
    ) -> None:
        self.samples = samples
        self.names = names
        self.truth = truth

    def plot(self, *, ax: Any = None) -> Self:
        """Draw the densities.

        Parameters
        ----------
        ax : array-like of Axes, default=None
            Where to draw; by default, in a new figure.

        Returns
        -------
        display : PosteriorDisplay
            This object.
        """
        self.ax_ = panels(len(self.names), ax)
        for j, panel in enumerate(self.ax_):
            for k, (name, draws) in enumerate(self.samples.items()):
                _density(panel, draws[:, j], color=f"C{k}", label=plain(name))
            if self.truth is not None:
                panel.axvline(self.truth[j], color="k", linewidth=0.8, label="truth")
            panel.set(xlabel=label(self.names[j]), yticks=[], ylim=(0, None))
        self.ax_[0].set(ylabel="Density")
        self.ax_[0].legend(fontsize="small", framealpha=0.6)
        self.figure_ = self.ax_[0].figure
        return self


def _density(ax: Any, values: Array, **style: Any) -> None:
    grid, density = marginal_density(values)
    if len(grid) == 1:
        ax.axvline(grid[0], **style)
        return
    ax.plot(grid, density, **style)
    ax.fill_between(grid, density, color=style["color"], alpha=0.2, linewidth=0)


class CorrectionDisplay:
    """Coverage against credible level, before and after a correction.

    Parameters
    ----------
    levels : ndarray of shape (n_levels,)
        Credible levels.
    before, after : ndarray of shape (n_levels, n_params)
        The share of truths inside each interval.
    names : list of str
        The parameters.
    n_sims : float
        The effective number of simulations. The band is two standard errors either
        side of the diagonal, at each level alone.

    Attributes
    ----------
    ax_ : ndarray of Axes
        One for each parameter.
    figure_ : Figure
        Their figure.
    """

    def __init__(
        self,
        levels: Array,
        before: Array,
        after: Array,
        *,
        names: Sequence[str],
        n_sims: float,
    ) -> None:
        self.levels = levels
        self.before = before
        self.after = after
        self.names = names
        self.n_sims = n_sims

    def plot(self, *, ax: Any = None) -> Self:
        """Draw the curves.

        Parameters
        ----------
        ax : array-like of Axes, default=None
            Where to draw; by default, in a new figure.

        Returns
        -------
        display : CorrectionDisplay
            This object.
        """
        self.ax_ = panels(len(self.names), ax)
        grid = np.linspace(0, 1, 101)
        error = 2 * np.sqrt(grid * (1 - grid) / self.n_sims)
        for j, panel in enumerate(self.ax_):
            panel.fill_between(
                grid, grid - error, grid + error, color="0.9", label="2 se, pointwise"
            )
            panel.plot(grid, grid, color="0.5", linewidth=0.8, linestyle="--")
            panel.plot(
                self.levels, self.before[:, j], "C0o-", ms=4, label="approximate"
            )
            panel.plot(self.levels, self.after[:, j], "C1.-", label="corrected")
            panel.set(title=label(self.names[j]), xlabel="Credible level")
            panel.set(xlim=(0, 1), ylim=(-0.02, 1.02))
        self.ax_[0].set(ylabel="Held-out coverage")
        self.ax_[0].legend(fontsize="small", frameon=False, loc="upper left")
        self.figure_ = self.ax_[0].figure
        return self
