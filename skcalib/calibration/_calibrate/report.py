"""The report of ``calibrate``."""

from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np
from scipy.special import stdtrit

from skcalib._core.extras import import_extra
from skcalib._core.typing import Array
from skcalib.calibration._acceptance.report import CorrectionReport, listed
from skcalib.diagnostics import Section, as_html, as_text
from skcalib.plot import CorrectionDisplay

_FAR = 1 / 3  # In sds of one hit or miss: 0.1 at the 90% level, and 0.17 at 50%.


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CalibrationReport:
    """How the correction did on held-out simulations; print it for a reading in words.

    Each simulation is corrected by a map fitted without it (five folds), and counts
    with its weight in the fit. With ``weights="auto"`` its draws are first given the
    error that the sampler makes at the observation, so the figures hold there.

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
        second is approximate, since the folds share their training rows and one trend;
        with dozens of parameters it may find a fault that only one fold's map left. It
        is the first, if that passed and nothing was changed.
    exact : bool
        Whether the first is exact.
    weights : str
        The kind of weights.
    effective_size : float
        The number of equally weighted simulations that the weighted ones are worth.
    pareto_k : float
        The tail of the weights before any clipping. Averages over S weights are
        unreliable above min(1 - 1 / log10(S), 0.7), which is 0.5 for 100. NaN if they
        are equal, or too few.
    n_simulations : int
        The number of simulations that succeeded.
    alpha : float
        The significance level.
    notes : list of str
        The warnings that `calibrate` gave, apart from its calibrator's.
    correction : CorrectionReport or None
        The calibrator's ``report_``: what it applied, and what it held back and why.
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
    correction: CorrectionReport | None = None

    @property
    def helped(self) -> bool:
        """Whether the held-out score rose beyond its noise, and no coverage strayed."""
        gain = self.score_after - self.score_before
        return self.changed and gain > self._margin() and not self._strayed()

    @property
    def passed(self) -> bool:
        """Whether the corrected draws were tested, and no fault was found."""
        return self.diagnosis_after is not None and bool(self.diagnosis_after.passed)

    @property
    def findings(self) -> list[Any]:
        """The faults that the correction left behind."""
        return [] if self.diagnosis_after is None else self.diagnosis_after.findings

    def _strayed(self) -> list[str]:
        """Name the parameters whose coverage the correction took far from nominal."""
        levels = self.levels[:, None]
        far = _FAR * np.sqrt(levels * (1 - levels))
        before = np.abs(self.coverage_before - levels)
        after = np.abs(self.coverage_after - levels)
        is_worse = (after > far) & (after > before + far / 2)
        return list(compress(self.parameter_names, is_worse[self._shown()].any(axis=0)))

    def _shown(self) -> list[int]:
        return [int(np.argmin(np.abs(self.levels - level))) for level in (0.5, 0.9)]

    def _margin(self) -> float:
        degrees = max(self.effective_size - 1, 0.1)
        return float(stdtrit(degrees, 1 - self.alpha) * self.gain_stderr + 1e-9)

    def _sections(self) -> list[Section]:
        k = "" if np.isnan(self.pareto_k) else f", Pareto k {self.pareto_k:.2f}"
        verdict, _, figures = self._verdict().partition(". ")
        lines = [figures, *self._steps(), self._faults()]
        lines += [f"Warning: {note}" for note in self.notes]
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
        if strayed := self._strayed():
            return (
                f"The correction did not help, and took the coverage of "
                f"{listed(strayed)} far from nominal; keep observed_draws. {figures}"
            )
        if gain < -self._margin():
            return (
                "The correction did not help, and made the posterior WORSE; keep "
                f"observed_draws. {figures}"
            )
        return (
            f"The correction did not help by more than chance would. {figures} More "
            "simulations would tell."
        )

    def _steps(self) -> list[str]:
        made = self.correction
        return [] if made is None else [*made._holds(), *made._faults()]

    def _faults(self) -> str:
        before, after = self.diagnosis_before, self.diagnosis_after
        if after is None:
            return "The last round has too few simulations to test for a fault."
        first = "no fault" if before.passed else _list_faults(before)
        p = "p" if self.exact else "approximate p"
        text = f"Before it, the test found {first} ({p} = {before.pvalue:.3g}). "
        if after.passed:
            text += f"After it, none (approximate p = {after.pvalue:.3g}), which does "
            if self.correction is not None and self.correction.remaining:
                return text + "not overrule the held-out check above."
            return (
                text + "not rule out a fault too small for these simulations to show."
            )
        text += (
            f"A FAULT REMAINS after it: {_list_faults(after)} (approximate p = "
            f"{after.pvalue:.3g}); print diagnosis_after for advice."
        )
        if any(finding.kind == "data_dependent" for finding in after.findings):
            text += (
                " The error changes across the simulated data sets, so the map may "
                "not suit the observation; compare a run with a narrower proposal."
            )
        return text

    def _table(self) -> list[list[str]]:
        shown = self._shown()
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
