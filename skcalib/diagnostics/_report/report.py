"""The report of `diagnose`."""

import base64
import io
import os
from dataclasses import asdict, dataclass, field, fields
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from skcalib._core.extras import import_extra
from skcalib._core.notes import Note
from skcalib._core.ranks import ecdf_difference
from skcalib._core.result import CheckResult, listing
from skcalib._core.settings import check_count, check_option
from skcalib._core.text import text_frame
from skcalib._core.typing import Array
from skcalib.diagnostics._explain.findings import Finding
from skcalib.diagnostics._report.acceptance import acceptance_section
from skcalib.diagnostics._report.rank_plots import ecdf_display
from skcalib.diagnostics._report.render import Section, as_html, as_page, as_text
from skcalib.diagnostics._report.selection import choose
from skcalib.diagnostics._test.tolerance import Acceptance
from skcalib.plot import ErrorDisplay, RecoveryDisplay, ReportDisplay
from skcalib.simulation import Simulations

_MAX_ROWS = 12
# The group of statistics that speaks for each kind of finding; for the rest, "shape".
_GROUPS = {
    "bias": "location",
    "too_narrow": "spread",
    "too_wide": "spread",
    "dependence": "dependence",
    "data_dependent": "data",
    "other": "quantities",
}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Report:
    """Whether a posterior is wrong, how, and what to do; from `diagnose` or `check`.

    Attributes
    ----------
    pvalue : float
        One p-value for every statistic of calibration together.
    alpha : float
        The significance level.
    findings : list of Finding
        Causes with their effect sizes, the likeliest first; empty after a pass.
    notes : list of str
        What was thinned or left out. Each also has a ``kind``, such as "thinning".
    limits : list of str
        What a pass does not prove.
    parameter_names : list of str
        Names of the parameters.
    level : float
        The credible level of ``coverage``: 0.9, or 0.5 with fewer than 19 draws.
    coverage : ndarray of shape (n_params,)
        Share of truths inside the central interval; NaN for a constant.
    coverage_interval : ndarray of shape (n_params, 2)
        Its 95% confidence interval.
    contraction : ndarray of shape (n_params,)
        One minus mean posterior over prior variance: 0 if nothing was learned.
    energy_score, prior_energy_score : float
        Mean energy scores of the draws and of the prior, in prior sds. Lower is better.
    observed : dict of str to CheckResult
        Checks at the observed data, "misspecification" and "local". They have their
        own p-values, and no part in ``pvalue``.
    tolerance : float or None
        The tolerance that ``acceptable`` speaks of.
    simulations : Simulations or None
        Those that `check` made.
    """

    pvalue: float
    alpha: float
    findings: list[Finding]
    notes: list[Note]
    limits: list[str]
    parameter_names: list[str]
    level: float
    coverage: Array
    coverage_interval: Array
    contraction: Array
    energy_score: float
    prior_energy_score: float
    observed: dict[str, CheckResult] = field(default_factory=dict)
    tolerance: float | None = None
    simulations: Simulations | None = None
    _shape: tuple[int, ...]
    _smallest_pvalue: float
    _aspects: dict[str, float]
    _columns: list[str]
    _counts: Array
    _band_seed: int
    # None in a report that the first release pickled.
    _fits: dict[str, Array] | None = None
    _strengths: dict[str, float] | None = None
    _detectable: dict[str, Array] | None = None
    # (n_rows, n_params, 4): the truth, the median and the ends of a 90% interval.
    _estimates: Array | None = None
    # The arguments of an ErrorDisplay, if a finding names a feature.
    _errors: dict[str, Any] | None = None
    _acceptance: Acceptance | None = None

    @property
    def passed(self) -> bool:
        """Whether the p-value is above ``alpha``."""
        return bool(self.pvalue > self.alpha)

    @property
    def acceptable(self) -> bool | None:
        """Whether every parameter's coverage is within ``tolerance`` at every level.

        True and False are wrong with a chance of at most ``alpha``. It is None while
        undecided, or if no tolerance was given. It speaks only of the marginals.
        """
        return None if self._acceptance is None else self._acceptance.acceptable

    @property
    def simulations_needed(self) -> int | None:
        """Roughly how many more simulations would decide ``acceptable``, if any."""
        return None if self._acceptance is None else self._acceptance.n_needed

    @property
    def suspect_fits(self) -> list[int]:
        """The rows of the fits that diverged, are stuck, did not mix or are far off."""
        return [] if self._fits is None else self._fits["suspect"].nonzero()[0].tolist()

    def to_frame(self, rows: str = "findings") -> Any:
        """Return the findings, or the figures of each parameter or fit, as a table.

        Parameters
        ----------
        rows : {"findings", "parameters", "fits"}, default="findings"
            What each row is.

        Returns
        -------
        table : DataFrame
            The fields of `Finding`; or coverage, its interval, contraction and the
            sizes of detectable faults; or each fit's R-hat, effective size, sampler
            statistics and distance from its truth.
        """
        check_option(rows, "rows", ["findings", "parameters", "fits"])
        pandas = import_extra("pandas", extra="pandas")
        if rows == "findings":
            columns = [column.name for column in fields(Finding)]
            found = list(map(asdict, self.findings))
            return text_frame(pandas.DataFrame(found, columns=columns))
        if rows == "fits":
            if self._fits is None:
                raise ValueError(
                    "This report has no figures of its fits; run diagnose again."
                )
            return text_frame(pandas.DataFrame(self._fits).rename_axis("simulation"))
        table = {
            "level": self.level,
            "coverage": self.coverage,
            "coverage_low": self.coverage_interval[:, 0],
            "coverage_high": self.coverage_interval[:, 1],
            "contraction": self.contraction,
            **(self._detectable or {}),
        }
        index = pandas.Index(self.parameter_names, name="parameter")
        return text_frame(pandas.DataFrame(table, index))

    def plot(
        self,
        kind: str = "summary",
        *,
        parameters: Any = None,
        max_panels: int = 6,
        figure: Any = None,
        ax: Any = None,
        label: str | None = None,
    ) -> ReportDisplay | RecoveryDisplay | ErrorDisplay:
        """Draw a summary, the estimates against the truths, or the errors.

        Parameters
        ----------
        kind : {"summary", "recovery", "errors"}, default="summary"
            The evidence, the coverage and the ranks; each fit's estimate against its
            truth; or the errors against the feature of a "data_dependent" finding.
        parameters : str or list of str, default=None
            Names of what to show, in order; "beta" stands for ``beta[0]`` and the
            rest. By default the worst, or those that ``ax`` already shows.
        max_panels : int, default=6
            Largest number of parameters that get a panel.
        figure : Figure or SubFigure, default=None
            Where to draw the summary; by default a new figure.
        ax : Axes or array of Axes, default=None
            Where to draw the other kinds, one for each panel.
        label : str, default=None
            Their name in the legend, to tell apart plots on the same axes.

        Returns
        -------
        display : ReportDisplay, RecoveryDisplay or ErrorDisplay
            The values drawn, with ``figure_`` and ``ax_``.
        """
        check_option(kind, "kind", ["summary", "recovery", "errors"])
        check_count(max_panels, "max_panels")
        unused = {
            "summary": {"ax": ax, "label": label},
            "recovery": {"figure": figure},
            "errors": {"figure": figure, "parameters": parameters},
        }[kind]
        if given := [name for name, value in unused.items() if value is not None]:
            raise ValueError(f'The "{kind}" plot takes no {" or ".join(given)}.')
        if kind == "summary":
            return self._display(max_panels, parameters).plot(figure=figure)
        if kind == "recovery":
            return self._recovery(parameters, max_panels, ax).plot(ax=ax, label=label)
        if (display := self._errors_display()) is None:
            raise ValueError(
                'The "errors" plot shows the feature that a "data_dependent" finding '
                "names, and this report has no such feature."
            )
        return display.plot(ax=ax, label=label)

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str:
        """Write the report as one page that needs no other file and runs no script.

        The page includes the plots if Matplotlib is installed.

        Parameters
        ----------
        path : str or path-like, default=None
            The file to write, if any.

        Returns
        -------
        page : str
            The page.
        """
        sections = self._sections(max_rows=len(self.parameter_names))
        if find_spec("matplotlib"):
            sections.insert(
                1 + bool(self._acceptance) + bool(self.findings),
                Section("Plots", image=self._png()),
            )
        else:
            sections.append(Section("Plots", ['They need skcalib\'s "plot" extra.']))
        page = as_page(sections)
        if path is not None:
            Path(path).write_text(page, encoding="utf-8")
        return page

    def __repr__(self) -> str:
        return as_text(self._sections(_MAX_ROWS))

    def _repr_html_(self) -> str:
        return as_html(self._sections(_MAX_ROWS))

    def _headline(self) -> str:
        outcome = (
            "PASSED: no miscalibration found"
            if self.passed
            else "FAILED: the posterior is miscalibrated"
        )
        n = len(self.suspect_fits)
        suspect = f"; {n} suspect fit{'s' * (n > 1)}" * (n > 0)
        return f"{outcome} ({self._p(self.pvalue)}, alpha = {self.alpha:g}){suspect}"

    def _p(self, pvalue: float) -> str:
        return f"p {'<=' if pvalue <= self._smallest_pvalue else '='} {pvalue:.2g}"

    def _worst_first(self) -> Array:
        return np.argsort(-np.abs(self.coverage - self.level), kind="stable")

    def _varying(self) -> Array:
        """Return the parameters that are no constants, or else all; the worst first."""
        order = self._worst_first()
        varying = order[~np.isnan(self.coverage[order])]
        return varying if len(varying) else order

    def _sections(self, max_rows: int) -> list[Section]:
        sizes = "Simulations: {:,}; draws: {:,}; parameters: {:,}".format(*self._shape)
        sections = [Section(self._headline(), [sizes, *self.notes], good=self.passed)]
        if self._acceptance is not None and self.tolerance is not None:
            answer = self._acceptance, self.tolerance, self.parameter_names
            sections.append(acceptance_section(*answer))
        if self.findings:
            items = [
                (
                    f"{finding.kind}: {listing(finding.parameters)} "
                    f"({self._p(finding.pvalue)})",
                    [*finding.effect.split(";\n"), f"Advice: {finding.advice}"],
                )
                for finding in self.findings
            ]
            sections.append(Section("Findings, the likeliest cause first", items=items))
        order = self._worst_first()
        shown = np.sort(order) if len(order) <= _MAX_ROWS else order[:max_rows]
        table = [
            ["parameter", f"{self.level:.0%} coverage (95% CI)", "contraction"]
        ] + [
            [
                self.parameter_names[j],
                "constant"
                if np.isnan(self.coverage[j])
                else "{:.0%} ({:.0%} to {:.0%})".format(
                    float(self.coverage[j]), *self.coverage_interval[j]
                ),
                f"{self.contraction[j]:z.2f}",
            ]
            for j in shown
        ]
        hidden = len(order) - len(shown)
        lines = [
            f"Energy score {self.energy_score:.3g}, against "
            f"{self.prior_energy_score:.3g} for the prior (lower is better). "
            "Contraction is 0 for the prior and 1 for a point."
        ] + [f'to_frame("parameters") has the other {hidden} parameters.'] * (
            hidden > 0
        )
        sections.append(Section("Coverage and sharpness", lines, table=table))
        if self.passed:
            sections.append(Section("What this pass does not prove", self.limits))
        if self.observed:
            texts = [str(result).splitlines() for result in self.observed.values()]
            items = [(first, rest) for first, *rest in texts]
            sections.append(
                Section("At the observed data, apart from the verdict", items=items)
            )
        return sections

    def _display(self, max_panels: int, parameters: Any = None) -> ReportDisplay:
        gaps = np.abs(ecdf_difference(self._counts)).max(axis=0)
        order = np.argsort(-gaps, kind="stable")
        errors = self._errors_display() if parameters is None else None
        # The panel of errors takes the place of the last of a full grid.
        limit = max(max_panels - (errors is not None), 1)
        columns, choice = choose(self._columns, order, parameters, limit)
        names = [self._columns[j] for j in columns]
        counts, shown = self._counts[:, columns], self._varying()
        if parameters is not None and {*names} & {*self.parameter_names}:
            known = self.parameter_names
            shown = np.array([known.index(name) for name in names if name in known])
        n_parameters = len(shown) if len(shown) > _MAX_ROWS else None
        shown = shown[:_MAX_ROWS]
        return ReportDisplay(
            ecdf_display(counts, names, self.alpha, self._band_seed, choice),
            pvalues=self._aspects,
            alpha=self.alpha,
            names=[self.parameter_names[j] for j in shown],
            level=self.level,
            coverage=self.coverage[shown],
            interval=self.coverage_interval[shown],
            contraction=self.contraction[shown],
            title=self._headline(),
            strengths=self._strengths,
            causes={_GROUPS.get(finding.kind, "shape") for finding in self.findings},
            errors=errors,
            n_parameters=n_parameters,
        )

    def _recovery(self, parameters: Any, limit: int, ax: Any) -> RecoveryDisplay:
        if self._estimates is None or self._fits is None:
            raise ValueError("This report has no estimates; run diagnose again.")
        known = self.parameter_names
        shown, choice = choose(known, self._varying(), parameters, limit, ax)
        values = self._estimates[:, shown]
        n_shown, n_sims = len(values), self._shape[0]
        rows = f"The first {n_shown:,} of {n_sims:,} fits" * (n_shown < n_sims)
        return RecoveryDisplay(
            values[..., 0],
            values[..., 1],
            values[..., 2:],
            names=[known[j] for j in shown],
            suspect=self._fits["suspect"][:n_shown],
            title=". ".join(filter(None, [choice, rows])),
        )

    def _errors_display(self) -> ErrorDisplay | None:
        return None if self._errors is None else ErrorDisplay(**self._errors)

    def _png(self) -> str:
        # A figure that pyplot does not know opens no window and no notebook cell.
        figure = import_extra("matplotlib.figure", extra="plot").Figure(
            layout="constrained"
        )
        display = self._display(6)
        figure.set_size_inches(display._size())
        display.plot(figure=figure)
        image = io.BytesIO()
        figure.savefig(image, format="png", dpi=130, metadata={"Software": None})
        return base64.b64encode(image.getvalue()).decode("ascii")
