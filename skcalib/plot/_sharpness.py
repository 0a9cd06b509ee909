"""The Display of how much a posterior has learned."""

from collections.abc import Sequence
from typing import Any, Self

from skcalib._core.typing import Array
from skcalib.plot._axes import add_legend, add_title, name_panel, named, panels


class SharpnessDisplay:
    """Each simulation's z-score against its contraction, a panel for each parameter.

    A good posterior lies to the right, between the lines; the prior lies at 0.

    Parameters
    ----------
    contraction : ndarray of shape (n_sims, n_params)
        One minus posterior over prior variance.
    z_scores : ndarray of shape (n_sims, n_params)
        Posterior mean minus truth, in posterior sds.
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
        contraction: Array,
        z_scores: Array,
        *,
        names: Sequence[str],
        title: str | None = None,
    ) -> None:
        self.contraction = contraction
        self.z_scores = z_scores
        self.names = names
        self.title = title

    def plot(self, *, ax: Any = None, label: str | None = None, **kwargs: Any) -> Self:
        """Draw the points.

        Parameters
        ----------
        ax : Axes or array of Axes, default=None
            One for each panel; by default a new figure.
        label : str, default=None
            Name in the legend, to tell apart plots on the same axes.
        **kwargs : dict
            Passed to `matplotlib.axes.Axes.scatter`.

        Returns
        -------
        display : SharpnessDisplay
            This object.
        """
        self.ax_ = panels(len(self.names), ax)
        style = {"s": 6, "alpha": 0.4, "linewidths": 0} | named(label) | kwargs
        for j, (axes, name) in enumerate(zip(self.ax_, self.names, strict=True)):
            axes.scatter(self.contraction[:, j], self.z_scores[:, j], **style)
            for z in (-2, 2):
                axes.axhline(z, color="0.5", linewidth=0.6, linestyle="--")
            left = min(self.contraction[:, j].min(), 0) - 0.03
            name_panel(axes, name)
            axes.set(xlim=(left, 1.03), xlabel="Contraction")
        self.ax_[0].set_ylabel("z-score")
        add_legend(self.ax_[0])
        self.figure_ = add_title(self.ax_[0], self.title)
        return self
