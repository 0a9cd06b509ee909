"""The account of a choice among calibrators."""

from dataclasses import dataclass, field
from math import nan
from typing import Any

from skcalib._core.extras import import_extra
from skcalib.calibration._acceptance import CorrectionReport

_COLUMNS = ("gain", "stderr", "lowest_coverage", "highest_coverage", "outcome")


@dataclass(frozen=True, repr=False)
class AutoReport(CorrectionReport):
    """`AutoCalibrator`'s account: a `CorrectionReport`, and the comparison behind it.

    Attributes
    ----------
    chosen : tuple of str
        What is applied: at most one of ``"affine"``, ``"conditional"`` and
        ``"coverage"``, and then perhaps ``"density"``. Empty for the identity.
    comparison : dict of str to tuple
        For each candidate, on held-out rows: its gain over the uncorrected draws in
        the kernel score of `compare`, the paired standard error, the lowest and the
        highest 90% coverage of a parameter, and what became of it. The figures of one
        that was not tried, or that changed nothing, are NaN.
    """

    chosen: tuple[str, ...] = ()
    comparison: dict[str, tuple[float, float, float, float, str]] = field(
        default_factory=dict
    )

    def __repr__(self) -> str:
        lines = [f"{'':12}{'held-out gain':>16}{'90% coverage':>14}"]
        for name, (gain, error, low, high, outcome) in self.comparison.items():
            score = f"{gain:+.3f} ± {error:.3f}" if error > 0 else ""
            span = " to ".join(dict.fromkeys([f"{low:.0%}", f"{high:.0%}"]))
            lines.append(
                f"{name:12}{score:>16}{span if low >= 0 else '':>14}  {outcome}"
            )
        return "\n".join([*lines, super().__repr__()])

    def to_frame(self) -> Any:
        """Return the comparison as a table.

        Returns
        -------
        table : DataFrame
            A row for each candidate, with the columns ``gain``, ``stderr``,
            ``lowest_coverage``, ``highest_coverage`` and ``outcome``.
        """
        table = import_extra("pandas", extra="pandas").DataFrame
        return table.from_dict(self.comparison, orient="index", columns=_COLUMNS)


def joined(
    chosen: tuple[str, ...],
    first: CorrectionReport,
    last: CorrectionReport,
    coverage_before: dict[str, float],
    figures: dict[str, tuple[float, float, float, float]],
    outcomes: dict[str, str],
) -> AutoReport:
    """Join the reports of the first calibrator and of the draws as they end."""
    applied = {
        name: first.applied.get(name, ()) + last.applied.get(name, ())
        for name in coverage_before
    }
    return AutoReport(
        applied={name: steps for name, steps in applied.items() if steps},
        held_back={} if last.applied else first.held_back,
        coverage={n: (c, last.coverage[n][1]) for n, c in coverage_before.items()},
        remaining=last.remaining,
        worse_shape=first.worse_shape,
        heavy_weights=first.heavy_weights or last.heavy_weights,
        chosen=chosen,
        comparison={
            name: (*figures.get(name, (nan, nan, nan, nan)), outcome)
            for name, outcome in outcomes.items()
        },
    )
