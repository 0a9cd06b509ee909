"""Validators, checks at the observed data, and the report."""

from skcalib.diagnostics._coverage import CoverageTest
from skcalib.diagnostics._diagnose import diagnose
from skcalib.diagnostics._findings import Finding
from skcalib.diagnostics._joint import JointCalibrationTest
from skcalib.diagnostics._local_c2st import LocalC2ST
from skcalib.diagnostics._members import MIN_SIMS, side_by_side
from skcalib.diagnostics._misspecification import MisspecificationTest
from skcalib.diagnostics._predictive import PredictiveCheck
from skcalib.diagnostics._regions import covered
from skcalib.diagnostics._report import Report
from skcalib.diagnostics._sbc import SBCValidator

__all__ = [
    "CoverageTest",
    "Finding",
    "JointCalibrationTest",
    "LocalC2ST",
    "MisspecificationTest",
    "PredictiveCheck",
    "Report",
    "SBCValidator",
    "diagnose",
]

# Offered to the folders below this one, and not public.
_INTERNAL = [MIN_SIMS, covered, side_by_side]
