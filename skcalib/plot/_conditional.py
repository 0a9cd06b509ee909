"""The Display of coverage against the true value."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from scipy.stats import binom

from skcalib._core.typing import Array
from skcalib.plot._axes import add_legend, add_title, name_panel, named, panels


class ConditionalCoverageDisplay:
    """Coverage against each parameter's true value.

    A set that covers everywhere stays in the grey band in about 19 bins of 20.

    Parameters
    ----------
    values : ndarray of shape (n_bins, n_params)
        The true value in each bin.
    coverages : dict of str to ndarray of shape (n_bins, n_params)
        A line for each kind of set.
    counts : ndarray of shape (n_bins, n_params)
        The number of simulations in each bin.
    level : float
        The nominal coverage.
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

    def __init__(
        self,
        values: Array,
        coverages: Mapping[str, Array],
        *,
        counts: Array,
        level: float,
        names: Sequence[str],
        title: str | None = None,
    ) -> None:
        self.values = values
        self.coverages = coverages
        self.counts = counts
        self.level = level
        self.names = names
        self.title = title

    def plot(self, *, ax: Any = None) -> Self:
        """Draw the lines and the band.

        Parameters
        ----------
        ax : Axes or array of Axes, default=None
            One for each panel; by default a new figure.

        Returns
        -------
        display : ConditionalCoverageDisplay
            This object.
        """
        self.ax_ = panels(len(self.names), ax)
        for j, (axes, name) in enumerate(zip(self.ax_, self.names, strict=True)):
            full = self.counts[:, j] > 0
            values, counts = self.values[full, j], self.counts[full, j]
            band = binom.interval(0.95, counts, self.level) / counts
            axes.fill_between(values, *band, color="0.88", linewidth=0)
            axes.axhline(self.level, color="0.5", linewidth=0.6, linestyle="--")
            for label, coverage in self.coverages.items():
                axes.plot(values, coverage[full, j], ".-", **named(label))
            name_panel(axes, name)
            axes.set(xlabel="True value")
        self.ax_[0].set_ylabel("Coverage")
        add_legend(self.ax_[0])
        self.figure_ = add_title(self.ax_[0], self.title)
        return self
