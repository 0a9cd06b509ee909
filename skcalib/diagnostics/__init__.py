"""Validators, checks at the observed data, and the report.

`diagnose` takes five steps, each a subpackage: ``_prepare``, ``_measure``, ``_test``,
``_explain`` and ``_report``. Each imports only from those before it. A field takes
the same steps in ``_field``.
"""

from skcalib._core.result import CheckResult
from skcalib.diagnostics._check import check
from skcalib.diagnostics._corner import plot_corner
from skcalib.diagnostics._coverage import CoverageTest
from skcalib.diagnostics._diagnose import diagnose
from skcalib.diagnostics._explain.findings import Finding
from skcalib.diagnostics._field.report import FieldReport
from skcalib.diagnostics._joint import JointCalibrationTest
from skcalib.diagnostics._measure.regions import covered
from skcalib.diagnostics._observation.local_c2st import LocalC2ST
from skcalib.diagnostics._observation.misspecification import (
    MisspecificationResult,
    MisspecificationTest,
)
from skcalib.diagnostics._observation.predictive import (
    PredictiveCheck,
    PredictiveResult,
)
from skcalib.diagnostics._prepare.members import MIN_SIMS, side_by_side
from skcalib.diagnostics._report.render import Section, as_html, as_text
from skcalib.diagnostics._report.report import Report
from skcalib.diagnostics._sbc import SBCValidator

__all__ = [
    "CheckResult",
    "CoverageTest",
    "FieldReport",
    "Finding",
    "JointCalibrationTest",
    "LocalC2ST",
    "MisspecificationResult",
    "MisspecificationTest",
    "PredictiveCheck",
    "PredictiveResult",
    "Report",
    "SBCValidator",
    "check",
    "diagnose",
    "plot_corner",
]

# Offered to the folders below this one, and not public.
_INTERNAL = [MIN_SIMS, Section, as_html, as_text, covered, side_by_side]
