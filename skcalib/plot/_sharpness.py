"""The Display of how much a posterior has learned."""

from collections.abc import Sequence
from typing import Any, Self

from skcalib._core.typing import Array
from skcalib.plot._axes import label, panels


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

    Attributes
    ----------
    ax_ : ndarray of Axes
        The panels.
    figure_ : Figure
        Their figure.
    """

    def __init__(
        self, contraction: Array, z_scores: Array, *, names: Sequence[str]
    ) -> None:
        self.contraction = contraction
        self.z_scores = z_scores
        self.names = names

    def plot(self, *, ax: Any = None, **kwargs: Any) -> Self:
        """Draw the points.

        Parameters
        ----------
        ax : Axes or array of Axes, default=None
            One for each panel; by default a new figure.
        **kwargs : dict
            Passed to `matplotlib.axes.Axes.scatter`.

        Returns
        -------
        display : SharpnessDisplay
            This object.
        """
        self.ax_ = panels(len(self.names), ax)
        style = {"s": 6, "alpha": 0.4, "linewidths": 0} | kwargs
        for j, (axes, name) in enumerate(zip(self.ax_, self.names, strict=True)):
            axes.scatter(self.contraction[:, j], self.z_scores[:, j], **style)
            for z in (-2, 2):
                axes.axhline(z, color="0.5", linewidth=0.6, linestyle="--")
            left = min(self.contraction[:, j].min(), 0) - 0.03
            axes.set(title=label(name), xlim=(left, 1.03), xlabel="Contraction")
        self.ax_[0].set_ylabel("z-score")
        self.figure_ = self.ax_[0].figure
        return self
