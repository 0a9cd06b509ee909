"""The result of a check at the observed data or of a surrogate."""

from dataclasses import dataclass, field
from math import isnan
from typing import Any

from skcalib._core.text import printable, printable_lines


@dataclass(frozen=True, kw_only=True, eq=False)
class CheckResult:
    """The outcome of one check; print it for a reading in words.

    Attributes
    ----------
    pvalue : float
        The p-value, which accounts for everything that the check looked at. NaN if the
        check cannot hold its level on this input; ``reading`` then says why.
    effect : float
        The size of the departure, in the units that the check's docstring gives.
    alpha : float
        The significance level.
    details : dict of str to float
        What the check measured for each feature, parameter or statistic.
    name : str
        The name of the check.
    reading : str
        What the figures mean, and what the check cannot tell.
    display : Display
        What `plot` draws.
    """

    pvalue: float
    effect: float
    alpha: float
    details: dict[str, float] = field(repr=False)
    name: str = field(repr=False)
    reading: str = field(repr=False)
    display: Any = field(repr=False)

    @property
    def passed(self) -> bool | None:
        """Whether the p-value is above ``alpha``; None if there is no verdict."""
        return None if isnan(self.pvalue) else bool(self.pvalue > self.alpha)

    def __str__(self) -> str:
        return printable_lines(f"{self._verdict()}\n{self.reading}")

    def _verdict(self) -> str:
        if self.passed is None:
            return f"{self.name}: no verdict"
        outcome = "passed" if self.passed else "FAILED"
        return f"{self.name}: {outcome} (p = {self.pvalue:.3g}, alpha = {self.alpha:g})"

    def plot(self, *, ax: Any = None) -> Any:
        """Draw what was observed beside what was expected.

        Parameters
        ----------
        ax : Axes or array-like of Axes, default=None
            Where to draw; by default, in a new figure.

        Returns
        -------
        display : Display
            Holds ``figure_`` and ``ax_``.
        """
        return self.display.plot(ax=ax, title=self._verdict())


def listing(names: list[str], limit: int = 8) -> str:
    """Join the first few names, and count the rest."""
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return printable(", ".join(names[:limit])) + rest
