"""Coverage as a function of the true value."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import rankdata

from skcalib._core.typing import Array
from skcalib.plot import ConditionalCoverageDisplay


@dataclass(frozen=True, kw_only=True, eq=False)
class ConditionalCoverage:
    """How often sets held the truth, in bins of each parameter's true value.

    Attributes
    ----------
    values : ndarray of shape (n_bins, n_params)
        The mean true value in each bin; NaN if ties leave it empty.
    confidence : ndarray of shape (n_bins, n_params)
        The coverage of the confidence sets.
    credible : ndarray of shape (n_bins, n_params)
        That of the posterior's central intervals or, for a joint set, of the ellipsoid
        that holds the same share of its draws.
    counts : ndarray of shape (n_bins, n_params)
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
        shown = np.sort(np.argsort(np.nanmin(self.confidence, axis=0))[:12])
        return ConditionalCoverageDisplay(
            self.values[:, shown],
            {
                "credible": self.credible[:, shown],
                "confidence": self.confidence[:, shown],
            },
            counts=self.counts[:, shown],
            level=self.level,
            names=[self.parameter_names[j] for j in shown.tolist()],
            title=f"The worst 12 of {n_params:,}" if n_params > 12 else None,
        ).plot(ax=ax)


def binned_coverage(
    theta: Array, inside: Array, credible: Array, n_bins: int
) -> dict[str, Array]:
    """Average both kinds of membership over bins; equal truths share a bin."""
    bins = ((rankdata(theta, axis=0) - 0.5) * n_bins // len(theta)).astype(int)
    members = bins == np.arange(n_bins)[:, None, None]
    counts = members.sum(axis=1)
    sizes = np.where(counts > 0, counts, np.nan)
    return {
        "values": np.sum(members * theta, axis=1) / sizes,
        "confidence": np.sum(members & inside, axis=1) / sizes,
        "credible": np.sum(members & credible, axis=1) / sizes,
        "counts": counts,
    }
