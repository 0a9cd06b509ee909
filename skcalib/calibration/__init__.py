"""Correct approximate posteriors."""

from skcalib.calibration._calibrate import calibrate
from skcalib.calibration._coverage import CoverageCalibrator
from skcalib.calibration._report import CalibrationReport
from skcalib.calibration._result import CalibrationResult
from skcalib.calibration._scoring_rule import ScoringRuleCalibrator

__all__ = [
    "CalibrationReport",
    "CalibrationResult",
    "CoverageCalibrator",
    "ScoringRuleCalibrator",
    "calibrate",
]
