"""Displays: they take computed values and only draw."""

from skcalib.plot._correction import CorrectionDisplay, PosteriorDisplay
from skcalib.plot._coverage import CoverageDisplay
from skcalib.plot._ranks import ECDFDifferenceDisplay, RankHistogramDisplay
from skcalib.plot._sharpness import SharpnessDisplay

__all__ = [
    "CorrectionDisplay",
    "CoverageDisplay",
    "ECDFDifferenceDisplay",
    "PosteriorDisplay",
    "RankHistogramDisplay",
    "SharpnessDisplay",
]
