"""Coverage as a function of the true value."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skcalib._core.typing import Array
from skcalib.plot import ConditionalCoverageDisplay


@dataclass(frozen=True, kw_only=True, eq=False)
class ConditionalCoverage:
    """How often sets held the truth, in bins of each parameter's true value.

    Attributes
    ----------
    values : ndarray of shape (n_bins, n_params)
        The median true value in each bin.
    confidence : ndarray of shape (n_bins, n_params)
        The coverage of the confidence sets.
    credible : ndarray of shape (n_bins, n_params)
        That of the posterior's central intervals or, for a joint set, of the ellipsoid
        that holds the same share of its draws.
    counts : ndarray of shape (n_bins,)
        The number of simulations in each bin.
    level : float
        The nominal coverage.
    parameter_names : list of str
        The parameters.
    """

    values: Array
    confidence: Array
    credible: Array
    counts: Array
    level: float
    parameter_names: list[str]

    def plot(self, *, ax: Any = None) -> ConditionalCoverageDisplay:
        """Draw coverage against the true value, for the 12 worst parameters at most.

        Parameters
        ----------
        ax : Axes or array of Axes, default=None
            One for each panel; by default a new figure.

        Returns
        -------
        display : ConditionalCoverageDisplay
            Holds ``figure_`` and ``ax_``.
        """
        n_params = len(self.parameter_names)
        shown = np.sort(np.argsort(self.confidence.min(axis=0))[:12])
        return ConditionalCoverageDisplay(
            self.values[:, shown],
            {
                "credible": self.credible[:, shown],
                "confidence": self.confidence[:, shown],
            },
            counts=self.counts,
            level=self.level,
            names=[self.parameter_names[j] for j in shown.tolist()],
            title=f"The worst 12 of {n_params:,}" if n_params > 12 else None,
        ).plot(ax=ax)


def binned_coverage(
    theta: Array, inside: Array, credible: Array, n_bins: int
) -> dict[str, Array]:
    """Average both kinds of membership over bins that hold equally many truths."""
    bins = np.array_split(np.argsort(theta, axis=0, kind="stable"), n_bins)

    def each(reduce: Any, values: Array) -> Array:
        values = np.broadcast_to(values, theta.shape)
        return np.array(
            [reduce(np.take_along_axis(values, b, 0), axis=0) for b in bins]
        )

    return {
        "values": each(np.median, theta),
        "confidence": each(np.mean, inside),
        "credible": each(np.mean, credible),
        "counts": np.array([len(rows) for rows in bins]),
    }
