"""The Display of a benchmark."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from skcalib.plot._axes import panels, plain

_MARKERS = "osD^v"


class BenchmarkDisplay:
    """A metric against the number of simulations, in one panel for each task.

    Parameters
    ----------
    curves : dict of dict of array-like of shape (n_budgets, 3)
        By task, then by algorithm: the simulations, the metric's mean, and the half
        length of its error bar.
    metric : str
        The name of the metric.

    Attributes
    ----------
    figure_ : Figure
    ax_ : ndarray of Axes
    """

    def __init__(self, curves: Mapping[str, Mapping[str, Any]], *, metric: str) -> None:
        self.curves = curves
        self.metric = metric

    def plot(self, *, ax: Any = None) -> Self:
        """Draw the curves.

        Parameters
        ----------
        ax : Axes or array-like of Axes, default=None
            One for each task; None makes a new figure.

        Returns
        -------
        self : BenchmarkDisplay
        """
        size = (5.5, 4.0) if len(self.curves) < 3 else (3.6, 3.0)
        self.ax_ = panels(len(self.curves), ax, size=size)
        self.figure_ = self.ax_[0].figure
        names = list(dict.fromkeys(k for task in self.curves.values() for k in task))
        handles = {}
        for axes, (task, curves) in zip(self.ax_, self.curves.items(), strict=True):
            for name, points in curves.items():
                cost, mean, error = np.asarray(points, dtype=float).T
                k = names.index(name)  # An algorithm looks the same in every panel.
                handles[name] = axes.errorbar(
                    cost,
                    mean,
                    np.nan_to_num(error),
                    color=f"C{k}",
                    marker=_MARKERS[(k + k // 10) % len(_MARKERS)],
                    markersize=4,
                    capsize=3,
                )
            axes.set(xscale="log", title=plain(task), xlabel="simulations")
            axes.set_ylabel(plain(self.metric))
        legend = [handles[name] for name in names], [plain(name) for name in names]
        if ax is None:
            n_columns = min(len(names), 2 * len(self.ax_), 5)
            self.figure_.legend(*legend, loc="outside lower center", ncols=n_columns)
        else:
            self.ax_[0].legend(*legend, fontsize="small")
        return self
