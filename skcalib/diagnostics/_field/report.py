"""The report of `diagnose` on a field."""

import base64
import io
import os
from dataclasses import asdict, dataclass, field, fields
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from skcalib._core.extras import import_extra
from skcalib._core.fields.grid import Grid
from skcalib._core.notes import Note
from skcalib._core.result import CheckResult, listing
from skcalib._core.settings import check_option
from skcalib._core.text import printable_lines, text_frame
from skcalib._core.typing import Array
from skcalib.diagnostics._explain.findings import Finding
from skcalib.diagnostics._report.render import Section, as_html, as_page, as_text
from skcalib.plot import FieldDisplay

_PANELS = ["coverage", "bias", "spread", "spectrum"]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class FieldReport:
    """Whether a field's posterior is wrong, at which scales and where; from `diagnose`.

    Attributes
    ----------
    pvalue : float
        One p-value for every statistic together.
    alpha : float
        The significance level.
    findings : list of Finding
        Causes with their effect sizes, the likeliest first; empty after a pass. Their
        ``parameters`` are regions or channels. A ``measure`` of "slope" is that of the
        truth on the posterior mean.
    notes : list of str
        What was thinned or left out. Each also has a ``kind``, such as "thinning".
    limits : list of str
        What a pass does not prove.
    level : float
        The credible level of ``coverage``: 0.9, or 0.5 with fewer than 19 draws.
    coverage : ndarray of the field's shape
        Share of truths inside the central interval. Each map is NaN where the field
        is masked or constant.
    bias : ndarray of the field's shape
        The mean of draws minus truth, in the draws' sds.
    spread : ndarray of the field's shape
        The errors' sd over the draws'; above 1, the draws are too narrow.
    observed : dict of str to CheckResult
        The check of the observed data, which has no part in ``pvalue``.
    """

    pvalue: float
    alpha: float
    findings: list[Finding]
    notes: list[Note]
    limits: list[str]
    level: float
    coverage: Array
    bias: Array
    spread: Array
    observed: dict[str, CheckResult] = field(default_factory=dict)
    _grid: Grid
    _n_draws: int
    _smallest_pvalue: float
    _pooled: Array  # The coverage over all pixels, and its 95% interval.
    _spectrum: dict[str, Array]  # Columns (n_channels, n_bands).
    _scales: list[str]
    _fits: dict[str, Array]

    @property
    def passed(self) -> bool:
        """Whether no miscalibration was found at level ``alpha``."""
        return bool(self.pvalue > self.alpha)

    @property
    def suspect_fits(self) -> list[int]:
        """The rows of the fits that diverged, are stuck or are far off."""
        return np.flatnonzero(self._fits["suspect"]).tolist()

    def to_frame(self, rows: str = "findings") -> Any:
        """Return the findings, or the figures of each band, pixel or fit, as a table.

        Parameters
        ----------
        rows : {"findings", "bands", "parameters", "fits"}, default="findings"
            What each row is.

        Returns
        -------
        table : DataFrame
            The fields of `Finding`; or each band's frequency in cycles per pixel, the
            power of draws and errors, and their ratio with its 95% interval; or each
            pixel's coverage, bias and spread; or each fit's distance from its truth.
        """
        check_option(rows, "rows", ["findings", "bands", "parameters", "fits"])
        pandas = import_extra("pandas", extra="pandas")
        if rows == "findings":
            table: Any = [asdict(finding) for finding in self.findings]
            frame = pandas.DataFrame(table, columns=[f.name for f in fields(Finding)])
        elif rows == "fits":
            frame = pandas.DataFrame(self._fits).rename_axis("simulation")
        elif rows == "bands":
            names = [self._channels(), self._scales]
            index = pandas.MultiIndex.from_product(names, names=["channel", "band"])
            table = {name: values.ravel() for name, values in self._spectrum.items()}
            frame = pandas.DataFrame(table, index).reset_index()
        else:
            table = {name: getattr(self, name).ravel() for name in _PANELS[:3]}
            frame = pandas.DataFrame(table, self._pixel_index(pandas))
        return text_frame(frame)

    def _pixel_index(self, pandas: Any) -> Any:
        grid = self._grid
        if grid.entries is not None:
            return pandas.Index(grid.entries, name="parameter")
        coords = grid.coords or [None] * len(grid.shape)
        axes = [
            range(n) if c is None else c
            for n, c in zip(grid.shape, coords, strict=True)
        ]
        names = grid.dims or [f"axis_{k}" for k in range(len(axes))]
        return pandas.MultiIndex.from_product(axes, names=names)

    def plot(
        self, kind: str = "summary", *, channel: int | None = None, ax: Any = None
    ) -> FieldDisplay:
        """Draw maps of coverage, bias and spread, and the spectra of errors and draws.

        Parameters
        ----------
        kind : {"summary", "coverage", "bias", "spread", "spectrum"}, default="summary"
            All of them, or one. The spectrum has a second panel, for the ratio.
        channel : int, default=None
            The channel to show; by default the one that is furthest from right.
        ax : Axes or array of Axes, default=None
            Where to draw, one for each panel; by default, in a new figure.

        Returns
        -------
        display : FieldDisplay
            The values drawn, with ``figure_`` and ``ax_``.
        """
        check_option(kind, "kind", ["summary", *_PANELS])
        return self._display(channel).plot(kind, ax=ax)

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str:
        """Write the report, with its plots, as one page that runs no script.

        Parameters
        ----------
        path : str or path-like, default=None
            The file to write, if any.

        Returns
        -------
        page : str
            The page.
        """
        plots = Section("Plots", ['Install the "plot" extra to see them.'])
        if find_spec("matplotlib"):
            image = io.BytesIO()
            self._display(None)._save(image)
            plots = Section("Plots", image=base64.b64encode(image.getvalue()).decode())
        sections = self._sections()
        sections.insert(1 + bool(self.findings), plots)
        page = as_page(sections)
        if path is not None:
            Path(path).write_text(page, encoding="utf-8")
        return page

    def __repr__(self) -> str:
        return printable_lines(as_text(self._sections()))

    def _repr_html_(self) -> str:
        return as_html(self._sections())

    def _channels(self) -> list[str]:
        return [self._grid.channel_name(c) for c in range(self._grid.n_channels)]

    def _p(self, pvalue: float) -> str:
        sign = "<=" if pvalue <= self._smallest_pvalue else "="
        return f"p {sign} {pvalue:.2g}"

    def _headline(self) -> str:
        verdicts = [
            "FAILED: the posterior is miscalibrated",
            "PASSED: no miscalibration found",
        ]
        text = (
            f"{verdicts[self.passed]} ({self._p(self.pvalue)}, alpha = {self.alpha:g})"
        )
        n = len(self.suspect_fits)
        return f"{text}; {n} suspect fit{'s' * (n > 1)}" if n else text

    def _worst_channel(self) -> int:
        """Return the channel whose bias and spread are furthest from right."""
        with np.errstate(divide="ignore", invalid="ignore"):
            bias, spread = map(self._grid.split, (self.bias, np.log(self.spread)))
            ratio, counts = self._spectrum["ratio"], self._spectrum["n_waves"]
            by_band = np.nansum(counts * np.log(ratio) ** 2 / 2, axis=1)
        by_pixel = np.nansum((bias**2 + 2 * spread**2).reshape(len(bias), -1), axis=1)
        return int(np.argmax(by_band + by_pixel))

    def _sections(self) -> list[Section]:
        grid, n_sims = self._grid, len(self._fits["suspect"])
        sizes = (
            f"Simulations: {n_sims:,}; draws: {self._n_draws:,}; field: "
            + " by ".join(f"{n:,}" for n in grid.shape)
        )
        sections = [Section(self._headline(), [sizes, *self.notes], good=self.passed)]
        if items := [
            (
                f"{found.kind}: {listing(found.parameters, 3)} "
                f"({self._p(found.pvalue)})",
                [*found.effect.split(";\n"), f"Advice: {found.advice}"],
            )
            for found in self.findings
        ]:
            sections.append(Section("Findings, the likeliest cause first", items=items))
        channel = self._worst_channel()
        ratios = [
            self._spectrum[key][channel] for key in ("ratio", "ratio_low", "ratio_high")
        ]
        table = [["scale", "errors' over draws' power (95% CI)"]] + [
            [scale, "{:.2f} ({:.2f} to {:.2f})".format(*values)]
            for scale, *values in zip(self._scales, *ratios, strict=True)
            if not np.isnan(values[0])
        ]
        coverage = "{:.0%} intervals cover {:.1%} ({:.1%} to {:.1%}) of the ".format(
            self.level, *self._pooled
        )
        heading = f"Spectrum of {self._channels()[channel]}, and coverage"
        if self._pooled[1] < self._pooled[2]:  # One draw makes no interval.
            shown = table if len(table) > 1 else []
            sections.append(Section(heading, [f"{coverage}{grid.unit}."], table=shown))
        if self.passed:
            sections.append(Section("What this pass does not prove", self.limits))
        for result in self.observed.values():
            first, *rest = str(result).splitlines()
            sections.append(
                Section("At the observed data, apart from the verdict", [first, *rest])
            )
        return sections

    def _display(self, channel: int | None) -> FieldDisplay:
        grid = self._grid
        channel = self._worst_channel() if channel is None else channel
        if channel not in range(grid.n_channels):
            raise ValueError(
                f"channel must be an integer below {grid.n_channels}; got {channel!r}."
            )
        axes = [k for k in range(len(grid.shape)) if k != grid.channel_axis]
        spectrum = {name: values[channel] for name, values in self._spectrum.items()}
        name = f"\n{self._channels()[channel]}" * (grid.n_channels > 1)
        return FieldDisplay(
            *(grid.split(getattr(self, key))[channel] for key in _PANELS[:3]),
            level=self.level,
            frequency=spectrum["frequency"],
            draw_power=spectrum["draws"],
            error_power=spectrum["errors"],
            interval=np.column_stack([spectrum["ratio_low"], spectrum["ratio_high"]]),
            dims=[grid.dims[k] if grid.dims else f"axis {k}" for k in axes],
            title=self._headline() + name,
        )
