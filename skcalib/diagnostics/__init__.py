"""Validators, checks at the observed data, and the report."""

from skcalib.diagnostics._coverage import CoverageTest
from skcalib.diagnostics._local_c2st import LocalC2ST
from skcalib.diagnostics._misspecification import MisspecificationTest
from skcalib.diagnostics._predictive import PredictiveCheck
from skcalib.diagnostics._sbc import SBCValidator

__all__ = [
    "CoverageTest",
    "LocalC2ST",
    "MisspecificationTest",
    "PredictiveCheck",
    "SBCValidator",
]
