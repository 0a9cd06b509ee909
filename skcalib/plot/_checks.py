"""Displays of the checks at the observed data and of surrogates."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from scipy.special import ndtri

from skcalib._core.typing import Array
from skcalib.plot._axes import panels, plain

_MAX_PANELS = _MAX_BARS = 12


class CheckDisplay:
    """A statistic beside its null law, and the parts that depart most.

    Parameters
    ----------
    null : ndarray of shape (n_null,)
        Values of the statistic when nothing is wrong.
    observed : float or ndarray of shape (n_observed,)
        Its observed values.
    statistic : str
        The name of the statistic.
    parts : mapping of str to float, default=None
        The departure of each feature, parameter or other part.
    unit : str, default=""
        The unit of ``parts``.
    labels : pair of str, default=("if nothing is wrong", "observed")
        What the legend calls ``null`` and ``observed``.
    limit : float, default=None
        The absolute departure past which a part is out of line.

    Attributes
    ----------
    figure_ : Figure
    ax_ : ndarray of Axes
    """

    figure_: Any
    ax_: Array

    def __init__(
        self,
        null: Array,
        observed: Array | float,
        *,
        statistic: str,
        parts: Mapping[str, float] | None = None,
        unit: str = "",
        labels: tuple[str, str] = ("if nothing is wrong", "observed"),
        limit: float | None = None,
    ) -> None:
        self.null = null
        self.observed = observed
        self.statistic = statistic
        self.parts = parts or {}
        self.labels = labels
        self.unit = unit
        self.limit = limit

    def plot(self, *, ax: Any = None, title: str | None = None) -> Self:
        """Draw the statistic and, if there are several and room for them, the parts.

        Parameters
        ----------
        ax : Axes or array-like of Axes, default=None
            Where to draw; by default, in a new figure.
        title : str, default=None
            The title of a new figure.

        Returns
        -------
        display : CheckDisplay
            This display.
        """
        one_axes = ax is not None and np.size(ax) == 1
        n_panels = 1 if one_axes or len(self.parts) < 2 else 2
        _open(self, n_panels, ax, title, (4.6 if n_panels == 2 else 6.4, 3.2))
        _histogram(self.ax_[0], self.null, self.observed, *self.labels)
        self.ax_[0].set_xlabel(self.statistic)
        self.ax_[0].legend(loc="upper center", edgecolor="none")
        if n_panels == 2:
            self._bars(self.ax_[1])
        return self

    def _bars(self, ax: Any) -> None:
        names = sorted(self.parts, key=lambda name: -abs(self.parts[name]))[:_MAX_BARS]
        values = np.array([self.parts[name] for name in names])
        out = np.abs(values) > (np.inf if self.limit is None else self.limit)
        ax.barh(range(len(names)), values, color=np.where(out, "C3", "C0"))
        ax.set_yticks(range(len(names)), [plain(name) for name in names])
        ax.invert_yaxis()
        ax.axvline(0, color="black", linewidth=0.8)
        if self.limit is not None:
            for edge in (-self.limit, self.limit):
                ax.axvline(edge, color="grey", linestyle="--", linewidth=0.8)
        ax.set_xlabel(self.unit)


def quantile_grid() -> Array:
    """Return levels whose quantiles stand in for a sample from a known null law."""
    return (np.arange(2000) + 0.5) / 2000


def normal_display(z: float, **labels: Any) -> CheckDisplay:
    """Return the display of a statistic whose null law is the standard normal."""
    return CheckDisplay(ndtri(quantile_grid()), z, **labels)


class PredictiveDisplay:
    """Histograms of replicated statistics, each with its observed value.

    Parameters
    ----------
    replicated : ndarray of shape (n_replicates, n_statistics)
        The statistics of the replicated data. The first twelve are drawn.
    observed : ndarray of shape (n_statistics,)
        Those of the observation.
    names : list of str
        Their names.

    Attributes
    ----------
    figure_ : Figure
    ax_ : ndarray of Axes
    """

    figure_: Any
    ax_: Array

    def __init__(self, replicated: Array, observed: Array, *, names: list[str]) -> None:
        self.replicated = replicated
        self.observed = observed
        self.names = names

    def plot(self, *, ax: Any = None, title: str | None = None) -> Self:
        """Draw one panel for each statistic, as far as the axes go.

        Parameters
        ----------
        ax : Axes or array-like of Axes, default=None
            Where to draw; by default, in a new figure.
        title : str, default=None
            The title of a new figure.

        Returns
        -------
        display : PredictiveDisplay
            This display.
        """
        n_panels = min(len(self.names), _MAX_PANELS if ax is None else np.size(ax))
        _open(self, n_panels, ax, title, (max(3.0, 6 / n_panels), 2.4))
        for k, axis in enumerate(self.ax_):
            _histogram(axis, self.replicated[:, k], self.observed[k], "replicated")
            axis.set_xlabel(plain(self.names[k]))
        self.ax_[0].legend(loc="upper center", edgecolor="none")
        return self


class QuantileDisplay:
    """Observed quantiles of a statistic against those of its null law.

    Parameters
    ----------
    expected, observed : ndarray of shape (n,)
        The quantiles of the law, and the sorted statistics.
    law, statistic : str
        Their names.

    Attributes
    ----------
    figure_ : Figure
    ax_ : ndarray of Axes
    """

    figure_: Any
    ax_: Array

    def __init__(
        self, expected: Array, observed: Array, *, law: str, statistic: str
    ) -> None:
        self.expected = expected
        self.observed = observed
        self.law = law
        self.statistic = statistic

    def plot(self, *, ax: Any = None, title: str | None = None) -> Self:
        """Draw the quantiles, which follow the diagonal if nothing is wrong.

        Parameters
        ----------
        ax : Axes, default=None
            Where to draw; by default, in a new figure.
        title : str, default=None
            The title of a new figure.

        Returns
        -------
        display : QuantileDisplay
            This display.
        """
        axis = _open(self, 1, ax, title, (6.4, 3.6))[0]
        axis.axline((0, 0), slope=1, color="grey", linestyle="--", linewidth=0.8)
        axis.plot(self.expected, self.observed, ".")
        axis.set(xlabel=plain(self.law), ylabel=plain(self.statistic))
        return self


def _open(
    display: Any, n_panels: int, ax: Any, title: str | None, size: tuple[float, float]
) -> Array:
    """Give a display its axes and figure; only a new figure gets the title."""
    display.ax_ = panels(n_panels, ax, size=size)
    display.figure_ = display.ax_[0].figure
    if ax is None and title:
        display.figure_.suptitle(plain(title))
    return display.ax_


def _histogram(
    ax: Any, null: Array, observed: Array | float, label: str, mark: str = "observed"
) -> None:
    null = null[np.isfinite(null)].astype(float)
    if len(null) and np.ptp(null) <= 1e-12 * np.abs(null).max():
        null = np.full_like(null, null[0])  # Too narrow a range cannot be binned.
    ax.hist(null, bins=int(np.clip(np.sqrt(len(null)), 8, 40)), alpha=0.6, label=label)
    span = {"transform": ax.get_xaxis_transform(), "color": "C3", "label": mark}
    ax.vlines(observed, 0, 1 if np.size(observed) == 1 else 0.3, **span)
    ax.set_yticks([])
    ax.margins(y=0.3)  # Room for the legend.
