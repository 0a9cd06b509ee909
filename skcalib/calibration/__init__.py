"""Correct approximate posteriors."""

from skcalib.calibration._acceptance import CorrectionReport, CorrectionWarning
from skcalib.calibration._auto.estimator import AutoCalibrator
from skcalib.calibration._auto.report import AutoReport
from skcalib.calibration._calibrate.report import CalibrationReport
from skcalib.calibration._calibrate.result import CalibrationResult
from skcalib.calibration._calibrate.run import calibrate
from skcalib.calibration._confidence.coverage import ConditionalCoverage
from skcalib.calibration._confidence.estimator import ConfidenceSets
from skcalib.calibration._coverage.estimator import CoverageCalibrator
from skcalib.calibration._coverage.quantiles import conformal_positions
from skcalib.calibration._density.estimator import DensityCalibrator
from skcalib.calibration._field.estimator import FieldCalibrator
from skcalib.calibration._score.conditional.residuals import (
    LocationScale,
    fit_location_scale,
)
from skcalib.calibration._score.estimator import ScoringRuleCalibrator
from skcalib.calibration._stacking.comparison import Comparison, compare
from skcalib.calibration._stacking.estimator import StackingCalibrator
from skcalib.calibration._stacking.report import StackingReport
from skcalib.calibration._wrap.posterior import CorrectedPosterior

__all__ = [
    "AutoCalibrator",
    "AutoReport",
    "CalibrationReport",
    "CalibrationResult",
    "Comparison",
    "ConditionalCoverage",
    "ConfidenceSets",
    "CorrectedPosterior",
    "CorrectionReport",
    "CorrectionWarning",
    "CoverageCalibrator",
    "DensityCalibrator",
    "FieldCalibrator",
    "ScoringRuleCalibrator",
    "StackingCalibrator",
    "StackingReport",
    "calibrate",
    "compare",
]

# Offered to the folders below this one, and not public.
_INTERNAL = [LocationScale, conformal_positions, fit_location_scale]
