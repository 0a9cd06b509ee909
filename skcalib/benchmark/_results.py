"""The benchmark's table."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from skcalib._core.extras import import_extra
from skcalib._core.settings import check_number, check_option
from skcalib._core.text import printable, text_frame
from skcalib._core.typing import Array
from skcalib.plot import BenchmarkDisplay


class Run(NamedTuple):
    """What tells one row of the table from the others."""

    task: str
    algorithm: str
    budget: int
    observation: int


COSTS = ("n_simulator_calls", "seconds", "simulator_seconds")
COLUMNS = (*Run._fields, *COSTS, "error")


class BenchmarkResults:
    """The table that `run_benchmark` returns, with one row for each run.

    ``results["c2st"]`` is a column as an array, and iterating gives the rows.

    Parameters
    ----------
    rows : list of dict
        Each has ``task``, ``algorithm``, ``budget``, ``observation`` (counting from
        0), ``n_simulator_calls``, ``seconds`` (the algorithm's wall time),
        ``simulator_seconds`` (the part of that spent simulating), a value for each
        metric, and ``error``: None, or why some of those values are NaN. A run that
        crashed or ran out of time has NaN for its costs too.
    draws : dict
        Each run's draws, by ``(task, algorithm, budget, observation)``; None for an
        algorithm that failed.

    Attributes
    ----------
    rows, draws
        As given.
    metrics : list of str
        The names of the metrics' columns.
    """

    def __init__(
        self, rows: list[dict[str, Any]], draws: Mapping[Any, Array | None]
    ) -> None:
        self.rows = rows
        self.draws = draws
        self.metrics = [name for name in rows[0] if name not in COLUMNS]

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self.rows)

    def __getitem__(self, column: str) -> Array:
        check_option(column, "The column", self.rows[0])
        return np.array([row[column] for row in self.rows])

    def __repr__(self) -> str:
        names = self.metrics or ["seconds"]
        lines = [["task", "algorithm", "budget", "calls", "failed", *names]]
        for cells in zip(*map(self.summary, names), strict=True):
            cell = cells[0]
            lines.append(
                [
                    *(str(cell[name]) for name in Run._fields[:3]),
                    f"{cell['n_simulator_calls']:.0f}",
                    f"{max(c['n_failed'] for c in cells)}/{cell['n_runs']}",
                    *(f"{c['mean']:.3g} +- {c['stderr']:.2g}" for c in cells),
                ]
            )
        lines = [list(map(printable, line)) for line in lines]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join(
            "  ".join(map(str.ljust, line, widths)).rstrip() for line in lines
        )

    @property
    def failures(self) -> list[dict[str, Any]]:
        """The rows that have an ``error``."""
        return [row for row in self.rows if row["error"] is not None]

    def to_frame(self) -> Any:
        """Return the rows as a DataFrame; needs the ``pandas`` extra.

        Returns
        -------
        table : DataFrame
        """
        return text_frame(import_extra("pandas", extra="pandas").DataFrame(self.rows))

    def summary(self, metric: str | None = None) -> list[dict[str, Any]]:
        """Average a metric over the observations.

        Parameters
        ----------
        metric : str, default=None
            A metric, or a column of costs such as ``"seconds"``. None is the first
            metric.

        Returns
        -------
        cells : list of dict
            One for each ``task``, ``algorithm`` and ``budget``, with the ``mean``, its
            ``stderr`` (NaN from one run) and the mean ``n_simulator_calls``. Of its
            ``n_runs``, ``n_failed`` have no value and are left out.
        """
        metric = self._check_metric(metric)
        groups: dict[tuple[Any, ...], list[dict[str, Any]]] = {}
        for row in self.rows:
            groups.setdefault(tuple(row[k] for k in Run._fields[:3]), []).append(row)
        return [
            dict(zip(Run._fields, cell, strict=False)) | _average(rows, metric)
            for cell, rows in groups.items()
        ]

    def smallest_budget(
        self, threshold: float, *, metric: str | None = None, n_stderr: float = 1.0
    ) -> dict[tuple[str, str], int | None]:
        """Find the smallest budget at which each algorithm is good enough.

        At that budget no run failed, and the mean plus ``n_stderr`` standard errors
        is at most the threshold. A single observation is taken at face value.

        Parameters
        ----------
        threshold : float
            The largest acceptable value of the metric.
        metric : str, default=None
            None is the first metric.
        n_stderr : float, default=1.0
            The margin against a lucky mean.

        Returns
        -------
        budgets : dict
            By ``(task, algorithm)``, the budget, or None if none was enough.
        """
        threshold = check_number(threshold, "threshold")
        n_stderr = check_number(n_stderr, "n_stderr", 0, ends="[)")
        enough: dict[tuple[str, str], list[int]] = {}
        for cell in self.summary(metric):
            budgets = enough.setdefault((cell["task"], cell["algorithm"]), [])
            upper = cell["mean"] + n_stderr * np.nan_to_num(cell["stderr"])
            if upper <= threshold and not cell["n_failed"]:
                budgets.append(cell["budget"])
        return {pair: min(budgets, default=None) for pair, budgets in enough.items()}

    def plot(self, metric: str | None = None, *, ax: Any = None) -> BenchmarkDisplay:
        """Plot a metric against the budget, with bars of one standard error.

        An algorithm that exceeds its budget is drawn at the simulations it ran.

        Parameters
        ----------
        metric : str, default=None
            None is the first metric.
        ax : Axes or array-like of Axes, default=None
            One for each task.

        Returns
        -------
        display : BenchmarkDisplay
        """
        curves: dict[str, dict[str, list[Any]]] = {}
        for cell in self.summary(metric):
            cost = max(cell["budget"], cell["n_simulator_calls"])
            points = curves.setdefault(cell["task"], {})
            points.setdefault(cell["algorithm"], []).append(
                (cost, cell["mean"], cell["stderr"])
            )
        return BenchmarkDisplay(curves, metric=self._check_metric(metric)).plot(ax=ax)

    def _check_metric(self, metric: str | None) -> str:
        options = [*self.metrics, *COSTS]
        return options[0] if metric is None else check_option(metric, "metric", options)


def _average(rows: list[dict[str, Any]], metric: str) -> dict[str, Any]:
    values = np.array([row[metric] for row in rows], dtype=float)
    values = values[~np.isnan(values)]
    calls = [n for row in rows if not np.isnan(n := row["n_simulator_calls"])]
    has_spread = len(values) > 1 and np.isfinite(values).all()
    spread = values.std(ddof=1) / np.sqrt(len(values)) if has_spread else np.nan
    return {
        "mean": float(values.mean()) if len(values) else np.nan,
        "stderr": float(spread),
        "n_runs": len(rows),
        "n_failed": len(rows) - len(values),
        "n_simulator_calls": float(np.mean(calls)) if calls else np.nan,
    }
