"""The report of ``calibrate``."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import stdtrit

from skcalib._core.extras import import_extra
from skcalib._core.typing import Array
from skcalib.diagnostics import Section, as_html, as_text
from skcalib.plot import CorrectionDisplay


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CalibrationReport:
    """How the correction did on held-out simulations; print it for a reading in words.

    Each simulation is corrected by a map fitted without it (five folds), and counts
    with its weight in the fit.

    Attributes
    ----------
    parameter_names : list of str
        The corrected parameters.
    levels : ndarray of shape (n_levels,)
        Credible levels, from 0.1 to 0.95.
    coverage_before, coverage_after : ndarray of shape (n_levels, n_params)
        The share of truths in each central interval.
    score_before, score_after : float
        Minus the mean energy score, as in a calibrator's ``score``; greater is better.
    gain_stderr : float
        The standard error of their difference.
    changed : bool
        Whether the map moved the draws at the observed data at all.
    diagnosis_before, diagnosis_after : report or None
        `diagnose` on the last round, or None if it has under 10 simulations. The first
        is exact if the simulations have a ``log_ratio`` and there is no nuisance. The
        second is approximate, since the folds share their training rows.
    exact : bool
        Whether the first is exact.
    weights : str
        The kind of weights.
    effective_size : float
        The number of equally weighted simulations that the weighted ones are worth.
    pareto_k : float
        The tail of the weights before any clipping; above 0.7 their averages are
        unreliable. NaN if they are equal, or too few.
    n_simulations : int
        The number of simulations that succeeded.
    alpha : float
        The significance level.
    notes : list of str
        The warnings that `calibrate` gave.
    """

    parameter_names: list[str]
    levels: Array
    coverage_before: Array
    coverage_after: Array
    score_before: float
    score_after: float
    gain_stderr: float
    changed: bool
    diagnosis_before: Any
    diagnosis_after: Any
    exact: bool
    weights: str
    effective_size: float
    pareto_k: float
    n_simulations: int
    alpha: float
    notes: list[str] = field(default_factory=list)
    correction: Any = None

    @property
    def helped(self) -> bool:
        """Whether the held-out score rose beyond its noise, at level ``alpha``."""
        return self.changed and self.score_after - self.score_before > self._margin()

    @property
    def passed(self) -> bool:
        """Whether the corrected draws were tested, and no fault was found."""
        return self.diagnosis_after is not None and bool(self.diagnosis_after.passed)

    @property
    def findings(self) -> list[Any]:
        """The faults that the correction left behind."""
        return [] if self.diagnosis_after is None else self.diagnosis_after.findings

    def _margin(self) -> float:
        degrees = max(self.effective_size - 1, 0.1)
        return float(stdtrit(degrees, 1 - self.alpha) * self.gain_stderr + 1e-9)

    def _sections(self) -> list[Section]:
        k = "" if np.isnan(self.pareto_k) else f", Pareto k {self.pareto_k:.2f}"
        verdict, _, figures = self._verdict().partition(". ")
        lines = [figures, self._faults(), *(f"Warning: {note}" for note in self.notes)]
        size = (
            f"{self.n_simulations} simulations; weights {self.weights}, effective "
            f"size {self.effective_size:.1f}{k}."
        )
        return [
            Section(f"{verdict}.", lines, good=self.helped),
            Section("Held-out coverage", [size], table=self._table()),
        ]

    def __repr__(self) -> str:
        return as_text(self._sections())

    def _repr_html_(self) -> str:
        return as_html(self._sections())

    def _verdict(self) -> str:
        gain = self.score_after - self.score_before
        figures = (
            f"The held-out score went from {self.score_before:.4g} to "
            f"{self.score_after:.4g} ({gain:+.2g} +/- {self.gain_stderr:.2g}; greater "
            "is better)."
        )
        if not self.changed:
            return (
                "The correction did not help: the simulations gave no reason to apply "
                f"one, and the draws are unchanged. {figures}"
            )
        if self.helped:
            return f"The correction helped. {figures}"
        if gain < -self._margin():
            return (
                "The correction did not help, and made the posterior WORSE; keep "
                f"observed_draws. {figures}"
            )
        return (
            f"The correction did not help by more than chance would. {figures} More "
            "simulations would tell."
        )

    def _faults(self) -> str:
        before, after = self.diagnosis_before, self.diagnosis_after
        if after is None:
            return "The last round has too few simulations to test for a fault."
        first = "no fault" if before.passed else _list_faults(before)
        p = "p" if self.exact else "approximate p"
        text = f"Before it, the test found {first} ({p} = {before.pvalue:.3g}). "
        if after.passed:
            return text + (
                f"After it, none (approximate p = {after.pvalue:.3g}), which does not "
                "rule out a fault too small for these simulations to show."
            )
        text += (
            f"A FAULT REMAINS after it: {_list_faults(after)} (approximate p = "
            f"{after.pvalue:.3g}); print diagnosis_after for advice."
        )
        if any(finding.kind == "data_dependent" for finding in after.findings):
            text += (
                " The error changes across the simulated data sets, so one shared map "
                'suits only some of them; family="conditional" can follow it.'
            )
        return text

    def _table(self) -> list[list[str]]:
        shown = [int(np.argmin(np.abs(self.levels - level))) for level in (0.5, 0.9)]
        errors = np.sqrt(self.levels * (1 - self.levels) / self.effective_size)
        rows = [["", *(f"{self.levels[k]:.0%} (+/- {errors[k]:.2f})" for k in shown)]]
        for j, name in enumerate(self.parameter_names):
            pairs = zip(
                self.coverage_before[shown, j],
                self.coverage_after[shown, j],
                strict=True,
            )
            rows.append([name, *(f"{old:.2f} -> {new:.2f}" for old, new in pairs)])
        return rows

    def to_frame(self) -> Any:
        """Return the coverage as a table.

        Returns
        -------
        table : DataFrame
            Columns parameter, level, coverage_before and coverage_after.
        """
        return import_extra("pandas", extra="pandas").DataFrame(
            {
                "parameter": np.repeat(self.parameter_names, len(self.levels)),
                "level": np.tile(self.levels, len(self.parameter_names)),
                "coverage_before": self.coverage_before.T.ravel(),
                "coverage_after": self.coverage_after.T.ravel(),
            }
        )

    def plot(self, *, ax: Any = None) -> CorrectionDisplay:
        """Draw each parameter's held-out coverage, before and after.

        Parameters
        ----------
        ax : array-like of Axes, default=None
            One for each corrected parameter; by default, a new figure.

        Returns
        -------
        display : CorrectionDisplay
            Holds ``figure_`` and ``ax_``.
        """
        return CorrectionDisplay(
            self.levels,
            self.coverage_before,
            self.coverage_after,
            names=self.parameter_names,
            n_sims=self.effective_size,
        ).plot(ax=ax)


def _list_faults(diagnosis: Any) -> str:
    faults = [
        finding.kind.replace("_", " ")
        + f" ({', '.join(map(str, finding.parameters))})" * bool(finding.parameters)
        for finding in diagnosis.findings[:3]
    ]
    return "; ".join(faults) or "a fault"
