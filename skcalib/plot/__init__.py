"""Displays: they take computed values and only draw."""

from skcalib.plot._benchmark import BenchmarkDisplay
from skcalib.plot._checks import (
    CheckDisplay,
    PredictiveDisplay,
    QuantileDisplay,
    normal_display,
    quantile_grid,
)
from skcalib.plot._conditional import ConditionalCoverageDisplay
from skcalib.plot._corner import CornerDisplay
from skcalib.plot._correction import CorrectionDisplay, PosteriorDisplay
from skcalib.plot._coverage import CoverageDisplay
from skcalib.plot._errors import ErrorDisplay, RecoveryDisplay
from skcalib.plot._field import FieldDisplay
from skcalib.plot._ranks import ECDFDifferenceDisplay, RankHistogramDisplay
from skcalib.plot._report import ReportDisplay
from skcalib.plot._sharpness import SharpnessDisplay

__all__ = [
    "BenchmarkDisplay",
    "CheckDisplay",
    "ConditionalCoverageDisplay",
    "CornerDisplay",
    "CorrectionDisplay",
    "CoverageDisplay",
    "ECDFDifferenceDisplay",
    "ErrorDisplay",
    "FieldDisplay",
    "PosteriorDisplay",
    "PredictiveDisplay",
    "QuantileDisplay",
    "RankHistogramDisplay",
    "RecoveryDisplay",
    "ReportDisplay",
    "SharpnessDisplay",
]

# Offered to the folders below this one, and not public.
_INTERNAL = [normal_display, quantile_grid]
